"""Plans earn what they promise, whatever the units, and whatever moves play no part."""

import itertools

import numpy as np
import pandas as pd
import pytest

from postprint import InputError, PostprintWarning
from postprint.optimization.stackelberg import BatchLeader, Game, OnlineLeader
from postprint.optimization.stackelberg.algorithm import margin as margins
from postprint.optimization.stackelberg.claims import in_practice
from postprint.optimization.stackelberg.claims.baselines import LinearGame
from postprint.optimization.stackelberg.claims.experiments import listed_class
from postprint.optimization.stackelberg.files import examples

DEFENDER = ["defender_covered", "defender_uncovered"]
ATTACKER = ["attacker_covered", "attacker_uncovered"]
TEXTBOOK = [[2, 4], [1, 3]], [[1, 0], [0, 1]]


def park(seed, targets=5):
    columns = examples.park_payoffs(np.random.default_rng(seed), ["day"], targets)
    return pd.DataFrame(columns).drop(columns="context")


def plans(game):
    """Return the plans for all types, for one, and under a prior, without actions never used."""
    prior = dict(zip(game.types, [1, 2, 4], strict=True))
    found = [game.solve(), game.solve(game.types[:1]), game.solve(prior=prior)]
    return [{name: x for name, x in plan.strategy.items() if x} for plan in found]


@pytest.mark.parametrize("kind", ["security", "degenerate"])
def test_a_plan_earns_its_value_as_printed_and_a_textbook_one_does_not(kind):
    rows = pd.DataFrame([in_practice.promise_trial(seed, kind) for seed in range(6)])
    assert list(rows["default earns"]) == pytest.approx(list(rows["default value"]), abs=1e-9)
    assert (rows["textbook value"] - rows["textbook earns"]).max() > 0.1 * rows["range"].max()
    if kind == "security":
        assert (rows["textbook value"] - rows["default value"]).abs().max() < 0.5


@pytest.mark.parametrize("margin", [None, 0.3, 50])
def test_no_strategy_on_a_grid_earns_more(margin):
    grid = [(a, b, 20 - a - b) for a, b in itertools.product(range(21), repeat=2) if a + b <= 20]
    for seed in range(4):
        rng = np.random.default_rng(seed)
        sides = 1.0 * rng.integers(10, size=(2, 3, 4)), 1.0 * rng.integers(3, size=(2, 3, 4))
        judge, prior = LinearGame.matrix(*sides), np.array([0.3, 0.7])
        plan = Game.from_matrices(*sides).solve(prior=dict(enumerate(prior)), margin=margin)
        earned = prior @ judge.worst_payoffs(in_practice.as_printed(plan), margin or 0)
        best = max(prior @ judge.worst_payoffs(np.divide(x, 20), margin or 0) for x in grid)
        assert plan.value == pytest.approx(earned)
        assert plan.value > best - 0.005 * 9


def test_a_margin_is_in_the_followers_units():
    plan = Game.from_matrices(TEXTBOOK[0], 100 * np.eye(2)).solve(margin=20)
    assert (plan.strategy["0"], plan.value) == pytest.approx((0.4, 3.4), abs=2e-4)
    assert plan.margin_cost == pytest.approx(3.5 - plan.value)
    with pytest.raises(InputError, match="margin: expected a number from 0 up"):
        Game.from_matrices(*TEXTBOOK).solve(margin=-1)


def test_a_margin_reaches_a_target_that_is_never_quite_the_best():
    table = pd.DataFrame(
        [["a", "bank", 0, -1, 5, 6], ["a", "school", 0, -9, 0, 4]],
        columns=["type", "target", *DEFENDER, *ATTACKER],
    )
    assert Game.from_table(table, 1).solve().strategy == {"bank": 1, "school": 0}
    plan = Game.from_table(table, 1).solve(margin=2)  # 6 - x - 2 = 4 x
    assert (plan.strategy["bank"], plan.value) == pytest.approx((0.8, -0.2), abs=1e-3)


def test_where_no_margin_exists_the_plan_is_the_pessimists_best():
    plan = Game.from_matrices([[10, 0], [3, 5]], np.zeros((2, 2))).solve()
    assert (plan.strategy["0"], plan.value) == pytest.approx((1 / 6, 25 / 6), abs=1e-3)


