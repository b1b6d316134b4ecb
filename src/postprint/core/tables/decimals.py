"""Whether "1,234" and "1.234" are about one or about a thousand."""

import enum
from collections.abc import Iterable

from postprint.core.tables.cells import Stored
from postprint.core.tables.columns import Column


class Certainty(enum.Enum):
    """How far a choice of decimal mark can be trusted."""

    SURE = enum.auto()
    LIKELY = enum.auto()  # used, and reported
    AMBIGUOUS = enum.auto()  # the user must choose


def proven_marks(columns: Iterable[Column]) -> set[str]:
    """Return the decimal marks that the columns of numbers prove."""
    return {mark for column in columns if column.is_numeric for mark in column.decimals}


def choose_decimal(
    column: Column, table: Iterable[Column], delimiter: str | None
) -> tuple[str, Certainty]:
    """Return a column's decimal mark, from its own cells or else from the whole table.

    Examples:
        >>> costs, rates = Column(["1.234", "12"]), Column(["0,5", "2"])
        >>> choose_decimal(costs, [costs, rates], ";")[0]
        ','
        >>> choose_decimal(costs, [costs], ";")[1].name
        'AMBIGUOUS'
    """
    if not column.doubts or column.decimals | column.doubts == column.decimals == {"."}:
        # Where the column mixes both marks, the cells with the later one are refused.
        row = column.first(lambda form: form.decimal) if len(column.decimals) > 1 else None
        own = column.decimals if row is None else Column([column.cells[row]]).decimals
        return next(iter(own), "."), Certainty.SURE

    marks = column.decimals | proven_marks(table)
    ordinary = column.doubts == {"."} and delimiter != ";" and not _looks_grouped(column)
    if len(marks) == 1:
        (mark,) = marks
        return mark, Certainty.SURE if ordinary and mark == "." else Certainty.LIKELY
    if ordinary and not marks:
        # Programs write points between commas. Elsewhere a European spreadsheet is possible.
        return ".", Certainty.SURE if delimiter == "," else Certainty.LIKELY
    return ".", Certainty.AMBIGUOUS


def _looks_grouped(column: Column) -> bool:
    """Return whether "1.200" stands beside "950", which no format for decimals would write."""
    has_bare = any(
        not (form.doubt or form.decimal or isinstance(cell, Stored))
        for form, cell in column.examples.items()
    )
    return has_bare and any(
        "." in cell and cell.rpartition(".")[2][2:3] == "0" and not isinstance(cell, Stored)
        for cell in column.cells
    )
