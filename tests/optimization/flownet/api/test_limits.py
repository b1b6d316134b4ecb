"""Known costs, learned limits and several targets."""

import functools
import itertools
from pathlib import Path

import highspy
import numpy as np
import pandas as pd
import pytest

from postprint import InputError
from postprint.optimization.flownet import FlowNetRegressor
from postprint.optimization.flownet.algorithm.goals import ceiling
from postprint.optimization.flownet.algorithm.goals.forecast import find_margin

FORMATS = Path(__file__).parents[3] / "formats"
GRID = pd.DataFrame(itertools.product(range(1, 13), repeat=3), columns=["web", "app", "db"])
PRICE = "3*web + 5*app + 4*db"


def measure(x):
    latency = 20 + 120 / x.web + 200 / x.app + 90 / x.db
    return pd.DataFrame({"latency": latency, "served": 30 * np.log(x.web * x.db)})


TRUE = measure(GRID)


@pytest.fixture(scope="module")
def rows():
    return GRID.sample(200, random_state=0)


@pytest.fixture(scope="module")
def tiers(rows):
    return FlowNetRegressor("separable", maximize=["served"]).fit(rows, measure(rows))


def test_the_cheapest_plan_keeps_every_limit(tiers):
    best = tiers.minimize(["latency <= 101", "served >= 113"], objective=PRICE)
    least = GRID[(TRUE.latency <= 101) & (TRUE.served >= 113)].eval(PRICE).min()
    assert (best.status, best.expected, best.interval) == ("optimal", least, (least, least))
    [true] = measure(pd.DataFrame([best.x])).to_dict("records")
    assert {x["target"]: x["expected"] for x in best.limits} == pytest.approx(true, rel=0.01)
    assert tiers.predict(GRID) == pytest.approx(TRUE.to_numpy(), abs=0.5)


def test_a_sweep_is_the_trade_off(tiers):
    best = tiers.minimize("latency <= 99", objective=PRICE, sweep="99=40,81,141", top=2, differ=3)
    least = [GRID[TRUE.latency <= limit].eval(PRICE).min() for limit in (81, 141)]
    assert [one["expected"] for one in best.sweep] == [None, *least]
    far = (GRID - best.x).abs().sum(axis=1) >= 3
    assert best.top[1]["expected"] == GRID[far & (TRUE.latency <= 99)].eval(PRICE).min()


def test_known_and_learned_costs_add_up(tiers, tmp_path):
    objective = f"{PRICE} + 2*latency - served + 7"
    best = tiers.minimize("latency <= 61", objective=objective)
    values = GRID.join(TRUE)[TRUE.latency <= 61].eval(objective)
    assert best.x == GRID.loc[values.idxmin()].to_dict()
    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("mip_rel_gap", 0.0)
    highs.readModel(
        str(tiers.export(tmp_path / "m.lp", "latency <= 61", objective=objective).files[0])
    )
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(best.model_optimum["predicted"])
    assert tiers.minimize("sum(*) <= 9", objective="-served").x == {"web": 4, "app": 1, "db": 4}


def test_todays_plan_must_keep_the_limit_too(tiers):
    roomy, short = dict.fromkeys(GRID, 9), dict.fromkeys(GRID, 4)
    cut = tiers.minimize("latency <= 99", objective=PRICE, start=roomy, max_change=2)
    assert (cut.verdict, cut.x, cut.gain) == ("adopt", {**roomy, "app": 7}, 10)
    grown = tiers.minimize("latency <= 99", objective=PRICE, start=short)
    assert not grown.start["allowed"]
    assert measure(pd.DataFrame([grown.x])).latency[0] <= 99


def test_lucky_rows_do_not_breach_the_limit(rows):
    noisy = measure(rows).latency + np.random.default_rng(0).normal(0, 4, len(rows))
    model = FlowNetRegressor("separable").fit(rows, noisy)
    best = model.minimize("latency <= 90", objective=PRICE, sweep="90=70:130:10")
    true = measure(pd.DataFrame([one["x"] for one in best.sweep])).latency
    assert (true <= np.arange(70, 131, 10)).all()
    assert 4 < best.limits[0]["margin"] < 12


def test_timeouts_do_not_spoil_the_plan(rows, tmp_path):
    def timed_out(x):
        return measure(x).latency.where((x.web + x.app > 9) & (x.db > 2), 3000)

    model = FlowNetRegressor("separable").fit(rows, timed_out(rows))
    best = model.minimize("latency <= 75", objective=PRICE, sweep="75=75,90,500")
    for one in best.sweep:
        assert timed_out(pd.DataFrame([one["x"]]))[0] <= one["value"]
        assert one["expected"] <= 1.05 * GRID[timed_out(GRID) <= one["value"]].eval(PRICE).min()
    assert "is stuck near 3,000" in model.save_report(tmp_path / "r.html", best).read_text()
    highs = highspy.Highs()
    highs.silent()
    model.export(tmp_path / "m.lp", "latency <= 75", objective=PRICE)
    highs.readModel(str(tmp_path / "m.lp"))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(best.model_optimum["predicted"])


