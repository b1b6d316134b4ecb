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
    if marks == {","} or (marks == {"."} and column.doubts != {"."}):
        return marks.pop(), Certainty.LIKELY
    if column.doubts != {"."} or len(marks) > 1 or _has_currency(column):
        return ".", Certainty.AMBIGUOUS
    # Every cell with a point is like "1.234". Thousands stand beside bare numbers, as in "950",
    # and round prices end in zeros. A format for decimals writes one or the other, never both.
    cells = [cell for cell in dict.fromkeys(column.cells) if not isinstance(cell, Stored)]
    ends_in_zero = [cell.rpartition(".")[2][2:3] == "0" for cell in cells if "." in cell]
    has_bare = any(not form.doubt for form in column.examples)
    if marks:
        if has_bare and any(ends_in_zero):
            return ".", Certainty.AMBIGUOUS
        return ".", Certainty.LIKELY if delimiter == ";" else Certainty.SURE
    if delimiter == "," and not has_bare and not all(ends_in_zero):
        return ".", Certainty.LIKELY  # as a program writes "%.3f"
    return ".", Certainty.AMBIGUOUS


def _has_currency(column: Column) -> bool:
    return any(form.unit not in ("", "%") for form in column.examples)
