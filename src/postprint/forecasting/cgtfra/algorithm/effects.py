"""What known covariates, such as promotions and prices, add to each series.

Their effect is taken out before any model sees a series, and put back into its forecast.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from postprint.core.arrays import Floats, Mask
from .seasons import Seasons

_HARMONICS = 12
_RANGES_ALLOWED = 2
_NEVER = -1.0


@dataclass(frozen=True)
class Effects:
    """A regression on the covariates for each series. Arrays are `(series, covariates)`.

    Attributes:
        slopes: The effect of a unit.
        centers: The covariates' means, at which the effect is nothing.
        is_relative: The series whose effect is a factor, and not an amount, `(series,)`.
        lows: The least value that the past can speak for: two of its ranges below its lowest.
        highs: Likewise, the greatest. A value beyond these has the effect of the limit.
        is_clear: The slope is over three standard errors from zero.
        is_seasonal: The covariate repeated with the season, which hides its effect.
        closed_at: The value, 0 or 1, at which the series was always zero, as sales are when a
            shop is closed; or -1.
    """

    slopes: Floats
    centers: Floats
    is_relative: Mask
    lows: Floats
    highs: Floats
    is_clear: Mask
    is_seasonal: Mask
    closed_at: Floats

    @classmethod
    def measure(cls, values: Floats, known: Floats, seasons: Seasons) -> Self:
        """Regress each series, or its logarithm if that is likelier, on its covariates."""
        slopes, centers, lows, highs, closed_at = np.zeros((5, *known.shape[1:]))
        is_clear, is_seasonal = np.zeros((2, *slopes.shape), bool)
        is_relative, calendar = np.zeros(len(slopes), bool), _calendar(len(values), seasons)
        for index in range(len(slopes)):
            own = known[: len(values), index]
            closed_at[index] = _closures(values[:, index], own)
            column = np.where(_is_closed(own, closed_at[index]), np.nan, values[:, index])
            seen = ~np.isnan(column)
            centers[index], spans = own[seen].mean(axis=0), np.ptp(own[seen], axis=0)
            lows[index] = own[seen].min(axis=0) - _RANGES_ALLOWED * spans
            highs[index] = own[seen].max(axis=0) + _RANGES_ALLOWED * spans
            varies = spans > 0
            if not varies.any() or not np.ptp(column[seen]):
                continue
            is_seasonal[index] = varies & _repeats(own, seen, seasons)
            covariates = (own - centers[index])[:, varies] / spans[varies]
            found, errors, noise = _regress(column, covariates, calendar, seasons)
            if column[seen].min() > 0:
                in_logs = _regress(np.log(column), covariates, calendar, seasons)
                if in_logs[2] * np.exp(np.log(column[seen]).mean()) < noise:
                    found, errors, is_relative[index] = in_logs[0], in_logs[1], True
            slopes[index, varies] = found / spans[varies]
            is_clear[index, varies] = np.abs(found) > 3 * errors
        return cls(slopes, centers, is_relative, lows, highs, is_clear, is_seasonal, closed_at)

    def is_closed(self, known: Floats) -> Mask:
        """Return the `(rows, series)` that the covariates make zero."""
        return _is_closed(known, self.closed_at)

    def lift(self, known: Floats) -> tuple[Floats, Floats]:
        """Return the factor and the amount by which covariates move each `(series, row)`."""
        moves = known.clip(self.lows, self.highs) - self.centers
        effect = np.nan_to_num(np.einsum("rsk,sk->sr", moves, self.slopes))
        is_relative, is_open = self.is_relative[:, None], ~self.is_closed(known).T
        factor, amount = np.exp(np.where(is_relative, effect, 0)), np.where(is_relative, 0, effect)
        return factor * is_open, amount * is_open


def _closures(column: Floats, known: Floats) -> Floats:
    """Return the value of each 0-or-1 covariate at which a series was zero beyond chance."""
    is_zero, known = column[~np.isnan(column)] == 0, known[~np.isnan(column)]
    found = np.full(known.shape[1], _NEVER)
    for index in np.flatnonzero(np.isin(known, (0, 1)).all(axis=0) & (not is_zero.all())):
        for value in (0, 1):
            at = known[:, index] == value
            chance = (is_zero[~at].sum() + 1) / ((~at).sum() + 2)
            # The chance is that of separate spells: a long one may only be a late start.
            spells = np.count_nonzero(np.diff(at, prepend=False) & at)
            if is_zero[at].all() and chance**spells < 0.005:
                found[index] = value
    return found


def _is_closed(known: Floats, closed_at: Floats) -> Mask:
    return np.asarray(((known == closed_at) & (closed_at != _NEVER)).any(axis=-1))


def _repeats(known: Floats, seen: Mask, seasons: Seasons) -> Mask:
    """Return which covariates have one value for each place in the shortest season."""
    season, rows = round(min(seasons, default=1)), np.flatnonzero(seen)
    _, firsts, places = np.unique(rows % season, return_index=True, return_inverse=True)
    is_same = (known[rows] == known[rows[firsts][places]]).all(axis=0)
    return np.asarray(is_same & (len(rows) >= 2 * season))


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
) -> tuple[Floats, Floats, float]:
    """Return slopes, their standard errors, and the noise left.

    The errors may be autocorrelated (Cochrane-Orcutt). Otherwise a price that drifts would be
    credited with whatever else drifts.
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
        gram = x.T @ x + max(noise**2, 1e-8) * prior
        solution = np.linalg.solve(gram, x.T @ y)
        noise = float(np.std(y - x @ solution))
        if has_past.sum() > max(30, 2 * len(solution)):
            residual = np.r_[-solution, 1]
            past = np.stack([x[has_past] for x in earlier], axis=1)
            memory = np.linalg.lstsq(past @ residual, data[has_past] @ residual)[0]
            rows = data[has_past] - memory @ past
    errors = noise * np.sqrt(np.abs(np.diag(np.linalg.inv(gram))[:count]))
    return solution[:count] * spread, errors * spread, noise * spread
