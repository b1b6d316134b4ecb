"""Trials for a wide table: enough plans around the bet to show the slope along every decision.

Random rows in many columns all lie far from the best plan, so the model extrapolates to it. Five
more rows cannot mend that. A few for each column, all near the plan, can.
"""

import numpy as np

from postprint.core.arrays import Floats, Integers
from ..minimize.region import Region

TRIALS_A_COLUMN = 4
_STEP = 0.08  # a move's standard deviation, as a share of the column's values
_FEW_COLUMNS = 12  # up to here, some rows come near any corner
_BLOCKS = 24  # moves are tried a block at a time, so a tight rule stops only a few


def is_far_out(plan: Floats, table: Floats) -> bool:
    """Return whether a plan lies well past all rows in many columns, seen from their middle.

    Each decision may be within its range while their sum is far beyond any row's. A limit that
    they share, such as a full store, could then be passed with no row to show it.
    """
    middle, span = table.mean(axis=0), np.ptp(table, axis=0)
    if np.count_nonzero(span) <= _FEW_COLUMNS:
        return False
    direction = (plan - middle) / np.where(span > 0, span, np.inf) ** 2
    rows = (table - middle) @ direction
    return bool((plan - middle) @ direction > rows.max() + rows.std())


def trials_around(bet: Floats, table: Floats, region: Region, rng: np.random.Generator) -> Floats:
    """Return distinct allowed plans that each move many decisions a little, the bet first."""
    columns = region.columns
    free = np.flatnonzero((region.lower < region.upper) & ~columns.switches & columns.varying)
    plans = np.repeat(bet[None], TRIALS_A_COLUMN * len(free) + 1, axis=0)
    lower = np.maximum(region.lower, np.minimum(columns.low, bet))
    upper = np.minimum(region.upper, np.maximum(columns.high, bet))
    values = {int(j): np.unique(np.append(table[:, j], bet[j])) for j in free}
    partners = _partners(free, region)

    def moved(plans: Floats, block: Integers) -> Floats:
        plans = plans.copy()
        for j in block:
            place = np.searchsorted(values[j], plans[:, j])
            place += rng.normal(0, max(_STEP * len(values[j]), 0.5), len(plans)).round().astype(int)
            wanted = values[j][place.clip(0, len(values[j]) - 1)].clip(lower[j], upper[j])
            change, rows = wanted - plans[:, j], np.arange(len(plans))
            if len(partners[j]):
                other = rng.choice(partners[j], len(plans))
                held = plans[rows, other]
                change = held - (held - change).clip(lower[other], upper[other])
                change *= rng.random(len(plans)) < 0.5  # it also moves as others' partner
                plans[rows, other] -= change
            plans[:, j] += change
        return plans

    for block in np.array_split(rng.permutation(list(partners)), _BLOCKS):
        tried = moved(plans[1:], block)
        allowed = region.contains(tried)
        plans[1:][allowed] = tried[allowed]
    return plans[np.sort(np.unique(plans, axis=0, return_index=True)[1])]


def _partners(free: Integers, region: Region) -> dict[int, Integers]:
    """Return the columns that can move, each with those that could make up for it in the rules."""
    none, whole = np.zeros(len(region.lower)), region.columns.whole[free]
    every = np.array([none, *(rule.coefficients for rule in region.constraints)])[:, free]
    equations = every[[False, *(rule.low == rule.high for rule in region.constraints)]]
    partners = {}
    for place, j in enumerate(free.tolist()):
        for rules in (every, equations):
            alike = (rules == rules[:, [place]]).all(axis=0) & (whole == whole[place]) & (free != j)
            if alike.any() or not rules[:, place].any():
                partners[j] = free[alike & rules[:, place].any()]
                break
    return partners
