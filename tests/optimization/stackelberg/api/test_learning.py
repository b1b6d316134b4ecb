"""The two leaders, their logs and their files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from postprint import InputError, PostprintWarning
from postprint.optimization.stackelberg import BatchLeader, Game, Hypotheses, OnlineLeader, replay
from postprint.optimization.stackelberg.claims.experiments import (
    listed_class,
    matching_game,
    park_games,
)

FORMATS = Path(__file__).parents[3] / "formats"
TRUTH = {"a": "hunter", "b": "hunter", "c": "logger", "d": "logger"}
TRUE_STUMP = "month <= 2.5: hunter, else logger"
CLASH = {"context": ["a", "a", "a", "a"], "type": ["hunter", "hunter", "logger", "hunter"]}

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")


@pytest.mark.parametrize("rule", ["ssoa", "halving"])
def test_each_round_pays_for_itself_from_the_bound_and_replay_agrees(park, rule):
    leader, total = OnlineLeader(*park, rule), 0
    for context, type_ in TRUTH.items():
        plan = leader.act(context)
        leader.observe(context, type_)
        total += (regret := park[0].regret(plan, type_))
        assert (
            regret + leader.act(context).regret_bound <= plan.regret_bound + plan.margin_cost + 1e-9
        )
    assert leader.remaining == [TRUE_STUMP]
    found = replay(*park, {"context": list(TRUTH), "type": list(TRUTH.values())})
    assert found.regret_by_rule[rule] == pytest.approx(total)
    assert 0 < found.regret_by_rule["ssoa"] <= found.regret_bound


def test_a_contradiction_names_its_first_row_and_changes_nothing(park):
    leader = OnlineLeader(*park, on_conflict="error")
    with pytest.raises(InputError, match=r'(?s)row 2: the type "logger".*`on_conflict="weigh"`'):
        leader.observe_log(CLASH)
    assert len(leader.remaining) == len(park[1])


def test_a_clean_log_is_learned_as_in_the_paper(park):
    log = {"context": ["a", "d"], "type": ["hunter", "logger"]}
    default, strict = OnlineLeader(*park), OnlineLeader(*park, on_conflict="error")
    for leader in (default, strict):
        leader.observe_log(log)
    assert default.act("b") == strict.act("b")
    assert (default.act("b").rule, default.act("b").error_rate) == ("ssoa", None)


def test_weights_follow_bayes_rule_and_the_plan_is_the_best_under_them():
    leader = OnlineLeader(matching_game(3), listed_class([[0, 0], [0, 1], [1, 2]]))
    with pytest.warns(PostprintWarning, match="row 1.*taken to err.*log_conflict"):
        leader.observe_log({"context": [1, 1, 1, 0, 0, 0], "type": [1, 0, 1, 0, 0, 0]})
    rate = (1 + 1) / (6 + 4)
    likelihoods = np.array([(rate / 2) ** wrong * (1 - rate) ** (6 - wrong) for wrong in (1, 2)])
    assert leader.remaining == ["1", "0"]
    assert list(leader.weights.values()) == pytest.approx(likelihoods / likelihoods.sum())
    plan = leader.act(1)
    assert (plan.rule, plan.error_rate, plan.regret_bound) == ("posterior", rate, None)
    assert plan.strategy == {"0": 0, "1": 1, "2": 0}


@pytest.mark.parametrize("seen", ["type", "response"])
def test_one_random_attack_does_not_cost_the_true_rule(park, payoffs, seen):
    (game, hypotheses), judges = park, park_games(payoffs.to_dict("list"), 4, 3)
    leader, log = OnlineLeader(game, hypotheses, "myopic"), []
    for day, context in enumerate(list(TRUTH) * 8):
        plan = leader.act(context)
        type_ = TRUTH[context] if day else "trapper"
        targets = judges[day % 4].worst_responses(np.array(list(plan.strategy.values())))
        shown = type_ if seen == "type" else game.actions[targets[game.types.index(type_)]]
        leader.observe(context, plan=plan, **{seen: shown})
        log.append(
            {"context": context, seen: shown} | {f"plan_{x}": p for x, p in plan.strategy.items()}
        )
    batch = BatchLeader(game, hypotheses).fit(pd.DataFrame(log))
    assert leader.remaining[0] == batch.remaining[0] == TRUE_STUMP
    assert batch.score(list(TRUTH), TRUTH.values()) == 1
    assert replay(game, hypotheses, pd.DataFrame(log)).regrets["myopic"][-4:].max() < 0.01


def test_best_keeps_the_fewest_mistakes_and_promises_nothing(park):
    leader = OnlineLeader(*park, on_conflict="best")
    with pytest.warns(PostprintWarning, match="row 2.*log_conflict"):
        leader.observe_log(CLASH)
    plan = leader.act("a")
    assert (plan.possible_types, plan.regret_bound) == (["hunter"], None)
    found = replay(*park, CLASH, on_conflict="best")
    assert (found.conflicts, found.regret_bound) == (1, None)


@pytest.mark.parametrize("spelling", ["{!r}", "{:.4f}", "{:.2f}", "{:.1f}", "{:.2g}"])
@pytest.mark.parametrize("kind", ["security", "matrix"])
def test_rounding_a_tied_plan_never_rules_out_the_true_type(park, kind, spelling):
    rng = np.random.default_rng(3)
    game = park[0] if kind == "security" else Game.from_matrices(*rng.random((2, 3, 6, 4)))
    hypotheses = Hypotheses.stumps({"context": ["a"], "x": [0]}, game.types)
    for planned in [None, *game.types]:
        plan = game.solve(planned, "a", margin=0)
        rounded = {name: float(spelling.format(x)) for name, x in plan.strategy.items()}
        for type_, response in plan.responses.items():
            leader = OnlineLeader(game, hypotheses)
            leader.observe("a", plan=rounded, response=response)
            assert f"always {type_}" in leader.remaining


def test_a_response_rules_out_the_types_that_would_not_give_it():
    followers = {"low": [[1, 0], [0, 1]], "high": [[1, 0], [0, 3]], "never": [[1, 0], [1, 0]]}
    game = Game.from_matrices(np.eye(2), followers)  # they respond 1 below 0.5, below 0.75, never
    hypotheses = Hypotheses.stumps({"context": ["a"], "x": [0]}, game.types)
    for first, left in [(0.5, ["low", "high"]), (0.51, ["high"]), (0.75, ["high"])]:
        leader = OnlineLeader(game, hypotheses, on_conflict="error")
        with pytest.warns(PostprintWarning, match="bound does not apply"):
            leader.observe("a", plan=[first, 1 - first], response=1)
        assert (leader.act("a").possible_types, leader.act("a").regret_bound) == (left, None)
    with pytest.raises(InputError, match="no type would choose it"):
        leader.observe("a", plan=[0.76, 0.24], response=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"context": "e"}, 'row 0, column "context": unknown context "e"'),
        ({"type": "fisher"}, 'row 0: unknown type "fisher"'),
        ({"response": "lake"}, 'row 0: unknown target "lake"'),
        ({"plan_gate": None}, 'row 0, column "plan_gate": .* whole plan'),
        ({"plan_river": 35}, "row 0: expected a probability"),
        ({"plan_river": 1}, "row 0: the coverage adds up to 2.6"),
        ({"month": 4, "sky": "dry"}, "row 0: .* had other features"),
    ],
)
def test_a_bad_log_names_its_row(park, changes, message):
    row = {"context": "a", "response": "river"} | {f"plan_{x}": 0.4 for x in park[0].actions}
    with pytest.raises(InputError, match=message):
        OnlineLeader(*park).observe_log(pd.DataFrame([row | changes]))


def test_hypotheses_must_speak_of_the_games_types_and_contexts(park):
    table = pd.DataFrame({"hypothesis": "h", "context": ["a", "b"], "type": ["hunter", "fisher"]})
    with pytest.raises(InputError, match=r'row 1.*unknown type "fisher"'):
        OnlineLeader(park[0], Hypotheses.from_table(table))
    with pytest.raises(InputError, match=r'row 1.*no payoffs for the context "z"'):
        OnlineLeader(
            park[0], Hypotheses.from_table(table.assign(context=["a", "z"], type="hunter"))
        )


def test_stumps_and_estimators_apply_to_new_contexts(payoffs, seasons, tmp_path):
    game = Game.from_table(payoffs.query("context == 'a'").drop(columns="context"), 2)
    new = pd.DataFrame({"context": ["x", "y"], "month": [0, 9], "sky": ["WET", "fog"]})
    trees = [
        DecisionTreeClassifier().fit(seasons[["month"]], labels)
        for labels in (list(TRUTH.values()), ["trapper"] * 4)
    ]
    stumps = Hypotheses.stumps(seasons, game.types)
    for hypotheses in (stumps, Hypotheses.from_estimators(trees, seasons)):
        leader = BatchLeader(game, hypotheses).fit(list(TRUTH), TRUTH.values())
        assert [plan.possible_types for plan in leader.predict(new)] == [["hunter"], ["logger"]]
        assert leader.score(new, ["hunter", "logger"]) == 1
    with pytest.warns(PostprintWarning, match="estimators_not_saved"):
        leader.save(tmp_path / "trees")
    assert BatchLeader.load(tmp_path / "trees").predict(["c"]) == leader.predict(["c"])
    assert OnlineLeader(game, stumps).act({"month": 2.2, "sky": "dry"}).rule == "halving"


def test_minimax_can_hedge_everywhere_and_guarded_does_not():
    hypotheses = listed_class(np.eye(201, 200, -1, dtype=int))  # 0 always, or 1 at one context
    seen = np.random.default_rng(0).integers(200, size=50)
    scores = {
        rule: BatchLeader(matching_game(2), hypotheses, 0.25, rule)
        .fit(seen, [0] * 50)
        .score(range(200), [0] * 200)
        for rule in ("minimax", "guarded")
    }
    assert scores == {"minimax": len(set(seen)) / 200, "guarded": 1}


def test_guarded_hedges_when_that_is_within_gamma():
    hypotheses = listed_class([[0], [0], [1]])
    for gamma, strategy in [(0.5, [0.5, 0.5]), (0.49, [1, 0])]:
        [plan] = BatchLeader(matching_game(2), hypotheses, gamma).fit([], []).predict([0])
        assert list(plan.strategy.values()) == pytest.approx(strategy)


def test_a_saved_leader_goes_on_as_it_would_have(park, tmp_path):
    leader = OnlineLeader(*park, margin=0.01)
    leader.observe_log(CLASH)
    loaded = OnlineLeader.load(leader.save(tmp_path / "leader"))
    for each in (leader, loaded):
        each.observe("a", "logger")
    assert loaded.act("c") == leader.act("c")
    with pytest.raises(InputError, match="of kind"):
        BatchLeader.load(tmp_path / "leader")


def test_released_files_open():
    online = OnlineLeader.load(FORMATS / "stackelberg.online.v1.safetensors")
    plan = online.act("1")
    assert (online.remaining, plan.strategy) == (["0", "1"], {"0": 0.5, "1": 0.5})
    assert plan.regret_bound == pytest.approx(0.5)
    batch = BatchLeader.load(FORMATS / "stackelberg.batch.v1.safetensors")
    [plan] = batch.predict({"context": ["d"], "month": [4], "sky": ["wet"]})
    assert (batch.remaining, plan.possible_types) == ([TRUE_STUMP], ["logger"])
    assert sum(plan.strategy.values()) == pytest.approx(2)


def test_files_of_version_2_open():
    online = OnlineLeader.load(FORMATS / "stackelberg.online.v2.safetensors")
    batch = BatchLeader.load(FORMATS / "stackelberg.batch.v2.safetensors")
    for leader, plan in [(online, online.act(0)), (batch, batch.predict([0])[0])]:
        assert leader.weights == pytest.approx({"0": 5 / 7, "1": 2 / 7})
        assert (plan.margin, plan.strategy["2"]) == (0.1, 0)


def test_a_hedge_that_would_teach_nothing_gives_way_to_a_probe():
    # Both comply if audited often enough: the first 25% of the time, and the second 50%.
    followers = {"meek": [[0, -3], [0, 1]], "bold": [[0, -1], [0, 1]]}
    game = Game.from_matrices([[-1, -2], [0, -9]], followers)
    leader = OnlineLeader(game, listed_class([["meek"], ["bold"]]))
    leader.observe(0, plan=leader.act(0), response=0)
    assert (plan := leader.act(0)).rule == "probe"
    for _ in range(3):
        leader.observe(0, plan=leader.act(0), response=0)
    assert leader.act(0).strategy == plan.strategy == game.solve("meek").strategy
    assert leader.act(0).possible_types == ["meek"]


def best_guess(plan):
    return max(plan.strategy, key=plan.strategy.get)


def test_a_changed_rule_is_followed_online_and_a_sample_has_no_order(tmp_path):
    parts = matching_game(3), listed_class([[0, 0], [0, 1], [2, 1]])
    log = {"context": [0, 1] * 58, "type": [0, 0] * 50 + [2, 1] * 8}
    leader = OnlineLeader(*parts)
    leader.observe_log(log)
    with pytest.warns(PostprintWarning, match="near round 101 of 116.*rule_changed"):
        plan = OnlineLeader.load(leader.save(tmp_path / "leader")).act(0)
    assert (leader.remaining, best_guess(plan), plan.error_rate < 0.02) == (["2"], "2", True)
    forward, backward = (
        BatchLeader(*parts).fit(log["context"][::step], log["type"][::step]) for step in (1, -1)
    )
    assert forward.predict([0, 1]) == backward.predict([0, 1])
    assert forward.remaining == ["0"]


@pytest.mark.parametrize("seen", ["type", "response"])
def test_a_context_that_no_rule_fits_is_planned_from_its_own_rounds(seen):
    parts = matching_game(3), listed_class([[0, 0, 0, 0], [0, 0, 1, 1], [1, 1, 1, 1]])
    log = {"context": [0, 1, 2, 3] * 8, seen: [0, 2, 1, 1] * 8}
    log |= {f"plan_{action}": [float(action == 0)] * 32 for action in range(3)}
    leader = OnlineLeader(*parts)
    leader.observe_log(log)
    for found in (map(leader.act, range(4)), BatchLeader(*parts).fit(log).predict(range(4))):
        assert list(map(best_guess, found)) == ["0", "2", "1", "1"]


def test_errors_that_favor_one_type_are_guarded_against_in_a_new_context():
    # Missing the last type costs 10, so it is worth guarding against if it comes 1 time in 10.
    game = Game.from_matrices(np.diag([1, 1, 1, 1, 10]), np.repeat(np.eye(5)[:, None], 5, axis=1))
    parts = game, listed_class([[0] * 11, [1] * 11])
    contexts, types = list(range(10)) * 6, [0] * 50 + [4] * 10
    [plan] = BatchLeader(*parts).fit(contexts, types).predict([10])
    assert (best_guess(plan), plan.possible_types) == ("4", ["0", "4"])


def test_many_rare_types_do_not_drown_out_the_likely_one():
    leader = OnlineLeader(matching_game(8), listed_class([[0], [1]]))
    leader.observe_log(
        {"context": [0] * 42, "type": [x for n in range(14) for x in (0, 0, n % 7 + 1)]}
    )
    assert (leader.act(0).strategy["0"], len(leader.act(0).possible_types)) == (1, 8)
