"""The proof's Lyapunov function, along one run.

    V_k = f(x_k) - f* + L a^2 W_k,    W_k = sum over j = 1..tau of (tau - j + 1) |g_(k-j)|^2

The proof shows that V_(k+1) <= (1 - a mu) V_k.
"""

import math
from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats, Integers
from .exact import SmoothSum
from .step_sizes import contraction

_MAX_CHECKS = 10_000
# As shares of f(x_0): below the first, rounding drowns V; the second is the error of one value.
_FLOOR, _ROUNDING = 1e-10, 1e-14


@dataclass(frozen=True)
class Trace:
    """A run at each of its checks.

    Attributes:
        steps: The steps taken so far.
        gap: `f(x_k) - f*`.
        lyapunov: `V_k`.
        bound: What the proof allows both of them: `rate**k * gap[0]`.
        floor: Below this, rounding drowns them.
    """

    steps: Integers
    gap: Floats
    lyapunov: Floats
    bound: Floats
    floor: float


def weighted_window(squares: Floats, tau: int) -> Floats:
    """Return `W_0` to `W_K` from each `|g_k|^2`.

    A window is the head of one block of `tau` steps and the tail of the block before. Summed so,
    nothing is subtracted; the recurrence would carry the first steps' rounding to the last.
    """
    width = min(tau, len(squares))
    blocks = np.pad(squares, (0, -len(squares) % width)).reshape(-1, width)
    places = np.arange(1.0, width + 1)
    windows = (tau - places) * blocks.cumsum(axis=1) + (places * blocks).cumsum(axis=1)
    windows[1:, :-1] += blocks[:-1, :0:-1].cumsum(axis=1).cumsum(axis=1)[:, ::-1]
    return np.append(0, windows.ravel()[: len(squares)])


@np.errstate(over="ignore", invalid="ignore")
def follow(
    problem: SmoothSum, visits: Integers, method: str, step: float, tau: int, smoothness: float
) -> Trace:
    """Make the run, and compute the gap and `V` at its checks."""
    # A check reads every row, so they are spaced to cost about what the steps between them do.
    stride = max(math.ceil(len(problem.x) / 2.5), math.ceil(len(visits) / _MAX_CHECKS))
    least = problem.minimum()
    squares, points = problem.trace(visits, method, step, stride)
    steps = np.append(np.arange(0, len(visits), stride), len(visits))
    values = problem.values(points)
    gap = np.where(np.isfinite(values), np.maximum(values - least, 0), np.inf)
    lyapunov = gap + smoothness * step * step * weighted_window(squares, tau)[steps]
    lyapunov[np.isnan(lyapunov)] = np.inf
    bound = gap[0] * contraction(step, problem.l2, steps)
    return Trace(steps, gap, lyapunov, bound, _FLOOR * float(values[0]))


@np.errstate(divide="ignore", over="ignore")
def worst_ratio(trace: Trace, step: float, mu: float) -> float:
    """Return the largest `V_(k+s) / ((1 - a mu)^s V_k)` from one check to the next."""
    if not np.isfinite(trace.lyapunov).all():
        return math.inf
    checked = trace.lyapunov[1:] > trace.floor
    after = trace.lyapunov[1:] - trace.floor * (_ROUNDING / _FLOOR)
    allowed = trace.lyapunov[:-1] * contraction(step, mu, np.diff(trace.steps))
    return float(np.max(after[checked] / allowed[checked], initial=0))
