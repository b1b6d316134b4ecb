"""A gate's state, and what it says about its traffic: the status, and signs of drift."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from postprint.core.arrays import Floats, Integers
from postprint.core.errors import Notice
from ..options import GateOptions
from . import decision_rule
from .estimators import Estimator

WARM_UP = 1000
# Under a window, a long run of rejections decays both sums of the budget into rounding error.
_FORGOTTEN = 1e-200

# These hold no figures, so that a long run repeats one warning instead of piling up many.
_TOO_BENIGN = Notice(
    code="benign_drift",
    message="The traffic scores as more benign than the calibration did, which hides attacks. "
    "Recalibrate on fresh benign scores.",
)
_TOO_SUSPICIOUS = Notice(
    code="high_attack_share",
    message="Over half of the traffic looks like attacks. If it is not, benign scores have "
    "drifted: recalibrate on fresh ones.",
)


COUNTS = ("seen", "accepted", "invalid", "since_calibration")
BUDGET = ("items", "risk")


@dataclass(eq=False)
class State:
    """All that decides the next item. `COUNTS` and `BUDGET` name the entries of its arrays."""

    settings: GateOptions
    estimator: Estimator
    counts: Integers = field(default_factory=lambda: np.zeros(len(COUNTS), dtype=np.int64))
    budget: Floats = field(default_factory=lambda: np.zeros(len(BUDGET)))

    @property
    def seen(self) -> int:
        """How many items were decided."""
        return int(self.counts[decision_rule.SEEN])


def describe(state: State) -> dict[str, Any]:
    """Return what `OSCS.status` does."""
    seen, accepted, invalid, steps = state.counts.tolist()
    items, risk = state.budget.tolist()
    attack_share = None
    if steps:
        benign, traffic, _ = state.estimator.low_shares(steps)
        attack_share = max(0.0, float(1 - traffic / benign))
    return {
        "alpha": state.settings.alpha,
        "estimator": state.settings.estimator,
        "n_calibration": state.estimator.n_calibration,
        "seen": seen,
        "accepted": accepted,
        "invalid": invalid,
        "estimated_far": risk / items if items > _FORGOTTEN else 0.0,
        "attack_share": attack_share,
        "warnings": find_drift(state),
    }


def find_drift(state: State) -> list[Notice]:
    """Return a warning if the lowest scores are far too common in the traffic, or too rare."""
    steps = state.counts.item(decision_rule.STEPS)
    if steps < WARM_UP:
        return []
    benign, traffic, variance = state.estimator.low_shares(steps)
    if traffic / benign < 0.5:
        return [_TOO_SUSPICIOUS.copy()]
    error = decision_rule.relative_error(benign, traffic, state.estimator.n_calibration, variance)
    return [_TOO_BENIGN.copy()] if traffic / benign > 1 + 3 * error else []
