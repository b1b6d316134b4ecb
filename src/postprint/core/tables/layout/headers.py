"""Which row of a grid names the columns."""

import statistics
from collections import Counter

from postprint.core.errors import InputError, warn
from postprint.core.text import quoted
from postprint.core.voice import if_flags
from ..cells import Grid, is_missing
from ..values.moments import parse_date
from ..values.numerals import form_of

_SAMPLE_ROWS = 200


def is_value(cell: str) -> bool:
    """Return whether a cell is a number or a date."""
    return bool(
        form_of(cell) or parse_date(cell, day_first=True) or parse_date(cell, day_first=False)
    )


def is_word(cell: str) -> bool:
    """Return whether a cell is text: neither a value nor a sign that one is missing."""
    return not is_missing(cell) and not is_value(cell)


def value_columns(rows: list[list[str]]) -> set[int]:
    """Return the positions of the columns that hold numbers or dates, for the most part."""
    sample = rows[:_SAMPLE_ROWS]
    votes: Counter[int] = Counter()
    for row in sample[len(sample) // 2 :]:  # the first half may be titles
        for position, cell in enumerate(row):
            if not is_missing(cell):
                votes[position] += 1 if is_value(cell) else -1
    return {position for position, vote in votes.items() if vote >= 0}


def find_header(grid: Grid, header_line: int | None) -> int:
    """Return the index of the row of names, or -1 where the user says that there is none."""
    if header_line == 0:
        return -1
    if header_line is not None:
        if header_line not in grid.lines:
            raise InputError(
                f"{grid.origin.place(header_line)}: no row starts here, so it cannot be the "
                "header. Correct `header_line`."
            )
        return grid.lines.index(header_line)
    header = _guess_header(grid)
    if header:
        warn(
            "title_skipped",
            f"{grid.origin.place(grid.lines[header])}: read as the header, leaving out what is "
            f"above it ({quoted(max(grid.rows[0], key=len))})."
            + if_flags(" If not, give --header-line."),
        )
    return header


def _guess_header(grid: Grid) -> int:
    """Return the row most like a header, among those above the first row of values."""
    rows = grid.rows[:_SAMPLE_ROWS]
    typed = value_columns(rows)
    usual_fill = statistics.median_high(_fill(row) for row in rows[len(rows) // 2 :])
    usual_length = statistics.mode(len(row) for row in reversed(rows))

    def is_data(row: list[str]) -> bool:
        cells = [cell for position, cell in enumerate(row) if position in typed]
        return any(map(is_value, cells)) and not any(map(is_word, cells))

    full = [index for index, row in enumerate(rows) if _fill(row) >= usual_fill]
    first_data = next((index for index in full if is_data(rows[index])), None)
    if first_data is None:
        # Among words alone, only a title stands out: it has one cell where the table has more.
        widest = max(map(_fill, rows))
        return next(index for index, row in enumerate(rows) if _fill(row) >= min(widest, 2))

    def merit(index: int) -> tuple[int, ...]:
        row = rows[index]
        follows_gap = index > 0 and grid.lines[index] > grid.lines[index - 1] + 1
        return (
            len(row) >= usual_length,
            not row[0].startswith("#") or index == first_data - 1,
            len(set(filter(is_word, row))),
            _fill(row),
            follows_gap and index == first_data - 1 and not any(map(is_data, rows[:index])),
        )

    header = max(range(first_data), key=merit, default=None)
    if header is None or (_fill(rows[header]) == 1 and usual_fill > 2):
        line = grid.lines[first_data]
        found = next(filter(is_value, rows[first_data]))
        raise InputError(
            f"{grid.origin.place(line)}: expected column names, found the value {quoted(found)}.\n"
            + if_flags(
                f"Give --header-line 0 if the table has no header, or --header-line {line} if "
                "this is it.",
                otherwise="Put a row of names above the values, or pass a DataFrame.",
            )
        )
    return header


def _fill(row: list[str]) -> int:
    return len(row) - row.count("")
