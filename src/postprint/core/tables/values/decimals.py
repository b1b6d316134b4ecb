"""Whether "1,234" and "1.234" are about one or about a thousand."""

import enum
import re
from collections.abc import Iterable

from ..cells import Stored
from .columns import Column

_HUNDREDS = re.compile(r"[1-9]\d\d")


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
    # which a format for decimals writes only if it drops zeros, and then it writes no "1.200".
    cells = [cell for cell in dict.fromkeys(column.cells) if not isinstance(cell, Stored)]
    last_digits = [cell.rpartition(".")[2][2:3] for cell in cells if "." in cell]
    has_bare = any(not form.doubt for form in column.examples)
    if marks and delimiter != ";":
        has_hundreds = any(map(_HUNDREDS.fullmatch, column.cells))
        is_mixed = has_hundreds or (has_bare and "0" in last_digits)
        return ".", Certainty.AMBIGUOUS if is_mixed else Certainty.SURE
    # Prices mostly end in 0, 5 or 9, and what a program writes with "%.3f" ends in any digit.
    are_prices = 4 * sum(digit in "059" for digit in last_digits) >= 3 * len(last_digits)
    if (marks or delimiter == ",") and not has_bare and not are_prices:
        return ".", Certainty.LIKELY
    return ".", Certainty.AMBIGUOUS


def _has_currency(column: Column) -> bool:
    return any(form.unit not in ("", "%") for form in column.examples)
