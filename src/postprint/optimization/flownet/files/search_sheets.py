"""The sheets of a search: plans, and their results where known."""

import contextlib
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.core.tables import Table, TableOptions, read_table, write_table
from postprint.optimization.flownet.algorithm.columns import Columns


def read_evaluations(
    paths: Sequence[PathLike], columns: Columns, target: str, options: TableOptions | None = None
) -> tuple[Floats, Floats]:
    """Return the plans in some sheets and their targets, which are NaN where still blank.

    A row that two sheets both hold, as a batch and a running master sheet do, counts once.
    """
    rows: Counter[tuple[float | None, ...]] = Counter()
    for path in paths:
        table = read_table(path, options)
        remedy = "Correct the cell, or allow fractions with --continuous."
        cells = [
            table.numbers(name, whole=bool(whole), remedy=remedy).tolist()
            for name, whole in zip(columns.names, columns.whole, strict=True)
        ]
        remedy = "Enter a number, or leave the cell blank until it is known."
        observed = table.numbers(target, allow_missing=True, remedy=remedy).tolist()
        rows |= Counter(zip(*cells, [None if math.isnan(y) else y for y in observed], strict=True))
        _warn_of_unused_numbers(table, [*columns.names, target])
    found = np.array(list(rows.elements()), dtype=np.float64).reshape(-1, len(columns.names) + 1)
    return found[:, :-1], found[:, -1]


def write_evaluations(
    path: PathLike, columns: Columns, target: str, plans: Floats, observed: Floats
) -> None:
    """Write plans and their targets, leaving NaN blank."""
    cells = {
        name: [columns.value(index, value) for value in plans[:, index]]
        for index, name in enumerate(columns.names)
    }
    write_table(path, {**cells, target: observed})


def _warn_of_unused_numbers(table: Table, used: Sequence[str]) -> None:
    unused = []
    for name in [name for name in table.columns if name not in map(table.resolve, used)]:
        with contextlib.suppress(InputError):  # words, such as notes, are no decision
            table.numbers(name)
            unused.append(name)
    if unused:
        message = f"{table.path}: {listing(unused)} is not used. A decision needs a --bound."
        warn("unused_columns", message)
