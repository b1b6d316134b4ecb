"""The jobs of the claims about speed and memory."""

import math
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold

from postprint.claims import Stopwatch
from ..api.benchmark import Timing, compare_solvers, timing_conditions
from ..api.peers import Fit
from ..api.selection import FiniteSumClassifierCV, FiniteSumRegressorCV
from ..api.task import Task
from .tables import model_task, speed_task

LEAD = 5  # a peer is given up on once it has taken this many times as long as our fit


def saga_trial(name: str, seed: int, rows: int | None) -> list[Timing]:
    """Time our fit, and scikit-learn's SAGA."""

    def saga_alone(peers: dict[str, Fit]) -> dict[str, Fit]:
        return {"scikit-learn saga": peers["scikit-learn saga"]}

    task = speed_task(name, seed, rows=rows)
    searches, _ = compare_solvers(task, seed=seed, among=saga_alone, opening=15)
    return [search.timing for search in searches]


def fastest_trial(
    table: str, model: str, seed: int, pairs: int, rows: int | None
) -> dict[str, Any]:
    """Find scikit-learn's fastest solver, and then time it and ours in turn."""
    task = model_task(table, model, seed, rows)

    def contenders(peers: dict[str, Fit]) -> dict[str, Fit]:
        # With L1 on wide, sparse rows, one pass of its SAGA outlasts whole fits of the others.
        absent = ("SciPy lbfgs", "scikit-learn saga" if task.l1 and task.x.shape[1] > 1e4 else "")
        return {name: fit for name, fit in peers.items() if name not in absent}

    (ours, *peers), _ = compare_solvers(task, seed=seed, among=contenders, patience=1, lead=LEAD)
    # A peer that is given up on is credited with its time so far, which only flatters it.
    timed = [
        x for x in peers if x.timing.reached or x.timing.seconds > LEAD / 2 * ours.timing.seconds
    ]
    best = min(timed or peers, key=lambda peer: peer.timing.seconds)
    with timing_conditions():
        tries = 3 if best.timing.seconds < 0.1 else 1
        times = [
            np.min([(ours.time_again(), best.time_again()) for _ in range(tries)], axis=0)
            for _ in range(pairs)
        ]
        default = min(_seconds(task.fit) for _ in range(2))
    return {"ours": ours.timing, "peer": best.timing, "times": times, "default seconds": default}


def path_trial(table: str, model: str, seed: int, rows: int | None) -> dict[str, Any]:
    """Choose among the same 13 penalties on the same folds, by our path and by `GridSearchCV`.

    The grid search has the solver that is fastest on these rows, at its default tolerance.
    """
    task, folds = model_task(table, model, seed, rows), KFold(5, shuffle=True, random_state=seed)
    shared, is_sparse = {"fit_intercept": task.fit_intercept}, sparse.issparse(task.x)
    ours: FiniteSumClassifierCV | FiniteSumRegressorCV
    if model == "logistic":
        grid = np.logspace(-1, 3, 13) if is_sparse else np.logspace(-3, 1, 13)
        solver = "liblinear" if is_sparse else "newton-cholesky" if "raw" in table else "lbfgs"
        ours = FiniteSumClassifierCV(grid.tolist(), cv=folds, n_jobs=1, **shared)  # type: ignore[arg-type]
        peer = LogisticRegression(solver=solver, dual=is_sparse, random_state=seed, **shared)
        name, scoring, values = "C", "neg_log_loss", grid
    else:
        grid = task.l1 * np.logspace(-2, 2, 13) if task.l1 else np.logspace(-4, 0, 13)
        ours = FiniteSumRegressorCV(grid.tolist(), l1_ratio=float(task.l1 > 0), cv=folds, n_jobs=1)
        peer = Lasso(precompute=True) if task.l1 else Ridge(solver="cholesky")
        values = grid if task.l1 else grid * 0.8 * len(task.y)  # `Ridge` weighs the summed loss
        name, scoring = "alpha", "neg_mean_squared_error"
    search = GridSearchCV(peer, {name: values}, cv=folds, scoring=scoring)
    with timing_conditions():
        task.fit(max_iter=10)  # so that the kernels are loaded
        seconds = [_seconds(lambda x=x: x.fit(task.x, task.y)) for x in (ours, search)]  # type: ignore[misc]
    losses, pick = -search.cv_results_["mean_test_score"], getattr(ours, f"{name}_")
    return {
        "seconds": seconds,
        "our pick": pick,
        "its pick": grid[search.best_index_],
        "excess": losses[np.abs(grid - pick).argmin()] / losses.min() - 1,
    }


def growth_trial(table: str, seed: int, rows: int | None = None) -> list[dict[str, float]]:
    """Measure fits of 12 passes on a table, and on ten copies of it."""
    once = speed_task(table, seed, rows=rows)
    tasks, stack = [], sparse.vstack if sparse.issparse(once.x) else np.vstack
    for copies in (1, 10):
        x = stack([once.x] * copies)
        tasks.append(Task(x=x, y=np.tile(once.y, copies), l2=1 / x.shape[0]))
    measured = [{"rows": len(task.y), "seconds a pass": math.inf} for task in tasks]
    with timing_conditions():
        for _ in range(3):
            for task, row in zip(tasks, measured, strict=True):
                with Stopwatch() as watch:
                    passes = task.fit(tol=0, max_iter=12, random_state=seed).n_iter_
                row["seconds a pass"] = min(row["seconds a pass"], watch.seconds / passes)
    return measured


def sparse_memory_trial(rows: int | None = None) -> dict[str, float]:
    """Measure what a fit to ten copies of the flights allocates."""
    once = speed_task("flights", 0, rows=rows)
    x = sparse.vstack([once.x] * 10, format="csr")
    task = Task(x=x, y=np.tile(once.y, 10), l2=1 / x.shape[0])
    return {
        "input MB": (x.data.nbytes + x.indices.nbytes + x.indptr.nbytes) / 1e6,
        "allocated MB": _allocated(task.fit) / 1e6,
        "dense MB": 8 * x.shape[0] * x.shape[1] / 1e6,
    }


def mapped_trial(dtype: str, order: str, method: str, seed: int, copies: int) -> dict[str, Any]:
    """Measure what a fit to a mapped file of raw, correlated columns allocates."""
    once = model_task("raw correlated", "logistic", seed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.npy")
        stored = np.tile(once.x.astype(dtype), (copies, 1))
        np.save(path, np.asfortranarray(stored) if order == "F" else stored)
        size, y = stored.nbytes, np.tile(once.y, copies)
        task = Task(x=np.load(path, mmap_mode="r"), y=y, l2=1 / len(y))
        peak = _allocated(lambda: task.fit(method=method, max_iter=30).predict(task.x))
    shown = {"type": dtype, "order": order, "method": method}
    return {**shown, "file MB": size / 1e6, "allocated MB": peak / 1e6}


def _allocated(work: Callable[[], object]) -> int:
    """Return NumPy's peak in bytes. The kernels add only a vector of scores."""
    with timing_conditions():
        work()  # so that compiling is not counted
        tracemalloc.start()
        try:
            work()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def _seconds(work: Callable[[], object]) -> float:
    with Stopwatch() as watch:
        work()
    return watch.seconds
