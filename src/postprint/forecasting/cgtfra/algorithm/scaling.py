"""What is measured on each series before any model is fitted: its units, and its kind."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from .effects import Effects
from .panels import Panel
from .seasons import Seasons

_ALWAYS = 2**31


@dataclass(frozen=True)
class Scaling:
    """An entry for each series.

    Attributes:
        mean: On the training rows.
        scale: The standard deviation there.
        signed: It has been negative. Other series are never forecast below zero.
        sparse: It is often zero. Its median would then understate it, so models aim at its mean.
        growth: The power of its level with which its noise grows: 0, 0.5 or 1.
        carried: The rows of a gap that take the last value. Later ones repeat the last season.
        season: That season, in rows.
        effects: Those of known covariates, if there are any.
    """

    mean: Floats
    scale: Floats
    signed: Mask
    sparse: Mask
    growth: Floats
    carried: Integers
    season: int = 1
    effects: Effects | None = None

    @classmethod
    def measure(cls, panel: Panel, training_end: int, end: int, seasons: Seasons) -> Self:
        """Take the units from the training rows if they vary, and the rest from rows to `end`."""
        values, effects = panel.values[:end], None
        mean, scale = np.array([_units(column, training_end) for column in values.T]).T
        season, baseline = round(seasons[0]) if seasons else 1, values
        if panel.known is not None:
            effects = Effects.measure(values, panel.known, seasons)
            factor, amount = effects.lift(panel.known[: len(values)])
            values = np.where(factor.T > 0, values, np.nan)
            baseline = (values - amount.T) / factor.T
        signed = np.asarray((values < 0).any(axis=0))
        zeros = (values == 0).sum(axis=0) / (~np.isnan(values)).sum(axis=0)
        are_counts = ~(values % 1 > 0).any(axis=0)
        sparse = ~signed & (zeros >= np.where(are_counts, 0.05, 0.25))
        growth = np.array([_growth(column, season) for column in (baseline / scale).T])
        carried = np.array([_carried(column, season) for column in (baseline / scale).T])
        growth = np.where(sparse, 0.5, np.where(signed, 0.0, growth))
        return cls(mean, scale, signed, sparse, growth, carried, season, effects)

    @classmethod
    def plain(cls, mean: Floats, scale: Floats, signed: Mask) -> Self:
        """Return a scaling that only standardizes."""
        count = len(mean)
        return cls(
            mean, scale, signed, np.zeros(count, bool), np.zeros(count), np.full(count, _ALWAYS)
        )

    @property
    def zero(self) -> Floats:
        """Each series' zero in standardized units, `(series, 1)`."""
        return np.asarray(-self.mean / self.scale)[:, None]

    def restore(self, standardized: Floats) -> Floats:
        """Return values of shape `(..., series, steps)` in the table's own units."""
        return standardized * self.scale[:, None] + self.mean[:, None]


def _units(column: Floats, training_end: int) -> tuple[float, float]:
    for rows in (column[:training_end], column):
        seen = rows[~np.isnan(rows)]
        if seen.size and seen.min() < seen.max():
            size = np.abs(seen).max()  # dividing by it keeps the squares finite
            return seen.mean(), (seen / size).std() * size
    return seen[0], abs(seen[0]) or 1.0


def _change(column: Floats, lag: int) -> float:
    """Return the mean absolute change over so many rows; infinity if none is seen."""
    changes = np.abs(column[lag:] - column[:-lag])
    return float(np.nanmean(changes)) if not np.isnan(changes).all() else np.inf


def _growth(column: Floats, season: int) -> float:
    """Return the power under which the changes are likeliest, if it is clearly not 0."""
    lag = min(1, season, key=lambda lag: _change(column, lag))
    is_positive = (column[lag:] > 0) & (column[:-lag] > 0)
    later, earlier = column[lag:][is_positive], column[:-lag][is_positive]
    changes, levels = np.abs(later - earlier), (later + earlier) / 2
    if not changes.any() or np.mean(column <= 0) > 0.01:
        return 0.0
    costs = {
        power: len(levels) * np.log(np.mean(changes / levels**power)) + power * np.log(levels).sum()
        for power in (0.0, 0.5, 1.0)
    }
    best = min(costs, key=costs.__getitem__)
    return best if costs[best] < costs[0.0] - 2 else 0.0


def _carried(column: Floats, season: int) -> int:
    seasonal = _change(column, season)
    lags = np.unique(np.geomspace(1, max(season // 2, 1), 6).round().astype(int))
    return next((int(lag) - 1 for lag in lags if seasonal < 0.9 * _change(column, lag)), _ALWAYS)
