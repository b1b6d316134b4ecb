import itertools
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint, linprog, milp
from scipy.sparse import csr_array

from postprint import InputError
from postprint.optimization.flownet import FlowNetRegressor
from postprint.optimization.flownet.algorithm.minimize import branch_and_bound, dual_simplex
from postprint.optimization.flownet.algorithm.minimize.hull import hull_distance
from postprint.optimization.flownet.algorithm.minimize.milp import Program
from postprint.optimization.flownet.algorithm.minimize.region import Region

GRID = pd.DataFrame(itertools.product(range(11), repeat=3), columns=["a", "b", "c"])


def random_rules(rng):
    rules = []
    for _ in range(rng.integers(1, 4)):
        weights = rng.integers(1, 5, 3) * rng.choice([-1, 1, 1], 3) / rng.choice([1, 2, 4])
        left = " + ".join(f"{weight}*{name}" for weight, name in zip(weights, "abc", strict=True))
        rules.append(f"{left} {rng.choice(['<=', '>=', '=='])} {rng.integers(-5, 40) / 2}")
    return rules


def allowed(rules):
    return np.all([eval(rule, dict(GRID.items())) for rule in rules] or [GRID.a >= 0], axis=0)


@pytest.mark.parametrize("solver", ["own search", "HiGHS"])
def test_the_optimum_equals_enumeration(model, solver, monkeypatch):
    if solver == "HiGHS":
        monkeypatch.setattr(branch_and_bound, "_suits_search", lambda *arguments: False)
    predicted, rng, statuses = model.predict(GRID), np.random.default_rng(0), set()
    for _ in range(25 if solver == "own search" else 8):
        rules = random_rules(rng)
        optimum, inside = model.minimize(rules), allowed(rules)
        statuses.add(optimum.status)
        if inside.any():
            best, plans = optimum.model_optimum, GRID[inside].to_dict("records")
            assert best["predicted"] == pytest.approx(predicted[inside].min(), abs=1e-4)
            assert optimum.bound == pytest.approx(best["predicted"], abs=1e-4)
            assert all(plan in plans for plan in (best["x"], optimum.x, *optimum.trials))
            assert (optimum.status == "optimal") == (optimum.x == best["x"])
        else:
            assert (optimum.status, optimum.x) == ("infeasible", None)
    assert statuses >= {"optimal", "infeasible"}


