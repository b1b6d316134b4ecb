"""A leader's and its followers' payoffs, and the best plan when no log is kept."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from postprint.core.tables import TableLike, as_table
from ..algorithm.game import GameModel
from ..algorithm.names import Names, spell
from ..algorithm.plans import Strategy, as_strategy, check_allowed, check_strategy
from ..algorithm.rules import move_by_mean, move_by_minimax
from ..files.game_tables import read_model, read_prior
from ..options import check_margin
from .plans import Plan, make_plan


class Game:
    """The leader commits to a random plan. A follower of some type sees it, and responds.

    Regret against a type is the best payoff against that type, less the plan's. Types, contexts
    and actions are known by name, and the number 2 is the name "2".

    Examples:
        >>> game = Game.from_matrices([[2, 4], [1, 3]], [[[1, 0], [0, 1]]])
        >>> game.solve().strategy, round(game.solve().value, 9)
        ({'0': 0.4999, '1': 0.5001}, 3.4999)
        >>> game.solve(margin=0).strategy
        {'0': 0.5, '1': 0.5}
    """

    def __init__(self, model: GameModel) -> None:
        self._model = model

    @classmethod
    def from_table(cls, table: TableLike, resources: int | None = None) -> Self:
        """Read a security game or a matrix game, whichever the columns show.

        Args:
            table: A path or a DataFrame. A security game has `type`, `target`,
                `defender_covered`, `defender_uncovered`, `attacker_covered` and
                `attacker_uncovered`. A matrix game has `type`, `leader_action`,
                `follower_action`, `leader_payoff` and `follower_payoff`. Either may have `context`.
                The word `forbidden` in place of its payoffs rules a move out.
            resources: In a security game, how many targets can be covered at once.
        """
        return cls(read_model(as_table(table), resources))

    @classmethod
    def from_matrices(
        cls, leader: ArrayLike, followers: ArrayLike | Mapping[Any, ArrayLike]
    ) -> Self:
        """Make a matrix game. Actions are named "0", "1" and so on.

        `-inf` forbids a move: a whole row of `leader`, or a whole column of a follower.

        Args:
            leader: Its payoffs, `(actions, responses)`; or one such matrix for each type.
            followers: A matrix of the same shape for each type: a list, or a mapping by name.
        """
        is_named = isinstance(followers, Mapping)
        listed = list(followers.values()) if isinstance(followers, Mapping) else followers
        own, others = _as_matrices("leader", leader), _as_matrices("followers", listed)
        if own.shape[1:] != others.shape[1:] or len(own) not in (1, len(others)):
            raise InputError(
                f"leader: its shape {own.shape} does not fit the followers' {others.shape}. "
                "Give each matrix a row for each action, and a column for each response."
            )
        count, rows, columns = others.shape
        types = Names("type", followers if is_named else range(count))  # type: ignore[arg-type]
        actions = Names("leader action", range(rows))
        responses = Names("follower action", range(columns))
        own = np.broadcast_to(own, others.shape).copy()
        return cls(GameModel(types, actions, responses, None, own[None], others[None], None))

    @property
    def types(self) -> list[str]:
        """The follower's types."""
        return list(self._model.types.all)

    @property
    def actions(self) -> list[str]:
        """The leader's actions, or the targets."""
        return list(self._model.actions.all)

    def solve(
        self,
        types: Iterable[object] | None = None,
        context: object = None,
        prior: Mapping[Any, float] | TableLike | None = None,
        *,
        margin: float | None = None,
    ) -> Plan:
        """Return the plan whose largest regret is least. For one type, that is the equilibrium.

        Args:
            types: Those that may come. By default, all.
            context: Needed if the payoffs depend on it.
            prior: Weights by type, or a table of `type` and `probability`. The plan then has
                the least expected regret, which is the highest expected payoff.
            margin: Followers may choose any response within this much of their best payoff, and
                are expected to choose the worst for the leader. By default that covers ties
                alone. 0 gives the textbook equilibrium, whose ties go to the leader.
        """
        model, margin = self._model, check_margin(margin)
        solver = model.solver(context)
        named = model.types.all if types is None else types
        named = [named] if isinstance(named, str) or not isinstance(named, Iterable) else named
        chosen = sorted({model.types.find(name) for name in named})
        if not chosen:
            raise InputError("types: none is given. Name one, or leave the argument out.")
        name = None if context is None else spell(context)
        if prior is None:
            move = move_by_minimax(solver, tuple(chosen))
            return make_plan(model, solver, move, margin, context=name)
        weights = read_prior(prior, model.types)
        if not (chosen := [type_ for type_ in chosen if weights[type_] > 0]):
            place = getattr(prior, "path", "prior")
            raise InputError(f"{place}: no possible type has a probability above 0. Give one some.")
        move = move_by_mean(solver, tuple(chosen), weights[chosen], "prior")
        return make_plan(model, solver, move, margin, context=name)

    def regret(
        self,
        strategy: Strategy,
        type: object,
        context: object = None,
        *,
        margin: float | None = None,
    ) -> float:
        """Return a strategy's regret against a type, in the leader's units.

        Args:
            strategy: A `Plan`, probabilities by name, or probabilities in the order of `actions`.
                They are taken as exact, so rounding them can change the type's response.
            type: The follower's.
            context: Needed if the payoffs depend on it. A plan's own is the default.
            margin: As in `solve`, so ties go against the leader. A plan's own is the default.
        """
        model = self._model
        if context is None and isinstance(strategy, Plan):
            context = strategy.context
        if margin is None and isinstance(strategy, Plan):
            margin = strategy.margin
        values, solver = as_strategy(model, strategy), model.solver(context)
        check_strategy(model, values, "strategy")
        check_allowed(model, solver.payoffs.allowed, values, "strategy")
        regrets = model.margin(solver, check_margin(margin)).regrets(values)
        return model.scale * float(regrets[model.types.find(type)])


def _as_matrices(name: str, values: Any) -> Floats:
    try:
        array = np.array(values, dtype=np.float64)
    except (ValueError, TypeError):
        array = np.empty(0)
    if array.ndim not in (2, 3):
        raise InputError(f"{name}: expected a matrix of numbers, or several of one shape.")
    if not (array < np.inf).all():
        cell = np.argwhere(~(array < np.inf))[0].tolist()
        raise InputError(f"{name}: the payoff at {cell} is not a finite number. Correct it.")
    return array if array.ndim == 3 else array[None]
