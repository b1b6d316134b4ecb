"""Checks of the weights and arrays that callers pass in."""

import contextlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats
from postprint.core.errors import InputError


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
