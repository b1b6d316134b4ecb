"""The dimensions against their definitions, and the claims' instruments at toy size."""

import functools
import itertools

import numpy as np
import pytest

from postprint import InputError, PostprintWarning
from postprint.optimization.stackelberg import Game, Hypotheses, OnlineLeader, dimensions, replay
from postprint.optimization.stackelberg.algorithm import search, shattering, sl_dimension
from postprint.optimization.stackelberg.claims import experiments
from postprint.optimization.stackelberg.claims.baselines import LinearGame, worst_total
from postprint.optimization.stackelberg.files import examples


def small_problem(seed, hypotheses=5, contexts=3):
    rng = np.random.default_rng(seed)
    leader, follower = rng.random((2, 3, 3, 2))
    return leader, follower, rng.integers(3, size=(hypotheses, contexts))


@pytest.mark.parametrize("seed", [2, 3])
def test_sl_equals_an_unpruned_recursion_on_scipy(seed):
    leader, follower, labels = small_problem(seed)
    peer = LinearGame.matrix(leader, follower)
    optima = peer.optima()

    @functools.cache
    def sl(rows):
        values = [0.0]
        for column in labels.T:
            if len(types := sorted(set(column[list(rows)]))) > 1:
                goals = optima.copy()
                goals[types] += [sl(tuple(h for h in rows if column[h] == j)) for j in types]
                values.append(peer.enumerate_profiles(goals, types))
        return max(values)

    game = Game.from_matrices(leader, follower)
    found = [dimensions(game, experiments.listed_class(labels[:count])) for count in range(1, 6)]
    assert [x.sl for x in found] == pytest.approx([sl(tuple(range(n))) for n in range(1, 6)])
    assert np.diff([x.sl for x in found]).min() >= -1e-9
    mistake = max(game.regret(game.solve([a]), b) for a in game.types for b in game.types)
    assert 0 < found[-1].sl <= mistake * found[-1].littlestone + 1e-9


def test_sl_follows_the_leaders_scale_and_not_the_followers():
    leader, follower, labels = small_problem(2)
    plain, money = (
        dimensions(Game.from_matrices(*sides), experiments.listed_class(labels))
        for sides in [
            (leader, follower),
            (3e6 * leader - 9e6, follower * [[[1e-6]], [[1]], [[1e9]]]),
        ]
    )
    assert 0 < money.sl == pytest.approx(3e6 * plain.sl)
    assert money.witnesses == plain.witnesses


@pytest.mark.parametrize("seed", range(5))
def test_batch_dimensions_equal_brute_force_and_witnesses_verify(seed):
    leader, follower, labels = small_problem(seed, hypotheses=16, contexts=4)
    game = Game.from_matrices(leader, follower)
    found = dimensions(game, experiments.listed_class(labels), gamma=0.1)

    @functools.cache
    def is_costly(types):
        return game.solve(types).worst_regret > 0.1 * np.ptp(leader)

    def holds(name, witness):
        rows = labels[:, [context for context, _ in witness]].tolist()
        if name in ("sn", "natarajan"):
            sets = [types for _, types in witness]
            shattered = set(itertools.product(*sets)) <= set(map(tuple, rows))
        else:
            sets = [tuple(np.unique(labels[:, context])) for context, _ in witness]
            patterns = {tuple(np.equal(row, [g for _, (g,) in witness])) for row in rows}
            shattered = len(patterns) == 2 ** len(witness)
        return shattered and (name in ("natarajan", "graph") or all(map(is_costly, sets)))

    for name, width in [("sn", 2), ("natarajan", 2), ("sg", 1), ("graph", 1)]:
        size, options = getattr(found, name), list(itertools.combinations(range(3), width))
        witness = [(int(x["context"]), tuple(map(int, x["types"]))) for x in found.witnesses[name]]
        assert len(witness) == size
        assert holds(name, witness)
        assert not any(
            holds(name, list(zip(contexts, types, strict=True)))
            for contexts in itertools.combinations(range(4), size + 1)
            for types in itertools.product(options, repeat=size + 1)
        )
    assert found.sn <= found.sg <= found.graph
    assert found.sn <= found.natarajan


def test_a_large_class_is_recognized_before_any_program():
    game = Game.from_matrices(*small_problem(2)[:2])
    hypotheses = Hypotheses.stumps(examples.park_contexts(), game.types)
    assert len(hypotheses) == 33
    with pytest.raises(InputError, match=r'over 450 sets.*`rule="halving"`'):
        OnlineLeader(game, hypotheses, "ssoa", max_states=450).act("q1-dry")
    assert game._model.program.work == 0
    with pytest.warns(PostprintWarning, match="class_too_large"):
        found = dimensions(game, hypotheses, max_states=450)
    plan = OnlineLeader(game, hypotheses, max_states=450).act("q1-dry")
    assert (found.exact, found.states, plan.rule) == (False, None, "halving")
    exact = dimensions(game, hypotheses, max_states=451)
    assert exact.states == 451
    assert exact.sl < found.sl == pytest.approx(plan.regret_bound)


