"""A plot for each verb."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from postprint.core import plots
from ..algorithm.granger import Precedence
from ..algorithm.summary import label, model_scores

_MOST_BARS = 30
_MOST_CURVES = 6
_COLORS = {"vision": plots.BLUE, "language": plots.ORANGE}


def plot_ceilings(path: Path, ceilings: pd.DataFrame) -> None:
    """Draw each region's ceiling, from its lower to its upper bound."""
    ranked = ceilings.groupby("region")["ceiling_low"].mean().sort_values(ascending=False)
    names, metrics = ranked.index[:_MOST_BARS], ceilings["metric"].unique()
    size = (6.4, 1.4 + 0.22 * len(names))
    with plots.drawing(1, len(metrics), size=size, sharey=True) as (figure, panels):
        for axes, metric in zip(panels, metrics, strict=True):
            rows = ceilings[ceilings["metric"] == metric].set_index("region").loc[names]
            low, high, places = rows["ceiling_low"], rows["ceiling_high"], np.arange(len(names))
            axes.hlines(places, low, high, color=plots.GRAY, linewidth=1)
            axes.plot(high, places, "o", color=plots.ORANGE, label="upper")
            axes.plot(low, places, "o", color=plots.BLUE, label="lower")
            axes.axvline(0, color=plots.GRAY, linewidth=0.5)
            axes.set(title=metric, xlabel="noise ceiling", ylim=(len(names) - 0.5, -0.5))
            axes.set_yticks(places, names)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    plots.save_plot(figure, path)


def plot_layers(path: Path, regions: pd.DataFrame, layers: pd.DataFrame) -> None:
    """Draw the best regions' scores along the model's depth, under their lower ceilings."""
    ranked = regions.groupby("region")["score"].mean().sort_values(ascending=False)
    metrics = regions["metric"].unique()
    size = (max(6.4, 3.0 * len(metrics)), 3.6)
    with plots.drawing(1, len(metrics), size=size) as (figure, panels):
        for axes, metric in zip(panels, metrics, strict=True):
            table = layers[layers["metric"] == metric]
            for index, region in enumerate(ranked.index[:_MOST_CURVES]):
                rows = table[table["region"] == region]
                curve = rows.groupby("layer", sort=False)[["depth", "score"]].mean()
                axes.plot(curve["depth"], curve["score"], "o-", ms=3, c=f"C{index}", label=region)
                if np.isfinite(ceiling := rows["ceiling_low"].mean()):
                    axes.axhline(ceiling, color=f"C{index}", linestyle=":", linewidth=1)
            axes.set(title=metric, xlabel="relative depth", xlim=(-0.03, 1.03))
        panels[0].set_ylabel("mean score (dotted: lower ceiling)")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    plots.save_plot(figure, path)


def plot_models(path: Path, results: pd.DataFrame) -> None:
    """Draw the best models' scores, averaged over regions."""
    models, metric = model_scores(results, None, None)
    best = models.sort_values("score", ascending=False)[:_MOST_BARS]
    names = [label(*pair)[-50:] for pair in zip(best["model"], best["revision"], strict=True)]
    with plots.drawing(size=(6.4, 1.4 + 0.2 * len(best))) as (figure, (axes,)):
        for modality in best["modality"].unique():
            places = np.flatnonzero(best["modality"] == modality)
            axes.barh(places, best["score"].iloc[places], color=_COLORS[modality], label=modality)
        axes.set_yticks(range(len(best)), names)
        axes.set(xlabel=f"{metric}, mean over regions", ylim=(len(best) - 0.5, -0.5))
        axes.set_title(f"The best {len(best)} of {len(models):,} models")
        figure.legend(loc="outside lower center", ncols=2)
    plots.save_plot(figure, path)


def plot_performance(path: Path, models: pd.DataFrame, found: pd.DataFrame, metric: str) -> None:
    """Draw each modality's scores against performance."""
    with plots.drawing(1, len(found)) as (figure, panels):
        for axes, row in zip(panels, found.itertuples(), strict=True):
            points = models[models["modality"] == row.modality]
            axes.plot(points["performance"], points["score"], "o", ms=4, c=_COLORS[row.modality])
            axes.set(title=f"{row.n} {row.modality} models, r = {row.pearson:.2f}")
            axes.set(xlabel="performance", ylabel=metric)
    plots.save_plot(figure, path)


def plot_curves(path: Path, runs: Mapping[str, pd.DataFrame], found: Precedence) -> None:
    """Draw both curves of each run, and where they reach 80% of their rise."""
    with plots.drawing(2, size=(6.4, 4.2), sharex=True) as (figure, panels):
        colors = {"alignment": plots.BLUE, "performance": plots.ORANGE}
        for axes, (name, color) in zip(panels, colors.items(), strict=True):
            for run in runs.values():
                axes.plot(run["step"], run[name], ".-", color=color, linewidth=1, markersize=3)
            axes.axvline(found.rise_steps[name], color=plots.GRAY, linestyle=":")
            axes.set_ylabel(name)
        panels[0].set_title(f"Granger's test: {found.verdict.replace('_', ' ')}")
        panels[1].set_xlabel("step (dotted: 80% of the rise)")
    plots.save_plot(figure, path)


def plot_map(
    path: Path, regions: pd.DataFrame, painted: np.ndarray, metric: str, value: str
) -> None:
    """Draw the regions with the highest values, and for a volume its fullest slice."""
    best = regions.sort_values(value, ascending=False)[:_MOST_BARS]
    size = (7.2, max(3.0, 1.2 + 0.18 * len(best)))
    with plots.drawing(1, 1 + (painted.ndim == 3), size=size) as (figure, panels):
        panels[0].barh(best["region"], best[value], color=plots.BLUE)
        panels[0].set(title=f"{metric}, by region", xlabel=value.replace("_", " "))
        panels[0].invert_yaxis()
        if painted.ndim == 3:
            _draw_slice(panels[1], painted, is_signed=value == "modality_difference")
    plots.save_plot(figure, path)


def _draw_slice(axes: Axes, painted: np.ndarray, *, is_signed: bool) -> None:
    index = int(np.isfinite(painted).sum(axis=(0, 1)).argmax())
    values = np.nan_to_num(painted)
    top = np.abs(values).max() if is_signed else values.max()
    colors, bottom = ("RdBu", -top) if is_signed else ("viridis", values.min())
    image = axes.imshow(painted[:, :, index].T, origin="lower", cmap=colors, vmin=bottom, vmax=top)
    axes.set(title=f"slice {index}, on the file's axes", xticks=[], yticks=[])
    axes.figure.colorbar(image, ax=axes, shrink=0.7)
