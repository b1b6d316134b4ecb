"""What someone would fit to a wide table of whole numbers from 0, and the plan that it gives."""

import numpy as np
import scipy.linalg
import scipy.optimize

from postprint.core.arrays import Floats
from ...algorithm.survey.gaussian_process import Kernel, Points

_BENDS = 1, 3, 7
_KERNEL_ROWS = 800
_STARTS = 3


def plan_by_curves(x: Floats, cost: Floats) -> Floats:
    """Fit a convex curve to each column, with as many bends as held-out rows favor."""
    seen, whole, columns = len(x) * 85 // 100, x.astype(np.int64), np.arange(x.shape[1])

    def error(bends: int) -> float:
        curves = _curves(whole[:seen], cost[:seen], bends, int(x.max()))
        return float(np.var(curves[columns, whole[seen:]].sum(axis=1) - cost[seen:]))

    curves = _curves(whole, cost, min(_BENDS, key=error), int(x.max()))
    return np.asarray(curves.argmin(axis=1), dtype=np.float64)


def _curves(x: np.ndarray, cost: Floats, bends: int, most: int) -> Floats:
    """Return each column's cost at each value, by non-negative least squares."""
    values = np.arange(most + 1.0)[:, None]
    hinges = np.maximum(values - np.linspace(0, most, bends + 2)[:-1], 0)
    shapes = np.column_stack([-values, hinges])
    design = np.column_stack([shapes[x].reshape(len(x), -1), cost])
    design -= design.mean(axis=0)
    factor = scipy.linalg.cholesky(design.T @ design + 1e-4 * np.eye(design.shape[1]))
    sizes = scipy.optimize.nnls(factor[:, :-1], factor[:, -1], maxiter=100 * len(factor))[0]
    return np.asarray(sizes.reshape(x.shape[1], -1) @ shapes.T)


def plan_by_process(x: Floats, cost: Floats) -> Floats:
    """Fit a Gaussian process with a length scale for each column, and descend its mean."""
    most, y, ones = x.max(), (cost - cost.mean()) / cost.std(), np.ones(len(x))
    rows, few = Points(x / most, ones[:, None]), slice(_KERNEL_ROWS)
    kernel = Kernel.fit(Points(rows.position[few], rows.trend[few]), y[few], ones[few])
    dual = scipy.linalg.solve(kernel.between(rows, rows) + np.diag(kernel.noise * ones), y)

    def mean(position: Floats) -> tuple[float, Floats]:
        offsets = position - rows.position
        reach = np.sqrt(5 * offsets**2 @ kernel.relevance)
        weights = dual * np.exp(-reach)
        slope = -5 / 3 * kernel.relevance * ((weights * (1 + reach)) @ offsets)
        return float(weights @ (1 + reach + reach**2 / 3)), slope

    ends = [
        scipy.optimize.minimize(mean, start, jac=True, bounds=[(0, 1)] * x.shape[1])
        for start in rows.position[np.argsort(cost)[:_STARTS]]
    ]
    return np.asarray(np.rint(most * min(ends, key=lambda end: end.fun).x))
