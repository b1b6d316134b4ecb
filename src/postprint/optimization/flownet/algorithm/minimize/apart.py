"""Keeping a plan at some distance from earlier ones.

Distance is the summed absolute difference. Each difference is split into a rise and a fall, whose
sum is its size provided that one of them is zero. That proviso is not convex. HiGHS is given a
binary for it. Our own search needs none: it splits a box at the earlier plan's value, and on either
side of that the bounds alone hold the rise or the fall at zero.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from postprint.core.arrays import Floats, Mask
from .milp import Program

_TOLERANCE = 1e-7  # as a share of the distance


@dataclass(frozen=True, eq=False)
class Apart:
    """`abs(x - plan) @ weight >= 1` for each row of `plans`."""

    plans: Floats
    weight: Floats

    def admits(self, x: Floats) -> Mask:
        """Mark the rows that are far enough from all the plans."""
        far = [np.abs(x - plan) @ self.weight >= 1 - 10 * _TOLERANCE for plan in self.plans]
        return np.asarray(np.all(far, axis=0))

    def in_units(self, origin: Floats, step: Floats) -> "Apart":
        """Return the same condition on `(x - origin) / step`."""
        return Apart((self.plans - origin) / step, self.weight * step)

    def with_bounds(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Return bounds on the decisions, followed by those that they put on rises and falls."""
        below, above = (lower - self.plans).ravel(), (upper - self.plans).ravel()
        ends = np.maximum(np.concatenate([below, -above, above, -below]), 0.0).reshape(2, -1)
        return np.concatenate([lower, ends[0]]), np.concatenate([upper, ends[1]])

    def relaxed(self, program: Program) -> Program:
        """Return a program that has the rises and falls right after its decisions."""
        count, pairs, width = len(self.weight), self.plans.size, len(program.cost)
        lower, upper = self.with_bounds(program.lower[:count], program.upper[:count])
        program = program.with_variables(np.zeros(2 * pairs), lower[count:], upper[count:])
        decisions, each = np.tile(np.eye(count), (len(self.plans), 1)), sparse.eye_array(pairs)
        values = self.plans.ravel()
        program = program.with_rows(
            decisions, sparse.hstack([-each, each]), low=values, high=values
        )
        unit = self.weight.max()
        sums = np.tile(np.kron(np.eye(len(self.plans)), self.weight / unit), 2)
        program = program.with_rows(sums[:, :0], sums, low=1 / unit, high=np.inf)
        order = np.r_[:count, width : width + 2 * pairs, count:width]
        return replace(
            program,
            cost=program.cost[order],
            lower=program.lower[order],
            upper=program.upper[order],
            whole=program.whole[order],
            matrix=program.matrix[:, order],
        )

    def exact(self, program: Program) -> Program:
        """Return `relaxed`, with a binary that allows either the rise or the fall."""
        program, count, pairs = self.relaxed(program), len(self.weight), self.plans.size
        rise, fall = program.upper[count : count + 2 * pairs].reshape(2, pairs)
        return program.with_variables(np.zeros(pairs), 0.0, 1.0, whole=True).with_rows(
            sparse.eye_array(2 * pairs, count + 2 * pairs, k=count),
            sparse.vstack([sparse.diags_array(-rise), sparse.diags_array(fall)]),
            low=-np.inf,
            high=np.append(np.zeros(pairs), fall),
        )

    def cuts(self, point: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Mask]:
        """Return the plan nearest to a box's optimum, and the columns that could be cut at it.

        None are marked if the optimum is far enough from it.
        """
        distances = np.abs(point - self.plans) @ self.weight
        plan = self.plans[distances.argmin()]
        return plan, (lower < plan) & (plan < upper) & (distances.min() < 1 - _TOLERANCE)
