"""A small dual simplex that re-solves one linear program under changing bounds, in microseconds.

A network's program has few rows, so the inverse of the basis is kept whole. Every variable is
bounded on both sides, which has two consequences. Any basis is a valid start. And any row prices
give a true lower bound, so each bound is worked out afresh from the program itself: rounding
errors in the pivots can make it weaker, but not wrong.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.compilation import inlined, kernel
from ..network_simplex import Indices
from .milp import Program

_FEASIBILITY = 1e-9
_SMALLEST_PIVOT, _SMALLEST_DIVISOR = 1e-9, 1e-2
_PIVOTS_BETWEEN_INVERSIONS = 400


class StalledError(Exception):
    """The simplex lost accuracy or went round in circles. A general solver should take over."""


class _Columns(NamedTuple):
    """The program as `matrix @ v = 0`: each row has a variable of its own, for its value."""

    start: Indices
    row: Indices
    entry: Floats
    cost: Floats
    lower: Floats
    upper: Floats


class _Basis(NamedTuple):
    members: Indices
    is_member: Mask
    inverse: Floats
    value: Floats
    reduced: Floats


class Relaxation:
    """A program without its integrality. All its variables' bounds must be finite."""

    def __init__(self, program: Program, leading: int) -> None:
        """Prepare to solve under new bounds on the first `leading` variables."""
        matrix = program.matrix.tocsc()
        rows, self._count = matrix.shape
        column = np.repeat(np.arange(self._count), np.diff(matrix.indptr))
        # Scale the leading variables to a unit range, then the rows, so that tolerances mean much
        # the same everywhere.
        unit = np.ones(self._count)
        unit[:leading] = np.maximum((program.upper - program.lower)[:leading] / 4, 1.0)
        entry, row_unit = matrix.data * unit[column], np.full(rows, 1e-300)
        np.maximum.at(row_unit, matrix.indices, np.abs(entry))
        row_unit[row_unit <= 1e-300] = 1.0
        entry /= row_unit[matrix.indices]
        lower, upper = program.lower / unit, program.upper / unit
        largest = np.abs(entry) * np.maximum(-lower, upper)[column]
        reach = np.bincount(matrix.indices, largest, rows) + 1
        low, high = program.low / row_unit, program.high / row_unit
        self._columns = _Columns(
            start=np.append(matrix.indptr, matrix.nnz + 1 + np.arange(rows)).astype(np.uint32),
            row=np.append(matrix.indices, np.arange(rows)).astype(np.uint32),
            entry=np.append(entry, np.full(rows, -1.0)),
            cost=np.append(program.cost * unit, np.zeros(rows)),
            lower=np.append(lower, np.clip(low, -reach, reach)),
            upper=np.append(upper, np.clip(high, -reach, reach)),
        )
        size = self._count + rows
        self._matrix = sparse.csc_array(self._columns[2::-1], shape=(rows, size))
        self._matrix.data = self._columns.entry  # so that it follows `change_last_rows`
        self._row_unit = row_unit
        self._basis = _Basis(
            members=np.arange(self._count, size, dtype=np.uint32),
            is_member=np.arange(size) >= self._count,
            inverse=-np.eye(rows),
            value=np.where(self._columns.cost < 0, self._columns.upper, self._columns.lower),
            reduced=self._columns.cost.copy(),
        )
        self._unit, self._constant = unit[:leading], program.constant
        self._budget = np.array([_PIVOTS_BETWEEN_INVERSIONS])
        self._update_members()
        # With no pivots allowed, this only compiles the kernel: no time limit should pay for that.
        bounds = program.lower[:leading], program.upper[:leading]
        _solve(self._columns, self._basis, self._unit, *bounds, np.inf, np.array([0]))

    def solve(self, lower: Floats, upper: Floats, cutoff: float) -> tuple[float, Floats]:
        """Return a lower bound, and the leading variables at the optimum if it is below `cutoff`.

        The bound is infinite if there is no solution.
        """
        cutoff -= self._constant
        for _ in range(10 + len(self._basis.members)):
            bound = _solve(
                self._columns, self._basis, self._unit, lower, upper, cutoff, self._budget
            )
            if bound == bound:
                return bound + self._constant, self._basis.value[: len(lower)] * self._unit
            self._invert()
        raise StalledError

    def change_last_rows(self, rows: Floats, low: Floats) -> None:
        """Make the last rows `rows @ leading >= low`. They must have been full, and no smaller."""
        _change_rows(self._columns, self._basis, self._unit, self._row_unit, rows, low)
        self._budget[0] -= 1

    def _invert(self) -> None:
        try:
            self._basis.inverse[:] = np.linalg.inv(self._matrix[:, self._basis.members].toarray())
        except np.linalg.LinAlgError:
            raise StalledError from None
        self._budget[0] = _PIVOTS_BETWEEN_INVERSIONS
        self._update_members()

    def _update_members(self) -> None:
        basis = self._basis
        basis.value[basis.members] -= basis.inverse @ (self._matrix @ basis.value)


