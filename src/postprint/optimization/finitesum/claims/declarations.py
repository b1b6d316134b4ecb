"""What finitesum claims: first of the convergence analysis, then of the fast solver."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    NotMeasured,
    Run,
    exact,
    mean,
    paired_ratio,
    proportion,
    worst,
)
from postprint.core.arrays import Floats
from ..algorithm.orders import METHODS
from .experiments import (
    ORDERS,
    certificate_trial,
    delay_trial,
    growth_trial,
    large_step_trial,
    optimum_trial,
    price_trial,
    scaling_trial,
    sigmoid_trial,
    speed_trial,
)

claims = ClaimSet()
_PROBLEM = "Standardized breast-cancer rows at unit norm, l2 = 0.05"


@claims.add(
    kind="paper",
    statement="Stored gradients stay younger than tau, except with probability delta.",
    metric="share of runs with a delay over tau",
    bar="<= 0.05",
)
def delays_are_bounded(run: Run) -> Measurement:
    """Hold the delays against our bound, which is tighter than Bernstein's."""
    seeds = run.seeds(quick=200, full=200)
    rows = run.map(delay_trial, [{"order": order, "seeds": seeds} for order in ("iid", "markov")])
    cases = {row["order"]: proportion(row["runs over tau"], len(seeds)) for row in rows}
    return worst(cases, setting="50 components, 20,000 steps, delta = 0.05", details=rows)


def _certificates(run: Run) -> tuple[list[dict[str, Any]], str]:
    extra = run.pick(quick=[], full=[("squared", 50), ("logistic", 569)])
    seeds = run.seeds(quick=5, full=50)
    cases = itertools.product([("logistic", 50), *extra], seeds)
    trials = run.map(certificate_trial, [{"loss": f, "n": n, "seed": s} for (f, n), s in cases])
    problems = "logistic and ridge on 50, logistic on 569" if extra else "logistic on 50"
    setting = (
        f"{_PROBLEM}: {problems}. 200,000 steps, {len(seeds)} seeds, both proven steps. "
        "IAG in a random order is SAG."
    )
    return [row for trial in trials for row in trial], setting


@claims.add(
    kind="paper",
    statement="One Lyapunov function serves all three methods, in uniform, cyclic or Markov order.",
    metric="largest V ratio between checks, over (1 - step * mu)^steps",
    bar="<= 1",
)
def one_lyapunov_function(run: Run) -> Measurement:
    """Take the worst check of all the runs."""
    rows, setting = _certificates(run)
    details = []
    for method, order in itertools.product(METHODS, ORDERS):
        own = [row for row in rows if (row["method"], row["order"]) == (method, order)]
        counts = {"runs": len(own), "certificates that hold": sum(row["holds"] for row in own)}
        margins = {
            "1 - worst ratio": 1 - _column(own, "ratio").max(),
            "slowest fall of log V / promised": _column(own, "pace").min(),
        }
        details.append({"method": method, "order": order, **counts, **margins})
    return exact(_column(rows, "ratio").max(), n=len(rows), setting=setting, details=details)


@claims.add(
    kind="paper",
    statement="The gap falls at least as fast as the linear bound.",
    metric="largest gap / bound at any check",
    bar="<= 1",
)
def gap_obeys_bound(run: Run) -> Measurement:
    """Take the worst check of all the runs, after their start, where the two are equal."""
    rows, setting = _certificates(run)
    details = []
    for step, order in itertools.product(("paper", "safe"), ORDERS):
        own = [row for row in rows if (row["step"], row["order"]) == (step, order)]
        ends = {
            f"median last {k} / first gap": np.median(_column(own, k)) for k in ("gap", "bound")
        }
        details.append({"step": step, "order": order, **ends})
    return exact(_column(rows, "over bound").max(), n=len(rows), setting=setting, details=details)


@claims.add(
    kind="harness",
    statement="The Lyapunov check fails when the step is too large.",
    metric="smallest of the runs' worst V ratios",
    bar="> 1",
)
def large_step_fails(run: Run) -> Measurement:
    """Use the measured ratio, since `holds` would be false from the step's size alone."""
    ratios = run.map(large_step_trial, [{"seed": s} for s in run.seeds(quick=5, full=50)])
    setting = f"{_PROBLEM}; step 1/(3L), each method in each order."
    return exact(np.min(ratios), n=int(np.size(ratios)), setting=setting)


