"""The exact search for the strategy of least regret against several types.

Regret is not convex: it jumps where a type changes its response. But once one response is fixed
for each of some types, the best strategy is a linear program, whose value bounds all that fix
more. The search fixes them depth first, and only for the types that hurt.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import add

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import warn
from .payoffs import Payoffs
from .program import Program

GAP = 1e-10  # of the leader's range: a smaller gain is not looked for
MAX_WORK = 60_000  # of one search
_MAX_PROFILES = 12


@dataclass(frozen=True)
class Solution:
    """A strategy, and its regret in the sense that was asked for.

    Attributes:
        is_proven: Whether the search ran to its end, and not into `MAX_WORK`.
    """

    value: float
    strategy: Floats
    is_proven: bool = True


@dataclass(frozen=True)
class _Alone:
    """One type, faced alone. Its possible responses come in order of the least regret."""

    optimum: float
    responses: list[tuple[float, int, Floats]]  # that regret, the response and the strategy


class Solver:
    """Solves one context's payoffs, and remembers what it has found."""

    def __init__(self, payoffs: Payoffs, program: Program) -> None:
        self.payoffs, self.program = payoffs, program
        self._solved: dict[tuple[tuple[int, ...], tuple[float, ...]], Solution] = {}
        self._expected: dict[tuple[tuple[int, ...], bytes], Solution] = {}
        self._profiles: dict[tuple[int, ...], set[tuple[float, ...]]] = {}

    @functools.cached_property
    def alone(self) -> list[_Alone]:
        """What can be had against each type, if it is known."""
        self.payoffs.check_spread()
        return [self._face_alone(type_) for type_ in range(len(self.payoffs.leader))]

    @functools.cached_property
    def optima(self) -> Floats:
        """The leader's best payoff against each type."""
        return np.array([each.optimum for each in self.alone])

    @functools.cached_property
    def cross_regrets(self) -> Floats:
        """The regret of each type's optimal strategy (rows) against each type (columns)."""
        return np.array([self.regrets(each.responses[0][2]) for each in self.alone])

    def regrets(self, strategy: Floats) -> Floats:
        """Return a strategy's regret against each type."""
        regrets: Floats = self.optima - self.payoffs.offers(strategy).max(axis=1)
        regrets[regrets < 1e-13] = 0
        return regrets

    def minimax(
        self, types: Sequence[int], offsets: Sequence[float] = (), *, enough: float = -math.inf
    ) -> Solution:
        """Minimize the largest of the types' regrets, each plus its offset.

        Any strategy whose value is at most `enough` ends the search.
        """
        offsets = offsets or [0.0] * len(types)
        top = max(offsets)
        key = tuple(types), tuple(round(offset - top, 13) for offset in offsets)
        if key in self._solved:
            found = self._solved[key]
            if not found.is_proven:
                _warn_of_stop(len(types))
        else:
            found = _Search(self, types, np.array(key[1]), None).run(enough - top)
            if found.value > enough - top:
                self._solved[key] = found
            if len(profiles := self._profiles_of(key[0])) < _MAX_PROFILES:
                profiles.add(tuple(self.regrets(found.strategy)[list(types)].tolist()))
        return Solution(found.value + top, found.strategy, found.is_proven)

    def minimax_bound(self, types: Sequence[int], offsets: Sequence[float]) -> float:
        """Return an upper bound on `minimax`, from the strategies that were found before."""
        profiles = self._profiles_of(tuple(types))
        return float(min(max(map(add, each, offsets)) for each in profiles))

    def exceeds(self, types: Sequence[int], limit: float) -> bool:
        """Return whether every strategy has a regret above `limit` against one of the types."""
        limit += 10 * GAP
        key = tuple(types), (0.0,) * len(types)
        if key in self._solved:
            return self._solved[key].value > limit
        return _Search(self, types, np.zeros(len(types)), None).run(limit, limit).value > limit

    def expected(self, types: Sequence[int], weights: Floats) -> Solution:
        """Minimize the weighted sum of the types' regrets."""
        key = tuple(types), weights.tobytes()
        found = self._expected.get(key) or _Search(self, types, np.zeros(len(types)), weights).run()
        if found.is_proven:
            self._expected[key] = found
        return found

    def _profiles_of(self, types: tuple[int, ...]) -> set[tuple[float, ...]]:
        """Return the regrets, against these types, of some good strategies."""
        if types not in self._profiles:
            starts = self.cross_regrets[np.ix_(types, types)].tolist()
            self._profiles[types] = set(map(tuple, starts))
        return self._profiles[types]

    def _face_alone(self, type_: int) -> _Alone:
        payoffs, found = self.payoffs, []
        if (shared := payoffs.deterring_strategy(type_)) is not None:
            offers = payoffs.offers(shared)[type_].tolist()
            found = [(offer, at, shared) for at, offer in enumerate(offers) if offer > -math.inf]
        else:
            top = max(float(payoffs.in_play(payoffs.leader).max()), 1.0)
            for response in np.flatnonzero(payoffs.responses[type_]).tolist():
                self.program.start(payoffs, np.ones(1))
                self.program.push(type_, response, 0, top)
                if solved := self.program.solve():
                    found.append((top - solved[0], response, solved[1]))
        found.sort(key=lambda each: -round(each[0], 11))  # so that units never decide a tie
        optimum = float(payoffs.offers(found[0][2])[type_].max())
        return _Alone(optimum, [(max(optimum - value, 0), at, x) for value, at, x in found])


