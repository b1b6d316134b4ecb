"""A picture of a set of images, and an evaluation's figures in words."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.files import PathLike
from postprint.core.plots import drawing, save_plot
from postprint.core.text import format_number, format_table
from .algorithm.labeled_images import LabeledImages

_MOST_CLASSES, _MOST_IMAGES = 30, 20
_INCHES_AN_IMAGE = 0.45


def draw_set(images: LabeledImages, path: PathLike) -> Path:
    """Draw a row of images for each class."""
    groups = [rows[:_MOST_IMAGES] for rows in images.members[:_MOST_CLASSES]]
    height, width = images.shape[:2]
    columns, gap = max(map(len, groups)), max(1, width // 16)
    sheet = np.full((len(groups), height + gap, columns, width + gap, 3), 255, np.uint8)
    for place, rows in enumerate(groups):
        sheet[place, :height, : len(rows), :width] = images.pixels[rows].swapaxes(0, 1)
    size = max(3, 1.4 + _INCHES_AN_IMAGE * columns), 0.5 + _INCHES_AN_IMAGE * len(groups)
    with drawing(size=size) as (figure, (axes,)):
        axes.imshow(sheet.reshape(len(groups) * (height + gap), -1, 3), interpolation="nearest")
        names = [x if len(x) <= 20 else f"{x[:19]}…" for x in images.classes[:_MOST_CLASSES]]
        axes.set_yticks(np.arange(len(groups)) * (height + gap) + (height - 1) / 2, names)
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        shown, total = sum(map(len, groups)), len(images.rows)
        axes.set_title(f"{total:,} images" if shown == total else f"{shown:,} of {total:,} images")
    return save_plot(figure, path)


def describe(report: Mapping[str, Any]) -> str:
    """Return a row for each attack, and a column for the set and for each baseline."""
    compared = {report["method"] or "accuracy": report, **report["baselines"]}
    columns = [
        {"clean": arm["clean"], **arm["robust"], "worst case": arm["worst_case"]}
        for arm in compared.values()
    ]
    rows = [[name, *(_percent(column[name]) for column in columns)] for name in columns[0]]
    drops = [arm["drop_rate"] for arm in compared.values()]
    rows.append(["drop rate", *(None if drop is None else f"{drop:.1%}" for drop in drops)])
    how = "adversarially" if report["adversarial_training"] else "plainly"
    networks = "1 network" if report["seeds"] == 1 else f"{report['seeds']} networks"
    return (
        f"Accuracy (95% interval) of {networks}, trained {how}, on {report['n_test']:,} test "
        f"images at eps {format_number(report['eps'] * 255)}/255.\n\n"
        f"{format_table(['', *compared], rows)}"
    )


def _percent(accuracy: Mapping[str, Any]) -> str:
    low, high = accuracy["interval"]
    return f"{accuracy['value']:.1%} ({100 * low:.1f} to {100 * high:.1f})"
