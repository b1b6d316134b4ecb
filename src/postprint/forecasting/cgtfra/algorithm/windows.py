"""Split a table in time, standardize it, and view it as windows.

An origin is the first row that a forecast covers. Its inputs are the rows before it.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from postprint.core.arrays import Floats, Integers
from postprint.core.errors import InputError, warn
from ..options import ForecastOptions
from .grids import Panel

Shares = str | Sequence[float]

FIT_SHARES = (0.85, 0.15, 0.0)
VALIDATION_WINDOWS = 5_000
_ETT_HOUR = (8_640, 11_520, 14_400)
_FEWEST_WINDOWS = 3  # to train on, and to validate on
_CHUNK_VALUES = 500_000


@dataclass(frozen=True)
class Split:
    """Where the training, validation and test rows end, and the size of a window.

    A later part's inputs reach back into the earlier ones. Its targets never leave it.
    """

    training_end: int
    validation_end: int
    test_end: int
    lookback: int
    horizon: int

    @property
    def training(self) -> Integers:
        """The training origins."""
        return np.arange(self.lookback, self.training_end - self.horizon + 1)

    @property
    def validation(self) -> Integers:
        """The validation origins, thinned if they are many."""
        origins = np.arange(self.training_end, self.validation_end - self.horizon + 1)
        return spaced(origins, VALIDATION_WINDOWS)

    @property
    def test(self) -> Integers:
        """The test origins."""
        return np.arange(self.validation_end, self.test_end - self.horizon + 1)


def spaced(origins: Integers, most: int) -> Integers:
    """Return at most so many of the origins, evenly spaced."""
    if len(origins) <= most:
        return origins
    return origins[np.linspace(0, len(origins) - 1, most).round().astype(np.int64)]


def check_shares(shares: Shares) -> Shares:
    """Return a backtest's `split` as three shares or the name of a protocol."""
    if isinstance(shares, str) and shares.replace("-", "_") == "ett_hour":
        return "ett_hour"
    try:
        values = [
            float(each) for each in (shares.split(",") if isinstance(shares, str) else shares)
        ]
    except (TypeError, ValueError):
        values = []
    if len(values) != 3 or not min(values) > 0 or not math.isclose(sum(values), 1, abs_tol=1e-6):
        raise InputError(
            f"split: expected three positive shares that add up to 1, or ett_hour, found "
            f"{shares!r}. Use, for example, 0.7,0.1,0.2."
        )
    return tuple(values)


def split_rows(panel: Panel, shares: Shares, options: ForecastOptions, season: int) -> Split:
    """Divide the rows. A part that is too short for a window takes rows from training."""
    horizon, rows = options.horizon, len(panel.values)

    def divide(rows: int) -> Split:
        lookback = options.choose_lookback(season, rows)
        if isinstance(shares, str):
            return Split(*_ETT_HOUR, lookback, horizon)
        test = max(int(rows * shares[2]), horizon) if shares[2] else 0
        validation = rows - int(rows * shares[0]) - int(rows * shares[2])
        validation = max(validation, horizon + _FEWEST_WINDOWS - 1)
        return Split(rows - test - validation, rows - test, rows, lookback, horizon)

    def suffices(rows: int) -> bool:
        split = divide(rows)
        windows = split.training_end - split.lookback - horizon + 1
        return windows >= _FEWEST_WINDOWS and split.test_end <= rows

    split = divide(rows)
    if isinstance(shares, str):
        if not (suffices(rows) and len(split.test)):
            raise InputError(
                f"{panel.source}: `split='ett_hour'` needs 14,400 rows, and a window that fits its "
                f"parts; found {rows:,} rows and a horizon of {horizon:,}. Give shares instead."
            )
    elif not suffices(rows):
        needed = rows + bisect.bisect(range(rows, 2**50), False, key=suffices)
        shorten = "`horizon` or `lookback`" if options.lookback else "`horizon`"
        raise InputError(
            f"{panel.source}: a horizon of {horizon:,} needs {needed:,} rows, found {rows:,}.\n"
            f"Give more history, or a shorter {shorten}."
        )
    elif shares[2] and split.training_end < int(rows * shares[0]):
        warn(
            "split_adjusted",
            f"To hold whole horizons, the rows were split {split.training_end:,} / "
            f"{split.validation_end - split.training_end:,} / {rows - split.validation_end:,}.",
        )
    return split


