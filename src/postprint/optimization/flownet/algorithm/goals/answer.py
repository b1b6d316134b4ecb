"""The checked answer when costs are known, or targets are limited.

A solver is drawn to where a model is too hopeful, so each limit first gets a margin from the
held-out errors. The rows near the proven plan are then asked whether it keeps the limits. If they
doubt it, the margin grows and the proof is done again. Last, the plan is weighed against today's,
or against the best row that keeps all rules.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from postprint.core.arrays import Floats
from ..checking.answer import Verdict, allowed_start
from ..checking.design import is_far_out
from ..checking.neighbors import TRIALS
from ..checking.optimum import (
    Baseline,
    LimitOutlook,
    ModelOptimum,
    ObservedRow,
    Optimum,
    Plan,
    from_start,
    name_ranges,
    warn_of_doubts,
)
from ..minimize.hull import hull_distance
from ..minimize.proof import Proof, keep_relations
from ..minimize.region import Region
from ..objective import Limit, Objective
from ..surrogate import Target
from .forecast import SCENARIOS, Forecast
from .program import Goal

_TO_KEEP, _TO_ADOPT = 0.8, 0.9  # chances
_MOST_TIGHTENINGS = 6
_RIVALS = 40
_NOTABLE = 0.02  # a share of the objective
_REPEATED_TRIALS = 2
_TRIAL_MARGINS = 0.5, 0.0, -0.5, -1.0  # as shares of the margins


@dataclass(frozen=True, eq=False)
class _Outlook:
    """Scenarios for some plans: each target's costs, the objective, and all limits kept."""

    costs: dict[str, Floats]
    values: Floats
    kept: Floats


