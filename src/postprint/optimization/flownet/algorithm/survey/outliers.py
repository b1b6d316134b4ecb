"""Telling a mistyped cost from a bad day."""

import numpy as np
import scipy.stats

from postprint.core.arrays import Floats, Integers, Mask

_GAP = 3.0  # the least slip is this many times the next error
_DEVIATIONS = 10.0  # and this many robust standard deviations of all errors
# Rows have a cause if chance would gather them this seldom.
_CHANCE, _CHANCE_IF_TYPED = 0.2, 0.01


def find_slips(x: Floats, cost: Floats, expected: Floats) -> Mask:
    """Mark the few rows whose cost is enormously far from what was `expected` of them.

    Their errors must stand alone, and have no cause in `x`. A long tail has no gap in it, and real
    disasters gather at one end of some decision, as stock-outs do at small orders. Both belong to
    the mean cost, and are not marked. Nor is a surprise that the plan's other rows confirm.

    Examples:
        >>> cost = np.append(np.random.default_rng(0).lognormal(size=99), 900)
        >>> np.flatnonzero(find_slips(np.arange(100.0)[:, None] % 7, cost, np.ones(100))).tolist()
        [99]
    """
    marked = np.zeros(len(cost), dtype=bool)
    rows = find_surprises(cost, expected)
    if len(rows) and _are_accidents(x, cost, expected, rows):
        marked[rows] = True
    if (low := np.quantile(cost, 0.1)) > 0:
        # Beside a long tail, a cost that was entered as 0 is far off only as a ratio.
        rows = _stand_alone(np.log(np.maximum(cost, 1e-6 * low) / np.maximum(expected, low)), 1.4)
        # The bottom of a bowl can be 0 too, but then other rows lead down to it.
        least, good = np.quantile(np.delete(cost, rows), [0, 0.15])
        marked[rows[least - cost[rows] > good - least]] = True
    for row in np.flatnonzero(marked & (cost != 0)):
        repeats = (x == x[row]).all(axis=1)
        marked[row] &= not (repeats.sum() > 1 and np.allclose(cost[repeats], cost[row], rtol=0.2))
    return marked


def find_surprises(cost: Floats, expected: Floats) -> Integers:
    """Return the rows whose errors stand alone, whether they are slips or real."""
    return _stand_alone(cost - expected, floor=np.ptp(np.quantile(cost, [0.25, 0.75])) / 2)


def _stand_alone(errors: Floats, floor: float) -> Integers:
    """Return the largest errors, up to a tenth of all, down to the last wide gap among them."""
    size = np.abs(errors)
    order = np.argsort(-size)[: max(len(size) // 10, 1) + 1]
    floor = max(floor, _DEVIATIONS * 1.4826 * float(np.median(size)))
    gaps = np.flatnonzero(size[order[:-1]] > np.maximum(_GAP * size[order[1:]], floor))
    return order[: gaps[-1] + 1 if len(gaps) else 0]


def _are_accidents(x: Floats, cost: Floats, expected: Floats, rows: Integers) -> bool:
    if len(rows) == 1:
        return True
    # A moved decimal point leaves a power of ten, and a placeholder such as 9999 repeats itself.
    with np.errstate(all="ignore"):
        digits = np.log10(np.abs(cost[rows] / expected[rows]))
        typed = np.mean(np.abs(digits - np.rint(digits)) < 0.15) > 0.7 or not np.ptp(cost[rows])
    errors = cost[rows] - expected[rows]
    one_penalty = len(rows) > 2 and np.ptp(errors) < 0.05 * errors.min()
    if not typed and (one_penalty or len(rows) > max(5, len(cost) // 100)):
        return False
    ranks = scipy.stats.rankdata(x[:, np.ptp(x, axis=0) > 0], axis=0)
    if ranks.shape[1] > 1:  # too little of everything is a cause too
        ranks = np.column_stack([ranks, ranks.sum(axis=1)])
    tails = np.concatenate(
        [(side <= side[rows].max(axis=0)).mean(axis=0) for side in (ranks, -ranks)]
    )
    lean = np.abs(scipy.stats.zscore(ranks + 1e-9 * ranks[:, :1])[rows].mean(axis=0)).max()
    chance = len(tails) * min(
        tails.min() ** len(rows), scipy.stats.norm.sf(lean * len(rows) ** 0.5)
    )
    return bool(chance >= (_CHANCE_IF_TYPED if typed else _CHANCE))
