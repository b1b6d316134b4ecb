"""Tell zeros from gaps: a log leaves its zeros out, and a product has zeros before its launch."""

import re
from typing import Literal

import numpy as np

from postprint.core.arrays import Floats, Mask

_SOLD = re.compile(
    r"sale|sold|qty|quantit|unit(?!y)|(?<!b)(?<!rec)order|revenue|amount|demand|purchase|booking",
    re.IGNORECASE,
)
_FEWEST_GAPS = 5
_FEWEST_ROWS = 12


def judge_absent_rows(
    values: Floats, is_absent: Mask, columns: list[str], season: int
) -> Literal["zero", "missing", "unclear"]:
    """Return what a table's absent rows mean.

    A log hardly ever records a zero. Either its counts run down to 1, so that zeros must have
    occurred, or it is named like sales and has many gaps: between lumps, or on closing days.
    With such gaps and no such name, or the name and no such pattern, it could be either.

    Args:
        values: `(rows, series)`.
        is_absent: The cells with no row, between each series' first value and its last.
        columns: The names of the columns of values.
        season: The rows in the calendar's cycle.
    """
    seen, absent = values[~np.isnan(values)], is_absent.sum(axis=0)
    if 10 * np.count_nonzero(seen == 0) >= absent.sum() or np.mean(seen < 0) > 0.05:
        return "missing"
    gaps, ones = (is_absent[1:] & ~is_absent[:-1]).sum(axis=0), np.count_nonzero(seen == 1)
    if gaps.sum() < _FEWEST_GAPS and absent.sum() > 3 * gaps.sum():  # a few outages
        return "missing"
    is_sold = any(map(_SOLD.search, columns))
    if not (seen % 1).any() and ones >= max(gaps.sum() / 5, absent.sum() / 20, 3):
        # Counts thin out toward their largest value. Ratings and ranks end at a common one.
        is_scale = seen.max() > 2 and np.count_nonzero(seen == seen.max()) >= ones / 3
        return "unclear" if is_scale and not is_sold else "zero"
    shares = absent / (absent + (~np.isnan(values)).sum(axis=0)).clip(1)
    is_gappy = (gaps >= _FEWEST_GAPS) & (shares >= 0.1) & ((~np.isnan(values)).sum(axis=0) > 1)
    if not is_gappy.any():
        return "missing"
    series = [column[~np.isnan(column)] for column in values.T[is_gappy]]
    # Readings follow one another closely, and separate sales do not, or are all alike.
    is_lumpy = np.mean([not 0 < _step(x) <= 0.4 * np.abs(x).mean() for x in series]) >= 0.5
    closes = _closes(values[:, is_gappy], is_absent[:, is_gappy], season)
    if not is_sold:
        is_smooth = np.mean([_step(x) < 0.5 * x.std() for x in series]) >= 0.5
        return "unclear" if is_lumpy or (closes and not is_smooth) else "missing"
    if is_lumpy or closes:
        return "zero"
    return "unclear" if np.median(shares[is_gappy]) >= 0.25 else "missing"


def before_launch(column: Floats) -> int:
    """Return the rows of zeros with which a series opens, if chance cannot explain them; or 0."""
    first = int((np.nan_to_num(column) != 0).argmax())
    zeros, later = np.count_nonzero(column[:first] == 0), column[first:]
    later = later[~np.isnan(later)]
    if zeros < _FEWEST_ROWS or len(later) < _FEWEST_ROWS:
        return 0
    # A series with off seasons may just have begun in one.
    longest = np.diff(np.flatnonzero(np.r_[later, 1])).max() - 1
    chance = (np.count_nonzero(later == 0) + 1) / (len(later) + 2)
    return first if zeros > 3 * longest and chance**zeros < 1e-6 else 0


def _step(values: Floats) -> float:
    return float(np.abs(np.diff(values)).mean())


def _closes(values: Floats, is_absent: Mask, season: int) -> bool:
    """Return whether most absent rows are at places in the season that hardly ever have a row."""
    cells = np.stack([is_absent, ~np.isnan(values)])
    cells = np.pad(cells, ((0, 0), (0, -len(values) % season), (0, 0)))
    absent, present = cells.reshape(2, -1, season, values.shape[1]).sum(axis=1)
    is_closed = (absent >= _FEWEST_GAPS) & (absent >= 9 * present)
    return season > 1 and bool(2 * absent[is_closed].sum() > absent.sum())
