"""What every format is first turned into: cells of text that know where they came from."""

import datetime
import math
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from postprint.core.text import quoted

_MISSING = frozenset(
    {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "<na>", "nan", "nat"}
    | {"null", "none"}
)


class Stored(str):
    """The text of a cell that its file stores as a number: its decimal mark is not in doubt."""

    __slots__ = ()


@dataclass(frozen=True)
class Origin:
    """Where a table came from.

    Attributes:
        path: The file, as the user named it.
        unit: What the file is counted in: "line", "row" or "record".
        sheet: The workbook's sheet, if it is one.
        delimiter: What separates the cells, in text with several columns.
        is_laid_out: Whether people may have added titles and totals, as in a spreadsheet.
    """

    path: Path
    unit: str = "line"
    sheet: str | None = None
    delimiter: str | None = None
    is_laid_out: bool = False

    def __str__(self) -> str:
        return str(self.path) if self.sheet is None else f"{self.path}, sheet {quoted(self.sheet)}"

    def place(self, line: int, column: str | None = None) -> str:
        """Return the opening of a message about a line, or about one cell of it."""
        place = f"{self}, {self.unit} {line}"
        return place if column is None else f"{place}, column {quoted(column)}"


@dataclass(frozen=True)
class Grid:
    """The rows of a file that are not blank, before any is known to be the header.

    Attributes:
        origin: The file.
        rows: Trimmed cells. Rows may differ in length.
        lines: The line on which each row starts, from 1.
    """

    origin: Origin
    rows: list[list[str]]
    lines: list[int]


def to_cell(value: object) -> str:
    """Return a value from a workbook, JSON or Parquet as a cell; `None` and NaN are blank.

    Examples:
        >>> [to_cell(value) for value in (12.0, 0.1, None, True, datetime.date(2024, 1, 2))]
        ['12', '0.1', '', 'true', '2024-01-02']
    """
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | Decimal):
        return Stored(str(value).removesuffix(".0"))
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value)


def is_missing(cell: str) -> bool:
    """Return whether a cell, in a column of numbers or dates, says that there is no value."""
    return cell.strip().lower() in _MISSING
