"""Read a table's time column: dates, with or without a zone, or step numbers."""

import contextlib
import datetime
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from postprint.core.arrays import Integers
from postprint.core.errors import InputError
from postprint.core.tables import Table
from postprint.core.tables.cells import quoted
from postprint.forecasting.cgtfra.grids import find_zone
from postprint.forecasting.cgtfra.spacing import Stamps

# Numbers in these columns count steps, however much they look like a spreadsheet's day numbers.
_STEP_NAMES = re.compile(r"step|t|hour|index", re.IGNORECASE)
_FIRST_LIKELY_DAY = 15_000  # in 1941, as a spreadsheet counts


def read_stamps(table: Table, columns: list[str], day_first: bool | None) -> Stamps:
    """Return the time of each row."""

    def describe(row: int) -> str:
        written = " ".join(table.text(name)[row] for name in columns)
        return f"{table.place(row, columns[0])}: {quoted(written)}"

    if len(columns) == 1 and table.holds_numbers(name := columns[0]):
        if not _STEP_NAMES.fullmatch(name) and all(map(_could_be_date, set(table.text(name)))):
            with contextlib.suppress(InputError):
                return Stamps(table.dates(name).view(np.int64), True, describe)
        remedy = "Give dates or whole steps, or --time-col none to count the rows instead."
        steps = table.numbers(name, whole=True, remedy=remedy)
        return Stamps(steps.astype(np.int64), False, describe)

    cells = _joined(table, columns) if len(columns) > 1 else None
    local, offsets = table.local_dates(columns[0], day_first=day_first, cells=cells)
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
            "clocks went forward.\nCheck --timezone, or leave it out."
        )
    return replace(stamps, utc=_microseconds(moments), zone=zone)


def _joined(table: Table, columns: list[str]) -> list[str]:
    """Return whole stamps from a date and a time, or from a year and its smaller parts."""
    first, *others = map(table.text, columns)
    if columns[1].casefold() == "quarter":
        others[0] = [f"Q{cell.upper().removeprefix('Q')}" for cell in others[0]]
    if ":" not in others[0][0]:
        return list(map("-".join, zip(first, *others, strict=True)))
    days = [cell.removesuffix("T00:00:00") for cell in first]  # as a workbook gives a date
    return list(map(" ".join, zip(days, *others, strict=True)))


def _could_be_date(cell: str) -> bool:
    whole = re.match(r"\d+", cell)
    return whole is not None and int(whole[0][:20]) >= _FIRST_LIKELY_DAY


def _microseconds(moments: pd.DatetimeIndex) -> Integers:
    return np.asarray(moments.as_unit("us").asi8)
