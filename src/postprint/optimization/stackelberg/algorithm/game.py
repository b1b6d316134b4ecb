"""A game's names and arrays, and the solver of each context."""

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.checks import check_count
from postprint.core.errors import InputError, listing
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
        follower: The same shape.
        resources: `None` for a matrix game.
        place: What errors call the game.

    Attributes:
        lowest: The leader's lowest payoff.
        scale: The leader's range of payoffs. Solvers work in shares of it.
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
        self.lowest = float(leader.min())
        self.scale = float(leader.max()) - self.lowest or 1.0
        self.program = Program(len(actions), len(types), self.resources)
        shared: dict[bytes, Solver] = {}  # contexts with equal payoffs are solved once
        self._by_context = []
        for own, other in zip((leader - self.lowest) / self.scale, follower, strict=True):
            key = own.tobytes() + other.tobytes()
            if key not in shared:
                shared[key] = Solver(self._payoffs(own, other), self.program)
            self._by_context.append(shared[key])
        self.solvers = list(shared.values())
        self._check_work(place)

    def solver(self, context: object, place: str = "") -> Solver:
        """Return the solver of a context's payoffs."""
        if self.contexts is None or (context is None and len(self.solvers) == 1):
            return self.solvers[0]
        if context is None:
            raise InputError(
                f"context: the payoffs depend on it. Name one of {listing(self.contexts.all)}."
            )
        return self._by_context[self.contexts.find(context, place)]

    def _payoffs(self, leader: Floats, follower: Floats) -> Payoffs:
        if self.resources is None:
            return MatrixPayoffs(leader, follower)
        return SecurityPayoffs(leader, follower, self.resources)

    def _check(self, place: str) -> None:
        rows = len(self.actions) if self.resources is None else 2
        tables = 1 if self.contexts is None else len(self.contexts)
        shape = (tables, len(self.types), rows, len(self.responses))
        if not self.leader.shape == self.follower.shape == shape or 0 in shape:
            raise InputError(f"{place}: the payoffs do not fill a table. Give each side's in full.")
        if not (np.abs([self.leader, self.follower]) < 1e300).all():
            raise InputError(f"{place}: a payoff is not a finite number. Correct it.")
        limits = (self.types, MAX_TYPES), (self.actions, MAX_ACTIONS), (self.responses, MAX_ACTIONS)
        for names, most in limits:
            if len(names) > most:
                raise InputError(
                    f"{place}: {len(names):,} {names.kind}s are over the limit of {most:,}. "
                    "Merge those that are alike."
                )

    def _check_work(self, place: str) -> None:
        count, types = len(self.responses), range(len(self.types))
        programs = count * sum(
            solver.payoffs.deterring_strategy(type_) is None
            for solver in self.solvers
            for type_ in types
        )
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
