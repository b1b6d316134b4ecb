"""A table that has been read. Callers ask for each column as the type that they need."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from postprint.core.errors import InputError, listing, suggest_name, warn
from postprint.core.tables.cells import Origin, fold, is_missing, quoted
from postprint.core.tables.columns import Column
from postprint.core.tables.dates import parse_count, parse_date
from postprint.core.tables.decimals import Certainty, choose_decimal, proven_marks
from postprint.core.tables.numerals import form_of

_LARGEST_WHOLE = 2**53 - 1  # past this, floats skip whole numbers
_MARK_NAMES = {".": "point", ",": "comma"}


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
        return self._decimal or ("," if proven_marks(self._columns.values()) == {","} else ".")

    def has(self, name: str) -> bool:
        """Return whether some column has this name, whatever its case and padding."""
        return bool(self._matches(name))

    def resolve(self, name: str) -> str:
        """Return the file's own spelling of a column's name, or an error with the nearest."""
        matches = self._matches(name)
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

    def numbers(
        self, name: str, *, whole: bool = False, allow_missing: bool = False, remedy: str = ""
    ) -> NDArray[np.float64]:
        """Return a column as finite numbers.

        Args:
            name: The column.
            whole: Refuse fractions.
            allow_missing: Give NaN for a blank cell, `NA` and the like, instead of refusing it.
            remedy: What to tell the user to do about a refused cell, as a sentence.

        Raises:
            InputError: A cell is refused, or the decimal mark is ambiguous.
        """
        name = self.resolve(name)
        column = self._columns[name]
        decimal, certainty = (
            (self._decimal, Certainty.SURE)
            if self._decimal
            else choose_decimal(column, self._columns.values(), self.delimiter)
        )
        values = column.values(decimal)
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            cell = column.cells[row]
            if not (allow_missing and is_missing(cell)):
                raise self._refusal(row, name, _expectation(cell, decimal), remedy)
        self._check_units(name)
        if certainty is Certainty.AMBIGUOUS:
            raise self._ambiguity(name)
        if whole:
            self._check_whole(name, values, remedy)
        self._report_reading(name, values, decimal, certainty)
        return values

    def dates(self, name: str, *, day_first: bool | None = None) -> NDArray[np.datetime64]:
        """Return a column as `datetime64[us]`. Times with a zone are converted to UTC.

        Args:
            name: The column.
            day_first: Whether 01/02/2024 is in February. By default the column must show it.

        Raises:
            InputError: A cell is not a date, or the order of day and month is ambiguous.
        """
        name = self.resolve(name)
        cells = self._columns[name].cells
        distinct = dict.fromkeys(cells)
        counts = {cell: moment for cell in distinct if (moment := parse_count(cell))}
        if cells and len(counts) == len(distinct):
            self._report(0, name, "date_format", f"{counts[cells[0]]}, by counting days or seconds")
            moments = counts
        else:
            moments = self._spelled_dates(name, day_first)
        naive = [moments[cell].replace(tzinfo=None) for cell in cells]
        return np.array(naive, dtype="datetime64[us]")

    def _matches(self, name: str) -> list[str]:
        if name in self._columns:
            return [name]
        folded = fold(name)
        return [column for column in self.columns if fold(column) == folded]

    def _refusal(self, row: int, name: str, expected: str, remedy: str = "") -> InputError:
        cell = self._columns[name].cells[row]
        found = quoted(cell) if cell else "an empty cell"
        return InputError(
            f"{self.place(row, name)}: expected {expected}, found {found}.\n"
            f"{remedy or 'Correct the cell.'}"
        )

    def _report(self, row: int, name: str, code: str, reading: str, advice: str = "") -> None:
        cell = quoted(self._columns[name].cells[row])
        message = f"{self.place(row, name)}: read {cell} as {reading}, and others like it. {advice}"
        warn(code, message.strip())

    def _ambiguity(self, name: str) -> InputError:
        column = self._columns[name]
        row = column.first(lambda form: form.doubt) or 0
        point, comma = (f"{Column([column.cells[row]]).values(mark)[0]:g}" for mark in ".,")
        return InputError(
            f"{self.place(row, name)}: {quoted(column.cells[row])} could be {point} or {comma}, "
            f"and the file does not show which.\n"
            f"Give --decimal point for {point}, or --decimal comma for {comma}."
        )

    def _check_units(self, name: str) -> None:
        """Refuse two currencies in a column, or percentages among other numbers."""
        column = self._columns[name]
        row = column.first(lambda form: form.unit)
        form = None if row is None else form_of(column.cells[row])
        if form:
            allowed = {"%"} if form.unit == "%" else {form.unit, ""}
            odd = column.first(lambda other: other.unit not in allowed)
            if odd is not None:
                expected = f"a number in {form.unit}, like others in the column"
                raise self._refusal(odd, name, expected, "Use one unit throughout.")

    def _check_whole(self, name: str, values: NDArray[np.float64], remedy: str) -> None:
        for refused, expected in (
            (np.abs(values - np.rint(values)) > 0, "a whole number"),
            (np.abs(values) > _LARGEST_WHOLE, f"a whole number up to {_LARGEST_WHOLE:,}"),
        ):
            if refused.any():
                raise self._refusal(int(refused.argmax()), name, expected, remedy)

    def _report_reading(
        self, name: str, values: NDArray[np.float64], decimal: str, certainty: Certainty
    ) -> None:
        """Show the user one number of each kind that took some interpreting."""
        column = self._columns[name]
        if decimal == "," and not self._decimal:
            warn("decimal_comma", f"{self._origin}: numbers were read with a decimal comma.")
        row = column.first(lambda form: form.doubt) if certainty is Certainty.LIKELY else None
        if row is not None:
            other = _MARK_NAMES["," if decimal == "." else "."]
            advice = f"If that is wrong, give --decimal {other}."
            self._report(row, name, "decimal_guessed", f"{values[row]:.15g}", advice)
        row = column.first(lambda form: form.adorned or form.thousands)
        if row is not None:
            self._report(row, name, "number_format", f"{values[row]:.15g}")

    def _spelled_dates(self, name: str, day_first: bool | None) -> dict[str, datetime]:
        """Return the moment of each distinct cell, in the one order that suits them all."""
        cells = self._columns[name].cells
        distinct = dict.fromkeys(cells)
        readings = [
            {cell: moment for cell in distinct if (moment := parse_date(cell, day_first=order))}
            for order in ((True, False) if day_first is None else (day_first,))
        ]
        moments, other = max(readings, key=len), min(reversed(readings), key=len)
        for row, cell in enumerate(cells):
            if cell not in moments:
                remedy = "Write dates like 2024-01-31, or with day and month in one order."
                raise self._refusal(row, name, "a date", remedy)
            if moments[cell].tzinfo != moments[cells[0]].tzinfo:
                remedy = "Give every time a zone, or none."
                raise self._refusal(row, name, f"a time like {quoted(cells[0])}", remedy)
        open_cell = next((cell for cell in other if other[cell] != moments.get(cell)), None)
        if open_cell is not None:
            row = cells.index(open_cell)
            if len(other) == len(moments):
                raise InputError(
                    f"{self.place(row, name)}: {quoted(open_cell)} could be "
                    f"{moments[open_cell].date()} or {other[open_cell].date()}, and the column "
                    "does not show which.\nGive --day-first or --month-first."
                )
            self._report(row, name, "date_format", str(moments[open_cell].date()))
        return moments


def _expectation(cell: str, decimal: str) -> str:
    """Return what a cell that gave no finite number should have been."""
    form = form_of(cell)
    if form and form.decimal not in ("", decimal):
        return f"a number with a decimal {_MARK_NAMES[decimal]} (see --decimal)"
    return "a finite number" if form or re.match(r"(?i)[+-]?(inf(inity)?|∞)$", cell) else "a number"