@dataclass(frozen=True)
class Scaling:
    """Each series' mean and standard deviation."""

    mean: Floats
    scale: Floats

    @classmethod
    def measure(cls, values: Floats, split: Split) -> Self:
        """Use the training rows; for a series that does not vary there, the validation rows too."""
        mean, scale = np.zeros(values.shape[1]), np.ones(values.shape[1])
        for index, column in enumerate(values.T):
            for end in (split.training_end, split.validation_end):
                seen = column[:end][~np.isnan(column[:end])]
                if seen.size and seen.min() < seen.max():
                    size = np.abs(seen).max()  # dividing by it keeps the squares finite
                    mean[index], scale[index] = seen.mean(), (seen / size).std() * size
                    break
                if seen.size:
                    mean[index], scale[index] = seen[0], abs(seen[0]) or 1.0
        return cls(mean, scale)

    def restore(self, standardized: Floats) -> Floats:
        """Return values of shape `(..., series, steps)` in the table's own units."""
        return standardized * self.scale[:, None] + self.mean[:, None]


class Windows:
    """A standardized panel, from which windows `(origins, series, steps)` are cut on demand.

    Attributes:
        observed: The standardized values, `(series, rows)`, with NaN where one is missing.
        starts: Each series' first row with a value.
    """

    def __init__(self, panel: Panel, scaling: Scaling, horizon: int) -> None:
        self.panel, self.horizon, self.n_series = panel, horizon, len(panel.names)
        standardized = (panel.values - scaling.mean) / scaling.scale
        self.observed = np.ascontiguousarray(standardized.T)
        known = ~np.isnan(self.observed)
        self.starts = np.where(known.any(axis=1), known.argmax(axis=1), len(standardized))
        self._filled = self.observed
        if not known.all():  # from the past only; before a series starts, with its mean
            filled = pd.DataFrame(standardized).ffill().fillna(0.0)
            self._filled = np.ascontiguousarray(filled.to_numpy().T)
        self._calendar: Floats | None = None

    def inputs(self, origins: Integers, length: int) -> Floats:
        """Return the `length` rows before each origin, with gaps filled."""
        return _cut(self._filled, origins - length, length)

    def inputs_of(self, origins: Integers, series: Integers, length: int) -> Floats:
        """Return the inputs of one series for each origin, `(origins, length)`."""
        return sliding_window_view(self._filled, length, axis=1)[series, origins - length]

    def targets(self, origins: Integers) -> Floats:
        """Return the rows from each origin on: NaN where missing, or if nothing came before."""
        targets = _cut(self.observed, origins, self.horizon)
        targets[origins[:, None] <= self.starts] = np.nan
        return targets

    def calendar(self, origins: Integers, length: int) -> Floats:
        """Return iTransformer's four tokens: hour, weekday, day of month and day of year."""
        if self._calendar is None:
            at = self.panel.stamps()
            cycles = [
                at.hour / 23,
                at.day_of_week / 6,
                (at.day - 1) / 30,
                (at.day_of_year - 1) / 365,
            ]
            self._calendar = np.array(cycles) - 0.5
        return _cut(self._calendar, origins - length, length)

    def chunks(self, origins: Integers, length: int) -> list[Integers]:
        """Return the origins in groups whose windows of this length take little memory."""
        return in_groups(origins, _CHUNK_VALUES // (self.n_series * (length + self.horizon)))


def in_groups(origins: Integers, size: int) -> list[Integers]:
    """Return consecutive groups of at most `size` origins, and at least one."""
    size = max(size, 1)
    return [origins[start : start + size] for start in range(0, len(origins), size)]


def _cut(values: Floats, starts: Integers, length: int) -> Floats:
    view = sliding_window_view(values, length, axis=1).transpose(1, 0, 2)
    return np.ascontiguousarray(view[starts])
