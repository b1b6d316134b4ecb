"""A gate's whole state."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers
from ..options import GateOptions
from . import decision_rule
from .estimators import Estimator, KnownAttacks

COUNTS = ("seen", "accepted", "invalid", "since_calibration")
BUDGET = ("items", "risk", "known_risk")


@dataclass(eq=False)
class State:
    """All that decides the next item. `COUNTS` and `BUDGET` name the entries of its arrays."""

    settings: GateOptions
    estimator: Estimator
    attacks: KnownAttacks | None = None
    counts: Integers = field(default_factory=lambda: np.zeros(len(COUNTS), dtype=np.int64))
    budget: Floats = field(default_factory=lambda: np.zeros(len(BUDGET)))

    @property
    def seen(self) -> int:
        """How many items were decided."""
        return int(self.counts[decision_rule.SEEN])

    @property
    def steps(self) -> int:
        """How many valid scores came since the last calibration."""
        return int(self.counts[decision_rule.STEPS])

    def changing(self) -> list[NDArray[Any]]:
        """Return the arrays that deciding changes, in place. `counts` is the first."""
        own = (getattr(self.estimator, name) for name in self.estimator.CHANGING)
        return [self.counts, self.budget, *own]
