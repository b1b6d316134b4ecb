"""The result of `minimize`: the checked answer, in the user's own terms."""

import time
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import Notice, listing, warn
from ..minimize.hull import hull_distance
from ..minimize.proof import Proof, keep_relations, prove
from ..minimize.region import Region
from ..standardized import MOST_DENSE_COLUMNS
from ..surrogate import Surrogate
from .answer import Bet, Verdict, allowed_start, place_bet
from .judge import Judge
from .sensitivity import RuleCost, find_leeway, price_rules

Plan = dict[str, Any]  # numbers, and for a category its text
Ranges = dict[str, tuple[float, float]]
Status = Literal[
    "optimal", "near_optimal", "optimal_nearby", "feasible", "time_limit", "infeasible", "unbounded"
]


class ObservedRow(TypedDict):
    """A plan in the table, the mean target of its `rows`, and the model's prediction for it."""

    x: Plan
    observed: float
    predicted: float | None
    rows: int


class Baseline(TypedDict):
    """What would be done without a model, its expected target, and the median allowed row's.

    It is the best allowed row. If the table's best row, moved as little as the rules need, is a
    harder plan to beat, it is that instead, and not `measured`. If today's plan is given and
    allowed, it is always that.
    """

    x: Plan
    expected: float
    measured: bool
    typical: float | None


class ModelOptimum(TypedDict):
    """The allowed decision with the best prediction, and that prediction."""

    x: Plan
    predicted: float | None


class Start(TypedDict):
    """Today's plan, its expected target, and whether it meets the rules."""

    x: Plan
    expected: float
    allowed: bool


class LimitOutlook(TypedDict):
    """How a plan stands to a learned limit.

    `expected` and its 80% `interval` concern the target, and `chance` is that of keeping the rule.
    The model's prediction was held inside the limit by `margin`. If the target has a `ceiling`,
    such as a timeout, the model is one of the other rows.
    """

    rule: str
    target: str
    expected: float
    interval: tuple[float, float]
    margin: float
    ceiling: float | None
    chance: float


class Variant(TypedDict):
    """The answer to a variant of the question, with fields as in `Optimum`.

    `value` is what was varied: the limit on change, the swept number, or the plan's rank.
    """

    value: float
    status: Status
    x: Plan | None
    verdict: Verdict | None
    expected: float | None
    interval: tuple[float, float] | None
    change: float | None
    gain: float | None
    model_optimum: ModelOptimum | None
    limits: list[LimitOutlook]


@dataclass(frozen=True)
class Optimum:
    """The plan to act on, and how far it can be trusted. Figures are in the target's units.

    A figure of the model's is `None` if it has a sign that no row has. A search proves
    nothing: its `status` is `feasible`, and it has no `bound`, `gap` or `verdict`. Its `interval`
    is a single value if it found no noise.

    Attributes:
        status: What was proven of `x`. `optimal`: it is the model's best allowed decision.
            `near_optimal`: it is within `gap` of that, under a tenth of the model's own error.
            `optimal_nearby`: it is the best within `region`, around the best rows. `feasible`: it
            is allowed. `time_limit`: the proof ran out of time. With `infeasible` and `unbounded`
            there is no `x`.
        x: The best bet with no further measurement, by column name; `None` if there is none.
        predicted: The model's value there, if `x` is proven and that value lies in `interval`.
            Otherwise, and for very noisy rows, it is `expected`.
        verdict: `adopt`: `x` beats the best allowed row with a `chance` of at least 0.9.
            `try_first`: it probably does. `keep_best_row`: nothing is likely enough to, and `x`
            is that row. If `start` is allowed, it takes that row's place in the comparison, and
            `keep_current` means that `x` is today's plan.
        expected: The true target at `x`, estimated from the model and the rows together.
        interval: An 80% range for it.
        baseline: The plan that savings are counted from.
        chance: The probability that `x` is truly better than the best allowed row, or with none
            than the baseline. `None` if it is that plan, or if the table cannot tell: in the
            `given` context, or far past every row in over 12 columns.
        trials: Untried, allowed plans that are most worth measuring next: up to five, or with over
            24 decisions about four for each.
        rule_costs: For each binding rule of yours, what loosening or dropping it would gain.
        leeway: The range over which each decision can move, for under 1% of `expected`.
        model_optimum: The model's own best decision, unchecked. Exports have the same.
        bounds: Each decision's allowed range.
        region: Each decision's range in the proof of `x`; `None` if it has no proof.
        bound: No allowed decision is predicted to be better than this.
        gap: The distance from the model's value at `x` to `bound`.
        relaxation_gap: How much better fractional decisions could do; 0 in the M-convex case.
        search_nodes: The linear programs that the proof took.
        seconds: The time that it took.
        validation_rmse: The model's error on held-out rows; of the logarithm with `log_target`.
        best_observed: The best allowed plan in the table, or `None` if no row is allowed.
        binding: The constraints and bounds that hold with equality at `x`.
        conflict: If infeasible, rules that cannot all hold, none of which can be spared.
        outside_range: The columns in which `x` leaves the training range.
        hull_distance: The L1 distance from `x` to the training rows' hull, in standard deviations.
        warnings: The warnings that were issued.
        start: Today's plan, if it was given.
        change: The summed absolute change from it to `x`.
        gain: How much better `x` is expected to be than it.
        gains: The answer under rising limits on that change. The last has no limit.
        top: If several plans were asked for: `x`, then each best plan far enough from those before.
        sweep: The answer for each value of the swept number.
        swept_rule: The rule that holds it, with `?` in its place.
        given: The context, as it was given. With one, `interval` is for that occasion's own result,
            `best_observed` is the best row of a like context, and there is no `leeway` or
            `rule_costs`.
        objective: What was minimized, if `objective` was given or a rule limits a target. The
            figures above then concern it. Unless it is one target with no limits, `chance` also
            covers keeping the limits, and there is no `leeway` or `rule_costs`.
        limits: How `x` stands to each rule on a target.
    """

    status: Status
    x: Plan | None = None
    predicted: float | None = None
    verdict: Verdict | None = None
    expected: float | None = None
    interval: tuple[float, float] | None = None
    baseline: Baseline | None = None
    chance: float | None = None
    trials: list[Plan] = field(default_factory=list)
    rule_costs: list[RuleCost] = field(default_factory=list)
    leeway: Ranges = field(default_factory=dict)
    model_optimum: ModelOptimum | None = None
    bounds: Ranges = field(default_factory=dict)
    region: Ranges | None = None
    bound: float | None = None
    gap: float | None = None
    relaxation_gap: float | None = None
    search_nodes: int = 0
    seconds: float = 0.0
    validation_rmse: float | None = None
    best_observed: ObservedRow | None = None
    binding: list[str] = field(default_factory=list)
    conflict: list[str] = field(default_factory=list)
    outside_range: list[str] = field(default_factory=list)
    hull_distance: float | None = None
    warnings: list[Notice] = field(default_factory=list)
    start: Start | None = None
    change: float | None = None
    gain: float | None = None
    gains: list[Variant] = field(default_factory=list)
    top: list[Variant] = field(default_factory=list)
    sweep: list[Variant] = field(default_factory=list)
    swept_rule: str | None = None
    given: dict[str, str] | None = None
    objective: str | None = None
    limits: list[LimitOutlook] = field(default_factory=list)


