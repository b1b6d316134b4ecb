"""A general solver, which the policy is compared with."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from postprint.core.arrays import Floats

ETA = 2.0

_SCALE = 0.1  # so that SLSQP's first step stays off the bounds, where gradients are infinite

# f and its gradient, written out apart from the solver's own. The order of `alpha` is 0.5.
_TEXTBOOK: dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]] = {
    "reverse_kl": (lambda t: t * np.log(t), lambda t: np.log(t) + 1),
    "forward_kl": (lambda t: -np.log(t), lambda t: -1 / t),
    "js": (
        lambda t: t * np.log(t) - (t + 1) * np.log((t + 1) / 2),
        lambda t: np.log(2 * t / (t + 1)),
    ),
    "chi2": (lambda t: (t - 1) ** 2, lambda t: 2 * (t - 1)),
    "alpha": (lambda t: 2 * (np.sqrt(t) - 1) ** 2, lambda t: 2 - 2 / np.sqrt(t)),
    "chi2_kl": (lambda t: t * np.log(t) + (t - 1) ** 2, lambda t: np.log(t) + 2 * t - 1),
    "jeffreys": (lambda t: (t - 1) * np.log(t), lambda t: np.log(t) + 1 - 1 / t),
}


def slsqp(rewards: Floats, reference: Floats, name: str, start: Floats | None = None) -> Floats:
    """Return one prompt's policy from a general solver, which is given exact gradients."""
    f, gradient = _TEXTBOOK[name]
    found = minimize(
        lambda policy: _SCALE * (reference @ f(policy / reference) / ETA - policy @ rewards),
        reference if start is None else start,
        jac=lambda policy: _SCALE * (gradient(policy / reference) / ETA - rewards),
        method="SLSQP",
        bounds=[(1e-8, 1)] * len(rewards),
        constraints={"type": "eq", "fun": lambda policy: policy.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-14, "maxiter": 500},
    )
    return np.asarray(found.x)
