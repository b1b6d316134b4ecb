"""Zeroth-order tuning of a policy's parameters, by Bayesian optimization."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from postprint.core.arrays import Floats
from .evaluation import Evaluation, Evaluator, Instance
from .formula import Formula, with_values

_SPREAD_POINTS, _CANDIDATES = 7, 1000


def tune_values(
    policy: Formula,
    current: Evaluation,
    evaluator: Evaluator,
    instances: Sequence[Instance],
    caps: Sequence[float],
    *,
    calls: int,
    rng: np.random.Generator,
    advance: Callable[[int], object] = lambda count: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> tuple[Formula, Evaluation]:
    """Search a policy's parameter box, given its evaluation at its current values."""
    parameters = policy._program.parameters
    if not parameters:
        return policy, current
    low, high = np.array([(each.low, each.high) for each in parameters]).T
    tried = [(policy, current)]

    def costs(points: Floats) -> list[float]:
        variants = [with_values(policy, low + point * (high - low)) for point in points]
        evaluations = evaluator.evaluate(variants, instances, caps)
        tried.extend(zip(variants, evaluations, strict=True))
        advance(len(points))
        return [each.cost for each in evaluations]

    start = (np.array([each.value for each in parameters]) - low) / (high - low)
    best = minimize(costs, start, current.cost, calls=calls, rng=rng, should_stop=should_stop)
    return tried[best]


def minimize(
    costs: Callable[[Floats], list[float]],
    start: Floats,
    start_cost: float,
    *,
    calls: int,
    rng: np.random.Generator,
    should_stop: Callable[[], bool] = lambda: False,
) -> int:
    """Minimize over the unit cube, and return the number of the best call. `start` is call 0.

    Node counts jump about from one point to the next, so the lowest is mostly luck. The best point
    is the one that the model expects least of, among those that did no worse than the start.
    """
    points, values = start[None], [start_cost]
    while len(values) < calls and not should_stop():
        if len(values) == 1:
            design = stats.qmc.LatinHypercube(start.size, rng=rng)
            new = design.random(min(_SPREAD_POINTS, calls - 1))
        else:
            candidates = rng.random((_CANDIDATES, start.size))
            gains = _expected_improvement(_fit(points, values), points, candidates)
            new = candidates[[np.argmax(gains)]]
        points, values = np.vstack([points, new]), values + costs(new)
    if min(values) == start_cost:
        return 0
    expected = _fit(points, values).predict(points)
    return int(np.argmin(np.where(np.array(values) <= start_cost, expected, np.inf)))


def _fit(points: Floats, values: Sequence[float]) -> Any:
    signal = ConstantKernel(1.0, (0.1, 10.0)) * Matern(1.0, (0.2, 5.0), nu=2.5)
    model = GaussianProcessRegressor(signal + WhiteKernel(0.1, (1e-4, 1.0)), normalize_y=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(points, values)


def _expected_improvement(model: Any, points: Floats, candidates: Floats) -> Floats:
    """Return g Phi(g / s) + s phi(g / s), for the expected gain g and its deviation s."""
    mean, deviation = model.predict(candidates, return_std=True)
    gain = model.predict(points).min() - mean
    z = gain / deviation  # the noise term keeps the deviation above zero
    return np.asarray(gain * stats.norm.cdf(z) + deviation * stats.norm.pdf(z))
