"""Errors of forecasts, and intervals on the differences between models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats, Integers
from postprint.core.progress import progress
from postprint.core.statistics import CONFIDENCE, UNBOUNDED, Estimate
from .intervals import Intervals
from .predictors import Predictor
from .windows import Windows

_FEWEST_BLOCKS = 3


@dataclass(frozen=True)
class Errors:
    """Sums of standardized errors over the observed targets.

    Attributes:
        by_origin: Rows of count, absolute error and squared error, with a column for each origin.
        by_series: The same, with a column for each series.
        covered: The targets inside the interval of each level.
    """

    by_origin: Floats
    by_series: Floats
    covered: Floats

    def mean(self, metric: str) -> float:
        """Return the `mae` or the `mse` of all targets."""
        return float(self.sums(metric).sum() / self.by_origin[0].sum())

    def sums(self, metric: str) -> Floats:
        """Return each origin's total absolute (`mae`) or squared (`mse`) error."""
        return np.asarray(self.by_origin[1 if metric == "mae" else 2])

    def of_series(self, metric: str) -> Floats:
        """Return each series' `mae` or `mse`; NaN for one with no targets."""
        with np.errstate(invalid="ignore"):
            return np.asarray(self.by_series[1 if metric == "mae" else 2] / self.by_series[0])


@dataclass(frozen=True)
class Difference:
    """A model's error less ridge's, with its 95% interval; `None` if the test is too short."""

    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True, kw_only=True)
class Score:
    """One model's test errors.

    Attributes:
        model: Its name.
        fitted: The same, or for `auto` the model that it chose, or `blend`.
        mse: In units of each series' training variance.
        mae: In units of each series' training standard deviation.
        mase: Each series' MAE over its training seasonal naive MAE, averaged over series.
        coverage: For each level, the share of test values inside the prediction interval.
        difference: In MAE, from ridge. Below 0 is better than ridge.
        mse_difference: The same in MSE.
        validation_mae: What `auto` chooses by.
    """

    model: str
    fitted: str
    mse: float
    mae: float
    mase: float
    coverage: dict[str, float]
    difference: Difference
    mse_difference: Difference
    validation_mae: float


def measure_errors(
    predictor: Predictor,
    windows: Windows,
    origins: Integers,
    intervals: Intervals | None = None,
    levels: Sequence[float] = (),
) -> Errors:
    """Score every origin, a few at a time."""
    widths = [intervals.half_width(level) for level in levels] if intervals else []
    by_origin, by_series, covered = [], np.zeros((3, windows.n_series)), np.zeros(len(widths))
    with progress("scoring", len(origins), unit="window") as advance:
        for chunk in windows.chunks(origins, 8):
            targets = windows.actual(chunk)
            forecasts = windows.finish(predictor.predict(windows, chunk), chunk)
            errors, missing = np.abs(forecasts - targets), np.isnan(targets)
            if intervals:
                # With a margin for rounding, since whole-number data ties with its quantiles.
                relative = errors / intervals.stretch(windows, chunk, forecasts) * (1 - 1e-6)
                covered += [np.count_nonzero(relative <= width) for width in widths]
            errors[missing] = 0.0
            counts = windows.horizon - np.count_nonzero(missing, axis=-1)
            sums = np.stack([counts, errors.sum(axis=-1), np.vecdot(errors, errors)])
            by_origin.append(sums.sum(axis=2))
            by_series += sums.sum(axis=1)
            advance(len(chunk))
    return Errors(np.concatenate(by_origin, axis=1), by_series, covered)


def estimate_gap(differences: Floats, counts: Floats, *, block: int, seed: int) -> Estimate:
    """Return the mean difference in error, with a circular block bootstrap over origins.

    Args:
        differences: One model's summed error less another's, `(runs, origins)`. Several runs,
            such as seeds, are resampled too.
        counts: The targets of each origin.
        block: The origins in a block. Those within a horizon share targets.
        seed: Seed of the resampling.
    """
    runs, n = differences.shape
    value = float(differences.mean(axis=0).sum() / counts.sum())
    if n < _FEWEST_BLOCKS * block:
        return Estimate(value, UNBOUNDED, n)
    rows = np.vstack([differences, counts])
    running = np.cumsum(np.hstack([np.zeros((runs + 1, 1)), rows, rows[:, :block]]), axis=1)
    blocks = running[:, block : block + n] - running[:, :n]
    random, draws = np.random.default_rng(seed), []
    for _ in range(1_999):
        totals = blocks[:, random.integers(n, size=round(n / block))].sum(axis=1)
        if totals[-1]:
            draws.append(totals[random.integers(runs, size=runs)].mean() / totals[-1])
    low, high = np.quantile(draws, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(value, (float(low), float(high)), n)
