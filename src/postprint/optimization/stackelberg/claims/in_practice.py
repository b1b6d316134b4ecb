"""Plans as they are played: as printed, with ties against, and against opponents who err."""

import copy
import warnings
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import PostprintWarning
from .. import Game, Hypotheses, OnlineLeader, Plan
from ..display.text import describe_plan
from ..files import examples
from .baselines import LinearGame
from .experiments import park_games


def as_printed(plan: Plan) -> Floats:
    """Return the strategy that someone would read off the screen."""
    table = describe_plan(plan, []).partition("\n\n")[0].splitlines()[2:]
    shown = dict(line.split() for line in table if not line.startswith("Never"))
    return np.array([float(shown.get(name, 0)) for name in plan.strategy])


def security_game(rng: np.random.Generator) -> tuple[Game, LinearGame]:
    """Return 12 targets, 3 resources and 3 types, with whole payoffs of up to 100."""
    types, targets = np.indices((3, 12)).reshape(2, -1)
    columns = {
        "type": types,
        "target": targets,
        "defender_covered": rng.integers(0, 10, 36),
        "defender_uncovered": -rng.integers(1, 100, 36),
        "attacker_covered": -rng.integers(1, 20, 36),
        "attacker_uncovered": rng.integers(1, 100, 36),
    }
    return Game.from_table(columns, 3), LinearGame.security(columns, 3, 3)


def degenerate_game(rng: np.random.Generator) -> tuple[Game, LinearGame]:
    """Return a matrix game whose followers have three levels of payoff, and two equal responses."""
    shape = (rng.integers(1, 4), *rng.integers(2, 6, 2))
    leader, follower = rng.integers(10, size=shape), rng.integers(3, size=shape)
    follower[..., -1] = follower[..., 0]
    sides = np.array([leader, follower], dtype=np.float64)
    return Game.from_matrices(*sides), LinearGame.matrix(*sides)


def promise_trial(seed: int, kind: str) -> dict[str, float]:
    """Return what the default and the textbook plans promise, and earn with ties against."""
    make = security_game if kind == "security" else degenerate_game
    game, judge = make(np.random.default_rng(seed))
    row = {"range": float(np.ptp(game._model.leader)) or 1.0}
    for name, plan in {"default": game.solve(), "textbook": game.solve(margin=0)}.items():
        row[f"{name} value"] = plan.value
        row[f"{name} earns"] = float(judge.worst_payoffs(as_printed(plan)).min())
    return row


def erring_trial(seed: int, seen: str, runs: int, rounds: int = 200) -> list[dict[str, Any]]:
    """Learn a park's true stump while one round in ten is random.

    With `seen="type"` a random type then comes. With `"response"` a random target is attacked, and
    the log never shows a type. The rival plans for the commonest type so far, and does see types.
    """
    rng, listed = np.random.default_rng(seed), examples.park_contexts()
    contexts = listed["context"]
    columns = examples.park_payoffs(rng, contexts)
    game = Game.from_table(columns, examples.RESOURCES)
    hypotheses, judges = Hypotheses.stumps(listed, game.types), park_games(columns, 12, 3)
    optima, fresh = [judge.optima() for judge in judges], OnlineLeader(game, hypotheses)
    guesses = [[_strategy(game.solve([type_], day)) for type_ in game.types] for day in contexts]

    def play(truth: int) -> dict[str, Any]:
        leader, counts, totals = copy.copy(fresh), np.zeros(3), np.zeros(2)
        for day in rng.integers(len(contexts), size=rounds).tolist():
            plan, judge = leader.act(contexts[day]), judges[day]
            strategies = [_strategy(plan), guesses[day][counts.argmax()]]
            type_, is_random = hypotheses._class.labels[truth, day], rng.random() < 0.1
            if is_random and seen == "type":
                type_ = rng.integers(3)
            targets = [judge.worst_responses(strategy)[type_] for strategy in strategies]
            if is_random and seen == "response":
                targets = [rng.integers(len(game.actions))] * 2
            else:  # no plan is the right one against a random target, so that has no regret
                totals += [optima[day][type_] - judge.worst_payoffs(x)[type_] for x in strategies]
                counts[type_] += 1
            if seen == "type":
                leader.observe(contexts[day], game.types[type_])
            else:
                leader.observe(contexts[day], plan=plan, response=game.actions[targets[0]])
        weights = leader.weights
        own = weights.pop(hypotheses.names[truth], 0.0)
        is_likeliest = own > max(weights.values(), default=0.0)
        return {"likeliest": is_likeliest, "ours": totals[0], "commonest type": totals[1]}

    with warnings.catch_warnings(action="ignore", category=PostprintWarning):
        return [play(truth) for truth in rng.integers(len(hypotheses), size=runs).tolist()]


def _strategy(plan: Plan) -> Floats:
    return np.array(list(plan.strategy.values()))
