"""Tables of many columns, and fits on several threads."""

import itertools
import threading
from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from postprint.core.errors import InputError
from postprint.optimization.flownet import FlowNetRegressor
from postprint.optimization.flownet.algorithm import threads
from postprint.optimization.flownet.algorithm.minimize import branch_and_bound
from postprint.optimization.flownet.algorithm.minimize.proof import prove
from postprint.optimization.flownet.algorithm.minimize.region import Region
from postprint.optimization.flownet.algorithm.screening import look_like_results
from postprint.optimization.flownet.claims.baselines import wide
from postprint.optimization.flownet.claims.experiments.wide_costs import FAMILIES, wide_cost


def as_rows(*plans):
    return np.array([list(plan.values()) for plan in plans], dtype=float)


@pytest.fixture(scope="module")
def shifts():
    rng = np.random.default_rng(0)
    cost = wide_cost("shifts", 26, rng)
    x = cost.draw(rng)
    return cost, x, FlowNetRegressor().fit(x, cost(x))


def test_couplings_are_found_and_beat_the_rivals(shifts):
    cost, x, model = shifts
    rivals = [wide.plan_by_curves(x, cost(x)), wide.plan_by_process(x, cost(x))]
    ours, *theirs = cost(np.vstack([as_rows(model.minimize().x), *rivals])) / cost.least - 1
    assert model.structure_ == "coupled"
    assert ours < min(0.1, *theirs)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("columns", "structure"), [(26, "auto"), (16, "separable")])
def test_a_plan_far_past_every_row_is_not_adopted(columns, structure):
    rng = np.random.default_rng(0)
    x, price = rng.integers(0, 31, (520, columns)), rng.uniform(1, 3, columns)

    def cost(x):  # 13 goods share a store, which no random row fills
        return 2_000 - x @ price + np.maximum(x[:, :13].sum(axis=1) - 320, 0) ** 2

    observed = pd.Series(cost(x) + rng.normal(0, 10, 520), name="cost")
    model = FlowNetRegressor(structure).fit(x, observed)
    best = model.minimize()
    assert cost(as_rows(best.x)) > cost(x).max()
    assert (best.verdict, best.chance, best.trials[0]) == ("try_first", None, best.x)
    limited = model.minimize("cost <= 1500", objective="-sum(*)")
    assert (limited.verdict, limited.chance, bool(limited.baseline)) == ("try_first", None, True)


def test_a_sum_of_curves_equals_its_flow(shifts):
    network = shifts[2].network_
    x = np.random.default_rng(1).uniform(-40, 70, (50, 26))
    z = (x - network.origin) / network.spread
    supply = z @ network.matrix.T + network.offset
    flow = network.solver().solve(network.cost, network.capacity, supply).value
    expected = network.center + network.scale * (flow + z @ network.slope + network.intercept)
    assert network.evaluate(x) == pytest.approx(expected)


def test_trials_keep_the_rules_and_move_every_decision(shifts):
    _, x, model = shifts
    best = model.minimize(["sum(*) == 380", "x0 + 2*x1 <= 30"], {"x2": 7})
    trials = as_rows(*best.trials)
    assert len(np.unique(trials, axis=0)) == len(trials) > 3 * 25
    assert (trials.sum(axis=1) == 380).all()
    assert (trials[:, 0] + 2 * trials[:, 1] <= 30).all()
    assert np.flatnonzero(np.ptp(trials, axis=0) == 0).tolist() == [2]
    # The trials crowd, so that each column predicts the others. None is a result for that.
    table = np.vstack([x, trials, trials + 1, trials - 1])
    assert look_like_results(table, table.sum(axis=1) ** 2) == {}


@pytest.mark.parametrize("most_rows", [400, 0], ids=["own search", "HiGHS"])
def test_a_proof_out_of_reach_stops_at_a_negligible_gap(most_rows, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 21, (400, 26))
    cost = (((x - 10.3) @ rng.normal(size=(26, 26))) ** 2).sum(axis=1) + 1e4
    model = FlowNetRegressor("quadratic").fit(x, cost + rng.normal(0, 300, 400))
    monkeypatch.setattr(branch_and_bound, "_MOST_ROWS", most_rows)
    monkeypatch.setattr(branch_and_bound, "_WORK_IN_REACH", 1e4)
    surrogate, region = model._surrogate, Region.parse(model._surrogate.columns)
    proof = prove(surrogate, region, 60)
    assert proof.status == "near_optimal"
    assert 0 < proof.cost - proof.bound <= surrogate.validation_rmse / 10
    assert proof.cost == pytest.approx(model.predict(proof.point[None])[0])
    exact = prove(replace(surrogate, validation_rmse=None), region, 0.1)
    assert exact.status == "time_limit"


def test_the_plan_does_not_depend_on_units_or_a_slip(shifts):
    cost, x, _ = shifts
    observed, units = cost(x) * 1e-6, np.where(np.arange(26) % 2, 1e3, 1e-3)
    observed[5] *= 100
    with pytest.warns(UserWarning, match="row 5: .* slip"):
        model = FlowNetRegressor(continuous="all").fit(x * units, observed)
    assert cost(as_rows(model.minimize().x) / units)[0] < 1.15 * cost.least


@pytest.mark.filterwarnings("ignore:.*under 10 a column")
def test_beyond_100_columns_only_sparse_structures_fit(tmp_path):
    x = pd.DataFrame(np.random.default_rng(0).integers(0, 5, (610, 101))).add_prefix("c")
    cost = ((x - 1) ** 2).sum(axis=1)
    with pytest.raises(InputError, match='limit with "stiff" is 100'):
        FlowNetRegressor("stiff").fit(x, cost)
    with pytest.raises(InputError, match="limit is 500"):
        FlowNetRegressor(features="all").fit(np.tile(x, 5), cost)
    FlowNetRegressor().fit(x, cost).save(tmp_path / "model")
    assert set(FlowNetRegressor.load(tmp_path / "model").minimize().x.values()) == {1}


def test_results_do_not_depend_on_the_threads(tmp_path):
    x = np.random.default_rng(0).integers(0, 21, (650, 6))
    cost = np.abs(x - 8).sum(axis=1) ** 1.5
    for count in (1, 3):
        with threadpool_limits(count):
            FlowNetRegressor(epochs=3).fit(x, cost).save(tmp_path / str(count))
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_threads_keep_to_the_limit_and_stop_at_an_error():
    with threadpool_limits(1), threads.sharing_cores():
        assert set(threads.in_threads([threading.get_ident] * 4)) == {threading.get_ident()}
    started, stopped = threading.Event(), []

    def endless():
        started.set()
        with pytest.raises(CancelledError):
            all(threads.stop_if_asked() is None for _ in itertools.count())
        stopped.append(True)

    with pytest.raises(ZeroDivisionError), threadpool_limits(2), threads.sharing_cores():
        threads.in_threads([lambda: started.wait(30) / 0, endless])
    assert stopped


@pytest.mark.parametrize("family", FAMILIES)
def test_no_plan_beats_a_wide_costs_bound(family):
    cost = wide_cost(family, 6, np.random.default_rng(0))
    plan, moves = np.full(6, 15), np.array(list(itertools.product((-1, 0, 1), repeat=6)))
    for _ in range(20):
        near = np.clip(plan + moves, 0, 30)
        plan = near[cost(near).argmin()]
    assert cost.least - 1e-6 <= cost(plan[None])[0] <= 1.02 * cost.least
