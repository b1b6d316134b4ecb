"""One context's payoffs, in shares of their ordinary range. Each is linear in the strategy."""

import copy
import functools
from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import InputError
from .moves import NOISE, Moves, matrix_responses, ordinary_range, security_responses

TIE = 1e-7  # of a follower's range: responses this close are equal
WALL = 1e6  # ranges below the rest: a matrix game's cell that is never to be reached
_HUGE = 1e100  # stands for any larger payoff, and so for a forbidden one

Rows = tuple[Floats, Integers, Floats]  # lower bounds, then columns and coefficients, a row each


class Payoffs(ABC):
    """What each side gets from each type's responses. Both arrays are `(types, ..., responses)`.

    Attributes:
        allowed: The actions that are not forbidden.
        columns: The actions that linear programs see. Their rows number these from 0.
        responses: By type, those that can be chosen.
        units: Each type's range of payoffs, in its own units.
        slack: By type, how far behind the best a response may be and still be chosen.
    """

    MAX_SPREAD: ClassVar[float]

    def __init__(self, leader: Floats, follower: Floats, moves: Moves) -> None:
        self.allowed, self.responses = moves.allowed, moves.responses
        self.columns = np.flatnonzero(moves.actions)
        self.slack = np.zeros(len(leader))
        self._given = follower
        follower, self.units = self._rescale(follower)
        self._both = np.clip(np.stack([leader, follower]), -_HUGE, _HUGE)
        self.leader: Floats = self._both[0]
        self.follower: Floats = self._both[1]

    @abstractmethod
    def _rescale(self, follower: Floats) -> tuple[Floats, Floats]:
        """Return the follower's payoffs in each type's unit, and those units."""

    @abstractmethod
    def _widen(self, margin: float) -> None:
        """Take in the responses that can come within a margin of the best."""

    @abstractmethod
    def in_play(self, side: Floats) -> Floats:
        """Return the payoffs of one side that linear programs see."""

    @functools.cached_property
    def spread(self) -> float:
        """The size of the largest payoff in play, in ranges of the ordinary ones."""
        floor = -WALL if self.has_walls else -np.inf
        return max(float(np.abs(self.in_play(x).clip(floor)).max()) for x in self._both)

    @functools.cached_property
    def has_walls(self) -> bool:
        """Whether some cells lie below `-WALL`, and every plan can do without them."""
        return False

    def check_spread(self) -> None:
        """Refuse payoffs in play that lie too far apart for the solver."""
        if self.spread > self.MAX_SPREAD:
            raise InputError(
                f"the game: on a move that may be made, a payoff lies {self.spread:.0e} times the "
                "range of that side's others away from them, which cannot be solved reliably. "
                'Mark the whole move "forbidden", or bring the payoff within 10,000 such ranges.'
            )

    def with_slack(self, margin: float) -> Self:
        """Return the payoffs against followers who may choose any response within a margin."""
        wider = copy.copy(self)
        wider.slack = np.minimum(margin / self.units, 1e12)
        wider._widen(margin)
        for name in ("spread", "has_walls"):
            vars(wider).pop(name, None)
        wider.check_spread()
        return wider

    @abstractmethod
    def expect(self, strategy: Floats) -> Floats:
        """Return the leader's expected payoffs, then the follower's: `(2, types, responses)`."""

    @abstractmethod
    def lead_rows(self, type_: int, response: int, rivals: Integers) -> Rows:
        """Return the constraints under which none of these rivals pays the type more."""

    @abstractmethod
    def preference_rows(self, type_: int, response: int) -> Rows:
        """Return the same for every rival that could be better."""

    @abstractmethod
    def leader_row(self, type_: int, response: int) -> tuple[float, Integers, Floats]:
        """Return the leader's payoff as a constant, columns and coefficients."""

    @abstractmethod
    def could_choose(self, response: int, low: Floats, high: Floats) -> Mask:
        """Return the types for which no rival beats a response at all strategies in a box."""

    def deterring_strategy(self, type_: int) -> Floats | None:
        """Return a strategy that is the leader's best for every response at once, if known."""
        return None

    def use_spare(self, strategy: Floats, types: list[int], *, spare_ties: bool = False) -> Floats:
        """Return the strategy with idle resources at work, where these types' responses stay.

        With `spare_ties`, so does every response that is tied with theirs.
        """
        return strategy

    def rivals(self, type_: int, response: int) -> Integers:
        """Return the type's other responses."""
        others = np.flatnonzero(self.responses[type_])
        return np.asarray(others[others != response])

    def offers(self, strategy: Floats, rest: float = -np.inf) -> Floats:
        """Return the leader's payoff from each best response, and `rest` for the others."""
        leader, follower = self.expect(strategy)
        is_best = follower >= (follower.max(axis=1) - self.slack - TIE)[:, None]
        return np.where(is_best & self._open_to(strategy), leader, rest)

    def _open_to(self, strategy: Floats) -> Mask:
        return self.responses


