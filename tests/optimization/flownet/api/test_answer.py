"""The checked answer, scored against true costs that the model never sees."""

import itertools

import numpy as np
import pandas as pd
import pytest

from postprint import PostprintWarning
from postprint.optimization.flownet import FlowNetRegressor
from postprint.optimization.flownet.algorithm.checking.neighbors import are_plausible
from postprint.optimization.flownet.algorithm.survey.outliers import find_slips

COLUMNS = ["a", "b", "c"]
GRID = pd.DataFrame(itertools.product(range(11), repeat=3), columns=COLUMNS)


def as_row(plan):
    return np.array([list(plan.values())], dtype=float)


def test_auto_finds_ranks_and_the_logarithm(tuned, tuning):
    assert (tuned.report_.ranked, tuned.report_.logarithm) == (["size"], True)
    optimum = tuned.minimize()
    assert optimum.x == {"size": 100, "workers": 5}
    assert optimum.predicted == pytest.approx(3, rel=0.05)
    scores = tuned.report_.validation  # in the table's units
    assert scores.rmse**2 / scores.nmse == pytest.approx(tuning.latency.var(ddof=0))


@pytest.mark.parametrize(
    ("arguments", "sizes"),
    [
        ({"where": "size + 10*workers <= 70"}, {10}),
        ({"where": "size >= 101"}, {1_000}),
        ({"bounds": {"size": (20, 60)}}, {60}),
        ({"where": "size + workers == 45"}, {40, 41}),
        ({"bounds": {"size": 20_000}}, {20_000}),
        ({"where": "size >= 30000", "bounds": {"size": (1, np.inf)}}, {30_000}),
    ],
)
def test_rules_on_a_ranked_column_are_in_its_own_units(tuned, arguments, sizes):
    assert tuned.minimize(**arguments).model_optimum["x"]["size"] in sizes


def test_a_log_of_days_is_minimized_for_its_mean_despite_slips():
    rng = np.random.default_rng(3)
    order, demand = rng.integers(5, 41, 1_500), rng.gamma(4, 3, 1_500)
    future = rng.gamma(4, 3, 100_000)

    def day(order, demand):
        return 12 * np.maximum(demand - order, 0) + np.maximum(order - demand, 0)

    cost, true = day(order, demand), {q: day(q, future).mean() for q in range(5, 41)}
    cost[np.flatnonzero(order == 21)[:1]], cost[np.flatnonzero(order == 25)[:1]] = 30_000, 900_000
    model = FlowNetRegressor().fit(order[:, None], cost)
    optimum = model.minimize()
    assert true[optimum.x["x0"]] < 1.08 * min(true.values())
    assert optimum.predicted == pytest.approx(true[optimum.x["x0"]], rel=0.15)
    assert [notice["code"] for notice in model.report_.warnings] == ["outliers"]


@pytest.mark.parametrize("slip", [0.0, 0.21, -40.0])
def test_a_cost_typed_too_low_is_not_the_best_row(plans, cost, slip):
    typed = plans.cost.mask(plans.index == plans.cost.idxmax(), slip)
    optimum = FlowNetRegressor("stiff", epochs=60).fit(plans[COLUMNS], typed).minimize()
    assert optimum.best_observed["observed"] == plans.cost.min()
    assert cost(as_row(optimum.x))[0] <= plans.cost.min()


def test_a_failed_run_logged_as_zero_is_a_slip_but_the_bottom_of_a_bowl_is_not():
    rng = np.random.default_rng(0)
    x = rng.integers(-6, 7, (200, 2)).astype(float)
    x[7] = 0
    bowl = (x**2).sum(axis=1)
    assert not find_slips(x, bowl, bowl + rng.uniform(0, 0.3, 200)).any()
    latency = 20 + np.exp(bowl / 6)
    logged = np.where(np.arange(200) == 30, 0, latency)
    assert np.flatnonzero(find_slips(x, logged, latency * rng.lognormal(0, 0.3, 200))).tolist() == [
        30
    ]


@pytest.mark.parametrize(
    ("rows", "values", "are_slips"),
    [
        ([5, 30, 41, 66], [5_100, 3_000, 4_400, 7_000], False),  # disasters at one end
        ([3, 90, 180], [5_100, 3_000, 7_000], True),
        ([3, 90, 180], [5_100, 5_102, 5_099], False),  # the same penalty each time
        ([3, 40, 75, 90, 120, 150, 180, 195], 10_000 + np.arange(8), True),  # points left out
        ([3, 40, 75, 90, 120, 150, 180, 195], 3_000 + np.arange(8), False),  # bad days anywhere
        ([50], [40], True),
        ([50, 51], [40, 41], False),  # the same plan, measured again
    ],
)
def test_slips_are_told_from_real_costs(rows, values, are_slips):
    x, cost = np.arange(200.0)[:, None] // 2, 100 + np.random.default_rng(0).normal(size=200)
    cost[rows] = values
    found = np.flatnonzero(find_slips(x, cost, np.full(200, 100.0))).tolist()
    assert found == (rows if are_slips else [])


