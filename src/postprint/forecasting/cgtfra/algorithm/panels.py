"""The panel of series that every table becomes, and how it is lined up for the models.

Models count rows, so two things are settled first. Rows follow the local clock, so that 24 rows
back is the same hour. Each series is moved down until its last value is in the last row, so that
one origin serves them all.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from postprint.core.arrays import Floats, Integers, Mask
from .grids import DAY, Grid


@dataclass(frozen=True)
class Panel:
    """Values `(rows, series)`, with NaN where one is missing.

    Attributes:
        values: In the table's own units.
        names: The series' names.
        grid: The rows' stamps.
        source: The table's name, to open a message.
        known: Covariates `(rows and future rows, series, covariates)`; NaN past those given.
        known_names: Their names.
        is_log: Absent rows were read as zeros, as in a log of sales.
    """

    values: Floats
    names: tuple[str, ...]
    grid: Grid
    source: str
    known: Floats | None = None
    known_names: tuple[str, ...] = ()
    is_log: bool = False

    @property
    def starts(self) -> Integers:
        """Each series' first row with a value."""
        return np.asarray((~np.isnan(self.values)).argmax(axis=0))

    @property
    def ends(self) -> Integers:
        """The row after each series' last value."""
        return np.asarray(len(self.values) - (~np.isnan(self.values[::-1])).argmax(axis=0))

    @property
    def lags(self) -> Integers:
        """The rows by which each series ends before the table does."""
        return len(self.values) - self.ends

    def stamps(self) -> Any:
        """Return a pandas index of every row's stamp."""
        return self.grid.stamps(np.arange(len(self.values)))

    def select(self, kept: Mask | Integers) -> Self:
        """Return some of the series."""
        names = tuple(self.names[index] for index in np.arange(len(self.names))[kept])
        known = None if self.known is None else self.known[:, kept]
        return replace(self, values=self.values[:, kept], names=names, known=known)

    def from_row(self, first: int) -> Self:
        """Return the later rows. Gaps in the first take the last value before it."""
        values, earlier = self.values[first:].copy(), self.values[first::-1]
        latest = (~np.isnan(earlier)).argmax(axis=0)
        values[0] = earlier[latest, np.arange(len(self.names))]
        grid = replace(self.grid, start=self.grid.start + first * self.grid.frequency.count)
        known = None if self.known is None else self.known[first:]
        return replace(self, values=values, grid=grid, known=known)

    def shifted(self, lags: Integers) -> Self:
        """Return each series moved down by its lag, or up by a negative one."""
        if not lags.any():
            return self
        series = np.arange(len(self.names))
        rows = np.arange(len(self.values))[:, None] - lags
        inside = rows.clip(0, len(rows) - 1)
        values = np.where(rows == inside, self.values[inside, series], np.nan)
        if self.known is None:
            return replace(self, values=values)
        rows = np.arange(len(self.known) + max(lags.max(), 0))[:, None] - lags
        return replace(
            self, values=values, known=self.known[rows.clip(0, len(self.known) - 1), series]
        )

    def on_local_clock(self) -> Self:
        """Return rows even on the clock: a skipped hour is a gap, and a repeated one a mean."""
        rows = clock_rows(self.grid, len(self.values if self.known is None else self.known))
        if (rows == np.arange(len(rows))).all():
            return self

        def regrid(values: Floats) -> pd.DataFrame:
            own = rows[: len(values)]
            merged = pd.DataFrame(values.reshape(len(values), -1)).groupby(own).mean()
            return merged.reindex(range(own.max() + 1))

        known = self.known
        if known is not None:
            known = regrid(known).ffill().to_numpy().reshape(-1, *known.shape[1:])
        grid = Grid(self.grid.frequency, self.grid.start + int(self.grid.offsets([0])[0]))
        return replace(self, values=regrid(self.values).to_numpy(), grid=grid, known=known)


def clock_rows(grid: Grid, count: int) -> Integers:
    """Return where each of a grid's first rows falls among rows that are even on the clock."""
    rows = np.arange(count)
    if grid.is_local or grid.zone is None:
        return rows
    offsets = grid.offsets(rows)
    shifts, remainders = np.divmod(offsets - offsets[0], grid.frequency.count)
    return rows if remainders.any() else np.maximum(rows + shifts, 0)


def follows_clock(panel: Panel) -> bool:
    """Return True, unless the day after a past change plainly kept to the sun, as daylight does."""
    day = DAY // panel.grid.frequency.count
    shifts = clock_rows(panel.grid, len(panel.values)) - np.arange(len(panel.values))
    if not 0 < day < len(shifts) or not shifts.any():
        return True
    rows = day + np.flatnonzero(shifts[day:] != shifts[:-day])
    same_hour = (rows - day + shifts[rows] - shifts[rows - day]).clip(0)
    by_sun, by_clock = (
        np.nansum(np.abs(panel.values[rows] - panel.values[before]), axis=0)
        for before in (rows - day, same_hour)
    )
    return bool(np.mean(by_sun < 0.6 * by_clock) <= 0.5)
