"""Prediction intervals, from the errors on the validation rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import optimize, stats

from postprint.core.arrays import Floats, Integers
from postprint.core.errors import InputError
from .seasons import Seasons
from .windows import Windows

# The levels, in percent, whose quantiles a model keeps. Others are interpolated.
LEVELS = (50, 60, 70, 80, 90, 95, 99)

# How far widths follow the recent spread: a calm spell does not promise a calm future.
_FOLLOWED = 2 / 3
_FEW_ERRORS = 20
# With fewer separate horizons of errors than this, a series' steps share their errors.
_FEW_HORIZONS = 50


@dataclass(frozen=True)
class Intervals:
    """Half-widths, in standardized units: a quantile of past errors, times a forecast's stretch.

    The stretch follows the forecast's level, where noise grows with it, and the recent spread:
    how far the last rows were from those a lag before them.

    Attributes:
        quantiles: Of the absolute error over the stretch, `(LEVELS, series, horizon)`.
        usual_spread: Each series' mean spread on validation; 0 to keep its widths fixed.
        window: The rows over which a spread is measured.
        growth: The power of a series' level with which its widths grow.
        lags: For each series, a season or half a horizon, whichever it repeats best. A model
            from a version 1 file has none: its spread is the window's standard deviation.
    """

    quantiles: Floats
    usual_spread: Floats
    window: int
    growth: Floats
    lags: Integers | None

    @classmethod
    def calibrate(
        cls,
        forecasts: Floats,
        targets: Floats,
        windows: Windows,
        origins: Integers,
        seasons: Seasons,
        kind: str,
    ) -> Self:
        """Measure `scaled` or `fixed` intervals, from a model's finished forecasts."""
        horizon, is_scaled = windows.horizon, kind == "scaled"
        growth, end = windows.scaling.growth * is_scaled, int(origins[-1]) + 1
        choices = np.array([(horizon + 1) // 2, *map(round, seasons)])
        changes = [_changes(windows, np.full(len(growth), lag), growth)[:, :end] for lag in choices]
        overall = np.array([_mean(own, empty=np.inf) for own in changes])
        best = overall.argmin(axis=0)
        lately = np.choose(best, [_mean(own[:, origins[0] :], empty=0) for own in changes])
        found = cls(np.empty(0), np.empty(0), max(horizon, 12), growth, choices[best])

        errors = np.abs(forecasts - targets)
        is_scored = ~np.isnan(errors).all(axis=-1)
        spreads = np.where(is_scored, found._spreads(windows, origins), np.nan)
        follows = is_scaled & ~windows.stepwise(end + horizon - 1)  # one step foretells no other
        found = replace(found, usual_spread=_mean(spreads.T, empty=0) * follows)
        errors /= found.stretch(windows, origins, forecasts)
        spacing = max(np.ptp(origins) / max(len(origins) - 1, 1), 1)
        horizons = (~np.isnan(errors)).sum(axis=(0, 2)) / horizon * min(spacing / horizon, 1)
        # Validation rows that were calmer than the whole table promise too much.
        calm = np.divide(
            overall.min(axis=0), lately, np.ones_like(lately), where=lately * is_scaled > 0
        )
        # Satterthwaite's degrees of freedom, if a forecast's steps err together as the rows do.
        together = _persistence(windows, choices[best], end) ** 2
        independent = 1 + horizons * horizon / (1 + (horizon - 1) * together)
        quantiles = _quantiles(errors.transpose(1, 2, 0), horizons, independent)
        return replace(found, quantiles=quantiles * np.sqrt(calm.clip(1, 2))[:, None])

    @property
    def context(self) -> int:
        """The most rows that a spread reads."""
        return self.window + (0 if self.lags is None else int(self.lags.max()))

    def stretch(self, windows: Windows, origins: Integers, forecasts: Floats) -> Floats:
        """Return the factor on the widths of these finished forecasts."""
        spreads, usual = self._spreads(windows, origins), self.usual_spread
        ratios = np.divide(
            spreads, usual, np.ones_like(spreads), where=(spreads >= 0) & (usual > 0)
        )
        followed = 0.5 if self.lags is None else _FOLLOWED
        factors = 1 + followed * (ratios[..., None] - 1)
        return np.asarray(factors * _size(windows, forecasts, self.growth))

    def _spreads(self, windows: Windows, origins: Integers) -> Floats:
        """Return `(origins, series)`, with NaN where the window holds no change."""
        if self.lags is None:
            inputs = windows.inputs(origins, self.window)
            return np.asarray((inputs - inputs[..., -1:]).std(axis=-1))  # 0 for a flat window
        first = max(int(origins[0]) - self.context, 0)
        changes = _changes(windows, self.lags, self.growth, slice(first, origins[-1]))
        means = pd.DataFrame(changes.T).rolling(self.window, min_periods=1).mean()
        return np.asarray(means.to_numpy()[origins - first - 1])

    def half_width(self, level: float) -> Floats:
        """Return a level's unstretched widths, interpolating `LEVELS` on the normal scale."""
        knots = stats.norm.ppf(0.5 + np.array([0, *LEVELS]) / 200)
        place = float(np.interp(stats.norm.ppf(0.5 + level / 200), knots, np.arange(len(knots))))
        upper = max(math.ceil(place), 1)
        above, below = self.quantiles[upper - 1], self.quantiles[upper - 2] if upper > 1 else 0.0
        return np.asarray(above - (upper - place) * (above - below))


def check_levels(level: Any) -> tuple[float, ...]:
    """Return one level, several or `None` as sorted percentages."""
    several = isinstance(level, Iterable) and not isinstance(level, str)
    levels = [] if level is None else list(level) if several else [level]
    for each in levels:
        if not (isinstance(each, Real) and 1 <= float(each) <= LEVELS[-1]):
            raise InputError(
                f"level: expected a percentage from 1 to {LEVELS[-1]}, found {each!r}. "
                "Use, for example, 80,95."
            )
    return tuple(sorted(set(map(float, levels))))


def _size(windows: Windows, values: Floats, growth: Floats) -> Floats:
    """Return a power of the values' level. A forecast of zero still has some doubt."""
    zero = windows.scaling.zero
    levels = np.maximum(values - zero, 0) + np.where(zero < 0, -0.05 * zero, 1)
    return np.asarray(levels ** growth[:, None])


def _changes(windows: Windows, lags: Integers, growth: Floats, rows: slice = slice(None)) -> Floats:
    """Return each row's distance from the one a lag before, less what their level explains."""
    values = windows.observed[:, rows]
    places = np.arange(values.shape[1]) - lags[:, None]
    before = np.where(places >= 0, np.take_along_axis(values, places.clip(0), axis=1), np.nan)
    return np.asarray(np.abs(values - before) / _size(windows, (values + before) / 2, growth))


def _mean(values: Floats, *, empty: float) -> Floats:
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    return np.where(counts, np.nansum(values, axis=1) / counts.clip(1), empty)


def _persistence(windows: Windows, lags: Integers, end: int) -> Floats:
    """Return how far each series' shocks last: 0 for noise about a pattern, 1 for a random walk.

    It is measured on all rows, since a few validation rows are calm just when they mislead.
    """
    found = np.ones(len(lags))
    for index, lag in enumerate(lags.clip(2)):
        values = windows.stabilized[index, windows.starts[index] : end]
        changes = values[lag:] - values[:-lag]
        if len(changes) > 2 and np.ptp(changes):
            changes -= changes.mean()
            found[index] = changes[1:] @ changes[:-1] / (changes @ changes) / (1 - 1 / lag)
    return found.clip(0, 1)


def _quantiles(errors: Floats, horizons: Floats, independent: Floats) -> Floats:
    """Return the quantiles of errors `(series, horizon, origins)`.

    A series with no error at all takes the other series' median.
    """
    quantiles = np.full((len(errors), errors.shape[1], len(LEVELS)), np.nan)
    for index, own in enumerate(errors):
        counts = np.count_nonzero(~np.isnan(own), axis=-1)
        if horizons[index] >= _FEW_HORIZONS and counts.min() >= _FEW_ERRORS:
            quantiles[index] = _conformal(own)
        elif counts.any():
            quantiles[index] = _pooled(own, counts, independent[index])
    unseen = np.isnan(quantiles[:, 0, 0])
    quantiles[unseen] = np.median(quantiles[~unseen], axis=0)
    return np.ascontiguousarray(quantiles.transpose(2, 0, 1))


def _conformal(errors: Floats) -> Floats:
    """Return each row's quantiles, at the split-conformal ranks."""
    counts = np.count_nonzero(~np.isnan(errors), axis=-1, keepdims=True)
    ranks = np.minimum(np.ceil((counts + 1) * np.array(LEVELS) / 100), counts)
    return np.take_along_axis(np.sort(errors, axis=-1), ranks.astype(np.int64) - 1, axis=-1)


def _pooled(errors: Floats, counts: Integers, independent: float) -> Floats:
    """Return quantiles from all steps' errors, each over its step's size, which never falls.

    Overlapping forecasts repeat their errors, so few are `independent`. The quantiles are widened
    as Student's are for that many, and cannot be below his where the errors show no tail.
    """
    steps, seen = np.arange(len(errors)), counts > 0
    rising = optimize.isotonic_regression(np.nanmean(errors[seen], axis=1), weights=counts[seen]).x
    sizes = np.interp(steps, steps[seen], rising)[:, None]
    relative = np.divide(errors, sizes, out=errors.copy(), where=sizes > 0).ravel()
    shares = 0.5 + np.array(LEVELS) / 200
    student = stats.t.ppf(shares, min(independent, counts.sum()))
    plain = np.nanquantile(relative, np.array(LEVELS) / 100)
    found = np.maximum(plain * student / stats.norm.ppf(shares), _conformal(relative))
    if independent < _FEW_ERRORS:
        found = np.maximum(found, student * np.sqrt(np.nanmean(relative**2)) * (shares > 0.94))
    return np.asarray(sizes * np.maximum.accumulate(found))
