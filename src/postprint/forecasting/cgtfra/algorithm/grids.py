"""Regular grids of time."""

import datetime
import re
import zoneinfo
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from postprint.core.arrays import Integers
from postprint.core.errors import InputError

SECOND = 1_000_000
DAY = 86_400 * SECOND
BUSINESS_DAYS = "1111100"
# Besides a day of the month from 1 to 31, which is cut to the month's length:
MONTH_END, FIRST_BUSINESS_DAY, LAST_BUSINESS_DAY = 31, -1, -2

_LENGTHS = {
    "W": 7 * DAY,
    "D": DAY,
    "h": 3_600 * SECOND,
    "min": 60 * SECOND,
    "s": SECOND,
    "ms": 1_000,
    "us": 1,
}
_MONTHS = {"Y": 12, "Q": 3, "M": 1}
_SYNONYMS = {
    "hourly": "h",
    "daily": "D",
    "weekly": "W",
    "monthly": "M",
    "quarterly": "Q",
    "yearly": "Y",
    "H": "h",
    "T": "min",
    "S": "s",
    "d": "D",
    "w": "W",
    "b": "B",
    "A": "Y",
}


@dataclass(frozen=True)
class Frequency:
    """The distance between rows.

    Attributes:
        unit: What is counted. `step` is a plain number, with no calendar.
        count: The units between rows.
        weekmask: For `weekday`, the days from Monday on that have a row.
        day: For `month`, the day on which a row falls.
    """

    unit: Literal["step", "microsecond", "weekday", "month"]
    count: int = 1
    weekmask: str = BUSINESS_DAYS
    day: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a pandas alias. An anchor, as in `W-SUN`, is left to the table's own dates.

        Examples:
            >>> [Frequency.parse(text).name for text in ("15min", "24h", "3ME", "quarterly", "5")]
            ['15min', 'D', 'QE', 'QS', '5']
        """
        match = re.fullmatch(r"([1-9]\d{0,5})?([A-Za-z]*)(?:-[A-Z]{3})?", str(text).strip())
        if match and any(match.groups()):
            count, alias = int(match[1] or 1), _SYNONYMS.get(match[2], match[2])
            if not alias:
                return cls("step", count)
            if alias in _LENGTHS:
                return cls("microsecond", count * _LENGTHS[alias])
            if alias == "B":
                return cls("weekday", count)
            if months := re.fullmatch(r"(B?)([MQY])([SE]?)", alias):
                days = (FIRST_BUSINESS_DAY, LAST_BUSINESS_DAY) if months[1] else (1, MONTH_END)
                return cls("month", count * _MONTHS[months[2]], day=days[months[3] == "E"])
        raise InputError(
            f'freq: unknown frequency "{text}". Use one such as 15min, h, D, B (business days), '
            "W, MS (month starts), ME (month ends), QS or YS."
        )

    @property
    def is_dated(self) -> bool:
        """Whether rows have dates."""
        return self.unit != "step"

    @property
    def name(self) -> str:
        """The pandas alias, or for plain steps their size."""
        if self.unit == "step":
            return str(self.count)
        if self.unit == "weekday":
            sizes = {"B" if self.weekmask == BUSINESS_DAYS else "C": 1}
        elif self.unit == "month":
            end = "E" if self.day in (MONTH_END, LAST_BUSINESS_DAY) else "S"
            sizes = {f"{'B' * (self.day < 0)}{alias}{end}": size for alias, size in _MONTHS.items()}
        else:
            sizes = _LENGTHS
        alias, size = next(pair for pair in sizes.items() if self.count % pair[1] == 0)
        return alias if self.count == size else f"{self.count // size}{alias}"

    @property
    def season(self) -> int:
        """The rows in a day, a week or a year, whichever is the natural cycle; or 1."""
        if self.unit == "microsecond" and self.count >= DAY:
            return {DAY: 7, 7 * DAY: 52}.get(self.count, 1)
        cycle = {"microsecond": DAY, "weekday": self.weekmask.count("1"), "month": 12, "step": 1}
        return 1 if cycle[self.unit] % self.count else cycle[self.unit] // self.count

    def ordinals(self, times: Integers) -> Integers:
        """Return the unit that holds each time, counted from 1970. Times are in microseconds."""
        if self.unit == "month":
            return times.astype("M8[us]").astype("M8[M]").astype(np.int64)
        if self.unit == "weekday":
            days = (times // DAY).astype("M8[D]")
            days = np.busday_offset(days, 0, roll="backward", weekmask=self.weekmask)
            return np.busday_count(self._first_weekday, days, weekmask=self.weekmask)
        return times

    def times(self, ordinals: Integers) -> Integers:
        """Return the time of each ordinal: midnight of its day, for weekdays and months."""
        if self.unit == "weekday":
            days = np.busday_offset(self._first_weekday, ordinals, weekmask=self.weekmask)
        elif self.unit == "month":
            months = ordinals.astype("M8[M]")
            first, last = months.astype("M8[D]"), (months + 1).astype("M8[D]") - 1
            if self.day == FIRST_BUSINESS_DAY:
                days = np.busday_offset(first, 0, roll="forward")
            elif self.day == LAST_BUSINESS_DAY:
                days = np.busday_offset(last, 0, roll="backward")
            else:
                days = np.minimum(first + (self.day - 1), last)
        else:
            return ordinals
        return days.astype(np.int64) * DAY

    @property
    def _first_weekday(self) -> np.datetime64:
        return np.busday_offset("1970-01-01", 0, roll="forward", weekmask=self.weekmask)


@dataclass(frozen=True)
class Grid:
    """Gives each row, from 0, its stamp.

    Attributes:
        frequency: The distance between rows.
        start: The ordinal of row 0.
        time_of_day: Microseconds after midnight, for weekdays and months.
        zone: A zone's name or an offset, if the stamps have one.
        is_local: Rows are evenly spaced on the local clock, and not in UTC.
        changes: If the zone is only an offset: each UTC time until which an earlier one held,
            with that offset. Both are in microseconds.
    """

    frequency: Frequency
    start: int = 0
    time_of_day: int = 0
    zone: str | None = None
    is_local: bool = True
    changes: tuple[tuple[int, int], ...] = ()

    def stamps(self, rows: ArrayLike) -> Any:
        """Return a pandas index of the rows' dates, or of their step numbers."""
        ordinals = self.start + np.asarray(rows, dtype=np.int64) * self.frequency.count
        if not self.frequency.is_dated:
            return pd.Index(ordinals)
        index = pd.DatetimeIndex((self.frequency.times(ordinals) + self.time_of_day).view("M8[us]"))
        if self.zone is None:
            return index
        if self.is_local:
            return index.tz_localize(
                find_zone(self.zone), ambiguous=True, nonexistent="shift_forward"
            )
        return index.tz_localize("UTC").tz_convert(find_zone(self.zone))

    def offsets(self, rows: ArrayLike) -> Integers:
        """Return the microseconds by which the local clock is ahead of UTC, given a zone."""
        stamps = self.stamps(rows)
        offsets: Integers = stamps.tz_localize(None).asi8 - stamps.asi8
        for until, offset in reversed(self.changes):
            offsets[stamps.asi8 < until] = offset
        return offsets

    def labels(self, rows: ArrayLike) -> list[Any]:
        """Return the rows' stamps as files and messages show them: ISO text, or numbers."""
        stamps = self.stamps(rows)
        if not self.frequency.is_dated:
            return list(stamps.tolist())
        whole_days = self.frequency.unit != "microsecond" or self.frequency.count % DAY == 0
        if whole_days and self.zone is None and stamps.is_normalized:
            return [stamp.date().isoformat() for stamp in stamps]
        return [stamp.isoformat() for stamp in stamps]


def find_zone(name: str) -> datetime.tzinfo:
    """Return the zone of a name such as `Europe/Berlin`, or of an offset such as `+02:00`."""
    try:
        if name == "UTC" or name.startswith(("+", "-")):
            offset = "Z" if name == "UTC" else name
            return datetime.time.fromisoformat(f"00:00{offset}").tzinfo or datetime.UTC
        return zoneinfo.ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise InputError(
            f'timezone: unknown zone "{name}". Use a name such as Europe/Berlin, or +02:00.'
        ) from None
