"""Tables of values, and the least of a few networks."""

import itertools

import highspy
import numpy as np
import pandas as pd
import pytest

from postprint import InputError
from postprint.optimization.flownet import FlowNetRegressor
from postprint.optimization.flownet.algorithm.nonconvex.tables import find_tables

GRID = np.array(list(itertools.product(range(25), repeat=2)), dtype=float)
COSTS = {
    "tables": lambda a, b: (
        50 + ((a - 9) ** 2 + (a - b) ** 2) / 8 - 12 * (a >= 14) + 9 * np.ceil(b / 5)
    ),
    "dips": lambda a, b: (
        20 + np.minimum((a - 4) ** 2 + (b - 19) ** 2, 9 + (a - 20) ** 2 + 2 * (b - 5) ** 2)
    ),
}


@pytest.fixture(scope="module", params=list(COSTS))
def rough(request):
    x = np.random.default_rng(0).permutation(GRID)[:200]
    return request.param, FlowNetRegressor(epochs=10).fit(x, COSTS[request.param](*x.T))


def new_highs():
    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("mip_rel_gap", 0.0)
    return highs


def test_auto_finds_the_true_optimum(rough):
    kind, model = rough
    best = model.minimize()
    assert (model.structure_, best.status) == (kind, "optimal")
    assert COSTS[kind](*best.x.values()) == COSTS[kind](*GRID.T).min()


def test_proofs_equal_enumeration(rough):
    model = rough[1]
    best = model.minimize("x0 - x1 >= 2", top=2, differ=6, sweep="2=-9,12")
    values, lead = model.predict(GRID), GRID[:, 0] - GRID[:, 1]
    apart = np.abs(GRID - list(best.x.values())).sum(axis=1) >= 6
    among = [lead >= 2, (lead >= 2) & apart, lead >= -9, lead >= 12]
    found = [one["model_optimum"]["predicted"] for one in best.top + best.sweep]
    assert found == pytest.approx([values[rows].min() for rows in among])


def test_files_hosts_and_limits_agree(rough, tmp_path):
    model, rule = rough[1], "x0 - x1 >= 2"
    values, allowed = model.predict(GRID), GRID[:, 0] - GRID[:, 1] >= 2
    model.save(tmp_path / "model")
    assert np.array_equal(FlowNetRegressor.load(tmp_path / "model").predict(GRID), values)
    exported, host = new_highs(), new_highs()
    exported.readModel(str(model.export(tmp_path / "m.mps", rule).files[0]))
    exported.run()
    x = host.addIntegrals(2, lb=0, ub=24)
    host.addConstr(x[0] - x[1] >= 2)
    host.minimize(model.add_to_highs(host, x))
    assert [exported.getObjectiveValue(), host.getObjectiveValue()] == pytest.approx(
        [values[allowed].min()] * 2
    )
    priced = model.minimize(objective="cost - 2*x0").model_optimum
    assert priced["predicted"] == pytest.approx((values - 2 * GRID[:, 0]).min())
    with pytest.raises(InputError, match="tables or dips"):
        model.to_torch()


def test_noise_shows_no_steps_but_hides_no_set_up_cost():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 20, (600, 3)).astype(float)
    y, weight = ((x - 8) ** 2).sum(axis=1) / 10 + rng.normal(size=600), np.ones(600)
    assert find_tables(x, y, weight).tables == {}
    [(column, table)] = find_tables(x, y + 4 * (x[:, 1] > 0), weight).tables.items()
    assert (column, table.knots.tolist()) == (1, [0, 1, 19])


def test_separable_recovers_a_curve_for_each_column_in_any_units():
    x = np.random.default_rng(0).permutation(GRID)[:150]
    for unit in (1, 1_000, 0.013):
        cost = np.exp(-x[:, 0] / 4) * 50 + np.abs(x[:, 1] - 7)
        model = FlowNetRegressor("separable").fit(x * unit, cost)
        expected = np.exp(-GRID[:, 0] / 4) * 50 + np.abs(GRID[:, 1] - 7)
        assert model.predict(GRID * unit) == pytest.approx(expected, abs=0.3)


def test_a_price_break_is_learned_in_a_context(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"sky": rng.choice(["sun", "rain"], 200), "q": rng.integers(0, 31, 200)})
    demand = np.where(log.sky == "sun", 17, 5)
    cost = 2 * np.abs(log.q - demand) + 3 * log.q * np.where(log.q >= 20, 0.3, 0.6)
    model = FlowNetRegressor(context="sky", epochs=20).fit(log, cost)
    model.save(tmp_path / "model")
    model = FlowNetRegressor.load(tmp_path / "model")
    sun, rain = model.minimize_each({"sky": ["sun", "rain"]})
    assert (model.structure_, sun.x) == ("tables", {"q": 20})  # 24, where 17 would cost 30.6
    assert rain.x["q"] <= 6
    [predicted] = model.predict(pd.DataFrame([{"sky": "sun", "q": 20}]))
    assert predicted == pytest.approx(sun.model_optimum["predicted"])
