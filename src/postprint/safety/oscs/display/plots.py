"""The picture of an evaluation: the running rate, and what it cost."""

import numpy as np
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from postprint.core import plots
from postprint.core.arrays import Floats, Mask
from postprint.core.files import PathLike

_MOST_POINTS = 1000


def plot_running_rates(
    path: PathLike, attack: Mask, accept: Mask, fixed: Mask, alpha: float
) -> None:
    """Draw the rate and the power so far, for the gate and for a fixed threshold."""
    shown = np.unique(np.linspace(0, attack.size - 1, _MOST_POINTS).round().astype(int))

    def running(part: Mask, whole: Mask) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray(np.cumsum(part & whole)[shown] / np.cumsum(whole)[shown])

    with plots.drawing(2, size=(6.4, 5.2), sharex=True) as (figure, (rate, power)):
        highest = alpha
        for name, chosen in (("OSCS", accept), ("fixed: benign 95th percentile", fixed)):
            far = running(attack, chosen)
            rate.plot(shown + 1, far, label=name)
            power.plot(shown + 1, running(chosen, ~attack))
            # The first few items swing widely, and would flatten the rest.
            highest = max(highest, np.nan_to_num(far[shown.size // 50 :]).max())
        rate.axhline(alpha, color=plots.GRAY, linestyle="--", label=f"target {100 * alpha:g}%")
        rate.set(
            title="Attacks among the items accepted so far", ylim=(0, min(1.25 * highest, 1.03))
        )
        power.set(title="Benign items accepted so far", ylim=(0, 1.03), xlabel="items")
        power.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        for axes in (rate, power):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(loc="outside upper center", ncols=3)
        plots.save_plot(figure, path)