class GoalJudge:
    """An objective, and a forecast for each target."""

    def __init__(self, objective: Objective, forecasts: Mapping[str, Forecast]) -> None:
        self._objective, self._forecasts = objective, forecasts
        self.goal = Goal(objective, {name: one.surrogate for name, one in forecasts.items()})
        self._first = next(iter(forecasts.values())).surrogate

    def with_margins(self, region: Region, share: float = 1.0) -> Region:
        """Return a region whose limits are tighter by their margins, or a share of those."""
        limits = []
        for limit in region.limits:
            margin = share * self._forecasts[limit.target].margin(limit.most)
            gap = self._in_target_units(limit, limit.most - margin)
            text = f"{limit.text} (with a margin of {gap:.3g} for the model's held-out error)"
            limits.append(Limit(text, limit.target, limit.most - margin))
        return replace(self._walled(region), limits=tuple(limits))

    def answer(self, region: Region, time_limit: float, *, brief: bool = False) -> Optimum:
        """Do as `find_optimum` does."""
        started = time.perf_counter()
        region, notices = keep_relations(region, self._first.relations, time_limit)
        first = self.goal.prove(self.with_margins(region), time_limit)
        proof = self._borne_out(first, region, started + time_limit)
        optimum = self._weighed(proof, first, region, brief=brief)
        seconds = time.perf_counter() - started
        if not brief:
            if optimum.status == "infeasible":
                conflict, doubts = proof.region.conflict(
                    time_limit - seconds, self.goal.look_for_a_point
                )
                conflict = list(dict.fromkeys(conflict))  # all walls have one text
                optimum, notices = replace(optimum, conflict=conflict), notices + doubts
            elif optimum.x is not None:
                optimum = replace(optimum, trials=self._trials(optimum, first, region, time_limit))
            notices += warn_of_doubts(optimum, first, time_limit)
        return replace(optimum, seconds=seconds, warnings=notices, objective=self._objective.text)

    def _walled(self, region: Region) -> Region:
        walls = [wall for one in self._forecasts.values() for wall in one.walls]
        return replace(region, constraints=(*region.constraints, *walls))

    def _involved(self, region: Region) -> dict[str, Forecast]:
        names = {*self._objective.weights, *(limit.target for limit in region.limits)}
        return {name: one for name, one in self._forecasts.items() if name in names}

    def _outlook(self, plans: Floats, region: Region) -> _Outlook:
        rng, kept = np.random.default_rng(0), np.ones((SCENARIOS, len(plans)))
        costs = {name: one.scenarios(plans, rng) for name, one in self._involved(region).items()}
        for limit in region.limits:
            means, bounds = self._forecasts[limit.target].repeated(plans)
            is_shown = bounds <= limit.most
            costs[limit.target][:, is_shown] = means[is_shown]
            for wall in self._forecasts[limit.target].walls:
                kept *= wall.total(plans) <= wall.high + 1e-9 * (1 + abs(wall.high))
            kept *= costs[limit.target] <= limit.most
            kept *= ~(self._forecasts[limit.target].measured(plans) > limit.most)
        return _Outlook(costs, np.broadcast_to(self.goal.value(plans, costs), kept.shape), kept)

    def _borne_out(self, proof: Proof, region: Region, deadline: float) -> Proof:
        """Narrow the region, until the rows agree that its best plan keeps the limits."""

        def prove(narrower: Region) -> Proof:
            return self.goal.prove(narrower, max(deadline - time.perf_counter(), 0.05))

        tried = proof.region
        for forecast in self._involved(region).values():
            tried = forecast.tried(tried)
        if proof.point is not None and not tried.contains(proof.point[None])[0]:
            near = prove(tried)
            proof = proof if near.point is None else near  # the rules ask for something new
        for attempt in range(_MOST_TIGHTENINGS + 1):
            if proof.point is None or not region.limits:
                return proof
            plans = proof.point[None]
            outlook, limits = self._outlook(plans, region), []
            if outlook.kept.mean() >= _TO_KEEP:
                return proof
            needed = _TO_KEEP ** (1 / len(region.limits))
            for limit, held in zip(region.limits, proof.region.limits, strict=True):
                forecast = self._forecasts[limit.target]
                feared = np.quantile(outlook.costs[limit.target], needed)
                excess = float(np.fmax(feared, forecast.measured(plans)[0])) - limit.most
                if excess > 0:
                    # A small step finds the next plan, and later ones make sure of an end.
                    room = limit.most - held.most + excess
                    step = max(min(excess, room / 2), 0.05 * room) * 2.0 ** (attempt - 2)
                    most = float(forecast.surrogate.cost(plans)[0]) - step
                    held = replace(held, most=most, text=f"{limit.text} (as the rows bear it out)")
                limits.append(held)
            tighter = replace(proof.region, limits=tuple(limits))
            proof = prove(tighter) if attempt < _MOST_TIGHTENINGS else Proof("infeasible", tighter)
        return proof

    def _rivals(self, region: Region) -> tuple[Floats, Floats]:
        """Return the best allowed rows that keep the limits, and the safest that was measured to.

        The cheapest row that passed is likely to have been lucky. So its measurement and its
        prediction must, on average, keep the margin too, and the prediction alone half of it. Or
        else repeated measurements must show that it was no luck.
        """
        like = np.all([one.like_rows() for one in self._forecasts.values()], axis=0)
        rows = np.unique(self._first.x[like & region.contains(self._first.x)], axis=0)
        excess, is_measured = np.full(len(rows), -np.inf), np.ones(len(rows), dtype=bool)
        for limit, held in zip(region.limits, self.with_margins(region).limits, strict=True):
            forecast = self._forecasts[limit.target]
            model, measured = forecast.surrogate, forecast.measured(rows)
            predicted = model.cost(rows)
            both = np.nanmean([measured, predicted], axis=0)
            over = np.maximum(both - held.most, predicted - (held.most + limit.most) / 2)
            over[measured > limit.most] = np.inf
            is_shown = forecast.repeated(rows)[1] <= limit.most
            over[is_shown] = np.minimum(over[is_shown], 0)
            excess = np.maximum(
                excess, over / model.validation_rmse if model.validation_rmse else over
            )
            is_plausible = ~np.isnan(measured) | (predicted <= limit.most)
            is_measured &= (forecast.observed(rows) <= limit.most) & is_plausible
        safest, rows = rows[is_measured][np.argsort(excess[is_measured])[:1]], rows[excess <= 0]
        return rows[np.argsort(self._measured_value(rows), kind="stable")[:_RIVALS]], safest

    def _unconfirmed(self, optimum: Optimum, region: Region) -> Floats:
        """Return the rows that passed and beat the plan, but may have been lucky. Best first."""
        rows = np.unique(self._first.x[region.contains(self._first.x)], axis=0)
        for limit in region.limits:
            rows = rows[self._forecasts[limit.target].observed(rows) <= limit.most]
        if not (region.limits and len(rows)) or optimum.expected is None:
            return rows[:0]
        values = self._measured_value(rows)
        worth_it = self._objective.sign * optimum.expected - _NOTABLE * abs(optimum.expected)
        return rows[np.argsort(values, kind="stable")[: np.sum(values < worth_it)]]

    def _measured_value(self, rows: Floats) -> Floats:
        costs = {}
        for name in self._objective.weights:
            measured = self._forecasts[name].measured(rows)
            costs[name] = np.where(np.isnan(measured), self.goal.models[name].cost(rows), measured)
        return self.goal.value(rows, costs)

    def _weighed(self, proof: Proof, first: Proof, region: Region, *, brief: bool) -> Optimum:
        """Choose among the proven plan, the best row and today's plan, and describe the choice."""
        (rows, safest), none = self._rivals(region), np.empty((0, len(region.lower)))
        proven, start = (none if x is None else x[None] for x in (proof.point, region.start))
        if not (len(proven) or len(rows)):
            proven = safest  # a row that passed is worth a second try
        if proof.status == "unbounded" or not len(plans := np.vstack([proven, rows, start])):
            return Optimum(proof.status, search_nodes=proof.nodes)
        outlook = self._outlook(plans, region)
        means, is_safe = outlook.values.mean(axis=0), outlook.kept.mean(axis=0) >= _TO_KEEP
        safe_rows = len(proven) + np.flatnonzero(is_safe[len(proven) : len(proven) + len(rows)])
        row = int(safe_rows[means[safe_rows].argmin()]) if len(safe_rows) else None
        today = len(plans) - 1 if allowed_start(region) is not None and is_safe[-1] else None
        options = [x for x in (today, row, 0 if len(proven) else None) if x is not None]
        if not options:
            return Optimum(proof.status, search_nodes=proof.nodes)
        choice = min(options, key=lambda place: float(f"{means[place]:.12g}"))
        rival = row if today is None else today

        verdict: Verdict = "try_first"
        chance = None
        if rival is not None and np.array_equal(plans[choice], plans[rival]):
            choice, verdict = rival, "keep_best_row" if today is None else "keep_current"
        elif rival is not None:
            wins = outlook.values[:, choice] < outlook.values[:, rival]
            chance = float(np.mean(wins * outlook.kept[:, choice]))
            pair = plans[[choice, rival]]
            is_tested = all(one.is_tested(pair) for one in self._involved(region).values())
            if not is_tested or is_far_out(plans[choice], self._first.x):
                chance = None
            elif chance >= _TO_ADOPT:
                verdict = "adopt"

        columns, sign, point = region.columns, self._objective.sign, plans[choice]
        low, high = np.quantile(sign * outlook.values[:, choice], [0.1, 0.9]).tolist()
        expected = [sign * float(f"{mean:.12g}") for mean in means]
        optimum = replace(
            self._proven(point, proof, first, region),
            predicted=expected[choice],
            verdict=verdict,
            expected=expected[choice],
            interval=(low, high) if self._objective.weights else (expected[choice],) * 2,
            chance=chance,
            hull_distance=None if brief else hull_distance(point, self._first.x),
            limits=[
                self._describe_limit(limit, held, outlook.costs[limit.target][:, choice])
                for limit, held in zip(region.limits, proof.region.limits, strict=True)
            ],
        )
        if row is not None:
            x, best = columns.plan(plans[row]), plans[[row]]
            observed, predicted = (
                sign * f(best)[0] for f in (self._measured_value, self.goal.value)
            )
            count = int((self._first.x == best).all(axis=1).sum())
            optimum = replace(
                optimum,
                baseline=Baseline(x=x, expected=expected[row], measured=True, typical=None),
                best_observed=ObservedRow(x=x, observed=observed, predicted=predicted, rows=count),
            )
        if region.start is None:
            return optimum
        aimed = replace(self._first, target=Target(self._objective.text, maximize=sign < 0))
        return from_start(optimum, aimed, region, expected[-1], allowed=today is not None)

    def _proven(self, point: Floats, proof: Proof, first: Proof, region: Region) -> Optimum:
        """Return what the proofs say of a plan. `first` is the one under the margins alone."""
        columns, sign, near = region.columns, self._objective.sign, proof.region
        optimum = Optimum(
            "feasible",
            x=columns.plan(point),
            bounds=name_ranges(region, region.lower, region.upper),
            search_nodes=first.nodes,
            binding=region.binding(point),
            outside_range=columns.named((point < columns.low) | (point > columns.high)),
        )
        if first.point is None:
            return optimum
        best = ModelOptimum(x=columns.plan(first.point), predicted=sign * first.cost)
        optimum = replace(optimum, model_optimum=best)
        if proof.point is None or not np.array_equal(point, proof.point):
            return optimum
        if proof.status != "optimal":
            return replace(optimum, status=proof.status)
        box = name_ranges(near, near.lower, near.upper)
        return replace(
            optimum,
            status="optimal" if box == optimum.bounds else "optimal_nearby",
            region=box,
            bound=sign * proof.bound,
            gap=proof.cost - proof.bound,
            relaxation_gap=proof.cost - proof.relaxed,
        )

    def _describe_limit(self, limit: Limit, held: Limit, costs: Floats) -> LimitOutlook:
        model = self.goal.models[limit.target]
        values = model.with_usual_sign(model.target.from_cost(costs))
        low, middle, high = np.quantile(values, [0.1, 0.5, 0.9]).tolist()
        return LimitOutlook(
            rule=limit.text,
            target=limit.target,
            expected=middle,
            interval=(low, high),
            margin=self._in_target_units(limit, held.most),
            ceiling=self._forecasts[limit.target].ceiling,
            chance=float(np.mean(costs <= limit.most)),
        )

    def _in_target_units(self, limit: Limit, most: float) -> float:
        """Return how far inside a limit a cost is."""
        target = self.goal.models[limit.target].target
        return abs(float(target.from_cost(limit.most) - target.from_cost(most)))

    def _trials(self, optimum: Optimum, first: Proof, region: Region, seconds: float) -> list[Plan]:
        """Return the plan, better rows to measure again, and what smaller margins would allow."""
        shares = _TRIAL_MARGINS if region.limits else ()
        found = [self.goal.prove(self.with_margins(region, x), seconds / 8).point for x in shares]

        def untried(*points: Floats | None) -> list[Floats]:
            return [x for x in points if x is not None and not (self._first.x == x).all(1).any()]

        points = [
            *untried(region.columns.point(optimum.x or {})),
            *self._unconfirmed(optimum, region)[:_REPEATED_TRIALS],
            *untried(first.point, *found),
        ]
        distinct = {point.tobytes(): region.columns.plan(point) for point in points}
        return list(distinct.values())[:TRIALS]
