"""Make a panel of a file or a DataFrame."""

import functools
import os
import re
import warnings
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import InputError, listing, suggest_name, warn
from postprint.core.files import PathLike, read_input
from postprint.core.tables import (
    MAX_BYTES,
    MAX_CELLS,
    Table,
    TableOptions,
    is_missing,
    parse_table,
    table_from_frame,
)
from postprint.core.text import fold, quoted
from ..algorithm.grids import Frequency, find_zone
from ..algorithm.panels import Panel
from ..options import Layout
from . import layout as layouts
from .covariates import read_known
from .gaps import before_launch, judge_absent_rows
from .spacing import Stamps, in_partial_periods, lay_on_grid
from .times import in_zone, read_stamps

Data: TypeAlias = pd.DataFrame | Table | PathLike


def open_table(path: PathLike, options: TableOptions | None = None) -> Table:
    """Read a file. If its first line is plainly data, the columns are named by position."""
    content = read_input(path, limit=MAX_BYTES)
    parse = functools.partial(parse_table, content, path, has_flags=options is not None)
    options = options or TableOptions()
    try:
        return parse(options)
    except InputError as refusal:
        if options.header_line is not None:
            raise
        try:
            table = parse(replace(options, header_line=0))
        except InputError:
            raise refusal from None
        # Whole numbers alone could be names, such as those of sensors; so could a row of dates.
        first = [table.text(name)[0] for name in table.columns[:50]] if len(table) else []
        dated = [name for name in table.columns[:50] if table.holds_dates(name)]
        is_data = dated or any(re.fullmatch(r"-?\d*[.,]\d+(e[-+]\d+)?", cell) for cell in first)
        if not is_data or not all(re.search(r"\d", cell) or is_missing(cell) for cell in first):
            raise
    warn("no_header", f"{path}: there is no header, so the columns are column_1, column_2 and on.")
    return table


def read_panel(
    data: Data,
    layout: Layout,
    frequency: Frequency | str | None = None,
    *,
    may_round: bool = True,
) -> Panel:
    """Return a wide or a long table's series, in the order of their names, on a regular grid."""
    if isinstance(frequency, str):
        frequency = Frequency.parse(frequency) if frequency else None
    if layout.timezone is not None:
        find_zone(layout.timezone)
    table, zones = _as_table(data)
    if not len(table) or not table.columns:
        raise InputError(f"{table.path}: there are no rows. Check that the table is complete.")
    time_columns = layouts.find_time_columns(table, layout)
    stamps = read_stamps(table, time_columns, layout) if time_columns else None
    times = stamps.local if stamps else None
    id_columns = layouts.find_id_columns(table, layout, time_columns, times)
    keys = time_columns + id_columns
    known_columns = [table.resolve(name) for name in layout.known or []]
    value_columns = layouts.find_value_columns(
        table, layout, keys + known_columns, is_long=bool(id_columns)
    )
    if both := set(known_columns) & {*keys, *value_columns}:
        raise InputError(
            f"{table.path}: {listing(sorted(both))} cannot be `known` and also hold the time, "
            "the names or the values to forecast."
        )
    groups, labels = _read_groups(table, id_columns)
    if stamps is None:
        steps = pd.Series(groups).groupby(groups).cumcount().to_numpy()
        stamps = Stamps(steps, False, table.place)
    elif stamps.is_dated and (zone := layout.timezone or zones.get(time_columns[0])):
        stamps = in_zone(stamps, zone, groups)

    grid, rows = lay_on_grid(stamps, frequency, may_round=may_round)
    length = int(rows.max()) + 1
    if length * len(labels) * len(value_columns) > MAX_CELLS:
        raise InputError(
            f"{table.path}: {len(labels) * len(value_columns):,} series of {length:,} rows are "
            f"more than the limit of {MAX_CELLS:,} values. Use a part, or a longer `freq`."
        )
    cells, values = rows * len(labels) + groups, _read_values(table, value_columns)
    row_cells = cells
    if (repeated := pd.Index(cells).duplicated()).any():
        if layout.duplicates in (None, "error"):
            raise _repeated(table, stamps, cells, int(repeated.argmax()), keys)
        if frequency and layout.duplicates == "sum":
            is_partial = in_partial_periods(stamps, frequency)
            if is_partial.any():
                values[is_partial] = np.nan
                periods = listing(grid.labels(np.unique(rows[is_partial])))
                warn(
                    "partial_periods",
                    f"{table.path}: left out {periods}. The table covers only part of such a "
                    "period, so its sum would be too low.",
                )
        order = np.argsort(stamps.local if stamps.utc is None else stamps.utc, kind="stable")
        grouped = pd.DataFrame(values[order]).groupby(cells[order])
        merged = grouped.agg(layout.duplicates).where(grouped.count() > 0)
        cells, values = merged.index.to_numpy(), merged.to_numpy()
    dense = np.full((length, len(labels), len(value_columns)), np.nan)
    dense[np.divmod(cells, len(labels))] = values
    has_row = np.zeros(dense.shape[:2], bool)
    has_row.flat[cells] = True
    season = grid.frequency.season
    is_log = _zero_absent_rows(dense, has_row, layout, value_columns, season, str(table.path))
    if not is_log and (added := length - len(np.unique(rows))):
        warn(
            "rows_added",
            f'{table.path}: {added:,} of {length:,} stamps at frequency "{grid.frequency.name}" '
            "had no row, and were added as gaps. If they are zeros, give `gaps='zero'`.",
        )
    known: Floats | None = None
    known_names: tuple[str, ...] = ()
    if known_columns:
        is_past = _up_to_last(~np.isnan(dense).all(axis=-1))
        known, known_names = read_known(table, known_columns, row_cells, has_row.shape, is_past)
        known = known.repeat(len(value_columns), axis=1)
    if id_columns and len(value_columns) > 1:
        labels = [f"{label}/{column}" for label in labels for column in value_columns]
    names = labels if id_columns else value_columns
    panel = Panel(
        dense.reshape(length, -1), tuple(names), grid, str(table.path), known, known_names, is_log
    )
    panel = _choose(panel, layout.columns) if id_columns and layout.columns else panel
    return _from_launch(_tidy(panel))


