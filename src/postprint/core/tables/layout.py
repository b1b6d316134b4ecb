"""From a grid to named columns: leave out the rows and columns that are not data."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from postprint.core.errors import InputError, listing, warn
from postprint.core.tables import limits
from postprint.core.tables.cells import Grid, Origin, is_missing, quoted
from postprint.core.tables.columns import Column
from postprint.core.tables.headers import find_header, is_word, value_columns
from postprint.core.tables.totals import is_total_label

_MARKDOWN_RULE = re.compile(r"(?::?-{3,}:?)?")
_UNIT = re.compile(
    r"\(.+\)|\[.+\]|.+/.+|[%$€£¥]|°.|[kmcµ]?[gml]|m?s|min|h|k?wh?|eur|usd|gbp|pcs|units?|days?",
    re.IGNORECASE,
)
_PANDAS_BLANK = re.compile(r"Unnamed: \d+")


def arrange(grid: Grid, header_line: int | None) -> tuple[dict[str, Column], list[int]]:
    """Return a grid's columns by name, and the line of each of their rows."""
    if not grid.rows:
        raise InputError(f"{grid.origin}: holds no table, only blanks. Check that it was saved.")
    limits.check_size(grid.origin, rows=1, columns=max(map(len, grid.rows)))
    index = find_header(grid, header_line)
    body = Grid(grid.origin, grid.rows[index + 1 :], grid.lines[index + 1 :])
    if index < 0:
        header = [f"column_{position + 1}" for position in range(_extent(body.rows[0]))]
        header += [""] * (len(body.rows[0]) - len(header))
    else:
        header = grid.rows[index]
    typed = value_columns(body.rows)
    _drop_repeated_headers(body, header, typed)
    if index >= 0:
        _drop_units(body, typed)
    _drop_notes(body, header, typed)
    _square(body, header)
    unnamed = [Column([row[position] for row in body.rows]) for position in range(len(header))]
    columns = name_columns(header, unnamed, grid.origin)
    if len(columns) == 1:
        _warn_of_gaps(body)
    return columns, body.lines


def name_columns(header: list[str], columns: Sequence[Column], origin: Origin) -> dict[str, Column]:
    """Pair names with columns. A nameless one is left out if it is blank or numbers the rows."""
    named: list[tuple[str, Column]] = []
    for position, (name, column) in enumerate(zip(header, columns, strict=True), start=1):
        unnamed = f"{origin}: column {position} has no name"
        if name and not _PANDAS_BLANK.fullmatch(name):
            named.append((str(name), column))
        elif not named and column.is_numeric and _counts_rows(column):
            warn("index_skipped", f"{unnamed}, and was left out as row numbers. Name it to use it.")
        elif column.is_numeric or any(column.cells):
            warn("unnamed_column", f'{unnamed}, so it is called "column_{position}".')
            named.append((f"column_{position}", column))
    check_names([name for name, _ in named], origin)
    return dict(named)


def check_names(names: Sequence[str], origin: Origin) -> None:
    """Refuse a table in which a name does not tell which column is meant."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{origin}: {count} columns are named {quoted(name)}. Give each its own name."
            )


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
    if body.rows and all(map(_MARKDOWN_RULE.fullmatch, body.rows[0])):
        del body.rows[0], body.lines[0]
    if len(body.rows) < 2:
        return
    cells = [cell for at, cell in enumerate(body.rows[0]) if at in typed and not is_missing(cell)]
    # Other words over numbers may be mistakes in a row of data, which must not vanish.
    if all(map(is_word, cells)) and any(map(_UNIT.fullmatch, cells)):
        _drop(body, [0], "units_skipped", f"a row of units ({listing(map(quoted, cells))})")


def _drop_notes(body: Grid, header: list[str], typed: set[int]) -> None:
    """Drop remarks under the table: lone phrases, below a gap or under a column of values."""
    if _extent(header) < 2:
        return
    start = end = len(body.rows)
    while start > 1 and _is_remark(body.rows[start - 1]):
        start -= 1
    if 0 not in typed:
        gaps = (at for at in range(start, end) if body.lines[at] > body.lines[at - 1] + 1)
        start = next(gaps, end) if typed else end
    _drop(body, range(start, end), "notes_skipped", "notes under the table")


def _is_remark(row: list[str]) -> bool:
    first = row[0]
    return " " in first and not any(row[1:]) and is_word(first) and not is_total_label(first)


def _square(body: Grid, header: list[str]) -> None:
    """Refuse rows whose cells may have slipped into the wrong columns, and pad the rest."""
    width = _extent(header)
    is_text = body.origin.unit == "line"  # the cells of a workbook cannot slip
    for row, line in zip(body.rows, body.lines, strict=True):
        if is_text and (len(row) < width or any(row[width:])):
            found = len(row) if len(row) < width else _extent(row)
            remedy = (
                "The line may be cut short; complete it or remove it"
                if found < width
                else "Name every column, and put quotation marks around cells that hold a delimiter"
            )
            raise InputError(
                f"{body.origin.place(line)}: expected {width} cells, as in the header, found "
                f"{found}.\n{remedy}. If the table is misread, give --delimiter or --header-line."
            )
        row += [""] * (len(header) - len(row))


def _counts_rows(column: Column) -> bool:
    """Return whether a column could be row numbers, perhaps filtered or shuffled."""
    values = np.sort(column.values("."))
    return bool(values[0] >= 0 and (values == np.rint(values)).all() and np.diff(values).all())


def _warn_of_gaps(body: Grid) -> None:
    """Report a blank row inside a lone column of values, where it may be a missing one."""
    pairs = itertools.pairwise(body.lines)
    gap = next((above + 1 for above, below in pairs if below > above + 1), None)
    if gap and value_columns(body.rows):
        warn(
            "blank_skipped",
            f"{body.origin.place(gap)}: left out as blank. If a value is missing, write NA there.",
        )


def _extent(row: list[str]) -> int:
    """Return the length of a row without the blanks at its end."""
    return next((length for length in range(len(row), 0, -1) if row[length - 1]), 0)
