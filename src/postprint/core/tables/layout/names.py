"""The names of columns: give each column one, and find the one that a user means."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from postprint.core.errors import InputError, warn
from postprint.core.text import fold, quoted
from ..cells import Origin
from ..values.columns import Column, RawTable

_NO_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # pandas writes the last two


def is_name(cell: str) -> bool:
    """Return whether a header's cell names its column."""
    return not _NO_NAME.fullmatch(cell)


def name_columns(table: RawTable) -> dict[str, Column]:
    """Return the columns by name. A nameless one is left out if it is blank or numbers the rows."""
    named: list[tuple[str, Column]] = []
    for position, (name, column) in enumerate(zip(table.header, table.columns, strict=True), 1):
        nameless = f"{table.origin}: column {position} has no name"
        if is_name(name):
            named.append((str(name), column))
        elif column.is_numeric and (name or not named) and _counts_rows(column):
            warn(
                "index_skipped", f"{nameless}, and was left out as row numbers. Name it to use it."
            )
        elif column.is_numeric or any(column.cells):
            warn("unnamed_column", f'{nameless}, so it is called "column_{position}".')
            named.append((f"column_{position}", column))
    check_distinct([name for name, _ in named], table.origin)
    return dict(named)


def check_distinct(names: Collection[str], origin: Origin) -> None:
    """Refuse a table in which a name does not tell which column is meant."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{origin}: {count} columns are named {quoted(name)}. Give each its own name."
            )


def matching_names(wanted: str, names: Collection[str]) -> list[str]:
    """Return the exact name, or else those that differ only in case, padding or underscores.

    Examples:
        >>> matching_names("failed_trips", ["Failed Trips", "trips"])
        ['Failed Trips']
    """
    if wanted in names:
        return [wanted]
    folded = fold(wanted.replace("_", " "))
    return [name for name in names if fold(name.replace("_", " ")) == folded]


def _counts_rows(column: Column) -> bool:
    """Return whether a column could be row numbers, perhaps filtered or shuffled."""
    values = np.sort(column.values("."))
    is_count = np.isfinite(values) & (values >= 0) & (values == np.rint(values))
    return bool(is_count.all() and np.diff(values).all())