def _zero_absent_rows(
    values: Floats, has_row: Mask, layout: Layout, columns: list[str], season: int, source: str
) -> bool:
    """If the table is a log, write zeros from each series' first row to the table's last value.

    Args:
        values: `(rows, groups, columns)`, changed in place.
        has_row: `(rows, groups)`.
        layout: For its `gaps`.
        columns: The names of the columns of values.
        season: The rows in the calendar's cycle.
        source: The table's name.
    """
    has_value = np.asarray(~np.isnan(values).all(axis=-1))
    is_absent = ~has_row & np.logical_or.accumulate(has_value)
    is_log = layout.gaps == "zero"
    if layout.gaps in (None, "auto"):
        inside = (is_absent & _up_to_last(has_value)).repeat(len(columns), axis=1)
        meaning = judge_absent_rows(values.reshape(len(values), -1), inside, columns, season)
        if meaning == "unclear":
            raise InputError(
                f"{source}: {inside.sum() // len(columns):,} rows are absent, and the values do "
                "not show why.\nGive `gaps='zero'` if nothing happened then, as in a log of "
                "sales, or `gaps='missing'` if the values are unknown."
            )
        if is_log := meaning == "zero":
            warn(
                "absent_rows_zero",
                f"{source} looks like a log of sales, so its absent rows were "
                "read as 0. If they are unknown instead, give `gaps='missing'`.",
            )
    if is_log:
        values[is_absent & _up_to_last(has_value.any(axis=1, keepdims=True))] = 0
    return is_log


def _up_to_last(marked: Any) -> Mask:
    """Return the rows of each column up to its last marked one."""
    return np.logical_or.accumulate(marked[::-1])[::-1]


def _as_table(data: Data) -> tuple[Table, dict[str, str]]:
    """Return the table, and the name of the zone of each column that knows one."""
    if isinstance(data, Table):
        return data, {}
    if isinstance(data, str | os.PathLike):
        return open_table(data), {}
    if isinstance(data, pd.Series):
        data = data.to_frame("y" if data.name is None else data.name)
    if not isinstance(data, pd.DataFrame):
        raise InputError(
            f"expected a pandas DataFrame or a file's path, found {type(data).__name__}. "
            "Wrap an array of shape (rows, series) in pandas.DataFrame."
        )
    return table_from_frame(data)