def find_optimum(
    surrogate: Surrogate, judge: Judge, region: Region, time_limit: float, *, brief: bool = False
) -> Optimum:
    """Prove the model's optimum in a region, check it against the table, and describe the bet.

    A `brief` answer has no conflict, rule costs or leeway, and leaves its doubts to the caller.
    """
    started, users_rules = time.perf_counter(), region.constraints
    region, notices = keep_relations(region, surrogate.relations, time_limit)
    proof = prove(surrogate, region, time_limit)
    seconds = time.perf_counter() - started
    if proof.point is None:
        optimum = describe_proof(surrogate, proof, None)
        if proof.status == "infeasible" and not brief:
            conflict, doubts = region.conflict(time_limit - seconds)
            optimum, notices = replace(optimum, conflict=conflict), notices + doubts
    else:
        spare = min(max(time_limit - seconds, 0.0), 10.0)
        bet = place_bet(judge, proof, spare / 4)
        optimum = _describe_bet(surrogate, proof, bet)
        if region.start is not None:
            today = float(bet.beliefs.targets(region.start[None])[1, 0])
            optimum = from_start(optimum, surrogate, region, today)
        if not brief:
            costs = price_rules(surrogate, bet, region, users_rules, spare / 2)
            optimum = replace(optimum, rule_costs=costs)
        # Among hundreds of decisions, hardly any one could move the target by 1%.
        if not brief and len(region.lower) <= MOST_DENSE_COLUMNS:
            leeway = name_ranges(region, *find_leeway(surrogate, bet, region))
            optimum = replace(optimum, leeway=leeway)
    if not brief:
        notices += warn_of_doubts(optimum, proof, time_limit)
    return replace(optimum, seconds=seconds, warnings=notices)


def describe_proof(
    surrogate: Surrogate, proof: Proof, point: Floats | None, *, with_hull: bool = True
) -> Optimum:
    """Return what the model and its proof say of an allowed decision, unchecked."""
    optimum = Optimum(
        proof.status, search_nodes=proof.nodes, validation_rmse=surrogate.validation_rmse
    )
    if point is None or proof.point is None:
        return optimum
    columns, region = surrogate.columns, proof.region
    costs = np.array([surrogate.cost(point[None])[0], proof.cost, proof.bound, proof.relaxed])
    predicted, best, bound, relaxed = (_figure(surrogate, cost) for cost in costs)
    beaten = proof.is_settled and not np.array_equal(point, proof.point)
    allowed = name_ranges(region, region.lower, region.upper)
    return replace(
        optimum,
        status="feasible" if beaten else proof.status,
        x=columns.plan(point),
        predicted=predicted,
        model_optimum=ModelOptimum(x=columns.plan(proof.point), predicted=best),
        bounds=allowed,
        region=allowed if proof.is_settled and not beaten else None,
        bound=bound,
        gap=_distance(predicted, bound),
        relaxation_gap=_distance(best, relaxed),
        binding=region.binding(point),
        outside_range=columns.named((point < columns.low) | (point > columns.high)),
        hull_distance=hull_distance(point, surrogate.x) if with_hull else None,
    )