def _unit(payoffs: Floats, size: float) -> float:
    """Return the payoffs' ordinary range, or more if rounding at their `size` could break a tie."""
    low, high = ordinary_range(payoffs)
    return max(high - low, NOISE * size / TIE) or 1.0


class MatrixPayoffs(Payoffs):
    """The arrays are `(types, actions, responses)`, and a strategy sums to 1."""

    MAX_SPREAD = 1e7

    @functools.cached_property
    def has_walls(self) -> bool:
        """So they can, if one action and one response of each type are clear of them."""
        cells, is_open = self._both[:, :, self.columns], self.responses[:, None]
        leader, follower = (cells < -WALL) & is_open
        if not (leader.any() or follower.any()) or self.slack.max() > WALL / 1e3:
            return False
        is_clear = (~follower.any(axis=1) & self.responses).any(axis=1)
        return bool(is_clear.all() and not leader.any(axis=(0, 2)).all())

    def _rescale(self, follower: Floats) -> tuple[Floats, Floats]:
        # Only differences within a row sway the follower.
        follower = np.where(self.allowed[:, None], follower, 0)
        best = follower.max(axis=2, keepdims=True)
        behind = follower - best
        behind[behind > -NOISE * np.abs(best)] = 0
        sizes = np.abs(best[:, self.columns, 0]).min(axis=1)
        cells = zip(behind[:, self.columns], self.responses, sizes, strict=True)
        units = np.array([_unit(own[:, is_open], size) for own, is_open, size in cells])
        return behind / units[:, None, None], units

    def _widen(self, margin: float) -> None:
        self.responses = matrix_responses(self._given[:, self.columns], margin)

    def _open_to(self, strategy: Floats) -> Mask:
        """Allow for a user's own strategy, whose ruinous actions may invite any response."""
        if len(self.columns) < len(strategy) and np.delete(strategy, self.columns).any():
            return np.ones_like(self.responses)
        return self.responses

    def in_play(self, side: Floats) -> Floats:
        """Take the rows of the actions in play."""
        return np.asarray(side[:, self.columns].transpose(0, 2, 1)[self.responses])

    def expect(self, strategy: Floats) -> Floats:
        """Mix the actions' payoffs."""
        return strategy @ self._both

    def lead_rows(self, type_: int, response: int, rivals: Integers) -> Rows:
        """Give a dense row for each."""
        own = self.follower[type_, self.columns].T
        leads = own[response] - own[rivals]
        leads[np.abs(leads) < 0.9 * TIE] = 0  # the rest of TIE is left for the solver's error
        if self.has_walls:  # understating a lead is safe, and `Program` sees to the negative ones
            leads = np.minimum(leads, WALL)
        return np.zeros(len(leads)), np.broadcast_to(np.arange(own.shape[1]), leads.shape), leads

    def preference_rows(self, type_: int, response: int) -> Rows:
        """Keep the rows with a negative entry."""
        lower, columns, leads = self.lead_rows(type_, response, self.rivals(type_, response))
        binds = (leads < 0).any(axis=1)
        return lower[binds], columns[binds], leads[binds]

    def leader_row(self, type_: int, response: int) -> tuple[float, Integers, Floats]:
        """Give the response's column."""
        return 0.0, np.arange(len(self.columns)), self.leader[type_, self.columns, response]

    def could_choose(self, response: int, low: Floats, high: Floats) -> Mask:
        """Against each rival, give the probability that `low` leaves to the kindest actions."""
        high = np.where(np.isin(np.arange(len(high)), self.columns) | (low > 0), high, 0)
        margins = self.follower[:, :, [response]] - self.follower
        order = np.argsort(-margins, axis=1)
        given = np.minimum(np.cumsum((high - low)[order], axis=1), max(1 - low.sum(), 0))
        gains = np.diff(given, axis=1, prepend=0) * np.take_along_axis(margins, order, axis=1)
        possible: Mask = (low @ margins + gains.sum(axis=1)).min(axis=1) >= -TIE
        return possible


