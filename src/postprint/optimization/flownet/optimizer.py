"""The best decision for a fitted network, and what the user should know before acting on it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, Notice, listing, warn
from postprint.core.text import format_number
from postprint.optimization.flownet.branching import solve_decisions
from postprint.optimization.flownet.formulation import add_flows
from postprint.optimization.flownet.hull import hull_distance
from postprint.optimization.flownet.region import Region
from postprint.optimization.flownet.surrogate import Surrogate
from postprint.optimization.flownet.where import Constraint

ABSOLUTE_GAP = 1e-6  # in robust standard deviations of the cost


class ObservedRow(TypedDict):
    """A training row: its decision, its observed target, and the model's prediction for it."""

    x: dict[str, float]
    observed: float
    predicted: float


@dataclass(frozen=True)
class Optimum:
    """The best decision found. Figures are in the target's units.

    Attributes:
        status: `optimal` (proven, for the model), `time_limit`, `infeasible` or `unbounded`; or
            `feasible`, for an allowed decision that is not the model's proven best.
        x: The decision by column name, or `None` if there is none.
        predicted: The model's value there.
        bound: No allowed decision is predicted to be better than this.
        gap: The distance from `predicted` to `bound`.
        relaxation_gap: How much better fractional decisions could do; 0 in the M-convex case.
        search_nodes: The linear programs that the proof took.
        seconds: The time that it took.
        validation_rmse: The model's error on held-out rows; of the logarithm with `log_target`.
        best_observed: The best allowed training row, or `None` if no row is allowed.
        binding: The constraints and bounds that hold with equality at `x`.
        conflict: If infeasible, rules that cannot all hold, none of which can be spared.
        outside_range: The columns in which `x` leaves the training range.
        hull_distance: The L1 distance from `x` to the training rows' hull, in standard deviations.
        warnings: The warnings that were issued.
    """

    status: Literal["optimal", "feasible", "time_limit", "infeasible", "unbounded"]
    x: dict[str, float] | None = None
    predicted: float | None = None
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


def keep_relations(
    region: Region, relations: Sequence[Constraint], seconds: float = 60.0
) -> tuple[Region, list[Notice]]:
    """Add the data's equations to a region, except those that the user's rules contradict."""
    notices, share = [], seconds / (len(relations) + 1)
    if relations and not region.is_empty(share):
        for relation in relations:
            narrower = replace(region, constraints=(*region.constraints, relation))
            if narrower.is_empty(share):
                message = (
                    f"every training row has {relation.text}, which your constraints rule out. The "
                    "model has seen nothing off that plane, so add such rows before trusting it."
                )
                notices.append(warn("relation_dropped", message))
            else:
                region = narrower
    return region, notices


def prove(surrogate: Surrogate, region: Region, time_limit: float) -> tuple[Optimum, Floats | None]:
    """Return the optimum without its diagnostics, and its decision in model units."""
    started = time.perf_counter()
    optimum, point = _attempt(surrogate, region, time_limit, careful=False)
    if optimum.status == "feasible":  # tolerances blurred the answer, as very large numbers can
        left = max(time_limit - (time.perf_counter() - started), 0.0)
        again = _attempt(surrogate, region, left, careful=True)
        if point is None or again[0].status == "optimal":
            optimum, point = again
    if optimum.status == "feasible" and point is None:
        raise InputError(
            "the solver's plan breaks a constraint once it is rounded, because the constraints' "
            "numbers differ too much in size.\nUse smaller multipliers, or coarser units."
        )
    return replace(optimum, seconds=time.perf_counter() - started), point


