"""Turn a textbook strategy into one that earns what it promises.

An optimal strategy leaves followers exactly tied, and counts on each tie going the leader's way.
One more linear program holds the assumed responses ahead of their rivals, by the user's margin plus
what rounding can take away. The strategy is then rounded as it will be printed, and judged with
every tie going against the leader.

That fails where a response cannot be put ahead, or only at a high price. A search then finds the
best strategy for the pessimistic leader: each rival is either held behind, or else its payoff to
the leader is counted too.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from postprint.core.arrays import Floats, Integers
from postprint.core.errors import warn
from .moves import ordinary_range
from .payoffs import TIE, Rows
from .search import Solver

DIGITS = (4, 5, 6, 7)  # of a probability: the fewest that lose no more than `_TOLERANCE`
MAX_WORK = 5_000  # of one search
_TOLERANCE, _GAP = 4e-3, 5e-4  # of `Margin.stake`: a loss to accept, and a gain not to seek
_SMALL = 1e-3  # most probabilities below this need more digits from the start
_NO_ROWS: Rows = (np.empty(0), np.empty((0, 0), np.int64), np.empty((0, 0)))


@dataclass(frozen=True)
class Aim:
    """What a rule minimizes: the types' largest regret plus offset, or their weighted sum."""

    types: tuple[int, ...]
    offsets: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()

    @property
    def shifts(self) -> Floats:
        """The offsets, of which the largest is made 0."""
        offsets = np.array(self.offsets or [0.0] * len(self.types))
        return np.asarray(offsets - offsets.max())

    def terms(self, regrets: Floats) -> Floats:
        """Return each type's part, from its regret."""
        return regrets * self.weights if self.weights else regrets + self.shifts

    def total(self, regrets: Floats) -> float:
        """Return what is minimized."""
        terms = self.terms(regrets)
        return float(terms.sum() if self.weights else terms.max())


@dataclass(frozen=True)
class Secured:
    """A strategy to play, and what its margin adds to the aim, as a share of the leader's range."""

    strategy: Floats
    cost: float = 0.0
    is_proven: bool = True


