"""A pandas DataFrame as a `Table`, so that it follows the same rules as a file."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from postprint.core.errors import InputError
from postprint.core.files import PathLike
from .cells import Origin, to_cell
from .layout.names import check_distinct
from .reading import read_table
from .table import Table
from .values.columns import Column, ParsedColumn

TableLike: TypeAlias = (
    PathLike | Table | pd.DataFrame | Mapping[str, Any] | Sequence[Mapping[str, Any]]
)


def as_table(source: TableLike, rows: str | None = None) -> Table:
    """Return a file, a DataFrame, a mapping of columns or a list of rows as a `Table`.

    Args:
        source: What a Python caller gave.
        rows: What the rows are, as in "trials", if a table without any is to be refused.
    """
    if isinstance(source, str | os.PathLike):
        source = read_table(source)
    elif not isinstance(source, Table):
        place = rows or "the table"
        if not isinstance(source, pd.DataFrame | Mapping | Sequence):
            found = type(source).__name__
            raise InputError(f"{place}: expected a file or a DataFrame, found {found}.")
        try:
            frame = pd.DataFrame(source)
        except (ValueError, TypeError) as error:
            raise InputError(f"{place}: {error}. Give a file or a DataFrame.") from None
        source = table_from_frame(frame)[0]
    if rows and not len(source):
        raise InputError(f"{source.path}: has no rows. List the {rows} in it.")
    return source


def table_from_frame(frame: pd.DataFrame) -> tuple[Table, dict[str, str]]:
    """Return the table, and the zone's name for each column of times that has one.

    Rows are counted from 0. The index becomes a column, unless it is unnamed numbers.

    Examples:
        >>> table, _ = table_from_frame(pd.DataFrame({"shop": ["north", "south"], 7: [1, 2]}))
        >>> table.columns, table.numbers("7").tolist()
        (['shop', '7'], [1.0, 2.0])
    """
    origin = Origin(Path("the table"), unit="row")
    named = [(_name(label), column) for label, column in frame.items()]
    names = [name for name, _ in named]
    for level, label in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        name = f"index{level or ''}" if label is None else _name(label)
        if name not in names and not (label is None and types.is_numeric_dtype(values)):
            named.insert(level, (name, values.to_series()))
    check_distinct([name for name, _ in named], origin)
    zones = {name: _zone(column) for name, column in named}
    table = Table(origin, {name: _column(column) for name, column in named}, range(len(frame)))
    return table, {name: zone for name, zone in zones.items() if zone}


def _name(label: object) -> str:
    return "/".join(map(str, label)) if isinstance(label, tuple) else str(label).strip()


def _zone(column: pd.Series) -> str | None:
    zone = getattr(column.dtype, "tz", None)
    return getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo, or pytz


def _column(column: pd.Series) -> Column:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        return ParsedColumn(numbers, functools.partial(_cells, column))
    return Column(_cells(column))


def _cells(column: pd.Series) -> list[str]:
    try:
        codes, distinct = column.factorize()
    except TypeError:  # cells that are lists or dicts
        codes, distinct = column.map(str).factorize()
    texts = [to_cell(value.strip() if isinstance(value, str) else value) for value in distinct]
    return list(map([*texts, ""].__getitem__, codes))  # a missing value has the code -1