class _Search:
    """One search. With `weights` it minimizes a sum, and without them a maximum."""

    def __init__(
        self, solver: Solver, types: Sequence[int], offsets: Floats, weights: Floats | None
    ) -> None:
        self._solver, self._program = solver, solver.program
        self._types, self._offsets, self._weights = list(types), offsets, weights
        self._best = Solution(math.inf, np.empty(0))
        self._unfixed = np.ones(len(types), dtype=bool)
        self._cutoff = self._enough = self._most_work = math.inf

    def run(self, enough: float = -math.inf, ceiling: float = math.inf) -> Solution:
        """Return the best strategy. Values below `enough`, or above `ceiling`, are not refined."""
        self._enough, self._cutoff = max(enough, GAP), ceiling
        starts = self._solver.cross_regrets[np.ix_(self._types, self._types)]
        values = [self._total(self._terms(regrets)) for regrets in starts]
        start = int(np.argmin(np.round(values, 11)))
        terms = self._try(self._solver.alone[self._types[start]].responses[0][2])
        if self._best.value > self._enough:
            self._most_work = self._program.work + MAX_WORK
            weights = np.ones(1) if self._weights is None else self._weights
            self._program.start(self._solver.payoffs, weights)
            self._branch(terms, 0.0)
            if self._program.work > self._most_work:
                _warn_of_stop(len(self._types))
                return replace(self._best, is_proven=False)
        return self._best

    def _branch(self, terms: Floats, bound: float) -> None:
        """Try each response of the unfixed type with the largest term."""
        is_root = bool(self._unfixed.all())
        place = int(np.argmax(np.where(self._unfixed, terms.round(11), -np.inf)))
        type_, offset = self._types[place], self._offsets[place]
        alone = self._solver.alone[type_]
        variable = 0 if self._weights is None else place
        self._unfixed[place] = False
        for regret, response, strategy in alone.responses:
            if self._weights is None:
                least = max(bound, regret + offset)
            else:
                least = bound + self._weights[place] * regret
            if least >= self._cutoff or self._is_over():
                break
            goal = alone.optimum + offset
            self._program.push(type_, response, variable, goal)
            solved = (least, strategy) if is_root else self._program.solve()
            if solved and solved[0] < self._cutoff:
                deeper = self._try(solved[1])
                if solved[0] < self._cutoff and self._unfixed.any():
                    self._branch(deeper, solved[0])
            self._program.pop()
        self._unfixed[place] = True

    def _is_over(self) -> bool:
        return self._best.value <= self._enough or self._program.work > self._most_work

    def _try(self, strategy: Floats) -> Floats:
        """Keep a strategy if it is the best so far, and return each type's term."""
        terms = self._terms(self._solver.regrets(strategy)[self._types])
        if (value := self._total(terms)) < self._best.value - GAP / 100:
            self._best, self._cutoff = Solution(value, strategy), min(self._cutoff, value - GAP)
        return terms

    def _terms(self, regrets: Floats) -> Floats:
        return regrets + self._offsets if self._weights is None else regrets * self._weights

    def _total(self, terms: Floats) -> float:
        return float(terms.max() if self._weights is None else terms.sum())


def _warn_of_stop(types: int) -> None:
    warn(
        "search_stopped",
        f"a search over {types} types reached its limit, so the plan is the best found, and may "
        "not be the best. Its regrets are exact, but no regret bound is given. Merge like types.",
    )
