"""Scores in, and decisions out. Anything that is no score becomes NaN, which a gate rejects."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import InputError

_FEWEST, ADVISED_SCORES = 100, 1000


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


def check_sample(scores: Floats, name: str) -> None:
    """Refuse too few scores, benign or of attacks, or any that is not finite."""
    n, bad = scores.size, np.flatnonzero(~np.isfinite(scores))
    if bad.size:
        raise InputError(
            f"{name}: {bad.size:,} of {n:,} are not finite numbers, the first at index {bad[0]}. "
            "Remove them."
        )
    if n < _FEWEST:
        raise InputError(
            f"{name}: found {n}, and at least {_FEWEST} scores are needed. "
            f"Collect {ADVISED_SCORES:,} or more."
        )


def check_calibration(scores: Floats, name: str = "benign scores") -> None:
    """Refuse benign scores that no gate could be calibrated on."""
    check_sample(scores, name)
    if scores.min() == scores.max():
        raise InputError(
            f"{name}: all {scores.size:,} scores have the one value {scores[0]:g}. "
            "Use the detector's raw score, not a label or a rounded one."
        )


@dataclass(frozen=True)
class Decision:
    """The answer for one item. It is true if the item was accepted.

    Attributes:
        accept: Whether to let the item through.
        risk: The estimated chance that it is an attack, or `None` if its score was invalid.
        reason: `ok`, or why it was rejected: `risk`, `barrier`, `ceiling`, `known_attacks`,
            `budget` or `invalid`.
        t: Its place in the stream, from 1. Invalid items have one too.
    """

    accept: bool
    risk: float | None
    reason: str
    t: int

    def __bool__(self) -> bool:  # or `if gate.decide(score):` would let everything through
        return self.accept


@dataclass(frozen=True, eq=False)
class Decisions:
    """The fields of `Decision` as arrays, with NaN for a missing risk. Iterating gives each one."""

    accept: Mask
    risk: Floats
    reason: NDArray[np.object_]
    t: Integers

    def __len__(self) -> int:
        return self.t.size

    def __bool__(self) -> bool:
        raise TypeError("several decisions are neither true nor false. Use .accept.all().")

    def __iter__(self) -> Iterator[Decision]:
        risks = [None if math.isnan(risk) else risk for risk in self.risk.tolist()]
        return map(Decision, self.accept.tolist(), risks, self.reason.tolist(), self.t.tolist())
