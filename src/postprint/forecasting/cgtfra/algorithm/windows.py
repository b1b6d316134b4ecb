"""Split a table in time, standardize it, and view it as windows.

An origin is the first row that a forecast covers. Its inputs are the rows before it.
"""

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import InputError
from ..options import ForecastOptions
from .panels import Panel
from .scaling import Scaling
from .seasons import Seasons

Shares = str | Sequence[float]

FIT_SHARES = (0.85, 0.15, 0.0)
VALIDATION_WINDOWS = 5_000
_ETT_HOUR = (8_640, 11_520, 14_400)
_FEWEST_WINDOWS = 3  # to train on, and to validate on
_CHUNK_VALUES = 500_000
_RANGES_ALLOWED = 2
_ROWS_FOR_A_STEP = 10
_ROWS_FOR_RANGE = 24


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


def split_rows(
    panel: Panel, shares: Shares, options: ForecastOptions, seasons: Seasons, typical: float = 1.0
) -> Split:
    """Divide the rows. A part that is too short for a window takes rows from training.

    Args:
        panel: The table.
        shares: Of training, validation and test rows.
        options: For the horizon and the lookback.
        seasons: The table's.
        typical: The share of the rows that a typical series spans, to which the parts are sized.
    """
    horizon, rows = options.horizon, len(panel.values)

    def divide(rows: int) -> Split:
        lookback = options.choose_lookback(seasons, span := int(rows * typical))
        if isinstance(shares, str):
            return Split(*_ETT_HOUR, lookback, horizon)
        test = max(int(span * shares[2]), horizon) if shares[2] else 0
        validation = span - int(span * shares[0]) - int(span * shares[2])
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
    return split


class Windows:
    """A standardized panel, from which windows `(origins, series, steps)` are cut on demand.

    Models see each series less the effect of known covariates, which `finish` puts back, and
    with its outliers cut short.

    Attributes:
        observed: What models see, `(series, rows)`, with NaN where a value is missing.
        starts: Each series' first row with a value.
        outliers: The values that were cut, `(series, rows)`.
    """

    def __init__(self, panel: Panel, scaling: Scaling, horizon: int) -> None:
        self.panel, self.scaling = panel, scaling
        self.horizon, self.n_series = horizon, len(panel.names)
        rows = len(panel.values)
        self._actual = np.ascontiguousarray(((panel.values - scaling.mean) / scaling.scale).T)
        self.observed, self._lift = self._actual, None
        if scaling.effects is not None and panel.known is not None:
            known = panel.known[np.arange(rows + horizon).clip(max=len(panel.known) - 1)]
            factor, amount = scaling.effects.lift(known)
            shift = amount / scaling.scale[:, None] - (factor - 1) * scaling.zero
            self._lift = factor, shift
            # What a closed shop would have sold is unknown.
            divisor = np.where(factor > 0, factor, np.nan)
            self.observed = (self._actual - shift[:, :rows]) / divisor[:, :rows]
        self.starts = _first(~np.isnan(self.observed))
        self._unsigned_until = np.where(scaling.signed, -1, _first(panel.values.T < 0))
        self.observed, self.outliers = _cut_outliers(self.observed, scaling.sparse)
        self._filled = _fill_gaps(self.observed, scaling)
        self._calendar: Floats | None = None

    def stepwise(self, end: int) -> Mask:
        """Return the series that hold their level between rare steps, in the rows before `end`."""
        return np.array([_holds_its_level(row) for row in self.observed[:, :end]])

    @functools.cached_property
    def stabilized(self) -> Floats:
        """The filled rows, as logarithms or square roots where noise grows with the level."""
        stabilized = self._filled.copy()
        for index in self._growing():
            values = self._filled[index] - self.scaling.zero[index]
            least = np.minimum.accumulate(np.where(values > 0, values, np.inf))
            values = np.where(values > 0, values, np.where(least < np.inf, least, 1) / 2)
            stabilized[index] = np.log(values) if self.scaling.growth[index] == 1 else values**0.5
        return stabilized

    def destabilize(self, forecasts: Floats, origins: Integers) -> Floats:
        """Undo `stabilized` in place. Growth is capped, since an exponential soon runs away."""
        for index in self._growing():
            own, zero = forecasts[:, index], self.scaling.zero[index]
            highest = np.maximum.accumulate(self._filled[index] - zero)[origins - 1, None]
            own = np.exp(own.clip(max=50)) if self.scaling.growth[index] == 1 else own.clip(0) ** 2
            forecasts[:, index] = np.minimum(own, 10 * highest) + zero
        return forecasts

    def _growing(self) -> Integers:
        return np.flatnonzero((self.scaling.growth > 0) & ~self.scaling.sparse)

    def finish(self, forecasts: Floats, origins: Integers) -> Floats:
        """Return a model's forecasts with the covariates' effect, and not below their floor."""
        if self._lift is not None:
            factor, shift = (_cut(part, origins, self.horizon) for part in self._lift)
            forecasts = forecasts * factor + shift
        floor = np.where(self.is_unsigned(origins), self.scaling.zero, -np.inf)
        return np.asarray(np.maximum(forecasts, floor))

    def is_open(self, origins: Integers) -> Mask | bool:
        """Return where covariates do not make a forecast zero."""
        return self._lift is None or _cut(self._lift[0], origins, self.horizon) > 0

    def is_unsigned(self, origins: Integers) -> Mask:
        """Return which series had never been negative, `(origins, series, 1)`."""
        return np.asarray(origins[:, None] <= self._unsigned_until)[..., None]

    def inputs(self, origins: Integers, length: int) -> Floats:
        """Return the `length` rows before each origin, with gaps filled."""
        return _cut(self._filled, origins - length, length)

    def inputs_of(self, origins: Integers, series: Integers, length: int) -> Floats:
        """Return the inputs of one series for each origin, `(origins, length)`."""
        return sliding_window_view(self._filled, length, axis=1)[series, origins - length]

    def targets(self, origins: Integers) -> Floats:
        """Return the rows from each origin on: NaN where missing, or if nothing came before."""
        return self._ahead(self.observed, origins)

    def actual(self, origins: Integers) -> Floats:
        """Return the targets with the covariates' effect: what finished forecasts are scored on."""
        return self._ahead(self._actual, origins)

    def _ahead(self, values: Floats, origins: Integers) -> Floats:
        if (short := origins.max() + self.horizon - values.shape[1]) > 0:
            values = np.pad(values, ((0, 0), (0, short)), constant_values=np.nan)
        targets = _cut(values, origins, self.horizon)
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


