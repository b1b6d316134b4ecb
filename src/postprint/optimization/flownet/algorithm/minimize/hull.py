"""How far a decision lies from the convex hull of the training rows."""

import numpy as np

from postprint.core.arrays import Floats
from .milp import Program

_ROWS_AT_A_TIME = 200


def hull_distance(point: Floats, rows: Floats) -> float:
    """Return the least L1 distance, in standard deviations, from a point to a mixture of rows.

    The linear program starts with the nearest rows, and takes in others only if its prices show
    that they would help. Its size therefore hardly grows with the table.

    Examples:
        >>> corners = np.array([[0.0, 0.0], [2.0, 0.0], [0.0, 2.0]])
        >>> round(hull_distance(np.array([2.0, 2.0]), corners), 3)
        2.121
    """
    spread = np.where(np.ptp(rows, axis=0), rows.std(axis=0), 1.0)
    offsets, count = (rows - point) / spread, len(point)
    chosen = np.argsort(np.abs(offsets).sum(axis=1))[:_ROWS_AT_A_TIME]
    gaps = np.hstack([np.eye(count + 1, count), -np.eye(count + 1, count)])
    total = np.append(np.zeros(count), 1.0)
    empty = Program.over(np.zeros(0), np.zeros(0), np.zeros(0, dtype=bool))
    while True:
        mixture = np.column_stack([offsets[chosen], np.ones(len(chosen))]).T
        program = empty.with_variables(
            np.append(np.ones(2 * count), np.zeros(len(chosen))), 0, np.inf
        )
        solution = program.with_rows(gaps, mixture, low=total, high=total).solve()
        gain = offsets @ solution.row_prices[:-1] + solution.row_prices[-1]
        gain[chosen] = 0
        better = np.argsort(-gain)[: min(_ROWS_AT_A_TIME, np.sum(gain > 1e-7))]
        if solution.objective < 1e-7:
            return 0.0
        if not len(better):
            return solution.objective
        chosen = np.append(chosen, better)