@kernel
def _solve(
    columns: _Columns,
    basis: _Basis,
    unit: Floats,
    lower: Floats,
    upper: Floats,
    cutoff: float,
    budget: Integers,
) -> float:
    """Return a proven bound, or NaN if the basis should be inverted afresh first."""
    rows, size = basis.members.size, basis.value.size
    shift, column, rate = np.zeros(rows), np.zeros(rows), np.zeros(size)
    candidates, ratios = np.zeros(size, np.uint32), np.zeros(size)
    for j in range(unit.size):
        columns.lower[j], columns.upper[j] = lower[j] / unit[j], upper[j] / unit[j]
        if not basis.is_member[j]:
            _move(columns, basis, j, basis.reduced[j] < 0, shift)
    _absorb(basis, shift)
    objective = 0.0
    for j in range(size):
        objective += columns.cost[j] * basis.value[j]

    while budget[0] > 0:
        place, excess = _worst_member(columns, basis)
        if place < 0 or objective >= cutoff:
            bound = _reprice(columns, basis, column, shift)
            if bound >= cutoff or (place < 0 and bound > objective - 1e-8):
                return bound
            break
        budget[0] -= 1
        count = _list_candidates(columns, basis, place, np.sign(excess), rate, candidates, ratios)
        # Send candidates to their other bound, cheapest first, until one has room for the rest.
        left, ratio, entering = abs(excess), 0.0, -1
        while entering < 0 and count > 0:
            nearest = 0
            for index in range(count):
                nearest = index if ratios[index] < ratios[nearest] else nearest
            j = candidates[nearest]
            objective += left * (ratios[nearest] - ratio)
            ratio, room = ratios[nearest], abs(rate[j]) * (columns.upper[j] - columns.lower[j])
            if room >= left - _FEASIBILITY:
                entering = j
            else:
                _move(columns, basis, j, basis.value[j] < columns.upper[j], shift)
                left -= room
                count -= 1
                candidates[nearest], ratios[nearest] = candidates[count], ratios[count]
        for j in range(size):
            basis.reduced[j] -= np.sign(excess) * ratio * rate[j]
        _absorb(basis, shift)
        if entering < 0:
            _reprice(columns, basis, column, shift)  # undoes a step that led nowhere
            return np.inf if _proves_infeasible(columns, rate) else np.nan
        _exchange(columns, basis, place, entering, excess > 0, column)
    return np.nan


@kernel
def _change_rows(
    columns: _Columns, basis: _Basis, unit: Floats, row_unit: Floats, rows: Floats, low: Floats
) -> None:
    """Keep the basis, and mend its inverse by the Sherman-Morrison formula."""
    count, inverse = basis.members.size, basis.inverse
    shift, column, change = np.zeros(count), np.zeros(count), np.zeros(basis.value.size)
    for index in range(len(rows)):
        back = len(rows) - index
        row, own = count - back, basis.value.size - back
        for j in range(unit.size):
            entry = rows[index, j] * unit[j] / row_unit[row]
            change[j] = entry - columns.entry[columns.start[j + 1] - back]
        divisor, largest = 1.0, 0
        for place in range(count):
            divisor += change[basis.members[place]] * inverse[place, row]
            if abs(inverse[place, row]) > abs(inverse[largest, row]):
                largest = place
        if abs(divisor) < _SMALLEST_DIVISOR:  # a basis with the row's own variable stays regular
            _exchange(columns, basis, largest, own, False, column)
            divisor = 1.0
        column[:] = 0.0
        for place in range(count):
            size = change[basis.members[place]] / divisor
            if size != 0.0:
                for other in range(count):
                    column[other] += size * inverse[place, other]
        for place in range(count):
            size = inverse[place, row]
            if size != 0.0:
                for other in range(count):
                    inverse[place, other] -= size * column[other]
        for j in range(unit.size):
            columns.entry[columns.start[j + 1] - back] += change[j]
            shift[row] += change[j] * basis.value[j]
        reach = columns.upper[own]
        columns.lower[own] = min(max(low[index] / row_unit[row], -reach), reach)
        if not basis.is_member[own]:
            _move(columns, basis, own, False, shift)
        _absorb(basis, shift)
    _reprice(columns, basis, column, shift)


