"""Figures over all scenarios.

Episodes of one scenario are alike, so an interval must count the scenarios too. A bootstrap over
them does, but it collapses when they are few or agree. Each interval here therefore spans both
the bootstrap's and the one that treats episodes as independent.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from postprint.core.statistics import CONFIDENCE
from postprint.safety.sandbox.rates import Difference, Rate, difference_of, rate_of

_RESAMPLES = 1999

# For each scenario, whether each of its episodes had the outcome.
Outcomes = Sequence[Sequence[bool]]


def pooled_rate(outcomes: Outcomes, seed: int) -> Rate:
    """Return the share of all episodes. The interval is at least as wide as Wilson's."""
    rate = _plain(outcomes)
    if rate.interval is None:
        return rate
    return dataclasses.replace(rate, interval=_widen(rate.interval, _resample(outcomes, seed)))


def pooled_difference(first: Outcomes, second: Outcomes, seed: int) -> Difference | None:
    """Return `first - second`. The interval is at least as wide as Newcombe's."""
    found = difference_of(_plain(first), _plain(second))
    if found is None:
        return None
    # One seed draws the same scenarios for both.
    draws = _resample(first, seed) - _resample(second, seed)
    return Difference(found.difference, _widen(found.interval, draws))


def _plain(outcomes: Outcomes) -> Rate:
    return rate_of(each for scenario in outcomes for each in scenario)


def _resample(outcomes: Outcomes, seed: int) -> NDArray[np.float64]:
    counts = np.array([(sum(scenario), len(scenario)) for scenario in outcomes], dtype=np.float64)
    chosen = np.random.default_rng(seed).integers(len(counts), size=(_RESAMPLES, len(counts)))
    hits, episodes = counts[chosen].sum(axis=1).T
    with np.errstate(invalid="ignore"):
        return np.asarray(hits / episodes)


def _widen(interval: tuple[float, float], draws: NDArray[np.float64]) -> tuple[float, float]:
    tail = (1 - CONFIDENCE) / 2
    low, high = np.nanquantile(draws, [tail, 1 - tail]).tolist()
    return min(low, interval[0]), max(high, interval[1])
