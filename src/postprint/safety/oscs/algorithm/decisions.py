"""What a gate answers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers, Mask


@dataclass(frozen=True)
class Decision:
    """The answer for one item. It is true if the item was accepted.

    Attributes:
        accept: Whether to let the item through.
        risk: The estimated chance that it is an attack, or `None` if its score was invalid.
        reason: `ok`, or why it was rejected: `risk`, `barrier`, `budget` or `invalid`.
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
