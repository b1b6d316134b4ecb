"""Telling a mistyped cost from a bad day."""

import numpy as np

from postprint.core.arrays import Floats, Mask

_GAP = 3.0  # the least slip is this many times the next error
_DEVIATIONS = 10.0  # and this many robust standard deviations of all errors
_FACTOR = 4.0
_CHANCE = 0.02


def find_slips(x: Floats, cost: Floats, expected: Floats) -> Mask:
    """Mark the few rows whose cost is enormously far from what was `expected` of them.

    Their errors must stand alone, and have no cause in `x`. A long tail has no gap in it, and real
    disasters gather at one end of some decision, as stock-outs do at small orders. Both belong to
    the mean cost, and are not marked.

    Examples:
        >>> cost = np.append(np.random.default_rng(0).lognormal(size=99), 900)
        >>> np.flatnonzero(find_slips(np.arange(100.0)[:, None] % 7, cost, np.ones(100))).tolist()
        [99]
    """
    usual_spread = np.ptp(np.quantile(cost, [0.25, 0.75]))
    alone = _stand_alone(x, cost - expected) & (np.abs(cost - expected) > usual_spread)
    if np.median(cost) > 0 and (low := np.quantile(cost, 0.05)) > 0:
        # Beside a long tail, a cost that was entered as 0 is far off only as a ratio.
        ratios = np.log(np.maximum(cost, 1e-6 * low) / np.maximum(expected, low))
        alone |= _stand_alone(x, ratios) & (cost < low)
    # A cost that is merely surprisingly good may be the very plan that the user is looking for.
    incredible = cost < np.minimum(expected / _FACTOR, expected * _FACTOR)
    return np.asarray(alone & ((cost > expected) | incredible))


def _stand_alone(x: Floats, errors: Floats) -> Mask:
    count, size = len(errors), np.abs(errors)
    most = min(max(5, count // 100), max(count // 20, 1))
    order = np.argsort(-size)[: most + 1]
    floor = _DEVIATIONS * 1.4826 * np.median(size)
    gaps = np.flatnonzero(size[order[:-1]] > np.maximum(_GAP * size[order[1:]], floor))
    marked = np.zeros(count, dtype=bool)
    if len(gaps) and not _gather(x, rows := x[order[: gaps[-1] + 1]]):
        marked[order[: len(rows)]] = True
    return marked


def _gather(x: Floats, rows: Floats) -> bool:
    """Return whether some rows lie nearer to one end of a column than chance would put them."""
    tails = np.append((x <= rows.max(axis=0)).mean(axis=0), (x >= rows.min(axis=0)).mean(axis=0))
    return bool(len(rows) > 1 and len(tails) * tails.min() ** len(rows) < _CHANCE)
