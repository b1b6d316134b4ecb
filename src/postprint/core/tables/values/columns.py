"""Columns of cells, and what they show about how their numbers are written."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from postprint.core.errors import InputError, warn
from postprint.core.text import quoted
from ..cells import Origin, is_missing
from .numerals import Form, form_of, value_of


class Column:
    """Cells of text, which are parsed when numbers are asked for."""

    def __init__(self, cells: list[str]) -> None:
        self._cells = cells
        self._values: dict[str, NDArray[np.float64]] = {}

    @property
    def cells(self) -> list[str]:
        """The text of each row."""
        return self._cells

    @cached_property
    def examples(self) -> dict[Form, str]:
        """Each way in which the column writes a number, in order, with its first such cell."""
        examples: dict[Form, str] = {}
        for cell, form in self._forms.items():
            if form and form not in examples:
                examples[form] = cell
        return examples

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most of the cells that hold anything hold a number."""
        others = {cell for cell, form in self._forms.items() if form is None}
        if not others or len(others) == len(self._forms):
            return bool(self.examples)
        counts = Counter(filter(others.__contains__, self.cells))
        words = sum(count for cell, count in counts.items() if not is_missing(cell))
        return len(self.cells) - counts.total() > words

    @property
    def decimals(self) -> set[str]:
        """The decimal marks that some cell proves."""
        return {form.decimal for form in self.examples if form.decimal}

    @property
    def doubts(self) -> set[str]:
        """The marks that some cell could be using for decimals or for thousands."""
        return {form.doubt for form in self.examples if form.doubt}

    @property
    def possible_decimals(self) -> list[str]:
        """The decimal marks that the column's own cells leave open."""
        return sorted(self.decimals) or ([".", ","] if self.doubts else ["."])

    @property
    def words(self) -> list[str]:
        """The distinct cells that are not numbers."""
        return [cell for cell, form in self._forms.items() if form is None]

    def first(self, wanted: Callable[[Form], object]) -> int | None:
        """Return the first row whose number is written in a wanted way, if there is one."""
        cell = next((cell for form, cell in self.examples.items() if wanted(form)), None)
        return None if cell is None else self.cells.index(cell)

    def values(self, decimal: str) -> NDArray[np.float64]:
        """Return the numbers under a decimal mark, with NaN for other cells. Do not change them."""
        if decimal not in self._values:
            known = {cell: value_of(cell, form, decimal) for cell, form in self._forms.items()}
            self._values[decimal] = np.fromiter(map(known.__getitem__, self.cells), np.float64)
        return self._values[decimal]

    def cell(self, row: int) -> str:
        """Return the text of one row."""
        return self.cells[row]

    def without(self, rows: set[int]) -> "Column":
        """Return the column less some rows, keeping what has been parsed."""
        shorter = Column([cell for row, cell in enumerate(self.cells) if row not in rows])
        shorter._values = {mark: np.delete(x, list(rows)) for mark, x in self._values.items()}
        shorter._forms = {cell: self._forms[cell] for cell in dict.fromkeys(shorter.cells)}
        return shorter

    @cached_property
    def _forms(self) -> dict[str, Form | None]:
        return {cell: form_of(cell) for cell in dict.fromkeys(self.cells)}


class ParsedColumn(Column):
    """Plain numbers that are already parsed. Their text is made only if it is asked for."""

    def __init__(self, values: NDArray[np.float64], make_cells: Callable[[], list[str]]) -> None:
        self._numbers = values
        self._make_cells = make_cells
        self._forms = {}  # no cell is written in a way that needs a second look
        self.is_numeric = True

    @cached_property
    def cells(self) -> list[str]:
        """The text of each row."""
        return self._make_cells()

    def values(self, decimal: str) -> NDArray[np.float64]:
        """Return the numbers, whatever the decimal mark."""
        return self._numbers

    def cell(self, row: int) -> str:
        """Return one number as text, without making the text of the others."""
        return repr(float(self._numbers[row]))

    def without(self, rows: set[int]) -> "Column":
        """Return the column less some rows."""
        return ParsedColumn(
            np.delete(self._numbers, list(rows)),
            lambda: [cell for row, cell in enumerate(self.cells) if row not in rows],
        )


@dataclass(frozen=True)
class RawTable:
    """What every format is read into. Names may be blank or repeated; a total may be left."""

    origin: Origin
    header: list[str]
    columns: Sequence[Column]
    lines: Sequence[int]


@dataclass(frozen=True)
class PlacedColumn:
    """A column that can tell the user where its cells are."""

    column: Column
    place: Callable[[int], str]

    def refusal(self, row: int, expected: str, remedy: str) -> InputError:
        """Return the error for a cell that is not what was expected."""
        cell = self.column.cells[row]
        return InputError(
            f"{self.place(row)}: expected {expected}, found "
            f"{quoted(cell) if cell else 'an empty cell'}.\n{remedy or 'Correct the cell.'}"
        )

    def report(self, row: int, code: str, reading: str, advice: str = "") -> None:
        """Show the user how one cell was read, as an example of its kind."""
        cell = quoted(self.column.cells[row])
        warn(
            code, f"{self.place(row)}: read {cell} as {reading}, and others alike. {advice}".strip()
        )
