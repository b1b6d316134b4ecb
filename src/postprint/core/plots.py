"""One look for every plot, drawn without touching the user's matplotlib state."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from postprint.core.files import PathLike, check_plot, write_output
from postprint.core.lettering import prepare_text

# The Okabe-Ito colors, which stay apart for color-blind readers.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PURPLE, SKY, GRAY = "#cc79a7", "#56b4e9", "#6b7280"

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GRAY]})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "axes.titlesize": "medium",
    "axes.titlelocation": "left",
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "postprint",  # the same plot gives the same bytes
    "text.parse_math": False,  # a column named "$ per day" is text
}
# On a logarithmic axis whose ends differ by under this factor, the minor ticks that get a label.
_LABELLED_DIGITS = (2.5, "123456789"), (10, "2357"), (100, "25")


@contextlib.contextmanager
def drawing(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (6.4, 3.6), **subplots: Any
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a new figure and its axes, row by row, to be drawn on inside the block.

    Args:
        rows: Rows of axes.
        columns: Columns of axes.
        size: Width and height of the whole figure, in inches.
        **subplots: Passed to `Figure.subplots`, such as `sharey=True`.
    """
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        yield figure, list(figure.subplots(rows, columns, squeeze=False, **subplots).flat)


def label_log_axis(axes: Axes, which: str = "y") -> None:
    """Make an axis logarithmic, with plain labels: the default ones are written in TeX."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.yaxis if which == "y" else axes.xaxis
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(FuncFormatter(lambda value, _: _minor_label(axis, value)))


def _minor_label(axis: Axis, value: float) -> str:
    """Label fewer minor ticks as the axis spans more, so that no two labels overlap."""
    low, high = sorted(axis.get_view_interval())
    digits = next((digits for span, digits in _LABELLED_DIGITS if high < span * low), "")
    return f"{value:g}" if f"{value:e}"[0] in digits else ""


def render(figure: Figure, image_format: str = "png") -> bytes:
    """Return a figure as PNG, SVG or PDF bytes, with no date in them."""
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(image_format)
    buffer = io.BytesIO()
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        # matplotlib warns of each missing letter, where `prepare_text` warns once.
        warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not support")
        prepare_text(figure)
        figure.savefig(buffer, format=image_format, dpi=160, metadata=undated)
    return buffer.getvalue()


def save_plot(figure: Figure, path: PathLike) -> Path:
    """Write a figure atomically, in the format that the name ends with."""
    path = Path(path)
    check_plot(path)
    return write_output(path, render(figure, path.suffix[1:].lower()))
