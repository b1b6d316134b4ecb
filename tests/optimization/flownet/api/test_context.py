"""Plans for a given context, against the true cost of a made-up kiosk and against enumeration."""

import itertools
import warnings
from pathlib import Path

import highspy
import numpy as np
import pandas as pd
import pytest

from postprint import InputError, PostprintWarning
from postprint.optimization.flownet import FlowNetRegressor

CONTEXT = ["date", "site", "degrees"]
FORMATS = Path(__file__).parents[3] / "formats"
MONDAY = {"date": "2025-03-03", "site": "park", "degrees": 20}


def ideal(days):
    weekend = pd.to_datetime(days["date"]).dt.day_of_week >= 5
    beach = days["site"] == "beach"
    return np.column_stack([8 + 8 * weekend + 0.4 * days["degrees"], 12 + 6 * beach])


def true_cost(days, x):
    off = np.asarray(x) - ideal(days)
    return (2 * np.maximum(off, 0) + 3 * np.maximum(-off, 0)).sum(axis=1) + 10


def make_days(count, first, rng):
    return pd.DataFrame(
        {
            "date": pd.date_range(first, periods=count).strftime("%Y-%m-%d"),
            "site": rng.choice(["park", "beach", "square"], count),
            "degrees": rng.uniform(5, 30, count).round(1),
        }
    )


@pytest.fixture(scope="module")
def log():
    """Its manager ordered more on weekends, but knew nothing of sites or heat."""
    rng = np.random.default_rng(0)
    days = make_days(280, "2024-01-01", rng)
    weekend = pd.to_datetime(days["date"]).dt.day_of_week >= 5
    days["ices"], days["rolls"] = rng.integers(5, 26, 280) + 8 * weekend, rng.integers(5, 26, 280)
    days["cost"] = true_cost(days, days[["ices", "rolls"]]) + rng.normal(0, 1, 280)
    days.loc[[3, 50, 99], "degrees"], days.loc[7, "cost"] = np.nan, 99_999
    return days


@pytest.fixture(scope="module")
def kiosk(log):
    with warnings.catch_warnings(action="ignore"):
        model = FlowNetRegressor("stiff", epochs=40, context=CONTEXT)
        return model.fit(log.drop(columns="cost"), log["cost"])


def test_later_days_get_nearly_their_ideal_plans(kiosk, codes):
    rng = np.random.default_rng(1)
    days = make_days(40, "2025-01-01", rng)
    plans = kiosk.minimize_each(days)
    x = np.array([list(best.x.values()) for best in plans])
    cost = true_cost(days, x)
    # The best single plan for all these days costs over 25, and a perfect one 10.
    assert cost.mean() < 13.5
    low, high = np.array([best.interval for best in plans]).T
    outcome = cost + rng.normal(0, 1, 40)
    assert 0.65 <= np.mean((low <= outcome) & (outcome <= high)) <= 0.97
    rivals = true_cost(days, [list(best.baseline["x"].values()) for best in plans])
    adopted = np.array([best.verdict == "adopt" for best in plans])
    assert adopted.any()  # a fit this brief is seldom sure
    assert np.mean(cost[adopted] < rivals[adopted]) >= 0.9
    assert "outliers" in codes(kiosk.report_)
    one = kiosk.minimize(given=days.iloc[5])
    assert (one.x, one.interval, one.given) == (plans[5].x, plans[5].interval, plans[5].given)
    assert one.trials


@pytest.mark.parametrize("structure", ["stiff", "mconvex"])
def test_the_proof_the_list_and_the_export_equal_enumeration(kiosk, log, structure, tmp_path):
    model = kiosk
    if structure == "mconvex":
        model = FlowNetRegressor(structure, epochs=6, context=CONTEXT)
        model.fit(log.drop(columns="cost"), log["cost"])
    grid = pd.DataFrame(itertools.product(range(5, 34), range(5, 26)), columns=["ices", "rolls"])
    grid = grid[grid.sum(axis=1) <= 24]
    values = pd.Series(model.predict(grid.assign(**MONDAY)), grid.index)
    best = model.minimize("sum(*) <= 24", given=MONDAY, top=2, differ=4)
    assert best.model_optimum["predicted"] == pytest.approx(values.min(), abs=1e-3)
    far = (grid - pd.Series(best.x)).abs().sum(axis=1) >= 4
    assert best.top[1]["model_optimum"]["predicted"] == pytest.approx(values[far].min(), abs=1e-3)
    model.export(tmp_path / "monday.lp", "sum(*) <= 24", given=MONDAY)
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(tmp_path / "monday.lp"))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(values.min(), rel=1e-4)


