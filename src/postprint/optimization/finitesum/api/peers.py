"""The other solvers of a task's objective, each behind one dial: the effort that it may spend."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge

from postprint.core.arrays import Floats
from ..algorithm.iterates import Iterate
from .task import Task

Fit = Callable[
    [int], Any
]  # from the effort, which is mostly iterations, to something like `Fitted`

_MAX_SQUARE = 4_000  # the side of a peer's Hessian or Gram matrix


class Fitted(NamedTuple):
    """A fit's result, under scikit-learn's names."""

    coef_: Floats
    intercept_: Floats
    n_iter_: int


def peers_of(task: Task, seed: int) -> dict[str, Fit]:
    """Return each solver that scikit-learn has for the task, and SciPy's L-BFGS if it has none."""

    def by_iterations(kind: type, **options: Any) -> Fit:
        return lambda n: kind(tol=0, max_iter=n, **options).fit(task.x, task.y, task.weights)

    def by_tolerance(kind: type, per_step: int = 25, **options: Any) -> Fit:
        """These screen or shrink by their tolerance, or have no other limit."""

        def fit(n: int) -> Any:
            model = kind(tol=10 ** (-min(n, 60) / 4), max_iter=per_step * n, **options)
            return model.fit(task.x, task.y, task.weights)

        return fit

    shared, (n, width) = {**task.parameters, "random_state": seed}, task.x.shape
    is_sparse, scipy_lbfgs = sparse.issparse(task.x), {"SciPy lbfgs": lambda n: lbfgs(task, n)}
    if task.loss == "squared" and task.l1:  # its SAGA has no squared loss with L1
        name = "scikit-learn coordinate descent"
        peers = {name: by_tolerance(ElasticNet, **shared), **scipy_lbfgs}
        peers[f"{name}, random"] = by_tolerance(ElasticNet, selection="random", **shared)
        if not is_sparse and width <= _MAX_SQUARE:
            peers[f"{name}, Gram"] = by_tolerance(ElasticNet, precompute=True, **shared)
        return peers
    if task.loss == "squared":
        ridge: dict[str, Any] = {
            "alpha": task.l2 * task.total_weight,
            "fit_intercept": task.fit_intercept,
        }
        peers = {
            "scikit-learn saga": by_iterations(Ridge, solver="saga", random_state=seed, **ridge),
            "scikit-learn sparse_cg": by_tolerance(Ridge, solver="sparse_cg", **ridge),
            **scipy_lbfgs,
            "scikit-learn lsqr": by_iterations(Ridge, solver="lsqr", **ridge),
            "scikit-learn cholesky": by_iterations(Ridge, solver="cholesky", **ridge),
        }
        if is_sparse and task.fit_intercept:  # which neither of these can fit
            del peers["scikit-learn saga"], peers["scikit-learn cholesky"]
        elif min(n, width) > _MAX_SQUARE:
            del peers["scikit-learn cholesky"]
        return peers
    classes, solvers = len(np.unique(task.y)), ["saga"]
    if not task.l1:
        solvers += ["lbfgs", "newton-cg"]
        if width * (classes if classes > 2 else 1) <= _MAX_SQUARE:
            solvers.append("newton-cholesky")
    peers = {
        f"scikit-learn {x}": by_iterations(LogisticRegression, solver=x, **shared) for x in solvers
    }
    if task.l1:
        peers |= scipy_lbfgs
    if classes == 2 and bool(task.l1) != bool(task.l2):
        # liblinear penalizes its intercept, but hardly at all if that column is large.
        options = {"solver": "liblinear", "intercept_scaling": 100.0, **shared}
        peers["scikit-learn liblinear"] = by_tolerance(LogisticRegression, 2, **options)
        if task.l2:
            dual = by_tolerance(
                LogisticRegression, 3, dual=True, **options | {"intercept_scaling": 10}
            )
            peers["scikit-learn liblinear, dual"] = dual
    return peers


def lbfgs(task: Task, iterations: int) -> Fitted:
    """Run L-BFGS-B on our own gradient. With L1, a coefficient is split into two that are >= 0."""
    problem = task.problem()
    iterate, shape = Iterate.of(problem), (problem.outputs, task.x.shape[1])
    signs = np.array([1.0, -1.0] if task.l1 else [1.0])

    def theta_of(variables: Floats) -> Floats:
        parts = variables[shape[0] :].reshape(len(signs), -1)
        return np.column_stack([(signs @ parts).reshape(shape), variables[: shape[0]]])

    def value_and_gradient(variables: Floats) -> tuple[float, Floats]:
        point = iterate.move_to(theta_of(variables))
        overlap = variables[shape[0] :].sum() - np.abs(point.theta[:, :-1]).sum()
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
    return Fitted(*problem.unpack(theta_of(found.x)), found.nit)
