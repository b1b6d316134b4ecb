"""Claims about the fast solver: its answers, its speed and its memory."""

import dataclasses
import tracemalloc
import warnings
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from postprint.claims import Measurement, NotMeasured, Run, Stopwatch, exact, paired_ratio, worst
from postprint.optimization.finitesum.api.benchmark import Timing, compare_solvers
from postprint.optimization.finitesum.api.task import Task
from postprint.optimization.finitesum.claims.problems import speed_task
from postprint.optimization.finitesum.claims.proof import claims as claims


def optimum_trial(case: str, seed: int, rows: int | None = None) -> dict[str, float]:
    """Return how far 1,000 passes of ours, and 100 of each SAGA, end from Newton's objective."""
    rng, (pixels, digits) = np.random.default_rng(seed), load_digits(return_X_y=True)
    x, y = pixels[:rows] / 16, digits[:rows] if "ten classes" in case else digits[:rows] > 4
    weights = np.ones(len(y))
    if "weight" in case:
        weights[rng.choice(len(y), len(y) // 100, replace=False)] = 50
    matrix = sparse.csr_array(x) if "sparse" in case else x
    task = Task(x=matrix, y=y, weights=weights, l2=1 / weights.sum())

    def objective(model: Any) -> float:  # from the predictions, so that it owes nothing to us
        scores = model.decision_function(x).reshape(len(y), -1)
        scores = scores if scores.shape[1] > 1 else np.hstack([0 * scores, scores])
        losses = -special.log_softmax(scores, axis=1)[np.arange(len(y)), y.astype(int)]
        return float(np.average(losses, weights=weights) + task.l2 / 2 * np.sum(model.coef_**2))

    least = objective(LogisticRegression(solver="newton-cg", tol=1e-12).fit(x, y, weights))
    peer = LogisticRegression(solver="saga", tol=0, max_iter=100, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        models = {
            "ours": task.fit(tol=1e-8, random_state=seed),
            "ours after 100 passes": task.fit(tol=0, max_iter=100, random_state=seed),
            "scikit-learn's saga after 100": peer.fit(matrix, y, weights),
        }
    return {name: abs(objective(model) - least) for name, model in models.items()}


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


def speed_trial(name: str, seed: int, rows: int | None) -> list[Timing]:
    """Time our SAGA, scikit-learn's, and L-BFGS."""
    return compare_solvers(speed_task(name, seed, rows=rows), seed=seed)[0]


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


def growth_trial(seed: int, rows: int | None = None) -> list[dict[str, float]]:
    """Measure a fit of 12 passes on the flights, and on ten copies of them."""
    once, measured = speed_task("flights", seed, rows=rows), []
    for copies in (1, 10):
        x = sparse.vstack([once.x] * copies, format="csr")
        task = Task(x=x, y=np.tile(once.y, copies), l2=1 / x.shape[0])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            task.fit(max_iter=1)  # so that the kernels are loaded
            seconds = min(_time_passes(task, seed) for _ in range(2))
            tracemalloc.start()
            try:
                task.fit(tol=0, max_iter=4)
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
        measured.append(
            {
                "non-zeros": x.nnz,
                "seconds": seconds,
                "input MB": (x.data.nbytes + x.indices.nbytes + x.indptr.nbytes) / 1e6,
                "allocated MB": peak / 1e6,
                "dense MB": 8 * x.shape[0] * x.shape[1] / 1e6,
            }
        )
    return measured


def _time_passes(task: Task, seed: int) -> float:
    with Stopwatch() as watch:
        task.fit(tol=0, max_iter=12, random_state=seed)
    return watch.seconds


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
