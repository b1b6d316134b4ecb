"""Tell which of a table's columns hold the time, the series' names and the values."""

import re

import numpy as np
import pandas as pd

from postprint.core.arrays import Integers
from postprint.core.errors import InputError, listing, warn
from postprint.core.tables import Table, parse_date
from postprint.core.text import quoted
from ..options import Layout

_TIME_NAMES = ("ds", "datetime", "date time", "timestamp", "date", "time", "period")
_PERIOD_NAMES = ("month", "quarter", "week", "day", "year", "hour", "step", "t")
_SPLIT_TIMES = (
    ("date", "time"),
    ("year", "month", "day", "hour"),
    ("year", "month", "day"),
    ("year", "month"),
    ("year", "quarter"),
    ("year", "qtr"),
    ("year", "week"),
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?")
_LIKE_STAMP = re.compile(
    r"\d[-/.:]\d|(?<!\d)(19|20)\d\d(?!\d)|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b",
    re.IGNORECASE,
)
_ID_NAMES = ("id", "item_id", "series_id", "series")


def find_time_columns(table: Table, layout: Layout) -> list[str]:
    """Return the column that holds the time, or those that hold its parts, or none."""
    if layout.time_col == ["none"] and not table.has("none"):
        return []
    if layout.time_col:
        return [table.resolve(name) for name in layout.time_col]
    taken = [*(layout.id_col or []), *(layout.known or [])]
    taken += [layout.value_col] if layout.value_col else []
    free = [name for name in table.columns if name not in map(table.resolve, taken)]
    dated = [name for name in free if table.holds_dates(name)]
    named = [table.resolve(name) for name in (*_TIME_NAMES, *_PERIOD_NAMES) if table.has(name)]
    named = [name for name in named if name in free]
    for parts in _SPLIT_TIMES:
        if all(map(table.has, parts)):
            first, *others = columns = [table.resolve(name) for name in parts]
            is_clock = parts[-1] == "time" and ":" in table.text(others[0])[0]
            if set(dated) <= {first} and (is_clock or parts[0] == "year"):
                return columns
    found = [name for name in named if name in dated] or dated or named
    if not found and free and all(map(_COMPACT_DATE.fullmatch, table.text(free[0]))):
        found = free[:1]
    if len(dated) > 1:
        warn("time_guessed", f'{table.path}: the time is "{found[0]}". If not, give `time_col`.')
    elif not found:
        _check_no_unread_stamps(table, free)
        warn(
            "no_time_column",
            f"{table.path}: no column holds dates, so the rows are steps 0, 1, 2 and so on. "
            "If one holds the time, name it with `time_col`.",
        )
    return found[:1]


def _check_no_unread_stamps(table: Table, names: list[str]) -> None:
    """Refuse to count the rows beside stamps that cannot be read, since they may run backward."""
    for name in names:
        cells = [] if table.holds_numbers(name) else list(dict.fromkeys(table.text(name)))[:50]
        if len(cells) > 2 and all(_LIKE_STAMP.search(cell) for cell in cells if cell):
            raise InputError(
                f"{table.place(0, name)}: {quoted(cells[0])} looks like a time, but cannot be "
                "read as one.\nWrite it like 2024-01-31 14:30, or give `time_col='none'` to take "
                "the rows in their order, oldest first."
            )


def find_id_columns(
    table: Table, layout: Layout, time_columns: list[str], times: Integers | None
) -> list[str]:
    """Return the columns that name each row's series; none if the table is wide."""
    if layout.id_col:
        return [table.resolve(name) for name in layout.id_col]
    if table.has("unique_id"):
        return [table.resolve("unique_id")]
    if times is None or not (repeats := len(times) - len(np.unique(times))):
        return []
    known = [table.resolve(name) for name in _ID_NAMES if table.has(name)]
    taken = [*time_columns, *map(table.resolve, layout.known or [])]
    labels = {
        name: pd.factorize(np.array(table.text(name), dtype=object))[0]
        for name in table.columns
        if name not in taken and (name in known or not table.holds_numbers(name))
    }

    def repeats_left(names: list[str]) -> int:
        keys = pd.DataFrame({name: labels[name] for name in names})
        if 3 * (~keys.duplicated()).sum() > len(keys):  # a row's own number, or a remark
            return repeats
        return int(pd.MultiIndex.from_arrays([times, *keys.to_numpy().T]).duplicated().sum())

    singles = [[name] for name in labels if repeats_left([name]) < repeats]
    best = min([*singles, [name for (name,) in singles]], key=repeats_left) if singles else []
    # A few repeated stamps are a fault in a wide table, and not a second series.
    if not best or repeats - repeats_left(best) < max(repeats / 2, len(times) / 10):
        return []
    warn("long_layout", f"{table.path}: read as one series for each value of {listing(best)}.")
    return best


def find_value_columns(table: Table, layout: Layout, keys: list[str], is_long: bool) -> list[str]:
    """Return the columns of numbers to forecast. `keys` hold times, names and covariates."""
    if layout.value_col:
        if layout.columns and not is_long:
            raise InputError(
                f"{table.path}: the table is wide, so `value_col` and `columns` both choose its "
                "series. Give `columns` alone, or `id_col` if the table is long."
            )
        return [table.resolve(layout.value_col)]
    others = [name for name in table.columns if name not in keys]
    if layout.columns and not is_long:
        chosen = [table.resolve(name) for name in layout.columns]
        return [name for name in others if name in chosen] or chosen
    if is_long and table.has("y"):
        chosen, cause = [table.resolve("y")], 'only "y" is forecast; see `value_col` and `known`'
    else:
        chosen, cause = list(filter(table.holds_numbers, others)), "text, or empty"
    if not chosen:
        raise InputError(
            f"{table.path}: no column of numbers to forecast, among {listing(table.columns)}. "
            "Check the file, its decimal mark and `time_col`."
        )
    if len(chosen) > 2 and all(map(_is_date, chosen[:12])):
        raise InputError(
            f"{table.path}: the columns are dates, such as {chosen[0]}. Transpose the table, so "
            "that time runs down it."
        )
    kept = set(chosen)
    if dropped := [name for name in others if name not in kept]:
        warn("columns_dropped", f"{table.path}: left out {listing(dropped)} ({cause}).")
    return chosen


def _is_date(name: str) -> bool:
    return not name.isdigit() and any(parse_date(name, day_first=x) for x in (True, False))
