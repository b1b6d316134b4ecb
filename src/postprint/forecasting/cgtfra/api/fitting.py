"""A fitted model, with all that it needs to forecast and to show its graph."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from postprint.core.arrays import Integers
from postprint.core.errors import InputError, listing, warn
from postprint.forecasting.cgtfra.algorithm.graphs import Graph, measure_graph
from postprint.forecasting.cgtfra.algorithm.intervals import Intervals
from postprint.forecasting.cgtfra.algorithm.panel import Panel
from postprint.forecasting.cgtfra.algorithm.predictors import Neural, Predictor
from postprint.forecasting.cgtfra.algorithm.windows import (
    FIT_SHARES,
    VALIDATION_WINDOWS,
    Scaling,
    Windows,
    spaced,
)
from postprint.forecasting.cgtfra.api.study import Study
from postprint.forecasting.cgtfra.files.layout import Layout
from postprint.forecasting.cgtfra.files.reading import Data, read_panel
from postprint.forecasting.cgtfra.options import BASELINES, Settings


@dataclass(frozen=True, kw_only=True)
class FitReport:
    """What was fitted, and on what.

    Attributes:
        model: The model in use, which for `auto` is the one chosen.
        n_series: The series.
        n_rows: The rows of the regular grid.
        freq: Its frequency: a pandas alias, or the size of a step.
        season: The season, in rows.
        lookback: The rows in an input window.
        horizon: The rows in a forecast.
        missing_fraction: The share of the grid that has no value.
        n_validation: The validation origins.
        validation: Each model's validation MAE, in standard deviations.
        seconds: The time taken; `None` once loaded from a file.
    """

    model: str
    n_series: int
    n_rows: int
    freq: str
    season: int
    lookback: int
    horizon: int
    missing_fraction: float
    n_validation: int
    validation: dict[str, float]
    seconds: float | None


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A model, ready to use.

    Attributes:
        settings: The user's options.
        layout: How the table was read.
        report: The facts of the fit.
        scaling: The series' standardization.
        predictor: The model.
        intervals: Its prediction intervals.
        history: The validation rows, and the inputs before them.
    """

    settings: Settings
    layout: Layout
    report: FitReport
    scaling: Scaling
    predictor: Predictor
    intervals: Intervals
    history: Panel

    @property
    def context(self) -> int:
        """The rows that a forecast and its intervals read."""
        return max(self.predictor.context, self.intervals.lookback)

    def read(self, data: Data | None, layout: Layout | None = None) -> Panel:
        """Return another table of the same series, or with `None` the end of the fitted one."""
        if data is None:
            return self.history
        frequency, names = self.history.grid.frequency, self.history.names
        rounds = self.settings.freq is not None
        panel = read_panel(data, layout or self.layout, frequency, may_round=rounds)
        if panel.names != names:
            missing = listing(sorted(set(names) - set(panel.names))) or "none"
            extra = listing(sorted(set(panel.names) - set(names))) or "none"
            raise InputError(
                f"{panel.source}: these are not the model's series. Missing: {missing}. "
                f"Extra: {extra}.\nGive the same series (see --columns), or fit again."
            )
        if len(panel.values) < self.context:
            raise InputError(
                f"{panel.source}: the model reads {self.context:,} rows, found "
                f"{len(panel.values):,}. Give more history."
            )
        if (_stride(panel) > 1) > (_stride(self.history) > 1):
            raise InputError(
                f"{panel.source}: the rows are {_stride(panel):,} times further apart than at the "
                f'model\'s frequency, "{frequency.name}". Fit a model to this table.'
            )
        end, known = (each.stamps()[-1] for each in (panel, self.history))
        if frequency.is_dated and (end.tz is None) == (known.tz is None) and end < known:
            warn(
                "origin_seen",
                f"{panel.source} ends before the table that the model was fitted on, so the model "
                "has seen what follows. Use backtest to judge it.",
            )
        return panel

    def forecast(self, panel: Panel, levels: tuple[float, ...]) -> pd.DataFrame:
        """Return a row for each series and step after the panel's last row."""
        horizon, context = self.settings.horizon, self.context
        recent = panel.from_row(max(len(panel.values) - context - 1, 0))
        if (is_stale := np.isnan(panel.values[-1])).any():
            stale = listing(np.array(panel.names)[is_stale])
            warn(
                "stale_series",
                f"The last row has no value for {stale}. An older one is carried forward, and "
                "the intervals do not allow for that.",
            )
        end = len(recent.values)
        windows, origin = Windows(recent, self.scaling, horizon), np.array([end])
        center = self.predictor.predict(windows, origin)[0]
        if not np.isfinite(center).all():
            raise InputError(
                f"{panel.source}: some values are far outside those that the model was fitted "
                "on. Check the units, and blank out any placeholders."
            )
        columns: dict[str, Any] = {
            "unique_id": np.repeat(panel.names, horizon),
            "ds": recent.grid.stamps(np.tile(end + np.arange(horizon), len(panel.names))),
            "forecast": self.scaling.restore(center).ravel(),
        }
        for level in levels:
            width = self.intervals.half_width(level) * self.intervals.stretch(windows, origin)[0]
            columns[f"lo_{level:g}"] = self.scaling.restore(center - width).ravel()
            columns[f"hi_{level:g}"] = self.scaling.restore(center + width).ravel()
        return pd.DataFrame(columns)

    def graph(self, panel: Panel, heaviest: int) -> Graph:
        """Measure the graph on as many of the panel's last rows as validation had."""
        if not isinstance(self.predictor, Neural):
            raise InputError(
                f"{self.report.model} reads each series alone, so it has no graph. "
                "Fit with --model cgtfra."
            )
        horizon, rows = self.settings.horizon, len(panel.values)
        first = max(rows - len(self.history.values), 0) + self.predictor.context
        origins = spaced(np.arange(first, rows - horizon + 1), VALIDATION_WINDOWS)
        if len(origins) < 2:
            raise InputError(
                f"{panel.source}: the graph needs {self.predictor.context + horizon + 1:,} rows, "
                f"found {rows:,}. Give more history."
            )
        windows = Windows(panel, self.scaling, horizon)
        return measure_graph(self.predictor, windows, origins, heaviest)

    def warn_of_weaknesses(self) -> None:
        """Say if a baseline did better on validation, or if there was little to validate on."""
        report, scores = self.report, self.report.validation
        best = min(BASELINES, key=scores.__getitem__)
        if scores[best] < scores[report.model]:
            warn(
                "baseline_wins",
                f"{best} beat {report.model} on validation (MAE {scores[best]:.4g} against "
                f"{scores[report.model]:.4g}). Fit with --model auto to use the best.",
            )
        if report.n_validation < max(20, 2 * report.horizon):
            warn(
                "short_validation",
                f"Only {report.n_validation:,} windows were left to validate on, so the scores, "
                "the intervals and the graph are rough.",
            )


