"""What one target's model and rows say of a plan, with or without a context."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.stats

from postprint.core.arrays import Floats, Mask
from ..constraints import Constraint
from ..context.features import Occasion
from ..fitting import Fit
from ..minimize.region import Region
from ..survey.scales import CostScale
from .ceiling import Ceiling

SCENARIOS = 2_000
_KEPT = 0.95  # the share of like rows whose error the margin covers
_LIKE_SHARE, _LIKE_ROWS = 0.15, 30


def find_margin(cost: Floats, unseen: Floats, most: float, *, noisy: bool) -> float:
    """Return how far under a limit a prediction must be, for 95% of like rows to have kept it.

    Like rows are those that were predicted, while held out (`unseen`), to cost about as much.
    Errors can grow faster than the limit, but what is safe for a tighter limit is safe for this.
    """
    scale = (CostScale.linear if noisy else CostScale.by_rank)(cost)
    errors = scale.score(cost) - scale.score(unseen)
    ranks, width = scipy.stats.rankdata(unseen), max(_LIKE_SHARE * len(unseen), _LIKE_ROWS)

    def safe_under(limit: float) -> float:
        weights = np.exp(-(((ranks - np.sum(unseen < limit)) / width) ** 2))
        error = np.quantile(errors, _KEPT, weights=weights, method="inverted_cdf")
        return float(scale.cost(scale.score(np.array(limit)) - error))

    tighter = np.quantile(unseen, np.linspace(0.05, 0.95, 10))
    return max(most - max(map(safe_under, [most, *tighter[tighter < most]])), 0.0)


class Forecast:
    """One target on one occasion, where its cost may be at `most` so much.

    Attributes:
        surrogate: Its model there.
        ceiling: The target at its plateau, if the model is one of the other rows.
        walls: Rules that then keep a plan off the plateau.
    """

    def __init__(self, fit: Fit, occasion: Occasion | None, most: float = np.inf) -> None:
        self.ceiling: float | None = None
        self.walls: tuple[Constraint, ...] = ()
        self._features = fit.context.average(occasion) if fit.context and occasion else np.empty(0)
        if most < np.inf and most < (ceiling := Ceiling.of(fit)).cost:
            fit, self.walls = ceiling.beneath, ceiling.walls(self._features)
            self.ceiling = float(fit.surrogate.target.from_cost(ceiling.cost))
        self._fit, self._occasion, self.surrogate = fit, occasion, fit.surrogate
        if fit.context and occasion:
            self.surrogate = replace(fit.surrogate, network=fit.context.fit.given(self._features))
        self._sound = sound = ~fit.evidence.slips
        self._cost = fit.surrogate.target.to_cost(fit.surrogate.observed[sound])
        self._unseen = fit.evidence.unseen[sound]

    def margin(self, most: float) -> float:
        """Return `find_margin` for this target's cost."""
        return find_margin(self._cost, self._unseen, most, noisy=self._fit.evidence.noisy)

    def scenarios(self, plans: Floats, rng: np.random.Generator) -> Floats:
        """Return draws of the plans' true costs, shape `(SCENARIOS, plans)`.

        With a context they are the occasion's own results, and otherwise means.
        """
        if self._occasion:
            errors = self._fit.context_judge.errors
            costs = self.surrogate.cost(plans)
            return np.array([cost + rng.choice(errors(cost), SCENARIOS) for cost in costs]).T
        judge = self._fit.judge
        beliefs = judge.near(plans[0], np.zeros(len(judge.plans), dtype=bool))
        mean, covariance = beliefs.joint(plans)
        sizes, axes = np.linalg.eigh(covariance)
        root = (axes * np.sqrt(np.maximum(sizes, 0))) @ axes.T
        noise = rng.normal(size=(SCENARIOS // 2, len(plans))) @ root
        return judge.scale.cost(mean + np.vstack([noise, -noise]))

    def like_rows(self) -> Mask:
        """Mark the table's rows that speak for this occasion: without a context, all sound ones."""
        if not self._occasion:
            return self._sound
        marked = np.zeros(len(self._sound), dtype=bool)
        marked[np.flatnonzero(self._sound)[self._fit.context_judge.like_rows(self._features)]] = (
            True
        )
        return marked

    def measured(self, plans: Floats) -> Floats:
        """Return each plan's mean cost in the table; NaN if it has none, or only a noisy one."""
        return np.full(len(plans), np.nan) if self._fit.evidence.noisy else self.observed(plans)

    def observed(self, plans: Floats) -> Floats:
        """Return each plan's mean cost in the table, however noisy; NaN if it has none here."""
        if self._occasion:
            return np.full(len(plans), np.nan)
        found = self._fit.judge.find(plans)
        return np.where(found >= 0, self._fit.judge.cost[found], np.nan)

    def repeated(self, plans: Floats) -> tuple[Floats, Floats]:
        """Return each plan's mean cost and an upper bound on it, from its own rows alone.

        Both are NaN without two such rows. The bounds of all repeated plans hold together, since
        the luckiest of them would be chosen.
        """
        means, bounds = np.full((2, len(plans)), np.nan)
        for place, plan in enumerate(plans + 0.0):
            if (costs := self._repeats.get(plan.tobytes())) is not None:
                errors = scipy.stats.t.isf((1 - _KEPT) / len(self._repeats), len(costs) - 1)
                means[place] = costs.mean()
                bounds[place] = costs.mean() + errors * costs.std(ddof=1) / np.sqrt(len(costs))
        return means, bounds

    @cached_property
    def _repeats(self) -> dict[bytes, Floats]:
        if self._occasion:  # other occasions' results say little of this one
            return {}
        model, costs = self._fit.surrogate, defaultdict(list)
        for row, cost in zip(model.x + 0.0, model.target.to_cost(model.observed), strict=True):
            costs[row.tobytes()].append(cost)
        return {row: np.array(found) for row, found in costs.items() if len(found) > 1}

    def tried(self, region: Region) -> Region:
        """Return the part of a region that is near what was tried on like occasions."""
        return self._fit.context_judge.tried(self._features, region) if self._occasion else region

    def is_tested(self, plans: Floats) -> bool:
        """Return whether the table reaches as far as these plans, and this occasion."""
        if self._occasion:
            return self._fit.context_judge.is_tested(plans, self._occasion)
        return self.surrogate.columns.spans(plans)
