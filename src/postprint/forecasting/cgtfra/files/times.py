"""Read a table's time column: dates, with or without a zone, or step numbers."""

import contextlib
import datetime
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from postprint.core.arrays import Integers
from postprint.core.errors import InputError, warn
from postprint.core.tables import Table
from postprint.core.text import quoted
from ..algorithm.grids import find_zone
from ..options import Layout
from .spacing import Stamps

# Numbers in these columns count steps, however much they look like a spreadsheet's day numbers.
_STEP_NAMES = re.compile(r"step|t|hour|index", re.IGNORECASE)
_FIRST_LIKELY_DAY = 15_000  # in 1941, as a spreadsheet counts
_YEAR_AND_PART = re.compile(r"((?:19|20)\d\d)[-/. ]?(\d\d?)")
_COMPACT_TIME = re.compile(
    r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)([01]\d|2[0-3])([0-5]\d)?([0-5]\d)?"
)
_LONGEST_FIRST = ("year", "quarter", "qtr", "month", "week", "date", "day", "time", "hour")


def read_stamps(table: Table, columns: list[str], layout: Layout) -> Stamps:
    """Return the time of each row."""

    def describe(row: int) -> str:
        written = " ".join(table.text(name)[row] for name in columns)
        return f"{table.place(row, columns[0])}: {quoted(written)}"

    name, cells = columns[0], None
    if len(columns) > 1:
        cells = _joined(table, columns)
    elif not _STEP_NAMES.fullmatch(name):
        written = table.text(name)
        cells = _quarters_or_weeks(written, name) or _compact_times(written)
        if cells:
            warn("date_format", f"{describe(0)} was read as {cells[0]}, and others alike.")
    if cells is None and table.holds_numbers(name):
        if not _STEP_NAMES.fullmatch(name) and all(map(_could_be_date, set(table.text(name)))):
            with contextlib.suppress(InputError):
                return Stamps(table.dates(name).view(np.int64), True, describe)
        remedy = "Give dates or whole steps, or `time_col='none'` to count the rows instead."
        steps = table.numbers(name, whole=True, remedy=remedy)
        return Stamps(steps.astype(np.int64), False, describe)

    local, offsets = table.local_dates(
        name, day_first=layout.day_first, year_first=bool(layout.year_first), cells=cells
    )
    if offsets is None:
        return Stamps(local.view(np.int64), True, describe)
    utc = (local - offsets).view(np.int64)
    latest = datetime.timezone(offsets[utc.argmax()].item())
    return Stamps(local.view(np.int64), True, describe, utc, str(latest)[3:] or "UTC")


def in_zone(stamps: Stamps, zone: str, series: Integers) -> Stamps:
    """Return the stamps in a zone. Those without one are taken as its local time.

    Args:
        stamps: Dates.
        zone: The zone's name.
        series: Each row's series. When clocks go back, a series has one local time twice.
    """
    if stamps.utc is not None:
        moments = pd.DatetimeIndex(stamps.utc.view("M8[us]"), tz="UTC").tz_convert(find_zone(zone))
        return replace(stamps, local=_microseconds(moments.tz_localize(None)), zone=zone)
    runs_backward = np.sign(np.diff(stamps.local)).sum() < 0
    repeats = pd.MultiIndex.from_arrays([series, stamps.local])
    is_earlier = ~repeats.duplicated(keep="last" if runs_backward else "first")
    local = pd.DatetimeIndex(stamps.local.view("M8[us]"))
    # Some zones change at midnight, and that day is still a day.
    skipped = "shift_forward" if local.is_normalized else "NaT"
    moments = local.tz_localize(find_zone(zone), ambiguous=is_earlier, nonexistent=skipped)
    if moments.hasnans:
        raise InputError(
            f"{stamps.describe(int(moments.isna().argmax()))} did not occur in {zone}, where "
            "clocks went forward.\nCheck `timezone`, or leave it out."
        )
    return replace(stamps, utc=_microseconds(moments), zone=zone)


def _joined(table: Table, columns: list[str]) -> list[str]:
    """Return whole stamps from a date and a time, or from a year and its smaller parts."""
    if all(name.casefold() in _LONGEST_FIRST for name in columns):
        columns = sorted(columns, key=lambda name: _LONGEST_FIRST.index(name.casefold()))
    parts, clocks = [table.text(name) for name in columns], None
    if ":" in parts[-1][0]:
        clocks = parts.pop()
    elif columns[-1].casefold() == "hour":
        clocks = [f"{hour}:00" for hour in parts.pop()]
    days = list(map("-".join, zip(*parts, strict=True)))
    if clocks is None:
        return _quarters_or_weeks(days, columns[-1]) or days
    days = [day.removesuffix("T00:00:00") for day in days]  # as a workbook gives a date
    return list(map(" ".join, zip(days, clocks, strict=True)))


def _quarters_or_weeks(cells: list[str], name: str) -> list[str] | None:
    """Spell out stamps such as 2024-1 and 202401, if their last part does not count months."""
    if not all(map(_YEAR_AND_PART.fullmatch, cells)):
        return None
    parts = {cell: _YEAR_AND_PART.findall(cell)[0] for cell in set(cells)}
    years, numbers = ({int(part) for part in each} for each in zip(*parts.values(), strict=True))
    name, is_padded = name.casefold(), all(len(number) == 2 for _, number in parts.values())
    # With no name to go by, the numbers must be seen to start again with a new year.
    unit = next((unit for unit in ("quarter", "qtr", "week", "month") if unit in name), None)
    if unit is None and len(years) > 1:
        if numbers == {1, 2, 3, 4} and not is_padded:
            unit = "quarter"
        elif max(numbers) in (52, 53):
            unit = "week"
    if unit in ("quarter", "qtr") and numbers <= {1, 2, 3, 4}:
        spelling = "{}-Q{}"
    elif unit == "week" and min(numbers) >= 1 and max(numbers) <= 53:
        spelling = "{}-W{:02}"
    else:
        return None
    spelled = {cell: spelling.format(year, int(number)) for cell, (year, number) in parts.items()}
    return [spelled[cell] for cell in cells]


def _compact_times(cells: list[str]) -> list[str] | None:
    """Spell out stamps such as 2024013123, which would pass for Unix times or steps."""
    if not all(map(_COMPACT_TIME.fullmatch, cells)):
        return None
    parts = (_COMPACT_TIME.findall(cell)[0] for cell in cells)
    return [
        f"{day} {hour}:{minute or '00'}:{second or '00'}" for day, hour, minute, second in parts
    ]


def _could_be_date(cell: str) -> bool:
    whole = re.match(r"\d+", cell)
    return whole is not None and int(whole[0][:20]) >= _FIRST_LIKELY_DAY


def _microseconds(moments: pd.DatetimeIndex) -> Integers:
    return np.asarray(moments.as_unit("us").asi8)
