"""A fitted model, with all that it needs to forecast and to show its graph."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from postprint.core.arrays import Floats, Integers
from postprint.core.errors import InputError, listing
from ..options import JOINT, ForecastOptions, Layout
from .graphs import Graph, measure_graph
from .intervals import Intervals
from .panels import Panel, clock_rows
from .predictors import Neural, Predictor
from .scaling import Scaling
from .windows import VALIDATION_WINDOWS, Windows, spaced


@dataclass(frozen=True)
class Share:
    """A model's weight in the forecasts, averaged over the series."""

    model: str
    weight: float


@dataclass(frozen=True, kw_only=True)
class FitReport:
    """What was fitted, and on what.

    Attributes:
        model: The model in use, which for `auto` is the one chosen, or `blend`.
        blend: The models that `auto` uses, heaviest first; none if a model was named.
        n_series: The series.
        n_rows: The rows of the regular grid.
        freq: Its frequency: a pandas alias, or the size of a step.
        season: The shortest season, in whole rows; or 1.
        seasons: That season and any longer one. A year need not be whole rows.
        lookback: The rows in an input window.
        horizon: The rows in a forecast.
        missing_fraction: The share of gaps between each series' first value and its last.
        n_validation: The validation origins.
        validation: Each model's validation MAE, in standard deviations.
        seconds: The time taken; `None` once loaded from a file.
    """

    model: str
    blend: tuple[Share, ...] = ()
    n_series: int
    n_rows: int
    freq: str
    season: int
    seasons: tuple[float, ...] = ()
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
        network: For the graph: a network that was not trained on the validation rows.
        history: The validation rows, and the inputs before them.
        validation_rows: How many those are.
        lags: How far each series was moved down, to end with the others.
        follows_clock: Whether models see rows that are even on the local clock.
    """

    options: ForecastOptions
    layout: Layout
    report: FitReport
    scaling: Scaling
    predictor: Predictor
    intervals: Intervals
    network: Neural | None
    history: Panel
    validation_rows: int
    lags: Integers
    follows_clock: bool

    @property
    def model(self) -> str:
        """The model that was asked for."""
        return "auto" if self.report.blend else self.report.model

    @property
    def context(self) -> int:
        """The most rows that a forecast and its intervals read, with some to fill gaps from."""
        return max(self.predictor.context, self.intervals.context) + 4 * self.scaling.season

    def is_in_step(self, panel: Panel) -> bool:
        """Return whether the series end as far apart as they did, or that makes no difference."""
        return len(self._alignments(self.on_clock(panel))) == 1

    def forecast(self, panel: Panel, levels: tuple[float, ...]) -> pd.DataFrame:
        """Return a row for each series, and each step after its own last value."""
        horizon, local = self.options.horizon, self.on_clock(panel)
        check_future(panel, horizon)
        steps = rows = future_rows(panel, horizon)
        if self.follows_clock:
            steps = clock_rows(panel.grid, int(rows.max()) + 1)[rows]
        steps = (steps - local.ends[:, None]).clip(0)
        found = self._bands(local, levels)
        # When clocks go forward, the last stamps lie beyond the horizon on the clock.
        while found.shape[-1] <= steps.max():
            values = np.vstack([local.values, np.full((found.shape[-1], len(steps)), np.nan)])
            values[local.ends + np.arange(found.shape[-1])[:, None], np.arange(len(steps))] = found[
                0
            ].T
            further = self._bands(replace(local, values=values), levels)[:1]
            found = np.concatenate([found, further + (found - found[0])[..., -1:]], axis=-1)
        found = np.take_along_axis(found, steps[None], axis=-1)
        is_signed = self.scaling.signed | (panel.values < 0).any(axis=0)
        found = np.where(is_signed[:, None], found, found.clip(0))
        names = ["forecast", *(f"{side}_{level:g}" for level in levels for side in ("lo", "hi"))]
        keys = {"unique_id": np.repeat(panel.names, horizon), "ds": panel.grid.stamps(rows.ravel())}
        return pd.DataFrame(keys | dict(zip(names, found.reshape(len(names), -1), strict=True)))

    def graph(self, panel: Panel, heaviest: int) -> Graph:
        """Measure the graph on as many of the panel's last rows as validation had."""
        if self.network is None:
            raise InputError(
                f"{self.report.model} is no network, so it has no graph. Fit with `model='cgtfra'`."
            )
        local = self.on_clock(panel)
        local = local.shifted(np.where(local.lags > self.report.lookback, local.lags, self.lags))
        horizon, rows, context = self.options.horizon, len(local.values), self.network.context
        first = max(rows - self.validation_rows, context)
        origins = spaced(np.arange(first, rows - horizon + 1), VALIDATION_WINDOWS)
        if len(origins) < 2:
            raise InputError(
                f"{panel.source}: the graph needs {context + horizon + 1:,} rows, "
                f"found {rows:,}. Give more history."
            )
        return measure_graph(self.network, Windows(local, self.scaling, horizon), origins, heaviest)

    def on_clock(self, panel: Panel) -> Panel:
        """Return a panel with the rows that the model counts."""
        return panel.on_local_clock() if self.follows_clock else panel

    def _alignments(self, panel: Panel) -> list[Integers]:
        """Return lags, such that each series has its last value in the last row under some.

        A model that reads across series needs them as far apart as it learned them, unless they
        ended too long before the others to lead them.
        """
        lags, used = panel.lags, {self.report.model, *(share.model for share in self.report.blend)}
        is_near = (np.minimum(lags, self.lags) <= self.report.lookback) & bool(
            used & {*JOINT, "itransformer"}
        )
        moves = np.unique((lags - self.lags)[is_near]) if is_near.any() else [0]
        return [np.where(is_near, self.lags + move, lags) for move in moves]

    def _bands(self, panel: Panel, levels: tuple[float, ...]) -> Floats:
        """Return the forecast, then each level's bounds: `(1 + 2 levels, series, horizon)`."""
        horizon, is_signed = self.options.horizon, (panel.values < 0).any(axis=0)
        scaling = replace(self.scaling, signed=self.scaling.signed | is_signed)
        found = np.empty((1 + 2 * len(levels), len(panel.names), horizon))
        for lags in self._alignments(panel):
            recent = panel.shifted(lags).from_row(max(len(panel.values) - self.context - 1, 0))
            windows, origin = Windows(recent, scaling, horizon), np.array([len(recent.values)])
            center = windows.finish(self.predictor.predict(windows, origin), origin)
            stretch = self.intervals.stretch(windows, origin, center) * windows.is_open(origin)
            widths = [sign * self.intervals.half_width(x) for x in levels for sign in (-1, 1)]
            bands = np.concatenate([center, *(center + width * stretch for width in widths)])
            found[:, lags == panel.lags] = scaling.restore(bands)[:, lags == panel.lags]
        if not np.isfinite(found).all():
            raise InputError(
                f"{panel.source}: some values are far outside those that the model was fitted "
                "on. Check the units, and blank out any placeholders."
            )
        return found


def future_rows(panel: Panel, horizon: int) -> Integers:
    """Return the rows to forecast, `(series, horizon)`."""
    return panel.ends[:, None] + np.arange(horizon)


def check_future(panel: Panel, horizon: int) -> None:
    """Refuse a forecast for rows whose known covariates are not given."""
    if panel.known is None:
        return
    rows, count = future_rows(panel, horizon), len(panel.known)
    ahead = panel.known[rows.clip(max=count - 1), np.arange(len(rows))[:, None]]
    is_unknown = np.isnan(ahead) | (rows >= count)[..., None]
    if is_unknown.any():
        series, step, _ = np.argwhere(is_unknown)[0]
        names = np.array(panel.known_names)[is_unknown[series, step]]
        columns = [x for x in names if not any(x.startswith(f"{other}=") for other in names)]
        raise InputError(
            f"{panel.source}: the forecast of {panel.names[series]} needs {listing(columns)} for "
            f"{panel.grid.labels([rows[series, step]])[0]}.\nAdd {horizon:,} rows after each "
            "series' last value with the known columns filled in, or use a shorter `horizon`."
        )
