"""One context's payoffs, scaled to [0, 1]. Each is linear in the leader's strategy."""

from abc import ABC, abstractmethod

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask

TIE = 1e-7  # of a follower's range: responses this close are equal, and the leader's best is taken

Rows = tuple[Floats, Integers, Floats]  # lower bounds, then columns and coefficients, a row each


class Payoffs(ABC):
    """What each side gets from each type's responses. Both arrays are `(types, ..., responses)`."""

    def __init__(self, leader: Floats, follower: Floats) -> None:
        low = follower.min(axis=(1, 2), keepdims=True)
        span = follower.max(axis=(1, 2), keepdims=True) - low
        self._both = np.stack([leader, (follower - low) / np.where(span > 0, span, 1)])
        self.leader: Floats = self._both[0]
        self.follower: Floats = self._both[1]

    @abstractmethod
    def expect(self, strategy: Floats) -> Floats:
        """Return the leader's expected payoffs, then the follower's: `(2, types, responses)`."""

    @abstractmethod
    def preference_rows(self, type_: int, response: int) -> Rows:
        """Return the constraints under which no other response pays this type more."""

    @abstractmethod
    def leader_row(self, type_: int, response: int) -> tuple[float, Integers, Floats]:
        """Return the leader's payoff as a constant, columns and coefficients."""

    @abstractmethod
    def could_choose(self, response: int, low: Floats, high: Floats) -> Mask:
        """Return the types for which no rival beats a response at all strategies in a box."""

    def deterring_strategy(self, type_: int) -> Floats | None:
        """Return a strategy that is the leader's best for every response at once, if known."""
        return None

    def use_spare(self, strategy: Floats, types: list[int]) -> Floats:
        """Return the strategy with idle resources at work, where these types' responses stay."""
        return strategy

    def offers(self, strategy: Floats, rest: float = -np.inf) -> Floats:
        """Return the leader's payoff from each best response, and `rest` for the others."""
        leader, follower = self.expect(strategy)
        return np.where(follower >= follower.max(axis=1, keepdims=True) - TIE, leader, rest)


class MatrixPayoffs(Payoffs):
    """The arrays are `(types, actions, responses)`, and a strategy sums to 1."""

    def expect(self, strategy: Floats) -> Floats:
        """Mix the actions' payoffs."""
        return strategy @ self._both

    def preference_rows(self, type_: int, response: int) -> Rows:
        """Give a dense row for each rival that could be better."""
        margins = self.follower[type_, :, response] - self.follower[type_].T
        margins[np.abs(margins) < 0.9 * TIE] = 0  # the rest of TIE is left for the solver's error
        margins = margins[(margins < 0).any(axis=1)]
        columns = np.broadcast_to(np.arange(margins.shape[1]), margins.shape)
        return np.zeros(len(margins)), columns, margins

    def leader_row(self, type_: int, response: int) -> tuple[float, Integers, Floats]:
        """Give the response's column."""
        return 0.0, np.arange(self.leader.shape[1]), self.leader[type_, :, response]

    def could_choose(self, response: int, low: Floats, high: Floats) -> Mask:
        """Against each rival, give the probability that `low` leaves to the kindest actions."""
        margins = self.follower[:, :, [response]] - self.follower
        order = np.argsort(-margins, axis=1)
        given = np.minimum(np.cumsum((high - low)[order], axis=1), max(1 - low.sum(), 0))
        gains = np.diff(given, axis=1, prepend=0) * np.take_along_axis(margins, order, axis=1)
        possible: Mask = (low @ margins + gains.sum(axis=1)).min(axis=1) >= -TIE
        return possible


class SecurityPayoffs(Payoffs):
    """The arrays are `(types, 2, targets)`, uncovered then covered. A strategy is coverage."""

    def __init__(self, leader: Floats, follower: Floats, resources: int) -> None:
        super().__init__(leader, follower)
        self._resources = resources
        self._uncovered = self._both[:, :, 0].copy()
        self._slopes = self._both[:, :, 1] - self._uncovered

    def expect(self, strategy: Floats) -> Floats:
        """Mix each target's two payoffs."""
        both: Floats = self._uncovered + strategy * self._slopes
        return both

    def preference_rows(self, type_: int, response: int) -> Rows:
        """Give a row of two entries for each target that could be better."""
        uncovered, covered = self.follower[type_]
        slopes = covered - uncovered
        worst = min(uncovered[response], covered[response])
        rivals = np.flatnonzero(np.maximum(uncovered, covered) > worst + 0.9 * TIE)
        rivals = rivals[rivals != response]
        columns, values = np.empty((len(rivals), 2), np.int64), np.empty((len(rivals), 2))
        columns[:, 0], columns[:, 1] = response, rivals
        values[:, 0], values[:, 1] = slopes[response], -slopes[rivals]
        return uncovered[rivals] - uncovered[response], columns, values

    def leader_row(self, type_: int, response: int) -> tuple[float, Integers, Floats]:
        """Give the attacked target's line."""
        uncovered, covered = self.leader[type_, :, response]
        return uncovered, np.array([response]), np.array([covered - uncovered])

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
        uncovered, covered = self.follower[type_]
        losses, gains = uncovered - covered, self._slopes[0, type_]
        deterred = (losses > 10 * TIE) & (gains >= 0)
        if not (deterred | ((losses == 0) & (gains == 0))).all():
            return None
        order = np.flatnonzero(deterred)[np.argsort(-uncovered[deterred])]
        needs = np.cumsum(uncovered[order] / losses[order]) - self._resources
        level = np.max(needs / np.cumsum(1 / losses[order]), initial=covered.max())
        strategy = np.zeros(len(losses))
        strategy[order] = np.clip((uncovered[order] - level) / losses[order], 0, 1)
        return strategy

    def use_spare(self, strategy: Floats, types: list[int]) -> Floats:
        """Spread it over the targets that none of the types attacks, or likes better covered."""
        spare = self._resources - strategy.sum()
        if spare < 1e-9:
            return strategy
        room = (1 - strategy) * (self._slopes[1, types] <= 0).all(axis=0)
        room *= self._slopes.any(axis=(0, 1))  # not "stay home", whose cover changes nothing
        room[self.offers(strategy)[types].argmax(axis=1)] = 0
        if room.sum() < 1e-9:
            return strategy
        filled: Floats = strategy + room * min(spare / room.sum(), 1)
        return filled
