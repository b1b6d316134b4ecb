"""A picture of a set of images."""

from pathlib import Path

import numpy as np

from postprint.compression.c2r.algorithm.labeled import Labeled
from postprint.core.files import PathLike
from postprint.core.plots import drawing, save_plot

_MOST_CLASSES, _MOST_IMAGES = 30, 20
_INCHES_AN_IMAGE = 0.45


def draw_set(images: Labeled, path: PathLike) -> Path:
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