@claims.add(
    kind="paper",
    statement="Without convexity, the mean squared gradient stays under its bound.",
    metric="largest mean |grad f|^2 / bound",
    bar="<= 1",
)
def nonconvex_bound(run: Run) -> Measurement:
    """Put the least value seen in the place of the infimum, which only tightens the bound."""
    seeds = run.seeds(quick=5, full=10)
    cases = itertools.product(("saga", "sag"), ORDERS, seeds)
    ratios = run.map(sigmoid_trial, [{"method": m, "order": o, "seed": s} for m, o, s in cases])
    setting = (
        f"Sigmoid loss on 50 breast-cancer rows, 20,000 safe steps, {len(seeds)} seeds; SAGA and "
        "SAG in each order (cyclic SAG is IAG). The least value seen stands for inf f."
    )
    return exact(np.array(ratios, dtype=float).max(), n=len(ratios), setting=setting)


@claims.add(
    kind="paper",
    statement="IAG needs on the order of kappa * tau steps, not its square.",
    metric="log-log slope of the steps to a gap of 1e-6",
    baseline="quadratic growth (slope 2)",
    bar="<= 1.3",
    paper="slope 1, by its bound",
)
def iag_scales_linearly(run: Run) -> Measurement:
    """Vary the number of components, which is tau, and then the condition number."""
    seeds = run.seeds(quick=5, full=50)
    grids: dict[str, dict[str, Any]] = {
        "against N": {"sizes": [10, 30, 100, 300], "kappas": [30]},
        "against kappa": {"sizes": [10], "kappas": [30, 100, 300, 1000]},
    }
    cases = {
        name: mean(run.map(scaling_trial, [{**grid, "seed": seed} for seed in seeds]))
        for name, grid in grids.items()
    }
    setting = "Synthetic ridge, N from 10 to 300 and kappa from 30 to 1,000, at the safe step"
    return worst(cases, setting=setting)


@claims.add(
    kind="ours",
    statement="The guarantee has a price: the paper's step is far slower than the usual one.",
    metric="steps to a gap of 1e-6, the paper's step over 1/(3L)",
    baseline="step 1/(3L)",
)
def price_of_guarantee(run: Run) -> Measurement:
    """Count steps, which cost the same at any size."""
    rows = run.map(price_trial, [{"seed": seed} for seed in run.seeds(quick=5, full=10)])
    details = [{"step": step, "median steps": np.median(_column(rows, step))} for step in rows[0]]
    setting = f"{_PROBLEM}; SAGA with uniform draws, {len(rows)} seeds."
    slow, fast = _column(rows, "paper"), _column(rows, "1/(3L)")
    return paired_ratio(slow, fast, setting=setting, details=details)


def _column(rows: list[dict[str, Any]], key: str) -> Floats:
    """Return a column, with NaN where JSON had no number: that leaves the claim unmeasured."""
    return np.array([row[key] for row in rows], dtype=np.float64)


def _declare_optimum(id: str, statement: str, cases: list[str]) -> None:
    @claims.add(
        id=id,
        kind="ours",
        statement=statement,
        metric="largest difference of the objectives",
        baseline="scikit-learn's newton-cg",
        bar="<= 1e-8",
    )
    def measure(run: Run) -> Measurement:
        seeds, details = run.seeds(quick=2, full=3), []
        for case in cases:
            rows = run.map(optimum_trial, [{"case": case, "seed": seed} for seed in seeds])
            details.append({"case": case, **{key: max(r[key] for r in rows) for key in rows[0]}})
        setting = f"Digits, C = 1, with an intercept, tol = 1e-8; the worst of {len(seeds)} seeds."
        largest = max(row["ours"] for row in details)
        return exact(largest, n=len(cases) * len(seeds), setting=setting, details=details)


_declare_optimum(
    "finds_the_optimum",
    "The fit reaches the optimum of Newton's method.",
    ["dense", "sparse", "ten classes"],
)
_declare_optimum(
    "finds_the_weighted_optimum",
    "It does so too with weight 50 on 1% of the rows.",
    ["weighted, dense", "weighted, sparse"],
)


