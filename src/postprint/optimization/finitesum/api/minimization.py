"""SAG, SAGA and IAG on any finite sum, with a step that is proven to converge."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats
from postprint.core.checks import check_count, check_number, check_seed
from postprint.core.errors import InputError, warn
from ..algorithm.inputs import reported_as_input
from ..algorithm.orders import Order, Sampling
from ..algorithm.step_sizes import choose_step, contraction, largest_proven_step
from ..algorithm.updates import Run

_RECORDED_VALUES = 200
_DRAWN_AT_ONCE = 4096


@dataclass(frozen=True, kw_only=True)
class Result:
    """Where `minimize` ended, and what is proven about it.

    Attributes:
        x: The last point.
        value: The objective there, if `value` was given.
        grad_norm: The Euclidean norm of the true gradient there.
        steps: The steps taken.
        step: Their size.
        tau: The delay bound.
        max_delay: The greatest age that a stored gradient reached.
        certified: Whether the proof covers the run: `step <= 1 / (3 * L * tau)`, no delay
            passed `tau`, and the gradients at its two ends do not refute `smoothness` or `mu`.
        rate: `1 - step * mu`, if the run is certified and `mu > 0`.
        gap_bound: Then `f(x) - min f` is at most this: `rate**steps * |grad f(x0)|^2 / (2 * mu)`.
        history: `(steps so far, value)` at about 200 points, if `value` was given.
    """

    x: Floats
    value: float | None
    grad_norm: float
    steps: int
    step: float
    tau: int
    max_delay: int
    certified: bool
    rate: float | None
    gap_bound: float | None
    history: list[tuple[int, float]]


def minimize(
    grad: Callable[[int, Floats], ArrayLike],
    x0: ArrayLike,
    n: int,
    *,
    smoothness: ArrayLike,
    mu: float = 0.0,
    value: Callable[[Floats], float] | None = None,
    method: str = "saga",
    sampling: Sampling = "auto",
    step: str | float = "safe",
    steps: int,
    delta: float = 0.05,
    seed: int = 0,
) -> Result:
    """Minimize `f(x) = mean(f_i(x))`, with one component's gradient at each step.

    Args:
        grad: `grad(i, x)` is the gradient of `f_i`. It is also called for every `i` at the
            start, to fill the table, and at the end, for the true gradient.
        x0: The start, of any shape.
        n: The number of components.
        smoothness: L, a Lipschitz constant of every component's gradient; or one for each.
        mu: The strong convexity of `f`. With 0, `f` need not be convex, and no rate is given.
        value: `value(x)` is `f(x)`. It is used only for the record.
        method: `saga`, `sag`, or `iag`, which is SAG in a fixed order.
        sampling: `iid`, `shuffle`, `cyclic`, `importance`, indices to repeat, or a `Markov`
            chain. `auto` is `cyclic` for IAG, and otherwise `iid`.
        step: `safe` is `1 / (3 * L * tau)` and `paper` is `1 / (16 * L * tau)`. `auto` is far
            larger, and has no guarantee. A number is used as it is.
        steps: How many to take.
        delta: The allowed probability that a delay passes `tau`.
        seed: Seeds the order.

    Examples:
        >>> sites = np.array([1.0, 2.0, 6.0])
        >>> found = minimize(lambda i, x: x - sites[i], [0.0], 3, smoothness=1, mu=1, steps=3000)
        >>> found.x.round(6).tolist(), found.certified
        ([3.0], True)
    """
    check_seed(seed)
    constants = _as_smoothness(smoothness, n, mu)
    order, largest = Order.of(sampling, constants, method), float(constants.max())
    order.require_every_component()
    size, tau = choose_step(step, method, order, largest, steps=steps, delta=delta)
    run = Run(grad, x0, n)
    blocks = order.blocks(np.random.default_rng(seed), math.ceil(_DRAWN_AT_ONCE / n))
    visits = itertools.chain.from_iterable(block.tolist() for block in blocks)
    history, stride = [], math.ceil(steps / _RECORDED_VALUES)
    for k, i in enumerate(itertools.islice(visits, steps)):
        if value and k % stride == 0:
            history.append((k, float(value(run.x))))
        run.take_step(k, i, size, 1 if method == "saga" else 1 / n)
    if value:
        history.append((steps, float(value(run.x))))

    max_delay = max(run.max_delay, steps - 1 - min(run.visited))
    gradient = sum(map(run.gradient, range(n)), np.zeros_like(run.x)) / n
    if refutation := run.refutation(gradient, largest, mu):
        warn("constants_refuted", f"{refutation} Nothing is certified. Correct it, or check grad.")
    certified = size <= largest_proven_step(largest, tau) and max_delay <= tau and not refutation
    first_gap = float(np.sum(run.first_gradient**2)) / (2 * mu) if mu else math.inf
    has_rate = certified and mu > 0
    return Result(
        x=run.x,
        value=history[-1][1] if history else None,
        grad_norm=float(np.linalg.norm(gradient)),
        steps=steps,
        step=size,
        tau=tau,
        max_delay=max_delay,
        certified=certified,
        rate=1 - size * mu if has_rate else None,
        gap_bound=float(contraction(size, mu, steps)) * first_gap if has_rate else None,
        history=history,
    )


def _as_smoothness(smoothness: ArrayLike, n: int, mu: float) -> Floats:
    check_count("n", n)
    check_number("mu", mu)
    with reported_as_input():
        constants = np.asarray(smoothness, dtype=np.float64)
    if constants.shape not in ((), (n,)) or not (np.isfinite(constants) & (constants > 0)).all():
        raise InputError(
            f"smoothness: expected a finite number above 0, or {n:,} of them, found {constants}."
        )
    if mu > constants.max():
        raise InputError(
            f"mu: {mu:g} exceeds the smoothness, {constants.max():g}, which no function allows. "
            "Check both."
        )
    return np.broadcast_to(constants, n)
