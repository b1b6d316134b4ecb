"""Let each rule plan every round of a log from the rounds before it."""

import contextlib
import math
from dataclasses import dataclass, field

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import warn
from postprint.core.progress import progress
from .evidence import Belief, Evidence, Round
from .rules import move_online
from .sl_dimension import SLDimension, TooLargeError
from .version_space import Context, Problem


@dataclass(frozen=True, kw_only=True)
class ReplayRecord:
    """Each rule's regrets on a log. The public `Replay` documents the fields."""

    rounds: int
    regret_by_rule: dict[str, float]
    regret_bound: float | None
    conflicts: int
    regrets: dict[str, Floats] = field(repr=False)


def replay_rounds(
    problem: Problem,
    dimension: SLDimension,
    rounds: list[Round],
    on_conflict: str,
    margin: float | None,
) -> ReplayRecord:
    """Charge each rule, in each round, for the worst type that fits it and the whole log."""
    evidence, spaces = Evidence.empty(problem), set()
    for seen in rounds:
        if (belief := evidence.belief(problem, on_conflict)).weights is None:
            spaces.add(belief.space)
        evidence = evidence.after(problem, seen, on_conflict)
    rules = ["halving", "myopic", "plurality"]
    bound = problem.largest_mistake * math.log2(len(problem.hypotheses))
    if all(seen.context.index is not None for seen in rounds):
        with contextlib.suppress(TooLargeError):
            bound, *_ = map(dimension.solve, [problem.everything, *sorted(spaces)])
            rules.insert(0, "ssoa")
    if "ssoa" not in rules:
        warn(
            "class_too_large",
            "ssoa is left out: the class is too large to solve exactly, or does not list every "
            "context of the log.",
        )

    promised = [evidence.keeps_bound]

    def play(context: Context, belief: Belief) -> tuple[Floats, float]:
        """Return each rule's regret by type, and what its margin cost the first rule."""
        judge = problem.model.margin(context.solver, margin)
        moves = [move_online(rule, problem, dimension, context, belief) for rule in rules]
        promised.append(moves[0].bound is not None)
        played = [judge.secure(move.strategy, move.aim, move.types) for move in moves]
        return np.array([judge.regrets(each.strategy) for each in played]), played[0].cost

    known: dict[tuple[Context, int], tuple[Floats, float]] = {}
    regrets, final = np.zeros((len(rules), len(rounds))), evidence.belief(problem, on_conflict)
    so_far = Evidence.empty(problem)
    with progress("replaying", len(rounds), unit="round") as advance:
        for index, seen in enumerate(rounds):
            belief = so_far.belief(problem, on_conflict)
            if belief.weights is not None:
                by_type, cost = play(seen.context, belief)
            else:
                if (key := (seen.context, belief.space)) not in known:
                    known[key] = play(seen.context, belief)
                by_type, cost = known[key]
            charged = by_type[:, _suspects(seen, final.space)]
            regrets[:, index] = problem.model.scale * charged.max(axis=1, initial=0)
            bound += cost
            so_far = so_far.counting(seen)
            advance(1)
    return ReplayRecord(
        rounds=len(rounds),
        regret_by_rule=dict(zip(rules, regrets.sum(axis=1).tolist(), strict=True)),
        regret_bound=problem.model.scale * bound if all(promised) else None,
        conflicts=evidence.conflicts,
        regrets=dict(zip(rules, regrets, strict=True)),
    )


def _suspects(seen: Round, space: int) -> list[int]:
    """Return the types that explain a round, narrowed if possible to those that a space allows."""
    types: list[int] = np.flatnonzero(seen.types).tolist()
    allowed = seen.context.split(space)
    return [type_ for type_ in types if type_ in allowed] or types
