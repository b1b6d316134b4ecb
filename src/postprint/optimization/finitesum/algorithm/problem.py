"""A linear model's objective: a weighted mean loss, plus L1 and L2 penalties.

The checks of the weights and arrays that callers pass in are here too.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError
from .kernels import LOGISTIC, MULTINOMIAL, SQUARED

Matrix: TypeAlias = Any  # a C-ordered array or CSR, of float32 or float64; SciPy has no types

# Bounds on each loss's second derivative in a row's scores.
CURVATURES = {SQUARED: 1.0, LOGISTIC: 0.25, MULTINOMIAL: 0.5}
_BLOCK_CELLS = 2**15  # x is read in blocks, so that no temporary is as large as it is


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Minimize `mean(weights * loss) + l1 * |coef|_1 + l2 / 2 * |coef|^2`.

    Attributes:
        x: The rows. A sparse row holds no column twice.
        targets: Values, or classes counted from 0.
        weights: They average 1.
        classes: The number of classes; 0 for the squared loss.
        l1: The L1 penalty.
        l2: The L2 penalty.
        fit_intercept: Whether there is an intercept, which is not penalized.
    """

    x: Matrix
    targets: Floats
    weights: Floats
    classes: int
    l1: float
    l2: float
    fit_intercept: bool

    @property
    def loss(self) -> int:
        """The kernels' code for the loss."""
        return {0: SQUARED, 2: LOGISTIC}.get(self.classes, MULTINOMIAL)

    @property
    def outputs(self) -> int:
        """The number of scores for each row."""
        return self.classes if self.loss == MULTINOMIAL else 1

    @functools.cached_property
    def center(self) -> Floats:
        """What is taken off each dense row.

        The intercept makes up for it, so the minimum is the same and far easier to reach.
        """
        if sparse.issparse(self.x) or not self.fit_intercept:
            return np.zeros(self.x.shape[1])
        shares = (self.weights / len(self.weights)).astype(self.x.dtype)
        return np.asarray(shares @ self.x, dtype=np.float64)

    def smoothness(self) -> Floats:
        """Return the smoothness constant of each row's loss, without the penalty."""
        with np.errstate(over="ignore", invalid="ignore"):
            lengths = self._squared_lengths() + self.fit_intercept
            constants: Floats = CURVATURES[self.loss] * self.weights * lengths
        if not np.isfinite(constants.sum()):
            raise InputError("X: its values are too large to square. Scale the columns.")
        return constants if constants.any() else np.ones_like(constants)  # any step suits zeros

    def empty_columns(self) -> Mask:
        """Return which columns hold only zeros."""
        filled = self.x.count_nonzero(axis=0) if sparse.issparse(self.x) else self.x.any(axis=0)
        return np.asarray(filled == 0)

    def penalty(self, coef: Floats) -> float:
        """Return the value of both penalties."""
        return float(self.l1 * np.abs(coef).sum() + self.l2 / 2 * np.vdot(coef, coef))

    def presence(self, chances: Floats) -> Floats:
        """Return the chance that a sparse row, drawn with these chances, has each column."""
        total = np.zeros(self.x.shape[1])
        for rows, block in self._sparse_blocks():
            block.data = np.ones(len(block.data))
            total += block.T @ chances[rows]
        return total

    def _squared_lengths(self) -> Floats:
        x, lengths = self.x, np.empty(len(self.targets))
        if sparse.issparse(x):
            for rows, block in self._sparse_blocks():
                block.data = np.square(block.data, dtype=np.float64)
                lengths[rows] = block @ np.ones(x.shape[1])
            return lengths
        size = max(1, _BLOCK_CELLS // x.shape[1])
        for start in range(0, len(x), size):
            block = x[start : start + size] - self.center
            lengths[start : start + size] = np.vecdot(block, block)
        return lengths

    def _sparse_blocks(self) -> Iterator[tuple[slice, Matrix]]:
        """Yield runs of rows. Each has as many entries as columns, or wide input would be slow."""
        x, n = self.x, len(self.targets)
        size = max(1, n * max(_BLOCK_CELLS, x.shape[1]) // max(x.nnz, 1))
        for start in range(0, n, size):
            yield slice(start, start + size), x[start : start + size]


def without_duplicates(x: Matrix) -> Matrix:
    """Return `x`, or a copy with its repeated sparse entries summed."""
    if sparse.issparse(x) and not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x


def as_weights(sample_weight: ArrayLike | None, rows: int) -> Floats:
    """Return a weight for each row. They are finite, not negative, and not all zero."""
    with reported_as_input():
        weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise InputError(
            f"sample_weight: expected shape ({rows},), a weight for each row, "
            f"found {weights.shape}."
        )
    if (bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        raise InputError(
            f"sample_weight[{bad[0]}]: expected a finite weight that is not negative, found "
            f"{weights[bad[0]]:g}. Use 0 to leave a row out."
        )
    if not weights.any():
        raise InputError("sample_weight: every weight is zero. Give some row a positive one.")
    if weights.max() > 1e100:
        raise InputError("sample_weight: the weights are too large to sum. Scale them down.")
    return weights


def as_amounts(y: ArrayLike) -> Floats:
    """Return the targets of a regression. scikit-learn lets `None` and the text "nan" through."""
    with reported_as_input():
        amounts = np.array(y, dtype=np.float64)
    if (bad := np.flatnonzero(~np.isfinite(amounts))).size:
        raise InputError(f"y[{bad[0]}]: it is missing or infinite. Fill it in, or drop the row.")
    return amounts


@contextlib.contextmanager
def reported_as_input() -> Iterator[None]:
    """Turn scikit-learn's complaints about data into `InputError`s."""
    try:
        yield
    except ValueError as error:
        message = str(error)
        if "contains NaN" in message:  # the rest recommends other estimators
            message = f"{message.splitlines()[0]} Fill in the missing values, or drop those rows."
        raise InputError(message) from None
