"""The solver's state, laid out as the kernels want it: a point and its table of gradients."""

import abc
import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from postprint.core.arrays import Floats, Integers
from . import kernels
from .problem import Problem
from .reductions import arrays_of, moments

_SparseState: TypeAlias = tuple[Any, Any, Any, Floats, Floats, Floats, int, Integers]


@dataclass(frozen=True)
class Point:
    """A model and how good it is. Each array has the shape of `theta`.

    Attributes:
        theta: The coefficients, and last the score of the mean row.
        gradient: That of the loss and the L2 penalty.
        residual: The least subgradient of the whole objective, which is 0 at the minimum.
        objective: The loss and the penalties.
        grad_norm: The largest entry of the least subgradient, in the user's own coordinates.
    """

    theta: Floats
    gradient: Floats
    residual: Floats
    objective: float
    grad_norm: float


class Iterate(abc.ABC):
    """What dense and sparse input share. `coef` and `mean` have a row for each output."""

    def __init__(self, problem: Problem, method: str) -> None:
        self.problem, n = problem, len(problem.targets)
        self._method = method
        self._missing = problem.columns.center  # the part that the kernels do not take off
        self.coef, self.mean = np.zeros((2, problem.outputs, problem.x.shape[1]))
        self.bias = np.zeros((2, problem.outputs))
        self.rows = np.zeros((n, kernels.SLOPES + problem.outputs))
        self.rows[:, kernels.TARGET] = problem.targets
        self.rows[:, kernels.WEIGHT] = problem.weights
        self.rows[:, kernels.SCALE] = 1 if method == "saga" else 1 / n
        self._bias_step = self._loss = 0.0

    @staticmethod
    def of(problem: Problem, method: str = "saga") -> "Iterate":
        """Return the state for a problem, at zero."""
        if not sparse.issparse(problem.x):
            return _Dense(problem, method)
        return (_SparseSaga if method == "saga" else _SparseSag)(problem, method)

    @property
    def slopes(self) -> Floats:
        """The table: each row's weighted slopes of the loss in its scores."""
        return self.rows[:, kernels.SLOPES :]

    def move_to(self, theta: Floats) -> Point:
        """Go to a point, and fill the table there."""
        self.coef[:] = theta[:, :-1]
        self.bias[0] = theta[:, -1] - theta[:, :-1] @ self._missing
        return self._refilled_point()

    def measure(self) -> Point:
        """Return the present point. Its true gradient refills SAGA's table at no further cost.

        SAG keeps its own: it overshoots after a refill, and would never settle.
        """
        if self._method == "saga":
            return self._refilled_point()
        table = (self.slopes, self.mean, self.bias[1])
        saved = [part.copy() for part in table]
        point = self._refilled_point()
        for part, before in zip(table, saved, strict=True):
            part[:] = before
        return point

    def draw_with(self, chances: Floats | None) -> None:
        """Prepare for rows that are drawn with these chances, or evenly."""
        if self._method == "saga" and chances is not None:
            # A row that is drawn more often pushes less, which keeps the step unbiased.
            self.rows[:, kernels.SCALE] = 1 / (len(chances) * chances)

    def set_steps(self, steps: Floats) -> None:
        """Set each column's step size, and last the intercept's."""
        self._bias_step = float(steps[-1])
        self._set_steps(steps[:-1])

    def repenalize(self, problem: Problem) -> Point:
        """Return the last point measured, under another penalty. That takes no pass."""
        self.problem = problem
        return self._point()

    def _refilled_point(self) -> Point:
        self.mean[:], self.bias[1] = 0, 0
        self._loss = self._refill()
        return self._point()

    @np.errstate(over="ignore", invalid="ignore")  # the solver looks for divergence itself
    def _point(self) -> Point:
        problem, columns = self.problem, self.problem.columns
        loss, slopes = self._loss, self.bias[1] * problem.fit_intercept
        found = np.empty((3 if problem.l1 else 2, problem.outputs, len(columns.center) + 1))
        place = (self._missing, columns.center, columns.live)
        penalty, norm = kernels.summarize(
            self.coef, self.mean, slopes, *place, problem.l1, problem.l2, found
        )
        found[0, :, -1] = self.bias[0] + found[0, :, :-1] @ self._missing
        found[1:, :, -1] = slopes
        return Point(found[0], found[1], found[-1], loss + penalty, norm)

    @abc.abstractmethod
    def run(self, order: Integers) -> None:
        """Take a step for each row in `order`, which has as many entries as there are rows."""

    @abc.abstractmethod
    def _set_steps(self, steps: Floats) -> None: ...

    @abc.abstractmethod
    def _refill(self) -> float:
        """Fill the table and its means, and return the mean loss."""