def _first(found: Mask) -> Integers:
    """Return each series' first row that is marked; with none, the number of rows."""
    return np.asarray(np.where(found.any(axis=1), found.argmax(axis=1), found.shape[1]))


def _holds_its_level(values: Floats) -> bool:
    """Return whether a series stays exactly the same between rare steps, as a price does."""
    steps = np.flatnonzero(np.diff(values := values[~np.isnan(values)]))
    if not 0 < len(steps) <= len(values) / _ROWS_FOR_A_STEP:
        return False
    return bool(np.count_nonzero(np.diff(steps) <= 2) <= len(steps) / 4)  # or they are blips


def _cut_outliers(observed: Floats, is_sparse: Mask) -> tuple[Floats, Mask]:
    """Return values held within twice the earlier range of that range, and which were cut.

    One mistyped value would otherwise decide a forecast. The range is that of the uncut values,
    so a new level passes from its second row on, and a peak the second time that it comes.
    """
    cut, is_far = observed, np.zeros(observed.shape, bool)
    for index in np.flatnonzero(~is_sparse):
        earlier, later = observed[index, :-1], observed[index, 1:]
        low, high = np.fmin.accumulate(earlier), np.fmax.accumulate(earlier)
        is_judged = (np.cumsum(~np.isnan(earlier)) >= _ROWS_FOR_RANGE) & (high > low)
        margin = _RANGES_ALLOWED * (high - low)
        is_far[index, 1:] = is_judged & ((later < low - margin) | (later > high + margin))
        if is_far[index].any():
            cut = observed.copy() if cut is observed else cut
            cut[index, is_far[index]] = later.clip(low - margin, high + margin)[is_far[index, 1:]]
    return cut, is_far


def _fill_gaps(observed: Floats, scaling: Scaling) -> Floats:
    """Fill from the past only: the last value, then the last season. Before a start, the mean."""
    missing, rows = np.isnan(observed), np.arange(observed.shape[1])
    if not missing.any():
        return observed
    table = pd.DataFrame(observed.T)
    age = rows - np.maximum.accumulate(np.where(missing, 0, rows), axis=1)
    seasonal = (
        table.groupby(rows % scaling.season).ffill().where((age > scaling.carried[:, None]).T)
    )
    return np.ascontiguousarray(np.nan_to_num(np.where(seasonal.isna(), table.ffill(), seasonal)).T)


def _cut(values: Floats, starts: Integers, length: int) -> Floats:
    view = sliding_window_view(values, length, axis=1).transpose(1, 0, 2)
    return np.ascontiguousarray(view[starts])
