"""The checked answer in one context.

No row has just that context, so the check differs from the one in `checking/`. The plan must lie
as near to what is usual there as some row lay to what was usual in its own. It is weighed against
the best row of a like context, by the fits that each left a fold out. Its range comes from the
held-out errors of rows that were predicted to cost about as much.
"""

import time
from dataclasses import replace

import numpy as np
import scipy.special

from postprint.core.arrays import Floats
from ..checking.answer import Verdict, allowed_start
from ..checking.judge import Evidence
from ..checking.optimum import (
    Baseline,
    Optimum,
    describe_proof,
    from_start,
    name_ranges,
    observed_row,
    warn_of_doubts,
)
from ..checking.variants import warn_of_unsure_plans
from ..minimize.proof import Proof, keep_relations, prove
from ..minimize.region import Region
from ..surrogate import Surrogate
from .model import ContextModel

_LIKE_CONTEXTS, _LIKE_COSTS, _NEAREST_COSTS = 30, 60, 12  # rows
_TO_ADOPT = 0.9
_Z80 = 1.2816


class ContextJudge:
    """A model with context, and its rows but for slips."""

    def __init__(self, surrogate: Surrogate, model: ContextModel, evidence: Evidence) -> None:
        self._surrogate, self._model, kept = surrogate, model, ~evidence.slips
        self._x, features = surrogate.x[kept], model.features[kept]
        self._cost = surrogate.target.to_cost(surrogate.observed[kept])
        self._unseen = evidence.unseen[kept]
        # Contexts are alike if they do much the same to the cost.
        fit = model.fit
        self._effects = np.column_stack(
            [fit.shift / fit.network.spread, fit.level / fit.network.scale]
        )
        self._position = features @ self._effects
        unusual = self._x - features @ model.habit
        self._reach = np.array([unusual.min(axis=0), unusual.max(axis=0)])

    def answer(
        self, features: Floats, region: Region, time_limit: float, *, brief: bool = False
    ) -> Optimum:
        """Do as `find_optimum` does, in the context that has these features."""
        started = time.perf_counter()
        region, notices = keep_relations(region, self._surrogate.relations, time_limit)
        optimum, proof = self._checked(features, region, time_limit, brief=brief)
        if not brief:
            if proof.status == "infeasible":
                conflict, doubts = region.conflict(time_limit - (time.perf_counter() - started))
                optimum, notices = replace(optimum, conflict=conflict), notices + doubts
            notices += warn_of_doubts(optimum, proof, time_limit)
        return replace(optimum, warnings=notices)

    def answer_each(self, features: Floats, region: Region, time_limit: float) -> list[Optimum]:
        """Return a brief answer for each row of features. Equal contexts are solved once."""
        region, notices = keep_relations(region, self._surrogate.relations, time_limit)
        if region.is_empty():
            conflict, doubts = region.conflict(time_limit)
            failure = Optimum("infeasible", conflict=conflict, warnings=notices + doubts)
            return [failure] * len(features)
        distinct, places = np.unique(features, axis=0, return_inverse=True)
        found = [self._checked(row, region, time_limit, brief=True)[0] for row in distinct]
        answers = [found[place] for place in places.ravel()]
        notices += warn_of_unsure_plans(answers, time_limit)
        return [replace(answer, warnings=notices) for answer in answers]

    def _checked(
        self, features: Floats, region: Region, time_limit: float, *, brief: bool
    ) -> tuple[Optimum, Proof]:
        started = time.perf_counter()
        surrogate = replace(self._surrogate, network=self._model.fit.given(features))
        proof = near = prove(surrogate, region, time_limit)
        if proof.point is None:
            return describe_proof(surrogate, proof, None), proof
        tried = self._tried(features, region)
        if not tried.contains(proof.point[None])[0]:
            near = prove(surrogate, tried, time_limit / 4)
            near = proof if near.point is None else near  # the user's rules ask for something new
        assert near.point is not None
        point, today, row = near.point, allowed_start(region), self._best_like_row(features, region)
        rival = today if today is not None or row is None else row[0]

        plans = np.array([point, point if rival is None else rival])
        costs = surrogate.cost(plans)
        folds = np.array([fit.cost(plans, features) for fit in self._model.folds])
        verdict: Verdict = "try_first"
        chance, choice = None, 0
        if rival is not None:
            # Boosted trees that predict better show an error that all the folds share.
            variance = _jackknife(folds[:, 1] - folds[:, 0]) + 2 * self._model.misfit
            lead = (costs[1] - costs[0]) / np.sqrt(variance + (1e-6 * surrogate.network.scale) ** 2)
            chance = float(scipy.special.stdtr(len(folds) - 1, lead))
            doubted = self._model.misfit > np.mean((self._unseen - self._cost) ** 2) / 2
            if chance <= (_TO_ADOPT if doubted else 0.5):
                verdict = "keep_best_row" if today is None else "keep_current"
                chance, choice = None, 1
            elif chance >= _TO_ADOPT and not doubted:
                verdict = "adopt"

        optimum = describe_proof(surrogate, proof, plans[choice], with_hull=not brief)
        if near is not proof and near.status == "optimal" and (plans[choice] == point).all():
            box = name_ranges(tried, tried.lower, tried.upper)
            optimum = replace(optimum, status="optimal_nearby", region=box)
        offsets = self._offsets(costs[choice], _jackknife(folds[:, choice]))

        def in_target_units(cost: Floats) -> list[float]:
            return sorted(surrogate.with_usual_sign(surrogate.target.from_cost(cost)).tolist())

        def expected_of(other: float) -> float:
            """Correct another plan's cost by its own like rows, unless that upsets the order."""
            own = other + self._offsets(other, 0.0)[1]
            in_order = (own - costs[choice] - offsets[1]) * (other - costs[choice]) > 0
            return in_target_units(np.array([own if in_order else other + offsets[1]]))[0]

        low, expected, high = in_target_units(costs[choice] + offsets)
        optimum = replace(
            optimum,
            predicted=expected,
            verdict=verdict,
            expected=expected,
            interval=(low, high),
            chance=chance,
            best_observed=observed_row(surrogate, *row) if row else None,
            seconds=time.perf_counter() - started,
        )
        if rival is not None:
            usual, x = expected_of(costs[1]), region.columns.plan(rival)
            baseline = Baseline(x=x, expected=usual, measured=True, typical=None)
            optimum = replace(optimum, baseline=baseline)
        if region.start is not None:
            before = expected_of(surrogate.cost(region.start[None])[0])
            optimum = from_start(optimum, surrogate, region, before)
        if not brief:
            trials = self._trials(features, near.region, point, time_limit / 4)
            optimum = replace(optimum, trials=list(map(region.columns.plan, trials)))
        return optimum, proof

    def _tried(self, features: Floats, region: Region) -> Region:
        """Return the plans that stray from this context's habit no more than some row did."""
        low, high = self._reach + features @ self._model.habit
        whole = region.columns.whole
        low, high = np.where(whole, np.floor(low), low), np.where(whole, np.ceil(high), high)
        if region.start is not None:
            low, high = np.minimum(low, region.start), np.maximum(high, region.start)
        ends = np.clip([low, high], region.lower, region.upper)
        return replace(region, lower=ends[0], upper=ends[1])

    def _best_like_row(self, features: Floats, region: Region) -> tuple[Floats, float, int] | None:
        """Return the best allowed plan among the most like contexts, its mean cost and its rows."""
        distances = np.abs(self._position - features @ self._effects).sum(axis=1)
        count = min(_LIKE_CONTEXTS, len(distances) // 5)
        like = np.flatnonzero(distances <= np.partition(distances, count)[count] + 1e-9)
        if not len(like := like[region.contains(self._x[like])]):
            return None
        plans, plan, repeats = np.unique(self._x[like], False, True, True, axis=0)
        means = np.bincount(plan.ravel(), self._cost[like]) / repeats
        return plans[means.argmin()], float(means.min()), int(repeats[means.argmin()])

    def _offsets(self, cost: float, variance: float) -> Floats:
        """Return how far from a predicted cost its 10th percentile, mean and 90th lie."""
        like = np.argsort(np.abs(self._unseen - cost), kind="stable")[:_LIKE_COSTS]
        errors = (self._cost - self._unseen)[like]
        below, above = np.quantile(errors - errors.mean(), [0.1, 0.9])
        # A fit rounds off the bottom of a sharp bowl, which only the very nearest rows can show.
        drift, noise = errors[:_NEAREST_COSTS].mean() - errors.mean(), errors.var() / _NEAREST_COSTS
        drift *= 1 - noise / drift**2 if drift**2 > 4 * noise else 0.0
        doubt = _Z80 * np.sqrt(variance + drift**2)
        around = np.array([-np.hypot(below, doubt), 0, np.hypot(above, doubt)])
        return np.asarray(errors.mean() + drift + around)

    def _trials(self, features: Floats, region: Region, point: Floats, seconds: float) -> Floats:
        """Return the plan and the folds' best plans, which differ where the fit is unsure."""
        folds, plans = self._model.folds[:-1], [point]
        for fit in folds:
            surrogate = replace(self._surrogate, network=fit.given(features))
            found = prove(surrogate, region, seconds / len(folds)).point
            if found is not None and not any(np.allclose(found, plan, atol=0) for plan in plans):
                plans.append(found)
        return np.array(plans)


def _jackknife(values: Floats) -> float:
    """Return the variance of a figure, from its values with each fold left out."""
    return float((len(values) - 1) * np.var(values))
