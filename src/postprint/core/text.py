"""Numbers and tables as people read them, in a terminal or a report."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

from postprint.core.controls import escape_controls


def format_number(value: float, *, digits: int = 4) -> str:
    """Round to `digits` significant figures, but keep every digit before the point.

    Examples:
        >>> [format_number(x) for x in (93.4567, 1234567.8, 0.000123456, 3e-9, 2.0)]
        ['93.46', '1,234,568', '0.0001235', '3e-09', '2']
    """
    if math.isfinite(value) and 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"  # adding zero turns -0.0 into 0.0


def format_cell(value: object) -> str:
    """Return any table cell as text; `None` is blank."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        return format_number(float(value))
    return str(value)


def is_number(value: object) -> bool:
    """Return whether a cell is aligned as a number."""
    return isinstance(value, Real) and not isinstance(value, bool)


def format_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out a table in plain text, with numbers to the right.

    Examples:
        >>> print(format_table(["depot", "trucks"], [["north", 3], ["south", 12]]))
        depot  trucks
        north       3
        south      12
    """
    rows = list(rows)
    texts = [[_on_one_line(format_cell(cell)) for cell in row] for row in (columns, *rows)]
    laid_out = []
    for index, cells in enumerate(zip(*texts, strict=True)):
        width = max(len(cell) for cell in cells)
        align = str.rjust if any(is_number(row[index]) for row in rows) else str.ljust
        laid_out.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*laid_out, strict=True))


def _on_one_line(text: str) -> str:
    """Keep a user's text from moving the columns, or from passing for a row of its own."""
    return escape_controls(text).replace("\n", "\\n").replace("\t", " ")
