"""Rows that a label marks as summing up others: totals, subtotals, averages and the like.

A label only raises the question, since "Max" is a name too and "mean" can be a setting. The
numbers answer it. Each verdict is `True` for a summary, or `None` where the user must say.
"""

import functools
import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from postprint.core.arrays import Floats, Integers
from postprint.core.text import fold
from ..values.columns import Column

Verdicts: TypeAlias = dict[int, bool | None]

ROUNDING = 1e-3  # a spreadsheet adds up exact values, and saves rounded ones

_TOTAL = (
    r"(?:grand |sub[- ]?)?(?:total(?:s|e|es|t)?(?: général| general)?|totaal|sum(?:me|ma|a)?|somme"
    r"|(?:gesamt|zwischen)(?:summe|ergebnis)?|insgesamt|итого?|всего|[合总小][计計]|[총합]계|[Σ∑])"
)
_MEAN = r"average|avg|mean|mittelwert|durchschnitt|moyenne|promedio"
_STATISTICS: dict[str, tuple[str, Callable[..., Any]]] = {
    "total": (_TOTAL, np.nansum),
    "mean": (_MEAN, np.nanmean),
    "median": ("median", np.nanmedian),
    "min": ("min(?:imum)?|lowest", np.nanmin),
    "max": ("max(?:imum)?|highest", np.nanmax),
    "count": ("count|anzahl", lambda values, axis: np.isfinite(values).sum(axis)),
    "deviation": (
        r"sd|std?\.? ?dev|std|standard deviation",
        functools.partial(np.nanstd, ddof=1),
    ),
}
_BARE = re.compile(
    "(?:{}) ?[:.]?".format("|".join(f"(?P<{x}>{words})" for x, (words, _) in _STATISTICS.items())),
    re.IGNORECASE,
)
# As in "North Total" and "Average (kg)". The word must open or close the label.
_QUALIFIED = {
    kind: re.compile(rf"(?:{words}):? .+|.+ (?:{words}):?", re.IGNORECASE)
    for kind, words in (("total", _TOTAL), ("mean", _MEAN))
}
_ANY_WORD = re.compile("|".join(words for words, _ in _STATISTICS.values()), re.IGNORECASE)
_SUBTOTAL = ("sub", "zwischen", "小")
_LONGEST_LABEL = 50


class _Group(NamedTuple):
    """Rows that are judged together: one word in one column, or its qualified forms."""

    column: Column
    kind: str
    word: str  # blank for qualified labels


def is_summary_label(cell: str) -> bool:
    """Return whether a cell is a word such as "Total" or "Max", and nothing more."""
    return bool(_BARE.fullmatch(cell))


def find_summaries(columns: list[Column], named: list[Column]) -> tuple[Verdicts, dict[int, str]]:
    """Return a verdict on each row that is or may be a summary, and those rows' labels.

    Args:
        columns: Where labels are sought.
        named: Those of them whose numbers are evidence.
    """
    groups = _labeled_rows(columns)
    numeric = [column for column in named if column.is_numeric]
    if not groups or not numeric:
        return {}, {}
    # Indexed by row, column and decimal mark: the first and the last that the column allows.
    readings = [[x.values(x.possible_decimals[at]) for x in numeric] for at in (0, -1)]
    values = np.transpose(readings)
    labels = {row: group.column.cells[row] for group, rows in groups.items() for row in rows}
    if len(labels) == len(values):
        return {}, {}
    verdicts = _judge(groups, _Sheet(values, set(labels)))
    return verdicts, {row: labels[row] for row in verdicts}


def _labeled_rows(columns: list[Column]) -> dict[_Group, list[int]]:
    groups = defaultdict(list)
    for column in columns:
        known = {cell: group for cell in column.words if (group := _group_of(cell, column))}
        for row, cell in enumerate(column.cells if known else ()):
            if cell in known:
                groups[known[cell]].append(row)
    # A word that is repeated names a category, unless it could be each section's total.
    return {
        group: rows for group, rows in groups.items() if len(rows) == 1 or group.kind in _QUALIFIED
    }


def _group_of(cell: str, column: Column) -> _Group | None:
    # A quick test first, since a column may hold a million distinct names.
    may_be_label = _ANY_WORD.match(cell) or _ANY_WORD.match(cell, cell.rfind(" ") + 1)
    if len(cell) > _LONGEST_LABEL or not may_be_label:
        return None
    if bare := _BARE.fullmatch(cell):
        return _Group(column, str(bare.lastgroup), fold(cell))
    kind = next((kind for kind, label in _QUALIFIED.items() if label.fullmatch(cell)), None)
    return _Group(column, kind, "") if kind else None


