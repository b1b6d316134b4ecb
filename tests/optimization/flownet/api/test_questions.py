"""Today's plan, abs(), the best few plans and sweeps, each against enumeration."""

import itertools

import highspy
import numpy as np
import pandas as pd
import pytest

from postprint import InputError
from postprint.optimization.flownet import FlowNetRegressor
from postprint.optimization.flownet.algorithm.sweeps import Sweep

GRID = pd.DataFrame(itertools.product(range(11), repeat=3), columns=["a", "b", "c"])
TODAY = {"a": 1, "b": 9, "c": 2}


def distance(plan, grid=GRID):
    return (grid - pd.Series(plan)).abs().sum(axis=1)


def assert_is_least(model, found, allowed, grid=GRID):
    """The proven plan is among the allowed, and no other of them is predicted to be better."""
    values = model.predict(grid[allowed])
    [place] = np.flatnonzero(distance(found["x"], grid[allowed]) == 0)
    assert values[place] == pytest.approx(values.min(), abs=1e-3)


@pytest.mark.parametrize(
    "rule",
    [
        "abs(a - b) <= 1",
        "2.5 >= abs(a - 2) + abs(2*b - c)/2 + 0.1*c",
        "a + 3*ABS(sum(b, c) - 14.5) - 9 <= -abs(a - c)",
        "abs(-3) * abs(a - 1) <= b - 2",
    ],
)
def test_abs_equals_enumeration_here_and_in_an_export(models, rule, tmp_path):
    model, names = models["stiff"], {"abs": abs, "ABS": abs, "sum": lambda *x: sum(x)}
    allowed = eval(rule, names, dict(GRID.items()))
    best = model.minimize(rule)
    assert_is_least(model, best.model_optimum, allowed)
    assert all(allowed[distance(x) == 0].all() for x in [best.x, *best.trials])
    model.export(tmp_path / "abs.lp", rule)
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(tmp_path / "abs.lp"))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(best.model_optimum["predicted"], rel=1e-4)


@pytest.mark.parametrize("structure", ["general", "mconvex"])
def test_change_limits_equal_enumeration(models, structure):
    model = models[structure]
    best = model.minimize("sum(*) == 12", start=TODAY, max_change=5)
    total = GRID.sum(axis=1) == 12
    assert_is_least(model, best.model_optimum, total & (distance(TODAY) <= 5))
    assert best.change == sum(abs(best.x[name] - TODAY[name]) for name in TODAY) == 4
    assert 5 in [one["value"] for one in best.gains]
    for one in best.gains[:-1]:
        assert_is_least(model, one["model_optimum"], total & (distance(TODAY) <= one["value"]))
        assert one["change"] <= one["value"]
    assert_is_least(model, best.gains[-1]["model_optimum"], total)


def test_savings_are_counted_from_today(models, cost):
    best = models["general"].minimize(start=pd.Series(TODAY), max_change=6)
    before, after = cost([list(TODAY.values()), list(best.x.values())])
    assert (best.verdict, best.baseline["x"]) == ("adopt", TODAY)
    assert best.gain == pytest.approx(before - after, rel=0.15)
    assert best.rule_costs[0]["dropped"] > best.rule_costs[0]["one_unit"] > 0


def test_a_plan_that_cannot_be_bettered_is_kept(models):
    model = models["quadratic"]
    x = model.minimize().x
    for start, limit in ((x, None), (TODAY, 0)):
        best = model.minimize(start=start, max_change=limit)
        assert (best.verdict, best.x, best.gain, best.chance) == ("keep_current", start, 0, None)


def test_today_may_break_the_rules_or_leave_the_table(models):
    model = models["quadratic"]
    best = model.minimize("b <= 5", start=TODAY, max_change=4)
    assert (best.x, best.start["allowed"]) == ({**TODAY, "b": 5}, False)
    stuck = model.minimize("b <= 5", start=TODAY, max_change=3)
    assert stuck.conflict == ["b <= 5", "at most 3 of change from today's plan"]
    assert stuck.gains[-1]["x"]["b"] <= 5
    beyond = model.minimize(start={**TODAY, "b": 11}, max_change=0)
    assert (beyond.verdict, beyond.x) == ("keep_current", {**TODAY, "b": 11})
    assert model.minimize(start={**TODAY, "b": 11}).verdict == "try_first"


@pytest.mark.parametrize(
    ("structure", "differ", "trust"),
    [("general", None, "box"), ("mconvex", 3, "box"), ("stiff", 6.5, "box"), ("stiff", 3, "hull")],
)
def test_top_plans_equal_enumeration(models, structure, differ, trust):
    model, allowed = models[structure], GRID.a + GRID.b <= 11
    best = model.minimize("a + b <= 11", top=3, differ=differ, trust=trust)
    assert [one["value"] for one in best.top] == [1, 2, 3]
    assert best.top[0]["x"] == best.x
    for one in best.top:
        assert_is_least(model, one["model_optimum"], allowed)
        assert allowed[distance(one["x"]) == 0].all()
        allowed &= distance(one["x"]) >= (differ or 1)


def test_top_plans_among_ranked_settings(tuned, tuning):
    cells = itertools.product(*(np.unique(tuning[name]) for name in ("size", "workers")))
    grid = pd.DataFrame(cells, columns=["size", "workers"])
    allowed = grid.workers > 0
    for one in tuned.minimize(top=3, differ=2).top:
        assert_is_least(tuned, one["model_optimum"], allowed, grid)
        allowed &= distance(one["x"], grid) >= 2
    today = {"size": 50, "workers": 1}
    assert tuned.minimize(start=today, max_change=3).model_optimum["x"]["workers"] == 4


