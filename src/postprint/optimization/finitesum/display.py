"""The picture of a certificate's run."""

from pathlib import Path

import numpy as np

from postprint.core import plots
from postprint.core.files import PathLike
from .algorithm.lyapunov import Trace

_TALLEST = 1e6  # times the first gap: a diverging run leaves by the top


def save_certificate_plot(trace: Trace, title: str, path: PathLike) -> Path:
    """Draw the gap and the Lyapunov function under their bound."""
    low = trace.floor or 1e-300
    high = _TALLEST * max(float(trace.gap[0]), low)
    bound, lyapunov, gap = np.clip([trace.bound, trace.lyapunov, trace.gap], low / 10, high * 10)
    with plots.drawing() as (figure, [axes]):
        axes.plot(trace.steps, bound, "--", color=plots.GRAY, label="bound", zorder=3)
        axes.plot(trace.steps, lyapunov, color=plots.ORANGE, lw=4, label="Lyapunov function")
        axes.plot(trace.steps, gap, color=plots.BLUE, label="gap to the minimum")
        plots.label_log_axis(axes)
        bottom, top = axes.get_ylim()
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.locator_params("x", nbins=6)
        axes.set(ylim=(max(bottom, low), min(top, high)), xlabel="steps", title=title)
        figure.legend(loc="outside lower center", ncols=3)
    return plots.save_plot(figure, path)
