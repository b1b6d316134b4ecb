"""What finitesum claims: first of the convergence analysis, then of the fast solver."""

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
    large_step_trial,
    optimum_trial,
    price_trial,
    scaling_trial,
    sigmoid_trial,
)
from .timings import (
    fastest_trial,
    growth_trial,
    mapped_trial,
    path_trial,
    saga_trial,
    sparse_memory_trial,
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
        setting = f"Digits, C = 1, with an intercept, tol = 1e-6; the worst of {len(seeds)} seeds."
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


def _race(run: Run, name: str) -> tuple[Measurement, list[dict[str, Any]]]:
    """Return the time of scikit-learn's SAGA over ours on one problem, and both medians."""
    is_slow = name.endswith("elastic_net")  # scikit-learn takes many seconds for one fit
    seeds = run.seeds(quick=3, full=3) if is_slow else run.seeds(quick=4, full=6)
    rows = run.pick(quick=10_000, full=None) if is_slow else None
    jobs = [{"name": name, "seed": seed, "rows": rows} for seed in seeds]
    solvers = list(zip(*run.map(saga_trial, jobs, timed=True), strict=True))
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
    theirs, ours = ([timing["seconds"] for timing in solvers[index]] for index in (1, 0))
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
        races = {name: _race(run, name) for name in names}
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


_MODELS = {
    "logistic": "logistic regression",
    "l1_logistic": "logistic regression with L1",
    "ridge": "ridge regression",
    "lasso": "the lasso",
}


def _declare_fastest(kind: str, model: str, bar: str, tables: list[str], setting: str) -> None:
    pace = "at least twice as fast as" if kind == "text" else "no slower than"
    rows = "sparse text" if kind == "text" else "dense tables, raw or scaled"

    @claims.add(
        id=f"{kind}_{model}",
        kind="speed",
        statement=f"On {rows}, {_MODELS[model]} is {pace} scikit-learn's fastest solver.",
        metric="CPU time to a relative gap of 1e-6, theirs over ours",
        baseline="the fastest of scikit-learn's solvers on each table",
        bar=bar,
    )
    def measure(run: Run) -> Measurement:
        if model.startswith("l1") or model == "lasso":
            run.require_full()
        shared = {"model": model, "seed": run.seeds(quick=1, full=1)[0], "rows": None}
        shared["pairs"] = run.pick(quick=4, full=6)
        names = run.pick(quick=tables[:1], full=tables)
        trials = run.map(fastest_trial, [{"table": x, **shared} for x in names], timed=True)
        cases, details = {}, []
        for name, trial in zip(names, trials, strict=True):
            if not trial["ours"]["reached"]:
                raise NotMeasured(f"Our solver did not reach the target on {name}.")
            ours, theirs = np.transpose(trial["times"])
            cases[name] = paired_ratio(theirs, ours)
            details.append(
                {
                    "table": name,
                    "fastest peer": trial["peer"]["solver"].removeprefix("scikit-learn "),
                    "it arrived": trial["peer"]["reached"],
                    "its seconds": np.median(theirs),
                    "our seconds": np.median(ours),
                    "ratio": cases[name].value,
                    "ours to the default tol": trial["default seconds"],
                }
            )
        return worst(cases, setting=setting, details=details)


for _model in _MODELS:
    _declare_fastest(
        "dense",
        _model,
        ">= 1",
        ["independent", "correlated", "raw correlated", "pictures", "raw pictures"],
        "Synthetic rows (20,000 x 200), and the middles of Fashion-MNIST pictures (10,000 x 400)",
    )
for _model in _MODELS:
    _declare_fastest(
        "text",
        _model,
        ">= 2",
        ["queries", "solutions"],
        "TF-IDF of words and word pairs in 13,071 bank queries, and in 5,276 GSM8K solutions",
    )

_DENSE_PATHS = [("correlated", model) for model in ("lasso", "ridge", "logistic")]
_TEXT_PATHS = [("queries", "logistic")]
_PATH_SETTING = "13 penalties, 5 folds and the last fit, on one thread"


def _paths(run: Run, cases: list[tuple[str, str]]) -> dict[str, list[dict[str, Any]]]:
    seeds, rows = run.seeds(quick=3, full=3), run.pick(quick=3_000, full=10_000)
    return {
        f"{model}, {table}": run.map(
            path_trial,
            [{"table": table, "model": model, "seed": seed, "rows": rows} for seed in seeds],
            timed=True,
        )
        for table, model in cases
    }


@claims.add(
    kind="ours",
    statement="The path picks GridSearchCV's penalty, or one as good.",
    metric="held-out loss of our pick over the least, less 1, both as GridSearchCV scores them",
    baseline="GridSearchCV",
    bar="<= 0.001",
)
def path_picks_well(run: Run) -> Measurement:
    """Judge by the grid search's own table of losses, which owes nothing to our fits."""
    paths = _paths(run, run.pick(quick=_DENSE_PATHS[:2], full=_DENSE_PATHS + _TEXT_PATHS))
    details = [
        {
            "case": case,
            "same pick": f"{sum(x['our pick'] == x['its pick'] for x in rows)} of {len(rows)}",
            "largest excess": _column(rows, "excess").max(),
        }
        for case, rows in paths.items()
    ]
    largest = _column(details, "largest excess").max()
    return exact(largest, n=sum(map(len, paths.values())), setting=_PATH_SETTING, details=details)


def _declare_path_speed(kind: str, rows: str, cases: list[tuple[str, str]]) -> None:
    @claims.add(
        id=f"{kind}_path_speed",
        kind="speed",
        statement=f"On {rows}, the path is at least 3 times as fast as GridSearchCV.",
        metric="CPU time, theirs over ours",
        baseline="GridSearchCV with scikit-learn's fastest solver, at its default tolerance",
        bar=">= 3",
    )
    def measure(run: Run) -> Measurement:
        if kind == "text":
            run.require_full()
        paths = _paths(run, run.pick(quick=cases[:2], full=cases))
        times = {case: _column(trials, "seconds") for case, trials in paths.items()}
        return worst(
            {case: paired_ratio(both[:, 1], both[:, 0]) for case, both in times.items()},
            setting=f"{_PATH_SETTING}; the first 10,000 rows (3,000 in quick)",
        )


_declare_path_speed("dense", "dense tables", _DENSE_PATHS)
_declare_path_speed("text", "sparse text", _TEXT_PATHS)


@claims.add(
    kind="ours",
    statement="Ten times the rows take at most twelve times as long for each pass.",
    metric="time for each pass, at ten times the rows over at once",
    bar="<= 12",
)
def time_is_linear(run: Run) -> Measurement:
    """Divide a whole fit's time by its passes. Quadratic growth would give 100."""
    cases = {}
    for table in ("flights", "gaussian"):
        jobs = [{"table": table, "seed": seed} for seed in run.seeds(quick=3, full=8)]
        small, large = zip(*run.map(growth_trial, jobs, timed=True), strict=True)
        cases[table] = paired_ratio(*(_column(list(x), "seconds a pass") for x in (large, small)))
    return worst(
        cases, setting="12 passes over 60,000 flights or 20,000 Gaussian rows, and ten copies"
    )


@claims.add(
    kind="ours",
    statement="Sparse input is never made dense.",
    metric="peak memory allocated in a fit, over the sparse input's size",
    bar="<= 3",
)
def stays_sparse(run: Run) -> Measurement:
    """Count what NumPy allocates."""
    [sizes] = run.map(sparse_memory_trial, [{}])
    ratio = sizes["allocated MB"] / sizes["input MB"]
    return exact(ratio, setting="Ten copies of the flights: 600,000 x 4,177.", details=[sizes])


@claims.add(
    kind="ours",
    statement="A memory-mapped array is fitted without being copied.",
    metric="peak memory allocated in a fit and a prediction, over the file's size",
    bar="< 0.25",
)
def stays_mapped(run: Run) -> Measurement:
    """Count what NumPy allocates. The file's own pages are the system's to drop."""
    cases = [("float64", "C", "auto"), ("float32", "F", "auto"), ("float32", "C", "saga")]
    shared = {"seed": run.seeds(quick=1, full=1)[0], "copies": 3}
    jobs = [{"dtype": t, "order": o, "method": m, **shared} for t, o, m in cases]
    rows = run.map(mapped_trial, run.pick(quick=jobs[:1], full=jobs))
    ratios = _column(rows, "allocated MB") / _column(rows, "file MB")
    return exact(ratios.max(), n=len(rows), setting="60,000 x 200 raw columns.", details=rows)
