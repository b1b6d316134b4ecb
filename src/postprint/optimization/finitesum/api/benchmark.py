"""Time whole fits to one accuracy, beside scikit-learn's solvers."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

from postprint.claims import Stopwatch
from postprint.core.arrays import Floats
from postprint.core.errors import warn
from postprint.core.progress import note
from ..algorithm.iterates import Iterate
from .task import Task

TARGET_GAP = 1e-6

_MAX_EPOCHS = 4_000
_MAX_SECONDS = 30.0  # a fit is given no more passes than would take about this long
_ROUNDS, _SHORT_SECONDS = 4, 0.5  # a quicker fit is timed again, and its best time counts


class Fitted(NamedTuple):
    """A fit's result, under scikit-learn's names."""

    coef_: Floats
    intercept_: Floats
    n_iter_: int


Fit = Callable[[int], Any]  # from the most passes allowed to something like `Fitted`


@dataclass(frozen=True)
class Timing:
    """A solver's shortest fit that reached the target, or else its longest.

    Attributes:
        solver: Its name.
        seconds: CPU time of the whole fit, on one thread.
        epochs: Passes over the rows; for L-BFGS, iterations.
        gap: `(objective - minimum) / minimum`.
        reached: Whether that is at most 1e-6.
    """

    solver: str
    seconds: float
    epochs: int
    gap: float
    reached: bool


def compare_solvers(task: Task, *, seed: int, **options: Any) -> tuple[list[Timing], float]:
    """Time our solver, scikit-learn's nearest one, and L-BFGS, in that order.

    Each is given just the passes that it needs, so no stopping rule favors any of them.

    Args:
        task: What to fit.
        seed: Seeds the order of the rows.
        **options: For our estimator.

    Returns:
        The timings, and the seconds that compiling or loading our kernels took before them.
    """
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        threadpool_limits(1),
    ):
        fits: dict[str, Fit] = {
            "postprint": lambda n: task.fit(tol=0, max_iter=n, random_state=seed, **options),
            **_peers(task, seed),
        }
        first, second = (_timed(fits["postprint"], 1)[1] for _ in range(2))
        objective = _objective(task)
        least, is_sure = _minimum(task, objective)

        def gap(fitted: Any) -> float:
            return max(objective(fitted) - least, 0) / max(least, 1e-300)

        timings = _retime([_time_to_target(name, fit, gap) for name, fit in fits.items()], fits)
    if not is_sure:
        warn(
            "minimum_uncertain",
            "No solver settled, so gaps are measured from the best value found. Raise `l2`.",
        )
    return timings, max(first - second, 0)


def _peers(task: Task, seed: int) -> dict[str, Fit]:
    def fitting(kind: type, **options: Any) -> Fit:
        return lambda n: kind(tol=0, max_iter=n, **options).fit(task.x, task.y, task.weights)

    shared = {**task.parameters, "random_state": seed}
    if task.loss == "logistic":
        peers = {"scikit-learn saga": fitting(LogisticRegression, solver="saga", **shared)}
        if not task.l1:
            return {**peers, "scikit-learn lbfgs": fitting(LogisticRegression, **shared)}
    elif task.l1:  # its SAGA has no squared loss with L1
        peers = {"scikit-learn coordinate descent": fitting(ElasticNet, **shared)}
    else:  # nor can it fit a ridge intercept to sparse rows
        solver = "sag" if sparse.issparse(task.x) and task.fit_intercept else "saga"
        ridge = {"alpha": task.l2 * task.total_weight, "fit_intercept": task.fit_intercept}
        peers = {
            f"scikit-learn {solver}": fitting(Ridge, solver=solver, random_state=seed, **ridge)
        }
    return {**peers, "SciPy lbfgs": lambda n: _lbfgs(task, n)}


def _lbfgs(task: Task, iterations: int) -> Fitted:
    """Run L-BFGS-B on our own gradient. With L1, a coefficient is split into two that are >= 0."""
    problem = task.problem()
    iterate, shape = Iterate.of(problem), (problem.outputs, task.x.shape[1])
    signs = np.array([1.0, -1.0] if task.l1 else [1.0])

    def unpack(variables: Floats) -> tuple[Floats, Floats]:
        parts = variables[shape[0] :].reshape(len(signs), -1)
        return (signs @ parts).reshape(shape), variables[: shape[0]]

    def value_and_gradient(variables: Floats) -> tuple[float, Floats]:
        point = iterate.move_to(*unpack(variables))
        overlap = variables[shape[0] :].sum() - np.abs(point.coef).sum()
        by_part = np.outer(signs, point.gradient[:, :-1]) + task.l1
        return point.objective + task.l1 * overlap, np.append(point.gradient[:, -1], by_part)

    start = np.zeros(shape[0] + len(signs) * math.prod(shape))
    lowest = np.where(np.arange(len(start)) < shape[0], -np.inf, 0)
    found = optimize.minimize(
        value_and_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(lowest, np.inf) if task.l1 else None,
        options={"maxiter": iterations, "ftol": 0, "gtol": 0},
    )
    return Fitted(*unpack(found.x), found.nit)


def _objective(task: Task) -> Callable[[Any], float]:
    iterate = Iterate.of(task.problem())
    return lambda fitted: iterate.move_to(np.atleast_2d(fitted.coef_), fitted.intercept_).objective


def _minimum(task: Task, objective: Callable[[Any], float]) -> tuple[float, bool]:
    """Return the least objective that can be found, and whether a solver settled on it."""
    note("Finding the minimum.")
    scale = float(np.std(task.y)) if task.loss == "squared" else 1.0
    ours = task.fit(tol=1e-10 * scale, max_iter=_MAX_EPOCHS)
    if ours.converged_:
        return ours.objective_, True
    other = _lbfgs(task, 2 * _MAX_EPOCHS)
    return min(ours.objective_, objective(other)), other.n_iter_ < 2 * _MAX_EPOCHS


def _time_to_target(solver: str, fit: Fit, gap: Callable[[Any], float]) -> Timing:
    """Search for the fewest passes that reach the target, to within 5%."""
    note(f"Timing {solver}.")

    def attempt(epochs: int) -> Timing:
        fitted, seconds = _timed(fit, epochs)
        found, used = gap(fitted), int(np.max(fitted.n_iter_ or 0))
        reached = found <= TARGET_GAP
        return Timing(solver, seconds, used if used and reached else epochs, found, reached)

    short, enough = Timing(solver, 0.0, 0, 1.0, False), attempt(4)
    while not enough.reached:
        most = min(_MAX_EPOCHS, int(enough.epochs * _MAX_SECONDS / max(enough.seconds, 1e-3)))
        if most < 1.1 * enough.epochs:
            return enough
        guess = max(_crossing(short, enough), 1.1 * enough.epochs)
        short, enough = enough, attempt(math.ceil(min(guess, 4 * enough.epochs, most)))
    while (width := enough.epochs - short.epochs) > max(1, 0.05 * enough.epochs):
        margin = max(1, width // 5)
        guess = np.clip(_crossing(short, enough), short.epochs + margin, enough.epochs - margin)
        tried = attempt(math.ceil(guess))
        short, enough = (short, tried) if tried.reached else (tried, enough)
    return enough


def _retime(timings: list[Timing], fits: dict[str, Fit]) -> list[Timing]:
    """Run the solvers in turn, so that a busy moment does not fall on one alone."""
    for _ in range(_ROUNDS):
        for index, each in enumerate(timings):
            if each.seconds < _SHORT_SECONDS:
                seconds = _timed(fits[each.solver], each.epochs)[1]
                timings[index] = replace(each, seconds=min(seconds, each.seconds))
    return timings


def _crossing(earlier: Timing, later: Timing) -> float:
    """Return the passes at which a gap that falls geometrically would meet the target."""
    start, end = (math.log(max(each.gap, 1e-16) / TARGET_GAP) for each in (earlier, later))
    if not end < start < math.inf:
        return math.inf
    return earlier.epochs + (later.epochs - earlier.epochs) * start / (start - end)


def _timed(fit: Fit, epochs: int) -> tuple[Any, float]:
    with Stopwatch() as watch:
        fitted = fit(epochs)
    return fitted, watch.seconds
