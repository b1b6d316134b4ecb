"""SAGA, SAG and IAG on a linear model, with a step size for each column.

Giving column j the step `a / s_j^2` is the same as running the plain method on columns divided by
`s_j`. The objective, its penalties and its zeros stay the user's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from postprint.core.arrays import Floats
from postprint.core.checks import MAX_CEILING
from postprint.core.errors import InputError
from .iterates import Iterate, Point
from .orders import Order, Sampling
from .problem import CURVATURES, Problem
from .reductions import is_thin, squared_lengths
from .step_sizes import choose_step, fast_step

PASSES_BETWEEN_CHECKS = 3
ROUNDING = 1e-13  # of an objective's value, relatively

_UNEVEN = 4  # the largest smoothness over the mean, above which rows are drawn by importance
_PATIENCE = 8  # checks with no new best; an oscillation may never rise twice running
_SLOW = 0.2  # progress is slow when a check gains more than this share of what the last one did
_POWER_STEPS = 10
_STIFF = 4


class Check(NamedTuple):
    """What a solver yields: its passes since the last check, its point, and its step size."""

    passes: int
    point: Point
    step: float


@dataclass(frozen=True)
class Plan:
    """How a run goes.

    Attributes:
        method: `saga`, `sag` or `iag`.
        order: The order of the rows.
        step: The first step size.
        factors: What it is multiplied by for each column, and last for the intercept.
        adapts: Whether the step size follows the objective's progress.
    """

    method: str
    order: Order
    step: float
    factors: Floats
    adapts: bool


def make_plan(
    problem: Problem, method: str, sampling: Sampling, step: str | float, max_iter: int
) -> Plan:
    """Settle the order and the step. Only `auto` scales the columns; other steps are plain."""
    adapts = step == "auto"
    factors = np.append(problem.columns.live, problem.fit_intercept).astype(np.float64)
    # Text that the penalty conditions is best left alone: its rows have been made equally long.
    if adapts and is_thin(problem.x) and problem.stiffness() < _STIFF:
        factors[-1] *= min(problem.stiffness() * len(problem.targets) * problem.l2, 1) or 1
    elif adapts:
        factors[:-1] /= _column_squares(problem)
    lengths = squared_lengths(problem.x, problem.columns.center, factors[:-1]) + factors[-1]
    smoothness = CURVATURES[problem.loss] * problem.weights * lengths
    if not smoothness.any():  # any step suits zeros
        smoothness += 1
    # L2 is a proximal step, stable at any size. Counted in L, a strong one stalls the intercept.
    if not adapts:
        smoothness += problem.l2
    if method == "saga" and isinstance(sampling, str) and sampling == "auto":
        sampling = "importance" if smoothness.max() > _UNEVEN * smoothness.mean() else "shuffle"
    order = Order.of(sampling, smoothness, method)
    order.require_every_component()
    if problem.l1 and method != "saga":
        raise InputError(f'method: "{method}" cannot take an L1 penalty. Use "saga", or drop L1.')
    if method == "saga" and order.chances is not None:
        smoothness = smoothness / (order.n * order.chances)
    largest = float(smoothness.max())
    if not adapts:
        steps = min(max_iter * order.n, MAX_CEILING)
        size = choose_step(step, method, order, largest, steps=steps, delta=0.05)[0]
    elif method != "saga" and order.kind == "cyclic":
        # A pass of IAG acts as one late gradient step, so the smoothness of the mean sets its
        # limit, and that is often a tenth of the longest row's.
        size = 2 / (order.n * (_mean_smoothness(problem, factors) or largest))
    else:  # which needs no delay bound, and that of a chain is costly
        size = fast_step(method, order, largest)
    return Plan(method, order, size, factors, adapts)


def run_passes(
    iterate: Iterate, point: Point, plan: Plan, rng: np.random.Generator, most: int
) -> Iterator[Check]:
    """Go on from the point at which `iterate` stands, with a check every few passes."""
    order, size, best, setbacks = plan.order, plan.step, point, 0
    blocks, values = order.blocks(rng), [point.objective]
    iterate.draw_with(order.chances)
    iterate.set_steps(size * plan.factors)
    is_free_saga = plan.adapts and plan.method == "saga"
    # A classifier's curvature is mostly far below its bound, so its step has room to double.
    may_double = is_free_saga and iterate.problem.classes > 0
    may_double &= order.kind in ("shuffle", "importance")
    # Sorted rows can throw SAGA far above its start, where it swings without rising twice running.
    ceiling = 2 * point.objective if is_free_saga and order.cycle is not None else math.inf
    for done in range(0, most, PASSES_BETWEEN_CHECKS):
        passes = min(PASSES_BETWEEN_CHECKS, most - done)
        for _ in range(passes):
            iterate.run(next(blocks))
        if plan.adapts and iterate.problem.l1 and iterate.problem.outputs > 1:
            # Only the penalty pulls this way, and faintly on a large column, so steps would crawl.
            iterate.coef -= iterate.problem.common_part(iterate.coef)
        point = iterate.measure()
        values.append(point.objective)
        yield Check(passes, point, size)
        if point.objective <= best.objective * (1 + ROUNDING):
            best, setbacks = point, 0
            if may_double and _is_slow(values):
                size, may_double = 2 * size, False
                iterate.set_steps(size * plan.factors)
            continue
        setbacks, may_double = setbacks + 1, False
        diverged = not point.objective < ceiling
        if plan.adapts and (diverged or _is_stuck(values, setbacks)):
            size, setbacks = size / 2, 0
            iterate.move_to(best.theta)
            iterate.set_steps(size * plan.factors)
        elif diverged:
            raise InputError(f'step: the fit diverged at {size:g}. Use "auto", or a smaller one.')


def _column_squares(problem: Problem) -> Floats:
    """Return each `s_j^2`.

    Zeros are left out of a column's size. Counting them would give rare categories long steps and
    common ones short steps, and the directions that only L2 holds would crawl. The second term
    spares a small column the long step that it does not need: L2 settles it within a pass.
    """
    filled = max(float(problem.columns.presence.sum()), 1.0)
    held = problem.l2 * len(problem.targets) / (4 * filled * CURVATURES[problem.loss])
    squares = problem.typical_squares(about_zero=sparse.issparse(problem.x)) + held
    return np.where(problem.columns.live, squares, 1.0)


def _mean_smoothness(problem: Problem, factors: Floats) -> float:
    """Return the smoothness of the mean loss on the scaled columns, by power iteration."""
    # With these targets, the squared loss's gradient is the product with the Gram matrix.
    quadratic = replace(problem, targets=np.zeros_like(problem.targets), classes=0, l1=0.0, l2=0.0)
    iterate, roots, length = Iterate.of(quadratic), np.sqrt(factors), 0.0
    vector = np.random.default_rng(0).normal(size=len(roots))
    for _ in range(_POWER_STEPS):
        vector = roots * vector / (np.linalg.norm(vector) or 1.0)
        iterate.coef[0], iterate.bias[0] = vector[:-1], vector[-1]
        iterate.measure()
        vector = roots * np.append(iterate.mean[0], iterate.bias[1])
        length = float(np.linalg.norm(vector))
    return CURVATURES[problem.loss] * length


def _is_stuck(values: list[float], setbacks: int) -> bool:
    """Return whether the objective, above its best at the last `setbacks` checks, needs help."""
    return setbacks >= 2 and (values[-3] < values[-2] < values[-1] or setbacks == _PATIENCE)


def _is_slow(values: list[float]) -> bool:
    """Return whether conditioning, not noise, sets the pace. The first passes do not tell."""
    return len(values) >= 4 and values[-2] - values[-1] > _SLOW * (values[-3] - values[-2])
