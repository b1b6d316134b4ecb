"""The checked answer in one context.

No row has just that context, so the check differs from the one in `checking/`. The plan must lie
as near to what is usual there as some row lay to what was usual in its own. It is weighed against
the best row of a like context, by the fits that each left a fold out. Its range comes from the
held-out errors of rows that were predicted to cost about as much.

The folds share most of their mistakes, and with no repeated rows a mistake cannot be told from
luck. So a gain is sure only if it also exceeds those held-out errors.

The best plan for an average day is not the best on average over days. So where a cell is blank, the
plan is moved to where its mean cost is least, over the values that like rows had there.
"""

import time
from dataclasses import replace

import numpy as np
import scipy.special

from postprint.core.arrays import Floats, Integers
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
from ..minimize.descent import descend
from ..minimize.proof import Proof, keep_relations, prove
from ..minimize.region import Region
from ..surrogate import Surrogate
from .features import Occasion
from .model import ContextModel

_LIKE_CONTEXTS, _LIKE_COSTS, _NEAREST_COSTS = 30, 60, 12  # rows
_TO_ADOPT, _TO_LEAVE_TODAY = 0.9, 0.6
_Z80 = 1.2816
_STAND_INS = 60  # rows, alike in what is known, whose context fills a blank in turn
_NEARLY = 0.1  # the share of a feature's range by which a familiar context may leave it