class Margin:
    """Secures and judges strategies in one context.

    Args:
        solver: The context's.
        margin: How far behind a response must be to be ruled out, in the follower's units. `None`
            rules out all but ties. With 0, ties go to the leader and strategies stay as they are.
    """

    def __init__(self, solver: Solver, margin: float | None) -> None:
        self.solver, self.margin = solver, margin
        self.payoffs = solver.payoffs.with_slack(margin) if margin else solver.payoffs
        self._secured: dict[tuple[bytes, Aim, tuple[int, ...]], Secured] = {}

    @functools.cached_property
    def stake(self) -> float:
        """The range of most of the leader's payoffs in this context, in shares of the game's."""
        payoffs = self.solver.payoffs
        low, high = ordinary_range(payoffs.in_play(payoffs.leader), apart=2)
        return min(high - low, 1.0) or 1.0

    def outcomes(self, strategy: Floats) -> tuple[Integers, Floats]:
        """Return each type's response, and what the leader earns from it."""
        if self.margin == 0:
            offers = self.payoffs.offers(strategy)
            return offers.argmax(axis=1), offers.max(axis=1)
        offers = self.payoffs.offers(strategy, np.inf)
        return offers.argmin(axis=1), offers.min(axis=1)

    def regrets(self, strategy: Floats) -> Floats:
        """Return each type's textbook optimum, less what the strategy earns."""
        return self.shortfalls(self.outcomes(strategy)[1], slice(None))

    def shortfalls(self, earned: Floats, types: list[int] | slice) -> Floats:
        """Return the same for some types, from what is earned against them."""
        regrets: Floats = self.solver.optima[types] - earned
        regrets[regrets < 1e-13] = 0
        return regrets

    def secure(self, strategy: Floats, aim: Aim, possible: Sequence[int]) -> Secured:
        """Return what to play in place of the textbook strategy for an aim."""
        if self.margin == 0:
            return Secured(self.payoffs.use_spare(strategy, list(possible)))
        key = strategy.tobytes(), aim, tuple(possible)
        if key not in self._secured:
            self._secured[key] = self._secure(strategy, aim, list(possible))
        if not self._secured[key].is_proven:
            warn(
                "search_stopped",
                "the search for a plan with this margin reached its limit, so a better one may "
                "exist. This one does earn its value.",
            )
        return self._secured[key]

    def finish(self, strategy: Floats, possible: list[int], digits: int) -> Floats:
        """Put idle resources to work, and round so that the probabilities keep their sum."""
        steps = self.payoffs.use_spare(strategy, possible, spare_ties=True) * 10**digits
        whole = np.floor(steps + 1e-6)
        order = np.argsort((whole - steps).round(5), kind="stable")
        whole[order[: max(round(steps.sum() - whole.sum()), 0)]] += 1
        return np.asarray(whole / 10**digits)

    def ahead(self, type_: int, response: int, rivals: Integers, near: Floats, digits: int) -> Rows:
        """Return the rows that keep a response ahead, even once a strategy like `near` is rounded.

        Rounding moves each probability in use by under a step, some up and some down. So a lead
        depends only on the two responses' own payoffs, under the actions in use.
        """
        lower, columns, values = self.payoffs.lead_rows(type_, response, rivals)
        step, sizes = 10.0**-digits, np.abs(values)
        in_use = near[self.payoffs.columns][columns] > np.where(values > 0, 0, step / 2)
        least = np.where(sizes > 0, sizes, 1).min(axis=1, initial=1)
        moved = np.maximum(np.sqrt(np.square(sizes * in_use).sum(axis=1)), least)
        return lower + self.payoffs.slack[type_] + 1.05 * step * moved + 2 * TIE, columns, values

    def _secure(self, strategy: Floats, aim: Aim, possible: list[int]) -> Secured:
        types, offers = list(aim.types), self.solver.payoffs.offers(strategy)
        promised, optima = offers.max(axis=1)[types], self.solver.optima[types]
        used = np.sort(strategy[strategy > 1e-12])
        ladder = DIGITS[2:] if used.size and used[(used.size - 1) // 2] < _SMALL else DIGITS

        def earned(played: Floats) -> Floats:
            return self.outcomes(played)[1][types]

        def priced(played: Floats, payoffs: Floats, is_proven: bool = True) -> Secured:
            cost = aim.total(optima - payoffs) - aim.total(optima - promised)
            return Secured(played, cost if cost > 1e-13 else 0.0, is_proven)

        tried = []
        if np.abs(strategy.round(ladder[0]) - strategy).max() < 1e-14:  # it may rest on no tie
            played = self.finish(strategy, possible, ladder[0])
            if (promised - (payoffs := earned(played))).max() < 1e-9:
                return priced(played, payoffs)
        for digits in ladder[:1] if self.margin else ladder:
            near = strategy
            while (held := self._hold(types, offers, near, digits)) is not None:
                tried.append(played := self.finish(held, possible, digits))
                if (promised - (payoffs := earned(played))).max() <= _TOLERANCE * self.stake:
                    return priced(played, payoffs)
                if not ((held > 0) & (near == 0)).any():
                    break
                near = np.maximum(near, held)  # more actions came into use, and are rounded too
        # Regret from an optimum that only a tie could give would drown out the other types'.
        goals = optima if len(types) == 1 else np.array([self._best_alone(x) for x in types])
        search = _Search(self, aim, goals, possible, ladder[0])
        played, is_proven = search.run(strategy, tried)
        return priced(played, earned(played), is_proven)

    def _hold(self, types: list[int], offers: Floats, near: Floats, digits: int) -> Floats | None:
        """Keep each type's assumed response ahead, at the least loss against any type."""
        program = self.solver.program
        program.start(self.payoffs, np.ones(1))
        for type_ in types:
            response = int(offers[type_].argmax())
            rows = self.ahead(type_, response, self.payoffs.rivals(type_, response), near, digits)
            program.push(type_, response, 0, offers[type_, response], rows)
        solved = program.solve()
        return None if solved is None else solved[1]

    def _best_alone(self, type_: int) -> float:
        found = self.secure(self.solver.alone[type_].responses[0][2], Aim((type_,)), [type_])
        return float(self.outcomes(found.strategy)[1][type_])


@dataclass(frozen=True)
class _Fixed:
    """What a branch has settled about one type: its best response, and what became of rivals."""

    response: int
    counted: frozenset[int]
    leads: tuple[tuple[int, float], ...] = ()


_Step = tuple[int, Rows | None, _Fixed]  # the response to count, rows to add, and what is settled


class _Search:
    """Branch and bound for the leader who expects the worst response within the margin."""

    def __init__(
        self, margin: Margin, aim: Aim, goals: Floats, possible: list[int], digits: int
    ) -> None:
        self._margin, self._aim, self._goals = margin, aim, goals
        self._possible, self._digits = possible, digits
        self._program, self._gap = margin.solver.program, _GAP * margin.stake
        self._most_work = self._program.work + MAX_WORK
        self._best, self._value = np.empty(0), math.inf

    def run(self, textbook: Floats, tried: list[Floats]) -> tuple[Floats, bool]:
        """Return the best strategy, and whether the search ran to its end."""
        payoffs, aim = self._margin.payoffs, self._aim
        for played in [self._finish(textbook), *tried]:
            self._try(played)
        # The strategy that counts every response needs no lead at all. None may do worse.
        self._program.start(payoffs, np.array(aim.weights or [1.0]))
        for place, type_ in enumerate(aim.types):
            for response in np.flatnonzero(payoffs.responses[type_]).tolist():
                self._push(place, response, _NO_ROWS)
        if solved := self._program.solve():
            self._try(self._finish(solved[1]))
        self._program.start(payoffs, np.array(aim.weights or [1.0]))
        self._branch(textbook, 0.0, {})
        return self._best, self._program.work <= self._most_work

    def _branch(self, strategy: Floats, bound: float, fixed: dict[int, _Fixed]) -> None:
        responses, terms = self._try(self._finish(strategy))
        for place in np.argsort(-terms, kind="stable").tolist():
            if place not in fixed or responses[place] not in fixed[place].counted:
                break
        else:
            return
        children = []
        for step in self._steps(place, responses[place], fixed.get(place), strategy):
            if self._is_spent(bound):
                return
            self._push(place, *step[:2])
            if solved := self._program.solve():
                children.append((*solved, step))
            self._program.pop()
        for value, found, step in sorted(children, key=lambda child: round(child[0], 9)):
            if self._is_spent(value):
                return
            self._push(place, *step[:2])
            self._branch(found, value, fixed | {place: step[2]})
            self._program.pop()

    def _steps(self, place: int, rival: int, fixed: _Fixed | None, near: Floats) -> list[_Step]:
        """Return the ways to settle a type's best response, or else the rival that hurts most."""
        type_ = self._aim.types[place]
        if fixed is None:
            best = [response for _, response, _ in self._margin.solver.alone[type_].responses]
            return [(response, None, _Fixed(response, frozenset([response]))) for response in best]
        steps: list[_Step] = [(rival, _NO_ROWS, replace(fixed, counted=fixed.counted | {rival}))]
        rows = self._margin.ahead(type_, fixed.response, np.array([rival]), near, self._digits)
        if (lead := float(rows[0][0])) > dict(fixed.leads).get(rival, -math.inf):
            steps.append(
                (fixed.response, rows, replace(fixed, leads=(*fixed.leads, (rival, lead))))
            )
        return steps

    def _push(self, place: int, response: int, rows: Rows | None) -> None:
        aim = self._aim
        goal = self._goals[place] + aim.shifts[place]
        self._program.push(aim.types[place], response, place if aim.weights else 0, goal, rows)

    def _finish(self, strategy: Floats) -> Floats:
        return self._margin.finish(strategy, self._possible, self._digits)

    def _try(self, played: Floats) -> tuple[list[int], Floats]:
        """Keep a strategy if it is the best so far, and return each type's response and term."""
        types = list(self._aim.types)
        responses, earned = self._margin.outcomes(played)
        regrets = self._goals - earned[types]
        if (value := self._aim.total(regrets)) < self._value - self._gap / 10:
            self._best, self._value = played, value
        return responses[types].tolist(), self._aim.terms(regrets)

    def _is_spent(self, bound: float) -> bool:
        return bound >= self._value - self._gap or self._program.work > self._most_work