def test_other_limits_on_work_are_reported(payoffs, park, monkeypatch):
    monkeypatch.setattr(sl_dimension, "WORK_PER_STATE", 0)
    monkeypatch.setattr(sl_dimension, "_WORK_PER_RESPONSE", 0)
    monkeypatch.setattr(shattering, "MAX_STEPS", 10)
    with pytest.warns(PostprintWarning, match="linear programs"):
        found = dimensions(Game.from_table(payoffs, 2), park[1])
    assert (found.exact, found.witnesses_exact) == (False, False)


def test_a_class_with_too_much_work_is_recognized_before_any_program():
    contexts = examples.park_contexts()
    payoffs = examples.park_payoffs(np.random.default_rng(1), contexts["context"], 80, 6)
    game = Game.from_table(payoffs, 20)
    with pytest.raises(InputError, match="programs would be too many"):
        OnlineLeader(game, Hypotheses.stumps(contexts, game.types), "ssoa").act("q1-dry")
    assert game._model.program.work == 0


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
@pytest.mark.parametrize("rule", ["auto", "halving"])
def test_an_unproven_plan_has_no_bound_and_spoils_no_later_one(payoffs, park, monkeypatch, rule):
    game = Game.from_table(payoffs, 2)
    monkeypatch.setattr(search, "MAX_WORK", 0)
    assert OnlineLeader(game, park[1], rule).act("a").regret_bound is None
    assert replay(game, park[1], {"context": ["a"], "type": ["hunter"]}).regret_bound is None
    monkeypatch.undo()
    pair = Hypotheses.stumps({"context": ["a"], "x": [0]}, ["hunter", "logger"])
    expected = OnlineLeader(park[0], pair, "ssoa").act("a").regret_bound
    assert OnlineLeader(game, pair, "ssoa").act("a").regret_bound == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(2))
def test_each_printed_bound_holds_as_auto_moves_from_halving_to_ssoa(seed):
    rng = np.random.default_rng(seed)
    columns, labels = examples.park_payoffs(rng, ["0", "1", "2"]), rng.integers(3, size=(9, 3))
    game, judge = Game.from_table(columns, 2), experiments.park_judge(columns, 3, 3)
    hypotheses, plans = experiments.listed_class(np.array(game.types)[labels]), {}

    @functools.cache
    def regrets(context, rows):
        leader = OnlineLeader(game, hypotheses, max_states=5, margin=0)
        for seen, column in enumerate(labels[list(rows)].T):
            if len(set(column)) == 1:
                leader.observe(seen, game.types[column[0]])
        assert leader.remaining == list(map(str, rows))
        plan = plans[context, rows] = leader.act(context)
        return judge(context, np.array(list(plan.strategy.values())))

    assert worst_total(labels, regrets) > 0
    assert {plan.rule for plan in plans.values() if plan.regret_bound > 0} == {"halving", "ssoa"}
    for (_, rows), plan in plans.items():
        assert worst_total(labels, regrets, rows) <= plan.regret_bound + 1e-9


def test_the_adversary_finds_the_worst_order_and_a_loss_without_end():
    labels = [[0, 0], [0, 1], [1, 1]]

    def regrets(context, rows):  # the second context costs 3 while all are left, and then 1
        doubt = len({labels[row][context] for row in rows}) - 1
        return [doubt * (3 if context and len(rows) == 3 else 1)] * 2

    assert worst_total(labels, regrets) == 4
    assert worst_total(labels, lambda *_: [0, 0.1]) == np.inf


def test_the_papers_examples():
    found = experiments.permutation_trial(4)
    assert (found["SL"], found["Littlestone"]) == (pytest.approx(23 / 12, abs=1e-9), 3)
    assert experiments.threshold_trial(7) == {"contexts": 7, "SL": 0, "Littlestone": 3}


def test_the_trials():
    online = experiments.online_trial(1, contexts=4, runs=2)
    assert online["worst"].pop("ssoa") == pytest.approx(online["sl"], abs=1e-6)
    assert 0 < online["sl"] <= min(online["worst"].values()) + 1e-9
    losses = experiments.batch_trial(1, [40], contexts=8, draws=1)["40"]
    assert losses["guarded"] == 0 < losses["blind"]
    curve = experiments.sample_trial(1, [1, 60], contexts=10, draws=3)
    assert max(curve["losses"][1]) == 0 < max(curve["losses"][0])
    assert experiments.sample_bound(2, 100, 0.5) == pytest.approx(0.3635, abs=1e-4)
    timed = experiments.speed_trial(1, targets=3, types=2, resources=1)
    assert max(timed["enumeration error"], timed["MILP error"]) < 1e-6
