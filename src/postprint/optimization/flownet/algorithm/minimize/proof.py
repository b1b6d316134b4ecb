"""The model's own best decision in a region, with its proof."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, Notice, warn
from ..constraints import Constraint
from ..surrogate import Surrogate
from .branch_and_bound import solve_decisions
from .formulation import formulate, kept_to_tried_values, with_finite_ends
from .region import Region

ABSOLUTE_GAP = 1e-6  # in robust standard deviations of the cost
NEGLIGIBLE = 0.1  # of the model's own error on held-out rows


@dataclass(frozen=True, eq=False)
class Proof:
    """What a search of the model found. Values are costs, as the model predicts them.

    Attributes:
        status: As in `Optimum`.
        region: Where it looked.
        point: The best decision, in model units, or `None` if there is none.
        cost: Its cost.
        bound: No decision in the region costs less.
        relaxed: The least cost if fractions were allowed.
        nodes: The linear programs that it took.
    """

    status: Literal["optimal", "near_optimal", "feasible", "time_limit", "infeasible", "unbounded"]
    region: Region
    point: Floats | None = None
    cost: float = np.inf
    bound: float = -np.inf
    relaxed: float = -np.inf
    nodes: int = 0

    @property
    def is_settled(self) -> bool:
        """Whether the point is best, or so nearly that the model could not tell."""
        return self.status in ("optimal", "near_optimal")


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


def prove(surrogate: Surrogate, region: Region, time_limit: float) -> Proof:
    """Return the model's optimum in a region."""
    if region.listed is not None:
        return _best_listed(surrogate, region, region.listed.plans)
    if surrogate.parts.dips:
        return _best_of_dips(surrogate, region, time_limit)
    started = time.perf_counter()
    proof = _attempt(surrogate, region, time_limit, careful=False)
    if proof.status == "feasible":  # tolerances blurred the answer, as very large numbers can
        left = max(time_limit - (time.perf_counter() - started), 0.0)
        again = _attempt(surrogate, region, left, careful=True)
        if proof.point is None or again.is_settled:
            proof = again
    if proof.status == "feasible" and proof.point is None:
        raise InputError(
            "the solver's plan breaks a constraint once it is rounded, because the constraints' "
            "numbers differ too much in size.\nUse smaller multipliers, or coarser units."
        )
    return proof


def _best_listed(surrogate: Surrogate, region: Region, plans: Floats) -> Proof:
    """A list needs no search: every allowed plan in it is predicted."""
    if not len(plans := plans[region.contains(plans)]):
        return Proof("infeasible", region)
    costs = surrogate.cost(plans)
    least = float(costs.min())
    return Proof("optimal", region, plans[costs.argmin()], least, least, least)


def _best_of_dips(surrogate: Surrogate, region: Region, time_limit: float) -> Proof:
    """The least of the dips' optima is the model's, and the least of their bounds is its bound."""
    networks, closed = (
        (surrogate.network, *surrogate.parts.dips),
        with_finite_ends(surrogate, region),
    )
    parts, seconds = replace(surrogate.parts, dips=()), time_limit / len(networks)
    proofs = [prove(replace(surrogate, network=x, parts=parts), closed, seconds) for x in networks]
    best = min(proofs, key=lambda proof: proof.cost)
    unsettled = [one.status for one in proofs if one.status != "optimal" and one.bound < best.cost]
    return replace(
        best,
        status=min(unsettled, key=lambda status: status == "near_optimal", default=best.status),
        region=region,
        bound=min(proof.bound for proof in proofs),
        relaxed=min(proof.relaxed for proof in proofs),
        nodes=sum(proof.nodes for proof in proofs),
    )


def _attempt(surrogate: Surrogate, region: Region, time_limit: float, *, careful: bool) -> Proof:
    """Solve once, and check the answer. The status is `feasible` if it fails those checks."""
    network, form, frame = surrogate.network, surrogate.form, region.frame
    closed = with_finite_ends(surrogate, region)
    tried = kept_to_tried_values(surrogate, closed)
    program, unit = formulate(surrogate, closed, tried=tried)
    solution, relaxed = solve_decisions(
        program,
        len(frame.origin),
        gap=ABSOLUTE_GAP * unit / 2,
        time_limit=time_limit,
        careful=careful,
        negligible=NEGLIGIBLE * _own_error(surrogate) * unit / network.scale,
        apart=region.apart and region.apart.in_units(frame.origin, frame.step),
    )
    point = None
    if solution.values is not None:
        point = region.point(solution.values, frame)
        for index in tried:
            values = form.ranked[index]
            point[index] = values[np.abs(values - point[index]).argmin()]
        point = mended(point, region)
    if solution.status == "time_limit" and len(rows := surrogate.x[region.contains(surrogate.x)]):
        # Cut short, the search may not have matched the table itself.
        rows = np.vstack([rows[:: len(rows) // 2_000 + 1], *([] if point is None else [point])])
        point = rows[surrogate.cost(rows).argmin()]
    if point is None:
        failed = solution.status in ("optimal", "near_optimal")
        return Proof("feasible" if failed else solution.status, region, nodes=solution.nodes)

    # The flow solver prices the rounded decision independently of the program.
    value = float(surrogate.outputs(point[None])[0])
    bound, relaxed = (network.center + network.scale * v / unit for v in (solution.bound, relaxed))
    agrees = abs(value - bound) <= ABSOLUTE_GAP * network.scale + 1e-14 * abs(value)
    values = np.minimum([value, bound, relaxed], value)
    cost, bound, relaxed = np.where(np.isfinite(values), form.cost(values), -np.inf).tolist()
    status = "feasible" if solution.status == "optimal" and not agrees else solution.status
    return Proof(status, region, point, cost, bound, relaxed, solution.nodes)


def _own_error(surrogate: Surrogate) -> float:
    """Return the held-out error in the network's own units, or 0 if it is unknown."""
    error = surrogate.validation_rmse or 0.0
    if surrogate.form.log:
        cost = surrogate.target.to_cost(surrogate.observed)
        return error / float(np.sqrt(np.mean(cost**2)))
    return error


def mended(point: Floats, region: Region) -> Floats | None:
    """Return the point, or an allowed one beside it: rounding can break a wide equation."""
    if region.contains(point[None])[0]:
        return point
    for reach in (1e2, 1e4):
        near = region.nearby(point, np.where(region.columns.whole, reach, region.frame.step))
        if near is not None:
            return near
    return None
