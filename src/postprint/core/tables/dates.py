"""A column as dates: find the one reading that suits every cell."""

import re
from datetime import datetime
from itertools import chain, islice, pairwise

import numpy as np
from numpy.typing import NDArray

from postprint.core.errors import InputError
from postprint.core.tables.cells import quoted
from postprint.core.tables.columns import Column, ParsedColumn, PlacedColumn
from postprint.core.tables.moments import MONTH_AND_SHORT_YEAR, parse_count, parse_date

_SHORT_YEAR = re.compile(r"\d\d?[-/.]\w+[-/.]\d\d\b")  # the year could as well be the first part
_BARE_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def holds_dates(column: Column) -> bool:
    """Return whether a column is of dates. See `Table.holds_dates`."""
    if isinstance(column, ParsedColumn):
        return False
    sample = list(islice(filter(None, column.cells), 50))
    dates = [
        cell
        for cell in sample
        if not _BARE_NUMBER.fullmatch(cell)
        and (parse_date(cell, day_first=True) or parse_date(cell, day_first=False))
    ]
    return 2 * len(dates) > len(sample)


def read_dates(
    placed: PlacedColumn, day_first: bool | None
) -> tuple[NDArray[np.datetime64], NDArray[np.timedelta64] | None]:
    """Return a column's dates and offsets. See `Table.local_dates`."""
    cells = placed.column.cells
    distinct = dict.fromkeys(cells)
    moments = {cell: moment for cell in distinct if (moment := parse_count(cell))}
    if len(moments) < len(distinct):
        moments = _read_spelled(placed, day_first)
    elif cells:
        placed.report(0, "date_format", f"a count of days or seconds, {moments[cells[0]]}")
    numbers = {cell: number for number, cell in enumerate(moments)}
    rows = np.array([numbers[cell] for cell in cells], dtype=np.intp)
    local = np.array([each.replace(tzinfo=None) for each in moments.values()], "datetime64[us]")
    if not cells or moments[cells[0]].tzinfo is None:
        return local[rows], None
    offsets = np.array([each.utcoffset() for each in moments.values()], "timedelta64[us]")
    return local[rows], offsets[rows]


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
        if (best[cell].tzinfo is None) != (best[cells[0]].tzinfo is None):
            expected = f"a time like {quoted(cells[0])}"
            raise placed.refusal(cells.index(cell), expected, "Give every time a zone, or none.")

    two_way = next((cell for cell in other if other[cell] != best[cell]), None)
    if two_way and len(other) == len(best):
        raise InputError(
            f"{placed.place(cells.index(two_way))}: {quoted(two_way)} could be "
            f"{best[two_way].date()} or {other[two_way].date()}, and the column does not show "
            "which.\nGive --day-first or --month-first."
        )
    months = [cell for cell in distinct if MONTH_AND_SHORT_YEAR.fullmatch(cell)]
    if 2 * sum(best[a].month == best[b].month for a, b in pairwise(months)) > len(months):
        remedy = "Its number could be a day or a year. Write the year in full."
        raise placed.refusal(cells.index(months[0]), "a date", remedy)
    if guessed := two_way or next(chain(months, filter(_SHORT_YEAR.match, distinct)), None):
        placed.report(cells.index(guessed), "date_format", str(best[guessed].date()))
    return best
