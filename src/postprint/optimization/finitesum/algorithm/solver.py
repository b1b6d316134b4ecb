"""The fast solver: passes over the rows until the true gradient is small."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from postprint.core.arrays import Floats
from postprint.core.checks import MAX_CEILING
from postprint.core.errors import InputError, PostprintWarning
from postprint.core.progress import progress
from .iterates import Iterate, Point
from .orders import Order, Sampling
from .problem import Problem
from .step_sizes import choose_step, fast_step

_PASSES_BETWEEN_CHECKS = 3
_UNEVEN = 4  # the largest smoothness over the mean, above which rows are drawn by importance
_PATIENCE = 8  # checks with no new best; an oscillation may never rise twice running
_SLOW = 0.2  # progress is slow when a check gains more than this share of what the last one did
_ROUNDING = 1e-12


class NotConvergedWarning(PostprintWarning, ConvergenceWarning):  # type: ignore[misc]
    """The passes ran out. A filter for either parent catches it."""


@dataclass(frozen=True)
class Solution:
    """The answer, and a record of each check: `epoch`, `objective`, `grad_norm` and `step`."""

    point: Point
    history: list[dict[str, float]]


def solve(
    problem: Problem,
    start: tuple[Floats, Floats],
    *,
    method: str,
    sampling: Sampling,
    step: str | float,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
) -> Solution:
    """Minimize from `start`, the coefficients and intercepts. See the estimators for the rest."""
    order, size = _plan(problem, method, sampling, step, max_iter)
    iterate, blocks = Iterate.of(problem, method, order.chances), order.blocks(rng)
    point = best = iterate.move_to(*start)
    if not math.isfinite(point.objective):
        raise InputError("y: its values are too large to square. Scale the target.")
    history, slack = [_record(0, point, size)], _ROUNDING * point.objective
    # Only a warm start may stop here: in tiny units the gradient at zero is below `tol` too.
    if point.grad_norm <= tol and point.coef.any():
        return Solution(point, history)
    epoch = setbacks = 0
    # A classifier's curvature is mostly far below its bound, so its step has room to double.
    may_double = step == "auto" and method == "saga" and problem.classes > 0
    may_double &= order.kind in ("shuffle", "importance")
    # Sorted rows can throw SAGA far above its start, where it swings without rising twice running.
    in_cycle = step == "auto" and method == "saga" and order.cycle is not None
    ceiling = 2 * point.objective if in_cycle else math.inf
    with progress("fitting", max_iter, unit="pass") as advance:
        while epoch < max_iter:
            passes = min(_PASSES_BETWEEN_CHECKS, max_iter - epoch)
            for _ in range(passes):
                iterate.run(next(blocks), size)
            advance(passes)
            epoch, point = epoch + passes, iterate.measure()
            history.append(_record(epoch, point, size))
            if point.grad_norm <= tol:
                return Solution(point, history)
            if point.objective <= best.objective + slack:
                best, setbacks = point, 0
                if may_double and _is_slow(history):
                    size, may_double = 2 * size, False
                continue
            setbacks, may_double = setbacks + 1, False
            diverged = not point.objective < ceiling
            if step == "auto" and (diverged or _is_stuck(history, setbacks)):
                point, size, setbacks = iterate.move_to(best.coef, best.intercept), size / 2, 0
            elif diverged:
                raise InputError(
                    f'step: the fit diverged at {size:g}. Use "auto", or a smaller one.'
                )
    if best.grad_norm > tol:
        _warn_unconverged(best, order, tol, max_iter)
    return Solution(best, history)


def _plan(
    problem: Problem, method: str, sampling: Sampling, step: str | float, max_iter: int
) -> tuple[Order, float]:
    """Return the order of the rows, and the first step."""
    smoothness = problem.smoothness()
    # L2 is a proximal step, stable at any size. Counted in L, a strong one stalls the intercept.
    if step != "auto":
        smoothness = smoothness + problem.l2
    if method == "saga" and isinstance(sampling, str) and sampling == "auto":
        sampling = "importance" if smoothness.max() > _UNEVEN * smoothness.mean() else "shuffle"
    order = Order.of(sampling, smoothness, method)
    order.require_every_component()
    if problem.l1 and method != "saga":
        raise InputError(f'method: "{method}" cannot take an L1 penalty. Use "saga", or drop L1.')
    if method == "saga" and order.chances is not None:
        smoothness = smoothness / (order.n * order.chances)
    largest = float(smoothness.max())
    if step == "auto":  # which needs no delay bound, and that of a chain is costly
        return order, fast_step(method, order, largest)
    steps = min(max_iter * order.n, MAX_CEILING)
    return order, choose_step(step, method, order, largest, steps=steps, delta=0.05)[0]


def _is_stuck(history: list[dict[str, float]], setbacks: int) -> bool:
    """Return whether the objective, above its best at the last `setbacks` checks, needs help."""
    if setbacks < 2:
        return False
    first, second, third = (check["objective"] for check in history[-3:])
    return first < second < third or setbacks == _PATIENCE


def _is_slow(history: list[dict[str, float]]) -> bool:
    """Return whether conditioning, not noise, sets the pace. The first passes do not tell."""
    if len(history) < 4:
        return False
    first, second, third = (check["objective"] for check in history[-3:])
    return second - third > _SLOW * (first - second)


def _warn_unconverged(point: Point, order: Order, tol: float, passes: int) -> None:
    message = (
        f"Not converged after {passes:,} passes: the gradient norm is {point.grad_norm:.3g}, "
        f"above the tolerance of {tol:g}. Scale the columns alike, strengthen the L2 penalty, or "
        "allow more passes."
    )
    if order.cycle is not None:
        message += " A fixed order is slow on sorted rows: shuffle them first."
    warnings.warn(NotConvergedWarning("not_converged", message), stacklevel=5)


def _record(epoch: int, point: Point, step: float) -> dict[str, float]:
    return {
        "epoch": epoch,
        "objective": point.objective,
        "grad_norm": point.grad_norm,
        "step": step,
    }
