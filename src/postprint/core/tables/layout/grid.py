"""From a grid to columns: leave out the rows that are not data, and refuse ragged ones."""

import itertools
import re
from collections.abc import Sequence

from postprint.core.errors import InputError, listing, warn
from postprint.core.text import quoted
from postprint.core.voice import if_flags
from .. import limits
from ..cells import Grid, Origin, is_missing
from ..values.columns import Column, RawTable
from .headers import find_header, is_word, value_columns
from .summary_rows import is_summary_label

_RULE = re.compile(r":?-*:?")
_UNIT = re.compile(
    r"\(.+\)|\[.+\]|[a-z$€£]+/[a-z]+|[%$€£¥]|°.|[kmcµ]?[gml]|m?s|min|h|k?wh?|eur|usd|gbp"
    r"|pcs|units?|days?|count",
    re.IGNORECASE,
)


def arrange(grid: Grid, header_line: int | None) -> RawTable:
    """Return a grid's header, and its rows of data as columns."""
    origin = grid.origin
    if not grid.rows:
        raise InputError(f"{origin}: holds no table, only blanks. Check that it was saved.")
    limits.check_size(origin, rows=1, columns=max(map(len, grid.rows)))
    index = find_header(grid, header_line)
    body = Grid(origin, grid.rows[index + 1 :], grid.lines[index + 1 :])
    typed = value_columns(body.rows)
    if index < 0:
        header = [f"column_{position + 1}" for position in range(max(map(_extent, body.rows)))]
    else:
        header = grid.rows[index]
        _drop_repeated_headers(body, header, typed)
        _drop_units(body, typed)
    if origin.sheet is None:  # in a sheet, cells beyond the header have not slipped there
        header = header[: _extent(header)]
    if len(header) > 1:
        _drop_notes(body, typed)
    elif typed:
        _warn_of_gaps(origin, grid.lines[max(index, 0) :])
    _check_widths(body, len(header))
    columns = [Column([row[position] for row in body.rows]) for position in range(len(header))]
    return RawTable(origin, header, columns, body.lines)


def _drop(body: Grid, indices: Sequence[int], code: str, what: str) -> None:
    """Remove rows from the body, in place, and tell the user."""
    if indices:
        lines = listing(body.lines[index] for index in indices)
        unit = body.origin.unit + "s" * (len(indices) > 1)
        warn(code, f"{body.origin}, {unit} {lines}: left out as {what}.")
        dropped = set(indices)
        body.rows[:] = [row for index, row in enumerate(body.rows) if index not in dropped]
        body.lines[:] = [line for index, line in enumerate(body.lines) if index not in dropped]


def _drop_repeated_headers(body: Grid, header: list[str], typed: set[int]) -> None:
    # In a lone column of words, or under names that are numbers, a copy could be data.
    if any(map(is_word, header)) and (typed or len(header) > 1):
        copies = [index for index, row in enumerate(body.rows) if row == header]
        _drop(body, copies, "repeated_header", "a repeat of the header")


def _drop_units(body: Grid, typed: set[int]) -> None:
    if body.rows and len(body.rows[0]) > 1 and all(map(_RULE.fullmatch, body.rows[0])):
        _drop(body, [0], "units_skipped", "a row of dashes")
    if len(body.rows) < 2:
        return
    cells = [cell for at, cell in enumerate(body.rows[0]) if at in typed and not is_missing(cell)]
    # Other words over numbers may be mistakes in a row of data, which must not vanish.
    if all(map(is_word, cells)) and any(map(_UNIT.fullmatch, cells)):
        _drop(body, [0], "units_skipped", f"a row of units ({listing(map(quoted, cells))})")


def _drop_notes(body: Grid, typed: set[int]) -> None:
    """Drop remarks under the table: lone phrases, below a gap or under a column of values."""
    start = end = len(body.rows)
    while start > 1 and _is_remark(body.rows[start - 1]):
        start -= 1
    if 0 not in typed:
        gaps = (at for at in range(start, end) if body.lines[at] > body.lines[at - 1] + 1)
        start = next(gaps, end) if typed else end
    _drop(body, range(start, end), "notes_skipped", "notes under the table")


def _is_remark(row: list[str]) -> bool:
    first = row[0]
    return " " in first and not any(row[1:]) and is_word(first) and not is_summary_label(first)


def _check_widths(body: Grid, width: int) -> None:
    """Refuse rows whose cells may have slipped into the wrong columns."""
    for row, line in zip(body.rows, body.lines, strict=True):
        if len(row) < width:
            found, remedy = len(row), "The line may be cut short: complete it or remove it"
        elif any(row[width:]):
            found, remedy = _extent(row), "Name every column, and quote cells that hold a delimiter"
        else:
            continue
        raise InputError(
            f"{body.origin.place(line)}: expected {width} cells, as in the header, found {found}.\n"
            f"{remedy}." + if_flags(" If the table is misread, give --delimiter or --header-line.")
        )


def _warn_of_gaps(origin: Origin, lines: list[int]) -> None:
    """Report a blank row inside a lone column of values, where it may be a missing one."""
    gap = next((above + 1 for above, below in itertools.pairwise(lines) if below > above + 1), None)
    if gap:
        warn(
            "blank_skipped",
            f"{origin.place(gap)}: left out as blank. If a value is missing, write NA there.",
        )


def _extent(row: list[str]) -> int:
    """Return the length of a row without the blanks at its end."""
    return next((length for length in range(len(row), 0, -1) if row[length - 1]), 0)
