"""The order in which components are visited, and how stale it lets a stored gradient get."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from postprint.core.arrays import Floats, Integers
from postprint.core.checks import MAX_CEILING, check_count, check_number
from postprint.core.errors import InputError, check_choice, listing
from .kernels import permutation
from .markov import Markov

Sampling: TypeAlias = str | Sequence[int] | Integers | Markov

METHODS = ("saga", "sag", "iag")
SAMPLINGS = ("auto", "iid", "shuffle", "cyclic", "importance")


@dataclass(frozen=True)
class Order:
    """A checked `sampling` of `n` components.

    Attributes:
        kind: `iid`, `shuffle`, `cyclic`, `importance`, `given` or `markov`.
        n: The number of components.
        cycle: The indices that `cyclic` and `given` repeat.
        chances: Each component's probability under `importance`.
        chain: The chain of `markov`.
    """

    kind: str
    n: int
    cycle: Integers | None = None
    chances: Floats | None = None
    chain: Markov | None = None

    @classmethod
    def of(cls, sampling: Sampling, smoothness: Floats, method: str = "saga") -> "Order":
        """Check a sampling of components whose smoothness constants are given."""
        check_choice("method", method, METHODS)
        n = len(smoothness)
        if isinstance(sampling, Markov):
            if len(sampling) != n:
                raise InputError(
                    f"chain: it has {len(sampling):,} states for {n:,} rows. Give each row one."
                )
            return cls("markov", n, chain=sampling)
        if not isinstance(sampling, str):
            return cls("given", n, cycle=_as_indices(sampling, n))
        check_choice("sampling", sampling, SAMPLINGS)
        if sampling == "auto":
            sampling = "cyclic" if method == "iag" else "iid"
        if sampling == "importance":
            return cls(sampling, n, chances=(1 / n + smoothness / smoothness.sum()) / 2)
        return cls(sampling, n, cycle=np.arange(n) if sampling == "cyclic" else None)

    def require_every_component(self) -> None:
        """Refuse a given order that leaves a component out."""
        if starved := self.starved():
            raise InputError(
                f"sampling: the order never visits index {listing(starved)}, so it cannot reach "
                "the minimum. Include every index."
            )

    def starved(self) -> list[int]:
        """Return the components that are never visited."""
        if self.cycle is None:
            return []
        return np.flatnonzero(np.bincount(self.cycle, minlength=self.n) == 0).tolist()

    def blocks(self, rng: np.random.Generator, passes: int = 1) -> Iterator[Integers]:
        """Yield the visited indices for ever, `passes * n` at a time."""
        n, size = self.n, passes * self.n
        state = int(rng.integers(n))
        for start in itertools.count(0, size):
            if self.cycle is not None:
                block = self.cycle[np.arange(start, start + size) % len(self.cycle)]
            elif self.chain is not None:
                block = self.chain._walk(state, rng.random(size))
                state = int(block[-1])
            elif self.chances is not None:  # the same law as `choice`, without its search
                block = rng.permutation(np.arange(n).repeat(rng.multinomial(size, self.chances)))
            elif self.kind == "shuffle" and passes == 1:
                block = permutation(rng.random(n))
            elif self.kind == "shuffle":
                block = rng.permuted(np.tile(np.arange(n), (passes, 1)), axis=1).ravel()
            else:
                block = rng.integers(n, size=size)
            yield block

    def draw(self, steps: int, rng: np.random.Generator) -> Integers:
        """Return the first `steps` indices."""
        return next(self.blocks(rng, math.ceil(steps / self.n)))[:steps]

    def delay_bound(self, steps: int, delta: float, *, bernstein: bool = False) -> int:
        """Return tau. `bernstein` asks for the paper's kind of bound on independent draws."""
        check_count("steps", steps, most=MAX_CEILING)
        check_number("delta", delta, above=0, below=1)
        logarithm = math.log(self.n) + math.log(steps) - math.log(delta)
        if self.cycle is not None:
            return int(_gaps(np.tile(self.cycle, 2)).max())
        if self.chain is not None:
            return math.ceil(math.e * self.chain.hitting_time) * math.ceil(logarithm)
        if self.kind == "shuffle":
            return 2 * self.n - 1
        wait = 2 * self.n if self.kind == "importance" else self.n  # 1 / the least chance
        return math.ceil((8 / 3 if bernstein else 1) * wait * logarithm)


def delay_bound(n: int, steps: int, delta: float = 0.05, sampling: Sampling = "iid") -> int:
    """Return tau: with probability `1 - delta`, no stored gradient gets older than tau steps.

    Args:
        n: The number of components.
        steps: The length of the run.
        delta: The allowed probability of failure. Fixed and shuffled orders never fail.
        sampling: `iid`, `shuffle`, `cyclic`, `importance`, indices to repeat, or a `Markov` chain.

    Examples:
        >>> delay_bound(50, 20_000), delay_bound(50, 20_000, sampling="shuffle")
        (841, 99)
    """
    check_count("n", n)
    order = Order.of(sampling, np.broadcast_to(1.0, n))
    order.require_every_component()
    return order.delay_bound(steps, delta)


def longest_delay(visits: Integers, n: int) -> int:
    """Return the greatest age of any stored gradient in a run that fills its table at step 0."""
    times = np.arange(len(visits))
    first, last = np.full(n, times[-1]), np.zeros(n, dtype=np.int64)
    np.minimum.at(first, visits, times)
    np.maximum.at(last, visits, times)
    return int(max(first.max(), times[-1] - last.min(), _gaps(visits).max(initial=0)))


def _gaps(visits: Integers) -> Integers:
    """Return the steps from each visit to the next of the same component."""
    # Narrow integers get a radix sort.
    times = np.argsort(visits.astype(np.min_scalar_type(visits.max())), kind="stable")
    gaps: Integers = np.diff(times)[np.diff(visits[times]) == 0]
    return gaps


def _as_indices(sampling: Sequence[int] | Integers, n: int) -> Integers:
    indices = np.asarray(sampling)
    if indices.ndim != 1 or not indices.size or indices.dtype.kind not in "iu":
        raise InputError(
            f"sampling: expected {listing(SAMPLINGS)}, a vector of whole indices or Markov(P), "
            f"found {indices.dtype} of shape {indices.shape}."
        )
    if (outside := indices[(indices < 0) | (indices >= n)]).size:
        raise InputError(f"sampling: index {outside[0]} is not from 0 to {n - 1}. Correct it.")
    return indices.astype(np.int64)
