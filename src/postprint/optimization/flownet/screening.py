"""Finding the columns of a log that nobody decides: its ids, and its other results."""

import numpy as np
import scipy.linalg
import scipy.stats

from postprint.core.arrays import Floats, Mask
from postprint.optimization.flownet.columns import Columns, find_relations

_MOST_ROWS = 2_000
_FEWEST_ROWS = 20
# Decisions under a shared budget predict up to half of each other's variance, all alike.
_WELL_PREDICTED, _PREDICTED = 0.6, 0.2
_MARGIN = 0.15


def look_like_ids(x: Floats) -> Mask:
    """Mark the whole columns that count up or down, or hold each number of a range once."""
    steps = np.diff(x, axis=0)
    counting = (steps > 0).all(axis=0) | (steps < 0).all(axis=0)
    shuffled = (np.diff(np.sort(x, axis=0), axis=0) == 1).all(axis=0)
    enough = len(x) >= _FEWEST_ROWS and np.count_nonzero(np.ptp(x, axis=0)) > 1
    return np.asarray((counting | shuffled) & (x == np.rint(x)).all(axis=0) & enough)


def look_like_results(x: Floats) -> dict[int, float]:
    """Return the columns that the others predict, with the share of variance that they do.

    A column that an exact equation ties to others, such as the last part of a total, is not one:
    every plan keeps that equation.
    """
    x = x[:: len(x) // _MOST_ROWS + 1]
    if len(x) < _FEWEST_ROWS:
        return {}
    nothing = np.zeros(x.shape[1], dtype=bool)
    columns = Columns.of(x, [str(j) for j in range(x.shape[1])], whole=nothing, by_rank=nothing)
    tied = [rule.coefficients != 0 for rule in find_relations(x, columns)]
    free = np.flatnonzero(columns.varying & ~np.any([nothing, *tied], axis=0)).tolist()
    used, found = np.flatnonzero(columns.varying).tolist(), {}
    while len(used) > 1 and free:
        shares = _explained(x, free, used)
        top = max(shares.values())
        leaders = [index for index in free if shares[index] >= max(top - _MARGIN, _PREDICTED)]
        rest = sorted(shares.values())[:-1]
        stands_out = len(rest) < 2 or top > np.median(rest) + _MARGIN
        if not leaders or not (stands_out or top >= _WELL_PREDICTED):
            break
        index = _likeliest_result(x, leaders)
        free.remove(index)
        used.remove(index)
        found[index] = shares[index]
    return found


def _likeliest_result(x: Floats, columns: list[int]) -> int:
    """Of columns that follow each other, pick one with far more values, or else a longer tail."""
    counts = {index: len(np.unique(x[:, index])) for index in columns}
    rich = [index for index in columns if 3 * counts[index] > max(counts.values())]
    if min(counts.values()) == 2 < max(counts.values()):  # a switch that follows a number
        rich = [index for index in columns if counts[index] == 2]
    return max(rich, key=lambda j: abs(scipy.stats.skew(x[:, j] / np.abs(x[:, j]).max())))


def _explained(x: Floats, wanted: list[int], used: list[int]) -> dict[int, float]:
    """Return how much of each wanted column an additive fit on the other used ones predicts."""
    ranks = scipy.stats.rankdata(x, axis=0) / len(x)
    count = {index: len(np.unique(x[:, index])) for index in used}
    bends = [0.0, 0.25, 0.5, 0.75] if len(x) >= 10 * len(used) else [0.0]
    pieces = [(j, bend) for j in used for bend in (bends if count[j] > 3 else bends[:1])]
    owner = np.array([index for index, _ in pieces])
    design = np.column_stack([np.maximum(ranks[:, index], bend) for index, bend in pieces])
    design -= design.mean(axis=0)
    gram = design.T @ design + 1e-3 * np.eye(len(pieces))
    switch = np.array([count[index] == 2 for index in owner])
    shares = {}
    for index in wanted:
        # Switches imply each other, and a setting of a few values may need a switch to be on.
        others = (owner != index) & ~(switch & (count[index] <= 12))
        target = ranks[:, index] - ranks[:, index].mean()
        pull = design[:, others].T @ target
        fitted = pull @ scipy.linalg.solve(gram[np.ix_(others, others)], pull) if len(pull) else 0
        freedom = max(1 - (others.sum() + 1) / len(x), 1e-6)
        # Generalized cross-validation, less three standard errors of what chance explains.
        chance = 3 * np.sqrt(2 * others.sum()) / len(x)
        shares[index] = float(1 - (1 - fitted / (target @ target)) / freedom**2 * (1 + chance))
    return shares
