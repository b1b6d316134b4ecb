"""The solver's state, laid out as the kernels want it: a point and its table of gradients."""

import abc
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from postprint.core.arrays import Floats, Integers
from . import kernels
from .problem import Problem


@dataclass(frozen=True)
class Point:
    """A model and how good it is. Arrays have a row for each output.

    Attributes:
        coef: The coefficients.
        intercept: The intercepts.
        objective: The loss and the penalties.
        gradient: That of the smooth part, with the intercept's in the last column.
        grad_norm: The largest entry of the minimum-norm subgradient.
    """

    coef: Floats
    intercept: Floats
    objective: float
    gradient: Floats
    grad_norm: float


class Iterate(abc.ABC):
    """What dense and sparse input share. `coef` and `mean` have a row for each output."""

    coef: Floats
    mean: Floats

    def __init__(self, problem: Problem, method: str, chances: Floats | None) -> None:
        self.problem, n = problem, len(problem.targets)
        self._method = method
        self.bias = np.zeros((2, problem.outputs))
        self.rows = np.zeros((n, kernels.SLOPES + problem.outputs))
        self.rows[:, kernels.TARGET] = problem.targets
        self.rows[:, kernels.WEIGHT] = problem.weights
        if method != "saga":
            self.rows[:, kernels.SCALE] = 1 / n
        else:  # a row that is drawn more often pushes less, which keeps the step unbiased
            self.rows[:, kernels.SCALE] = 1 if chances is None else 1 / (n * chances)

    @staticmethod
    def of(problem: Problem, method: str = "saga", chances: Floats | None = None) -> "Iterate":
        """Return the state for a problem whose rows are drawn with these chances, or evenly."""
        if not sparse.issparse(problem.x):
            return _Dense(problem, method, chances)
        return (_SparseSaga if method == "saga" else _SparseSag)(problem, method, chances)

    def move_to(self, coef: Floats, intercept: Floats) -> Point:
        """Go to a point, and fill the table there."""
        self.coef[:] = coef
        self.bias[0] = intercept + coef @ self.problem.center
        return self._refilled_point()

    def measure(self) -> Point:
        """Return the present point. Its true gradient refills SAGA's table at no further cost.

        SAG keeps its own: it overshoots after a refill, and would never settle.
        """
        if self._method == "saga":
            return self._refilled_point()
        table = (self.rows[:, kernels.SLOPES :], self.mean, self.bias[1])
        saved = [part.copy() for part in table]
        point = self._refilled_point()
        for part, before in zip(table, saved, strict=True):
            part[:] = before
        return point

    @np.errstate(over="ignore", invalid="ignore")  # the solver looks for divergence itself
    def _refilled_point(self) -> Point:
        problem = self.problem
        self.mean[:], self.bias[1] = 0, 0
        loss, coef = self._refill(), self.coef.copy()
        slope = self.bias[1] * problem.fit_intercept
        smooth = self.mean + np.outer(slope, problem.center) + problem.l2 * coef
        least = np.abs(smooth + problem.l1 * np.sign(coef)) - problem.l1 * (coef == 0)
        return Point(
            coef=coef,
            intercept=self.bias[0] - coef @ problem.center,
            objective=loss + problem.penalty(coef),
            gradient=np.column_stack([smooth, slope]),
            grad_norm=float(np.maximum(least.max(), np.abs(slope).max())),
        )

    @abc.abstractmethod
    def run(self, order: Integers, step: float) -> None:
        """Take a step for each row in `order`, which has as many entries as there are rows."""

    @abc.abstractmethod
    def _refill(self) -> float:
        """Fill the table and its means, and return the mean loss."""


class _Dense(Iterate):
    def __init__(self, problem: Problem, method: str, chances: Floats | None) -> None:
        super().__init__(problem, method, chances)
        self.coef, self.mean = np.zeros((2, problem.outputs, problem.x.shape[1]))
        x = _read_only(problem.x)
        self._state = (x, problem.center, self.coef, self.mean, self.rows, self.bias, problem.loss)

    def run(self, order: Integers, step: float) -> None:
        problem = self.problem
        bias_step = step * problem.fit_intercept
        kernels.dense_pass(*self._state, order, step, bias_step, problem.l1, problem.l2)

    def _refill(self) -> float:
        return kernels.dense_refill(*self._state)


class _Sparse(Iterate):
    def __init__(self, problem: Problem, method: str, chances: Floats | None) -> None:
        super().__init__(problem, method, chances)
        x = problem.x
        self.columns = np.zeros((x.shape[1], problem.outputs, 4))
        self.coef, self.mean = self.columns[..., kernels.COEF].T, self.columns[..., kernels.MEAN].T
        indices, indptr = (
            _read_only(array).view(f"u{array.itemsize}") for array in (x.indices, x.indptr)
        )
        data = _read_only(x.data)
        self._state = (data, indices, indptr, self.columns, self.rows, self.bias, problem.loss)
        self._step = 0.0  # the one that the subclass last prepared for

    def _refill(self) -> float:
        return kernels.sparse_refill(*self._state)


class _SparseSaga(_Sparse):
    def __init__(self, problem: Problem, method: str, chances: Floats | None) -> None:
        super().__init__(problem, method, chances)
        n = len(problem.targets)
        presence = problem.presence(np.full(n, 1 / n) if chances is None else chances)
        # The mean wait for a row that has each column. An empty column is never stepped.
        self._waits = 1 / np.where(presence > 0, presence, 1)[:, None]

    def run(self, order: Integers, step: float) -> None:
        problem = self.problem
        if step != self._step:
            self._step = step
            self.columns[..., kernels.STEP] = step * self._waits
            self.columns[..., kernels.SHRINK] = 1 / (1 + step * self._waits * problem.l2)
        bias_step = step * problem.fit_intercept
        kernels.sparse_saga_pass(*self._state, order, step, bias_step, problem.l1)


class _SparseSag(_Sparse):
    def run(self, order: Integers, step: float) -> None:
        if step != self._step:
            self._step = step
            self._decay = (1 + step * self.problem.l2) ** -np.arange(len(order) + 1.0)
            self._drift = step * np.append(0, self._decay[1:].cumsum())
        self.columns[..., kernels.UPDATED] = 0
        bias_step = step * self.problem.fit_intercept
        kernels.sparse_sag_pass(*self._state, order, bias_step, self._decay, self._drift)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view, or numba would compile again for the arrays that joblib shares."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
