"""Across models, does alignment follow performance? Along training, which comes first?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from postprint.core.arrays import Floats
from postprint.core.checks import check_count
from postprint.core.errors import InputError, check_choice, listing, warn
from postprint.core.tables import TableLike, as_table
from ..algorithm.granger import Precedence, find_precedence
from ..algorithm.performance import correlate
from ..algorithm.summary import DESCRIPTIONS, label, model_scores
from ..files import inputs
from ..files.study_tables import Results, read_models, read_results
from ..options import TRENDS

FEWEST_CHECKPOINTS = 15
_CURVES = ("alignment", "performance", "step")


def performance_correlation(
    results: Results,
    table: TableLike | None = None,
    *,
    metric: str | None = None,
    regions: list[str] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Correlate models' scores with their performance, within each modality.

    Args:
        results: What `align` returned for several models, joined, or a sweep's folder.
        table: Has `model` and `performance`, and perhaps `revision`, `family` and `params`. By
            default the table that the sweep was given.
        metric: By default the first in the results.
        regions: Those over which a model's scores are averaged. By default all.
        seed: Fixes the bootstrap.

    Returns:
        A row for each modality: `n`, `pearson`, `spearman`, `partial` (Pearson's, given the
        logarithm of `params`) and `interval` (Pearson's, at 95%, from resampling families).
    """
    return correlate(describe_models(results, table, metric, regions)[0], seed)


def describe_models(
    results: Results, table: TableLike | None, metric: str | None, regions: list[str] | None
) -> tuple[pd.DataFrame, str]:
    """Return the models that have a score and a performance, and the metric's name."""
    models, metric = model_scores(read_results(results), metric, regions)
    if table is not None:
        listed = read_models(table)
        keys = ["model", "revision", *(["modality"] if (listed["modality"] != "").all() else [])]
        given = [x for x in DESCRIPTIONS if (listed[x].notna() & (listed[x] != "")).any()]
        if listed.duplicated(keys).any():
            raise InputError("the models: one is listed for each modality. Fill in that column.")
        models = models.drop(columns=given, errors="ignore")
        models = models.merge(listed[keys + given], on=keys, how="left")
    models = models.reindex(columns=list(dict.fromkeys([*models, *DESCRIPTIONS])))
    usable = models["score"].notna() & models["performance"].notna()
    if not usable.any():
        raise InputError(
            'no model has both a score and a "performance". Give a table of the models with that '
            f"column, and with their names as in the results: {listing(models['model'], limit=3)}."
        )
    if not usable.all():
        names = map(label, models["model"][~usable], models["revision"][~usable])
        warn("models_left_out", f"left out, with no score or no performance: {listing(names)}.")
    texts = {name: models[name].astype(object).fillna("") for name in ("family", "run")}
    return models.assign(**texts)[usable], str(metric)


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
    _check_length(min(lengths[0]), "a run")
    if trend != "polynomial":
        warn(
            "trend_unreliable",
            f'with the trend "{trend}", two unrelated rising curves often seem to lead each '
            "other, and real leads are missed. Prefer polynomial.",
        )
    return find_precedence(scores, results, times, lags, trend)


def granger_of_runs(runs: Mapping[str, pd.DataFrame], lags: int, trend: str) -> Precedence:
    """Run `granger` on what `read_curves` or `curves_of` returned, and name each run."""
    scores, results, steps = ([run[key] for run in runs.values()] for key in _CURVES)
    found = granger(scores, results, lags, trend, steps=steps)
    return replace(found, runs=[{"run": x, **y} for x, y in zip(runs, found.runs, strict=True)])


def _check_length(count: int, what: str) -> None:
    """Refuse a run that is too short to test."""
    if count < FEWEST_CHECKPOINTS:
        raise InputError(
            f"{what} has {count} checkpoints, and the test needs at least {FEWEST_CHECKPOINTS}. "
            "Score more of them."
        )


def read_curves(source: TableLike) -> dict[str, pd.DataFrame]:
    """Return the runs of a table with `step`, `alignment`, `performance` and perhaps `run`."""
    table = as_table(source, "checkpoints")
    columns = {name: table.numbers(name) for name in _CURVES}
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
        _check_length(len(run), f'the run "{name}"')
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
