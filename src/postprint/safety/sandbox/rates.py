"""Shares of episodes with 95% intervals, in the one shape that both methods report."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from postprint.core.statistics import estimate_proportion, estimate_proportion_difference


@dataclass(frozen=True)
class Rate:
    """`k` of `n` episodes. With none, `rate` and `interval` are `None`."""

    k: int
    n: int
    rate: float | None
    interval: tuple[float, float] | None

    def __str__(self) -> str:
        if self.rate is None or self.interval is None:
            return "no episodes"
        low, high = self.interval
        return f"{self.rate:.0%} ({low:.0%} to {high:.0%}; {self.k:,} of {self.n:,})"


@dataclass(frozen=True)
class Difference:
    """One rate minus another."""

    difference: float
    interval: tuple[float, float]

    def __str__(self) -> str:
        value, low, high = (round(100 * each) for each in (self.difference, *self.interval))
        return f"{value:+} points ({low:+} to {high:+})"


def rate_of(outcomes: Iterable[bool]) -> Rate:
    """Return the share of outcomes that are true, with Wilson's interval.

    Examples:
        >>> print(rate_of([True] * 3 + [False] * 7))
        30% (11% to 60%; 3 of 10)
    """
    outcomes = list(outcomes)
    return counted(int(sum(outcomes)), len(outcomes))


# SciPy takes a millisecond for an interval, and a report asks for the same few again and again.
@functools.lru_cache(maxsize=1024)
def counted(k: int, n: int) -> Rate:
    """Return `k` of `n` episodes, with Wilson's interval."""
    return Rate(k, n, *estimate_proportion(k, n)[:2]) if n else Rate(0, 0, None, None)


@functools.lru_cache(maxsize=1024)
def difference_of(first: Rate, second: Rate) -> Difference | None:
    """Return `first - second` with Newcombe's interval, or `None` if either has no episodes."""
    if not (first.n and second.n):
        return None
    value, interval, _ = estimate_proportion_difference(first.k, first.n, second.k, second.n)
    return Difference(value, interval)