class _Dense(Iterate):
    def __init__(self, problem: Problem, method: str) -> None:
        super().__init__(problem, method)
        self._missing = np.zeros(problem.x.shape[1])
        [x], center = arrays_of(problem.x), problem.columns.center
        self._state = (x, center, self.coef, self.mean, self.rows, self.bias, problem.loss)

    def run(self, order: Integers) -> None:
        kernels.dense_pass(*self._state, order, *self._steps, self._bias_step, self.problem.l1)

    def _set_steps(self, steps: Floats) -> None:
        self._steps = (steps, 1 / (1 + steps * self.problem.l2))

    def _refill(self) -> float:
        return kernels.dense_refill(*self._state)


class _Sparse(Iterate):
    def __init__(self, problem: Problem, method: str) -> None:
        super().__init__(problem, method)
        data, indices, indptr = arrays_of(problem.x)
        self._arrays = (data, indices, indptr)

    @functools.cached_property
    def _columns(self) -> Floats:
        return np.zeros((self.problem.x.shape[1], self.problem.outputs, 4))

    def run(self, order: Integers) -> None:
        coef, mean = self._columns[..., kernels.COEF].T, self._columns[..., kernels.MEAN].T
        coef[:], mean[:] = self.coef, self.mean
        self._pass((*self._arrays, self._columns, self.rows, self.bias, self.problem.loss, order))
        self.coef[:], self.mean[:] = coef, mean

    @abc.abstractmethod
    def _pass(self, state: _SparseState) -> None: ...

    def _refill(self) -> float:
        table = (self.coef, self.mean, self.rows, self.bias)
        return kernels.sparse_refill(*self._arrays, *table, self.problem.loss)


class _SparseSaga(_Sparse):
    def draw_with(self, chances: Floats | None) -> None:
        super().draw_with(chances)
        problem, n = self.problem, len(self.rows)
        presence = problem.columns.presence
        if chances is not None or np.ptp(problem.weights):
            presence = moments(problem.x, np.ones(n) if chances is None else n * chances).presence
        # The mean wait for a row that has each column. An empty column is never stepped.
        self._waits = 1 / np.where(presence > 0, presence, 1)

    def _pass(self, state: _SparseState) -> None:
        kernels.sparse_saga_pass(*state, self._bias_step, self.problem.l1, self.problem.l2)

    def _set_steps(self, steps: Floats) -> None:
        steps = steps / (1 + steps * self._waits * self.problem.l2)  # which makes L2 proximal
        self._columns[..., kernels.STEP] = steps[:, None]
        self._columns[..., kernels.REACH] = (steps * self._waits)[:, None]


class _SparseSag(_Sparse):
    def _pass(self, state: _SparseState) -> None:
        self._columns[..., kernels.UPDATED] = 0
        kernels.sparse_sag_pass(*state, self._bias_step, self.problem.l2)

    def _set_steps(self, steps: Floats) -> None:
        l2 = self.problem.l2
        self._columns[:, 0, kernels.STEP] = np.log1p(steps * l2) if l2 else steps