def test_a_gain_and_a_plan_for_today(log):
    model = FlowNetRegressor("stiff", epochs=20, maximize=True, context=CONTEXT)
    model.fit(log.drop(columns="cost"), 100 - log["cost"])
    best = model.minimize(given=MONDAY, start={"ices": 8, "rolls": 12}, max_change=4)
    assert (best.verdict, best.x) == ("adopt", {"ices": 12, "rolls": 12})
    assert best.gain == pytest.approx(12, rel=0.3)
    assert best.interval[0] < best.expected < best.interval[1]


def test_a_cost_with_two_dips_is_never_adopted():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"shift": rng.choice(["day", "soir\u00e9e"], 200), "a": rng.integers(0, 21, 200)}
    )
    cost = np.minimum((table.a - 4) ** 2, (table.a - 16) ** 2 + 3) + 5.0 * (table["shift"] == "day")
    model = FlowNetRegressor("stiff", epochs=10, context="shift").fit(table, cost)
    best = model.minimize(given={"shift": "Day"})
    assert (best.verdict, best.x) == ("keep_best_row", {"a": 4})
    assert model.minimize(given={"shift": "soire\u0301e"}).x == {"a": 4}


def test_a_saved_model_gives_the_same(kiosk, tmp_path):
    kiosk.save(tmp_path / "kiosk")
    loaded = FlowNetRegressor.load(tmp_path / "kiosk")
    one, other = (model.minimize(given=MONDAY) for model in (kiosk, loaded))
    assert (one.x, one.interval, one.chance) == (other.x, other.interval, other.chance)
    assert list(loaded.feature_names_in_) == list(kiosk.feature_names_in_)
    stored = FlowNetRegressor.load(FORMATS / "flownet.model.v3.safetensors")
    plans = stored.minimize_each({"site": ["park", "beach"], "degrees": [20, 20]})
    assert [best.x for best in plans] == [{"rolls": 8}, {"rolls": 16}]


def test_an_undertrained_fit_is_not_adopted_in_place_of_an_ideal_plan(log):
    model = FlowNetRegressor("stiff", epochs=8, context=CONTEXT)
    model.fit(log.drop(columns="cost"), log["cost"])
    days = make_days(8, "2024-10-07", np.random.default_rng(3))
    for (_, day), (ices, rolls) in zip(days.iterrows(), np.rint(ideal(days)), strict=True):
        assert model.minimize(given=day, start={"ices": ices, "rolls": rolls}).verdict != "adopt"


def test_a_context_that_the_log_lacks_is_never_adopted(kiosk):
    poor = {"start": {"ices": 30, "rolls": 24}}
    known = kiosk.minimize(given=MONDAY, **poor)
    assert known.verdict == "adopt"
    for change in [{"degrees": 34}, {"date": "2031-03-03"}, {"site": None}]:
        best = kiosk.minimize(given=MONDAY | change, **poor)
        assert (best.verdict, best.chance) == ("try_first", None)
    sites = pd.DataFrame(MONDAY, index=range(3)).assign(site=["park", "beach", "square"])
    mean = true_cost(sites, list(best.x.values())).mean()
    assert best.expected == pytest.approx(mean, rel=0.2)
    assert np.ptp(best.interval) > 1.25 * np.ptp(known.interval)


def test_a_weekday_that_the_log_lacks_is_refused(log):
    week = log[pd.to_datetime(log["date"]).dt.day_of_week < 5]
    model = FlowNetRegressor("stiff", epochs=1, context=CONTEXT)
    model.fit(week.drop(columns="cost"), week["cost"])
    assert model.minimize(given=MONDAY).x
    with pytest.raises(InputError, match="no training row is of a Saturday"):
        model.minimize(given=MONDAY | {"date": "2025-03-08"})


def test_a_habit_that_needs_two_columns_is_not_taken_for_an_effect(tmp_path):
    rng = np.random.default_rng(0)
    table = make_days(200, "2024-01-01", rng).drop(columns="date")
    demand = 10 + 0.8 * table.degrees * (table.site == "beach")
    table["ices"] = np.rint(demand + rng.normal(0, 2, 200))
    cost = 3 * demand + 2.5 * (table.ices - demand).abs()
    FlowNetRegressor("stiff", epochs=60, context=CONTEXT[1:]).fit(table, cost).save(tmp_path / "m")
    given = {"site": ["beach", "beach", "park"], "degrees": [10, 25, 25]}
    plans = FlowNetRegressor.load(tmp_path / "m").minimize_each(given)
    assert [best.x["ices"] for best in plans] == pytest.approx([18, 30, 10], abs=1)