def _attempt(
    surrogate: Surrogate, region: Region, time_limit: float, *, careful: bool
) -> tuple[Optimum, Floats | None]:
    """Solve once, and check the answer. The status is `feasible` if it fails those checks."""
    network, target, frame = surrogate.network, surrogate.target, region.frame
    program, unit = add_flows(region.program(frame), surrogate, frame)
    solution, relaxed = solve_decisions(
        program,
        len(frame.origin),
        gap=ABSOLUTE_GAP * unit / 2,
        time_limit=time_limit,
        careful=careful,
    )
    point = (
        None if solution.values is None else _mended(region.point(solution.values, frame), region)
    )
    if solution.status == "time_limit" and len(rows := surrogate.x[region.contains(surrogate.x)]):
        # Cut short, the search may not have matched the table itself.
        rows = np.vstack([rows[:: len(rows) // 2_000 + 1], *([] if point is None else [point])])
        point = rows[network.evaluate(rows).argmin()]
    if point is None:
        failed = solution.status == "optimal"
        return Optimum("feasible" if failed else solution.status, search_nodes=solution.nodes), None

    # The flow solver prices the rounded decision independently of the program.
    cost = float(network.evaluate(point[None])[0])
    bound, relaxed = (network.center + network.scale * v / unit for v in (solution.bound, relaxed))
    agrees = abs(cost - bound) <= ABSOLUTE_GAP * network.scale + 1e-14 * abs(cost)
    predicted, best_possible, fractional = target.from_cost(
        np.minimum([cost, bound, relaxed], cost)
    )
    optimum = Optimum(
        status="feasible" if solution.status == "optimal" and not agrees else solution.status,
        x=region.columns.plan(point),
        predicted=float(predicted),
        bound=float(best_possible) if np.isfinite(bound) else None,
        gap=float(abs(predicted - best_possible)) if np.isfinite(bound) else None,
        relaxation_gap=float(abs(predicted - fractional)) if np.isfinite(relaxed) else None,
        search_nodes=solution.nodes,
    )
    return optimum, point


def _mended(point: Floats, region: Region) -> Floats | None:
    """Return the point, or an allowed one beside it: rounding can break a wide equation."""
    if region.contains(point[None])[0]:
        return point
    for reach in (1e2, 1e4):
        near = region.nearby(point, np.where(region.columns.whole, reach, region.frame.step))
        if near is not None:
            return near
    return None


def find_optimum(surrogate: Surrogate, region: Region, time_limit: float) -> Optimum:
    """Return the best decision in a region, with its diagnostics."""
    region, notices = keep_relations(region, surrogate.relations, time_limit)
    optimum, point = prove(surrogate, region, time_limit)
    optimum = replace(optimum, validation_rmse=surrogate.validation_rmse)
    if optimum.status == "infeasible":
        conflict, doubts = region.conflict(time_limit - optimum.seconds)
        return replace(optimum, conflict=conflict, warnings=notices + doubts)
    if point is not None:
        columns = surrogate.columns
        optimum = replace(
            optimum,
            best_observed=best_observed(surrogate, region),
            binding=region.binding(point),
            outside_range=columns.named((point < columns.low) | (point > columns.high)),
            hull_distance=hull_distance(point, surrogate.x, surrogate.network.spread),
        )
    return replace(optimum, warnings=notices + _warnings(optimum, surrogate, time_limit))


def best_observed(surrogate: Surrogate, region: Region) -> ObservedRow | None:
    """Return the training row in the region with the best observed target, if any is in it."""
    allowed = np.flatnonzero(region.contains(surrogate.x))
    if not len(allowed):
        return None
    row = allowed[surrogate.target.to_cost(surrogate.observed[allowed]).argmin()]
    return ObservedRow(
        x=surrogate.columns.plan(surrogate.x[row]),
        observed=float(surrogate.observed[row]),
        predicted=float(surrogate.predict(surrogate.x[row : row + 1])[0]),
    )


def _warnings(optimum: Optimum, surrogate: Surrogate, time_limit: float) -> list[Notice]:
    notices = []
    if optimum.status == "time_limit":
        what = "no plan was found" if optimum.x is None else "this plan was not proven best"
        message = f"{what} in {time_limit:g} s. Raise --time-limit, or fit --structure mconvex."
        notices.append(warn("time_limit", message))
    if optimum.status == "feasible":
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
    best, error = optimum.best_observed, optimum.validation_rmse
    if best and error is not None:
        observed, predicted = surrogate.target.to_cost(
            np.array([best["observed"], optimum.predicted])
        )
        if observed - predicted < error and best["x"] != optimum.x:
            message = (
                f"the plan's predicted gain in {surrogate.target.modelled} over the table's best "
                f"row is within the model's error ({format_number(error)}). That row may be as "
                "good; more rows would tell."
            )
            notices.append(warn("small_gain", message))
    return notices
