"""A workbook's merged cells, whose value is stored in the first of them alone."""

from typing import TypeAlias

from postprint.core.errors import InputError, warn
from postprint.core.text import quoted
from ..cells import Grid
from ..layout.names import is_name
from ..values.columns import RawTable

# The first and the last cell, each as a row and a column of the sheet, from 0.
Span: TypeAlias = tuple[tuple[int, int], tuple[int, int]]


class _Covered(str):
    """A blank under a value that is merged across columns."""

    __slots__ = ()


def fill_merged(grid: Grid, spans: list[Span], first_column: int) -> None:
    """Copy each value that is merged down into its rows, and mark the cells beside it.

    The grid has no blank rows, so a record that is merged over two rows stays one record.
    """
    rows = dict(zip(grid.lines, grid.rows, strict=True))
    example = None
    for (top, left), (bottom, right) in sorted(spans):
        left, right, first = left - first_column, right - first_column, rows.get(top + 1, [])
        if not 0 <= left < len(first) or not first[left]:
            continue
        for line in range(top + 1, min(bottom + 1, grid.lines[-1]) + 1):
            if row := rows.get(line):
                if not row[left]:
                    row[left] = first[left]
                    example = example or (top + 1, first[left])
                row[left + 1 : right + 1] = [x or _Covered() for x in row[left + 1 : right + 1]]
    if example:
        warn(
            "merged_cells",
            f"{grid.origin.place(example[0])}: read the merged cell {quoted(example[1])} as the "
            "value of each of its rows, and others alike.",
        )


def check_merged_across(table: RawTable) -> None:
    """Refuse a value that is merged across named columns: it could belong to each, or to one."""
    if table.origin.sheet is None:
        return
    for name, column in zip(table.header, table.columns, strict=True):
        for row, cell in enumerate(column.cells if is_name(name) else ()):
            if isinstance(cell, _Covered):
                raise InputError(
                    f"{table.origin.place(table.lines[row], name)}: merged with the cell to its "
                    "left, so it has no value of its own.\nUnmerge the cells and fill in each, or "
                    "remove the row if it is a heading."
                )
