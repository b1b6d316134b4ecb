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
    column: Column, proven: set[str], delimiter: str | None
) -> tuple[str, Certainty]:
    """Return a column's decimal mark, from its own cells or else from those the table proves.

    Examples:
        >>> costs = Column(["1.234", "12"])
        >>> choose_decimal(costs, {","}, ";")[0]
        ','
        >>> choose_decimal(costs, set(), ";")[1].name
        'AMBIGUOUS'
    """
    if not column.doubts or column.doubts == column.decimals == {"."}:
        # If cells prove both marks, the first is believed and the other's cells are refused.
        return next((form.decimal for form in column.examples if form.decimal), "."), Certainty.SURE

    marks = column.decimals | proven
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
