"""Reconstructions and code use, as a plot and as a report."""

from pathlib import Path
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec

from postprint.core.files import PathLike
from postprint.core.plots import drawing, save_plot
from postprint.core.reports import Report
from ..algorithm.indices import CODES
from ..algorithm.scoring import Evaluation, Example
from . import text

_FRAME_SECONDS, _BIN_KILOHERTZ = 0.008, 1 / 32


def save_figure(found: Evaluation, path: PathLike) -> Path:
    """Write the plot."""
    return save_plot(_draw(found), path)


def save_report(found: Evaluation, path: PathLike) -> Path:
    """Write the figures and the plot as one page."""
    scores = found.scores
    title = f"An {scores['modality']} codec with the {scores['quantizer']} quantizer"
    report = Report(title, text.describe_extent(scores))
    report.facts(text.headline_figures(scores))
    shown = "first three seconds" if scores["modality"] == "audio" else "middle"
    report.figure(
        _draw(found),
        f"Above: the {shown} of the first files, and what their bitstreams decode to. Below: how "
        "often each layer took each code. Even use is 1.6%, and a white cell was never used.",
    )
    report.heading("Code use")
    report.table(*text.usage_table(scores))
    return report.save(path)


def _draw(found: Evaluation) -> Figure:
    columns, is_audio = len(found.examples), found.scores["modality"] == "audio"
    height = 1.7 if is_audio else min(8.4 / columns, 3.2)
    heights = [height, height, 0.7 + 0.12 * len(found.counts)]
    size = (9, sum(heights) + 0.9)
    with drawing(3, columns, size=size, height_ratios=heights) as (figure, axes):
        for column, example in enumerate(found.examples):
            pair = axes[column], axes[columns + column]
            (_draw_spectra if is_audio else _draw_pictures)(pair, example)
            name = Path(example.name).name
            pair[0].set_title(name if len(name) <= 24 else f"...{name[-21:]}")
            pair[1].set_title("decoded")
        if is_audio:
            for each in (axes[0], axes[columns]):
                each.set_ylabel("kHz")
        grid = cast(GridSpec, axes[0].get_gridspec())
        for each in axes[2 * columns :]:
            each.remove()
        _draw_usage(figure, figure.add_subplot(grid[2, :]), found)
    return figure


def _draw_pictures(pair: tuple[Axes, Axes], example: Example) -> None:
    for axes, pixels in zip(pair, (example.original, example.decoded), strict=True):
        axes.imshow(pixels, interpolation="nearest")
        axes.set_axis_off()


def _draw_spectra(pair: tuple[Axes, Axes], example: Example) -> None:
    frames, bins = example.original.shape
    extent = (0, frames * _FRAME_SECONDS, 0, bins * _BIN_KILOHERTZ)
    low, high = float(example.original.min()), float(example.original.max())
    for axes, decibels in zip(pair, (example.original, example.decoded), strict=True):
        image = axes.imshow(decibels.T, "magma", origin="lower", aspect="auto", extent=extent)
        image.set_clim(low, max(high, low + 1))
    pair[1].set_xlabel("seconds")


def _draw_usage(figure: Figure, axes: Axes, found: Evaluation) -> None:
    percents = 100 * found.counts / found.scores["tokens"]
    percents[found.counts == 0] = float("nan")
    layers = len(percents)
    extent = (-0.5, CODES - 0.5, layers + 0.5, 0.5)
    image = axes.imshow(percents, "viridis", vmin=0, aspect="auto", extent=extent)
    axes.set(xlabel="code", ylabel="layer", yticks=range(1, layers + 1, layers // 9 + 1))
    axes.set_title("Use of each code (white: never)")
    figure.colorbar(image, cax=axes.inset_axes((1.01, 0, 0.015, 1)), label="% of tokens")
