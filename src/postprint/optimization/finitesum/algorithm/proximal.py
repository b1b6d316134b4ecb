"""The step of a proximal Newton method: a quadratic plus an L1 penalty, minimized."""

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.compilation import vectorized_kernel
from . import kernels
from .curvature import cholesky
from .iterates import Point
from .problem import Problem
from .reductions import arrays_of

_ROUNDS = 30
_SWEEPS = 10
_SPARSE_SWEEPS = 60


def sparse_step(problem: Problem, point: Point, bends: Floats, free: Mask) -> tuple[Floats, bool]:
    """Return the step in the `free` entries, and whether coordinate descent settled on it.

    It works on the sparse columns themselves, with no Hessian. `bends` is each row's curvature.
    """
    active = np.flatnonzero(free[0, :-1])
    center, slope = problem.columns.center[active], float(point.gradient[0, -1])
    coef, step = point.theta[0, active], np.zeros_like(point.theta)
    data, indices, indptr = arrays_of(problem.by_columns())
    model = (bends / len(bends), active, point.gradient[0, active] + slope * center, coef, slope)
    accuracy = 1e-2 if problem.classes else 1e-3  # only a quadratic is its own model
    terms = (problem.fit_intercept, problem.l1, problem.l2, accuracy, _SPARSE_SWEEPS)
    shift, is_settled = kernels.coordinate_sweeps(data, indices, indptr, *model, *terms)
    step[0, active] = coef - point.theta[0, active]
    step[0, -1] = shift + step[0, active] @ center
    return step, is_settled


def minimize_model(
    hessian: Floats, gradient: Floats, start: Floats, thresholds: Floats, accuracy: float
) -> Floats:
    """Minimize `gradient @ d + d @ hessian @ d / 2 + thresholds @ |start + d|`; return the end.

    Coordinate descent finds which entries are zero, but crawls along correlated columns. So it
    alternates with exact steps in the entries that are not.

    Args:
        hessian: It has a unit diagonal.
        gradient: That of the smooth part, at `start`.
        start: The present point.
        thresholds: Each entry's L1 penalty.
        accuracy: Stop when a sweep gains under this share of what the first did.
    """
    point, slope = start.copy(), gradient.copy()
    enough = accuracy * _sweep(hessian, slope, point, thresholds, 1, 0.0)
    for turn in range(_ROUNDS):
        if _sweep(hessian, slope, point, thresholds, _SWEEPS, enough) <= enough and turn:
            break
        free = np.flatnonzero((point != 0) | (thresholds == 0))
        if not free.size:
            break
        rows, end, limits = hessian[free], point[free], thresholds[free]
        upper = cholesky(rows.take(free, axis=1))[0].T
        _settle(upper, slope[free] + limits * np.sign(end), end, limits)
        slope += (end - point[free]) @ rows
        point[free] = end
    return point


@vectorized_kernel
def _settle(upper: Floats, pull: Floats, point: Floats, thresholds: Floats) -> None:
    """Take Newton steps that keep every sign. An entry that reaches zero is held there.

    `upper` is the Hessian's Cholesky factor and `pull` the gradient. Both are used up.
    """
    size = len(point)
    step = np.empty(size)
    while True:
        for j in range(size):
            step[j] = -pull[j]
        for j in range(size):
            step[j] /= upper[j, j]
            row, rest, value = upper[j, j + 1 :], step[j + 1 :], step[j]
            for a in range(len(rest)):
                rest[a] -= row[a] * value
        for j in range(size - 1, -1, -1):
            row, rest, value = upper[j, j + 1 :], step[j + 1 :], step[j]
            for a in range(len(rest)):
                value -= row[a] * rest[a]
            step[j] = value / upper[j, j]
        share, held = 1.0, -1
        for j in range(size):
            if thresholds[j] and point[j] * (point[j] + share * step[j]) < 0:
                share, held = -point[j] / step[j], j
        for j in range(size):
            point[j] += share * step[j]
            pull[j] *= 1 - share
        if held < 0:
            return
        # Taking an entry out adds its row to the factor of those after it, by rotations.
        point[held] = pull[held] = 0.0
        for j in range(held):
            upper[j, held] = 0.0
        for j in range(held + 1, size):
            length = np.sqrt(upper[j, j] ** 2 + upper[held, j] ** 2)
            cosine, sine = upper[j, j] / length, upper[held, j] / length
            row, rest = upper[j, j:], upper[held, j:]
            for a in range(len(rest)):
                row[a], rest[a] = cosine * row[a] + sine * rest[a], cosine * rest[a] - sine * row[a]
            upper[held, j] = 0.0


@vectorized_kernel
def _sweep(
    hessian: Floats, slope: Floats, point: Floats, thresholds: Floats, most: int, enough: float
) -> float:
    """Minimize in each entry in turn, until a sweep's squared moves sum to `enough` or less."""
    moved = 0.0
    for _ in range(most):
        moved = 0.0
        for j in range(len(point)):
            free = point[j] - slope[j]
            end = max(free - thresholds[j], 0.0) + min(free + thresholds[j], 0.0)
            change = end - point[j]
            if change:
                point[j], moved = end, moved + change * change
                for a in range(len(point)):
                    slope[a] += change * hessian[j, a]
        if moved <= enough:
            break
    return moved
