"""A column as dates: find the one reading that suits every cell."""

import functools
import re
from collections.abc import Callable
from datetime import datetime
from itertools import chain, islice, pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from postprint.core.errors import InputError
from postprint.core.text import quoted
from .columns import Column, ParsedColumn, PlacedColumn
from .moments import (
    MONTH_AND_SHORT_YEAR,
    parse_count,
    parse_date,
    parse_year_first,
    split_zone_name,
)

_Reading: TypeAlias = dict[str, datetime]

# Each order is known by the argument that asks for it.
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = "`day_first=True`", "`day_first=False`", "`year_first=True`"
_ORDERS: dict[str, Callable[[str], datetime | None]] = {
    _DAY_FIRST: functools.partial(parse_date, day_first=True),
    _MONTH_FIRST: functools.partial(parse_date, day_first=False),
    _YEAR_FIRST: parse_year_first,
}
_SHORT_YEAR = re.compile(r"\d\d?(?:[-/.] ?(\w+)[-/.] ?\d\d?\b|年)")
_BARE_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SEASON = re.compile(r"[SD]?[TZ]$| (?:Standard|Daylight|Summer) Time$")
_UTC_NAMES = {"UTC", "GMT"}


def holds_dates(column: Column) -> bool:
    """Return whether a column is of dates. See `Table.holds_dates`."""
    if isinstance(column, ParsedColumn):
        return False
    sample = [split_zone_name(cell)[0] for cell in islice(filter(None, column.cells), 50)]
    dates = [
        cell
        for cell in sample
        if not _BARE_NUMBER.fullmatch(cell) and any(parse(cell) for parse in _ORDERS.values())
    ]
    return 2 * len(dates) > len(sample)


def read_dates(
    placed: PlacedColumn, day_first: bool | None, year_first: bool
) -> tuple[NDArray[np.datetime64], NDArray[np.timedelta64] | None]:
    """Return a column's dates and offsets. See `Table.local_dates`."""
    cells = placed.column.cells
    distinct = dict.fromkeys(cells)
    moments = {cell: moment for cell in distinct if (moment := parse_count(cell))}
    if len(moments) < len(distinct):
        moments = _read_spelled(placed, _allowed_orders(day_first, year_first))
    elif cells:
        placed.report(0, "date_format", f"a count of days or seconds, {moments[cells[0]]}")
    numbers = {cell: number for number, cell in enumerate(moments)}
    rows = np.array([numbers[cell] for cell in cells], dtype=np.intp)
    local = np.array([each.replace(tzinfo=None) for each in moments.values()], "datetime64[us]")
    if not cells or moments[cells[0]].tzinfo is None:
        return local[rows], None
    offsets = np.array([each.utcoffset() for each in moments.values()], "timedelta64[us]")
    return local[rows], offsets[rows]


def _allowed_orders(day_first: bool | None, year_first: bool) -> list[str]:
    if year_first:
        return [_YEAR_FIRST]
    return list(_ORDERS) if day_first is None else [_DAY_FIRST if day_first else _MONTH_FIRST]


def _read_spelled(placed: PlacedColumn, orders: list[str]) -> _Reading:
    """Return the moment of each distinct cell."""
    cells = placed.column.cells
    distinct = _without_zone_names(placed)
    short = next(filter(None, map(_SHORT_YEAR.match, distinct)), None)
    if not short and len(orders) > 1:
        orders = orders[:2]  # no year can come first but a whole one, which any order reads
    readings = {
        order: {cell: moment for cell, text in distinct.items() if (moment := _ORDERS[order](text))}
        for order in orders
    }
    best = max(readings.values(), key=len)
    for cell in distinct:
        if cell not in best:
            remedy = "Write it like 2024-01-31, or with day and month in the column's order."
            raise placed.refusal(cells.index(cell), "a date", remedy)
        if (best[cell].tzinfo is None) != (best[cells[0]].tzinfo is None):
            expected = f"a time like {quoted(cells[0])}"
            raise placed.refusal(cells.index(cell), expected, "Give every time a zone, or none.")

    is_guess = any(reading != best for reading in readings.values())
    complete = {order: x for order, x in readings.items() if len(x) == len(best)}
    if short and _YEAR_FIRST in complete and len(complete) > 1:
        complete = _place_year(complete, has_month_names=bool(short[1] and short[1].isalpha()))
    best = next(iter(complete.values()))
    two_way = next((x for x in best if any(y[x] != best[x] for y in complete.values())), None)
    if two_way:
        dates = dict.fromkeys(str(reading[two_way].date()) for reading in complete.values())
        raise InputError(
            f"{placed.place(cells.index(two_way))}: {quoted(two_way)} could be "
            f"{' or '.join(dates)}, and the column does not show which.\n"
            f"Give {' or '.join(complete)}."
        )
    months = [cell for cell in distinct if MONTH_AND_SHORT_YEAR.fullmatch(cell)]
    if 2 * sum(best[a].month == best[b].month for a, b in pairwise(months)) > len(months):
        remedy = "Its number could be a day or a year. Write the year in full."
        raise placed.refusal(cells.index(months[0]), "a date", remedy)
    if is_guess or months or short:
        shown = next(chain(months, filter(_SHORT_YEAR.match, distinct)), cells[0])
        placed.report(cells.index(shown), "date_format", str(best[shown].date()))
    return best


def _place_year(readings: dict[str, _Reading], *, has_month_names: bool) -> dict[str, _Reading]:
    """Return the readings that remain once the rows' order has shown where the year stands.

    A reading wins if only it has the dates in order, and it spans the least time. Order alone
    would mislead, since 31/01/23 sorted as text is in order with the year first.
    """
    first = {order: x for order, x in readings.items() if order == _YEAR_FIRST}
    last = {order: x for order, x in readings.items() if order != _YEAR_FIRST}
    for ours, theirs in ((first, last), (last, first)):
        if not any(map(_is_in_order, theirs.values())) and any(
            _is_in_order(x) and _span(x) < min(map(_span, theirs.values())) for x in ours.values()
        ):
            return ours
    return last if has_month_names else readings  # 31-Jan-23 is how spreadsheets write it


def _is_in_order(reading: _Reading) -> bool:
    """Return whether the days, as they first appear, run forward or backward."""
    days = list(dict.fromkeys(moment.date() for moment in reading.values()))
    return sorted(days) in (days, days[::-1])


def _span(reading: _Reading) -> int:
    days = [moment.toordinal() for moment in reading.values()]
    return max(days) - min(days)


def _without_zone_names(placed: PlacedColumn) -> dict[str, str]:
    """Return the text to parse for each distinct cell.

    A name such as CST stands for several zones, so times that have one are read as the clock shows.
    """
    cells = placed.column.cells
    split = {cell: split_zone_name(cell) for cell in dict.fromkeys(cells)}
    named = {name: cell for cell, (_, name) in reversed(split.items()) if name}
    if named.keys() <= _UTC_NAMES:
        return {cell: cell if name else text for cell, (text, name) in split.items()}
    if len({_SEASON.sub("", name) for name in named}) > 1 and named.keys() != {"GMT", "BST"}:
        row = max(map(cells.index, named.values()))
        raise placed.refusal(row, "one zone throughout", "Write offsets, such as +01:00, instead.")
    advice = "If clocks change within the table, give its `timezone`."
    placed.report(min(map(cells.index, named.values())), "date_format", "local time", advice)
    return {cell: text for cell, (text, _) in split.items()}
