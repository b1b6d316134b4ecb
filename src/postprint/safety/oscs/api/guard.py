"""A detector and a gate as one object."""

import math
import reprlib
from collections.abc import Callable
from typing import Generic, TypeVar

from postprint.core.errors import InputError, warn
from postprint.safety.oscs.algorithm.decisions import Decision
from postprint.safety.oscs.api.gate import OSCS

_Item = TypeVar("_Item")


class Guard(Generic[_Item]):
    """Score each item with any detector, and let a gate decide it.

    Args:
        score_fn: Takes an item, and returns a number, or an array or tensor of one number.
        gate: Calibrated on this detector's scores for benign items.

    Examples:
        >>> guard = Guard(len, OSCS().fit(range(2000)))
        >>> guard.check("x" * 5000).reason
        'risk'
    """

    def __init__(self, score_fn: Callable[[_Item], float], gate: OSCS) -> None:
        if not callable(score_fn) or not isinstance(gate, OSCS):
            raise InputError("Guard: expected a scoring function, then an OSCS gate.")
        self.score_fn = score_fn
        self.gate = gate
        self._failures: set[type] = set()

    def check(self, item: _Item) -> Decision:
        """Decide an item. If the detector raises, the item is rejected as `invalid`.

        So it is if the detector returns anything but a finite number. The first failure of each
        type is reported in a `detector_failed` warning.
        """
        try:
            score = self.score_fn(item)
        except Exception as error:  # an input that crashes the detector must not pass
            decision = self.gate.decide(math.nan)
            self._report(type(error), decision, f"{error!r:.200}")
            return decision
        decision = self.gate.decide(score)
        if decision.reason == "invalid":
            cause = f"expected one finite number from the detector, found {reprlib.repr(score)}"
            self._report(type(score), decision, cause)
        return decision

    def _report(self, kind: type, decision: Decision, cause: str) -> None:
        if kind not in self._failures:
            self._failures.add(kind)
            warn("detector_failed", f"Item {decision.t} was rejected: {cause}.")