def test_a_price_tilts_the_cost(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"price": rng.uniform(0.5, 2.5, 150), "stock": rng.integers(5, 36, 150)})
    cost = table.price * table.stock + 3 * np.maximum(20 - table.stock, 0)
    FlowNetRegressor("stiff", epochs=100, context="price").fit(table, cost).save(tmp_path / "m")
    model = FlowNetRegressor.load(tmp_path / "m")
    for price in (0.7, 2.2):
        proven = model.minimize(given={"price": price}).model_optimum
        assert proven["x"]["stock"] == pytest.approx(20, abs=1)
        row = pd.DataFrame([{"price": price, **proven["x"]}])
        assert proven["predicted"] == pytest.approx(model.predict(row)[0])


def test_blanks_and_far_values_are_told(kiosk):
    with pytest.warns(PostprintWarning, match="like rows stand in"):
        kiosk.minimize(given={**MONDAY, "site": None, "date": None})
    with pytest.warns(PostprintWarning, match="beyond the training rows"):
        kiosk.minimize(given={**MONDAY, "degrees": 34})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "depends on the context"),
        ({"given": {**MONDAY, "site": "pier"}}, '"beach", "park", "square"'),
        ({"given": {**MONDAY, "degrees": 68}}, "68 is far beyond"),
        ({"given": {"site": "park"}}, '"date", "degrees"'),
        ({"given": {**MONDAY, "degrees": "warm"}}, "warm"),
        ({"given": {**MONDAY, "date": "03/04/2025"}}, "Write dates like"),
        ({"given": MONDAY, "where": "ices <= degrees"}, "is context"),
        ({"given": MONDAY, "bounds": {"degrees": 20}}, "is context"),
    ],
)
def test_a_plan_needs_a_known_context(kiosk, arguments, words):
    with pytest.raises(InputError, match=words):
        kiosk.minimize(**arguments)


def test_tables_that_cannot_be_learned_from_are_refused(log, models):
    x, cost = log.drop(columns="cost"), log["cost"]
    for table, context, words in [
        (x.assign(rolls=10 + 5 * (x.site == "beach")), CONTEXT, "rolls: the context settles it"),
        (x.assign(site=[f"note {n}" for n in x.index]), CONTEXT, "too many"),
        (x, ["date", "site", "degres"], "degrees"),
        (x.to_numpy(), CONTEXT, "DataFrame"),
    ]:
        with pytest.raises(InputError, match=words):
            FlowNetRegressor(context=context).fit(table, cost)
    with pytest.raises(InputError, match="no context"):
        models["quadratic"].minimize(given=MONDAY)


def test_the_shell_plans_each_given_row(kiosk, log, postprint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log.to_csv("log.csv", index=False)
    days = make_days(3, "2025-01-03", np.random.default_rng(2)).assign(note=["a", "b", "=c"])
    days.to_csv("days.csv", index=False)
    quick = "--target cost --structure stiff --epochs 40 --out run"
    command = ["flownet", "run", "log.csv", *quick.split()]
    assert "--context" in postprint(*command).err
    command += ["--context", ",".join(CONTEXT)]
    assert "--given" in postprint(*command).err
    found = postprint(*command, "--given", "days.csv", "--json").json["minimize"]["plans"]
    expected = [best.x for best in kiosk.minimize_each(days)]
    assert [best["x"] for best in found] == expected
    assert "A plan for each given row" in Path("run/report.html").read_text()

    again = ["flownet", "minimize", "run/model.flownet", "--given", "days.csv", "--out=plans.csv"]
    assert postprint(*again).status == 0
    written = pd.read_csv("plans.csv")
    assert list(written)[:7] == [*days, "ices", "rolls", "prediction"]
    assert written[["ices", "rolls"]].to_dict("records") == expected
    assert postprint(*again, "--where", "ices >= 99").status == 1
    assert pd.read_csv("plans.csv")["ices"].isna().all()
    assert "one occasion" in postprint(*again, "--top", "2").err


def test_a_blank_is_planned_for_all_that_it_may_be():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": rng.choice(["calm", "busy"], 200), "a": rng.integers(0, 41, 200)})
    short = np.where(table.day == "busy", 30, 10) - table.a
    model = FlowNetRegressor("stiff", epochs=40, context="day")
    model.fit(table, np.maximum(5 * short, -short))
    # The average day needs 20, but to be short is so dear that a busy one must be allowed for.
    assert model.minimize(given={"day": None}).x["a"] == pytest.approx(30, abs=2)
