"""Find the regular grid on which a table's stamps lie."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from postprint.core.arrays import Integers, Mask
from postprint.core.errors import InputError, warn
from ..algorithm import grids
from ..algorithm.grids import DAY, Frequency, Grid

_SPARSEST = 10
_NEARLY_FULL = 0.9
_FIRST_MONDAY = 4 * DAY


@dataclass(frozen=True)
class Stamps:
    """Each row's time.

    Attributes:
        local: Microseconds since 1970 on the local clock, or step numbers.
        is_dated: Whether these are dates.
        describe: Returns a row's place and its stamp as written, to open a message.
        utc: The same moments in UTC, if they have a zone.
        zone: That zone's name, or else the latest offset.
    """

    local: Integers
    is_dated: bool
    describe: Callable[[int], str]
    utc: Integers | None = None
    zone: str | None = None


def lay_on_grid(
    stamps: Stamps, frequency: Frequency | None = None, *, may_round: bool = True
) -> tuple[Grid, Integers]:
    """Return the grid, and each stamp's row on it.

    Args:
        stamps: At least one.
        frequency: If unset, that of the commonest step.
        may_round: Whether stamps between a given frequency's rows are moved, or refused.
    """
    if frequency and frequency.is_dated != stamps.is_dated:
        found = "dates" if stamps.is_dated else "step numbers"
        raise InputError(
            f"{stamps.describe(0)}: the table has {found}, which a frequency of "
            f'"{frequency.name}" does not suit. Check `time_col` and `freq`.'
        )
    misfits = []
    for candidate, times, is_local in _candidates(stamps, frequency):
        grid, rows, is_off = _try(candidate, times)
        grid = replace(grid, zone=stamps.zone, is_local=is_local)
        if not is_off.any():
            break
        misfits.append((int(is_off.sum()), int(is_off.argmax()), candidate.name))
    else:
        _, row, name = min(misfits)
        if frequency is None or not may_round:
            remedy = (
                "Give a table at the model's frequency."
                if frequency
                else "Give `freq` (such as h, D, W or MS) to put each stamp in its period."
            )
            raise InputError(
                f'{stamps.describe(row)} is off the grid of frequency "{name}".\n{remedy}'
            )
        grid, rows = _round(stamps, frequency)
        warn(
            "stamps_rounded",
            f'Stamps were put in periods of "{frequency.name}", from {grid.labels([0])[0]}. '
            "Check that the first and the last period are complete.",
        )
    _check_density(stamps, grid, rows)
    return replace(grid, changes=_offset_changes(stamps, grid)), rows


def in_partial_periods(stamps: Stamps, frequency: Frequency) -> Mask:
    """Return which stamps are in a first or last period that the table covers only in part.

    Only regular stamps can show that: one more, at either end, would fall in the same period.
    """
    nowhere = np.zeros(len(stamps.local), dtype=bool)
    try:
        own, rows = lay_on_grid(stamps)
    except InputError:
        return nowhere
    length = int(rows.max()) + 1
    if len(np.unique(rows)) < _NEARLY_FULL * length:
        return nowhere
    beyond = own.stamps([-1, length])
    if stamps.utc is not None:
        stamps = replace(stamps, utc=np.append(stamps.utc, beyond.asi8))
    local = beyond.tz_localize(None).asi8 if stamps.is_dated else beyond.to_numpy()
    _, periods = _round(replace(stamps, local=np.append(stamps.local, local)), frequency)
    return np.isin(periods[:-2], periods[-2:])


def _candidates(
    stamps: Stamps, given: Frequency | None
) -> Iterator[tuple[Frequency, Integers, bool]]:
    """Yield frequencies to try, each with its clock's times and whether that clock is local."""
    local = stamps.local
    if not stamps.is_dated:
        yield given or Frequency("step", _commonest_step(local)), local, True
        return
    days = np.unique(local // DAY)
    if given.unit == "month" if given else _commonest_step(days) >= 28:
        months = Frequency("month").ordinals(days * DAY)
        count = given.count if given else _commonest_step(months)
        in_month = days - Frequency("month").times(months) // DAY + 1
        business = (grids.FIRST_BUSINESS_DAY, grids.LAST_BUSINESS_DAY)
        for day in (grids.MONTH_END, _commonest(in_month), int(in_month.max()), *business):
            yield Frequency("month", count, day=day), local, True
    if given and given.unit == "weekday":
        yield given, local, True
    elif not given and _commonest_step(local) == DAY and (weekmask := _working_days(days)):
        yield Frequency("weekday", weekmask=weekmask), local, True
    if not given or given.unit == "microsecond":
        clocks = [(local, True)]
        if stamps.utc is not None:
            # A day is a day on the local clock, but an hour is an hour whatever the clock says.
            is_daily = (given.count if given else _commonest_step(local)) >= DAY
            clocks.insert(int(is_daily), (stamps.utc, False))
        for times, is_local in clocks:
            yield given or Frequency("microsecond", _commonest_step(times)), times, is_local


def _try(frequency: Frequency, times: Integers) -> tuple[Grid, Integers, Mask]:
    """Return the grid through most of the times, their rows, and which are off it."""
    ordinals = frequency.ordinals(times)
    phases, remainders = ordinals % frequency.count, times - frequency.times(ordinals)
    time_of_day = _commonest(remainders) % DAY
    is_off = (phases != _commonest(phases)) | (remainders != time_of_day)
    start = int(ordinals.min())
    return Grid(frequency, start, time_of_day), (ordinals - start) // frequency.count, is_off


def _round(stamps: Stamps, frequency: Frequency) -> tuple[Grid, Integers]:
    """Put each stamp in the period that holds it, or at the nearest row if it only jitters."""
    count, times, is_local = frequency.count, stamps.local, True
    is_short = frequency.unit == "microsecond" and count < DAY
    phase = _FIRST_MONDAY if frequency.unit == "microsecond" and count % (7 * DAY) == 0 else 0
    if is_short and stamps.utc is not None:
        times, is_local = stamps.utc, False
        phase = int(times[0] - stamps.local[0])  # periods start on the local hour
    ordinals = frequency.ordinals(times) - phase
    if is_short and (np.abs((ordinals + count // 2) % count - count // 2) <= count // 4).all():
        ordinals = ordinals + count // 2
    periods = ordinals // count
    start = int(periods.min()) * count + phase
    if frequency.unit == "month" and frequency.day in (grids.MONTH_END, grids.LAST_BUSINESS_DAY):
        start += count - 1
    grid = Grid(frequency, start, zone=stamps.zone, is_local=is_local)
    return grid, periods - periods.min()


def _offset_changes(stamps: Stamps, grid: Grid) -> tuple[tuple[int, int], ...]:
    """Return the clock changes that the stamps' offsets show, if no named zone does."""
    if stamps.utc is None or grid.is_local or not (grid.zone or "").startswith(("+", "-", "UTC")):
        return ()
    moments, rows = np.unique(stamps.utc, return_index=True)
    offsets = stamps.local[rows] - moments
    changes = np.flatnonzero(np.diff(offsets))
    if len(changes) > 2 + (moments[-1] - moments[0]) // (90 * DAY):  # several places' clocks
        return ()
    return tuple((int(moments[row + 1]), int(offsets[row])) for row in changes)


def _check_density(stamps: Stamps, grid: Grid, rows: Integers) -> None:
    distinct = np.unique(rows)
    if distinct[-1] + 1 > _SPARSEST * len(distinct):
        widest = int(np.diff(distinct).argmax())
        before, after = distinct[widest : widest + 2]
        raise InputError(
            f"{stamps.describe(int((rows == after).argmax()))} follows a gap of "
            f'{after - before - 1:,} rows since {grid.labels([before])[0]}. At frequency "'
            f'{grid.frequency.name}", {len(distinct):,} stamps would need {distinct[-1] + 1:,} '
            "rows.\nCorrect the stamp, or give a longer `freq`."
        )


def _working_days(days: Integers) -> str | None:
    """Return the days of the week that have rows, if some plainly never do."""
    used = np.bincount((days + 3) % 7, minlength=7) > 0
    span = days[-1] - days[0]
    if span >= 7 and not used[5:].any() and (used[:5].all() or span < 28):
        return grids.BUSINESS_DAYS
    return "".join(map(str, used.astype(int))) if span >= 28 and not used.all() else None


def _commonest_step(times: Integers) -> int:
    steps: Any = np.diff(np.unique(times))
    return _commonest(steps) if steps.size else 1


def _commonest(values: Integers) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
