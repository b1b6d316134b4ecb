"""The side-by-side picture. Pixels are only ever repeated, so that sharpness can be judged."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from postprint.core.images import Pixels

COLUMNS = 8

_SMALLEST, _GAP = 128, 4


def draw_grid(rows: Pixels, labels: Sequence[str]) -> Pixels:
    """Lay out pictures of shape `(rows, columns, height, width, 3)`, each row under its label."""
    zoom = max(_SMALLEST // max(rows.shape[2:4]), 1)
    rows = rows.repeat(zoom, axis=2).repeat(zoom, axis=3)
    _, columns, height, width, _ = rows.shape
    header = max(height // 12, 24)
    size = columns * (width + _GAP) + _GAP, len(rows) * (header + height + _GAP)
    canvas, font = Image.new("RGB", size, "white"), ImageFont.load_default(0.65 * header)
    for index, (label, pictures) in enumerate(zip(labels, rows, strict=True)):
        top = index * (header + height + _GAP)
        ImageDraw.Draw(canvas).text((_GAP, top + header // 8), label, fill="black", font=font)
        for column, picture in enumerate(pictures):
            canvas.paste(Image.fromarray(picture), (_GAP + column * (width + _GAP), top + header))
    return np.array(canvas)
