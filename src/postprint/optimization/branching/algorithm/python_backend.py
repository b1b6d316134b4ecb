"""The Python backend: the same features through PySCIPOpt's objects, where it has a call."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyscipopt.scip import PY_SCIP_BRANCHDIR, Model, Variable

from postprint.core.arrays import Floats, Mask
from . import features as f


def read_features(model: Model, wanted: Mask) -> tuple[list[Variable], Floats]:
    """Return the priority candidates, and the wanted rows of their features."""
    variables, values, fractions, _, count, _ = model.getLPBranchCands()
    variables, fraction = variables[:count], np.array(fractions[:count])
    columns = [variable.getCol() for variable in variables]
    features = np.zeros((len(wanted), count))
    features[f.VALUE] = values[:count]
    features[f.FRAC] = fraction
    features[f.CENTRALITY] = 4 * fraction * (1 - fraction)
    if wanted[f.OBJ]:
        features[f.OBJ] = [abs(column.getObjCoeff()) for column in columns]
    for feature, direction, distance in (
        (f.PC_DOWN, PY_SCIP_BRANCHDIR.DOWNWARDS, fraction),
        (f.PC_UP, PY_SCIP_BRANCHDIR.UPWARDS, 1 - fraction),
    ):
        if wanted[feature]:
            features[feature] = distance * [model.getVarPseudocost(v, direction) for v in variables]
    if wanted[f.DEGREE] or wanted[f.ACTIVE_ROWS :].any():
        sums = _sum_rows(model, columns, with_basic=bool(wanted[f.DEGREE]))
        features[[f.DEGREE, f.ACTIVE_ROWS, f.DUAL_WEIGHT, f.ACTIVE_INV, f.CAND_SHARE]] = sums
    return variables, features


def _sum_rows(model: Model, columns: Sequence[Any], *, with_basic: bool) -> list[list[float]]:
    """PySCIPOpt cannot list a column's rows, so every row is searched for candidates."""
    candidate_at = {column.getLPPos(): index for index, column in enumerate(columns)}
    sums = degree, active, dual_weight, inverse, share = [[0.0] * len(columns) for _ in range(5)]
    for row in model.getLPRowsData():
        is_active = _is_active(row)
        if not (is_active or with_basic):
            continue
        members = [
            (candidate, value)
            for column, value in zip(row.getCols(), row.getVals(), strict=True)
            if (candidate := candidate_at.get(column.getLPPos())) is not None
        ]
        dual, length = row.getDualsol(), row.getNLPNonz()
        for candidate, value in members:
            degree[candidate] += 1
            if is_active:
                active[candidate] += 1
                dual_weight[candidate] += abs(value * dual)
                inverse[candidate] += 1 / length
                share[candidate] += 1 / len(members)
    return sums


def _is_active(row: Any) -> bool:
    try:
        return bool(row.getBasisStatus() != "basic")
    except Exception:  # PySCIPOpt raises this bare type for a free row that is non-basic
        return True
