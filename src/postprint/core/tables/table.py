"""A table that has been read. Callers ask for each column as the type that they need."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from postprint.core.errors import InputError, listing, suggest_name, warn
from postprint.core.text import quoted
from .cells import Origin
from .layout.names import matching_names
from .values.columns import Column, PlacedColumn
from .values.dates import holds_dates, read_dates
from .values.decimals import Certainty, choose_decimal, proven_marks
from .values.numbers import read_numbers


class Table:
    """Named columns of equal length, made by `read_table`.

    Attributes:
        path: The file, as the user named it.
        columns: The trimmed names, in the file's order.
        lines: Each row's line in the file, from 1; or its row in the sheet; or its record.
        delimiter: What separates the cells, if the file is text with several columns.
    """

    def __init__(
        self,
        origin: Origin,
        columns: Mapping[str, Column],
        lines: Sequence[int],
        decimal: str | None = None,
    ) -> None:
        self.path: Path = origin.path
        self.columns = list(columns)
        self.lines = lines
        self.delimiter = origin.delimiter
        self._origin = origin
        self._columns = columns
        self._decimal = decimal

    def __len__(self) -> int:
        return len(self.lines)

    def __repr__(self) -> str:
        return f"<Table {self._origin}: {len(self):,} rows of {listing(self.columns)}>"

    @property
    def decimal(self) -> str:
        """The decimal mark of the table as a whole: "." unless it is known to be ","."""
        return self._decimal or ("," if self._proven_marks == {","} else ".")

    def has(self, name: str) -> bool:
        """Return whether some column has this name, whatever its case, padding and underscores."""
        return bool(matching_names(name, self._columns))

    def resolve(self, name: str) -> str:
        """Return the file's own spelling of a column's name, or an error with the nearest."""
        matches = matching_names(name, self._columns)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"{self._origin}: {quoted(name)} could be any of the columns "
                f"{listing(map(quoted, matches))}. Spell it exactly."
            )
        known = [quoted(column)[1:-1] for column in self.columns]
        remedy = suggest_name(name, known) if known else "The table has no columns."
        raise InputError(f"{self._origin}: no column is named {quoted(name)}. {remedy}")

    def place(self, row: int, column: str | None = None) -> str:
        """Return where a row (from 0) or a cell is: `orders.csv, line 14, column "trucks"`."""
        name = self.resolve(column) if column is not None and self.has(column) else column
        return self._origin.place(self.lines[row], name)

    def text(self, name: str) -> list[str]:
        """Return a column as it is written, so that `NA` and `007` survive. Blanks are ""."""
        return list(map(str, self._columns[self.resolve(name)].cells))

    def blanked(self, name: str, rows: Sequence[bool]) -> "Table":
        """Return the table with a column emptied in the marked rows, whose words were read."""
        name = self.resolve(name)
        marked = zip(self._columns[name].cells, rows, strict=True)
        emptied = Column(["" if is_marked else cell for cell, is_marked in marked])
        return Table(self._origin, {**self._columns, name: emptied}, self.lines, self._decimal)

    def holds_numbers(self, name: str) -> bool:
        """Return whether most of a column's filled cells are numbers."""
        return self._columns[self.resolve(name)].is_numeric

    def holds_dates(self, name: str) -> bool:
        """Return whether most of a column's first cells spell out a date. Bare numbers do not."""
        return holds_dates(self._columns[self.resolve(name)])

    def numbers(
        self,
        name: str,
        *,
        whole: bool = False,
        allow_missing: bool = False,
        blank_infinite: bool = False,
        remedy: str = "",
    ) -> NDArray[np.float64]:
        """Return a column as finite numbers.

        Args:
            name: The column.
            whole: Refuse fractions.
            allow_missing: Give NaN for a blank cell, `NA` and the like, instead of refusing it.
            blank_infinite: Give NaN for infinity too, with a warning.
            remedy: What to tell the user to do about a refused cell, as a sentence.

        Raises:
            InputError: A cell is refused, or the decimal mark is ambiguous.
        """
        placed = self._placed(name)
        if self._decimal:
            decimal, certainty = self._decimal, Certainty.SURE
        else:
            decimal, certainty = choose_decimal(placed.column, self._proven_marks, self.delimiter)
            if decimal == ",":
                warn("decimal_comma", f"{self._origin}: numbers were read with a decimal comma.")
        return read_numbers(
            placed,
            decimal,
            certainty,
            whole=whole,
            allow_missing=allow_missing,
            blank_infinite=blank_infinite,
            remedy=remedy,
        )

    def dates(self, name: str, *, day_first: bool | None = None) -> NDArray[np.datetime64]:
        """Return a column as `datetime64[us]`. Times with a zone are converted to UTC.

        Args:
            name: The column.
            day_first: Whether 01/02/2024 is in February. By default the column must show it.

        Raises:
            InputError: A cell is not a date, or the order of day and month is ambiguous.
        """
        local, offsets = self.local_dates(name, day_first=day_first)
        return local if offsets is None else local - offsets

    def local_dates(
        self,
        name: str,
        *,
        day_first: bool | None = None,
        year_first: bool = False,
        cells: list[str] | None = None,
    ) -> tuple[NDArray[np.datetime64], NDArray[np.timedelta64] | None]:
        """Return a column's dates as its clocks show them, and their offsets from UTC if any.

        Args:
            name: The column.
            day_first: As in `dates`.
            year_first: Read 24/01/02 as 2 January 2024, whatever the column shows.
            cells: Text to read in the column's place, such as its cells joined with another's.
        """
        placed = self._placed(name)
        if cells:
            placed = PlacedColumn(Column(cells), placed.place)
        return read_dates(placed, day_first, year_first)

    @functools.cached_property
    def _proven_marks(self) -> set[str]:
        return proven_marks(self._columns.values())

    def _placed(self, name: str) -> PlacedColumn:
        name = self.resolve(name)
        return PlacedColumn(self._columns[name], functools.partial(self.place, column=name))
