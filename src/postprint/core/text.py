"""Numbers, tables and users' own text as people read them, in a terminal or a report."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

# A terminal would obey these, and an SVG file cannot hold them.
_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f"  # all but tab and newline
    r"\u202d\u202e"  # these reverse the rest of a line, numbers included
    r"\ud800-\udfff\ufffe\uffff]"  # not characters at all, as in a file name that is not UTF-8
)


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


def fold(name: str) -> str:
    """Return a name without the differences that a reader would not notice or mean."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def quoted(text: str) -> str:
    """Return a user's text for a message: in quotes, short, and safe to print in a terminal."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:60])
    return f'"{shown}..."' if len(text) > 60 else f'"{shown}"'


def escape_controls(text: str) -> str:
    r"""Return text with its control characters spelled out, so that two names still differ.

    Examples:
        >>> print(escape_controls("\x1b[31m東京"))
        \x1b[31m東京
    """
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def drop_controls(text: str) -> str:
    """Return running text, such as a model's reply, without its control characters."""
    return _CONTROLS.sub("", text)
