"""Which comes first in training, alignment or performance? Granger's test, both ways."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from postprint.core.arrays import Floats
from postprint.core.checks import check_count
from postprint.core.errors import InputError, check_choice, warn
from postprint.core.tables import TableLike, as_table
from postprint.representation.brains.files import inputs
from postprint.representation.brains.files.model_table import label
from postprint.representation.brains.options import TRENDS

FEWEST_CHECKPOINTS = 15
LEVEL = 0.05  # of the verdict, so each direction gets half
CURVES = ("alignment", "performance", "step")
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


def granger(
    alignment: Any,
    performance: Any,
    lags: int = 1,
    trend: str = "polynomial",
    *,
    steps: Any = None,
) -> Precedence:
    """Test whether each curve's past helps to predict the other, beyond that one's own past.

    Args:
        alignment: A score at each of 15 or more checkpoints, in order; or a list of such runs.
        performance: The performance at the same checkpoints.
        lags: How many earlier checkpoints predict the next.
        trend: `polynomial` gives each regression a polynomial of degree 7 in the square root of
            the checkpoint's index. `none` and `difference` are the textbook tests, which rising
            curves mislead.
        steps: The checkpoints' training steps, for `rise_steps`. By default 0, 1, 2 and so on.
    """
    check_choice("trend", trend, TRENDS)
    check_count("lags", lags)
    scores, results = _as_runs(alignment, "alignment"), _as_runs(performance, "performance")
    times = [np.arange(len(x), dtype=np.float64) for x in scores]
    if steps is not None:
        times = _as_runs(steps, "steps")
        times *= len(scores) if len(times) == 1 else 1
    lengths = [[len(run) for run in each] for each in (scores, results, times)]
    if not lengths[0] == lengths[1] == lengths[2]:
        raise InputError(
            f"the runs have {lengths[0]} values of alignment, {lengths[1]} of performance and "
            f"{lengths[2]} steps. Give one of each for every checkpoint."
        )
    check_length(min(lengths[0]), "a run")
    if trend != "polynomial":
        warn(
            "trend_unreliable",
            f'with the trend "{trend}", two unrelated rising curves often seem to lead each '
            "other, and real leads are missed. Prefer polynomial.",
        )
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
    rises = {name: _median([run["rise_steps"][name] for run in runs]) for name in CURVES[:2]}
    return Precedence(forward, backward, verdict, rises, runs)


def check_length(count: int, what: str) -> None:
    """Refuse a run that is too short to test."""
    if count < FEWEST_CHECKPOINTS:
        raise InputError(
            f"{what} has {count} checkpoints, and the test needs at least {FEWEST_CHECKPOINTS}. "
            "Score more of them."
        )


def read_curves(source: TableLike) -> dict[str, pd.DataFrame]:
    """Return the runs of a table with `step`, `alignment`, `performance` and perhaps `run`."""
    table = as_table(source, "checkpoints")
    columns = {name: table.numbers(name) for name in CURVES}
    runs = inputs.filled_text(table, "run") if table.has("run") else str(table.path.name)
    return _split_runs(pd.DataFrame({"run": runs, **columns}))


def curves_of(models: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the runs among a sweep's models. With no `run`, a model's revisions are one."""
    if (lacking := models[models["step"].isna()]).size:
        name = label(lacking["model"].iloc[0], lacking["revision"].iloc[0])
        raise InputError(f'{name}: has no "step". Fill in that column of the table of models.')
    unnamed = models["model"] if models["revision"].ne("").all() else "run"
    runs = models["run"].where(models["run"] != "", unnamed)
    return _split_runs(models.assign(run=runs, alignment=models["score"]))


def _split_runs(curves: pd.DataFrame) -> dict[str, pd.DataFrame]:
    runs = {str(name): run.sort_values("step") for name, run in curves.groupby("run", sort=False)}
    for name, run in runs.items():
        if len(repeated := run["step"][run["step"].duplicated()]):
            raise InputError(
                f'the run "{name}" has step {repeated.iloc[0]:g} twice. '
                'Tell the runs apart in a column "run".'
            )
        check_length(len(run), f'the run "{name}"')
    return runs


def _as_runs(values: Any, name: str) -> list[Floats]:
    try:
        given = list(values)
        runs = [np.asarray(x, np.float64) for x in (given if np.ndim(given[0]) else [given])]
    except (TypeError, ValueError, IndexError):
        runs = []
    if not runs or not all(run.ndim == 1 and np.isfinite(run).all() for run in runs):
        raise InputError(
            f"{name}: expected a finite number for each checkpoint, or a list of runs."
        )
    return runs


def _test(cause: Floats, effect: Floats, lags: int, trend: str) -> dict[str, float]:
    """F-test the lags of `cause` in a regression of `effect`."""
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
