"""Score models on the last rows of a table, which none of them has seen."""

import dataclasses
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, check_choice, warn
from postprint.core.files import PathLike
from ..algorithm.intervals import check_levels
from ..algorithm.scoring import Difference, Errors, Score, estimate_gap, measure_errors
from ..algorithm.windows import Shares, check_shares
from ..files.reading import Data, read_panel
from ..options import BACKTESTED, MODELS, ForecastOptions, Layout, as_names
from .study import Study


@dataclass(frozen=True, kw_only=True)
class Backtest:
    """What `backtest` found. The fields that describe the table are those of a fit's report.

    Attributes:
        model: The first model named, which for `auto` is the one chosen, or `blend`.
        n_origins: The test origins, each scored over a whole horizon.
        best: The model with the lowest test MAE.
        scores: One for each model, in the order named.
        per_series: A row for each model and series: `model`, `unique_id`, `mse`, `mae`, `mase`.
    """

    model: str
    n_series: int
    n_rows: int
    freq: str
    season: int
    seasons: tuple[float, ...]
    lookback: int
    horizon: int
    missing_fraction: float
    n_origins: int
    best: str
    scores: list[Score]
    per_series: list[dict[str, Any]]
    seconds: float

    def table(self) -> pd.DataFrame:
        """Return the scores with a row for each model, and a column for each number."""
        rows = []
        for score in self.scores:
            difference = score.difference
            low, high = difference.interval or (np.nan, np.nan)
            errors = {"mse": score.mse, "mae": score.mae, "mase": score.mase}
            coverage = {f"coverage_{level}": share for level, share in score.coverage.items()}
            gap = {"difference": difference.value, "difference_lo": low, "difference_hi": high}
            rows.append({"model": score.model, **errors, **coverage, **gap})
        return pd.DataFrame(rows)

    def plot(self, path: PathLike) -> Path:
        """Draw the errors, the differences and the coverage, as a .png, .svg or .pdf."""
        from ..display.plots import plot_backtest

        return plot_backtest(path, self.table(), self.n_origins)


def backtest(
    df: Data,
    horizon: int,
    models: Sequence[str] = BACKTESTED,
    split: Shares = (0.7, 0.1, 0.2),
    *,
    level: float | Iterable[float] | None = (80, 95),
    device: str = "auto",
    **options: Any,
) -> Backtest:
    """Fit each model once, and forecast from every origin in the test rows without refitting.

    Args:
        df: A table, as `Forecaster.fit` takes it.
        horizon: The rows in a forecast.
        models: Any that `Forecaster` takes. Each is fitted on the training rows, and `auto` then
            refits its choice on the validation rows too.
        split: The shares of training, validation and test rows, in time order; or `"ett_hour"`
            for the benchmark's own 8,640, 2,880 and 2,880 rows.
        level: The prediction intervals whose coverage is measured, in percent.
        device: As in `Forecaster`.
        **options: Any other option of `Forecaster` or of its `fit`. An unknown one is an error.

    Examples:
        >>> steps = np.arange(500)
        >>> waves = pd.DataFrame({"step": steps, "tide": np.sin(steps / 5)})
        >>> backtest(waves, 6, models=["ridge", "naive"]).best
        'ridge'
    """
    started = time.perf_counter()
    fitting, layout = _sort_options({**options, "horizon": horizon})
    names, shares, levels = as_names(models), check_shares(split), check_levels(level)
    if not names:
        raise InputError("models: none was named. Name one or more, such as cgtfra,ridge.")
    for name in names:
        check_choice("models", name, MODELS)
    fitting.check_models(names)
    panel = read_panel(df, layout, fitting.freq)
    study = Study(panel, fitting, shares, device)
    study.check(names)
    with study.resumable():
        needed = dict.fromkeys([*names, "ridge"])
        errors = {model: score_on_test(study, model, levels) for model in needed}

    seasonal = _seasonal_errors(study)
    scores, per_series = [], []
    for name in names:
        own = errors[name]
        by_series = {"mse": own.of_series("mse"), "mae": own.of_series("mae")}
        by_series["mase"] = by_series["mae"] / seasonal
        frame = pd.DataFrame({"model": name, "unique_id": study.panel.names, **by_series})
        per_series += frame.to_dict("records")
        shares_covered = (own.covered / own.by_origin[0].sum()).tolist()
        score = Score(
            model=name,
            fitted=study.choice(name),
            mse=own.mean("mse"),
            mae=own.mean("mae"),
            mase=float(frame["mase"].mean()),
            coverage={f"{each:g}": x for each, x in zip(levels, shares_covered, strict=True)},
            difference=_difference(own, errors["ridge"], "mae", fitting),
            mse_difference=_difference(own, errors["ridge"], "mse", fitting),
            validation_mae=study.validate(name),
        )
        scores.append(score)
    if scores[0].difference.interval is None:
        warn("short_test", "The test rows are too few to say whether a difference is chance.")
    return Backtest(
        model=scores[0].fitted,
        **study.facts(),
        n_origins=len(study.split.test),
        best=min(scores, key=lambda score: score.mae).model,
        scores=scores,
        per_series=per_series,
        seconds=round(time.perf_counter() - started, 2),
    )


def score_on_test(study: Study, model: str, levels: Sequence[float] = ()) -> Errors:
    """Return a model's test errors, and the coverage of intervals set on the validation rows."""
    intervals = study.intervals(model) if levels else None
    return measure_errors(study.fitted(model), study.windows, study.split.test, intervals, levels)


def _sort_options(options: dict[str, Any]) -> tuple[ForecastOptions, Layout]:
    fitting, reading = (
        [each.name for each in dataclasses.fields(x)] for x in (ForecastOptions, Layout)
    )
    if "model" in options:
        raise InputError('backtest compares several models. Give models=["cgtfra", "ridge"].')
    for name in options:
        check_choice("backtest's options", name, [*fitting, *reading])
    return (
        ForecastOptions(**{name: options[name] for name in fitting if name in options}),
        Layout(**{name: options[name] for name in reading if name in options}),
    )


def _seasonal_errors(study: Study) -> Floats:
    """Return each series' seasonal naive MAE on the training rows; NaN if it is 0 or unknown."""
    rows = study.windows.observed[:, : study.split.training_end]
    changes = np.abs(rows[:, study.season :] - rows[:, : -study.season])
    totals = np.nansum(changes, axis=1)
    return np.asarray(np.where(totals > 0, totals, np.nan) / (~np.isnan(changes)).sum(axis=1))


def _difference(own: Errors, ridge: Errors, metric: str, options: ForecastOptions) -> Difference:
    gaps = (own.sums(metric) - ridge.sums(metric))[None]
    gap = estimate_gap(gaps, own.by_origin[0], block=options.horizon, seed=options.seed)
    return Difference(gap.value, gap.interval if np.isfinite(gap.interval).all() else None)
