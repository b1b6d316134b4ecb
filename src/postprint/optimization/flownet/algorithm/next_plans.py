"""Choosing which plans to evaluate next, when each evaluation is expensive.

The search has no memory but the evaluations themselves, whose order does not matter. A run can
therefore be resumed from its spreadsheet, however that was sorted or split.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, warn
from postprint.core.voice import if_flags
from ..options import FitOptions
from .checking.optimum import Optimum, describe_proof, observed_row, warn_of_doubts
from .columns import Columns, select_columns
from .diagnostics import MOST_COLUMNS
from .minimize.bounds import Bounds, checked_bound
from .minimize.proof import ABSOLUTE_GAP, prove
from .minimize.region import Region, Where
from .selection import fit_network
from .standardized import HUBER_THRESHOLD, Samples
from .surrogate import Surrogate, Target
from .survey.outliers import find_slips

_EXPLORATION = 40  # plans drawn uniformly before any model is trusted
_FIRST_RADIUS, _LAST_RADIUS = 0.3, 0.12  # as shares of each column's range
_ROUND_STEPS, _FINAL_STEPS = 600, 2_000
_MISSES = 200  # repeats in a row after which the allowed plans are taken to be used up
_UNSETTLED = 0.1  # a gain left over, in robust standard deviations, that is worth a warning
_SECONDS = 10.0


@dataclass(frozen=True)
class Search:
    """A search for the best plan in a bounded `region`, within `budget` evaluations."""

    region: Region
    target: Target
    budget: int
    seed: int

    def propose(self, x: Floats, observed: Floats, count: int) -> Floats:
        """Return up to `count` allowed plans that are not in `x`.

        Args:
            x: Every plan proposed so far.
            observed: Their targets; NaN for those that are still being evaluated.
            count: Fewer are returned only if no others can be found.
        """
        region, done = self.region, ~np.isnan(observed)
        span = region.upper - region.lower
        rng = np.random.default_rng([self.seed, len(x)])
        plans: list[Floats] = []
        tried = set(map(tuple, x.tolist()))
        center = None
        if done.sum() >= max(min(_EXPLORATION, self.budget // 2), 2) and span.any():
            surrogate = self._fit(x[done], observed[done], _ROUND_STEPS)
            center = prove(surrogate, self._trusted(surrogate), _SECONDS).point

        def goals() -> Iterator[Floats]:
            if center is not None:
                yield center
            while True:
                if center is None or misses > _MISSES // 2:
                    half = region.columns.whole / 2  # rounding must give the ends a fair share
                    yield rng.uniform(region.lower - half, region.upper + half)
                else:  # repeats widen the draw
                    deviation = 0.6 * self._radius(int(done.sum())) * (1 + misses / 10)
                    yield rng.normal(center, deviation * span)

        misses, draws = 0, goals()
        while len(plans) < count and misses < _MISSES:
            plan = region.nearby(np.clip(next(draws), region.lower, region.upper), span)
            if plan is None or tuple(plan.tolist()) in tried:
                misses += 1
            else:
                tried.add(tuple(plan.tolist()))
                plans.append(plan)
                misses = 0
        return np.array(plans).reshape(-1, len(span))

    def recommend(self, x: Floats, observed: Floats) -> Optimum:
        """Return the final model's optimum, not the luckiest row, which noise would flatter."""
        surrogate = self._fit(x, observed, _FINAL_STEPS)
        started = time.perf_counter()
        near = prove(surrogate, self._trusted(surrogate, with_best_row=True), _SECONDS)
        if near.point is None:
            return describe_proof(surrogate, near, None)
        # The trust box is the search's own affair, so the answer speaks of the whole region.
        anywhere = prove(surrogate, self.region, _SECONDS)
        gap = (near.cost - anywhere.bound) / surrogate.network.scale
        if anywhere.point is None or gap <= 2 * ABSOLUTE_GAP:
            anywhere = replace(anywhere, point=near.point, cost=near.cost)
        optimum = describe_proof(surrogate, anywhere, near.point)
        notices = warn_of_doubts(optimum, near, _SECONDS)
        if gap > _UNSETTLED:
            message = (
                "the model expects better somewhere farther from the best rows than it can be "
                "trusted. More evaluations may find a better plan."
            )
            notices.append(warn("search_unsettled", message))
        best, cost = None, self.target.to_cost(observed)
        if len(allowed := np.flatnonzero(self.region.contains(x))):
            row = allowed[cost[allowed].argmin()]
            best = observed_row(surrogate, x[row], cost[row], 1)
        seconds = time.perf_counter() - started
        return replace(optimum, best_observed=best, seconds=seconds, warnings=notices)

    def _radius(self, evaluated: int) -> float:
        return float(
            _FIRST_RADIUS * (_LAST_RADIUS / _FIRST_RADIUS) ** min(evaluated / self.budget, 1)
        )

    def _fit(self, x: Floats, observed: Floats, steps: int) -> Surrogate:
        order = np.lexsort((observed, *x.T))
        x, observed, columns = x[order], observed[order], self.region.columns
        cost = self.target.to_cost(observed)
        slips = find_slips(x, cost, np.full(len(x), np.median(cost)))
        samples = Samples.standardize(
            x,
            cost,
            np.ones(len(x)),
            whole=columns.whole,
            threshold=np.where(slips, HUBER_THRESHOLD, np.inf),
        )
        none, options = np.zeros(len(x), dtype=bool), FitOptions(seed=self.seed)
        with threadpool_limits(1):
            network, _ = fit_network("stiff", samples, samples.take(none), options, steps)
        return Surrogate(network, "stiff", columns, self.target, x, observed, none)

    def _trusted(self, surrogate: Surrogate, *, with_best_row: bool = False) -> Region:
        """Return the part of the region that is near the rows that the model likes best."""
        region, span = self.region, self.region.upper - self.region.lower
        ranked = surrogate.x[np.argsort(surrogate.network.evaluate(surrogate.x))]
        middle = ranked[: max(len(ranked) // 4, 1)].mean(axis=0)
        center = region.nearby(np.clip(middle, region.lower, region.upper), span)
        if center is None:
            return region
        reach = self._radius(len(ranked)) * span
        reach = np.where(region.columns.whole, np.ceil(reach), reach)
        best_row = ranked[region.contains(ranked)][: int(with_best_row)]
        corners = np.vstack([center - reach, center + reach, best_row])
        lower, upper = corners.min(axis=0), corners.max(axis=0)
        return replace(
            region, lower=np.maximum(region.lower, lower), upper=np.minimum(region.upper, upper)
        )


def search_region(bounds: Bounds, where: Where, continuous: str | Sequence[str | int]) -> Region:
    """Return the region of a search, whose columns are those that `bounds` names."""
    if not (isinstance(bounds, Mapping) and 1 <= len(bounds) <= MOST_COLUMNS):
        raise InputError(
            f"a search needs a bound for each of 1 to {MOST_COLUMNS} decisions, such as "
            + if_flags("--bound trucks=0:20.", otherwise='{"trucks": (0, 20)}.')
        )
    ends = np.array(
        [checked_bound(name, given) for name, given in bounds.items()], dtype=np.float64
    )
    names = tuple(map(str, bounds))
    for index in np.flatnonzero(~np.isfinite(ends).all(axis=1))[:1]:
        raise InputError(f'bound of "{names[index]}": a search needs both ends. Give LOW:HIGH.')
    whole = ~select_columns(continuous, names, option="continuous")
    return Region.parse(Columns(names, whole, ends[:, 0], ends[:, 1]), where, bounds)
