"""Tables whose key columns hold names: of types, contexts, actions or hypotheses."""

import os
from collections.abc import Iterable, Mapping

import numpy as np

from postprint.core.arrays import Integers
from postprint.core.errors import InputError
from postprint.core.tables import Table
from postprint.core.text import fold, quoted
from ..algorithm.names import Names


def is_table(value: object) -> bool:
    """Return whether a value stands for a table, and not for a list of names."""
    return isinstance(value, str | os.PathLike | Mapping) or hasattr(value, "columns")


def filled_cells(table: Table, column: str) -> list[str]:
    """Return a column of names, none of which may be blank."""
    cells = table.text(column)
    if not cells:
        raise InputError(f"{table.path}: the table has no rows. Add some under the header.")
    if "" in cells:
        raise InputError(f"{table.place(cells.index(''), column)}: the cell is empty. Fill it in.")
    return cells


def read_names(table: Table, column: str) -> tuple[Names, Integers]:
    """Return a column's distinct names, in order of appearance, and each row's position."""
    seen: dict[str, int] = {}
    codes = [seen.setdefault(cell, len(seen)) for cell in filled_cells(table, column)]
    return Names(column.replace("_", " "), seen), np.array(codes, dtype=np.int64)


def read_grid(table: Table, columns: list[str]) -> tuple[list[Names], Integers]:
    """Return each key column's names, and the one row that holds each combination of them."""
    merged = (_merge_spellings(*read_names(table, column)) for column in columns)
    names, codes = zip(*merged, strict=True)

    def describe(cell: Iterable[int]) -> str:
        return ", ".join(f"{n.kind} {quoted(n.all[i])}" for n, i in zip(names, cell, strict=True))

    order = np.lexsort(codes[::-1])
    keys = np.column_stack(codes)[order]
    repeats = np.flatnonzero((keys[1:] == keys[:-1]).all(axis=1))
    if repeats.size:
        first = repeats[np.argmin(order[repeats + 1])]
        raise InputError(
            f"{table.place(int(order[first + 1]))}: {describe(keys[first])} is given again, after "
            f"{table.place(int(order[first])).rpartition(', ')[2]}. Keep one of the two rows."
        )
    shape = [len(each) for each in names]
    if len(keys) < np.prod(shape, dtype=np.float64):
        # Sorted rows count up through the grid, so the first one out of step shows a gap.
        counted, rest = np.empty((len(keys) + 1, len(shape)), np.int64), np.arange(len(keys) + 1)
        for axis in reversed(range(len(shape))):
            rest, counted[:, axis] = np.divmod(rest, shape[axis])
        gap = int(np.argmax([*(keys != counted[:-1]).any(axis=1), True]))
        raise InputError(
            f"{table.place(int(order[min(gap, len(keys) - 1)]))}: near here, a row is missing for "
            f"{describe(counted[gap])}. Add it, or correct a misspelled name"
            f"{_rarest_name(table, names, codes)}."
        )
    return list(names), order.reshape(shape)


def _merge_spellings(names: Names, codes: Integers) -> tuple[Names, Integers]:
    """Take "North" and "north" as one. Were they two, the grid would show a repeated row."""
    firsts: dict[str, tuple[int, str]] = {}
    places = [firsts.setdefault(fold(name), (len(firsts), name))[0] for name in names.all]
    return Names(names.kind, (name for _, name in firsts.values())), np.array(places)[codes]


def _rarest_name(table: Table, names: Iterable[Names], codes: Iterable[Integers]) -> str:
    """Point to a name that has far fewer rows than its fellows: it is probably a slip."""
    for each, code in zip(names, codes, strict=True):
        counts = np.bincount(code)
        if 2 * counts.min() < counts.max():
            rare = int(counts.argmin())
            line = table.place(int(np.argmax(code == rare))).rpartition(", ")[2]
            return f", such as {quoted(each.all[rare])} in {line}"
    return ""
