"""A fitted model, with all that it needs to forecast and to show its graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from postprint.core.errors import InputError, listing, warn
from ..options import ForecastOptions, Layout
from .graphs import Graph, measure_graph
from .grids import Panel
from .intervals import Intervals
from .predictors import Neural, Predictor
from .windows import VALIDATION_WINDOWS, Scaling, Windows, spaced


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
        options: The user's options.
        layout: How the table was read.
        report: The facts of the fit.
        scaling: The series' standardization.
        predictor: The model.
        intervals: Its prediction intervals.
        history: The validation rows, and the inputs before them.
    """

    options: ForecastOptions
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

    def forecast(self, panel: Panel, levels: tuple[float, ...]) -> pd.DataFrame:
        """Return a row for each series and step after the panel's last row."""
        horizon, context = self.options.horizon, self.context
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
                "Fit with `model='cgtfra'`."
            )
        horizon, rows = self.options.horizon, len(panel.values)
        first = max(rows - len(self.history.values), 0) + self.predictor.context
        origins = spaced(np.arange(first, rows - horizon + 1), VALIDATION_WINDOWS)
        if len(origins) < 2:
            raise InputError(
                f"{panel.source}: the graph needs {self.predictor.context + horizon + 1:,} rows, "
                f"found {rows:,}. Give more history."
            )
        windows = Windows(panel, self.scaling, horizon)
        return measure_graph(self.predictor, windows, origins, heaviest)
