"""Exponential smoothing of each series, by statsmodels."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from postprint.core.arrays import Floats, Integers
from postprint.core.progress import progress
from .seasons import Seasons, seasonal_shape
from .windows import Windows

# As in R's `ets`, a longer season is removed first, and not smoothed.
_LONGEST_SMOOTHED = 24
_FITTED_ROWS = 1_000
_FEWEST_ROWS = 8
_NAMES = ("smoothing_level", "smoothing_trend", "smoothing_seasonal", "damping_trend")
_QUICK = dict(zip(_NAMES, (0.95, 0.6, 0.01, 0.95), strict=True))


@dataclass(frozen=True)
class Smoothing:
    """An additive ETS model for each stabilized series, with a damped trend if AICc prefers one.

    Attributes:
        parameters: `(series, 4)`: the rates of level, trend and season, and the damping. A rate
            of 0 means that there is no such component.
        seasons: The table's.
    """

    parameters: Floats
    seasons: Seasons

    @property
    def context(self) -> int:
        """The rows from which its states are found."""
        return max(round(8 * max(self.seasons, default=1)), 400)

    @classmethod
    def fit(cls, windows: Windows, end: int, seasons: Seasons) -> Self:
        """Fit by maximum likelihood on the rows before `end`."""
        model = cls(np.tile([0.3, 0.0, 0.0, 0.0], (windows.n_series, 1)), seasons)
        with progress("ets", windows.n_series, unit="series") as advance:
            for index, start in enumerate(windows.starts):
                values = windows.stabilized[index, max(start, end - model.context) : end]
                if len(values) >= _FEWEST_ROWS and np.ptp(values):
                    model.parameters[index] = _fit(values, seasons, windows.scaling.sparse[index])
                advance(1)
        return model

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`. Nearby origins share one pass."""
        forecasts = np.zeros((len(origins), windows.n_series, windows.horizon))
        blocks = (origins - origins[0]) // (self.context // 4)
        for index, start in enumerate(windows.starts):
            series, is_sparse = windows.stabilized[index], windows.scaling.sparse[index]
            forecasts[:, index] = series[origins - 1, None]
            for block in np.unique(blocks):
                own = np.flatnonzero((blocks == block) & (origins > start + 1))
                if own.size:
                    first = max(start, origins[own[0]] - self.context)
                    values, ends = series[first : origins[own[-1]]], origins[own] - first
                    forecasts[own, index] = _forecast(
                        values,
                        ends,
                        windows.horizon,
                        self.parameters[index],
                        self.seasons,
                        is_sparse,
                    )
        return windows.destabilize(forecasts, origins)


def _shapes(values: Floats, seasons: Seasons, length: int) -> tuple[Floats, Floats]:
    """Return the long seasons over `length` rows, and a short one over its first cycle."""
    fixed, short = np.zeros(length), np.zeros(1)
    for period in reversed(seasons):
        shape = seasonal_shape(values - fixed[: len(values)], period)
        phases = np.round((np.arange(length) - len(values)) % period).astype(int) % len(shape)
        if period > _LONGEST_SMOOTHED or period != seasons[0]:
            fixed += shape[phases]
        elif shape.any():
            short = shape[phases[: len(shape)]]
    return fixed, short


def _model(values: Floats, seen: int, short: Floats, has_trend: bool, is_sparse: bool) -> Any:
    """Return a model whose first states come from the first `seen` values alone."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    level = values[:seen] - np.resize(short, seen)
    first = level[: max(seen // 2 if is_sparse else 10, 2)]
    slope = np.diff(level[: max(seen // 2, 2)]).mean() if has_trend else 0.0
    return ETSModel(
        values,
        trend="add" if has_trend else None,
        damped_trend=has_trend,
        seasonal="add" if len(short) > 1 else None,
        seasonal_periods=len(short),
        initialization_method="known",
        initial_level=first.mean() - slope * (len(first) + 1) / 2,
        initial_trend=slope,
        initial_seasonal=short,
        bounds={"damping_trend": (0.8, 0.9999)} if has_trend else None,
    )


def _fit(values: Floats, seasons: Seasons, is_sparse: bool) -> list[float]:
    fixed, short = _shapes(values, seasons, len(values))
    skipped = max(len(values) - _FITTED_ROWS, 0) // len(short) * len(short)
    values, fits = (values - fixed)[skipped:], []
    for has_trend in (False,) if is_sparse else (False, True):
        model = _model(values, len(values), short, has_trend, is_sparse)
        # A perfect fit divides by zero, and the search may stop short: its best point serves.
        with warnings.catch_warnings(action="ignore"):
            search = partial(model.fit, disp=False, return_params=True, maxiter=25, factr=1e10)
            found = search()
            # From statsmodels' slow start, the search can miss that a smooth curve bends.
            start = np.array([_QUICK[name] for name in model.param_names])
            if has_trend and model.loglike(start) > model.loglike(found):
                found = search(start)
            count, loss = len(found) + 2 + has_trend, -2 * model.loglike(found)
        aicc = loss + 2 * count * len(values) / max(len(values) - count - 1, 0.5)
        fits.append(
            (np.nan_to_num(aicc, nan=np.inf), dict(zip(model.param_names, found, strict=True)))
        )
    best = min(fits, key=lambda fit: fit[0])[1]
    return [best.get(name, 0.0) for name in _NAMES]


def _forecast(
    values: Floats, ends: Integers, horizon: int, rates: Floats, seasons: Seasons, is_sparse: bool
) -> Floats:
    """Return the forecast from each end. The seasons' shapes are those seen at the first."""
    fixed, short = _shapes(values[: ends[0]], seasons, len(values) + horizon)
    model = _model(values - fixed[: len(values)], ends[0], short, bool(rates[1]), is_sparse)
    named = dict(zip(_NAMES, rates, strict=True))
    states = model.smooth([named[name] for name in model.param_names], return_raw=True)[1]
    steps = np.arange(horizon)
    forecasts = states[ends - 1, :1] + fixed[ends[:, None] + steps]
    if rates[1]:
        forecasts += states[ends - 1, 1:2] * np.cumsum(rates[3] ** (steps + 1))
    if len(short) > 1:
        forecasts += states[ends[:, None] - len(short) + steps % len(short), -1]
    return np.asarray(forecasts)
