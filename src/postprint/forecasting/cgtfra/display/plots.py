"""Pictures of a forecast, a backtest and a graph."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from postprint.core.arrays import Floats
from postprint.core.files import PathLike
from postprint.core.plots import BLUE, GRAY, drawing, save_plot
from postprint.core.text import format_number
from ..algorithm.fitted import FitReport
from ..algorithm.graphs import Graph
from ..algorithm.panels import Panel
from .text import describe_model

_MOST_PANELS = 12
_MOST_NODES = 25


def plot_forecast(
    path: PathLike,
    panel: Panel,
    forecasts: pd.DataFrame,
    levels: tuple[float, ...],
    report: FitReport,
) -> Path:
    """Draw the first series' recent rows, forecasts and intervals."""
    names, horizon = panel.names[:_MOST_PANELS], report.horizon
    rows_shown = max(4 * horizon, 3 * report.season, 24)
    is_dated = panel.grid.frequency.is_dated
    columns = 1 if len(names) < 4 else 2
    rows = math.ceil(len(names) / columns)
    with drawing(rows, columns, size=(5 + 2.5 * columns, 0.9 + 1.7 * rows)) as (figure, all_axes):
        for index, (name, axes) in enumerate(zip(names, all_axes, strict=False)):
            own = forecasts.iloc[index * horizon : (index + 1) * horizon]
            end = int(panel.ends[index])
            first = max(end - rows_shown, 0)
            stamps = panel.grid.stamps(np.arange(first, end + horizon))
            times = (stamps.tz_localize(None) if is_dated else stamps).to_numpy()
            past, future, observed = (
                times[:-horizon],
                times[-horizon:],
                panel.values[first:end, index],
            )
            dots: dict[str, Any] = {"marker": ".", "markersize": 2.5, "linewidth": 1}
            axes.plot(past, observed, color=GRAY, label="observed", **dots)
            axes.plot(future, own["forecast"], color=BLUE, label="forecast", **dots)
            for rank, level in enumerate(levels):
                low, high = own[f"lo_{level:g}"], own[f"hi_{level:g}"]
                shade: dict[str, Any] = {"color": BLUE, "alpha": 0.25 / (1 + rank)}
                band = axes.vlines if horizon == 1 else axes.fill_between
                band(future, low, high, linewidth=6 * (horizon == 1), label=f"{level:g}%", **shade)
            axes.set_title(_short(name, 50))
            axes.yaxis.set_major_formatter(lambda value, _: format_number(value, digits=8))
            if is_dated:
                _label_dates(axes)
        for axes in all_axes[len(names) :]:
            axes.remove()
        count = len(panel.names)
        shown = f" (first {len(names)} of {count:,} series)" if count > len(names) else ""
        figure.suptitle(
            f"Forecast by {describe_model(report)}{shown}", x=0.01, ha="left", size="medium"
        )
        figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
        return save_plot(figure, path)


def plot_backtest(path: PathLike, scores: pd.DataFrame, n_origins: int) -> Path:
    """Draw each model's error, its difference from ridge, and its intervals' coverage."""
    levels = [name for name in scores.columns if name.startswith("coverage_")]
    size = (9.5, 1.4 + 0.4 * len(scores))
    with drawing(1, 3 if levels else 2, size=size, sharey=True) as (figure, (errors, gaps, *rest)):
        models = scores["model"]
        colors = [BLUE if mae == scores["mae"].min() else GRAY for mae in scores["mae"]]
        errors.bar_label(errors.barh(models, scores["mae"], color=colors), fmt="%.3f", padding=2)
        errors.set(title=f"MAE over {n_origins:,} origins", xlabel="standard deviations")
        errors.margins(x=0.2)
        errors.invert_yaxis()
        gaps.axvline(0, color=GRAY, linewidth=0.8)
        gaps.hlines(models, scores["difference_lo"], scores["difference_hi"], color=colors)
        gaps.scatter(scores["difference"], models, color=colors, s=18)
        gaps.set(title="MAE less ridge's, with 95% interval", xlabel="below 0 is better")
        for axes in rest:
            for name in levels:
                level = name.removeprefix("coverage_")
                [dots] = axes.plot(scores[name], models, "o", markersize=4, label=f"{level}%")
                axes.axvline(float(level) / 100, color=dots.get_color(), linewidth=0.8)
            axes.set(title="Coverage of prediction intervals", xlabel="lines mark the aims")
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        return save_plot(figure, path)


def plot_graph(path: PathLike, graph: Graph) -> Path:
    """Draw influence and weight as matrices, for the series on the strongest edges."""
    strongest = graph.edges().iloc[:2_000][["source", "target"]].to_numpy().ravel()
    chosen = set(list(dict.fromkeys(strongest))[:_MOST_NODES] or graph.names)
    kept = [index for index, name in enumerate(graph.names) if name in chosen]
    names = [_short(graph.names[index], 24) for index in kept]
    count = len(graph.names)
    shown = f" ({len(kept)} of {count:,} series)" if len(kept) < count else ""
    side = 3.4 + 0.13 * len(kept)
    with drawing(1, 2, size=(2.3 * side, side)) as (figure, (left, right)):
        influence = graph.influence[np.ix_(kept, kept)]
        np.fill_diagonal(influence, np.nan)  # a series' own past would drown the rest
        # The scale reaches at least 10%, so that noise is not drawn as structure.
        _draw_matrix(left, influence, names, "Oranges", np.nanmax(influence, initial=0.1))
        left.set_title(f"Influence: rise in the target's error{shown}")
        weight = graph.weight[np.ix_(kept, kept)]
        _draw_matrix(right, weight, names, "Blues", weight.max())
        right.set_title("Weight: share of the target's reading")
        return save_plot(figure, path)


def _draw_matrix(axes: Axes, values: Floats, names: list[str], colors: str, top: float) -> None:
    axes.set_facecolor("#e5e7eb")  # shows where nothing was measured
    image = axes.imshow(values, cmap=colors, vmin=0, vmax=top)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="source", ylabel="target")
    axes.figure.colorbar(image, ax=axes, shrink=0.8, format=PercentFormatter(1))


def _label_dates(axes: Any) -> None:
    calendar: Any = dates  # this module has no type information
    locator = calendar.AutoDateLocator(minticks=3, maxticks=7)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(calendar.ConciseDateFormatter(locator))


def _short(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}...{name[3 - most // 2 :]}"
