"""A game's names and arrays, and the solver of each context."""

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.checks import check_count
from postprint.core.errors import InputError, listing
from postprint.core.text import quoted
from .margin import Margin
from .moves import Moves, forbidden_moves, matrix_moves, ordinary_range, security_moves
from .names import Names
from .payoffs import MatrixPayoffs, Payoffs, SecurityPayoffs
from .program import Program, work_of
from .search import Solver

MAX_TYPES, MAX_ACTIONS = 100, 2_000
MAX_SETUP_WORK = 200_000  # of finding the optimum against each type, in every context


class GameModel:
    """What a `Game` holds.

    Args:
        types: The follower's types.
        actions: The leader's actions, or the targets.
        responses: The follower's actions, or the targets.
        contexts: Those with payoffs of their own, or `None` if one table serves all.
        leader: `(contexts, types, actions, responses)`; or in a security game
            `(contexts, types, 2, targets)`, uncovered then covered.
        follower: The same shape. In both, `-inf` marks a forbidden move.
        resources: `None` for a matrix game.
        place: What errors call the game.

    Attributes:
        lowest: The leader's lowest payoff, of those that play a part.
        scale: The range of those payoffs. Solvers work in shares of it.
    """

    def __init__(
        self,
        types: Names,
        actions: Names,
        responses: Names,
        contexts: Names | None,
        leader: Floats,
        follower: Floats,
        resources: int | None,
        place: str = "the game",
    ) -> None:
        self.types, self.actions, self.responses = types, actions, responses
        self.contexts, self.leader, self.follower = contexts, leader, follower
        if resources is not None:
            resources = check_count("resources", resources, least=0)
        self.resources = None if resources is None else min(resources, len(actions))
        self._check(place)
        # Contexts with equal payoffs are solved once.
        keys = [
            own.tobytes() + other.tobytes() for own, other in zip(leader, follower, strict=True)
        ]
        distinct = {key: at for at, key in enumerate(keys)}
        if self.resources is None:
            self._check_work(len(distinct) * len(types), place)
        tables = {key: self._moves(at, place) for key, at in distinct.items()}
        stakes = np.concatenate([moves.stakes.ravel() for *_, moves in tables.values()])
        self.lowest, highest = ordinary_range(stakes)
        self.scale = highest - self.lowest or 1.0
        self.program = Program(len(types), self.resources)
        shared = {key: Solver(self._payoffs(*table), self.program) for key, table in tables.items()}
        self._by_context = [shared[key] for key in keys]
        self.solvers = list(shared.values())
        self._margins: dict[tuple[Solver, float | None], Margin] = {}
        hard = (
            solver.payoffs.deterring_strategy(type_) is None
            for solver in self.solvers
            for type_ in range(len(types))
        )
        self._check_work(sum(hard), place)

    def margin(self, solver: Solver, margin: float | None) -> Margin:
        """Return what secures and judges a context's strategies under a margin."""
        if (solver, margin) not in self._margins:
            self._margins[solver, margin] = Margin(solver, margin)
        return self._margins[solver, margin]

    def solver(self, context: object, place: str = "") -> Solver:
        """Return the solver of a context's payoffs."""
        if self.contexts is None or (context is None and len(self.solvers) == 1):
            return self.solvers[0]
        if context is None:
            raise InputError(
                f"context: the payoffs depend on it. Name one of {listing(self.contexts.all)}."
            )
        return self._by_context[self.contexts.find(context, place)]

    def _moves(self, context: int, place: str) -> tuple[Floats, Floats, Moves]:
        leader, follower = self.leader[context], self.follower[context]
        allowed = np.ones(len(self.actions), dtype=bool)
        if min(leader.min(), follower.min()) == -np.inf:
            allowed = self._check_marks(context, place)
        if self.resources is None:
            return leader, follower, matrix_moves(leader, follower, allowed)
        if not allowed.all():  # where cover is forbidden, it changes nothing
            leader, follower = (np.where(allowed, side, side[:, :1]) for side in (leader, follower))
        return leader, follower, security_moves(leader, follower, allowed)

    def _payoffs(self, leader: Floats, follower: Floats, moves: Moves) -> Payoffs:
        with np.errstate(over="ignore"):  # `Payoffs` caps what plays no part
            leader = (leader - self.lowest) / self.scale
            if self.resources is None:
                return MatrixPayoffs(leader, follower, moves)
            return SecurityPayoffs(leader, follower, moves, self.resources)

    def _check_marks(self, context: int, place: str) -> Mask:
        """Return the actions that are not forbidden, once each mark is known to be a move's."""
        is_matrix = self.resources is None
        actions, responses, stray = forbidden_moves(
            self.leader[context], self.follower[context], is_matrix
        )
        if self.contexts is not None:
            place += f", context {quoted(self.contexts.all[context])}"
        if stray.any():
            type_, action, response = np.argwhere(stray)[0]
            cell = f"{self.responses.kind} {quoted(self.responses.all[response])}"
            remedy = "both of the attacker's payoffs, or defender_covered for every type"
            if is_matrix:
                cell = f"{self.actions.kind} {quoted(self.actions.all[action])}, {cell}"
                remedy = (
                    "the leader's payoff in every row of an action, or the follower's in every "
                    "row of a type's response"
                )
            raise InputError(
                f"{place}: only part of a move is forbidden, at type "
                f"{quoted(self.types.all[type_])}, {cell}. Mark {remedy}."
            )
        if is_matrix and actions.all():
            raise InputError(f"{place}: every action of the leader is forbidden. Allow one.")
        if (is_stuck := responses.all(axis=1)).any():
            name = quoted(self.types.all[int(is_stuck.argmax())])
            raise InputError(f"{place}: every response of the type {name} is forbidden. Allow one.")
        return ~actions

    def _check(self, place: str) -> None:
        rows = len(self.actions) if self.resources is None else 2
        tables = 1 if self.contexts is None else len(self.contexts)
        shape = (tables, len(self.types), rows, len(self.responses))
        if not self.leader.shape == self.follower.shape == shape or 0 in shape:
            raise InputError(f"{place}: the payoffs do not fill a table. Give each side's in full.")
        both = np.array([self.leader, self.follower])
        if not ((np.abs(both) < 1e300) | (both == -np.inf)).all():
            raise InputError(f"{place}: a payoff is not a finite number. Correct it.")
        limits = (self.types, MAX_TYPES), (self.actions, MAX_ACTIONS), (self.responses, MAX_ACTIONS)
        for names, most in limits:
            if len(names) > most:
                raise InputError(
                    f"{place}: {len(names):,} {names.kind}s are over the limit of {most:,}. "
                    "Merge those that are alike."
                )

    def _check_work(self, hard: int, place: str) -> None:
        """Refuse a game with too many pairs of a context and a type that have no closed form."""
        count = len(self.responses)
        programs = count * hard
        if programs * work_of(count, count * self.leader.shape[2]) > MAX_SETUP_WORK:
            remedy = (
                "Use fewer actions or contexts, or write it as a security game."
                if self.resources is None
                else "None is needed if covering a target always deters and never hurts."
            )
            raise InputError(
                f"{place}: too large to solve exactly. Facing each type alone would take "
                f"{programs:,} linear programs of {count:,} rows. {remedy}"
            )
