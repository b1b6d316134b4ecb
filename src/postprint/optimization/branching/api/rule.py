"""A policy as a SCIP branching rule."""

import time
from typing import Any, Literal

import numpy as np
from pyscipopt.scip import PY_SCIP_RESULT, PY_SCIP_STAGE, Branchrule, Model

from postprint.core.errors import InputError, UnavailableError, check_choice, listing, warn
from postprint.core.files import PathLike
from ..algorithm import libscip, native_backend, python_backend, scoring
from ..algorithm.features import FEATURES, NATIVE_ONLY
from ..files.policies import Policy, as_policy, is_in_use
from ..files.scip_settings import (
    PRIORITY,
    apply_carried,
    changed_parameters,
    rival_priorities,
    warn_of_differences,
)

_NAME = "postprint"
_BRANCHED, _DID_NOT_RUN = {"result": PY_SCIP_RESULT.BRANCHED}, {"result": PY_SCIP_RESULT.DIDNOTRUN}


class PolicyRule(Branchrule):
    """The rule that `attach` has put into a model.

    Attributes:
        policy: What it branches by.
        backend: `native` or `python`: how it reads the features.
        calls: How often it has been asked to branch.
        seconds: The CPU time that this took.
    """

    def __init__(self, model: Model, policy: Policy, backend: str) -> None:
        self.policy, self.backend = policy, backend
        self.calls, self.seconds = 0, 0.0
        self._tape = scoring.make_tape(policy._program)
        # An empty call loads the compiled code now, and not while a solve is being timed.
        if backend == "native":
            self._address = libscip.address_of(model)
            native_backend.branch(0, *self._tape)
        else:
            scoring.choose(self._tape.code, self._tape.constants, np.zeros((len(FEATURES), 1)))

    def branchexeclp(self, allowaddcons: bool) -> Any:
        """Branch on the best fractional variable. SCIP calls this."""
        started = time.thread_time()
        if self.backend == "native":
            branched = native_backend.branch(self._address, *self._tape)
        else:
            variables, features = python_backend.read_features(self.model, self._tape.wanted)
            if branched := bool(variables):
                best = scoring.choose(self._tape.code, self._tape.constants, features)
                self.model.branchVar(variables[best])
        self.calls += 1
        self.seconds += time.thread_time() - started
        return _BRANCHED if branched else _DID_NOT_RUN

    def branchexecps(self, allowaddcons: bool) -> Any:
        """Leave a node that has no LP solution to SCIP's own rules."""
        return _DID_NOT_RUN

    def branchexecext(self, allowaddcons: bool) -> Any:
        """Leave nonlinear branching to SCIP's own rules."""
        return _DID_NOT_RUN


def attach(
    model: Model, policy: Policy | PathLike, backend: Literal["auto", "native", "python"] = "auto"
) -> PolicyRule:
    """Make a PySCIPOpt model branch by a policy, under the settings that the policy carries.

    Limits and tolerances stay as they are. If the policy lost its test, only its settings are
    applied, with a warning, and SCIP never calls the rule.

    Args:
        model: A model that has not been solved yet.
        policy: A policy, its file, or a built-in name.
        backend: `native` reads SCIP's C library from compiled code. `python` goes through
            PySCIPOpt, which is slower and lacks six features. `auto` is `native` if the library
            can be linked, and otherwise `python`, with a warning.

    Examples:
        >>> model = Model()
        >>> attach(model, "general").policy.origin
        'builtin'
    """
    check_choice("backend", backend, ("auto", "native", "python"))
    if not isinstance(model, Model):
        raise InputError(
            f"expected a pyscipopt.Model, found {type(model).__name__}. Call attach(model, policy)."
        )
    policy = as_policy(policy)
    if model.getStage() not in (PY_SCIP_STAGE.INIT, PY_SCIP_STAGE.PROBLEM):
        raise InputError("the model has been solved or presolved. Call freeTransform() first.")
    if has_rule(model, _NAME):
        raise InputError("the model has a policy already. Attach the new one to a new model.")
    rule = PolicyRule(model, policy, _choose_backend(backend, policy))
    if policy.settings:
        own = changed_parameters(model)
        apply_carried(model, policy.settings)
        warn_of_differences(own, policy.settings)
    if not is_in_use(policy):
        return rule
    if rivals := rival_priorities(model):
        warn(
            "policy_outranked",
            f"{listing(rivals)} is at least the policy's {PRIORITY:,}, so SCIP may never ask the "
            "policy. Lower it.",
        )
    model.includeBranchrule(rule, _NAME, "a postprint policy", PRIORITY, -1, 1.0)
    return rule


def has_rule(model: Model, name: str) -> bool:
    """Return whether a model has a branching rule of this name."""
    try:
        model.getParam(f"branching/{name}/priority")
    except KeyError:
        return False
    return True


def _choose_backend(asked: str, policy: Policy) -> str:
    missing = None if asked == "python" else libscip.link()
    if asked != "python" and missing is None:
        return "native"
    lacking = [name for name in policy.features if name in NATIVE_ONLY]
    if asked == "python" and lacking:
        raise InputError(
            f'the python backend cannot read {listing(lacking)}. Use backend="auto", or a policy '
            "without such features."
        )
    cause = f"this SCIP library does not export {missing}"
    if asked == "native" or lacking:
        needs = f"reading {listing(lacking)} needs" if lacking else "you asked for"
        raise UnavailableError(
            f"{needs} the native backend, but {cause}. Install PySCIPOpt from its wheel."
        )
    if missing:
        warn("python_backend", f"Features are read through PySCIPOpt, which is slower: {cause}.")
    return "python"