def test_a_dropped_digit_neither_wins_nor_costs_the_model_its_trust():
    def cost(x):
        return 150 + ((x - [8, 12, 5]) ** 2).sum(axis=1)

    x = np.random.default_rng(0).integers(0, 21, (120, 3)).astype(float)
    typed = cost(x)
    typed[np.abs(typed - 245).argmin()] -= 100
    assert FlowNetRegressor(epochs=50).fit(x, typed).minimize().x == {"x0": 8, "x1": 12, "x2": 5}


def test_a_plan_that_was_run_often_has_the_range_of_its_own_mean():
    rng = np.random.default_rng(0)
    x = np.repeat([2, 5, 8], 40)[:, None]
    cost = 8 + (x[:, 0] - 5) ** 2 / 3 + rng.normal(0, 2, 120)
    optimum = FlowNetRegressor().fit(x, cost).minimize(bounds={"x0": 5})
    error = 1.28 * 2 / np.sqrt(40)
    assert optimum.interval == pytest.approx(
        cost[40:80].mean() + np.array([-error, error]), abs=0.15
    )


def test_rare_disasters_count_towards_the_mean():
    rng = np.random.default_rng(5)
    stock = rng.integers(0, 21, (1_500, 1))
    chance = 0.05 * np.exp(-np.arange(21) / 4)
    cost = 100 + 3 * stock[:, 0] + 4_000 * (rng.random(1_500) < chance[stock[:, 0]])
    true = 100 + 3 * np.arange(21) + 4_000 * chance
    optimum = FlowNetRegressor().fit(stock, cost + rng.normal(0, 3, 1_500)).minimize()
    assert true[optimum.x["x0"]] < 1.15 * true.min() < true[0] / 1.5


def test_beyond_the_table_the_range_is_wide(tuned):
    low, high = tuned.minimize(bounds={"size": 50_000}).interval
    assert high > 5 * low


def test_decisions_that_always_moved_together_are_not_pulled_far_apart():
    def cost(x):
        a, b = x.T
        return 80 + (a - 20) ** 2 + (b - 4) ** 2 + 4 * np.maximum(a - b - 3, 0) ** 2

    rng = np.random.default_rng(0)
    x = (rng.integers(0, 25, (120, 1)) + rng.integers(0, 3, (120, 2))).astype(float)
    optimum = FlowNetRegressor("quadratic").fit(x, cost(x)).minimize()
    assert cost(as_row(optimum.x))[0] <= cost(x).min() < cost(as_row(optimum.model_optimum["x"]))[0]


def test_a_plan_that_the_table_shows_to_be_worse_is_not_the_answer():
    x = np.array(list(itertools.product(range(15), repeat=2)), dtype=float)
    cost = 50 + ((x - 5) ** 2).sum(axis=1) - 70 * (x >= 10).all(axis=1)
    optimum = FlowNetRegressor("stiff", epochs=30).fit(x, cost).minimize()
    assert (optimum.verdict, optimum.x) == ("keep_best_row", {"x0": 10, "x1": 10})
    assert (optimum.status, optimum.region, optimum.trials) == ("feasible", None, [])
    assert optimum.interval[0] <= 30 <= optimum.interval[1]


def test_between_two_dips_a_convex_plan_stays_with_the_rows():
    def cost(x):
        return 40 + np.minimum(np.abs(x - 4).sum(axis=1), 3 + np.abs(x - 16).sum(axis=1))

    x = np.random.default_rng(1).integers(0, 21, (200, 4)).astype(float)
    optimum = FlowNetRegressor("stiff", epochs=30).fit(x, cost(x)).minimize()
    assert cost(as_row(optimum.x))[0] <= cost(x).min() < cost(as_row(optimum.model_optimum["x"]))[0]
    assert min(cost(as_row(trial))[0] for trial in optimum.trials) < cost(x).min()


