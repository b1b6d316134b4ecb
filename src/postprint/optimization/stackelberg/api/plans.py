"""The plan that users get."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.files import PathLike
from ..algorithm.game import GameModel
from ..algorithm.plans import PlanRecord
from ..algorithm.search import Solver
from ..display.plots import save_plan_plot


@dataclass(frozen=True)
class Plan(PlanRecord):
    """What to play in one context. Payoffs and regrets are in the leader's own units.

    Attributes:
        context: The context, if one was named.
        strategy: The probability of each action, or of each target being covered.
        responses: What each possible type is assumed to do. Its ties go to the leader.
        regrets: For each possible type, how much more the leader would get by knowing it.
        value: The leader's payoff against the worst of those types, or its mean under a prior.
        worst_regret: The largest of `regrets`.
        regret_if_ties_lost: The same, if tied followers do what hurts the leader most. Rounding
            the probabilities can be enough to make them.
        possible_types: The types that have not been ruled out.
        hypotheses_left: How many hypotheses the log leaves. `None` from `Game.solve`.
        regret_bound: The most regret that this round and all later ones can add up to, or
            `None` where there is no such promise.
        rule: The rule that chose the strategy.
        resources: How many targets can be covered at once. `None` in a matrix game.
    """

    def plot(self, path: PathLike) -> Path:
        """Draw the probabilities, and where each type is assumed to strike."""
        return save_plan_plot(self, path)


def make_plan(
    model: GameModel,
    solver: Solver,
    strategy: Floats,
    types: Sequence[int],
    *,
    rule: str,
    context: str | None,
    weights: Floats | None = None,
    hypotheses_left: int | None = None,
    regret_bound: float | None = None,
) -> Plan:
    """Describe a strategy in the user's names and units."""
    types = list(types)
    strategy = solver.payoffs.use_spare(strategy, types)
    offers = solver.payoffs.offers(strategy)[types]
    payoffs = model.lowest + model.scale * offers.max(axis=1)
    regrets = model.scale * solver.regrets(strategy)[types]
    least = solver.payoffs.offers(strategy, np.inf)[types].min(axis=1)
    if_lost = regrets + model.scale * (offers.max(axis=1) - least)
    names = [model.types.all[type_] for type_ in types]
    responses = [model.responses.all[response] for response in offers.argmax(axis=1)]
    return Plan(
        context=context,
        strategy=dict(zip(model.actions.all, (strategy.round(14) + 0.0).tolist(), strict=True)),
        responses=dict(zip(names, responses, strict=True)),
        regrets=dict(zip(names, regrets.tolist(), strict=True)),
        value=float(payoffs.min() if weights is None else payoffs @ weights),
        worst_regret=float(regrets.max()),
        regret_if_ties_lost=float(if_lost.max()),
        possible_types=names,
        hypotheses_left=hypotheses_left,
        regret_bound=None if regret_bound is None else model.scale * regret_bound,
        rule=rule,
        resources=model.resources,
    )
