"""The forecaster that Python users meet."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import pandas as pd

from postprint.core.errors import InputError
from postprint.core.files import PathLike
from ..algorithm.fitted import Fit, FitReport
from ..algorithm.intervals import check_levels
from ..files.model_file import load_fit, save_fit
from ..files.reading import Data, read_panel
from ..options import (
    PARTS,
    Duplicates,
    ForecastOptions,
    Gaps,
    Layout,
    Loss,
    Widths,
    as_names,
    check_size,
)
from .fitting import check_same_series, fit_panel, forecast_panel, read_newer, warn_of_weaknesses

Level = float | Iterable[float] | None


class Forecaster:
    """Forecasts every series of a table, in its own units and with intervals.

    Defaults left as `None` depend on the table. Those in brackets apply to one with fewer than
    4,000 training windows.

    Args:
        horizon: The rows to forecast.
        lookback: The rows that the model reads. By default two horizons or four seasons,
            or a second season, whichever is longest, but at most 336 and a fifth of the table.
        model: `auto` validates `naive`, `seasonal_naive`, `ets`, `ridge`, `seasonal_ridge`,
            `joint_ridge` and `cgtfra`, and refits the best or a blend on all rows. Each can be
            named instead, as can `itransformer` and `pretrained`.
        pretrained: A Chronos model's name or folder, such as `amazon/chronos-bolt-small`, for
            `auto` to try too. It needs the `chronos` extra.
        parts: Which of `fmr`, `dgl` and `cal` cgtfra has.
        freq: A pandas alias, such as `h` or `MS`. By default that of the commonest step.
        season: The rows in the shortest season. By default a day's, a week's or a year's, or for
            rows with no dates the one that they show.
        d_model: The width of a token, a multiple of 8: 128 (64).
        layers: Transformer layers.
        epochs: The most passes over the windows: 4 (20). Three with no gain end training.
        learning_rate: Adam's: 5e-4 (1e-3).
        lr_decay: Its factor for each epoch after the second (the first): 0.5 (0.9).
        batch_size: Windows in a step: 64 (32).
        loss: `mae` or `mse`. A series that is often zero always gets `mse`.
        align_weight: The weight of the alignment loss.
        intervals: `scaled` widens them after a volatile window and narrows them after a calm one.
            `fixed` uses the same widths at every origin.
        seed: Seed of the weights, the order of the windows and dropout.
        device: `auto` (CUDA, MPS, then the CPU), or a torch device's name.

    Examples:
        >>> days = pd.date_range("2024-01-01", periods=364)
        >>> sales = pd.DataFrame({"date": days, "bread": 10 + days.day_of_week})
        >>> forecaster = Forecaster(2, model="seasonal_naive").fit(sales)
        >>> forecaster.predict(level=None)
          unique_id         ds  forecast
        0     bread 2024-12-30      10.0
        1     bread 2024-12-31      11.0
    """

    def __init__(
        self,
        horizon: int,
        lookback: int | None = None,
        *,
        model: str = "auto",
        pretrained: str | None = None,
        parts: Sequence[str] = PARTS,
        freq: str | None = None,
        season: int | None = None,
        d_model: int | None = None,
        layers: int = 2,
        epochs: int | None = None,
        learning_rate: float | None = None,
        lr_decay: float | None = None,
        batch_size: int | None = None,
        loss: Loss = "mae",
        align_weight: float = 0.1,
        intervals: Widths = "scaled",
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self._options = ForecastOptions(
            horizon=horizon,
            lookback=lookback,
            pretrained=pretrained,
            parts=as_names(parts),
            freq=freq,
            season=season,
            d_model=d_model,
            layers=layers,
            epochs=epochs,
            learning_rate=learning_rate,
            lr_decay=lr_decay,
            batch_size=batch_size,
            loss=loss,
            align_weight=align_weight,
            intervals=intervals,
            seed=seed,
        )
        self._options.check_models([model])
        self._model, self._device = model, device
        self._fit: Fit | None = None

    def __repr__(self) -> str:
        return f"Forecaster(horizon={self._options.horizon}, model={self._model!r})"

    @property
    def report_(self) -> FitReport:
        """The fit's facts: `model`, `blend`, `seasons`, each model's `validation` MAE, and more."""
        return self._fitted.report

    def fit(
        self,
        df: Data,
        time_col: str | Sequence[str] | None = None,
        id_col: str | Sequence[str] | None = None,
        value_col: str | None = None,
        *,
        columns: Sequence[str] | None = None,
        known: str | Sequence[str] | None = None,
        gaps: Gaps = "auto",
        duplicates: Duplicates = "error",
        day_first: bool | None = None,
        year_first: bool | None = None,
        timezone: str | None = None,
    ) -> Self:
        """Train on the first 85% of the rows, validate on the rest, and refit on all.

        A network that was named as the model is not refitted.

        Args:
            df: A DataFrame or a file's path. Wide: a time column or index, and a column for each
                series. Long: `unique_id`, `ds` and `y`.
            time_col: The column of dates or step numbers, or those of a date's parts. `"none"`
                counts the rows instead.
            id_col: In a long table, the column or columns that name the series.
            value_col: In a long table, the column of values.
            columns: The series to use. By default all.
            known: Columns that are known in advance, such as promotions, prices and holidays.
                Rows at the end with only these filled in are the future.
            gaps: What an absent row means: `zero`, `missing`, or `auto` for zero if the table
                looks like a log of sales, and an error if it could be either.
            duplicates: What a repeated stamp gives: `error`, `mean`, `sum` or `last`.
            day_first: Whether 01/02/2024 is in February, if the column does not show it.
            year_first: Read 24/01/02 as 2 January 2024, if the column does not show it.
            timezone: The zone of the stamps and of the forecasts, such as `Europe/Berlin`.
        """
        layout = Layout(
            time_col=as_names(time_col),
            id_col=as_names(id_col),
            value_col=value_col,
            columns=as_names(columns),
            known=as_names(known),
            gaps=gaps,
            duplicates=duplicates,
            day_first=day_first,
            year_first=year_first,
            timezone=timezone,
        )
        panel = read_panel(df, layout, self._options.freq)
        with fit_panel(panel, layout, self._options, self._model, self._device) as fit:
            self._fit = fit
        return self

    def predict(self, df: Data | None = None, level: Level = (80, 95)) -> pd.DataFrame:
        """Return `unique_id`, `ds`, `forecast`, and `lo_80`, `hi_80` and so on for each level.

        Args:
            df: A table laid out as in `fit`; by default the fitted one. Each series is forecast
                from its own last value. `cgtfra` and `joint_ridge` take no other series than
                they were fitted on.
            level: The intervals' levels, in percent, up to 99.
        """
        panel, levels = read_newer(self._fitted, df), check_levels(level)
        return forecast_panel(self._fitted, panel, levels, self._device)

    def graph(self, df: Data | None = None, *, top: int | None = None) -> pd.DataFrame:
        """Return edges with `source`, `target`, `weight` and `influence`, most influential first.

        `weight` is the share of its reading that the target gives the source. `influence` is the
        relative rise in the target's MAE when the source's window is swapped for another. Neither
        is causal. With `auto`, the graph is that of the network, whether or not it won.

        Args:
            df: The same series, to measure on their last rows. By default the validation rows.
            top: The edges to return; by default all. Above 50 series, influence is measured only
                for the sources of the `top` (or 20) heaviest edges, and is otherwise NaN.
        """
        if top is not None:
            check_size("top", top)
        panel = read_newer(self._fitted, df)
        check_same_series(self._fitted, panel)
        return self._fitted.graph(panel, top or 20).edges().iloc[:top]

    def plot(self, path: PathLike, df: Data | None = None, level: Level = (80, 95)) -> Path:
        """Draw what `predict` returns, after the recent history, as a .png, .svg or .pdf."""
        from ..display.plots import plot_forecast

        panel, levels = read_newer(self._fitted, df), check_levels(level)
        forecasts = forecast_panel(self._fitted, panel, levels, self._device)
        return plot_forecast(path, panel, forecasts, levels, self.report_)

    def save(self, path: PathLike) -> None:
        """Write the model as one file, with no pickle. It includes the table's last rows."""
        save_fit(path, self._fitted)

    @classmethod
    def load(cls, path: PathLike, *, device: str = "auto") -> Self:
        """Return the model that `save` or `postprint cgtfra fit` wrote."""
        fit = load_fit(path, device)
        forecaster = cls(**vars(fit.options), model=fit.model, device=device)
        forecaster._fit = fit
        warn_of_weaknesses(fit)
        return forecaster

    @property
    def _fitted(self) -> Fit:
        if self._fit is None:
            raise InputError("this Forecaster is not fitted yet. Call fit(df) first.")
        return self._fit