def _race(run: Run, name: str, peer: int) -> tuple[Measurement, list[dict[str, Any]]]:
    """Return a peer's time over ours on one problem, and every solver's medians."""
    is_slow = name.endswith("elastic_net")  # scikit-learn takes many seconds for one fit
    seeds = run.seeds(quick=3, full=3) if is_slow else run.seeds(quick=4, full=6)
    rows = run.pick(quick=10_000, full=None) if is_slow else None
    jobs = [{"name": name, "seed": seed, "rows": rows} for seed in seeds]
    solvers = list(zip(*run.map(speed_trial, jobs, timed=True), strict=True))
    # A peer that stops short is credited with its time so far, which only flatters it.
    if not all(timing["reached"] for timing in solvers[0]):
        raise NotMeasured(f"Our solver did not reach the target on {name}.")
    details = [
        {
            "data": name,
            "solver": timings[0]["solver"],
            **{key: np.median([t[key] for t in timings]) for key in ("seconds", "epochs", "gap")},
        }
        for timings in solvers
    ]
    theirs, ours = ([timing["seconds"] for timing in solvers[index]] for index in (peer, 0))
    return paired_ratio(theirs, ours), details


def _declare_speed(id: str, what: str, bar: str, names: list[str], setting: str) -> None:
    @claims.add(
        id=id,
        kind="speed",
        statement=f"A whole fit {what} is faster than scikit-learn's saga.",
        metric="CPU time to a relative gap of 1e-6, theirs over ours",
        baseline="LogisticRegression(solver='saga')",
        bar=bar,
    )
    def measure(run: Run) -> Measurement:
        races = {name: _race(run, name, peer=1) for name in names}
        return worst(
            {name: ratio for name, (ratio, _) in races.items()},
            setting=f"{setting}; C = 1, no intercept, compilation apart",
            details=[row for _, details in races.values() for row in details],
        )


_declare_speed(
    "dense_speed",
    "on dense rows",
    ">= 2.5",
    ["digits", "gaussian"],
    "Digits above 4 (1,797 x 64), and synthetic Gaussian rows (20,000 x 100)",
)
_declare_speed("sparse_speed", "on sparse rows", ">= 1.5", ["flights"], "Flights (60,000 x 4,177)")
_declare_speed(
    "elastic_net_speed",
    "of a sparse elastic net",
    ">= 10",
    ["flights_elastic_net"],
    "Flights (10,000 of them in quick), l1_ratio = 0.5",
)


@claims.add(
    kind="speed",
    statement="On well-conditioned dense rows, L-BFGS is the solver to beat.",
    metric="CPU time to a relative gap of 1e-6, theirs over ours",
    baseline="LogisticRegression(solver='lbfgs')",
)
def beside_lbfgs(run: Run) -> Measurement:
    """Report the problem that suits L-BFGS best. The other speed claims list its times too."""
    ratio, _ = _race(run, "gaussian", peer=2)
    return dataclasses.replace(ratio, setting="Synthetic Gaussian rows (20,000 x 100).")


def _growth(run: Run) -> list[list[dict[str, float]]]:
    return run.map(growth_trial, [{"seed": s} for s in run.seeds(quick=4, full=6)], timed=True)


@claims.add(
    kind="ours",
    statement="Time is linear in the non-zeros.",
    metric="time for each non-zero, at ten times the rows over at once",
    bar="<= 2",
)
def time_is_linear(run: Run) -> Measurement:
    """Allow 2, a log-log slope of 1.3, for leaving the cache. Quadratic growth would give 10."""
    small, large = (
        [each["seconds"] / each["non-zeros"] for each in size]
        for size in zip(*_growth(run), strict=True)
    )
    return paired_ratio(large, small, setting="12 passes over 60,000 and 600,000 flights.")


@claims.add(
    kind="ours",
    statement="Sparse input is never made dense.",
    metric="peak memory allocated in a fit, over the sparse input's size",
    bar="<= 3",
)
def stays_sparse(run: Run) -> Measurement:
    """Count what NumPy allocates. The kernels add only a vector of scores."""
    sizes = _growth(run)[0]
    ratio = sizes[-1]["allocated MB"] / sizes[-1]["input MB"]
    return exact(ratio, setting="Ten copies of the flights: 600,000 x 4,177.", details=sizes)
