"""Step sizes: those that the proof covers, and those that are fast."""

import numpy as np
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats
from postprint.core.checks import check_number
from postprint.core.errors import check_choice
from .orders import Order

# The proven steps are 1 / (divisor * L * tau).
_DIVISORS = {"paper": 16, "safe": 3}


def choose_step(
    step: str | float, method: str, order: Order, smoothness: float, *, steps: int, delta: float
) -> tuple[float, int]:
    """Return the size of a named or given step, and the delay bound tau that goes with it."""
    tau = order.delay_bound(steps, delta, bernstein=step == "paper")
    if not isinstance(step, str):
        check_number("step", step, above=0)
        return float(step), tau
    check_choice("step", step, ("auto", *_DIVISORS))
    if step == "auto":
        return fast_step(method, order, smoothness), tau
    return 1 / (_DIVISORS[step] * smoothness * tau), tau


def largest_proven_step(smoothness: float, tau: int) -> float:
    """Return the largest step for which the Lyapunov function is proven to fall."""
    return 1 / (_DIVISORS["safe"] * smoothness * tau)


def contraction(step: float, mu: float, steps: ArrayLike) -> Floats:
    """Return `(1 - step * mu) ** steps`, keeping its digits when the step is tiny."""
    if step * mu >= 1:  # far outside the proof
        return np.asarray(0.0 ** np.asarray(steps))
    return np.asarray(np.exp(np.log1p(-step * mu) * np.asarray(steps)))


def fast_step(method: str, order: Order, smoothness: float) -> float:
    """Return the step that `auto` starts from. No proof covers it."""
    if method == "saga" and order.kind != "markov":
        return 1 / ((2 if order.kind in ("shuffle", "importance") else 3) * smoothness)
    # Unless its draws are uniform and independent, SAG diverges at steps near 1 / L.
    return 1 / smoothness if order.kind == "iid" else 1 / (smoothness * order.n)
