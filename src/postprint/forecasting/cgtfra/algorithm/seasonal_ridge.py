"""A ridge regression for each series and step, whose inputs are simple forecasts.

One such forecast is "the median of this hour in the last five weeks, plus how far today has run
above that". A few dozen of them span two seasons, for which a ridge on raw rows would need
hundreds of inputs and years of data.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.progress import progress
from .seasons import Seasons
from .windows import Windows, in_groups, spaced

_CYCLES = 12
_TRAINING_VALUES = 60_000
_PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1_000.0)
_FOLDS = 5
_FEWEST_ORIGINS = 12


@dataclass(frozen=True)
class SeasonalRidge:
    """Weighs the simple forecasts of each stabilized series.

    Attributes:
        weights: `(series, horizon, simple forecasts + 1)`. The last is a constant, and the others
            add up to 1, so that a shifted series has a shifted forecast.
        seasons: Those that the training rows held twice.
    """

    weights: Floats
    seasons: Seasons

    @property
    def context(self) -> int:
        """The rows that its simple forecasts reach back."""
        return round((_CYCLES + 2) * sum(self.seasons)) + 128

    @classmethod
    def fit(cls, windows: Windows, end: int, seasons: Seasons) -> Self:
        """Fit on the rows before `end`: for the median, or for a sparse series the mean."""
        horizon, weights = windows.horizon, []
        seasons = tuple(period for period in seasons if 1.5 * period + horizon <= end)
        with progress("seasonal_ridge", windows.n_series, unit="series") as advance:
            for index, start in enumerate(windows.starts):
                series = windows.stabilized[index, min(start, end - 1) : end]
                held = [period for period in seasons if 1.5 * period + horizon <= len(series)]
                origins = np.arange(round(max(held, default=0)) + 2, len(series) - horizon + 1)
                origins = spaced(origins, max(_TRAINING_VALUES // horizon, 300))
                inputs = simple_forecasts(series, origins, horizon, seasons)
                rows = np.arange(horizon)[:, None] + origins
                is_seen = ~np.isnan(windows.observed[index, end - len(series) + rows])
                is_sparse = windows.scaling.sparse[index]
                weights.append(_fit(inputs, series[rows], is_seen, origins, is_sparse))
                advance(1)
        return cls(np.array(weights), seasons)

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`."""
        forecasts = np.empty((len(origins), windows.n_series, windows.horizon))
        for group in in_groups(np.arange(len(origins)), _TRAINING_VALUES // windows.horizon):
            at = origins[group]
            for index, (start, weights) in enumerate(
                zip(windows.starts, self.weights, strict=True)
            ):
                first = min(max(start, at[0] - self.context), at[-1] - 1)
                series = windows.stabilized[index, first : at[-1]]
                inputs = simple_forecasts(series, at - first, windows.horizon, self.seasons)
                found = (inputs @ weights[:, :-1, None])[..., 0].T + weights[:, -1]
                forecasts[group, index] = np.where(
                    at[:, None] > start, found, windows.stabilized[index, 0]
                )
        return windows.destabilize(forecasts, origins)


def simple_forecasts(series: Floats, origins: Integers, horizon: int, seasons: Seasons) -> Floats:
    """Return `(horizon, origins, forecasts)`. Each reads only the rows before its origin."""
    origins = origins.clip(1)
    widths = sorted({1, 3, *(round(x) for x in seasons), *(round(x / 4) + 2 for x in seasons[:1])})
    levels = [_recent_mean(series, origins, width) for width in (1, 2, 4, 8, 16, 48, 128)]
    shape = (horizon, len(origins))
    found = [np.broadcast_to(level, shape) for level in levels]

    def add(fitted: Floats, ahead: Floats) -> None:
        for forecast in (
            ahead,
            *(ahead + _recent_mean(series - fitted, origins, x) for x in widths),
        ):
            found.append(np.where(np.isnan(forecast), levels[2], forecast))

    for period in seasons:
        add(*_profile(series, origins, horizon, period, 1))
        add(*_profile(series, origins, horizon, period, 5, is_median=True))
        blur = round(period / 40) if period % 1 else 0  # a year's weather does not keep to the day
        fitted, ahead = _profile(series, origins, horizon, period, _CYCLES, blur=blur)
        add(fitted, ahead)
    if len(seasons) > 1:  # the long season, corrected by the short season of its errors
        errors = _profile(series - fitted, origins, horizon, seasons[0], 5 if blur else 1)
        add(fitted + errors[0], ahead + errors[1])
    return np.stack(found, axis=-1)


def _recent_mean(values: Floats, origins: Integers, width: int) -> Floats:
    """Return the mean of the values that there are in the rows before each origin; or 0."""
    sums, counts = (np.r_[0, np.cumsum(x)] for x in (np.nan_to_num(values), ~np.isnan(values)))
    firsts = (origins - width).clip(0)
    return np.asarray((sums[origins] - sums[firsts]) / (counts[origins] - counts[firsts]).clip(1))


def _profile(
    series: Floats,
    origins: Integers,
    horizon: int,
    period: float,
    cycles: int,
    *,
    is_median: bool = False,
    blur: int = 0,
) -> tuple[Floats, Floats]:
    """Return the average of earlier cycles: for each row, and for each `(step, origin)`."""
    smooth = ndimage.uniform_filter1d(series, 2 * blur + 1) if blur else series
    earlier = np.full((cycles, len(series) + round(period)), np.nan)
    for cycle in range(cycles):
        lag = round((cycle + 1) * period)
        earlier[cycle, lag:] = smooth[: max(earlier.shape[1] - lag, 0)]
    counts = (~np.isnan(earlier)).sum(axis=0)
    if is_median:
        middle = np.array([(counts - 1) // 2, counts // 2])
        average = np.take_along_axis(np.sort(earlier, axis=0), middle, axis=0).mean(axis=0)
    else:
        average = np.nansum(earlier, axis=0) / np.where(counts, counts, np.nan)
    # A step that is a season or more ahead takes the same phase of an earlier season.
    steps = np.arange(horizon)
    steps = steps - np.round((steps + blur) // min(period, round(period)) * period).astype(int)
    return average[: len(series)], average[(steps[:, None] + origins).clip(0)]


def _fit(
    inputs: Floats, targets: Floats, is_seen: Mask, origins: Integers, is_sparse: bool
) -> Floats:
    """Return each step's weights, shrunk toward the best single forecast."""
    horizon, count, size = inputs.shape
    weights = np.zeros((horizon, size + 1))
    misses = np.abs(inputs - targets[..., None]) * is_seen[..., None]
    best = int((misses**2 if is_sparse else misses).sum(axis=(0, 1)).argmin())
    weights[:, best] = 1
    rest = (targets - inputs[..., best]) * is_seen
    if count < _FEWEST_ORIGINS or np.abs(rest).mean() <= 1e-4 * misses.mean():  # or it is exact
        return weights
    usual = np.abs(rest).mean()
    x = np.concatenate([inputs - inputs[..., [best]], np.full((horizon, count, 1), usual)], axis=-1)
    x, rest = x * is_seen[..., None] / usual, rest / usual

    def normal_equations(x: Floats, y: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """Weigh rows as Huber's loss does, so that a holiday does not bend the fit."""
        weighted = x if is_sparse else x / np.maximum(np.abs(errors), 0.5)[..., None]
        return weighted.mT @ x, weighted.mT @ y[..., None]

    # Forecasts of a far step overlap, so they hold less evidence than their number suggests.
    overlaps = np.maximum(np.arange(1, horizon + 1) * count / (np.ptp(origins) + 1), 1)
    ridge = overlaps[:, None, None] * np.eye(size + 1)

    # Each fold is forecast from earlier ones only. A fold in the middle could be interpolated.
    steps, losses = spaced(np.arange(horizon), 6), np.zeros(len(_PENALTIES))
    some_x, some_y = x[steps], rest[steps]
    for fold in np.array_split(np.arange(count), _FOLDS)[2:]:
        past = slice(max(np.searchsorted(origins, origins[fold[0]] - horizon + 1), fold[0] // 2))
        gram, moments = normal_equations(some_x[:, past], some_y[:, past], some_y[:, past])
        for index, penalty in enumerate(_PENALTIES):
            solution = np.linalg.solve(gram + penalty * ridge[steps], moments)
            errors = np.abs((some_x[:, fold] @ solution)[..., 0] - some_y[:, fold])
            losses[index] += (errors**2 if is_sparse else errors).sum()
    penalty, errors = _PENALTIES[int(losses.argmin())], rest
    for _ in range(1 if is_sparse else 2):
        gram, moments = normal_equations(x, rest, errors)
        solution = np.linalg.solve(gram + penalty * ridge, moments)
        errors = rest - (x @ solution)[..., 0]
    weights += solution[..., 0]
    weights[:, best] -= solution[:, :-1, 0].sum(axis=1)
    weights[:, -1] *= usual
    return weights
