"""Estimates with 95% intervals.

Too few samples give the interval `UNBOUNDED`, and a sample that is not finite gives the
value NaN. Neither can then be mistaken for evidence.
"""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from postprint.core.errors import InputError

CONFIDENCE = 0.95
UNBOUNDED = (-math.inf, math.inf)
# With fewer samples than this, a bootstrap interval is far too narrow.
FEWEST_TO_BOOTSTRAP = 10


class Estimate(NamedTuple):
    """A value, its 95% interval, and the number of samples behind them."""

    value: float
    interval: tuple[float, float]
    n: int


def estimate_mean(samples: ArrayLike, *, strata: Sequence[Hashable] | None = None) -> Estimate:
    """Return the mean, with Student's t interval.

    Args:
        samples: Independent draws, shape `(n,)`.
        strata: A label for each sample, when a fixed list of problems is each run several
            times. Every problem then weighs the same, and only the variation within problems
            is noise (Welch-Satterthwaite). The interval speaks of these problems alone.

    Examples:
        >>> value, (low, high), n = estimate_mean([1.0, 2.0, 3.0])
        >>> value, round(low, 2), round(high, 2), n
        (2.0, -0.48, 4.48, 3)
    """
    (values,) = _columns(samples)
    if not _usable(values):
        return Estimate(math.nan, UNBOUNDED, values.size)
    groups = [values] if strata is None else _split(values, strata)
    center = float(np.mean([group.mean() for group in groups]))
    sizes = np.array([group.size for group in groups])
    if sizes.min() < 2:
        return Estimate(center, UNBOUNDED, values.size)
    variances = np.array([group.var(ddof=1) for group in groups]) / sizes
    margin = 0.0
    if variances.any():
        freedom = 1 / np.sum((variances / variances.sum()) ** 2 / (sizes - 1))
        standard_error = math.sqrt(variances.sum()) / len(groups)
        margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom)) * standard_error
    return Estimate(center, (center - margin, center + margin), values.size)


def estimate_difference(
    first: ArrayLike, second: ArrayLike, *, strata: Sequence[Hashable] | None = None
) -> Estimate:
    """Return the mean of `first - second`, pair by pair. `strata` is as in `estimate_mean`."""
    left, right = _columns(first, second)
    with np.errstate(invalid="ignore"):
        return estimate_mean(left - right, strata=strata)


def estimate_ratio(
    numerators: ArrayLike, denominators: ArrayLike, *, strata: Sequence[Hashable] | None = None
) -> Estimate:
    """Return the geometric mean of paired ratios, with a t interval on their logarithms.

    Examples:
        >>> round(estimate_ratio([2.0, 80.0], [1.0, 10.0]).value, 6)
        4.0
    """
    pairs = np.array(_columns(numerators, denominators))
    if (pairs <= 0).any():
        raise InputError(
            f"a ratio needs positive samples, found {np.nanmin(pairs):g}. Use a difference."
        )
    logs = estimate_difference(*np.log(pairs), strata=strata)
    with np.errstate(over="ignore"):
        value, low, high = np.exp([logs.value, *logs.interval]).tolist()
    return Estimate(value, (low, high) if math.isfinite(high) else UNBOUNDED, logs.n)


def estimate_proportion(successes: int, trials: int) -> Estimate:
    """Return the share of independent trials that succeeded, with Wilson's interval."""
    if not 0 <= successes <= trials:
        raise InputError(f"successes must be from 0 to {trials} trials, found {successes}.")
    if trials == 0:
        return Estimate(math.nan, UNBOUNDED, 0)
    low, high = stats.binomtest(successes, trials).proportion_ci(CONFIDENCE, method="wilson")
    return Estimate(float(successes / trials), (float(low), float(high)), int(trials))


