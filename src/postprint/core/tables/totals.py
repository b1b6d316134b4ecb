"""Whether the last row of a table is data, or the total of the rows above it."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from postprint.core.errors import InputError, warn
from postprint.core.tables.cells import Origin, is_missing, quoted
from postprint.core.tables.columns import Column
from postprint.core.tables.numerals import form_of

_LABEL = re.compile(
    r"(?:grand |sub-?)?(?:total(?:s|e|es|t)?(?: général| general)?|totaal|sum(?:me|ma|a)?|somme"
    r"|gesamt(?:summe|ergebnis)?|insgesamt|zwischensumme|average|mean|mittelwert"
    r"|итого|всего|合计|合計|总计|총계|합계|[Σ∑]) ?:?",
    re.IGNORECASE,
)
# A sum of two terms is too often chance (1, 2, 3); a sum of eight hardly ever is.
_SUSPICIOUS_TERMS = 3
_CONVINCING_TERMS = 8
_ROUNDING = 1e-3  # a spreadsheet adds up exact values, and saves rounded ones


class _Sum(NamedTuple):
    """How a column's last number relates to those above it."""

    matches: bool  # it is their sum
    terms: int  # how many of them make that remarkable
    stands_out: bool  # it is also larger than any of them


def is_total_label(cell: str) -> bool:
    """Return whether a cell is a word such as "Total"."""
    return bool(_LABEL.fullmatch(cell))


def ends_with_total(columns: Mapping[str, Column], origin: Origin, lines: Sequence[int]) -> bool:
    """Return whether the last row is a total, and report it if so.

    Raises:
        InputError: The row could as well be data.
    """
    if len(lines) < 2:
        return False
    last = {column: column.last_cell() for column in columns.values()}
    labelled = [column for column, cell in last.items() if is_total_label(cell)]
    numbers = [column for column, cell in last.items() if form_of(cell) and column.is_numeric]
    sums = [_compare(column, rounded=bool(labelled)) for column in numbers]
    if labelled:
        reason = f"it says {quoted(last[labelled[0]])}"
        is_total = _judge_labelled(labelled[0], sums)
    else:
        reason = "it holds the sum of the rows above"
        others = [column for column in last if column not in numbers]
        is_total = _judge_unlabelled(others, sums)

    place = origin.place(lines[-1])
    if is_total is None:
        raise InputError(
            f"{place}: this may be a row of totals, since {reason}, or it may be data.\n"
            "Give --totals-row to leave it out, or --no-totals-row to keep it."
        )
    if is_total:
        warn(
            "totals_skipped",
            f"{place}: left out as a row of totals, since {reason}. To keep it, give "
            "--no-totals-row.",
        )
    return is_total


def warn_of_subtotals(columns: Mapping[str, Column], origin: Origin, lines: Sequence[int]) -> None:
    """Report a row among the data that is labelled as a total."""
    if not any(column.is_numeric for column in columns.values()):
        return
    for name, column in columns.items():
        # Among numbers, the label is refused when they are read.
        label = None if column.is_numeric else next(filter(is_total_label, column.cells), None)
        if label:
            warn(
                "totals_kept",
                f"{origin.place(lines[column.cells.index(label)], name)}: says {quoted(label)}, "
                "but was kept as data. Remove any rows that sum up others.",
            )


def _judge_labelled(labels: Column, sums: list[_Sum]) -> bool | None:
    """Return whether a row that says "Total" is one, or `None` if that is open."""
    if any(each.matches and each.terms for each in sums) or labels.without_last().is_numeric:
        return True
    if not sums or labels.cells.count(labels.last_cell()) > 1:  # a category like any other
        return False
    return None


def _judge_unlabelled(others: list[Column], sums: list[_Sum]) -> bool | None:
    """Return whether a row is a total by its numbers, or `None` if that is open."""
    if not all(each.matches for each in sums):
        partly = any(each.stands_out and each.terms >= _CONVINCING_TERMS for each in sums)
        return None if partly else False
    terms = sum(each.terms for each in sums)
    has_name = any(not is_missing(column.last_cell()) for column in others)
    has_gap = any(not column.last_cell() and all(column.cells[:-1]) for column in others)
    stands_out = any(each.stands_out for each in sums)
    if stands_out and not has_name and (has_gap or terms >= _CONVINCING_TERMS):
        return True
    return None if terms >= _SUSPICIOUS_TERMS else False


def _compare(column: Column, *, rounded: bool) -> _Sum:
    for decimal in sorted(column.decimals) or (".," if column.doubts else "."):
        values = column.values(decimal)
        above, last = values[:-1], float(values[-1])
        with np.errstate(all="ignore"):
            total = float(np.nansum(above))
        # Whole numbers must match exactly, or 1, 2, 4, ..., 1024 would end with its total.
        tolerance = _ROUNDING if rounded or not last.is_integer() else 1e-12
        if math.isclose(total, last, rel_tol=tolerance):
            above = above[~np.isnan(above)]
            terms = 0 if last in above else int(np.count_nonzero(above))
            return _Sum(True, terms, terms > 0 and abs(last) > np.abs(above).max())
    return _Sum(False, 0, False)
