"""Hold one run against the proof: its delays, its Lyapunov function and its gap."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_X_y
from sklearn.utils.multiclass import check_classification_targets

from postprint.core.checks import check_number, check_seed
from postprint.core.errors import InputError, check_choice, listing
from postprint.core.files import PathLike
from ..algorithm.exact import SmoothSum
from ..algorithm.inputs import as_amounts, as_weights, reported_as_input
from ..algorithm.lyapunov import Trace, follow, worst_ratio
from ..algorithm.orders import Order, Sampling, longest_delay
from ..algorithm.step_sizes import choose_step, largest_proven_step
from ..display.plots import save_certificate_plot

MAX_CELLS, MAX_COLUMNS, MAX_STEPS = 50_000_000, 5_000, 20_000_000


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """What the proof promises for a run, beside what happened.

    Attributes:
        L: The largest smoothness constant of any component.
        mu: The strong convexity, which is `l2`.
        tau: The delay bound.
        max_delay: The greatest age that a stored gradient reached.
        step: The step size.
        rate: `1 - step * mu`.
        initial_gap: `f(x_0) - f*`.
        gap_bound: `rate**steps * initial_gap`.
        gap: `f(x_K) - f*`; infinite if the run diverged.
        worst_lyapunov_ratio: The largest `V_(k+s) / (rate**s * V_k)` from one check to the next.
        holds: Whether the proof covers the run, and the run obeyed it.
        failures: If not, why not, in sentences.
        trace: The gap, `V` and the bound along the run.
    """

    L: float
    mu: float
    tau: int
    max_delay: int
    step: float
    rate: float
    initial_gap: float
    gap_bound: float
    gap: float
    worst_lyapunov_ratio: float
    holds: bool
    failures: list[str]
    trace: Trace = field(repr=False, compare=False)

    def plot(self, path: PathLike) -> Path:
        """Draw the gap and the Lyapunov function against their bound, as .png, .svg or .pdf."""
        title = (
            f"The certificate {'holds' if self.holds else 'does not hold'}: "
            f"step {self.step:.3g}, longest delay {self.max_delay:,}, tau {self.tau:,}"
        )
        return save_certificate_plot(self.trace, title, path)


def certify(
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: str = "logistic",
    l2: float,
    method: str = "saga",
    sampling: Sampling = "auto",
    step: str | float = "paper",
    steps: int = 200_000,
    delta: float = 0.05,
    seed: int = 0,
    sample_weight: ArrayLike | None = None,
) -> Certificate:
    """Run a method from zero with exact, dense updates, and check each part of the proof.

    The objective is the mean loss plus `l2 / 2 * |w|^2`. The intercept is penalized too, so that
    `mu = l2`. Newton's method gives the minimum.

    Args:
        X: The rows.
        y: Two classes for the `logistic` loss, or numbers for `squared`.
        loss: `logistic` or `squared`.
        l2: The penalty, above 0.
        method: As in `minimize`.
        sampling: As in `minimize`.
        step: As in `minimize`. The certificate never holds for `auto`.
        steps: How many to take.
        delta: The allowed probability that a delay passes `tau`.
        seed: Seeds the order.
        sample_weight: Each row's weight.

    Examples:
        >>> certificate = certify([[0], [1], [3], [4]], [0, 0, 1, 1], l2=0.5, method="iag")
        >>> certificate.holds, certificate.tau
        (True, 4)
    """
    check_seed(seed)
    problem = _smooth_sum(X, y, sample_weight, loss, l2)
    constants = problem.smoothness()
    order, largest = Order.of(sampling, constants, method), float(constants.max())
    size, tau = choose_step(step, method, order, largest, steps=steps, delta=delta)
    if steps > MAX_STEPS:
        raise InputError(f"steps: {steps:,} is over the limit of {MAX_STEPS:,}. Take fewer.")
    visits = order.draw(steps, np.random.default_rng(seed))
    trace = follow(problem, visits, method, size, tau, largest)
    max_delay, ratio = longest_delay(visits, order.n), worst_ratio(trace, size, problem.l2)

    limit, starved = largest_proven_step(largest, tau), order.starved()
    faults = {
        f"The step is above {limit:.3g}, the largest that the proof covers.": size > limit,
        f"The order never visits row {listing(starved)} (from 0).": bool(starved),
        f"A stored gradient got {max_delay:,} steps old, above tau = {tau:,}.": max_delay > tau,
        "The Lyapunov function did not fall at the promised rate.": ratio > 1,
        "The gap rose above its bound.": bool((trace.gap > trace.bound + trace.floor).any()),
    }
    return Certificate(
        L=largest,
        mu=problem.l2,
        tau=tau,
        max_delay=max_delay,
        step=size,
        rate=1 - size * problem.l2,
        initial_gap=float(trace.gap[0]),
        gap_bound=float(trace.bound[-1]),
        gap=float(trace.gap[-1]),
        worst_lyapunov_ratio=ratio,
        holds=not any(faults.values()),
        failures=[message for message, found in faults.items() if found],
        trace=trace,
    )


def _smooth_sum(
    X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, loss: str, l2: float
) -> SmoothSum:
    check_choice("loss", loss, ("logistic", "squared"))
    check_number("l2", l2)
    if l2 == 0:
        raise InputError("l2: a linear rate needs strong convexity, and 0 gives none. Raise it.")
    with reported_as_input():
        x, targets = check_X_y(X, y, accept_sparse="csr", y_numeric=loss == "squared")
        if loss == "squared":
            targets = as_amounts(targets)
        else:
            check_classification_targets(targets)
    n, width = x.shape
    if n * width > MAX_CELLS or width > MAX_COLUMNS:
        raise InputError(
            f"X: {n:,} rows of {width:,} columns are too many for exact, dense updates. The limits "
            f"are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Certify a sample."
        )
    if loss == "logistic":
        classes, targets = np.unique(targets, return_inverse=True)
        if len(classes) != 2:
            raise InputError(
                f"y: the logistic certificate needs two classes, found {len(classes):,} "
                f"({listing(classes)}). Choose two, or use the squared loss."
            )
    weights, rows = as_weights(sample_weight, n), np.ones((n, width + 1))
    rows[:, :-1] = x.toarray() if sparse.issparse(x) else x
    if max(np.abs(rows).max(), np.abs(targets).max()) > 1e100:
        raise InputError("X, y: their values are too large to square. Scale them.")
    return SmoothSum(
        x=rows,
        targets=targets.astype(np.float64),
        weights=weights / weights.mean(),
        logistic=loss == "logistic",
        l2=float(l2),
    )
