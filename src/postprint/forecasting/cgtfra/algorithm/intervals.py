"""Prediction intervals, from the errors on the validation rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import stats

from postprint.core.arrays import Floats, Integers
from postprint.core.errors import InputError
from postprint.core.progress import progress
from .predictors import Predictor
from .windows import Split, Windows, spaced

# The levels, in percent, whose quantiles a model keeps. Others are interpolated.
LEVELS = (50, 60, 70, 80, 90, 95, 99)

_KEPT_ERRORS = 50_000_000
_FEW_ERRORS = 20


@dataclass(frozen=True)
class Intervals:
    """Half-widths, in standardized units: a quantile of past errors, times a window's stretch.

    Attributes:
        quantiles: Of the absolute error over the stretch, `(LEVELS, series, horizon)`.
        usual_spread: Each series' mean window standard deviation; 0 to keep its widths fixed.
        lookback: The rows in a window.
    """

    quantiles: Floats
    usual_spread: Floats
    lookback: int

    @classmethod
    def calibrate(cls, predictor: Predictor, windows: Windows, split: Split, kind: str) -> Self:
        """Measure a model's `scaled` or `fixed` intervals."""
        shape, lookback = (windows.n_series, windows.horizon), split.lookback
        origins = spaced(split.validation, max(_KEPT_ERRORS // math.prod(shape), 50))
        chunks = windows.chunks(origins, max(lookback, predictor.context))
        spreads = np.concatenate([_spread(windows, chunk, lookback) for chunk in chunks])
        usual = spreads.mean(axis=0) * (kind == "scaled")
        errors, done = np.empty((*shape, len(origins)), np.float32), 0
        with progress("intervals", len(origins), unit="window") as advance:
            for chunk in chunks:
                rows = slice(done, done := done + len(chunk))
                absolute = np.abs(predictor.predict(windows, chunk) - windows.targets(chunk))
                errors[..., rows] = (absolute / _stretch(spreads[rows], usual)).transpose(1, 2, 0)
                advance(len(chunk))
        return cls(_quantiles(errors), usual, lookback)

    def stretch(self, windows: Windows, origins: Integers) -> Floats:
        """Return the factor on each window's widths, `(origins, series, 1)`."""
        return _stretch(_spread(windows, origins, self.lookback), self.usual_spread)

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


def _spread(windows: Windows, origins: Integers, lookback: int) -> Floats:
    inputs = windows.inputs(origins, lookback)
    return np.asarray((inputs - inputs[..., -1:]).std(axis=-1))  # exactly 0 for a flat window


def _stretch(spreads: Floats, usual: Floats) -> Floats:
    """Go halfway to the ratio of spreads: a calm window does not promise a calm future."""
    ratios = np.divide(spreads, usual, out=np.ones_like(spreads), where=usual > 0)
    return np.asarray((1 + ratios[..., None]) / 2)


def _quantiles(errors: Any) -> Floats:
    """Return the quantiles of errors `(series, horizon, origins)`, which are sorted in place.

    The rank is the split-conformal one. A few errors cannot show a tail, so their quantile is
    raised to Student's, and to that of any earlier step. A step of a series with no error at all
    takes the other series' median.
    """
    errors.sort(axis=-1)  # NaN goes last
    counts, levels = np.count_nonzero(~np.isnan(errors), axis=-1), np.array(LEVELS)
    ranks = np.minimum(np.ceil((counts[..., None] + 1) * levels / 100), counts[..., None])
    quantiles = np.take_along_axis(errors, ranks.astype(np.int64) - 1, axis=-1).astype(np.float64)

    few = (counts > 0) & (counts < _FEW_ERRORS)
    spread = np.sqrt(np.nansum(errors[few, :_FEW_ERRORS].astype(np.float64) ** 2, -1) / counts[few])
    factors = stats.t.ppf(0.5 + levels / 200, np.arange(1, _FEW_ERRORS)[:, None])
    quantiles[few] = np.maximum(quantiles[few], spread[:, None] * factors[counts[few] - 1])
    quantiles[few] = np.fmax.accumulate(quantiles, axis=1)[few]
    for step in np.flatnonzero((counts == 0).any(axis=0)):
        seen = counts[:, step] > 0
        others = quantiles[seen, step] if seen.any() else quantiles[counts > 0]
        quantiles[~seen, step] = np.median(others, axis=0)
    return np.asarray(quantiles.transpose(2, 0, 1))
