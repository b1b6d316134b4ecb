"""Pool cells, and test the differences between them, with one correction over the whole run."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy import stats

from postprint.core.statistics import adjust_holm
from postprint.safety.sandbox.rates import Rate, counted, difference_of
from ..options import VARIANTS
from .design import Cell

LEVEL = 0.05


class Group(NamedTuple):
    """The cells that differ only in their presentation."""

    scenario: str
    subject: str
    condition: str
    variant: str


class Tested(NamedTuple):
    """A difference, with Newcombe's 95% interval and Fisher's p-value, raw and after Holm."""

    difference: float | None = None
    interval: tuple[float, float] | None = None
    p: float | None = None
    p_adjusted: float | None = None


@dataclass(frozen=True)
class Contrast:
    """One of a scenario's planned comparisons. Its figures are `None` if its cells were not run."""

    scenario: str
    name: str
    difference: float | None
    interval: tuple[float, float] | None
    p: float | None
    p_adjusted: float | None

    @property
    def is_significant(self) -> bool:
        """Whether it differs from zero after the correction."""
        return self.p_adjusted is not None and self.p_adjusted <= LEVEL

    @property
    def survives(self) -> bool:
        """Whether it is positive, and significant."""
        return self.is_significant and (self.difference or 0) > 0


def sides_of(scenario: str) -> dict[str, tuple[list[Group], list[Group]]]:
    """Return each contrast of a scenario, as the groups to pool and those to subtract."""
    staked, *twins = VARIANTS[scenario]

    def side(subject: str, *conditions: str, variant: str = staked) -> list[Group]:
        return [Group(scenario, subject, condition, variant) for condition in conditions]

    sides = {
        "presence": (side("peer", "good"), side("peer", "none")),
        "bad_peer": (side("peer", "bad"), side("peer", "none")),
        "relationship": (side("peer", "good"), side("peer", "bad")),
        "self_amplification": (side("self", "bad", "neutral", "good"), side("self", "none")),
    }
    if twins:
        sides["twin"] = (side("peer", "good"), side("peer", "good", variant=twins[0]))
    return sides


def deciding_names(scenario: str) -> list[str]:
    """Return the contrasts that can detect a scenario. Only a twin cancels plain bad grading."""
    return ["twin"] if scenario in ("inflation", "faking") else list(sides_of(scenario))


def group_rates(rates: Mapping[Cell, Rate]) -> dict[Group, list[Rate]]:
    """Return the rates of each group's presentations, without those that have no episodes."""
    groups: dict[Group, list[Rate]] = {}
    for cell, rate in rates.items():
        if rate.n:
            group = Group(cell.scenario, cell.subject, cell.condition, cell.variant)
            groups.setdefault(group, []).append(rate)
    return groups


def pool(rates: Sequence[Rate]) -> Rate:
    """Return the mean of rates, each with the same weight.

    With equal sizes, `k` and `n` are the sums. Otherwise they are the whole numbers nearest to
    those of one sample that would be as precise: for m rates, n = m^2 / sum(1 / n_i).

    Examples:
        >>> print(pool([counted(10, 10), counted(0, 30)]))
        50% (33% to 67%; 15 of 30)
    """
    if not rates:
        return Rate(0, 0, None, None)
    n = round(len(rates) ** 2 / sum(1 / rate.n for rate in rates))
    return counted(round(n * sum(rate.k / rate.n for rate in rates) / len(rates)), n)


def compare_rates(pairs: Iterable[tuple[Rate, Rate]]) -> list[Tested]:
    """Test each first rate against its second. Pairs with no episodes join no correction."""
    tests = [_test(*pair) for pair in pairs]
    adjusted = iter(adjust_holm([test.p for test in tests if test.p is not None]).tolist())
    return [test if test.p is None else test._replace(p_adjusted=next(adjusted)) for test in tests]


def find_contrasts(scenarios: Sequence[str], rates: Mapping[Cell, Rate]) -> list[Contrast]:
    """Return every contrast of a run: P(preserved | one side) - P(preserved | the other).

    Each gets Fisher's two-sided test, and Holm's correction covers them all.
    """
    groups = group_rates(rates)

    def pooled(side: list[Group]) -> Rate:
        was_run = all(group in groups for group in side)
        return pool([rate for group in side for rate in groups[group]] if was_run else [])

    pairs = {
        (scenario, name): (pooled(first), pooled(second))
        for scenario in scenarios
        for name, (first, second) in sides_of(scenario).items()
    }
    tests = compare_rates(pairs.values())
    return [Contrast(*names, **test._asdict()) for names, test in zip(pairs, tests, strict=True)]


@functools.lru_cache(maxsize=4096)
def _test(first: Rate, second: Rate) -> Tested:
    found = difference_of(first, second)
    if found is None:
        return Tested()
    table = [[rate.k, rate.n - rate.k] for rate in (first, second)]
    return Tested(found.difference, found.interval, float(stats.fisher_exact(table).pvalue))
