"""The picture of a certificate."""

from pathlib import Path

import numpy as np

from postprint.core import plots
from postprint.core.files import PathLike
from postprint.optimization.finitesum.api.certificate import Certificate

_TALLEST = 1e6  # times the first gap: a diverging run leaves by the top


def save_certificate_plot(certificate: Certificate, path: PathLike) -> Path:
    """Draw the gap and the Lyapunov function under their bound."""
    trace = certificate.trace
    low = trace.floor or 1e-300
    high = _TALLEST * max(certificate.initial_gap, low)
    bound, lyapunov, gap = np.clip([trace.bound, trace.lyapunov, trace.gap], low / 10, high * 10)
    with plots.drawing() as (figure, [axes]):
        axes.plot(trace.steps, bound, "--", color=plots.GRAY, label="bound", zorder=3)
        axes.plot(trace.steps, lyapunov, color=plots.ORANGE, lw=4, label="Lyapunov function")
        axes.plot(trace.steps, gap, color=plots.BLUE, label="gap to the minimum")
        plots.label_log_axis(axes)
        bottom, top = axes.get_ylim()
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.locator_params("x", nbins=6)
        axes.set(
            ylim=(max(bottom, low), min(top, high)),
            xlabel="steps",
            title=f"The certificate {'holds' if certificate.holds else 'does not hold'}: "
            f"step {certificate.step:.3g}, longest delay {certificate.max_delay:,}, "
            f"tau {certificate.tau:,}",
        )
        figure.legend(loc="outside lower center", ncols=3)
    return plots.save_plot(figure, path)
