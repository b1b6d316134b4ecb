"""Decisions that are text, and lists of the plans that exist."""

import itertools

import highspy
import numpy as np
import pandas as pd
import pytest

from postprint import InputError
from postprint.optimization.flownet import FlowNetRegressor

MODES = {"air": (3, 9), "rail freight": (8, 0), "road": (5, 4)}  # its best a, and its fee
GRID = pd.DataFrame(itertools.product(range(11), MODES, range(8)), columns=["a", "mode", "b"])


def true_cost(x):
    best, fee = np.array([MODES[mode] for mode in x["mode"]]).T
    return 10 + fee + (x.a - best) ** 2 + (x.b - 4) ** 2


@pytest.fixture(scope="module")
def log():
    return GRID.sample(130, random_state=0).assign(cost=true_cost)


@pytest.fixture(scope="module")
def shipping(log):
    return FlowNetRegressor("general", epochs=200).fit(log.drop(columns="cost"), log.cost)


def distance(plan):
    return (GRID.a - plan["a"]).abs() + (GRID.b - plan["b"]).abs() + (GRID["mode"] != plan["mode"])


def test_the_plan_names_the_best_text(shipping):
    assert shipping.minimize().x == {"a": 8, "mode": "rail freight", "b": 4}
    assert shipping.minimize("a <= 4").x == {"a": 4, "mode": "road", "b": 4}
    assert shipping.report_.warnings == []


@pytest.mark.parametrize(
    ("where", "allowed"),
    [
        ("mode == AIR", "mode == 'air'"),
        ("mode != rail freight", "mode != 'rail freight'"),
        ("a <= 2 + 4*(mode = 'rail freight')", "a <= 2 + 4*(mode == 'rail freight')"),
        ("sum(*) == 7", "a + b == 7"),
    ],
)
def test_rules_equal_enumeration(shipping, where, allowed):
    plans = GRID.query(allowed, engine="python")
    found = shipping.minimize(where).model_optimum
    assert found["predicted"] == pytest.approx(shipping.predict(plans).min())


def test_another_text_counts_one_change(shipping):
    today = {"a": 6, "mode": "air", "b": 4}
    best = shipping.minimize(start=today, max_change=1, top=2, differ=2)
    values, near = shipping.predict(GRID), distance(today) <= 1
    assert (best.change, best.x["a"], best.verdict) == (1, 6, "adopt")
    second = values[near & (distance(best.x) >= 2)].min()
    assert best.top[1]["model_optimum"]["predicted"] == pytest.approx(second)


def test_a_list_is_kept_to(shipping, codes, tmp_path):
    listed = pd.concat([GRID.sample(12, random_state=1), GRID[:1].assign(a=50)])
    best = shipping.minimize("b >= 2", choose_from=listed, top=3)
    allowed = listed.query("b >= 2 and a < 50")
    expected = allowed.iloc[np.argsort(shipping.predict(allowed))[:3]].to_dict("records")
    assert [one["x"] for one in best.top] == expected
    assert all(trial in allowed.to_dict("records") for trial in best.trials)
    assert "outside_range" in codes(best)
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(shipping.export(tmp_path / "m.lp", "b >= 2", choose_from=listed).files[0]))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(best.model_optimum["predicted"])
    none = shipping.minimize("a == 0", choose_from=GRID[GRID.a == 1])
    assert none.conflict == ["a == 0", "the list of plans (`choose_from`)"]


@pytest.mark.parametrize("named", [["a"], ["a", "mode"], ["b", "a"]])
def test_a_list_leaves_other_decisions_free(shipping, named):
    listed = GRID.sample(3, random_state=2)[named]
    allowed = GRID.merge(listed).query("b >= 5")
    found = shipping.minimize("b >= 5", choose_from=listed).model_optimum
    assert found["x"] == allowed.iloc[shipping.predict(allowed).argmin()].to_dict()


def test_declared_codes_are_a_choice(log):
    codes = log["mode"].map({"air": 100, "road": 200, "rail freight": 900}).astype("category")
    model = FlowNetRegressor("separable").fit(log[["a", "b"]].assign(mode=codes), log.cost)
    assert model.report_.categories == {"mode": ["100", "200", "900"]}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Store Name", ["north", "south"]),
        ("operator", ["a1", "b2"]),
        ("notes", ["ok", "checked"]),
        ("sky", ["Sunny", "rain"]),
        ("day_of_week", range(7)),
        ("isHoliday", [True, False]),
        ("supplier_id", [11, 40, 72]),
    ],
)
def test_circumstances_are_not_chosen(log, name, values):
    x = log[["a", "b"]].assign(**{name: np.random.default_rng(0).choice(values, len(log))})
    with pytest.raises(InputError, match=f'column "{name}"'):
        FlowNetRegressor("separable").fit(x, log.cost)
    assert name in FlowNetRegressor("separable", features="all").fit(x, log.cost).report_.features