def _read_groups(table: Table, id_columns: list[str]) -> tuple[Integers, list[str]]:
    """Return the number of each row's series, and the series' names."""
    if not id_columns:
        return np.zeros(len(table), dtype=np.int64), [""]
    parts = [table.text(name) for name in id_columns]
    for name, cells in zip(id_columns, parts, strict=True):
        if "" in cells:
            raise InputError(
                f"{table.place(cells.index(''), name)}: expected the name of a series, found an "
                "empty cell.\nName the series in every row."
            )
    groups, labels = pd.factorize(pd.Index(map("/".join, zip(*parts, strict=True)), dtype=object))
    alike = labels[labels.map(lambda label: fold(label).rstrip(".")).duplicated(keep=False)]
    if len(alike):
        warn(
            "similar_names",
            f"{table.path}: {listing(map(quoted, alike))} were kept as separate series. If some "
            "are one, spell them alike.",
        )
    return groups, list(labels)


def _read_values(table: Table, columns: list[str]) -> Floats:
    remedy = "Correct the cell, blank it, or leave the column out with `columns`."
    with warnings.catch_warnings(record=True) as caught:  # a thousand columns warn alike
        warnings.simplefilter("always")
        values = [
            table.numbers(name, allow_missing=True, blank_infinite=True, remedy=remedy)
            for name in columns
        ]
    for first in {getattr(each.message, "code", ""): each for each in reversed(caught)}.values():
        warnings.warn(first.message, stacklevel=2)
    return np.column_stack(values)


def _repeated(
    table: Table, stamps: Stamps, cells: Integers, row: int, keys: list[str]
) -> InputError:
    earlier = int((cells == cells[row]).argmax())
    remedy = "Set `duplicates` to mean, sum or last to merge such rows."
    if stamps.is_dated and stamps.utc is None and (stamps.local % 86_400_000_000).any():
        remedy += " If clocks went back then, give `timezone`, such as Europe/Berlin."
    if not stamps.is_dated:
        remedy += " If this column is not the time, give `time_col`."
    elif table.has("hour") and (hour := table.resolve("hour")) not in keys:
        remedy += f" If the hour is part of the time, give `time_col={[keys[0], hour]}`."
    remedy += " If other columns tell the series apart, name them all with `id_col`."
    place = table.place(earlier).rpartition(", ")[2]
    return InputError(f"{stamps.describe(row)} repeats the stamp of {place}.\n{remedy}")


def _choose(panel: Panel, wanted: list[str]) -> Panel:
    for name in wanted:
        if name not in panel.names:
            advice = suggest_name(name, panel.names)
            raise InputError(f'{panel.source}: no series is named "{name}". {advice}')
    return panel.select(np.isin(panel.names, wanted))


def _tidy(panel: Panel) -> Panel:
    """Drop empty series and empty rows at the ends, and sort, so that layout changes nothing."""
    known = ~np.isnan(panel.values)
    if not known.any():
        raise InputError(f"{panel.source}: every value is missing. Check the columns chosen.")
    if not (has_values := np.asarray(known.any(axis=0))).all():
        empty = listing(np.array(panel.names)[~has_values])
        warn("columns_dropped", f"{panel.source}: left out {empty} (empty).")
        panel = panel.select(has_values)
    first, last = np.flatnonzero(known.any(axis=1))[[0, -1]].tolist()
    if last + 1 < len(known) and panel.known is None:
        warn(
            "empty_rows",
            f"{panel.source}: there is no value after {panel.grid.labels([last])[0]}, so the "
            "table ends there.",
        )
    order = sorted(range(len(panel.names)), key=lambda index: _natural(panel.names[index]))
    panel = replace(panel, values=panel.values[: last + 1]).select(np.array(order))
    if panel.lags.any() and panel.grid.frequency.is_dated:
        early = listing(np.array(panel.names)[panel.lags > 0])
        warn(
            "stale_series",
            f"{panel.source}: the last row has no value for {early}. Each series is forecast from "
            "its own last value. If a column is known in advance, name it with `known`.",
        )
    return panel.from_row(first) if first else panel


def _from_launch(panel: Panel) -> Panel:
    """Blank the zeros before each series began, from which a model would learn nothing true."""
    firsts = np.array([before_launch(column) for column in panel.values.T])
    if not firsts.any():
        return panel
    names, stamps = np.array(panel.names)[firsts > 0], panel.grid.labels(firsts[firsts > 0])
    places = listing(map("{} until {}".format, names, stamps), limit=3)
    warn("leading_zeros", f"{panel.source}: left out the zeros before a series began: {places}.")
    is_early = np.arange(len(panel.values))[:, None] < firsts
    return replace(panel, values=np.where(is_early, np.nan, panel.values))


def _natural(name: str) -> tuple[str, str]:
    """Return a key that puts `a2` before `a10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
