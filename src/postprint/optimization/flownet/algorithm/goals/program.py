"""Several models in one program: some in its objective, and some held under a limit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError
from ..minimize.branch_and_bound import solve_decisions
from ..minimize.formulation import in_target_units, kept_to_tried_values, with_finite_ends
from ..minimize.milp import Program, Status
from ..minimize.proof import ABSOLUTE_GAP, Proof, mended
from ..minimize.region import Region
from ..minimize.rows import Frame
from ..objective import Limit, Objective
from ..surrogate import Surrogate


@dataclass(frozen=True, eq=False)
class Goal:
    """An objective, and each target's model. Here a limit binds the prediction, with no margin."""

    objective: Objective
    models: Mapping[str, Surrogate]

    def value(self, x: Floats, costs: Mapping[str, Floats] | None = None) -> Floats:
        """Return the objective of some plans, with these costs for the targets or the predicted."""
        total = x @ self.objective.prices + self.objective.constant
        for name, weight in self.objective.weights.items():
            model = self.models[name]
            total = total + weight * model.target.from_cost(costs[name] if costs else model.cost(x))
        return np.asarray(total)

    def keeps(self, x: Floats, limits: tuple[Limit, ...]) -> Mask:
        """Mark the plans that are predicted to keep some limits."""
        kept = np.ones(len(x), dtype=bool)
        for limit in limits:
            kept[kept] = self.models[limit.target].cost(x[kept]) <= limit.most
        return kept

    def formulate(self, region: Region, frame: Frame, *, is_plain: bool = False) -> Program:
        """Return the program. In a frame that `is_plain`, the variables are the decisions."""
        for name in {*self.objective.weights, *(limit.target for limit in region.limits)}:
            region = with_finite_ends(self.models[name], region)

        def with_model(program: Program, model: Surrogate) -> Program:
            tried = kept_to_tried_values(model, region)
            return in_target_units(program, model, tried=tried, frame=None if is_plain else frame)[
                0
            ]

        program = region.program(frame)
        for limit in region.limits:
            # A limit on the cost is one on its logarithm, which needs no chords.
            model = self.models[limit.target]
            program = with_model(program, replace(model, form=replace(model.form, log=False)))
            most = np.log(max(limit.most, 1e-300)) if model.form.log else limit.most
            row, high = program.cost[None], most - program.constant
            unit = model.network.scale
            program = program.with_rows(row / unit, low=-np.inf, high=high / unit)
        cost = self.objective.prices * frame.step
        constant = self.objective.constant + self.objective.prices @ frame.origin
        for name, weight in self.objective.weights.items():
            program = with_model(program, self.models[name])
            cost = np.pad(cost, (0, len(program.cost) - len(cost))) + abs(weight) * program.cost
            constant += abs(weight) * program.constant
        cost = np.pad(cost, (0, len(program.cost) - len(cost)))
        return replace(program, cost=cost, constant=float(constant))

    def prove(self, region: Region, time_limit: float) -> Proof:
        """Return the allowed plan of least predicted objective. The proof's costs are that."""
        if region.listed:
            plans = region.listed.plans[region.contains(region.listed.plans)]
            if not len(plans := plans[self.keeps(plans, region.limits)]):
                return Proof("infeasible", region)
            least = float((values := self.value(plans)).min())
            return Proof("optimal", region, plans[values.argmin()], least, least, least)
        frame = region.frame
        program = self.formulate(region, frame)
        unit = float(np.abs(program.cost).max()) or 1.0
        solution, relaxed = solve_decisions(
            replace(program, cost=program.cost / unit, constant=0.0),
            len(frame.origin),
            gap=ABSOLUTE_GAP,
            time_limit=time_limit,
            apart=region.apart and region.apart.in_units(frame.origin, frame.step),
            entries=3,
        )
        if solution.values is None:
            return Proof(solution.status, region, nodes=solution.nodes)
        if (point := mended(region.point(solution.values, frame), region)) is None:
            raise InputError(
                "the solver's plan breaks a constraint once it is rounded. Use smaller multipliers."
            )
        value = float(self.value(point[None])[0])
        ends = np.array([solution.bound, relaxed]) * unit + program.constant
        if (name := self.objective.alone) is not None:  # its cost may be a logarithm
            ends = self.objective.sign * self.models[name].target.from_cost(ends)
        bound, relaxed = np.minimum(ends, value).tolist()
        return Proof(solution.status, region, point, value, bound, relaxed, solution.nodes)

    def look_for_a_point(self, region: Region, seconds: float) -> Status:
        """Do as `Region.look_for_a_point` does, and heed the limits too."""
        if region.listed or not region.limits:
            status = region.look_for_a_point(seconds)
            is_empty = region.listed and self.prove(region, seconds).point is None
            return "infeasible" if is_empty else status
        program = self.formulate(region, region.frame)
        return replace(program, cost=0 * program.cost).solve(time_limit=max(seconds, 0.05)).status
