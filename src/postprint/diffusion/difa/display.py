"""Results in words, from their JSON, and the side-by-side picture."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from postprint.core.images import Pixels
from postprint.core.text import format_number, format_table

Found = Mapping[str, Any]

COLUMNS = 8

_SMALLEST, _GAP = 128, 4
_ARMS = ("baseline", "difa")
_VERDICTS = {
    "better": "difa is better here.",
    "worse": "difa is worse here. Leave it off, or run tune.",
    "inconclusive": "Inconclusive: the interval holds 0. A larger -n narrows it.",
}


def describe_score(found: Found) -> str:
    """Return the two distances."""
    against = f"{found['n_reference']:,} real ones, by {found['encoder']}"
    table = _table("", [["pictures", found["kd"], found["fd"]]], found)
    return f"{found['n']:,} pictures against {against}\n\n{table}"


def describe_comparison(found: Found) -> str:
    """Return both arms' distances, and the verdict."""
    if not found["verdict"]:
        return f"{_title(found)}\nNo verdict: that needs real pictures, given with --reference."
    (kd, fd), (new_kd, new_fd) = ((found[arm]["kd"], found[arm]["fd"]) for arm in _ARMS)
    rows = [["plain", kd, fd], [f"difa {found['strength']:g}", new_kd, new_fd]]
    verdict = _VERDICTS[found["verdict"]]
    if found["verdict"] != "inconclusive" and (new_fd < fd) != (new_kd < kd):
        verdict += " The Fréchet distance disagrees, so look at the pictures."
    return (
        f"{_title(found)}, by {found['encoder']}\n\n{_table('', rows, found)}\n\n"
        f"Change in kernel distance: {_change(**found['kd_difference'])}\n{verdict}"
    )


def describe_tuning(found: Found) -> str:
    """Return each strength's distances, and the one to use."""
    rows = [[f"{row['strength']:g}", row["kd"], row["fd"]] for row in found["table"]]
    check, best = "No strength lowered the kernel distance.", found["best_strength"]
    if found["kd_difference"]:
        change = _change(**found["kd_difference"])
        check = f"On fresh seeds, {found['strength']:g} changes the kernel distance by {change}."
    line = f"pipe.scheduler = difa.wrap(pipe.scheduler, strength={best:g})"
    advice = line if best else "No gain is confirmed, so leave difa off."
    return (
        f"{_title(found)}, by {found['encoder']}\n\n{_table('strength', rows, found)}\n\n"
        f"{check}\nBest strength: {best:g}. {advice}"
    )


def _title(found: Found) -> str:
    title = "{scheduler}, {steps} steps, {network_calls} network calls, {n:,} pictures each"
    return title.format_map(found)


def _table(first: str, rows: list[list[object]], found: Found) -> str:
    real = [] if found["fd_floor"] is None else [[f"{found['n']:,} real", None, found["fd_floor"]]]
    return format_table([first, "kernel distance", "Fréchet distance"], [*rows, *real])


def _change(value: float, interval: Sequence[float]) -> str:
    shown = (format_number(number, digits=3) for number in (value, *interval))
    return "{} (95% interval {} to {})".format(*shown)


def draw_grid(rows: Pixels, labels: Sequence[str]) -> Pixels:
    """Lay out pictures of shape `(rows, columns, height, width, 3)`, each row under its label.

    Pixels are only ever repeated, so that sharpness can be judged.
    """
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