def from_start(
    optimum: Optimum, surrogate: Surrogate, region: Region, expected: float, *, allowed: bool = True
) -> Optimum:
    """Return an answer with its savings counted from today's plan, whose target is `expected`.

    That plan must meet the region's rules, and be `allowed` by any others.
    """
    assert region.start is not None
    assert optimum.expected is not None
    moves = np.abs(region.columns.point(optimum.x or {}) - region.start)
    change = float(moves @ region.columns.change_weights)
    expected = expected if change else optimum.expected
    x, allowed = region.columns.plan(region.start), allowed and allowed_start(region) is not None
    baseline = optimum.baseline
    if allowed:
        measured = bool((surrogate.x == region.start).all(axis=1).any())
        typical = baseline["typical"] if baseline else None
        baseline = Baseline(x=x, expected=expected, measured=measured, typical=typical)
    return replace(
        optimum,
        baseline=baseline,
        start=Start(x=x, expected=expected, allowed=allowed),
        change=float(f"{change:.12g}"),
        gain=surrogate.target.sign * (expected - optimum.expected) + 0.0,
    )


def observed_row(surrogate: Surrogate, point: Floats, cost: float, rows: int) -> ObservedRow:
    """Describe a plan that is in the table."""
    return ObservedRow(
        x=surrogate.columns.plan(point),
        observed=float(surrogate.target.from_cost(cost)),
        predicted=_figure(surrogate, surrogate.cost(point[None])[0]),
        rows=rows,
    )


def warn_of_doubts(optimum: Optimum, proof: Proof, time_limit: float) -> list[Notice]:
    """Warn of a proof that did not finish, and of a plan beyond the table."""
    notices = []
    if proof.status == "time_limit":
        what = "no plan was found" if optimum.x is None else "this plan was not proven best"
        message = f'{what} in {time_limit:g} s. Raise `time_limit`, or fit `structure="mconvex"`.'
        notices.append(warn("time_limit", message))
    if proof.status == "feasible":
        message = (
            "very large numbers blurred the proof, so the plan is allowed but may be short of the "
            "best by the gap. Narrow the bounds, or use coarser units."
        )
        notices.append(warn("not_proven", message))
    if optimum.outside_range:
        message = (
            f"the plan leaves the training range in {listing(optimum.outside_range)}, where the "
            "model only extrapolates. Add rows there, or narrow the bounds."
        )
        notices.append(warn("outside_range", message))
    return notices


def _describe_bet(surrogate: Surrogate, proof: Proof, bet: Bet) -> Optimum:
    optimum, judge = describe_proof(surrogate, proof, bet.point), bet.beliefs.judge
    if bet.proof and bet.proof is not proof:
        near = bet.proof.region
        optimum = replace(
            optimum, status="optimal_nearby", region=name_ranges(near, near.lower, near.upper)
        )
    plans = [bet.point, bet.baseline, *([] if bet.adjusted is None else [bet.adjusted])]
    low, expected, high = bet.beliefs.targets(np.array(plans)).tolist()
    # Few rows meet a rule such as a fixed total, and the best of those few is too easy to beat.
    cost = surrogate.target.sign * np.array(expected)
    fair = 2 if len(plans) > 2 and cost[0] < cost[2] < cost[1] else 1
    [row], best_observed, typical = judge.find(bet.baseline[None]), None, None
    if row >= 0:
        allowed = proof.region.contains(judge.plans)
        typical = float(surrogate.target.from_cost(np.median(judge.cost[allowed])))
        best_observed = observed_row(
            surrogate, bet.baseline, judge.cost[row], int(judge.repeats[row])
        )
    value = optimum.predicted
    stands = optimum.region and not judge.noisy and value is not None and low[0] <= value <= high[0]
    return replace(
        optimum,
        predicted=optimum.predicted if stands else expected[0],
        verdict=bet.verdict,
        expected=expected[0],
        interval=(low[0], high[0]),
        baseline=Baseline(
            x=surrogate.columns.plan(plans[fair]),
            expected=expected[fair],
            measured=bool(row >= 0 and fair == 1),
            typical=typical,
        ),
        chance=bet.chance,
        trials=[surrogate.columns.plan(trial) for trial in bet.trials],
        best_observed=best_observed,
    )


def _figure(surrogate: Surrogate, cost: float) -> float | None:
    value = surrogate.target.from_cost(cost)
    return float(value) if np.isfinite(cost) and surrogate.with_usual_sign(value) == value else None


def _distance(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else abs(one - other)


def name_ranges(region: Region, lower: Floats, upper: Floats) -> Ranges:
    """Return a box as the range of each decision that is a number, by name."""
    low, high = region.columns.plan(lower), region.columns.plan(upper)
    return {
        name: (low[name], high[name]) for name in region.columns.named(~region.columns.switches)
    }