def estimate_proportion_difference(
    successes: int, trials: int, other_successes: int, other_trials: int
) -> Estimate:
    """Return one independent proportion minus another, with Newcombe's hybrid score interval."""
    first = estimate_proportion(successes, trials)
    second = estimate_proportion(other_successes, other_trials)
    if not (first.n and second.n):
        return Estimate(math.nan, UNBOUNDED, first.n + second.n)
    value = first.value - second.value
    below = math.hypot(first.value - first.interval[0], second.interval[1] - second.value)
    above = math.hypot(first.interval[1] - first.value, second.value - second.interval[0])
    return Estimate(value, (value - below, value + above), first.n + second.n)


def estimate_quantile(samples: ArrayLike, level: float) -> Estimate:
    """Return a quantile, with an exact interval between two of the samples.

    It holds for any distribution, and errs on the wide side. An end is infinite when there are
    too few samples to bound it: the 90th percentile needs 36.

    Args:
        samples: Independent draws, shape `(n,)`.
        level: Between 0 and 1; 0.9 is the 90th percentile.

    Examples:
        >>> estimate_quantile(range(1, 101), 0.5)
        Estimate(value=50.5, interval=(40.0, 61.0), n=100)
    """
    if not 0 < level < 1:
        raise InputError(f"a quantile's level must be between 0 and 1, found {level}.")
    (values,) = _columns(samples)
    if not _usable(values):
        return Estimate(math.nan, UNBOUNDED, values.size)
    ends = stats.quantile_test(values, p=level).confidence_interval(CONFIDENCE)
    low, high = np.where(np.isnan(ends), UNBOUNDED, ends).tolist()
    return Estimate(float(np.quantile(values, level)), (low, high), values.size)


def estimate_statistic(statistic: Callable[..., float], *samples: ArrayLike, seed: int) -> Estimate:
    """Return `statistic(*samples)`, with a bias-corrected (BCa) bootstrap interval.

    Args:
        statistic: Takes one vector for each of `samples`.
        *samples: Vectors of one length. They are resampled together, as paired columns.
        seed: Seed of the resampling.
    """
    columns = _columns(*samples)
    n = columns[0].size
    if not all(_usable(column) for column in columns):
        return Estimate(math.nan, UNBOUNDED, n)
    value = float(statistic(*columns))
    if n < FEWEST_TO_BOOTSTRAP:
        return Estimate(value, UNBOUNDED, n)
    # BCa is undefined when leaving out any one sample changes nothing, as with many ties.
    for method in ("BCa", "percentile"):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            low, high = stats.bootstrap(
                columns,
                statistic,
                n_resamples=1999,
                batch=100,
                vectorized=False,
                paired=True,
                confidence_level=CONFIDENCE,
                method=method,
                rng=np.random.default_rng(seed),
            ).confidence_interval
        if math.isfinite(low) and math.isfinite(high):
            return Estimate(value, (float(low), float(high)), n)
    return Estimate(value, UNBOUNDED, n)


def adjust_holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Return Holm's adjusted p-values, which hold the chance of any false finding to the level.

    Examples:
        >>> adjust_holm([0.01, 0.04, 0.03]).tolist()
        [0.03, 0.06, 0.06]
    """
    (values,) = _columns(p_values)
    order = np.argsort(values)
    adjusted = np.empty_like(values)
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(values.size, 0, -1))
    return np.minimum(adjusted, 1.0)


def _columns(*samples: ArrayLike) -> list[NDArray[np.float64]]:
    columns = [np.asarray(each, dtype=np.float64) for each in samples]
    shapes = [column.shape for column in columns]
    if len(set(shapes)) != 1 or len(shapes[0]) != 1:
        raise InputError(f"expected vectors of one length, found shapes {shapes}.")
    return columns


def _usable(values: NDArray[np.float64]) -> bool:
    return values.size > 0 and bool(np.isfinite(values).all())


def _split(values: NDArray[np.float64], strata: Sequence[Hashable]) -> list[NDArray[np.float64]]:
    if len(strata) != values.size:
        raise InputError(f"expected {values.size} strata, one a sample, found {len(strata)}.")
    groups: dict[Hashable, list[float]] = {}
    for label, value in zip(strata, values, strict=True):
        groups.setdefault(label, []).append(value)
    return [np.array(group) for group in groups.values()]
