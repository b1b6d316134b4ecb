"""The pictures of a certificate's run, and of a path of penalties."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from postprint.core import plots
from postprint.core.files import PathLike
from ..algorithm.lyapunov import Trace
from ..algorithm.path import PenaltyPath

_TALLEST = 1e6  # times the first gap: a diverging run leaves by the top
_NAMED = 6  # coefficients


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


def save_path_plot(
    found: PenaltyPath, names: Sequence[str], loss: str, title: str, path: PathLike
) -> Path:
    """Draw the held-out loss, and the watched coefficients, which have these names."""
    best, means = found.best, found.losses.mean(axis=1)
    # Some folds are harder at every penalty, which says nothing of which penalty is better.
    excesses = found.losses - found.losses[best]
    errors = excesses.std(axis=1) / np.sqrt(max(found.losses.shape[1] - 1, 1))
    # A logarithmic axis has no place for 0, so no penalty is drawn a decade past the weakest.
    weakest = found.strengths[found.strengths > 0].min(initial=1)
    strengths = np.where(found.strengths > 0, found.strengths, weakest / 10)
    own = found.l1_ratios == found.l1_ratios[best]
    with plots.drawing(1, 2, size=(9, 3.6), sharex=True) as (figure, [left, right]):
        for ratio in np.unique(found.l1_ratios):
            rows = found.l1_ratios == ratio
            [line] = left.plot(strengths[rows], means[rows], ".-", label=f"L1 share {ratio:g}")
            low, high = (means - errors)[rows], (means + errors)[rows]
            left.fill_between(strengths[rows], low, high, color=line.get_color(), alpha=0.15, lw=0)
        left.set(ylabel=f"held-out {loss}", title=title)
        if not own.all():
            left.legend()
        largest = np.argsort(-np.abs(found.effects[best]), kind="stable")[:_NAMED]
        right.plot(strengths[own], found.effects[own], color=plots.GRAY, lw=0.5, alpha=0.35)
        lines = [right.plot(strengths[own], found.effects[own, place])[0] for place in largest]
        labels = [names[place][:32] for place in largest]
        right.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1))
        right.set(ylabel="coefficient times its column's deviation", title="The coefficients")
        for axes in (left, right):
            axes.axvline(strengths[best], color=plots.GRAY, ls="--", lw=1)
            plots.label_log_axis(axes, "x")
            axes.set(xlabel="penalty on the mean loss, from strong to weak")
        left.invert_xaxis()
    return plots.save_plot(figure, path)