def test_amounts_may_have_such_names(log):
    x = log[["a", "b", "mode"]].set_axis(["weekday", "weekend", "store_layout"], axis=1)
    assert FlowNetRegressor("separable").fit(x, log.cost).report_.features == list(x)


def test_a_host_chooses_among_binaries(shipping):
    highs = highspy.Highs()
    highs.silent()
    modes = {mode: highs.addBinary() for mode in ("air", "road")}
    x = {"a": highs.addIntegral(0, 10), "b": 4, "mode": modes}
    highs.minimize(shipping.add_to_highs(highs, x))
    expected = shipping.predict(GRID.query("b == 4 and mode != 'rail freight'")).min()
    assert highs.getObjectiveValue() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"where": "mode == sea"}, '"air", "rail freight", "road"'),
        ({"where": "2*mode <= 3"}, "this is text"),
        ({"bounds": {"mode": 1}}, "is text"),
        ({"start": {"a": 1, "b": 1, "mode": "sea"}}, 'start: .* "sea"'),
        ({"choose_from": GRID.rename(columns={"mode": "by"})}, '"mode", and no .* named "by"'),
        ({"choose_from": GRID[["a"]], "bounds": {"b": (0, np.inf)}}, '"b", and it has too many'),
        ({"choose_from": GRID.assign(mode="sea")}, 'row 0, column "mode"'),
        ({"choose_from": GRID, "trust": "hull"}, "cannot be joined"),
    ],
)
def test_refusals(shipping, arguments, words):
    with pytest.raises(InputError, match=words):
        shipping.minimize(**arguments)


def test_a_clash_names_only_the_users_rules(shipping):
    rules = ["mode == air", "mode == road"]
    assert shipping.minimize(rules).conflict == rules


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (lambda log: np.resize(["Mon", "Tue"], len(log)), "known, but not chosen"),
        (lambda log: np.where(log.a + log.b > 8, "late", "on time"), "looks like a result"),
        (lambda log: [f"note {n}" for n in range(len(log))], "too many to choose among"),
    ],
)
def test_text_that_is_no_choice_is_refused_alike(
    log, postprint, column, words, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    table = log.assign(extra=column)
    with pytest.raises(InputError, match=words):
        FlowNetRegressor().fit(table.drop(columns="cost"), table.cost)
    table.to_csv("log.csv", index=False)
    assert words in postprint("flownet", "run", "log.csv", "--target", "cost").err


def test_the_shell_takes_its_trials_back(log, postprint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log.to_csv("log.csv", index=False)
    GRID[:1].to_csv("today.csv", index=False)
    flags = ["--target", "cost", "--structure", "separable", "--from", "today.csv", "--out", "out"]
    outcome = postprint("flownet", "run", "log.csv", *flags, "--where", "mode != air")
    assert "a choice of mode" in outcome.out
    pd.read_csv("out/trials.csv").assign(cost=true_cost).to_csv("out/trials.csv", index=False)
    assert "holds results" in postprint("flownet", "run", "log.csv", *flags).err
    again = postprint("flownet", "run", "log.csv", "out/trials.csv", *flags, "--json").json
    assert again["fit"]["rows"] == 135
    assert (
        FlowNetRegressor.load("out/model.flownet").minimize(start=GRID[:1]).x
        == again["minimize"]["x"]
    )


def test_the_best_text_follows_the_context():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sky": rng.choice(["sun", "snow"], 200), "a": rng.integers(0, 11, 200)})
    table["by"] = rng.choice(["bike", "van"], 200)
    cost = 5 + np.abs(table.a - 6) + np.where(table.by == "van", 4, 10 * (table.sky == "snow"))
    model = FlowNetRegressor("general", epochs=40, context="sky").fit(table, cost)
    plans = [best.x for best in model.minimize_each({"sky": ["sun", "snow"]})]
    assert plans == [{"a": 6, "by": "bike"}, {"a": 6, "by": "van"}]
    with pytest.raises(InputError, match='has values for "by"'):
        model.minimize_each({"sky": ["sun", "snow"], "by": ["van", "bike"]})