def test_timeouts_in_a_context(monkeypatch):
    monkeypatch.setattr(ceiling, "FitOptions", functools.partial(ceiling.FitOptions, epochs=60))
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"load": rng.choice(["low", "high"], 120), "n": rng.integers(0, 31, 120)})
    spare = table.n - np.where(table.load == "high", 15, 5)
    wait = (60 - 2.0 * spare).where(spare > 0, 3000).rename("wait")
    model = FlowNetRegressor("stiff", epochs=20, context="load").fit(table, wait)
    plans = model.minimize_each({"load": ["low", "high"]}, "wait <= 51", objective="n")
    assert all(0 <= best.x["n"] - least <= 2 for best, least in zip(plans, (10, 20), strict=True))


def test_a_looser_limit_never_allows_less():
    unseen = np.linspace(100, 400, 300)
    cost = unseen + np.resize([-1, 1], 300) * np.where(unseen > 300, 500, 2)
    allowed = [most - find_margin(cost, unseen, most, noisy=True) for most in (150, 390)]
    assert allowed[1] >= allowed[0] == pytest.approx(148)


@pytest.mark.parametrize("was_lucky", [False, True])
def test_a_passing_row_that_the_model_doubts_is_measured_again(rows, was_lucky):
    def answer(table):
        model = FlowNetRegressor("quadratic", epochs=60).fit(table[list(rows)], table.latency)
        return model.minimize("latency <= 120", objective=PRICE)

    bumpy = rows.assign(latency=measure(rows).latency + 60 * np.sin(rows.web * rows.db / 15) ** 2)
    cheapest = bumpy.loc[[bumpy[bumpy.latency <= 120].eval(PRICE).idxmin()]]
    [plan] = cheapest[list(rows)].to_dict("records")
    first = answer(bumpy)
    assert (first.x != plan, plan in first.trials) == (True, True)
    again = cheapest.assign(latency=120.5) if was_lucky else cheapest
    assert (answer(pd.concat([bumpy, again])).x == plan) != was_lucky


def test_a_limit_that_noisy_rows_keep_is_not_called_impossible(rows):
    noise = np.random.default_rng(0).normal(0, 30, len(rows))
    model = FlowNetRegressor("separable").fit(rows, measure(rows).latency + noise)
    best = model.minimize("latency <= 75", objective=PRICE)
    assert best.verdict == "try_first"
    assert measure(pd.DataFrame([best.x])).latency[0] <= 75


def test_a_limit_that_cannot_hold_is_named(tiers):
    limit, rule, *ranges = tiers.minimize(["latency <= 99", "app <= 2", "db >= 2"]).conflict
    assert all(text.endswith("(training range)") for text in ranges)
    assert (rule, limit.partition(" (with a margin")[0]) == ("app <= 2", "latency <= 99")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"where": "latency >= 100"}, "not convex"),
        ({"where": "served == 100"}, "not convex"),
        ({"where": "latency <= 10*web"}, "one target with a number"),
        ({"where": "latancy <= 100"}, "latency"),
        ({"bounds": {"latency": (0, 9)}}, "is a target"),
        ({"objective": "web - latency"}, "not convex"),
        ({"objective": "abs(web - 3)"}, "cannot be minimized"),
        ({"objective": "web <= 3"}, "expected"),
    ],
)
def test_refusals(tiers, arguments, words):
    with pytest.raises(InputError, match=words):
        tiers.minimize(**arguments)


def test_a_limit_holds_in_each_context():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"load": rng.choice(["low", "high"], 200), "n": rng.integers(0, 31, 200)})
    wait = np.maximum(np.where(table.load == "high", 26, 14) - table.n, 0) * 3.0
    model = FlowNetRegressor("stiff", epochs=60, context="load").fit(table, wait.rename("wait"))
    plans = model.minimize_each({"load": ["low", "high"]}, "wait <= 13", objective="n")
    assert all(0 <= best.x["n"] - least <= 2 for best, least in zip(plans, (10, 22), strict=True))
    with pytest.raises(InputError, match="needs the whole context"):
        model.minimize("wait <= 13", objective="n", given={"load": None})


def test_the_shell_reports_limits(rows, postprint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows.join(measure(rows)).to_csv("tiers.csv", index=False)
    flags = ["--target", "latency,served", "--gains", "served", "--structure", "separable"]
    question = ["--minimize", PRICE, "--where", "latency <= 99", "--sweep", "99=81,141"]
    outcome = postprint("flownet", "run", "tiers.csv", *flags, *question, "--out", "out")
    assert f"{PRICE} comes to {GRID[TRUE.latency <= 99].eval(PRICE).min()}" in outcome.out
    assert "The model kept a margin" in Path("out/report.html").read_text()
    assert list(pd.read_csv("out/trials.csv")) == [*GRID, *TRUE]
    assert (
        "predicted_served" in postprint("flownet", "predict", "out/model.flownet", "tiers.csv").out
    )


def test_format_4_keeps_opening():
    model = FlowNetRegressor.load(FORMATS / "flownet.model.v4.safetensors")
    plan = pd.DataFrame({"a": [3, 9], "mode": ["air", "road"]})
    assert [report.structure for report in (model.report_, *model.report_.further_targets)] == [
        "tables",
        "dips",
    ]
    assert model.predict(plan) == pytest.approx(
        np.array([[37.04713, 14.113925], [30.084077, 39.391901]]), rel=1e-6
    )
