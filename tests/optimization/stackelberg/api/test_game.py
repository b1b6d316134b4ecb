"""One round: the search against SciPy's solvers, ties, rosters and bad payoffs."""

import copy
import itertools

import numpy as np
import pandas as pd
import pytest

from postprint import InputError, PostprintWarning
from postprint.optimization.stackelberg import Game
from postprint.optimization.stackelberg.algorithm import search
from postprint.optimization.stackelberg.claims.baselines import LinearGame
from postprint.optimization.stackelberg.files import examples


def security_columns(seed, targets=4, types=2, whole=False):
    rng = np.random.default_rng(seed)
    columns = examples.park_payoffs(rng, ["day"], targets, types)
    if whole:  # full of ties, and of targets whose cover does nothing or even attracts
        for name in list(columns)[3:]:
            columns[name] = rng.integers(3, size=targets * types).astype(float)
    return columns


def random_game(kind, seed):
    rng = np.random.default_rng(seed)
    if kind.endswith("matrix"):
        draw = rng.integers(3, size=(2, 3, 3, 3)) if "tied" in kind else rng.random((2, 3, 3, 3))
        return Game.from_matrices(*draw), LinearGame.matrix(*draw.astype(float))
    columns, resources = security_columns(seed, 3, 3, whole="tied" in kind), seed % 4
    return Game.from_table(columns, resources), LinearGame.security(columns, 3, resources)


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
@pytest.mark.parametrize("kind", ["matrix", "tied matrix", "security", "tied security"])
@pytest.mark.parametrize("seed", range(4))
def test_the_search_equals_enumeration_and_a_milp(kind, seed):
    game, peer = random_game(kind, seed)
    optima, model = peer.optima(), game._model
    values = [game.solve([name], margin=0).value for name in game.types]
    assert values == pytest.approx(optima, abs=1e-8)
    assert game.solve(margin=0).worst_regret == pytest.approx(peer.solve_milp(optima), abs=1e-5)
    offsets = np.random.default_rng(seed).random(3) / 5
    found = model.scale * model.solvers[0].minimax([0, 1, 2], offsets.tolist()).value
    assert found == pytest.approx(peer.enumerate_profiles(optima + model.scale * offsets), abs=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_a_prior_equals_the_game_with_all_types_as_one(seed):
    rng = np.random.default_rng(seed)
    (leader, follower), weights = rng.random((2, 3, 3, 2)), rng.dirichlet(np.ones(3))
    profiles = list(itertools.product(range(2), repeat=3))
    joint = [
        np.column_stack([weights @ side[range(3), :, each] for each in profiles])[None]
        for side in (leader, follower)
    ]
    plan = Game.from_matrices(leader, follower).solve(prior=dict(enumerate(7 * weights)), margin=0)
    assert plan.value == pytest.approx(LinearGame.matrix(*joint).optima()[0], abs=1e-8)


def test_the_textbook_game_rests_on_a_tie():
    game = Game.from_matrices([[2, 4], [1, 3]], [[1, 0], [0, 1]])
    plan = game.solve(margin=0)
    assert (plan.strategy, plan.responses) == ({"0": 0.5, "1": 0.5}, {"0": "1"})
    assert plan.value == pytest.approx(3.5)
    assert plan.regret_if_ties_lost == pytest.approx(3.5 - 1.5)
    assert game.regret([0.5 + 1e-9, 0.5 - 1e-9], 0, margin=0) == game.regret(plan, 0) == 0
    assert game.regret([0.5, 0.5], 0) == pytest.approx(3.5 - 1.5)
    assert game.regret({"0": 0.501, "1": 0.499}, 0) == pytest.approx(3.5 - 1.501)
    assert copy.deepcopy(game).solve(margin=0) == plan


@pytest.mark.parametrize(
    ("leader", "follower", "value"),
    [
        ([[5]], [[1]], 5),
        ([[1, 1], [1, 1]], [[0, 1], [1, 0]], 1),
        ([[1, 2], [3, 9]], [[4, 4], [4, 4]], 9),
        ([[0, 7, 1]], [[0.1 + 0.2, 0.3, 0]], 7),
        ([[0, 7, 1]], [[1, 1 - 5e-8, -1e9]], 0),
    ],
)
def test_degenerate_games(leader, follower, value):
    assert Game.from_matrices(leader, follower).solve(margin=0).value == pytest.approx(value)


@pytest.mark.parametrize("seed", range(3))
def test_a_security_game_equals_its_expansion(seed):
    columns = security_columns(seed, types=3)
    rosters = np.array([each for each in itertools.product([0, 1], repeat=4) if sum(each) <= 2])
    sides = [
        np.where(
            rosters,
            np.reshape(columns[f"{side}_covered"], (3, 1, 4)),
            np.reshape(columns[f"{side}_uncovered"], (3, 1, 4)),
        )
        for side in ("defender", "attacker")
    ]
    expanded = Game.from_matrices(*sides).solve(margin=0).worst_regret
    found = Game.from_table(columns, 2).solve(margin=0).worst_regret
    assert found == pytest.approx(expanded, abs=1e-9)


def test_spare_resources_are_used_and_more_than_targets_are_valid():
    plan = Game.from_table(security_columns(0), 9).solve(["trapper"])
    assert plan.strategy == pytest.approx(dict.fromkeys(plan.strategy, 1))
    assert plan.sample(2) == [list(plan.strategy)] * 2
    assert Game.from_table(security_columns(0), 0).solve().sample(1) == [[]]


def test_no_resource_guards_the_attackers_home():
    table = pd.DataFrame(security_columns(0, types=1))
    table.loc[4] = ["day", "trapper", "home", 0, 0, 0, 0]
    assert Game.from_table(table, 5).solve().strategy["home"] == 0


def test_rosters_match_the_coverage_and_the_resources(park):
    plan = park[0].solve(context="a")
    rosters = plan.sample(20_000, seed=1)
    assert {len(set(roster)) for roster in rosters} == {2}
    shares = {name: np.mean([name in each for each in rosters]) for name in plan.strategy}
    assert shares == pytest.approx(plan.strategy, abs=0.012)
    assert plan.sample(9, seed=1) == rosters[:9] != plan.sample(9, seed=2)


def test_a_search_at_its_limit_says_so_and_still_gives_true_regrets(monkeypatch):
    monkeypatch.setattr(search, "MAX_WORK", 1)
    game = Game.from_table(security_columns(1, 8, 4), 2)
    with pytest.warns(PostprintWarning, match="search_stopped"):
        plan = game.solve()
    with pytest.warns(PostprintWarning, match="search_stopped"):
        assert game.solve() == plan
    assert plan.worst_regret == pytest.approx(max(game.regret(plan, x) for x in game.types))


def test_a_huge_matrix_game_is_refused_before_any_program():
    with pytest.raises(InputError, match="too large to solve exactly"):
        Game.from_matrices(np.eye(400), np.zeros((5, 400, 400)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.drop(index=6), 'row 6: .* context "a", type "hunter", target "ridge"'),
        (lambda x: x.iloc[:-1], 'missing for context "d", type "logger", target "gate"'),
        (lambda x: pd.concat([x, x.iloc[[3]]]), 'row 60: .*"forest" is given again, after row 3'),
        (lambda x: x.assign(type=x["type"].mask(x.index == 8, "huntr")), '"huntr" in row 8'),
        (lambda x: x.assign(target=x["target"].mask(x.index == 2)), "row 2.*empty"),
        (lambda x: x.assign(attacker_covered=x["attacker_covered"].mask(x.index == 4)), "row 4"),
        (lambda x: x.drop(columns="attacker_covered"), 'no column is named "attacker_covered"'),
        (lambda x: x[["type"]], "not a table of payoffs"),
        (lambda x: x.iloc[:0], "no rows"),
    ],
)
def test_a_bad_table_names_its_row(payoffs, spoil, message):
    with pytest.raises(InputError, match=message):
        Game.from_table(spoil(payoffs), 2)