@inlined
def _move(columns: _Columns, basis: _Basis, j: int, up: bool, shift: Floats) -> None:
    """Put a variable outside the basis on a bound, adding its effect on the rows to `shift`."""
    target = columns.upper[j] if up else columns.lower[j]
    for index in range(columns.start[j], columns.start[j + 1]):
        shift[columns.row[index]] += columns.entry[index] * (target - basis.value[j])
    basis.value[j] = target


@inlined
def _absorb(basis: _Basis, shift: Floats) -> None:
    """Change the members so that every row holds again, and clear `shift`."""
    for row in range(shift.size):
        if shift[row] != 0.0:
            for place in range(shift.size):
                basis.value[basis.members[place]] -= basis.inverse[place, row] * shift[row]
            shift[row] = 0.0


@inlined
def _worst_member(columns: _Columns, basis: _Basis) -> tuple[int, float]:
    """Return the place of the member to drop, by steepest edge, and its signed violation."""
    worst, worst_excess, worst_score = -1, 0.0, 0.0
    for place in range(basis.members.size):
        j = basis.members[place]
        excess = basis.value[j] - min(max(basis.value[j], columns.lower[j]), columns.upper[j])
        if abs(excess) > _FEASIBILITY:
            length = 0.0
            for row in range(basis.members.size):
                length += basis.inverse[place, row] ** 2
            if excess * excess > worst_score * length:
                worst, worst_excess, worst_score = place, excess, excess * excess / length
    return worst, worst_excess


@inlined
def _product(columns: _Columns, prices: Floats, j: int) -> float:
    total = 0.0
    for index in range(columns.start[j], columns.start[j + 1]):
        total += prices[columns.row[index]] * columns.entry[index]
    return total


@inlined
def _list_candidates(
    columns: _Columns,
    basis: _Basis,
    place: int,
    sign: float,
    rate: Floats,
    candidates: Indices,
    ratios: Floats,
) -> int:
    """List the variables that can relieve a member, each with its cost for a unit of relief."""
    prices, count = basis.inverse[place], 0
    for j in range(rate.size):
        rate[j] = _product(columns, prices, j)
        room = (columns.upper[j] if sign * rate[j] > 0 else columns.lower[j]) - basis.value[j]
        candidates[count] = j
        count += (room != 0.0) & (abs(rate[j]) > _SMALLEST_PIVOT) & (not basis.is_member[j])
    for index in range(count):
        j = candidates[index]
        ratios[index] = max(sign * basis.reduced[j] / rate[j], 0.0)
    return count


@inlined
def _exchange(
    columns: _Columns, basis: _Basis, place: int, entering: int, up: bool, column: Floats
) -> None:
    """Put the member at `place` on a bound, and give its place to `entering`."""
    inverse, leaving, rows = basis.inverse, basis.members[place], column.size
    for other in range(rows):
        column[other] = _product(columns, inverse[other], entering)
    target = columns.upper[leaving] if up else columns.lower[leaving]
    step = (basis.value[leaving] - target) / column[place]
    for row in range(rows):
        inverse[place, row] /= column[place]
    for other in range(rows):
        factor = column[other]
        basis.value[basis.members[other]] -= step * factor
        if other != place and factor != 0.0:
            for row in range(rows):
                inverse[other, row] -= factor * inverse[place, row]
    basis.value[leaving], basis.value[entering] = target, basis.value[entering] + step
    basis.is_member[leaving], basis.is_member[entering] = False, True
    basis.members[place] = entering


@inlined
def _reprice(columns: _Columns, basis: _Basis, prices: Floats, shift: Floats) -> float:
    """Return the Lagrangian bound at the basis's prices, and bring the variables in line."""
    for row in range(prices.size):
        prices[row] = 0.0
    for place in range(prices.size):
        cost = columns.cost[basis.members[place]]
        for row in range(prices.size):
            prices[row] += cost * basis.inverse[place, row]
    bound = 0.0
    for j in range(basis.value.size):
        reduced = basis.reduced[j] = columns.cost[j] - _product(columns, prices, j)
        bound += min(reduced * columns.lower[j], reduced * columns.upper[j])
        wanted = columns.upper[j] if reduced < 0 else columns.lower[j]
        if basis.value[j] != wanted and abs(reduced) > 1e-11 and not basis.is_member[j]:
            _move(columns, basis, j, reduced < 0, shift)
    _absorb(basis, shift)
    return bound


@inlined
def _proves_infeasible(columns: _Columns, rate: Floats) -> bool:
    """Return whether `rate @ v`, a sum of rows and so zero, cannot be zero within the bounds."""
    least, most = 0.0, 0.0
    for j in range(rate.size):
        least += min(rate[j] * columns.lower[j], rate[j] * columns.upper[j])
        most += max(rate[j] * columns.lower[j], rate[j] * columns.upper[j])
    return least > _FEASIBILITY / 2 or most < -_FEASIBILITY / 2
