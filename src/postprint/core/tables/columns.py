"""One column of cells, and what it shows about how its numbers are written."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from postprint.core.tables.cells import is_missing
from postprint.core.tables.numerals import Form, form_of, value_of


class Column:
    """Cells of text, which are parsed when numbers are asked for."""

    def __init__(self, cells: list[str]) -> None:
        self._cells = cells

    @property
    def cells(self) -> list[str]:
        """The text of each row."""
        return self._cells

    @cached_property
    def examples(self) -> dict[Form, str]:
        """Each way in which the column writes a number, with the first cell written so."""
        return {form: cell for cell, form in reversed(self._forms.items()) if form}

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most of the cells that hold anything hold a number."""
        forms = self._forms
        words = {cell for cell, form in forms.items() if form is None}
        numbers = len(self.cells) - sum(map(words.__contains__, self.cells))
        words = {cell for cell in words if not is_missing(cell)}
        return numbers > sum(map(words.__contains__, self.cells))

    @property
    def decimals(self) -> set[str]:
        """The decimal marks that some cell proves."""
        return {form.decimal for form in self.examples if form.decimal}

    @property
    def doubts(self) -> set[str]:
        """The marks that some cell could be using for decimals or for thousands."""
        return {form.doubt for form in self.examples if form.doubt}

    def first(self, wanted: Callable[[Form], object]) -> int | None:
        """Return the first row whose number is written in a wanted way, if there is one."""
        cells = (cell for form, cell in self.examples.items() if wanted(form))
        return min(map(self.cells.index, cells), default=None)

    def values(self, decimal: str) -> NDArray[np.float64]:
        """Return a new array of the numbers under a decimal mark, with NaN for other cells."""
        known = {cell: value_of(cell, form, decimal) for cell, form in self._forms.items()}
        return np.fromiter(map(known.__getitem__, self.cells), np.float64, len(self.cells))

    def last_cell(self) -> str:
        """Return the text of the last row."""
        return self.cells[-1]

    def without_last(self) -> "Column":
        """Return the column less its last row."""
        return Column(self.cells[:-1])

    @cached_property
    def _forms(self) -> dict[str, Form | None]:
        return {cell: form_of(cell) for cell in dict.fromkeys(self.cells)}


class ParsedColumn(Column):
    """Plain numbers that are already parsed. Their text is made only if it is asked for."""

    def __init__(self, values: NDArray[np.float64], make_cells: Callable[[], list[str]]) -> None:
        self._values = values
        self._make_cells = make_cells
        self._forms = {}  # no cell is written in a way that needs a second look
        self.is_numeric = True

    @cached_property
    def cells(self) -> list[str]:
        """The text of each row."""
        return self._make_cells()[: len(self._values)]

    def values(self, decimal: str) -> NDArray[np.float64]:
        """Return a new array of the numbers, whatever the decimal mark."""
        return self._values.copy()

    def last_cell(self) -> str:
        """Return the last number as text, without making the text of the others."""
        return repr(float(self._values[-1]))

    def without_last(self) -> "Column":
        """Return the column less its last row."""
        return ParsedColumn(self._values[:-1], self._make_cells)
