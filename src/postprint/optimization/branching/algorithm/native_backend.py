"""The native backend: read the features, score and branch in one compiled call.

`libscip.link` must have succeeded before anything here is called.
"""

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.compilation import kernel
from . import features as f
from . import libscip as c
from .scoring import choose


@kernel
def branch(scip: int, code: Integers, constants: Floats, wanted: Mask) -> bool:
    """Branch on the best candidate, and return whether there was one."""
    variables, features = read_features(scip, wanted)
    if features.shape[1] == 0:
        return False
    best = c.address_at(variables, choose(code, constants, features))
    if c.branch_on(scip, best, 0, 0, 0) != c.OKAY:
        raise RuntimeError("SCIPbranchVar failed")
    return True


@kernel
def read_features(scip: int, wanted: Mask) -> tuple[int, Floats]:
    """Return the address of the priority candidates, and the wanted rows of their features."""
    arrays, counts = np.zeros(3, dtype=np.intp), np.zeros(1, dtype=np.intc)
    slot, size = arrays.ctypes.data, arrays.itemsize
    if scip:  # with no model, a call only loads the compiled code
        c.get_candidates(scip, slot, slot + size, slot + 2 * size, 0, counts.ctypes.data, 0)
    variables, values, fractions = int(arrays[0]), arrays[1], arrays[2]
    features = np.zeros((len(wanted), counts[0]))
    for i in range(counts[0]):
        variable, fraction = c.address_at(variables, i), c.real_at(fractions, i)
        features[f.VALUE, i] = c.real_at(values, i)
        features[f.FRAC, i] = fraction
        features[f.CENTRALITY, i] = 4 * fraction * (1 - fraction)
        if wanted[f.OBJ]:
            features[f.OBJ, i] = abs(c.column_cost(c.column_of(variable)))
        if wanted[f.DEGREE]:
            features[f.DEGREE, i] = c.column_length(c.column_of(variable))
        if wanted[f.PC_DOWN]:
            features[f.PC_DOWN, i] = c.pseudocost(scip, variable, -fraction)
        if wanted[f.PC_UP]:
            features[f.PC_UP, i] = c.pseudocost(scip, variable, 1 - fraction)
        if wanted[f.PC_COUNT]:
            down = c.pseudocost_count(scip, variable, c.DOWN)
            features[f.PC_COUNT, i] = min(down, c.pseudocost_count(scip, variable, c.UP))
        if wanted[f.INF_DOWN]:
            features[f.INF_DOWN, i] = c.inferences(scip, variable, c.DOWN)
        if wanted[f.INF_UP]:
            features[f.INF_UP, i] = c.inferences(scip, variable, c.UP)
        if wanted[f.CUT_DOWN]:
            features[f.CUT_DOWN, i] = c.cutoffs(scip, variable, c.DOWN)
        if wanted[f.CUT_UP]:
            features[f.CUT_UP, i] = c.cutoffs(scip, variable, c.UP)
        if wanted[f.CONFLICT]:
            features[f.CONFLICT, i] = c.conflict_score(scip, variable)
    if counts[0] and wanted[f.ACTIVE_ROWS :].any():
        _sum_active_rows(scip, variables, features)
    return variables, features


@kernel
def _sum_active_rows(scip: int, variables: int, features: Floats) -> None:
    """Find the entries by column, which touches few, but add them up in the order of the rows.

    That is the Python backend's order, so both round alike and break ties alike.
    """
    count, capacity = features.shape[1], 0
    for i in range(count):
        capacity += c.column_length(c.column_of(c.address_at(variables, i)))
    n_rows = c.count_lp_rows(scip)
    # Each active row's entries form a linked list, which starts at `latest`.
    rows, members = np.zeros(n_rows, dtype=np.intp), np.zeros(n_rows, dtype=np.intp)
    latest = np.empty(n_rows, dtype=np.intp)
    earlier, owners = np.empty(capacity, dtype=np.intp), np.empty(capacity, dtype=np.intp)
    coefficients = np.empty(capacity)
    entry = 0
    for i in range(count):
        column = c.column_of(c.address_at(variables, i))
        its_rows, its_values = c.column_rows(column), c.column_values(column)
        for k in range(c.column_length(column)):  # the rows in the LP come first
            row = c.address_at(its_rows, k)
            if c.row_status(row) != c.BASIC:
                position = c.row_position(row)
                rows[position] = row
                members[position] += 1
                earlier[entry], latest[position] = latest[position], entry
                owners[entry], coefficients[entry] = i, c.real_at(its_values, k)
                entry += 1
    for position in range(n_rows):
        if members[position]:
            dual, length = c.row_dual(rows[position]), c.row_length(rows[position])
            entry = latest[position]
            for _ in range(members[position]):
                i = owners[entry]
                features[f.ACTIVE_ROWS, i] += 1
                features[f.DUAL_WEIGHT, i] += abs(coefficients[entry] * dual)
                features[f.ACTIVE_INV, i] += 1 / length
                features[f.CAND_SHARE, i] += 1 / members[position]
                entry = earlier[entry]
