"""The plan that users get."""

from dataclasses import dataclass
from pathlib import Path

from postprint.core.files import PathLike
from ..algorithm.evidence import Belief
from ..algorithm.game import GameModel
from ..algorithm.plans import PlanRecord
from ..algorithm.rules import Move
from ..algorithm.search import Solver
from ..display.plots import save_plan_plot


@dataclass(frozen=True)
class Plan(PlanRecord):
    """What to play in one context. Payoffs and regrets are in the leader's own units.

    Attributes:
        context: The context, if one was named.
        strategy: The probability of each action, or of each target being covered. Unless `margin`
            is 0, these have only the digits that are printed.
        responses: What each possible type does. If it is tied, or within `margin`, this is the
            response that hurts the leader most; with a `margin` of 0, the one that helps most.
        regrets: For each possible type, the textbook optimum against it, less what the plan earns.
        value: What the plan earns against the worst of those types, or its mean under a prior.
        worst_regret: The largest of `regrets`.
        regret_if_ties_lost: The same, if tied followers do what hurts the leader most. It differs
            only with a `margin` of 0.
        possible_types: The types that have not been ruled out.
        hypotheses_left: How many hypotheses the log leaves. `None` from `Game.solve`.
        regret_bound: The most regret that this round and all later ones can add up to, besides
            each round's `margin_cost`. `None` where there is no such promise.
        rule: The rule that chose the strategy.
        resources: How many targets can be covered at once. `None` in a matrix game.
        margin: The one that was asked for.
        margin_cost: The regret that the plan adds, beside the textbook one, by resting on no tie.
        error_rate: The fitted share of rounds in which the opponent errs. `None` while the log
            shows no error.
    """

    def plot(self, path: PathLike) -> Path:
        """Draw the probabilities, and where each type is assumed to strike."""
        return save_plan_plot(self, path)


def make_plan(
    model: GameModel,
    solver: Solver,
    move: Move,
    margin: float | None,
    *,
    context: str | None,
    belief: Belief | None = None,
    keeps_bound: bool = False,
) -> Plan:
    """Secure a rule's strategy, and describe it in the user's names and units."""
    types, judge = list(move.types), model.margin(solver, margin)
    secured = judge.secure(move.strategy, move.aim, types)
    strategy = secured.strategy
    chosen, earned = judge.outcomes(strategy)
    chosen, earned = chosen[types], earned[types]
    payoffs = model.lowest + model.scale * earned
    regrets = if_lost = model.scale * judge.shortfalls(earned, types)
    if margin == 0:
        if_lost = model.scale * model.margin(solver, None).regrets(strategy)[types]
    bound = move.bound if keeps_bound else None
    names = [model.types.all[type_] for type_ in types]
    responses = [model.responses.all[response] for response in chosen]
    return Plan(
        context=context,
        strategy=dict(zip(model.actions.all, (strategy.round(14) + 0.0).tolist(), strict=True)),
        responses=dict(zip(names, responses, strict=True)),
        regrets=dict(zip(names, regrets.tolist(), strict=True)),
        value=float(payoffs @ move.aim.weights if move.rule == "prior" else payoffs.min()),
        worst_regret=float(regrets.max()),
        regret_if_ties_lost=float(if_lost.max()),
        possible_types=names,
        hypotheses_left=None if belief is None else belief.space.bit_count(),
        regret_bound=None if bound is None else model.scale * bound,
        rule=move.rule,
        resources=model.resources,
        margin=margin,
        margin_cost=model.scale * secured.cost,
        error_rate=None if belief is None else belief.error_rate,
    )
