"""A search's sheets. A result is a number, blank (NaN) while unknown, or `failed` (infinity)."""

import contextlib
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.core.tables import Table, TableOptions, read_table, write_table
from ..algorithm.categories import category_key
from ..algorithm.columns import Columns

FAILED = "failed"

_Rows = Counter[tuple[tuple[float, ...], float | None]]


def read_evaluations(
    paths: Sequence[PathLike], columns: Columns, target: str, options: TableOptions | None = None
) -> tuple[Floats, Floats]:
    """Return the plans in some sheets, and their results.

    Rows that a copy shares with its original count once, as those of a batch and a running master
    sheet do, or of a blank sheet and its filled-in one. In any other sheet, a row that was seen
    before is a second evaluation of that plan.
    """
    sheets = [_read_rows(read_table(path, options), columns, target) for path in paths]
    sheets.sort(key=lambda sheet: (-_filled(sheet), -sheet.total(), sorted(map(str, sheet))))
    rows, unclaimed = _Rows(), [sheet.copy() for sheet in sheets]
    for place, sheet in enumerate(sheets):
        new = sheet
        for other, left in zip(sheets[:place], unclaimed, strict=False):
            # Batches of one size can agree by chance, if they hold few plans and results.
            may_hold = _filled(other) > _filled(sheet) or other.total() > sheet.total()
            is_twin = other == sheet and (len(sheet) >= 3 or not _filled(sheet))
            if (may_hold or is_twin) and (
                rest := _unseen(sheet, left)
            ).total() <= sheet.total() / 4:
                new = rest
                left -= sheet
                break
        rows += new
    found = [(*plan, result) for plan, result in rows.elements()]
    cells = np.array(found, dtype=np.float64).reshape(-1, len(columns.names) + 1)
    return cells[:, :-1], cells[:, -1]


def write_evaluations(
    path: PathLike, columns: Columns, target: str, plans: Floats, observed: Floats
) -> None:
    """Write plans and their results."""
    rows = list(map(columns.plan, plans))
    cells = {name: [row[name] for row in rows] for name in columns.decisions}
    results = [FAILED if math.isinf(result) else result for result in observed.tolist()]
    write_table(path, {**cells, target: results})


def _read_rows(table: Table, columns: Columns, target: str) -> _Rows:
    x = np.zeros((len(table), len(columns.names)))
    remedy = "Correct the cell, or allow fractions with `continuous`."
    for index in np.flatnonzero(~columns.switches).tolist():
        whole = bool(columns.whole[index])
        x[:, index] = table.numbers(columns.names[index], whole=whole, remedy=remedy)
    for category in columns.categories:
        places = {category_key(text): place for place, text in enumerate(category.values)}
        for row, text in enumerate(table.text(category.name)):
            if category_key(text) not in places:
                raise InputError(
                    f'{table.place(row, category.name)}: "{text}" is not one of its `choices` '
                    f"({listing(category.values)}). Correct the cell, or list it and rule it out "
                    "with `where`."
                )
            x[row, category.first + places[category_key(text)]] = 1
    failed = [category_key(text) == FAILED for text in table.text(target)]
    remedy = f'Enter a number or "{FAILED}", or leave the cell blank until it is known.'
    numbers = table.blanked(target, failed) if any(failed) else table
    observed = np.where(failed, np.inf, numbers.numbers(target, allow_missing=True, remedy=remedy))
    _warn_of_unused_numbers(table, [*columns.decisions, target])
    results = [None if math.isnan(result) else result for result in observed.tolist()]
    return Counter(zip(map(tuple, x.tolist()), results, strict=True))


def _filled(rows: _Rows) -> int:
    return sum(count for (_, result), count in rows.items() if result is not None)


def _unseen(sheet: _Rows, seen: _Rows) -> _Rows:
    """Return the rows that `seen` lacks. A blank row is matched by its plan with any result."""
    blanks = _Rows((plan, None) for plan, result in (seen - sheet).elements() if result is not None)
    return sheet - seen - blanks


def _warn_of_unused_numbers(table: Table, used: Sequence[str]) -> None:
    unused = []
    for name in [name for name in table.columns if name not in map(table.resolve, used)]:
        with contextlib.suppress(InputError):  # words, such as notes, are no decision
            table.numbers(name)
            unused.append(name)
    if unused:
        message = f"{table.path}: {listing(unused)} is not used. A decision needs its `bounds`."
        warn("unused_columns", message)