def test_a_type_whose_optimum_is_out_of_reach_does_not_spoil_the_plan_for_another():
    game = Game.from_matrices([[[9, 0], [9, 0]], TEXTBOOK[0]], [np.zeros((2, 2)), TEXTBOOK[1]])
    assert game.solve().regrets == pytest.approx({"0": 9, "1": 0}, abs=0.01)


def test_a_rare_audit_gets_the_digits_that_it_needs():
    plan = Game.from_matrices([[-1e5, 0], [0, -1e5]], [[0, -1e6], [0, 20]]).solve()
    assert 2e-5 < in_practice.as_printed(plan)[0] == plan.strategy["0"] < 2.3e-5


def test_a_search_at_its_limit_says_so_and_still_earns_its_value(monkeypatch):
    monkeypatch.setattr(margins, "MAX_WORK", 0)
    game, judge = in_practice.security_game(np.random.default_rng(0))
    with pytest.warns(PostprintWarning, match="search_stopped"):
        plan = game.solve(margin=10)
    assert plan.value == pytest.approx(judge.worst_payoffs(in_practice.as_printed(plan), 10).min())


@pytest.mark.parametrize("seed", range(3))
def test_units_and_dominated_moves_change_no_matrix_plan(seed):
    rng = np.random.default_rng(seed)
    leader, follower = rng.random((2, 3, 4, 3))
    expected, size = plans(Game.from_matrices(leader, follower)), 10.0 ** rng.integers(5, 40)

    def with_more(side, axis, cells):
        return np.concatenate([side, np.broadcast_to(cells, side.take([0], axis).shape)], axis)

    games = [(1e7 * leader - 3e9, follower * [[[1e-9]], [[1]], [[1e9]]] + [[[0]], [[-1e4]], [[7]]])]
    for low in (-2, -size, -np.inf):
        wider = with_more(leader, 2, rng.choice([-size, size])), with_more(follower, 2, low)
        games += [wider, (with_more(leader, 1, low), with_more(follower, 1, 0))]
    games.append((with_more(leader, 1, -size), with_more(follower, 1, rng.random(3))))
    games.append(tuple(with_more(with_more(x, 1, -size), 2, -size) for x in (leader, follower)))
    assert [plans(Game.from_matrices(*sides)) for sides in games] == [expected] * len(games)


@pytest.mark.parametrize("seed", range(3))
def test_units_and_dominated_targets_change_no_security_plan(seed):
    table, size = park(seed), 10.0 ** np.random.default_rng(seed).integers(5, 40)
    scaled = table.copy()
    scaled[DEFENDER], scaled[ATTACKER] = 1e7 * table[DEFENDER] - 3e9, 1e-6 * table[ATTACKER] + 1e-3
    tables = [scaled]
    for low in (-2, -size, "forbidden"):
        rows = [[type_, "moon", 0, -size, low, low] for type_ in table["type"].unique()]
        tables.append(pd.concat([pd.DataFrame(rows, columns=table.columns), table]))
    assert [plans(Game.from_table(x, 2)) for x in tables] == [plans(Game.from_table(table, 2))] * 4


def test_gamma_is_a_share_of_the_payoffs_that_play_a_part():
    for low in (-5, -1e12):
        leader = [[1, 0, low], [0, 1, low], [low] * 3]
        game = Game.from_matrices(leader, [[[1, 0, low]] * 3, [[0, 1, low]] * 3])
        [plan] = BatchLeader(game, listed_class([[0], [0], [1]]), 0.49).fit([], []).predict([0])
        assert (plan.rule, plan.value) == ("plurality", 0)


@pytest.mark.parametrize("column", ["defender_uncovered", "attacker_covered"])
def test_one_huge_payoff_that_plays_a_part_blurs_no_other(column):
    table = park(1, targets=3)
    table.loc[table["target"] == "river", column] = -1e6
    plan, judge = Game.from_table(table, 1).solve(), LinearGame.security(table, 3, 1)
    regrets = judge.optima() - judge.worst_payoffs(in_practice.as_printed(plan))
    assert list(plan.regrets.values()) == pytest.approx(regrets, abs=1e-5)
    assert plan.worst_regret == pytest.approx(judge.enumerate_profiles(judge.optima()), abs=0.005)
    table.loc[table["target"] == "river", column] = -1e30
    with pytest.raises(InputError, match='Mark the whole move "forbidden"'):
        Game.from_table(table, 2).solve()


