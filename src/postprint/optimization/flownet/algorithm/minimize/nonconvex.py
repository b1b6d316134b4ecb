"""Tables of values, and the choice among dips, as parts of a mixed-integer program."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from postprint.core.arrays import Floats, Integers
from ..nonconvex.parts import ValueTable
from .milp import Program


def add_table(program: Program, variable: int, table: ValueTable) -> Program:
    """Add a table of one variable to the objective. An open end is held to the table's range.

    The variable is the first knot plus a filled share of each gap. Where the slope rises, the
    cheaper gap fills first by itself. Where it falls, a binary opens the later gaps only once the
    earlier ones are full.
    """
    ends = np.array([program.lower[variable], program.upper[variable]])
    knots = np.union1d(table.knots, ends[np.isfinite(ends)])
    values, gaps = table.at(knots), np.diff(knots)
    slopes = np.diff(values) / gaps
    run = np.append(0, np.cumsum(np.diff(slopes) < -1e-9 * np.abs(slopes).max()))
    program = replace(program, constant=program.constant + float(values[0]))
    program = program.with_variables(np.diff(values), 0.0, 1.0)
    program = program.with_rows(
        np.eye(1, variable + 1, variable), -gaps[None], low=knots[0], high=knots[0]
    )
    shares, switches = np.eye(len(gaps)), np.eye(run[-1])
    before, after = run < run[-1], run > 0
    order = np.block(
        [[shares[before], -switches[run[before]]], [-shares[after], switches[run[after] - 1]]]
    )
    program = program.with_variables(np.zeros(run[-1]), 0.0, 1.0, whole=True)
    return program.with_rows(np.zeros((len(order), 0)), order, low=0.0, high=np.inf)


def add_least(
    program: Program,
    variable: Integers,
    ends: Floats,
    pieces: Sequence[Callable[[Program], Program]],
) -> Program:
    """Make the least of some networks the objective, by Balas's disjunction.

    Each network gets a binary and a copy of the inputs, both 0 unless it is the chosen one. Its
    supplies are then 0 too, so it carries no flow and costs nothing.

    Args:
        program: A program that holds the inputs.
        variable: Their places in it.
        ends: Their finite bounds, shape `(2, inputs)`.
        pieces: Each adds one network's flows and balances to a program of the inputs alone.
    """
    count, width = len(variable), len(program.cost)
    program = replace(program, cost=np.zeros(width), constant=0.0)
    firsts = []
    for add_network in pieces:
        own = add_network(Program.over(ends[0], ends[1], np.zeros(count, dtype=bool)))
        firsts.append(len(program.cost))
        lower, upper = np.minimum(own.lower, 0), np.maximum(own.upper, 0)
        program = program.with_variables(np.array([own.constant]), 0.0, 1.0, whole=True)
        program = program.with_variables(own.cost, lower, upper)
        balances, copies = sparse.hstack([-own.low[:, None], own.matrix]), np.eye(count, len(lower))
        program = program.with_rows(np.zeros((len(own.low), 0)), balances, low=0.0, high=0.0)
        for end, low, high in ((ends[0], 0.0, np.inf), (ends[1], -np.inf, 0.0)):
            within = np.column_stack([-end, copies])
            program = program.with_rows(np.zeros((count, 0)), within, low=low, high=high)
    sums = np.zeros((count + 1, len(program.cost)))
    for first in firsts:
        sums[:, first : first + count + 1] = np.eye(count + 1)
    sums[1 + np.arange(count), variable] = -1
    total = np.eye(1, count + 1)[0]
    return program.with_rows(sums, low=total, high=total)
