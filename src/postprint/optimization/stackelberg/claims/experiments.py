"""The experiments behind the claims. Each returns flat rows of figures."""

import functools
import itertools
import math
from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np

from postprint.claims import Stopwatch
from postprint.core.arrays import Floats
from postprint.core.tables import as_table
from .. import BatchLeader, Game, Hypotheses, Plan, dimensions
from ..algorithm.evidence import Belief
from ..algorithm.rules import move_from_sample, move_online
from ..algorithm.shattering import largest_shattered, list_choices
from ..algorithm.sl_dimension import SLDimension
from ..algorithm.version_space import pack
from ..api.hypotheses import join
from ..files import examples
from ..options import MAX_STATES
from .baselines import LinearGame, Rows, worst_total

BASELINES = ("littlestone", "plurality", "myopic", "halving")
GAMMA = 0.05


def online_trial(seed: int, contexts: int = 12, runs: int = 20) -> dict[str, Any]:
    """Return SL, and each rule's exact worst total regret and its mean over 40 random rounds."""
    rng = np.random.default_rng(seed)
    listed = {name: cells[:contexts] for name, cells in examples.park_contexts().items()}
    columns = examples.park_payoffs(rng, listed["context"])
    game = Game.from_table(columns, examples.RESOURCES)
    problem = join(game, Hypotheses.stumps(listed, game.types))
    dimension = SLDimension(problem, MAX_STATES)
    sl = problem.model.scale * dimension.solve(problem.everything)
    depths, labels = dimension.littlestone(), problem.hypotheses.labels.tolist()
    judge = park_judge(columns, contexts, len(game.types))

    @functools.cache
    def regrets(rule: str, context: int, rows: Rows) -> list[float]:
        today, space = problem.listed[context], sum(1 << row for row in rows)
        solver, split = today.solver, today.split(space)
        if rule == "littlestone":
            guess = max(split, key=lambda j: (depths[split[j]], split[j].bit_count()))
            strategy = solver.minimax([guess]).strategy
        else:
            strategy = move_online(rule, problem, dimension, today, Belief(space)).strategy
        return played(context, strategy.tobytes(), tuple(split))

    @functools.cache
    def played(context: int, strategy: bytes, types: tuple[int, ...]) -> list[float]:
        payoffs = problem.listed[context].solver.payoffs
        return judge(context, payoffs.use_spare(np.frombuffer(strategy), [*types]))

    truths = rng.integers(len(labels), size=runs)
    days = rng.integers(contexts, size=(runs, 40)).tolist()
    worst, mean = {}, {}
    for rule in ("ssoa", *BASELINES):
        worst[rule] = worst_total(labels, functools.partial(regrets, rule))
        total = 0.0
        for truth, order in zip(truths, days, strict=True):
            rows = tuple(range(len(labels)))
            for day in order:
                total += regrets(rule, day, rows)[labels[truth][day]]
                rows = tuple(row for row in rows if labels[row][day] == labels[truth][day])
        mean[rule] = total / runs
    return {"sl": sl, "worst": worst, "mean": mean}


def park_games(columns: examples.Columns, contexts: int, types: int) -> list[LinearGame]:
    """Return each context's game, as the peers see it."""
    tables = {name: np.reshape(cells, (contexts, -1)) for name, cells in columns.items()}
    return [
        LinearGame.security({name: x[at] for name, x in tables.items()}, types, examples.RESOURCES)
        for at in range(contexts)
    ]


def park_judge(
    columns: examples.Columns, contexts: int, types: int
) -> Callable[[int, Floats], list[float]]:
    """Return what gives a strategy's regret by type, from the table and SciPy's solver alone."""
    games = park_games(columns, contexts, types)
    optima = [game.optima() for game in games]
    return lambda at, strategy: list(optima[at] - games[at].payoffs(strategy))


def matching_game(types: int) -> Game:
    """Return a game in which type `j` always responds `j`, and the leader gains 1 by matching."""
    return Game.from_matrices(np.eye(types), np.repeat(np.eye(types)[:, None], types, axis=1))


def listed_class(labels: Any) -> Hypotheses:
    """Return the class with a row of types for each hypothesis, and a column for each context."""
    hypothesis, context = np.indices(np.shape(labels)).reshape(2, -1)
    columns = {"hypothesis": hypothesis, "context": context, "type": np.ravel(labels)}
    return Hypotheses.from_table(columns)


def permutation_trial(n: int) -> dict[str, Any]:
    """Return the dimensions of all permutations of `n` types over `n` contexts."""
    found = dimensions(matching_game(n), listed_class(list(itertools.permutations(range(n)))))
    formula = n - sum(1 / k for k in range(1, n + 1))
    return {"n": n, "SL": found.sl, "formula": formula, "Littlestone": found.littlestone}


def threshold_trial(contexts: int) -> dict[str, Any]:
    """Return the dimensions of thresholds between two types that differ, but share an optimum."""
    game = Game.from_matrices([[3, 2], [0, 1]], [[[1, 0], [0, 1]], [[0, 1], [1, 0]]])
    found = dimensions(game, listed_class(np.tri(contexts + 1, contexts, -1, dtype=int)))
    return {"contexts": contexts, "SL": found.sl, "Littlestone": found.littlestone}


