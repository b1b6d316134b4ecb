"""Ridge regression from a layer to voxels, scored on stimuli that it was not fitted to.

Each fold is decomposed once. That serves every voxel, every penalty, and the leave-one-out
errors that choose between the penalties.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers
from postprint.representation.brains.recordings import Values

FOLDS = 5
# Times the number of features: for standardized ones, these are ratios of noise to signal.
PENALTIES = np.logspace(-3, 3, 10)

_VALUES_AT_ONCE = 2**23


class Encoder:
    """Predicts each stimulus's responses from a ridge that was fitted to the other folds.

    Args:
        features: Finite values, shape `(n_stimuli, width)`.
        seed: Fixes the folds.
    """

    def __init__(self, features: NDArray[Any], seed: int) -> None:
        self._folds = [_Fold(features, *rows) for rows in split_folds(len(features), seed)]

    def predict(self, responses: Values) -> Values:
        """Return held-out predictions, as departures from the training folds' mean.

        That mean falls whenever the held-out mean rises, and would bias correlations downward.
        """
        predictions = np.empty(responses.shape, dtype=np.float32)
        step = max(1, _VALUES_AT_ONCE // len(responses))
        for start in range(0, responses.shape[1], step):
            voxels = slice(start, start + step)
            for fold in self._folds:
                predictions[fold.test, voxels] = fold.predict(responses[fold.train, voxels])
        return predictions

    def score(self, responses: Values, subsets: Sequence[Integers]) -> Floats:
        """Return the mean over voxels of the held-out correlation, on each subset of stimuli."""
        totals = np.zeros(len(subsets))
        step = max(1, _VALUES_AT_ONCE // len(responses))
        for start in range(0, responses.shape[1], step):
            block = responses[:, start : start + step]
            predictions = self.predict(block)
            totals += [correlate(predictions[rows], block[rows]).sum() for rows in subsets]
        return totals / int(responses.shape[1])


def split_folds(size: int, seed: int) -> Iterator[tuple[Integers, Integers]]:
    """Yield each fold's training and held-out stimuli."""
    folds = np.random.default_rng(seed).permutation(size) % FOLDS
    for fold in range(FOLDS):
        yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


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

    def predict(self, responses: Values) -> Values:
        centered = responses - responses.mean(axis=0)
        rotated = self._basis.T @ centered
        outside = None if self._spans_all else centered - self._basis @ rotated
        errors = np.empty((len(PENALTIES), responses.shape[1]), dtype=np.float32)
        for index, left_over in enumerate(self._left_over):
            residuals = self._basis @ (left_over[:, None] * rotated)
            if outside is not None:
                residuals += outside
            errors[index] = self._weights[index] @ np.square(residuals, out=residuals)
        return np.asarray(self._to_test @ (self._inverses[errors.argmin(axis=0)].T * rotated))


def _standardize(features: NDArray[Any], train: Integers) -> Floats:
    """Return the columns that vary in training, with the training rows' mean and spread."""
    fitted = features[train]
    scaled = features[:, (fitted != fitted[0]).any(axis=0)].astype(np.float64)
    scaled -= scaled[train].mean(axis=0)
    scaled /= scaled[train].std(axis=0)
    return scaled


def _decompose(centered: Floats) -> tuple[Floats, Floats]:
    """Return the left singular vectors and the squared singular values that are not zero."""
    is_wide = centered.shape[1] >= len(centered)
    values, vectors = np.linalg.eigh(centered @ centered.T if is_wide else centered.T @ centered)
    kept = values > 1e-10 * values.max(initial=0.0)
    values, vectors = values[kept], vectors[:, kept]
    return (vectors if is_wide else centered @ (vectors / np.sqrt(values))), values