@contextlib.contextmanager
def fit_panel(
    panel: Panel, layout: Layout, settings: Settings, model: str, device: str
) -> Iterator[Fit]:
    """Fit a model and the baselines, validating on the last rows.

    The checkpoints stay until the block succeeds, so a failure in using the fit loses no training.
    """
    started = time.perf_counter()
    study = Study(panel, settings, FIT_SHARES, device)
    study.check_size([model])
    with study.resumable():
        model = study.resolve(model)
        for each in (model, *BASELINES):
            study.validate(each)
        predictor, split = study.fitted(model), study.split
        intervals = Intervals.calibrate(predictor, study.windows, split, settings.intervals)
        report = FitReport(
            model=model,
            **study.facts(),
            n_validation=len(split.validation),
            validation=dict(sorted(study.validation.items(), key=lambda pair: pair[1])),
            seconds=round(time.perf_counter() - started, 2),
        )
        history = panel.from_row(split.training_end - max(predictor.context, split.lookback))
        yield Fit(
            settings=settings,
            layout=layout,
            report=report,
            scaling=study.scaling,
            predictor=predictor,
            intervals=intervals,
            history=replace(history, source="the fitted table"),
        )


def _stride(panel: Panel) -> int:
    """Return the greatest number of rows that divides every gap between rows with values."""
    rows: Integers = np.flatnonzero(~np.isnan(panel.values).all(axis=1))
    return int(np.gcd.reduce(np.diff(rows)))
