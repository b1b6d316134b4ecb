"""The problem that is certified, and the textbook updates on it, with no shortcut."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from postprint.core.arrays import Floats, Integers
from postprint.core.compilation import vectorized_kernel
from postprint.core.errors import InputError

_NEWTON_STEPS = 200
_BLOCK_CELLS = 2**18


@dataclass(frozen=True, kw_only=True)
class SmoothSum:
    """The mean of `f_i(w) = weights[i] * loss(x[i] @ w, targets[i]) + l2 / 2 * |w|^2`.

    The last column of `x` is all ones, so the intercept is penalized and `mu = l2`. The logistic
    loss has targets of 0 and 1.
    """

    x: Floats
    targets: Floats
    weights: Floats
    logistic: bool
    l2: float

    def smoothness(self) -> Floats:
        """Return each component's smoothness constant."""
        lengths = np.vecdot(self.x, self.x)
        return np.asarray((0.25 if self.logistic else 1) * self.weights * lengths + self.l2)

    @np.errstate(over="ignore", invalid="ignore")  # too large a step diverges, and is reported
    def values(self, points: Floats) -> Floats:
        """Return the objective at each row of `points`."""
        losses = []
        for block in np.array_split(points, math.ceil(len(points) * len(self.x) / _BLOCK_CELLS)):
            scores = block @ self.x.T
            if self.logistic:
                margins = scores * (2 * self.targets - 1)
                each = np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)
            else:
                each = (scores - self.targets) ** 2 / 2
            losses.append(each @ self.weights / len(self.x))
        return np.asarray(np.concatenate(losses) + self.l2 / 2 * np.vecdot(points, points))

    def minimum(self) -> float:
        """Return the least value, by Newton's method with backtracking."""
        point = np.zeros(self.x.shape[1])
        value = start = float(self.values(point[None])[0])
        for _ in range(_NEWTON_STEPS):
            gradient, hessian = self._derivatives(point)
            try:
                direction = linalg.cho_solve(linalg.cho_factor(hessian), gradient)
            except linalg.LinAlgError:
                break
            if gradient @ direction <= 1e-14 * start:  # this is twice what is left to gain
                return value - float(gradient @ direction) / 2
            trials = point - np.outer(0.5 ** np.arange(30), direction)
            values = self.values(trials)
            point, value = trials[values.argmin()], float(values.min())
        raise InputError(
            "Newton's method cannot find the minimum to compare with: the problem is too badly "
            "conditioned. Scale the columns, or raise l2."
        )

    def trace(
        self, visits: Integers, method: str, step: float, stride: int
    ) -> tuple[Floats, Floats]:
        """Run from zero. Return each `|g_k|^2`, and every `stride`th point and the last."""
        slopes = self._slopes(np.zeros(len(self.x)))
        squares = np.zeros(len(visits))
        points = np.zeros((math.ceil(len(visits) / stride) + 1, self.x.shape[1]))
        table = slopes[:, None] * self.x
        scale = 1.0 if method == "saga" else 1 / len(self.x)
        problem = (self.x, self.targets, self.weights, self.logistic, self.l2)
        _run(*problem, table, table.mean(axis=0), visits, step, scale, stride, squares, points)
        return squares, points

    def _slopes(self, scores: Floats) -> Floats:
        predictions = special.expit(scores) if self.logistic else scores
        return np.asarray(self.weights * (predictions - self.targets))

    def _derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        (n, width), scores = self.x.shape, self.x @ point
        bends = special.expit(scores) * special.expit(-scores) if self.logistic else 1.0
        hessian = self.x.T * (self.weights * bends) @ self.x / n + self.l2 * np.eye(width)
        return self._slopes(scores) @ self.x / n + self.l2 * point, hessian


@vectorized_kernel
def _run(
    x: Floats,
    targets: Floats,
    weights: Floats,
    logistic: bool,
    l2: float,
    table: Floats,
    mean: Floats,
    visits: Integers,
    step: float,
    scale: float,
    stride: int,
    squares: Floats,
    points: Floats,
) -> None:
    point = np.zeros(len(mean))
    for k in range(len(visits)):
        i, score, square = visits[k], 0.0, 0.0
        for j in range(len(point)):
            score += x[i, j] * point[j]
        slope = weights[i] * ((1 / (1 + math.exp(-score)) if logistic else score) - targets[i])
        for j in range(len(point)):
            gradient = slope * x[i, j] + l2 * point[j]
            change = gradient - table[i, j]
            direction = mean[j] + scale * change
            point[j] -= step * direction
            square += direction * direction
            table[i, j] = gradient
            mean[j] += change * (1 / len(x))
        squares[k] = square
        if (k + 1) % stride == 0 or k + 1 == len(visits):
            for j in range(len(point)):
                points[k // stride + 1, j] = point[j]
