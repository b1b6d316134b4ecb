"""Leave out the rows that sum up others, or ask where the table does not show which do."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from postprint.core.errors import InputError, listing, warn
from postprint.core.text import quoted
from postprint.core.voice import if_flags
from ..cells import is_missing
from ..values.columns import Column, RawTable
from ..values.numerals import form_of
from .names import is_name
from .summary_rows import ROUNDING, Verdicts, find_summaries

# A sum of two terms is too often chance (1, 2, 3); a sum of eight hardly ever is.
_SUSPICIOUS_TERMS = 3
_CONVINCING_TERMS = 8


class _Sum(NamedTuple):
    """How one of a column's numbers relates to the others."""

    matches: bool  # it is their sum
    terms: int  # how many of them make that remarkable
    stands_out: bool  # it is also larger than any of them


def drop_totals(table: RawTable, are_totals: bool | None) -> RawTable:
    """Return a table without its totals and other summaries.

    Args:
        table: The table.
        are_totals: What the user said of the rows in question: the last, if none is in question.

    Raises:
        InputError: A row could be either, and the user has not said.
    """
    if are_totals is False or not table.lines:
        return table
    verdicts, labels = _find(table) if table.origin.is_laid_out else ({}, {})
    if are_totals:
        last = len(table.lines) - 1
        is_settled = None in verdicts.values() or {0, last} & verdicts.keys()
        return _without(table, set(verdicts) if is_settled else {*verdicts, last})
    if not verdicts:
        return table

    doubtful = sorted(row for row, verdict in verdicts.items() if verdict is None)
    rows = doubtful or sorted(verdicts)
    unit = table.origin.unit + "s" * (len(rows) > 1)
    place = f"{table.origin}, {unit} {listing(table.lines[row] for row in rows)}"
    reason = listing(
        dict.fromkeys(quoted(labels[x]) if x in labels else "the sum of the others" for x in rows)
    )
    these, them = ("these may be rows", "them") if len(rows) > 1 else ("this may be a row", "it")
    if doubtful:
        raise InputError(
            f"{place}: {these} of totals ({reason}), or data.\n"
            + if_flags(
                f"Give --totals-row to leave {them} out, or --no-totals-row to keep every row.",
                otherwise="Delete any totals, or pass a DataFrame, of which every row is kept.",
            )
        )
    warn(
        "totals_skipped",
        f"{place}: left out as totals ({reason})."
        + if_flags(
            f" To keep {them}, give --no-totals-row.", f" To keep {them}, pass a DataFrame."
        ),
    )
    return _without(table, set(verdicts))


def _find(table: RawTable) -> tuple[Verdicts, dict[int, str]]:
    """Return the verdicts on labeled rows, and on the first and last of the others."""
    named = list(itertools.compress(table.columns, map(is_name, table.header)))  # no row numbers
    verdicts, labels = find_summaries(list(table.columns), named)
    if len(table.lines) - len(verdicts) < 2:
        return verdicts, labels
    rest = [column.without(set(verdicts)) for column in named] if verdicts else named
    places = range(len(table.lines))
    for end, rows in ((-1, reversed(places)), (0, places)):
        if (verdict := _judge_unlabeled(rest, end)) is not False:
            verdicts[next(row for row in rows if row not in verdicts)] = verdict
            break
    return verdicts, labels


def _without(table: RawTable, rows: set[int]) -> RawTable:
    return dataclasses.replace(
        table,
        columns=[column.without(rows) for column in table.columns],
        lines=[line for row, line in enumerate(table.lines) if row not in rows],
    )


def _judge_unlabeled(columns: list[Column], end: int) -> bool | None:
    """Return whether the first (0) or last (-1) row is a total, or `None` if that is open."""
    sums, others = [], []
    for column in columns:
        if form_of(column.cell(end)) and column.is_numeric:
            sums.append(_compare(column, end))
        else:
            others.append(column)
    if not all(each.matches for each in sums):
        partly = any(each.stands_out and each.terms >= _CONVINCING_TERMS for each in sums)
        return None if partly else False
    terms = sum(each.terms for each in sums)
    has_name = any(not is_missing(column.cell(end)) for column in others)
    has_gap = any(not column.cell(end) and column.cells.count("") == 1 for column in others)
    is_convincing = has_gap or (end == -1 and terms >= _CONVINCING_TERMS)
    if is_convincing and not has_name and any(each.stands_out for each in sums):
        return True
    # At the top, sums prove less: shares sorted by size often start with a half.
    return None if terms >= (_SUSPICIOUS_TERMS if end == -1 else _CONVINCING_TERMS) else False


def _compare(column: Column, end: int) -> _Sum:
    for decimal in column.possible_decimals:
        values = column.values(decimal)
        others, own = values[:-1] if end else values[1:], float(values[end])
        with np.errstate(all="ignore"):
            total = float(others.sum())
            if math.isnan(total):
                others = others[~np.isnan(others)]
                total = float(others.sum())
        # Whole numbers must match exactly, or 1, 2, 4, ..., 1024 would end with its total.
        if math.isclose(total, own, rel_tol=1e-12 if own.is_integer() else ROUNDING):
            terms = 0 if own in others else int(np.count_nonzero(others))
            return _Sum(True, terms, terms > 0 and abs(own) > np.abs(others).max())
    return _Sum(False, 0, False)
