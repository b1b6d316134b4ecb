"""Pictures: true against decoded positions, and the studies' matrices and curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import hsv_to_rgb

from postprint.core.arrays import Floats
from postprint.core.files import PathLike
from postprint.core.plots import GRAY, RED, drawing, save_plot
from ..algorithm.adaptation import Row

_MOST_LABELED = 12


def plot_map(path: PathLike, truth: Floats, decoded: Floats, row: Row) -> None:
    """Draw each entity where it is, and in the same color where the probe puts it."""
    shares = (truth - truth.min(axis=0)) / np.maximum(np.ptp(truth, axis=0), 1e-9)
    hue, brightness = 0.85 * shares[:, 0], 0.5 + 0.5 * shares[:, 1]
    colors = hsv_to_rgb(np.column_stack([hue, np.full(len(truth), 0.85), brightness]))
    layer = row["layer"]
    titles = [
        "True positions",
        f"Decoded from layer {layer}, held out: R² {row['r2']:.3f}, error {row['error']:.0f}",
    ]
    width, height = np.ptp(truth, axis=0)
    rows, columns, size = (2, 1, (7.0, 6.0)) if width > 1.5 * height else (1, 2, (9.0, 4.4))
    with drawing(rows, columns, size=size, sharex=True, sharey=True) as (figure, panels):
        for axes, positions, title in zip(panels, (truth, decoded), titles, strict=True):
            _dots(axes, positions, c=colors, s=np.clip(4000 / len(truth), 2, 24), linewidths=0)
            axes.set(title=title, aspect="equal" if min(width, height) > 36 else "auto")
        save_plot(figure, path)


def plot_matrices(path: PathLike, matrices: Floats, names: Sequence[str], metric: str) -> None:
    """Draw the similarity of every two models, a panel for each layer."""
    columns = min(len(matrices), 4)
    rows, side = -(-len(matrices) // columns), float(np.clip(0.45 * len(names), 2.6, 5))
    size = (side * columns + 1.5, (side + 0.6) * rows)
    with drawing(rows, columns, size=size, sharey=True) as (figure, panels):
        for layer, axes in enumerate(panels):
            if layer < len(matrices):
                _heat(axes, matrices[layer], names, names)
                axes.set_title(f"{metric}, layer {layer}")
            else:
                axes.set_axis_off()
        figure.colorbar(panels[0].images[0], ax=panels, shrink=0.7)
        save_plot(figure, path)


def plot_convergence(path: PathLike, groups: Sequence[Row], metric: str) -> None:
    """Draw each layer's agreement against the number of tasks."""
    layers = len({row["layer"] for row in groups})
    with drawing() as (figure, [axes]):
        for layer in range(layers):
            rows = [row for row in groups if row["layer"] == layer]
            counts = np.array([row["tasks_per_model"] for row in rows])
            margins = np.array([row["interval"][1] - row["value"] for row in rows])
            axes.errorbar(
                counts + 0.03 * (layer - (layers - 1) / 2),
                [row["value"] for row in rows],
                np.where(np.isfinite(margins), margins, 0),
                marker="o",
                label=f"layer {layer}",
            )
        axes.set(xticks=counts, xlabel="tasks per model", ylabel=metric)
        axes.set_title("Agreement of models with no task in common, with 95% intervals")
        figure.legend(loc="outside right upper")
        save_plot(figure, path)


def plot_adaptation(
    path: PathLike,
    improvement: Sequence[Row],
    errors: Sequence[Row],
    truth: Floats,
    decoded: Floats,
) -> None:
    """Draw the matrix of improvements, and the new entities after the best and worst fine-tune."""
    tuned = ["+".join(row["tasks"]) for row in improvement]
    values = np.array([list(row["values"].values()) for row in improvement])
    order = 1 + np.argsort([row["value"] for row in errors[1:]])
    old, new = np.split(truth, [-decoded.shape[1]])
    with drawing(2, 2, size=(11, max(5.5, 0.26 * len(tuned) + 1.5))) as (figure, panels):
        panels[0].remove()
        panels[2].remove()
        matrix = figure.add_subplot(panels[1].get_gridspec()[:, 0])  # type: ignore[index]
        _heat(matrix, values, tuned, list(improvement[0]["values"]))
        matrix.set(title="Normalized improvement", xlabel="scored on", ylabel="tuned on")
        for axes, word, at in [(panels[1], "Best", order[0]), (panels[3], "Worst", order[-1])]:
            _dots(axes, old, color=GRAY, s=5, alpha=0.5, linewidths=0, label="old")
            lines = list(np.stack([new, decoded[at]], axis=1))
            axes.add_collection(LineCollection(lines, colors=RED, linewidths=0.4, alpha=0.4))
            _dots(axes, new, color="black", marker="x", s=12, linewidths=0.7, label="new, true")
            _dots(axes, decoded[at], color=RED, s=12, label="new, decoded")
            error = errors[at]["value"]
            axes.set_title(f"{word} placed: {tuned[at - 1]}, error {error:.0f}")
            axes.set_aspect("equal", adjustable="datalim")
        figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower right", ncols=3)
        save_plot(figure, path)


def _dots(axes: Axes, positions: Floats, **style: Any) -> None:
    axes.scatter(positions[:, 0], positions[:, 1], **style)


def _heat(axes: Axes, values: Floats, rows: Sequence[str], columns: Sequence[str]) -> None:
    axes.imshow(values, vmin=0, vmax=1, cmap="Blues", aspect="auto")
    small = "x-small" if len(columns) > _MOST_LABELED else "medium"
    axes.set_yticks(range(len(rows)), rows, size=small)
    axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right", size=small)
    if len(columns) <= _MOST_LABELED:
        for (row, column), value in np.ndenumerate(values):
            text, color = f"{value:.2f}" if value == value else "", "w" if value > 0.6 else "k"
            axes.text(column, row, text, color=color, ha="center", va="center", size="small")