def test_the_list_ends_when_plans_run_out(models, codes):
    best = models["quadratic"].minimize("sum(*) <= 1", top=6)
    assert len({tuple(one["x"].values()) for one in best.top}) == len(best.top) == 4
    assert "few_plans" in codes(best)


def test_fractional_gains_in_small_units():
    x = pd.DataFrame(np.random.default_rng(0).random((80, 2)) / 100, columns=["p", "q"])
    gain = 50 - 1e6 * ((x.p - 0.006) ** 2 + (x.q - 0.004) ** 2)
    model = FlowNetRegressor("quadratic", maximize=True).fit(x, gain)
    with pytest.raises(InputError, match="`differ`"):
        model.minimize(top=2)
    first, second = model.minimize(top=2, differ=0.002).top
    assert sum(abs(first["x"][n] - second["x"][n]) for n in x) == pytest.approx(0.002, rel=1e-4)
    best = model.minimize(start={"p": 0.001, "q": 0.004}, max_change=0.002)
    assert best.x == pytest.approx({"p": 0.003, "q": 0.004}, abs=1e-4)
    assert best.gain == pytest.approx(25 - 9, rel=0.1)


def test_a_sweep_equals_enumeration_and_asking_again(models):
    model, rules = models["general"], ["a + 2*b <= 9", "c >= 4"]
    best = model.minimize(rules, sweep="9=-3:9:4")
    assert best.swept_rule == "a + 2*b <= ?"
    assert best.sweep[0]["status"] == "infeasible"
    for one in best.sweep[1:]:
        allowed = (GRID.a + 2 * GRID.b <= one["value"]) & (GRID.c >= 4)
        assert_is_least(model, one["model_optimum"], allowed)
    last = best.sweep[-1]
    assert (last["x"], last["verdict"], last["interval"]) == (best.x, best.verdict, best.interval)
    for one in model.minimize(rules, sweep="2=0.5,3").sweep:
        allowed = (GRID.a + one["value"] * GRID.b <= 9) & (GRID.c >= 4)
        assert_is_least(model, one["model_optimum"], allowed)


@pytest.mark.parametrize(
    ("sweep", "rule", "values", "first"),
    [
        ("5=0:100", "a5 <= 5.0", list(range(0, 101, 10)), "a5 <= 0"),
        ("5.0=1:8:3", "5*a <= 5.0", [1, 4, 7, 8], "5*a <= 1"),
        ("-5=-0.3:0:0.1", "a >= -5", [-0.3, -0.2, -0.1, 0], "a >= -0.3"),
        ("-5=2,1", "a -5 <= b", [1, 2], "a + 1 <= b"),
    ],
)
def test_the_swept_number_is_found(sweep, rule, values, first):
    found = Sweep.parse(sweep, [rule])
    assert (found.values, found.rules_at(values[0])) == (values, [first])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"where": "abs(a - b) >= 2"}, "not convex"),
        ({"where": "abs(a - b) == 2"}, "not convex"),
        ({"where": "abs(a) - abs(b) <= 2"}, "not convex"),
        ({"where": "abs(abs(a) - 3) <= 2"}, "inside abs"),
        ({"where": "a*abs(b) <= 2"}, "not linear"),
        ({"where": "abs(a <= 2"}, r'expected "\)"'),
        ({"max_change": 3}, "today's plan"),
        ({"start": TODAY, "max_change": -1}, "from 0"),
        ({"start": {"a": 1, "b": 2}}, "no value for c"),
        ({"start": {**TODAY, "b": 2.5}}, "whole number"),
        ({"start": {**TODAY, "b": np.nan}}, "a number"),
        ({"start": {**TODAY, "b": 14}}, "far outside the table's 0 to 10"),
        ({"start": GRID}, "one row"),
        ({"differ": 2}, "`top`"),
        ({"top": 2, "bounds": {"a": (0, np.inf)}}, "finite"),
        ({"where": "a <= 4", "sweep": "5=1:9"}, "no rule"),
        ({"where": ["a <= 4", "b <= 4"], "sweep": "4=1:9"}, "2 times"),
        ({"where": "a <= 4", "sweep": "4=9:1"}, "20=10:30"),
        ({"where": "a <= 4", "sweep": "4=0:1e300:1e-300"}, "larger step"),
    ],
)
def test_a_senseless_question_is_refused(models, arguments, words):
    with pytest.raises(InputError, match=words):
        models["quadratic"].minimize(**arguments)


def test_the_shell_asks_the_same_and_reports_it(models, postprint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models["mconvex"].save("model")
    (tmp_path / "today.csv").write_text("note;C;b;a\nas it stands;2;9;1\n")
    flags = "--where a<=6 --from today.csv --max-change 7 --top 2 --differ 3 --sweep 6=-1,2"
    outcome = postprint("flownet", "minimize", "model", *flags.split(), "--html=r.html", "--json")
    best = models["mconvex"].minimize(
        "a<=6", start=TODAY, max_change=7, top=2, differ=3, sweep="6=-1,2"
    )
    for key in ("gains", "top", "sweep"):
        assert [one["x"] for one in outcome.json[key]] == [one["x"] for one in getattr(best, key)]
    page = (tmp_path / "r.html").read_text()
    assert all(x in page for x in ("more change would gain", "2 best plans", "when a&lt;=?"))
    refused = postprint("flownet", "minimize", "model", "--max-change", "3")
    assert refused.status == 2
    assert "--from" in refused.err
