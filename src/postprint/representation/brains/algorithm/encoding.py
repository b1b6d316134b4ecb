"""Ridge regression from a layer to voxels, scored on stimuli that it was not fitted to.

Each fold is decomposed once. That serves every voxel, every penalty, and the leave-one-out
errors that choose between the penalties.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers
from .recordings import Values

FOLDS = 5
# Times the number of features: for standardized ones, these are ratios of noise to signal.
PENALTIES = np.logspace(-3, 3, 10)

_VALUES_AT_ONCE = 2**23
_SLACK = 0.9999  # keeps a bound true in single precision


class Encoder:
    """Predicts each stimulus's responses from a ridge that was fitted to the other folds.

    Args:
        features: Finite values, shape `(n_stimuli, width)`.
        seed: Fixes the folds.
    """

    def __init__(self, features: NDArray[Any], seed: int) -> None:
        self._folds = [_Fold(features, *rows) for rows in split_folds(len(features), seed)]

    def predict(self, responses: Values) -> Values:
        """Return held-out predictions, as departures from the training folds' mean."""
        predictions = np.empty(responses.shape, dtype=np.float32)
        step = max(1, _VALUES_AT_ONCE // len(responses))
        for start in range(0, responses.shape[1], step):
            voxels = slice(start, start + step)
            block = np.ascontiguousarray(responses[:, voxels].T)
            for fold in self._folds:
                predictions[fold.test, voxels] = fold.predict(block)
        return predictions

    def pair(self, responses: Values) -> tuple[Values, Values]:
        """Return the held-out predictions and the responses, ready to be correlated."""
        return level_folds(self.predict(responses), responses, [x.test for x in self._folds])

    def score(self, responses: Values, subsets: Sequence[Integers]) -> Floats:
        """Return the mean over voxels of the held-out correlation, on each subset of stimuli."""
        totals = np.zeros(len(subsets))
        step = max(1, _VALUES_AT_ONCE // len(responses))
        for start in range(0, responses.shape[1], step):
            predictions, block = self.pair(responses[:, start : start + step])
            totals += [correlate(predictions[rows], block[rows]).sum() for rows in subsets]
        return totals / int(responses.shape[1])


def split_folds(size: int, seed: int) -> Iterator[tuple[Integers, Integers]]:
    """Yield each fold's training and held-out stimuli."""
    folds = np.random.default_rng(seed).permutation(size) % FOLDS
    for fold in range(FOLDS):
        yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def level_folds(
    predictions: Values, responses: Values, folds: Sequence[Integers]
) -> tuple[Values, Values]:
    """Center both within each fold, and give every fold's predictions one spread.

    A fold's mean and spread depend on the other folds' responses, so pooled as they come, the
    predictions of noise would correlate with it below 0. Leveled, they average exactly 0.
    """
    leveled, centered = np.empty_like(predictions), np.empty_like(predictions)
    for rows in folds:
        # Taking one row away first leaves a constant column at exactly zero.
        predicted, actual = predictions[rows] - predictions[rows[0]], responses[rows]
        predicted -= predicted.mean(axis=0)
        spreads = np.sqrt(np.einsum("ij,ij->j", predicted, predicted) / len(rows))
        leveled[rows] = predicted / np.where(spreads > 0, spreads, 1.0)
        centered[rows] = actual - actual.mean(axis=0)
    return leveled, centered


def correlate(first: Values, second: Values) -> Floats:
    """Return Pearson's correlation column by column, and 0 where one does not vary."""
    left, right = first - first.mean(axis=0), second - second.mean(axis=0)
    product, *squares = (
        np.einsum("ij,ij->j", *pair, dtype=np.float64)
        for pair in ((left, right), (left, left), (right, right))
    )
    return np.asarray(product / np.maximum(np.sqrt(squares[0] * squares[1]), 1e-30))


def whiten(features: NDArray[Any]) -> Floats:
    """Return features whose Gram matrix is the hat matrix of a ridge with a middling penalty."""
    scaled = _standardize(features, np.arange(len(features)))
    basis, eigenvalues = _decompose(scaled)
    return np.asarray(basis * np.sqrt(eigenvalues / (eigenvalues + scaled.shape[1])))


class _Fold:
    def __init__(self, features: NDArray[Any], train: Integers, test: Integers) -> None:
        self.train, self.test = train, test
        scaled = _standardize(features, train)
        fitted = scaled[train]
        basis, eigenvalues = _decompose(fitted)
        penalties = PENALTIES[:, None] * scaled.shape[1]
        left_over = penalties / (eigenvalues + penalties)  # of each direction, in the residual
        # One minus the leverage, summed from its parts: a difference would lose its digits.
        self._spans_all = len(eigenvalues) >= len(train) - 1
        outside = 0.0 if self._spans_all else 1 - 1 / len(train) - (basis**2).sum(axis=1)
        freedom = np.maximum(outside, 0.0) + left_over @ (basis**2).T
        self._weights = (freedom**-2).astype(np.float32)
        self._left_over = left_over.astype(np.float32)
        self._inverses = (1 / (eigenvalues + penalties)).astype(np.float32)
        self._basis = basis.astype(np.float32)
        self._to_test = np.linalg.multi_dot([scaled[test], fitted.T, basis]).astype(np.float32)

    def predict(self, voxels: Values) -> Values:
        """Return the held-out predictions, from responses with a row for each voxel."""
        centered = voxels.take(self.train, axis=1)
        centered -= centered.mean(axis=1, keepdims=True)
        rotated = centered @ self._basis
        outside = None if self._spans_all else centered - rotated @ self._basis.T
        rotated *= self._inverses[self._choose_penalties(rotated, outside)]
        return np.asarray(self._to_test @ rotated.T)

    def _choose_penalties(self, rotated: Values, outside: Values | None) -> Integers:
        """Return each voxel's penalty of least leave-one-out error.

        That error is a weighted sum of squared residuals. The plain sum costs almost nothing, and
        with the least and the greatest weight it bounds the error. So a voxel's residuals are
        formed only for the penalties that could still win.
        """
        sums = self._left_over**2 @ np.square(rotated).T
        if outside is not None:
            sums += np.einsum("ij,ij->i", outside, outside)
        lower = sums * self._weights.min(axis=1, keepdims=True) * _SLACK
        least = (sums * self._weights.max(axis=1, keepdims=True)).min(axis=0)
        errors = np.full_like(sums, np.inf)
        for index in np.argsort(sums.sum(axis=1) * self._weights.mean(axis=1)):
            rows = np.flatnonzero(lower[index] <= least)
            shrunk = rotated[rows]
            shrunk *= self._left_over[index]
            residuals = shrunk @ self._basis.T
            if outside is not None:
                residuals += outside[rows]
            errors[index, rows] = np.square(residuals, out=residuals) @ self._weights[index]
            np.minimum(least, errors[index], out=least)
        return np.asarray(errors.argmin(axis=0))


def _standardize(features: NDArray[Any], train: Integers) -> Floats:
    """Return the columns that vary in training, with the training rows' mean and spread."""
    # Taking one row away first leaves a constant column at exactly zero.
    scaled: Floats = np.subtract(features, features[train[0]], dtype=np.float64)
    fitted = scaled[train]
    means = fitted.mean(axis=0)
    spreads = np.sqrt(np.einsum("ij,ij->j", fitted, fitted) / len(train) - means**2)
    scaled -= means
    scaled /= np.where(spreads > 0, spreads, 1.0)
    return scaled if spreads.all() else scaled[:, spreads > 0]


def _decompose(centered: Floats) -> tuple[Floats, Floats]:
    """Return the left singular vectors and the squared singular values that are not zero."""
    is_wide = centered.shape[1] >= len(centered)
    values, vectors = np.linalg.eigh(centered @ centered.T if is_wide else centered.T @ centered)
    kept = values > 1e-10 * values.max(initial=0.0)
    values, vectors = values[kept], vectors[:, kept]
    return (vectors if is_wide else centered @ (vectors / np.sqrt(values))), values
