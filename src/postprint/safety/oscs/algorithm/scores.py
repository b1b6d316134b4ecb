"""What counts as a score. Anything else becomes NaN, which a gate rejects."""

import math
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, warn

_FEWEST, _ADVISED = 100, 1000
_ADVISED_IN_TAIL = 50


def as_score(value: Any) -> float:
    """Return a number, or an array or tensor of one number, as a float. Text is not a number.

    Examples:
        >>> [as_score(value) for value in (2, np.float32(0.5), True, "1", None, 10**400)]
        [2.0, 0.5, nan, nan, nan, nan]
    """
    if type(value) is float:
        return value
    try:
        if hasattr(value, "item") and not np.ma.is_masked(value):
            value = value.item()
        if isinstance(value, Real | Decimal) and not isinstance(value, bool):
            return float(value)
    except (ValueError, OverflowError, RuntimeError):  # torch refuses several values with the last
        pass
    return math.nan


def as_scores(values: Any, name: str = "scores") -> Floats:
    """Return a sequence as a vector of floats, in which anything but a number is NaN."""
    if np.ma.isMaskedArray(values):
        values = np.array(values.tolist(), dtype=object)
    elif hasattr(values, "detach"):  # a torch tensor, on any device and of any precision
        values = np.array(values.tolist())
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim != 1:
            raise InputError(f"{name}: expected one number an item, found shape {values.shape}.")
        if values.dtype.kind in "fiu":
            return np.asarray(values, dtype=np.float64)
    elif isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise InputError(f"{name}: expected a sequence of numbers, found {type(values).__name__}.")
    return np.fromiter(map(as_score, values), dtype=np.float64)


def check_calibration(scores: Floats, name: str = "benign scores") -> None:
    """Refuse benign scores that no gate could be calibrated on."""
    n, bad = scores.size, np.flatnonzero(~np.isfinite(scores))
    if bad.size:
        raise InputError(
            f"{name}: {bad.size:,} of {n:,} are not finite numbers, the first at index {bad[0]}. "
            "Remove them."
        )
    if n < _FEWEST:
        raise InputError(
            f"{name}: found {n}, and at least {_FEWEST} scores are needed. "
            f"Collect {_ADVISED:,} or more."
        )
    if scores.min() == scores.max():
        raise InputError(
            f"{name}: all {n:,} scores have the one value {scores[0]:g}. "
            "Use the detector's raw score, not a label or a rounded one."
        )


def as_calibration(values: Any, alpha: float) -> Floats:
    """Return benign scores that a gate can be calibrated on, with warnings if they are poor."""
    scores = as_scores(values, "benign scores")
    check_calibration(scores)
    n, (distinct, counts) = scores.size, np.unique(scores, return_counts=True)
    if n < _ADVISED or n * alpha < _ADVISED_IN_TAIL:
        warn(
            "small_calibration",
            f"{n:,} benign scores are few for alpha {alpha:g}, so the rate may be well off "
            f"target. Collect {max(_ADVISED, _ADVISED_IN_TAIL / alpha):,.0f} or more.",
        )
    if counts.max() > n / 2:
        warn(
            "tied_scores",
            f"{counts.max() / n:.0%} of the benign scores are {distinct[counts.argmax()]:g}, and "
            "attacks with that score go unseen. Use the detector's raw score, such as a logit.",
        )
    return scores
