"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), for wide, sparse rows.

Like SAGA it keeps one slope for each row. But it has no step size: the coefficients are always
minus the table's mean over the L2 penalty, and a visit solves for the row's slope exactly. So a
column needs one number where SAGA needs four, and a pass is about three times as quick. It is of
use only where the L2 penalty is not faint beside the rows.
"""

import math
from collections.abc import Iterator

import numpy as np

from . import kernels
from .iterates import Iterate, Point
from .reductions import arrays_of, squared_lengths
from .stochastic import Check

_PASSES_BETWEEN_CHECKS = 6
_INTERCEPT_SHARE = 0.02  # of the mean squared length of a row


def run_dual(
    iterate: Iterate, point: Point, rng: np.random.Generator, most: int
) -> Iterator[Check]:
    """Go on from the point at which `iterate` stands, with a check every few passes."""
    problem, n = iterate.problem, len(iterate.rows)
    columns, threshold, reach = problem.columns, problem.l1 / problem.l2, 1 / (n * problem.l2)
    live, share = columns.live.astype(np.float64), _share_of_slopes(iterate, point)
    sums = iterate.mean[0] * (-share / problem.l2)
    # The intercept is penalized about its last value: the method of multipliers.
    lengths = squared_lengths(problem.x, columns.center, live)
    extra = problem.fit_intercept * _INTERCEPT_SHARE * float(lengths.mean())
    rows = np.zeros((n, kernels.MARGIN + 1))
    rows[:, kernels.TARGET], rows[:, kernels.WEIGHT] = problem.targets, problem.weights
    rows[:, kernels.SCALE] = (lengths + extra) * reach * problem.weights
    rows[:, kernels.SLOPES] = share * iterate.slopes[:, 0]
    bias, (data, indices, indptr) = float(iterate.bias[0, 0]), arrays_of(problem.x)
    theta, used = point.theta.copy(), np.flatnonzero(problem.weights)
    for done in range(0, most, _PASSES_BETWEEN_CHECKS):
        passes = min(_PASSES_BETWEEN_CHECKS, most - done)
        for _ in range(passes):
            if extra:
                bias -= extra * reach * float(rows[:, kernels.SLOPES].sum())
            order = used[kernels.permutation(rng.random(len(used)))]
            place = (data, indices, indptr, sums, rows, problem.loss, order)
            bias = kernels.dual_pass(*place, bias, extra, reach, threshold)
        coef = sums - sums.clip(-threshold, threshold) if threshold else sums
        np.multiply(coef, live, out=theta[0, :-1])
        theta[0, -1] = (bias + coef @ columns.center) * problem.fit_intercept
        yield Check(passes, iterate.move_to(theta), 1.0)


def _share_of_slopes(iterate: Iterate, point: Point) -> float:
    """Return how much of a start's slopes to keep. From a stronger penalty they are too large."""
    problem, coef = iterate.problem, point.theta[0, :-1]
    if not coef.any():
        return 0.0
    pulls = np.where(coef == 0, 0, -iterate.mean[0])
    needed = problem.l2 * coef + problem.l1 * np.sign(coef)
    return float(np.clip(needed @ pulls / (pulls @ pulls or math.inf), 0, 1))
