"""Both backends reading the same nodes of one search."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyscipopt import Model

from postprint.claims import NotMeasured, Stopwatch
from ..algorithm import libscip, native_backend, python_backend
from ..algorithm.features import FEATURES, available_features
from ..api.rule import PolicyRule
from ..files.policies import Policy
from ..files.scip_settings import PRIORITY, ScipSettings, apply_settings
from .experiments import problems

_SHARED = np.isin(list(FEATURES), available_features("python"))


class _TwiceReadingRule(PolicyRule):
    """Reads every feature that both backends have, by both, before it branches."""

    native_seconds = python_seconds = first_call = 0.0

    def branchexeclp(self, allowaddcons: bool) -> Any:
        self.first_call = self.first_call or time.process_time()
        # The native backend goes first, so it is the one that meets cold memory.
        with Stopwatch() as first:
            native_backend.read_features(self._address, _SHARED)
        with Stopwatch() as second:
            python_backend.read_features(self.model, _SHARED)
        self.native_seconds += first.seconds
        self.python_seconds += second.seconds
        return super().branchexeclp(allowaddcons)


def time_backends(size: Sequence[int], nodes: int, seed: int) -> dict[str, float]:
    """Return each backend's milliseconds a call, over the first nodes of a set cover.

    `rule_share` errs against the rule: it is charged for the native reading as well as its own,
    and the root node, which would dilute the share, is left out.
    """
    if missing := libscip.link():
        raise NotMeasured(f"This SCIP library does not export {missing}.")
    model = Model()
    model.hideOutput()
    apply_settings(model, ScipSettings("lean"))
    model.setParam("limits/totalnodes", nodes)
    with problems("setcover", size, 1, seed) as (path,):
        model.readProblem(str(path))
    rule = _TwiceReadingRule(model, Policy.load("general"), "native")
    native_backend.read_features(0, _SHARED)  # loads the compiled code
    model.includeBranchrule(rule, "timed", "both backends", PRIORITY, -1, 1.0)
    model.optimize()
    branching = time.process_time() - rule.first_call - rule.python_seconds
    model.free()
    return {
        "calls": rule.calls,
        "native_ms": 1000 * rule.native_seconds / max(rule.calls, 1),
        "python_ms": 1000 * rule.python_seconds / max(rule.calls, 1),
        "rule_share": (rule.seconds + rule.native_seconds) / branching,
    }