def test_a_forbidden_move_is_never_made_and_survives_saving(tmp_path):
    table = park(2).astype(object)
    table.loc[table["target"] == "gate", "defender_covered"] = "Forbidden"
    table.loc[1, ATTACKER] = "forbidden"  # the trapper cannot reach the ridge
    game = Game.from_table(table, 2)
    assert game.solve().strategy["gate"] == Game.from_table(table, 5).solve().strategy["gate"] == 0
    alone = table[:5].drop(index=1).replace("Forbidden", table.loc[4, "defender_uncovered"])
    alone.loc[4, "attacker_covered"] = alone.loc[4, "attacker_uncovered"]
    expected = LinearGame.security(alone.infer_objects(), 1, 2).optima()[0]
    assert game.solve("trapper", margin=0).value == pytest.approx(expected)
    leader = OnlineLeader(game, listed_class([["trapper"], ["hunter"]]), margin=0.05)
    assert OnlineLeader.load(leader.save(tmp_path / "leader")).act(0) == leader.act(0)
    with pytest.raises(InputError, match='gives "gate" a probability, but the game forbids'):
        game.regret({"gate": 1}, "hunter")


@pytest.mark.parametrize(
    ("leader", "follower", "message"),
    [
        ([[1, -np.inf], [0, 1]], np.eye(2), 'part of a move .* action "0", follower action "1"'),
        (np.eye(2), [[1, -np.inf], [0, 1]], "part of a move"),
        ([[-np.inf]], [[1]], "every action of the leader"),
        ([[1]], [[-np.inf]], 'every response of the type "0"'),
        ([[np.inf]], [[1]], "not a finite number"),
    ],
)
def test_marks_that_make_no_game_are_refused(leader, follower, message):
    with pytest.raises(InputError, match=message):
        Game.from_matrices(leader, follower)


@pytest.mark.parametrize("mark", [-999_999, -1e9, -1e30])
@pytest.mark.parametrize("unit", [1, 1000])
def test_a_huge_number_rules_out_one_pair_of_moves(mark, unit):
    # The follower's first response is out of the question once the last action is ever played.
    leader, follower = unit * np.array([[[0, 8], [1, 2], [0, 3]], [[5, 1], [3, 0], [4, 0]]], float)
    follower[2, 0] = mark
    assert Game.from_matrices(leader, follower).solve().value == pytest.approx(8 * unit, rel=4e-3)
    # The leader cannot afford the first action against the response that always comes.
    follower[2, 0], leader[0, 0] = 4 * unit, mark
    assert Game.from_matrices(leader, follower).solve().strategy == {"0": 0, "1": 1, "2": 0}


@pytest.mark.parametrize(("unit", "mark"), [(1, -1e9), (1000, -999_999), (10_000, -999_999)])
def test_marks_on_single_cells_leave_no_better_strategy_on_a_grid(unit, mark):
    grid = np.array([(a, b, 20 - a - b) for a in range(21) for b in range(21 - a)])

    def earned(weights, leader, follower):  # whole weights, so that ties are exact
        offers = weights @ follower
        is_best = offers == offers.max(axis=-1, keepdims=True)
        return np.where(is_best, weights @ leader, np.inf).min(axis=-1).mean(axis=0)

    for seed in range(10):
        rng = np.random.default_rng(seed)
        leader, follower = (1.0 * unit * rng.integers(top, size=(2, 3, 4)) for top in (10, 3))
        leader[:, 2, 0], follower[:, seed % 3, 1] = mark, mark
        plan = Game.from_matrices(leader, follower).solve(prior={0: 1, 1: 1})
        played = (1e7 * in_practice.as_printed(plan)).round()
        assert plan.value == pytest.approx(earned(played, leader, follower) / 1e7)
        assert plan.value > earned(grid, leader, follower).max() / 20 - 0.005 * 9 * unit


def test_gamma_leaves_out_a_mark_beside_payoffs_in_thousands():
    leader = [[4000, 0], [0, 4000], [1000, 1500], [2000, -999_999]]
    game = Game.from_matrices(leader, [[[1, 0]] * 4, [[0, 1]] * 4])
    [plan] = BatchLeader(game, listed_class([[0], [0], [1]])).fit([], []).predict([0])
    assert (plan.rule, plan.regrets["0"]) == ("plurality", 0)
