"""The instruments behind the claims, at toy size."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

from postprint.claims import run_isolated
from postprint.core.serialization import plain
from postprint.optimization.flownet import FlowNetRegressor
from postprint.optimization.flownet.algorithm.minimize.milp import Program
from postprint.optimization.flownet.algorithm.standardized import Samples
from postprint.optimization.flownet.claims.baselines import perceptrons
from postprint.optimization.flownet.claims.declarations import answers
from postprint.optimization.flownet.claims.experiments import (
    benchmarks,
    cases,
    kernels,
    planning,
    rough,
    studies,
)
from postprint.optimization.flownet.files import examples


@pytest.mark.parametrize("convex", [False, True])
def test_a_baseline_learns_and_its_program_equals_enumeration(cost, convex):
    grid = np.array(list(itertools.product(range(11), repeat=3)), dtype=float)
    rows = Samples.standardize(grid, cost(grid), np.ones(len(grid)), whole=np.ones(3, bool))
    recipe = ((12, 6), 0.01, 0.01)
    network, error = perceptrons.train_perceptron(
        rows, rows, recipe, epochs=30, seed=0, convex=convex
    )
    assert error < 0.03
    box = Program.over(np.zeros(3), np.full(3, 10.0), np.ones(3, bool))
    box = box.with_rows(np.ones((1, 3)), low=17, high=17)
    solution = network.formulate(box, 1 / rows.spread, -rows.origin / rows.spread).solve()
    expected = network.predict(rows.z[grid.sum(axis=1) == 17]).min()
    assert solution.objective == pytest.approx(expected, abs=1e-5)


def test_the_assignment_cost_is_a_transport_problem():
    problem, rng = examples.assignment(np.random.default_rng(0)), np.random.default_rng(0)
    demand = rng.integers(1, 12, 40)
    pools = np.concatenate([rng.choice(12, 4, replace=False) for _ in range(40)])
    prices = np.concatenate(
        [rng.uniform(1, 10, 160), rng.uniform(1, 4, 12), rng.uniform(12, 25, 40)]
    )
    served = np.vstack([np.eye(12)[pools].T, np.repeat(np.eye(40), 4, axis=1)])
    [x] = problem.draw(1, rng)
    oracle = linprog(prices, A_eq=np.hstack([served, np.eye(52)]), b_eq=[*x, *demand])
    assert problem.cost(x[None])[0] == pytest.approx(oracle.fun)


def test_a_timed_out_baseline_still_gets_a_plan():
    row = benchmarks.perceptron_trial("inventory", 0, tuned=False, limit=1e-6, epochs=5)
    task = benchmarks.Task.draw("inventory", 0)
    assert not row["proven"]
    assert row["true_cost"] < np.median(task.cost)


@pytest.mark.public_data("bike_trips")
def test_the_peers_run():
    network = plain(
        benchmarks.perceptron_trial("bike", 0, tuned=False, limit=1e-6, epochs=1)["network"]
    )
    network["weights"] = [np.array(network["weights"][0])[:, :4], np.ones((4, 1))]
    network["biases"] = [network["biases"][0][:4], [0.0]]
    assert studies.pyscipopt_ml_trial(0, network, limit=30)["proven"]


def test_drift_starts_from_the_mconvex_case():
    first, *_, last = studies.drift_trial(0, steps=30, limit=10)
    assert (first["log_volume"], first["relaxation_gap"]) == (0, pytest.approx(0, abs=1e-9))
    assert last["log_volume"] > 5


def test_the_kernel_benchmark_compares_equal_values():
    measured = run_isolated(kernels.time_kernels, {"seed": 0, "rows": 100, "epochs": 2})
    assert measured.value["difference"] == 0


def test_check_measures_a_claim(postprint):
    [claim] = postprint("check", "flownet", "--only", "hosts_agree", "--json").json["results"][0][
        "claims"
    ]
    assert (claim["verdict"], len(claim["details"])) == ("supported", 5)


def test_the_true_costs_are_those_of_a_simulation():
    rng = np.random.default_rng(0)
    for name in ("newsvendor", "stock"):
        drawn = [cases.draw_case(name, seed) for seed in range(20)]
        errors = np.concatenate([case.observed - case.cost(case.x) for case in drawn])
        assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(len(errors))
    case, load = cases.queues(rng), np.random.default_rng(0).uniform(3, 14, 6)
    price = np.random.default_rng(0).uniform(20, 60, 12)[6:]
    waiting = []
    for rate, servers in zip(load, case.x[0], strict=True):  # from the birth-death chain
        chance = np.cumprod(np.append(1, rate / np.minimum(np.arange(1, 5_000), servers)))
        waiting.append(np.maximum(np.arange(5_000) - servers, 0) @ chance / chance.sum())
    assert case.observed[0] == pytest.approx(20 * case.x[0].sum() + price @ waiting, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "seed", "most"),
    [("queues", 1298809599, 1.01), ("newsvendor", 571253513, 1.08)],
    ids=["steep walls are not noise", "a lucky order is not a quirk"],
)
def test_noise_and_detail_are_told_apart(name, seed, most):
    case = cases.draw_case(name, seed)
    plan = FlowNetRegressor(random_state=seed).fit(case.x, case.observed).minimize().x
    assert case.cost(np.array([list(plan.values())], dtype=float))[0] <= most * case.least


@pytest.mark.public_data("software_configurations")
def test_a_real_table_is_scored_beside_its_rivals():
    row = answers.answer_trial("SS-K", 0)
    assert row["plan"]["flownet"] <= row["plan"]["best row"] + 1
    assert row["trials"]["flownet"] < row["plan"]["best row"]
    assert row["trials"]["boosted trees"] < row["plan"]["best row"]


@pytest.mark.parametrize("name", rough.ROUGH)
def test_a_rough_cost_reaches_its_least_and_no_less(name):
    case, eye = rough.draw_rough(name, 3), np.eye(6)
    moves = np.vstack([size * eye for size in range(-40, 41)] + [eye - row for row in eye])
    ends = []
    for plan in case.x[np.argsort(case.observed)[:8]]:
        for _ in range(25):
            near = np.clip(plan + moves, 0, 40)
            plan = near[case.cost(near).argmin()]
        ends.append(case.cost(plan[None])[0])
    assert case.least - 1e-9 <= min(ends) <= 1.01 * case.least


def test_the_questions_equal_enumeration():
    assert max(planning.enumeration_errors(1).values()) < 1e-5