@pytest.fixture(scope="module")
def bowl():
    """A model of a cost in which the best plan is far from every row."""

    def cost(x):
        return 200 + (x - [14, 9, 21, 6, 17]) ** 2 @ [1.0, 2, 0.5, 3, 1]

    x = np.random.default_rng(0).integers(0, 31, (150, 5)).astype(float)
    return FlowNetRegressor("quadratic").fit(x, cost(x)), x, cost


def test_a_clear_gain_is_adopted_and_its_trials_are_new(bowl):
    model, x, cost = bowl
    optimum = model.minimize("sum(*) <= 60")
    true, best_row = cost(as_row(optimum.x))[0], cost(x[x.sum(axis=1) <= 60]).min()
    assert (optimum.status, optimum.verdict) == ("optimal", "adopt")
    assert optimum.interval[0] <= true <= optimum.interval[1] < best_row
    baseline = optimum.baseline
    assert baseline["expected"] == pytest.approx(cost(as_row(baseline["x"]))[0], rel=0.05)
    assert optimum.trials[0] == optimum.x
    trials = {tuple(trial.values()) for trial in optimum.trials}
    assert len(trials - set(map(tuple, x))) == 5
    assert max(map(sum, trials)) <= 60


def test_savings_are_counted_from_the_best_row_made_to_fit_if_that_is_harder(bowl):
    model, x, cost = bowl
    optimum = model.minimize("sum(*) == 70")
    assert (sum(optimum.baseline["x"].values()), optimum.baseline["measured"]) == (70, False)
    assert cost(as_row(optimum.baseline["x"]))[0] < cost(x[x.sum(axis=1) == 70]).min()


def test_with_no_allowed_row_the_baseline_is_the_best_row_made_to_fit(bowl):
    optimum = bowl[0].minimize(["x0 + x1 == 21", "x2 - x3 == 13", "x4 == 3"])
    plan = optimum.baseline["x"]
    assert (plan["x0"] + plan["x1"], plan["x2"] - plan["x3"], plan["x4"]) == (21, 13, 3)
    assert (optimum.best_observed, optimum.baseline["measured"]) == (None, False)
    assert optimum.verdict != "keep_best_row"


def test_rule_costs_and_leeway_are_those_of_the_true_cost(bowl):
    optimum = bowl[0].minimize("x0 + x1 <= 14", {"x4": (None, 10)})
    assert optimum.x == {"x0": 8, "x1": 6, "x2": 21, "x3": 6, "x4": 10}
    prices = {one["rule"]: (one["one_unit"], one["dropped"]) for one in optimum.rule_costs}
    assert prices == {
        "x0 + x1 <= 14": pytest.approx((11, 54), rel=0.15),
        "x4 <= 10": pytest.approx((13, 49), rel=0.15),
    }
    # 1% is 3.03. A step of x0 up costs 3, once x1 has made room for it; a step down costs 5.
    assert optimum.leeway["x2"] == (19, 23)
    assert optimum.leeway["x4"] == (10, 10)


def test_no_figure_has_a_sign_that_no_row_has():
    x = np.random.default_rng(0).integers(0, 12, (60, 3)).astype(float)
    latency = 0.5 + np.exp(-x[:, 0]) * 5_000 + 40 * np.exp(-x[:, 1] / 2)
    for sign in (1, -1):
        model = FlowNetRegressor("quadratic", maximize=sign < 0).fit(x, sign * latency)
        optimum = model.minimize()
        assert (optimum.model_optimum["predicted"], optimum.bound, optimum.gap) == (None,) * 3
        assert min(sign * np.array([optimum.predicted, optimum.expected, *optimum.interval])) >= 0


def test_values_that_the_table_keeps_apart_are_not_joined():
    rng = np.random.default_rng(0)
    on = rng.integers(0, 2, 100)
    table = np.column_stack([on, on * rng.integers(0, 2, 100), rng.integers(0, 2, 100)])
    plans = np.array(list(itertools.product([0, 1], repeat=3)))
    assert are_plausible(plans, table).tolist() == (plans[:, 1] <= plans[:, 0]).tolist()


def test_two_switches_of_one_category_are_not_joined_even_in_a_small_table():
    table = np.column_stack([np.eye(4)[np.arange(40) % 4][:, 1:], np.arange(40) // 4 % 2])
    plans = np.array(list(itertools.product([0, 1], repeat=4)))
    assert are_plausible(plans, table).tolist() == (plans[:, :3].sum(axis=1) <= 1).tolist()


def test_predict_warns_outside_the_training_range(models):
    with pytest.warns(PostprintWarning, match="1 of 2 rows"):
        models["general"].predict(pd.DataFrame({"a": [3, 30], "b": 3, "c": 3}))