def batch_trial(seed: int, sizes: list[int], contexts: int = 200, draws: int = 3) -> dict[str, Any]:
    """Return each learner's cut-off loss over all contexts, for each size of sample."""
    from sklearn.tree import DecisionTreeClassifier

    rng, names = np.random.default_rng(seed), [f"day-{index}" for index in range(contexts)]
    features = rng.random((contexts, 2))
    game = Game.from_table(examples.park_payoffs(rng, names), examples.RESOURCES)
    listed = {"context": names, "heat": features[:, 0], "rain": features[:, 1]}
    hypotheses = Hypotheses.stumps(listed, game.types)
    leaders = {
        rule: BatchLeader(game, hypotheses, GAMMA, rule, margin=0)
        for rule in ("guarded", "minimax")
    }
    model = game._model

    @functools.cache
    def against(guess: str | None, name: str) -> Plan:
        return game.solve(guess, name, margin=0)

    def is_lost(plan: Plan, type_: str) -> bool:
        regrets = model.solver(plan.context).regrets(np.array(list(plan.strategy.values())))
        return bool(regrets[model.types.find(type_)] > GAMMA)

    blind = [against(None, name) for name in names]
    losses: dict[str, Any] = {}
    for _, size in itertools.product(range(draws), sizes):
        truth = np.array(list(hypotheses._class.draw_truth(rng).values()))
        seen = rng.integers(contexts, size=size)
        plans = {
            rule: leader.fit([names[at] for at in seen], truth[seen]).predict(names)
            for rule, leader in leaders.items()
        }
        tree = DecisionTreeClassifier(random_state=seed).fit(features[seen], truth[seen])
        guesses = zip(tree.predict(features), names, strict=True)
        plans |= {"tree": [against(guess, name) for guess, name in guesses], "blind": blind}
        row = losses.setdefault(str(size), dict.fromkeys(plans, 0.0))
        for learner, made in plans.items():
            row[learner] += np.mean(list(map(is_lost, made, truth))) / draws
    return losses


def sample_trial(
    seed: int, sizes: list[int], contexts: int = 200, draws: int = 10
) -> dict[str, Any]:
    """Return a class's dimensions, and the paper's learner's cut-off losses by size of sample."""
    rng, names = np.random.default_rng(seed), [f"day-{index}" for index in range(contexts)]
    columns = examples.park_payoffs(rng, ["any"])
    judge, _ = park_judge(columns, 1, 3), columns.pop("context")
    game = Game.from_table(columns, examples.RESOURCES)
    listed = {"context": names, "heat": rng.random(contexts), "rain": rng.random(contexts)}
    problem = join(game, Hypotheses.stumps(listed, game.types))
    choices, labels = list_choices(problem, GAMMA), problem.hypotheses.labels
    limit = (GAMMA + 1e-9) * problem.model.scale

    @functools.cache
    def is_lost(strategy: bytes, type_: int) -> bool:
        return judge(0, np.frombuffer(strategy))[type_] > limit

    def loss(size: int) -> float:
        truth, seen = labels[rng.integers(len(labels))], rng.integers(contexts, size=size)
        belief = Belief(pack((labels[:, seen] == truth[seen]).all(axis=1)))
        played = (move_from_sample(each, belief, None).strategy for each in problem.listed)
        return fmean(map(is_lost, (strategy.tobytes() for strategy in played), truth.tolist()))

    found = {x: len(largest_shattered(choices[x], problem.everything)[0]) for x in ("sn", "sg")}
    return found | {"losses": [[loss(size) for _ in range(draws)] for size in sizes]}


def sample_bound(dimension: int, samples: int, failure: float) -> float:
    """Return the classical bound on the loss of a consistent learner (Blumer et al., 1989)."""
    growth = dimension * math.log2(2 * math.e * samples / dimension) if dimension else 0.0
    return 2 / samples * (growth + math.log2(2 / failure))


def speed_trial(seed: int, targets: int, types: int, resources: int) -> dict[str, Any]:
    """Time one round's minimax. The peers get each type's optimum for free, and we do not."""
    columns = examples.park_payoffs(np.random.default_rng(seed), ["day"], targets, types)
    table, peer = as_table(columns), LinearGame.security(columns, types, resources)
    optima = peer.optima()

    def time(solve: Callable[[], float]) -> tuple[float, float]:
        values, seconds = [], list[float]()
        while len(seconds) < 5 and sum(seconds) < 0.3:
            with Stopwatch() as watch:
                values.append(solve())
            seconds.append(watch.seconds)
        return values[0], 1000 * min(seconds)

    games = [Game.from_table(table, resources) for _ in range(10)]  # none has solved anything yet
    ours, row = time(lambda: games.pop().solve(margin=0).worst_regret), dict[str, Any]()
    row["with margin ms"] = time(lambda: games.pop().solve().worst_regret)[1]
    row |= {"targets": targets, "types": types, "ours ms": ours[1]}
    peers: dict[str, Callable[[Floats], float]] = {"MILP": peer.solve_milp}
    if targets**types <= 1_000:
        peers["enumeration"] = peer.enumerate_profiles
    for name, solve in peers.items():
        value, row[f"{name} ms"] = time(functools.partial(solve, optima))
        row[f"{name} error"] = abs(value - ours[0])
    return row