@pytest.mark.parametrize("resources", [None, -1, 1.5])
def test_resources_must_be_a_count(payoffs, resources):
    with pytest.raises(InputError, match="resources"):
        Game.from_table(payoffs, resources)


def test_a_name_in_another_case_is_the_same_name(payoffs, park):
    table = payoffs.assign(target=payoffs["target"].mask(payoffs.index == 5, "RIVER"))
    assert (
        Game.from_table(table, 2).solve(context="A").strategy == park[0].solve(None, "a").strategy
    )


def test_swapped_columns_are_pointed_out(payoffs):
    names = {"defender_covered": "defender_uncovered", "defender_uncovered": "defender_covered"}
    with pytest.warns(PostprintWarning, match="row 0: the defender does worse.*swapped"):
        Game.from_table(payoffs.rename(columns=names), 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda game: game.solve(), "the payoffs depend on it"),
        (lambda game: game.solve(["huntr"], "a"), 'Did you mean "hunter"'),
        (lambda game: game.solve(context="e"), 'unknown context "e"'),
        (lambda game: game.solve(context="a", prior={"hunter": 0}), "above 0"),
        (lambda game: game.solve(context="a", prior={"hunter": -1}), "from 0 up"),
        (lambda game: game.regret([1, 1, 1, 0, 0], "hunter", "a"), "adds up to 3"),
        (lambda game: game.regret([1], "hunter", "a"), "expected 5 probabilities"),
        (lambda game: game.from_matrices([[1, np.nan]], [[1, 2]]), r"at \[0, 1\]"),
        (lambda game: game.from_matrices([[1, 2]], [[1, 2, 3]]), "does not fit"),
    ],
)
def test_bad_arguments(park, call, message):
    with pytest.raises(InputError, match=message):
        call(park[0])
