"""Which comes first in training, alignment or performance? Granger's test, both ways."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from postprint.core.arrays import Floats
from postprint.core.errors import InputError

LEVEL = 0.05  # of the verdict, so each direction gets half
VERDICTS = ("neither", "alignment_leads", "performance_leads", "both")

_DEGREE = 7
_RISE = 0.8


@dataclass(frozen=True)
class Precedence:
    """What `granger` found. Coming first is not causing.

    Attributes:
        alignment_to_performance: `f` and `p` for: past alignment helps to predict performance.
            With several runs, the mean F and Fisher's combined p.
        performance_to_alignment: The same for the other direction.
        verdict: `alignment_leads`, `performance_leads`, `both` or `neither`. A direction counts
            if its `p` is under 0.025, so that the verdict as a whole is at 0.05.
        rise_steps: The first step at which `alignment` and `performance` each reach 80% of their
            rise, as the median over runs. NaN for a curve that never rises.
        runs: Those three entries for each run.
    """

    alignment_to_performance: dict[str, float]
    performance_to_alignment: dict[str, float]
    verdict: str
    rise_steps: dict[str, float]
    runs: list[dict[str, Any]]


def find_precedence(
    scores: Sequence[Floats],
    results: Sequence[Floats],
    times: Sequence[Floats],
    lags: int,
    trend: str,
) -> Precedence:
    """Test each run's alignment `scores` and performance `results`, and combine the runs."""
    runs: list[dict[str, Any]] = [
        {
            "alignment_to_performance": _test(score, result, lags, trend),
            "performance_to_alignment": _test(result, score, lags, trend),
            "rise_steps": {"alignment": _rise(score, time), "performance": _rise(result, time)},
        }
        for score, result, time in zip(scores, results, times, strict=True)
    ]
    forward = _combine([run["alignment_to_performance"] for run in runs])
    backward = _combine([run["performance_to_alignment"] for run in runs])
    verdict = VERDICTS[(forward["p"] < LEVEL / 2) + 2 * (backward["p"] < LEVEL / 2)]
    rises = {
        name: _median([run["rise_steps"][name] for run in runs]) for name in runs[0]["rise_steps"]
    }
    return Precedence(forward, backward, verdict, rises, runs)


def _test(cause: Floats, effect: Floats, lags: int, trend: str) -> dict[str, float]:
    """F-test the lags of `cause` in a regression of `effect`.

    effect[t] = trend(t) + sum over lags k of (a_k effect[t - k] + b_k cause[t - k]) + noise
    F = (RSS with b = 0 - RSS) / lags / (RSS / degrees of freedom)
    """
    if not (np.ptp(cause) and np.ptp(effect)):
        raise InputError("a curve is constant, so there is nothing to test. Check its values.")
    cause, effect = ((each - each.mean()) / each.std() for each in (cause, effect))
    if trend == "difference":
        cause, effect = np.diff(cause), np.diff(effect)
    size, degree = len(effect) - lags, _DEGREE if trend == "polynomial" else 0
    freedom = size - 2 * lags - degree - 1
    if freedom < 3:
        raise InputError(f"lags: {lags} leaves too few checkpoints to test on. Use fewer lags.")
    own, other = (
        np.column_stack([each[lags - lag : -lag] for lag in range(1, lags + 1)])
        for each in (effect, cause)
    )
    # Learning curves bend most at the start, and any bend that the trend misses looks like a lead.
    times = np.sqrt(np.arange(lags, len(effect)))
    times = 2 * (times - times[0]) / np.ptp(times) - 1
    base = np.hstack([np.polynomial.legendre.legvander(times, degree), own])
    without, with_cause = (_misfit(x, effect[lags:]) for x in (base, np.hstack([base, other])))
    if without < 1e-20:  # its own past explains it to the last digit
        return {"f": 0.0, "p": 1.0}
    f = max(0.0, without - with_cause) / lags / (max(with_cause, 1e-30) / freedom)
    return {"f": f, "p": float(special.fdtrc(lags, freedom, f))}


def _misfit(design: Floats, target: Floats) -> float:
    return float(np.sum((target - design @ np.linalg.lstsq(design, target)[0]) ** 2))


def _combine(tests: Sequence[dict[str, float]]) -> dict[str, float]:
    if len(tests) == 1:
        return dict(tests[0])
    p = stats.combine_pvalues([max(test["p"], 1e-300) for test in tests], method="fisher").pvalue
    return {"f": float(np.mean([test["f"] for test in tests])), "p": float(p)}


def _median(values: Sequence[float]) -> float:
    return statistics.median([each for each in values if not math.isnan(each)] or [math.nan])


def _rise(curve: Floats, steps: Floats) -> float:
    gain = curve - curve[0]
    return float(steps[np.argmax(gain >= _RISE * gain.max())]) if gain.max() > 0 else math.nan
