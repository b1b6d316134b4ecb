"""A column as dates: find the one reading that suits every cell."""

import re
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from postprint.core.errors import InputError
from postprint.core.tables.cells import quoted
from postprint.core.tables.columns import PlacedColumn
from postprint.core.tables.moments import parse_count, parse_date

_SHORT_YEAR = re.compile(r"\d\d?[-/.]\w+[-/.]\d\d\b")  # the year could as well be the first part


def read_dates(placed: PlacedColumn, day_first: bool | None) -> NDArray[np.datetime64]:
    """Return a column's dates. See `Table.dates`."""
    cells = placed.column.cells
    distinct = dict.fromkeys(cells)
    moments = {cell: moment for cell in distinct if (moment := parse_count(cell))}
    if len(moments) < len(distinct):
        moments = _read_spelled(placed, day_first)
    elif cells:
        placed.report(0, "date_format", f"a count of days or seconds, {moments[cells[0]]}")
    return np.array([moments[cell].replace(tzinfo=None) for cell in cells], dtype="datetime64[us]")


def _read_spelled(placed: PlacedColumn, day_first: bool | None) -> dict[str, datetime]:
    """Return the moment of each distinct cell."""
    cells = placed.column.cells
    distinct = dict.fromkeys(cells)
    readings = [
        {cell: moment for cell in distinct if (moment := parse_date(cell, day_first=order))}
        for order in ((True, False) if day_first is None else (day_first,))
    ]
    readings.sort(key=len, reverse=True)
    best, other = readings[0], readings[-1]
    for cell in distinct:
        if cell not in best:
            remedy = "Write it like 2024-01-31, or with day and month in the column's order."
            raise placed.refusal(cells.index(cell), "a date", remedy)
        if best[cell].tzinfo != best[cells[0]].tzinfo:
            expected = f"a time like {quoted(cells[0])}"
            raise placed.refusal(cells.index(cell), expected, "Give every time a zone, or none.")

    two_way = next((cell for cell in other if other[cell] != best[cell]), None)
    if two_way and len(other) == len(best):
        raise InputError(
            f"{placed.place(cells.index(two_way))}: {quoted(two_way)} could be "
            f"{best[two_way].date()} or {other[two_way].date()}, and the column does not show "
            "which.\nGive --day-first or --month-first."
        )
    if guessed := two_way or next(filter(_SHORT_YEAR.match, distinct), None):
        placed.report(cells.index(guessed), "date_format", str(best[guessed].date()))
    return best