class ContextJudge:
    """A model with context, and its rows but for slips."""

    def __init__(self, surrogate: Surrogate, model: ContextModel, evidence: Evidence) -> None:
        self._surrogate, self._model, kept = surrogate, model, ~evidence.slips
        self._x, features = surrogate.x[kept], model.features[kept]
        self._cost = surrogate.target.to_cost(surrogate.observed[kept])
        self._unseen = evidence.unseen[kept]
        # Contexts are alike if they do much the same to the cost.
        fit = model.fit
        network = fit.network
        sizes = [fit.level[:, None], fit.tilt * network.spread]
        self._effects = np.hstack([fit.shift / network.spread, np.hstack(sizes) / network.scale])
        self._position = features @ self._effects
        unusual = self._x - features @ model.habit
        simple = features[:, : len(model.encoder.center)]
        self._simple = simple[np.random.default_rng(0).permutation(len(simple))]
        margin = _NEARLY * np.ptp(simple, axis=0)
        self._familiar = simple.min(axis=0) - margin, simple.max(axis=0) + margin
        self._reach = np.array([unusual.min(axis=0), unusual.max(axis=0)])

    def answer(
        self, occasion: Occasion, region: Region, time_limit: float, *, brief: bool = False
    ) -> Optimum:
        """Do as `find_optimum` does, in one context."""
        started = time.perf_counter()
        region, notices = keep_relations(region, self._surrogate.relations, time_limit)
        optimum, proof = self._checked(occasion, region, time_limit, brief=brief)
        if not brief:
            if proof.status == "infeasible":
                conflict, doubts = region.conflict(time_limit - (time.perf_counter() - started))
                optimum, notices = replace(optimum, conflict=conflict), notices + doubts
            notices += warn_of_doubts(optimum, proof, time_limit)
        return replace(optimum, warnings=notices)

    def answer_each(
        self, occasions: list[Occasion], region: Region, time_limit: float
    ) -> list[Optimum]:
        """Return a brief answer for each context. Equal ones are solved once."""
        region, notices = keep_relations(region, self._surrogate.relations, time_limit)
        if region.is_empty():
            conflict, doubts = region.conflict(time_limit)
            failure = Optimum("infeasible", conflict=conflict, warnings=notices + doubts)
            return [failure] * len(occasions)
        keys = [(one.features.tobytes(), one.is_outside) for one in occasions]
        found = {
            key: self._checked(occasion, region, time_limit, brief=True)[0]
            for key, occasion in dict(zip(keys, occasions, strict=True)).items()
        }
        answers = [found[key] for key in keys]
        notices += warn_of_unsure_plans(answers, time_limit)
        return [replace(answer, warnings=notices) for answer in answers]

    def _checked(
        self, occasion: Occasion, region: Region, time_limit: float, *, brief: bool
    ) -> tuple[Optimum, Proof]:
        started = time.perf_counter()
        features = self._model.average(occasion)
        surrogate = replace(self._surrogate, network=self._model.fit.given(features))
        proof = near = prove(surrogate, region, time_limit)
        if proof.point is None:
            return describe_proof(surrogate, proof, None), proof
        tried = self.tried(features, region)
        if not tried.contains(proof.point[None])[0]:
            near = prove(surrogate, tried, time_limit / 4)
            near = proof if near.point is None else near  # the user's rules ask for something new
        assert near.point is not None
        point, today, row = near.point, allowed_start(region), self._best_like_row(features, region)
        if np.isnan(occasion.features).any():
            point = descend(lambda x: self._costs(x, occasion).mean(axis=1), point, near.region)
        rival = today if today is not None or row is None else row[0]

        plans = np.array([point, point if rival is None else rival])
        possible = self._costs(plans, occasion)
        costs = possible.mean(axis=1)
        folds = np.array([fit.cost(plans, features) for fit in self._model.folds])
        folds += surrogate.parts.tabled(plans)
        verdict: Verdict = "try_first"
        chance, choice = None, 0
        if rival is not None:
            # Boosted trees that predict better show an error that all the folds share.
            variance = _jackknife(folds[:, 1] - folds[:, 0]) + 2 * self._model.misfit
            flattery, squares = self._local_errors(plans, features)
            variance += max(squares, float(np.mean(self.errors(costs[0]) ** 2)))
            gain = costs[1] - costs[0] - flattery
            lead = gain / np.sqrt(variance + (1e-6 * surrogate.network.scale) ** 2)
            chance = float(scipy.special.stdtr(len(folds) - 1, lead))
            doubted = self._model.misfit > np.mean((self._unseen - self._cost) ** 2) / 2
            if doubted or today is not None:
                stays = chance <= (_TO_ADOPT if doubted else _TO_LEAVE_TODAY)
            else:  # the best row owes much to luck, so doubt alone is no reason to keep it
                stays = costs[0] >= costs[1]
            if stays:
                verdict = "keep_best_row" if today is None else "keep_current"
                chance, choice = None, 1
            elif doubted or chance <= 0.5 or not self.is_tested(plans, occasion):
                chance = None
            elif chance >= _TO_ADOPT:
                verdict = "adopt"

        optimum = describe_proof(surrogate, proof, plans[choice], with_hull=not brief)
        if near is not proof and near.status == "optimal" and (plans[choice] == near.point).all():
            box = name_ranges(tried, tried.lower, tried.upper)
            optimum = replace(optimum, status="optimal_nearby", region=box)
        offsets = self._offsets(
            costs[choice], _jackknife(folds[:, choice]) + possible[choice].var()
        )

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
            before = expected_of(self._costs(region.start[None], occasion).mean())
            optimum = from_start(optimum, surrogate, region, before)
        if not brief:
            trials = self._trials(features, near.region, point, time_limit / 4)
            optimum = replace(optimum, trials=list(map(region.columns.plan, trials)))
        return optimum, proof

    def _costs(self, plans: Floats, occasion: Occasion) -> Floats:
        """Return a row of costs for each plan: one, or one for each way to fill the blanks."""
        filled = occasion.features[None]
        if (blank := np.isnan(occasion.features)).any():
            effects = np.abs(self._effects[: len(blank)]).sum(axis=1)
            distances = np.nan_to_num(np.abs(self._simple - filled)) @ effects
            like = np.argsort(distances, kind="stable")[:_STAND_INS]
            filled = np.where(blank, self._simple[like], filled)
        contexts = np.tile(self._model.encoder.with_products(filled), (len(plans), 1))
        costs = self._model.fit.cost(np.repeat(plans, len(filled), axis=0), contexts)
        return costs.reshape(len(plans), -1) + self._surrogate.parts.tabled(plans)[:, None]

    def is_tested(self, plans: Floats, occasion: Occasion) -> bool:
        """Return whether the table has rows like this context, and like the plan and its rival."""
        least, most = self._familiar
        low, high = self._usual(self._model.average(occasion))
        return bool(
            not occasion.is_outside
            and ((least <= occasion.features) & (occasion.features <= most)).all()
            and ((low <= plans[0]) & (plans[0] <= high)).all()
            and self._surrogate.columns.spans(plans)
        )

    def _usual(self, features: Floats) -> tuple[Floats, Floats]:
        """Return the box of plans that stray from this context's habit no more than a row did."""
        low, high = self._reach + features @ self._model.habit
        whole = self._surrogate.columns.whole
        return np.where(whole, np.floor(low), low), np.where(whole, np.ceil(high), high)

    def tried(self, features: Floats, region: Region) -> Region:
        """Return the part of a region that is nearest to the usual plans."""
        low, high = self._usual(features)
        if region.start is not None:
            low, high = np.minimum(low, region.start), np.maximum(high, region.start)
        ends = np.clip([low, high], region.lower, region.upper)
        return replace(region, lower=ends[0], upper=ends[1])

    def like_rows(self, features: Floats) -> Integers:
        """Return the rows whose contexts are most like this one, counted without the slips."""
        distances = np.abs(self._position - features @ self._effects).sum(axis=1)
        count = min(_LIKE_CONTEXTS, len(distances) // 5)
        return np.flatnonzero(distances <= np.partition(distances, count)[count] + 1e-9)

    def _local_errors(self, plans: Floats, features: Floats) -> tuple[float, float]:
        """Return by how much like contexts show a gain to be overstated, and their squared error.

        Where a context reshapes the cost in a way that the model cannot follow, the held-out errors
        there rise on the way from the rival to the plan.
        """
        like, spread = self.like_rows(features), self._model.fit.network.spread
        errors, step = (self._cost - self._unseen)[like], (plans[0] - plans[1]) / spread
        along = (self._x[like] - self._x[like].mean(axis=0)) / spread @ step
        if not along.any():
            return 0.0, float(np.mean(errors**2))
        rise = (step @ step) * (along @ errors) / (along @ along)
        doubt = (step @ step) ** 2 * errors.var() / (along @ along)
        flattery = max(rise, 0.0) if rise**2 > 4 * doubt else 0.0
        return float(flattery), float(np.mean(errors**2) + doubt)

    def _best_like_row(self, features: Floats, region: Region) -> tuple[Floats, float, int] | None:
        """Return the best allowed plan among the most like contexts, its mean cost and its rows."""
        like = self.like_rows(features)
        if not len(like := like[region.contains(self._x[like])]):
            return None
        plans, plan, repeats = np.unique(self._x[like], False, True, True, axis=0)
        means = np.bincount(plan.ravel(), self._cost[like]) / repeats
        return plans[means.argmin()], float(means.min()), int(repeats[means.argmin()])

    def errors(self, cost: float) -> Floats:
        """Return the held-out errors of rows predicted to cost about this, the nearest first."""
        like = np.argsort(np.abs(self._unseen - cost), kind="stable")[:_LIKE_COSTS]
        return np.asarray((self._cost - self._unseen)[like])

    def _offsets(self, cost: float, variance: float) -> Floats:
        """Return how far from a predicted cost its 10th percentile, mean and 90th lie."""
        errors = self.errors(cost)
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