def test_the_search_equals_scipy_on_random_programs(monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_suits_search", lambda *arguments: True)
    monkeypatch.setattr(branch_and_bound, "_PATIENCE", np.inf)
    monkeypatch.setattr(Program, "solve", None)  # HiGHS must not be what answers
    rng, solved = np.random.default_rng(0), 0
    for _ in range(60):
        matrix = rng.normal(size=(5, 12)) * (rng.random((5, 12)) < 0.6)
        low = rng.normal(0, 3, 5)
        high = low + rng.choice([0, 1, np.inf], 5)
        cost, whole = rng.normal(size=12), np.arange(12) < 6
        lower, upper = np.where(whole, -4.0, 0.0), np.where(whole, 4.0, 0.3)
        program = Program(cost, lower, upper, whole, csr_array(matrix), low, high)
        ours = branch_and_bound.solve_decisions(program, 6, gap=1e-7, time_limit=30)[0]
        rows = LinearConstraint(matrix, low, high)
        oracle = milp(
            cost,
            integrality=whole,
            bounds=Bounds(lower, upper),
            constraints=rows,
            options={"mip_rel_gap": 0},
        )
        assert ours.status == ("optimal" if oracle.success else "infeasible")
        if oracle.success:
            solved += 1
            assert ours.objective == pytest.approx(oracle.fun, abs=1e-5)
    assert 20 < solved < 60


def test_the_plan_is_good_under_the_true_cost(models, cost):
    optimum = models["general"].minimize("a + b + c <= 9")
    best = cost(GRID[allowed(["a + b + c <= 9"])]).min()
    assert cost([list(optimum.x.values())])[0] <= 1.1 * best
    assert optimum.binding[0] == "a + b + c <= 9"


def test_mconvex_needs_no_search_under_nested_sums(models):
    optimum = models["mconvex"].minimize(["a + b <= 7", "sum(*) == 13"])
    assert optimum.search_nodes == 1
    assert optimum.relaxation_gap < 1e-9


def test_a_conflict_is_minimal(models):
    rules = ["a <= 8", "a + b >= 15", "c >= 1", "b - c <= -1", "c <= 7"]
    conflict = models["general"].minimize(rules).conflict
    assert conflict == ["a <= 8", "a + b >= 15", "b - c <= -1", "c <= 7"]


@pytest.mark.parametrize(
    ("arguments", "conflict"),
    [
        ({"where": "a >= 11"}, ["a >= 11", "a <= 10 (training range)"]),
        ({"where": "2*a + 2*b == 7"}, ["2*a + 2*b == 7", "decisions are whole numbers"]),
        ({"bounds": {"b": 2.5}}, ["b >= 2.5 (a whole number)", "b <= 2.5 (a whole number)"]),
    ],
)
def test_a_conflict_names_rules_that_the_user_did_not_write(models, arguments, conflict):
    assert models["general"].minimize(**arguments).conflict == conflict


def test_a_tolerance_cannot_bend_a_constraint(models):
    assert models["general"].minimize("a/3 <= 0.9999999").x["a"] == 2
    assert models["general"].minimize("1e-9*a <= 3e-9").x["a"] == 3
    assert models["general"].minimize("0.1*a <= 0.3").x["a"] == 3


def test_bounds_fix_narrow_and_widen(models, codes):
    optimum = models["general"].minimize(bounds={"a": 2, "b": (12, 15), "c": (None, 4)})
    assert (optimum.x["a"], optimum.x["b"], optimum.outside_range) == (2, 12, ["b"])
    assert optimum.x["c"] <= 4
    assert "outside_range" in codes(optimum)
    assert optimum.best_observed is None


def test_scipy_constraints_equal_text(models):
    written = models["stiff"].minimize("2 <= a - b <= 3")
    assert models["stiff"].minimize(constraints=LinearConstraint([1, -1, 0], 2, 3)).x == written.x


@pytest.mark.parametrize(
    "arguments",
    [
        {"bounds": {"a": (np.nan, 3)}},
        {"bounds": {"a": (5, 3)}},
        {"bounds": {"a": "low"}},
        {"bounds": {"d": (0, 3)}},
        {"bounds": {"a": 1, "A": 2}},
        {"bounds": [(0, 3)]},
        {"where": {"a": (0, 3)}},
        {"constraints": LinearConstraint([1, np.nan, 0], 0, 3)},
        {"constraints": LinearConstraint([1, 1, 0], np.nan, 3)},
        {"constraints": LinearConstraint([1, 1], 0, 3)},
        {"trust": "all"},
        {"time_limit": np.nan},
    ],
)
def test_bad_arguments_never_reach_the_solver(models, arguments):
    with pytest.raises(InputError):
        models["general"].minimize(**arguments)


def test_an_open_bound_can_be_unbounded(plans):
    falling = FlowNetRegressor("quadratic").fit(plans[["a", "b"]], (plans.b - 3) ** 2 - 5 * plans.a)
    falling.network_.slope[0] -= 1  # steeper than any curvature that the fit left
    assert falling.minimize(bounds={"a": (0, np.inf)}).status == "unbounded"
    assert falling.minimize(bounds={"b": (-np.inf, np.inf)}).model_optimum["x"] == {"a": 10, "b": 3}


def test_a_time_limit_gives_an_allowed_plan_that_is_not_called_optimal(models, codes):
    optimum = models["general"].minimize("a + b <= 6", time_limit=1e-9)
    assert optimum.status == "time_limit"
    assert optimum.x["a"] + optimum.x["b"] <= 6
    assert "time_limit" in codes(optimum)


def test_a_search_cut_short_brackets_the_optimum(models, monkeypatch):
    rule, seen = "2*a + 3*b + 5*c == 31", 0
    best = models["general"].minimize(rule)
    for ticks in range(2, best.search_nodes + 1):
        clock = itertools.count()
        monkeypatch.setattr(
            branch_and_bound, "time", type("Clock", (), {"monotonic": clock.__next__})
        )
        cut = models["general"].minimize(rule, time_limit=ticks)
        if cut.status == "time_limit" and cut.x:
            seen += 1
            least, found = (one.model_optimum["predicted"] for one in (best, cut))
            assert cut.bound <= least + 1e-6 <= found + 2e-6
            at_x = models["general"].predict(pd.DataFrame([cut.x]))[0]
            assert cut.gap == pytest.approx(at_x - cut.bound)
    assert seen


def test_best_observed_is_the_cheapest_allowed_row(models, plans):
    optimum = models["quadratic"].minimize("a <= 4")
    assert optimum.best_observed["observed"] == pytest.approx(plans.cost[plans.a <= 4].min())


def test_trusting_the_hull_keeps_the_plan_among_the_rows(plans):
    corner = plans[plans.a + plans.b >= 14]
    model = FlowNetRegressor("quadratic").fit(corner[["a", "b", "c"]], corner.cost)
    free, trusted = model.minimize(), model.minimize(trust="hull")
    assert free.hull_distance > 0.1
    assert trusted.hull_distance == 0
    rows = corner[["a", "b", "c"]].assign(total=1).T
    candidates = GRID[GRID.a + GRID.b >= 14]
    for point in candidates.iloc[np.argsort(model.predict(candidates))].to_numpy():
        if linprog(np.zeros(len(corner)), A_eq=rows, b_eq=[*point, 1]).success:
            break
    assert list(trusted.model_optimum["x"].values()) == point.tolist()
    assert "hull" in model.minimize("a + b <= 12", trust="hull").conflict[-1]


def test_hull_distance_equals_the_whole_program():
    rng = np.random.default_rng(0)
    rows, point, eye = rng.normal(size=(1_500, 8)), np.full(8, 1.7), np.eye(9, 8)
    rows /= rows.std(axis=0)
    matrix = np.hstack([np.vstack([rows.T, np.ones(1_500)]), eye, -eye])
    oracle = linprog(np.append(np.zeros(1_500), np.ones(16)), A_eq=matrix, b_eq=[*point, 1])
    assert hull_distance(2 * point, 2 * rows) == pytest.approx(oracle.fun)


def test_ctrl_c_stops_highs():
    # Market split is famously hard: were the signal ignored, this would outlast the timeout.
    script = """
import os, signal, threading
import numpy as np
from postprint.optimization.flownet.algorithm.minimize.milp import Program
signal.signal(signal.SIGINT, signal.default_int_handler)
matrix = np.random.default_rng(0).integers(0, 100, (7, 60)).astype(float)
half = matrix.sum(axis=1) // 2
program = Program.over(np.zeros(60), np.ones(60), np.ones(60, bool))
program = program.with_rows(matrix, low=half, high=half)
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
program.solve()
"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert child.stderr.rstrip().endswith(b"KeyboardInterrupt")


@pytest.mark.parametrize("rule", ["50*a + 32600.7 <= 32850.7", "a + 1020.1 == 1025.1"])
def test_decimal_constants_cancel_exactly(models, rule):
    assert models["general"].minimize(rule).x["a"] == 5


def test_a_huge_multiplier_is_solved_exactly(models):
    optimum = models["general"].minimize(["a <= 1e9*b", "b <= 1", "b + c <= 1"])
    inside = allowed(["a <= 1e9*b", "b <= 1", "b + c <= 1"])
    assert optimum.status == "optimal"
    assert optimum.predicted == pytest.approx(models["general"].predict(GRID[inside]).min())


def test_a_billion_is_as_good_as_no_bound(models):
    rng = np.random.default_rng(0)
    for _ in range(12):
        rule = "{}*a + {}*b + {}*c <= {}".format(*rng.integers(2, 9, 3), rng.integers(15, 50))
        wide, narrow = (
            models["general"].minimize(rule, dict.fromkeys("abc", (0, most))) for most in (1e9, 30)
        )
        assert (wide.status, wide.x) == ("optimal", narrow.x)


def test_a_conflict_cut_short_says_so(models, monkeypatch, codes):
    monkeypatch.setattr(Region, "look_for_a_point", lambda region, seconds: "time_limit")
    optimum = models["general"].minimize("a >= 11")
    assert "a >= 11" in optimum.conflict
    assert codes(optimum) == {"conflict_not_minimal"}


def test_compiling_the_solver_is_not_charged_to_the_time_limit(monkeypatch):
    calls, solve = [], dual_simplex._solve
    monkeypatch.setattr(dual_simplex, "_solve", lambda *given: calls.append(1) or solve(*given))
    # A clock on which the kernel's first call takes a minute, and nothing else takes any time.
    monkeypatch.setattr(
        branch_and_bound, "time", SimpleNamespace(monotonic=lambda: 60.0 * bool(calls))
    )
    program = Program.over(np.zeros(2), np.full(2, 9.0), np.ones(2, dtype=bool))
    program = program.with_rows(np.array([[2.0, 3.0]]), low=np.array([7.0]), high=np.array([7.0]))
    solution, _ = branch_and_bound.solve_decisions(program, 2, gap=1e-6, time_limit=5)
    assert (solution.status, solution.nodes > 1) == ("optimal", True)
    assert solution.values == pytest.approx([2, 1])
