"""The picture of `stats`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from postprint.core import plots
from postprint.core.text import format_number

_MOST_NAMES = 30


def plot_survey(found: Mapping[str, Any], norms: Any, path: Path) -> None:
    """Draw each parameter's signal-to-noise ratio, and the length of each example's gradient."""
    with plots.drawing(1, 2, size=(9, 4), width_ratios=[3, 2]) as (figure, (left, right)):
        _draw_ratios(left, found["parameters"], found["examples"], found["noise_scale"])
        right.plot(norms, ".", markersize=3, color=plots.GRAY)
        for row in found["largest_norms"][:3]:
            place = row["index"], row["norm"]
            right.plot(*place, ".", color=plots.RED)
            right.annotate(str(row["index"]), place, xytext=(3, 1), textcoords="offset points")
        right.set(
            title="Length of each example's gradient",
            xlabel="example",
            ylim=(0, 1.1 * norms.max() or 1),
        )
    plots.save_plot(figure, path)


def _draw_ratios(
    axes: Axes, parameters: Sequence[Mapping[str, Any]], examples: int, scale: float | None
) -> None:
    ratios, places = np.array([row["snr"] for row in parameters]), np.arange(len(parameters))
    is_clear, floor = ratios > 0, 1 / examples
    axes.plot(ratios[is_clear], places[is_clear], "o", markersize=4)
    if not is_clear.all():
        edge = ratios[is_clear].min(initial=floor) / 2
        unclear = places[~is_clear]
        axes.plot([edge] * len(unclear), unclear, "<", color=plots.GRAY, label="no signal shows")
    label = f"mostly noise in these {examples:,} examples"
    axes.axvline(floor, color=plots.GRAY, linestyle=":", label=f"to the left: {label}")
    if scale:
        label = f"whole model: a noise scale of {format_number(scale, digits=3)}"
        axes.axvline(1 / scale, color=plots.ORANGE, label=label)
    plots.label_log_axis(axes, "x")
    step = -(-len(parameters) // _MOST_NAMES)
    axes.set_yticks(places[::step], [row["name"][-40:] for row in parameters[::step]], fontsize=7)
    axes.invert_yaxis()
    axes.set(title="Signal-to-noise ratio of one example's gradient")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08))