class SecurityPayoffs(Payoffs):
    """The arrays are `(types, 2, targets)`, uncovered then covered. A strategy is coverage."""

    MAX_SPREAD = 1e12

    def __init__(self, leader: Floats, follower: Floats, moves: Moves, resources: int) -> None:
        super().__init__(leader, follower, moves)
        self._resources = resources
        self._uncovered = self._both[:, :, 0].copy()
        self._slopes = self._both[:, :, 1] - self._uncovered
        self._coverable = self._slopes.any(axis=(0, 1)) & self.allowed  # not "stay home"

    def _rescale(self, follower: Floats) -> tuple[Floats, Floats]:
        # Payoffs are measured from a typical one, since a huge origin would swallow their digits.
        tops = np.sort(np.where(self.responses, follower.max(axis=1), np.inf), axis=1)
        origin = tops[np.arange(len(tops)), (self.responses.sum(axis=1) - 1) // 2]
        cells = zip(follower, self.responses, np.abs(origin), strict=True)
        units = np.array([_unit(own[:, is_open], size) for own, is_open, size in cells])
        return (follower - origin[:, None, None]) / units[:, None, None], units

    def _widen(self, margin: float) -> None:
        self.responses = security_responses(self._given, margin)
        self.columns = np.flatnonzero(self.responses.any(axis=0))

    def in_play(self, side: Floats) -> Floats:
        """Take both payoffs of each target that can be attacked."""
        return np.asarray(side.transpose(0, 2, 1)[self.responses])

    def expect(self, strategy: Floats) -> Floats:
        """Mix each target's two payoffs."""
        both: Floats = self._uncovered + strategy * self._slopes
        return both

    def lead_rows(self, type_: int, response: int, rivals: Integers) -> Rows:
        """Give a row of two entries for each."""
        uncovered, slopes = self._uncovered[1, type_], self._slopes[1, type_]
        columns, values = np.empty((len(rivals), 2), np.int64), np.empty((len(rivals), 2))
        columns[:, 0], columns[:, 1] = response, rivals
        values[:, 0], values[:, 1] = slopes[response], -slopes[rivals]
        return uncovered[rivals] - uncovered[response], self.columns.searchsorted(columns), values

    def preference_rows(self, type_: int, response: int) -> Rows:
        """Leave out the targets that at their best are no better than this one at its worst."""
        uncovered, covered = self.follower[type_]
        worst = min(uncovered[response], covered[response])
        is_rival = (np.maximum(uncovered, covered) > worst + 0.9 * TIE) & self.responses[type_]
        is_rival[response] = False
        return self.lead_rows(type_, response, is_rival.nonzero()[0])

    def leader_row(self, type_: int, response: int) -> tuple[float, Integers, Floats]:
        """Give the attacked target's line."""
        uncovered, covered = self.leader[type_, :, response]
        return uncovered, self.columns.searchsorted([response]), np.array([covered - uncovered])

    def could_choose(self, response: int, low: Floats, high: Floats) -> Mask:
        """Hold the target at its best against each other one at its worst."""
        ends = np.stack([self.expect(low)[1], self.expect(high)[1]])
        possible: Mask = ends[:, :, response].max(axis=0) >= ends.min(axis=0).max(axis=1) - TIE
        return possible

    def deterring_strategy(self, type_: int) -> Floats | None:
        """Push the attacker's best payoff as low as the resources allow.

        If coverage never helps the attacker nor hurts the defender, no target can be both
        attacked and covered more than it is here. So no linear program is needed.
        """
        return self._deterring[type_]

    @functools.cached_property
    def _deterring(self) -> list[Floats | None]:
        return [self._deter(type_) for type_ in range(len(self.leader))]

    def _deter(self, type_: int) -> Floats | None:
        (uncovered, covered), is_open = self.follower[type_], self.responses[type_]
        losses, gains = uncovered - covered, self._slopes[0, type_]
        deterred = (losses > 10 * TIE) & (gains >= 0) & is_open
        if not (deterred | ((losses == 0) & (gains == 0)) | ~is_open).all():
            return None
        order = np.flatnonzero(deterred)[np.argsort(-uncovered[deterred])]
        needs = np.cumsum(uncovered[order] / losses[order]) - self._resources
        level = np.max(needs / np.cumsum(1 / losses[order]), initial=covered.max())
        strategy = np.zeros(len(losses))
        strategy[order] = np.clip((uncovered[order] - level) / losses[order], 0, 1)
        return strategy

    def use_spare(self, strategy: Floats, types: list[int], *, spare_ties: bool = False) -> Floats:
        """Spread it over the targets that none of the types attacks, or likes better covered."""
        if self._resources - strategy.sum() < 1e-9:
            return strategy
        offers = self.offers(strategy)[types]
        is_free = self._coverable & ((self._slopes[1] <= 0) | ~self.responses)[types].all(axis=0)
        is_free[np.isfinite(offers).any(axis=0) if spare_ties else offers.argmax(axis=1)] = False
        is_at_risk = self.responses.any(axis=0)
        for targets in (is_free & is_at_risk, is_free & ~is_at_risk):
            room, spare = (1 - strategy) * targets, self._resources - strategy.sum()
            if min(room.sum(), spare) > 1e-9:
                strategy = strategy + room * min(spare / room.sum(), 1)
        return strategy
