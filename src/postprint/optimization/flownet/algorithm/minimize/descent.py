"""A local search, for a cost that is quick to evaluate but too large to write as a program."""

from collections.abc import Callable

import numpy as np

from postprint.core.arrays import Floats
from .hull import hull_distance
from .region import Region

_SHARES = 0.16, 0.04, 0.01, 0.002  # of each column's range, in a step
_MOST_STEPS = 50
_MOST_LISTED = 1_000


def descend(cost: Callable[[Floats], Floats], start: Floats, region: Region) -> Floats:
    """Move one column, or trade two that a rule ties, for as long as the cost falls."""
    columns, point = region.columns, start
    span = np.maximum(columns.high - columns.low, region.frame.step)
    if region.listed:
        plans = region.listed.plans[region.contains(region.listed.plans)]
        plans = plans[np.argsort((np.abs(plans - start) / span).sum(axis=1))[:_MOST_LISTED]]
        return np.asarray(plans[cost(plans).argmin()])
    rules = (*region.constraints, *columns.one_of_each)
    tied = sum((np.outer(rule.used, rule.used) for rule in rules), np.zeros((len(span),) * 2))
    givers, takers = np.nonzero(tied)
    eye = np.eye(len(span))
    for share in _SHARES:
        steps = np.where(columns.whole, np.ceil(share * span), share * span)
        trades = np.minimum(steps[givers], steps[takers])[:, None] * (eye[takers] - eye[givers])
        moves = np.vstack([0 * point, np.diag(steps), -np.diag(steps), trades])
        for _ in range(_MOST_STEPS):
            plans = point + moves
            is_whole = (plans == np.rint(plans))[:, columns.whole].all(axis=1)
            plans = plans[is_whole & region.contains(plans)]
            if not len(plans) or np.array_equal(best := plans[cost(plans).argmin()], point):
                break
            if region.hull is not None and hull_distance(best, region.hull):
                break
            point = best
    return point
