"""What known covariates, such as promotions and prices, add to each series.

Their effect is taken out before any model sees a series, and put back into its forecast.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from postprint.core.arrays import Floats, Mask
from .seasons import Seasons

_HARMONICS = 12


@dataclass(frozen=True)
class Effects:
    """A regression on the covariates for each series.

    Attributes:
        slopes: `(series, covariates)`.
        centers: The covariates' means, at which the effect is nothing.
        is_relative: The series whose effect is a factor, and not an amount.
    """

    slopes: Floats
    centers: Floats
    is_relative: Mask

    @classmethod
    def measure(cls, values: Floats, known: Floats, seasons: Seasons) -> Self:
        """Regress each series, or its logarithm if that is likelier, on its covariates."""
        slopes, centers = np.zeros((2, *known.shape[1:]))
        is_relative, calendar = np.zeros(len(slopes), bool), _calendar(len(values), seasons)
        for index, column in enumerate(values.T):
            seen, own = ~np.isnan(column), known[: len(column), index]
            centers[index], spans = own[seen].mean(axis=0), np.ptp(own[seen], axis=0)
            varies = spans > 0
            if not varies.any() or not np.ptp(column[seen]):
                continue
            covariates = (own - centers[index])[:, varies] / spans[varies]
            found, noise = _regress(column, covariates, calendar, seasons)
            if column[seen].min() > 0:
                in_logs, relative_noise = _regress(np.log(column), covariates, calendar, seasons)
                if relative_noise * np.exp(np.log(column[seen]).mean()) < noise:
                    found, is_relative[index] = in_logs, True
            slopes[index, varies] = found / spans[varies]
        return cls(slopes, centers, is_relative)

    def lift(self, known: Floats) -> tuple[Floats, Floats]:
        """Return the factor and the amount by which covariates move each `(series, row)`."""
        effect = np.nan_to_num(np.einsum("rsk,sk->sr", known - self.centers, self.slopes))
        is_relative = self.is_relative[:, None]
        return np.exp(np.where(is_relative, effect, 0)), np.where(is_relative, 0, effect)


def _calendar(rows: int, seasons: Seasons) -> Floats:
    """Return a level, a trend and the seasons' harmonics: what a covariate must not be given."""
    steps = np.arange(rows)
    columns = [np.ones(rows), steps / rows]
    for period in seasons:
        for harmonic in range(1, min(int(period / 2), _HARMONICS) + 1 if rows >= 2 * period else 0):
            angles = 2 * np.pi * harmonic * steps / period
            columns += [np.cos(angles), np.sin(angles)]
    return np.column_stack(columns)


def _regress(
    target: Floats, covariates: Floats, calendar: Floats, seasons: Seasons
) -> tuple[Floats, float]:
    """Return slopes and the noise left, allowing for autocorrelated errors (Cochrane-Orcutt).

    Without that, a price that drifts would be credited with whatever else drifts.
    """
    count, spread = covariates.shape[1], np.nanstd(target)
    data = np.column_stack([covariates, calendar, (target - np.nanmean(target)) / spread])
    data[np.isnan(target)] = np.nan
    # A weak prior settles covariates that repeat each other or the calendar.
    prior = np.diag(np.r_[np.full(count, 0.1), np.full(calendar.shape[1], 1e-6)])
    lags = sorted({1, 2, 3, *(round(x) for x in seasons[:1] if 10 * x < len(target))})
    earlier = [
        np.vstack([np.full((lag, data.shape[1]), np.nan), data])[: len(data)] for lag in lags
    ]
    has_past = ~np.isnan(data[:, -1] + sum(x[:, -1] for x in earlier))
    rows, noise = data[~np.isnan(target)], 1.0
    for _ in range(3):
        x, y = rows[:, :-1], rows[:, -1]
        solution = np.linalg.solve(x.T @ x + max(noise**2, 1e-8) * prior, x.T @ y)
        noise = float(np.std(y - x @ solution))
        if has_past.sum() > max(30, 2 * len(solution)):
            residual = np.r_[-solution, 1]
            past = np.stack([x[has_past] for x in earlier], axis=1)
            memory = np.linalg.lstsq(past @ residual, data[has_past] @ residual)[0]
            rows = data[has_past] - memory @ past
    return solution[:count] * spread, noise * spread
