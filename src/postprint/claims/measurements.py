"""What a claim returns: a figure, its 95% interval, and what it was measured on."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from postprint.core import statistics

Details = Sequence[Mapping[str, Any]]
Strata = Sequence[Hashable] | None


@dataclass(frozen=True)
class Measurement:
    """A figure to hold against a bar. The functions of this module make one.

    Attributes:
        value: The estimate.
        interval: Its 95% interval, or `None` if the value is exact.
        n: The samples, pairs or cases behind it.
        setting: What was measured: problems, sizes, seeds, and anything cut to save time.
        details: The table behind the figure, as one flat dict a row.
        cases: Named measurements, of which the worst stands for this one. See `worst`.
    """

    value: float
    interval: tuple[float, float] | None
    n: int
    setting: str = ""
    details: Details = ()
    cases: Mapping[str, "Measurement"] = field(default_factory=dict)

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval, which for an exact value is one point."""
        return self.interval or (self.value, self.value)


def exact(value: float, *, n: int = 1, setting: str = "", details: Details = ()) -> Measurement:
    """Return a figure with no sampling noise, such as the largest error over `n` fixed cases."""
    return Measurement(float(value), None, n, setting, details)


def mean(
    samples: ArrayLike, *, strata: Strata = None, setting: str = "", details: Details = ()
) -> Measurement:
    """Return the mean of independent samples, with Student's t interval.

    When a fixed list of problems is each run on several seeds, give each sample's problem in
    `strata`. Only the variation from seed to seed then counts as noise.
    """
    return Measurement(*statistics.estimate_mean(samples, strata=strata), setting, details)


def paired_difference(
    first: ArrayLike,
    second: ArrayLike,
    *,
    strata: Strata = None,
    setting: str = "",
    details: Details = (),
) -> Measurement:
    """Return the mean of `first - second`, pair by pair. `strata` is as in `mean`."""
    estimate = statistics.estimate_difference(first, second, strata=strata)
    return Measurement(*estimate, setting, details)


def paired_ratio(
    numerators: ArrayLike,
    denominators: ArrayLike,
    *,
    strata: Strata = None,
    setting: str = "",
    details: Details = (),
) -> Measurement:
    """Return the geometric mean of paired ratios of positive samples. `strata` is as in `mean`."""
    estimate = statistics.estimate_ratio(numerators, denominators, strata=strata)
    return Measurement(*estimate, setting, details)


def proportion(
    successes: int, trials: int, *, setting: str = "", details: Details = ()
) -> Measurement:
    """Return the share of independent trials that succeeded, with Wilson's interval."""
    return Measurement(*statistics.estimate_proportion(successes, trials), setting, details)


def quantile(
    samples: ArrayLike, level: float, *, setting: str = "", details: Details = ()
) -> Measurement:
    """Return a quantile of independent samples, with an exact interval from their order."""
    return Measurement(*statistics.estimate_quantile(samples, level), setting, details)


def bootstrap(
    statistic: Callable[..., float],
    *samples: ArrayLike,
    seed: int,
    setting: str = "",
    details: Details = (),
) -> Measurement:
    """Return `statistic(*samples)`, with an interval from resampling the samples in pairs."""
    estimate = statistics.estimate_statistic(statistic, *samples, seed=seed)
    return Measurement(*estimate, setting, details)


def worst(
    cases: Mapping[str, Measurement], *, setting: str = "", details: Details = ()
) -> Measurement:
    """Return the worst of several named cases, for a bar that must hold in each.

    The claim's bar says which way is worse, so the value is settled when the claim is judged.
    `details` defaults to a row for each case.
    """
    return Measurement(math.nan, None, 0, setting, details, dict(cases))
