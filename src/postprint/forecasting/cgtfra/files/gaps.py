"""Tell a log, in which a day with no row is a day with no sale, from a table with gaps."""

import re

import numpy as np

from postprint.core.arrays import Floats, Mask

_SOLD = re.compile(
    r"sale|sold|qty|quantit|unit|order|revenue|amount|demand|purchase|booking", re.IGNORECASE
)


def looks_like_log(values: Floats, is_absent: Mask, columns: list[str]) -> bool:
    """Return whether absent rows are likelier zeros than missing values.

    A log never records a zero. Either its counts run down to 1, so that zeros must have occurred,
    or much is absent here and there from something that is named like sales or comes in lumps.

    Args:
        values: `(rows, series)`.
        is_absent: The cells with no row, between each series' first value and its last.
        columns: The names of the columns of values.
    """
    seen = values[~np.isnan(values)]
    if not is_absent.any() or (seen == 0).any() or np.mean(seen < 0) > 0.05:
        return False
    share = is_absent.sum() / (is_absent.sum() + len(seen))
    runs = np.count_nonzero(is_absent[1:] & ~is_absent[:-1])
    ones = np.count_nonzero(seen == 1)
    if not (seen % 1).any() and ones >= max(runs / 5, 3) and ones >= is_absent.sum() / 20:
        return True
    if runs < 5 or share < 0.1:
        return False
    # Readings follow one another closely, and separate sales do not.
    steps = np.concatenate([np.diff(column[~np.isnan(column)]) for column in values.T])
    is_lumpy = np.abs(steps).mean() > 0.4 * np.abs(seen).mean()
    is_sold = any(map(_SOLD.search, columns))
    return bool((is_sold and is_lumpy) or (share >= 0.25 and (is_sold or is_lumpy)))
