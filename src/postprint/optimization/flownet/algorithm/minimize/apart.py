"""Keeping a plan at some distance from earlier ones.

Distance is the summed absolute difference, and a least distance is not convex. HiGHS is given each
difference as a rise and a fall, with a binary that allows only one. Our own search needs none. In a
box, a difference is at most its chord, so each earlier plan is one row. The search splits a box at
that plan's value, and on either side of it the chord is exact.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from postprint.core.arrays import Floats, Mask
from postprint.core.compilation import kernel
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

    def exact(self, program: Program) -> Program:
        """Return a program, whose first variables are the decisions, with the condition added."""
        count, pairs, width = len(self.weight), self.plans.size, len(program.cost)
        rise = np.maximum(program.upper[:count] - self.plans, 0.0).ravel()
        fall = np.maximum(self.plans - program.lower[:count], 0.0).ravel()
        program = program.with_variables(np.zeros(2 * pairs), 0.0, np.append(rise, fall))
        decisions, each = np.tile(np.eye(count), (len(self.plans), 1)), sparse.eye_array(pairs)
        values, unit = self.plans.ravel(), self.weight.max()
        program = program.with_rows(
            decisions, sparse.hstack([-each, each]), low=values, high=values
        )
        sums = np.tile(np.kron(np.eye(len(self.plans)), self.weight / unit), 2)
        program = program.with_rows(sums[:, :0], sums, low=1 / unit, high=np.inf)
        return program.with_variables(np.zeros(pairs), 0.0, 1.0, whole=True).with_rows(
            sparse.eye_array(2 * pairs, width + 2 * pairs, k=width),
            sparse.vstack([sparse.diags_array(-rise), sparse.diags_array(fall)]),
            low=-np.inf,
            high=np.append(np.zeros(pairs), fall),
        )

    def with_open_rows(self, program: Program) -> Program:
        """Return a program with a last row for each plan, which `chords` is to fill."""
        return program.with_rows(
            np.tile(self.weight, (len(self.plans), 1)), low=-np.inf, high=np.inf
        )

    def chords(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Return `rows` and `low`, such that `rows @ x >= low` wherever a box is far enough."""
        return _chords(self.plans, self.weight, lower, upper)

    def cuts(self, point: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Return the plan nearest to a box's optimum, and how much each column's chord overstates.

        That is 0 for a column that cannot be cut at the plan, and for all if it is far enough.
        """
        return _cuts(self.plans, self.weight, point, lower, upper)


@kernel
def _cuts(
    plans: Floats, weight: Floats, point: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    nearest, least, slack = 0, np.inf, np.zeros(weight.size)
    for row in range(len(plans)):
        distance = 0.0
        for j in range(weight.size):
            distance += weight[j] * abs(point[j] - plans[row, j])
        if distance < least:
            nearest, least = row, distance
    for j in range(weight.size):
        below, above = plans[nearest, j] - lower[j], upper[j] - plans[nearest, j]
        if least < 1 - _TOLERANCE and below > 0 and above > 0:
            chord = (below * (upper[j] - point[j]) + above * (point[j] - lower[j])) / (
                below + above
            )
            slack[j] = weight[j] * max(chord - abs(point[j] - plans[nearest, j]), 0.0) + _TOLERANCE
    return plans[nearest], slack


@kernel
def _chords(plans: Floats, weight: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    rows, low = np.zeros(plans.shape), np.ones(len(plans))
    for row in range(len(plans)):
        for j in range(weight.size):
            first, last = abs(lower[j] - plans[row, j]), abs(upper[j] - plans[row, j])
            slope = 1.0 if lower[j] > plans[row, j] else -1.0
            if lower[j] <= plans[row, j] < upper[j]:
                slope = (last - first) / (upper[j] - lower[j])
            rows[row, j] = weight[j] * slope
            low[row] -= weight[j] * (first - slope * lower[j])
    return rows, low