class _Sheet:
    """A table's numbers, and what they show about its labeled rows."""

    def __init__(self, values: Floats, labeled: set[int]) -> None:
        self._values = values
        self._plain = np.setdiff1d(np.arange(len(values)), list(labeled))
        # A section is a run of rows with no label. One row is too often its neighbor's equal.
        runs = np.split(self._plain, np.flatnonzero(np.diff(self._plain) > 1) + 1)
        runs = [run for run in runs if len(run) > 1]
        self._above = {int(run[-1]) + 1: run for run in runs}
        self._below = {int(run[0]) - 1: run for run in runs}
        self.is_mostly_plain = len(self._plain) > len(labeled)
        self._sum_of_all = self._statistic("total", np.arange(len(values)))
        self._overall = functools.cache(lambda kind: self._statistic(kind, self._plain))

    def is_at_top(self, row: int) -> bool:
        """Return whether a row is above all rows with no label."""
        return bool(row < self._plain[0])

    def is_at_foot(self, row: int) -> bool:
        """Return whether a row is below all rows with no label."""
        return bool(row > self._plain[-1])

    def has_numbers(self, row: int) -> bool:
        """Return whether any of a row's cells is a number."""
        return bool(np.isfinite(self._values[row]).any())

    def stands_out(self, row: int) -> bool:
        """Return whether one of a row's numbers is far above the rest, as a stale total is."""
        largest = self._overall("max")
        return bool(((self._values[row] > 2 * largest) & (largest > 0)).any())

    def fits(self, row: int, kind: str) -> bool:
        """Return whether a row holds its statistic of the whole table, or of a section by it."""
        cells = self._values[row]
        sections = [x[row] for x in (self._above, self._below) if row in x and kind in _QUALIFIED]
        candidates = [self._overall(kind), *(self._statistic(kind, x) for x in sections)]
        if kind == "total":  # the other labels may be categories, as in Good, Average and Poor
            candidates.append(self._sum_of_all - cells)
        for expected in candidates:
            matches = np.isclose(cells, expected, rtol=ROUNDING, atol=0)
            if kind == "total":  # its other cells may hold averages
                if (matches & (cells != 0)).any():
                    return True
                continue
            for places in range(4):
                matches |= np.isclose(cells, expected.round(places), rtol=1e-12, atol=0)
            if matches.any() and (matches | np.isnan(cells)).any(axis=1).all():
                return True
        return False

    def _statistic(self, kind: str, rows: Integers) -> Floats:
        with warnings.catch_warnings(action="ignore"):  # of a column that has no number here
            return np.asarray(_STATISTICS[kind][1](self._values[rows], axis=0))


def _judge(groups: dict[_Group, list[int]], sheet: _Sheet) -> Verdicts:
    lone = {rows[0] for group, rows in groups.items() if group.word and len(rows) == 1}
    verdicts: Verdicts = {}
    for group, rows in groups.items():
        fitting = {row for row in rows if sheet.fits(row, group.kind)}
        if group.word.startswith(_SUBTOTAL):
            verdicts |= {row: row in fitting or None for row in rows}
        elif len(rows) == 1:
            is_in_block = bool(lone & {rows[0] - 1, rows[0] + 1})
            has_company = is_in_block and (bool(fitting) or sheet.is_mostly_plain)
            verdict = _judge_lone(group, rows[0], sheet, bool(fitting), has_company)
            if verdict is not False:
                verdicts[rows[0]] = verdict
        elif len(fitting) > max(1, len(rows) / 2):
            # "North Total" closes a section. A bare "Total" for each day may be a series to keep.
            closes_section = group.kind == "total" and not group.word
            verdicts |= {row: (closes_section and row in fitting) or None for row in rows}
    return verdicts


def _judge_lone(
    group: _Group, row: int, sheet: _Sheet, fits: bool, has_company: bool
) -> bool | None:
    """Judge the only row of a group. It has company if the next row is labeled too."""
    is_total, is_at_end = group.kind == "total", sheet.is_at_top(row) or sheet.is_at_foot(row)
    if not group.word:  # "Total Recall" and "Mean Girls" are films
        return None if fits and (is_total or is_at_end) else False
    if not sheet.has_numbers(row):  # a program that writes a formula saves no value for it
        return is_total and is_at_end
    if not is_at_end:  # the rows beyond it may be data, or more workings
        return None if has_company or (is_total and (fits or sheet.stands_out(row))) else False
    if is_total or (group.kind == "mean" and (fits or sheet.is_at_foot(row))):
        return True if fits or group.column.is_numeric else None
    if fits and has_company:
        return True
    return None if fits or has_company else False  # Max may be as old as the oldest other
