"""The picture of an evaluation: the rate over time, and what it cost."""

import numpy as np
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from postprint.core import plots
from postprint.core.arrays import Floats, Mask
from postprint.core.files import PathLike

_MOST_POINTS = 1000
_SHORTEST_SPAN = 500


def plot_running_rates(
    path: PathLike, attack: Mask, accept: Mask, fixed: Mask, alpha: float
) -> None:
    """Draw the rate and the power, for the gate and for a fixed threshold.

    Each point is of recent items, since a total so far would hide a burst.
    """
    span = max(_SHORTEST_SPAN, int(float(f"{attack.size / 20:.1g}")))
    shown = np.unique(np.linspace(0, attack.size - 1, _MOST_POINTS).round().astype(int))

    def recent(mask: Mask) -> Floats:
        totals = np.r_[0, np.cumsum(mask)]
        return np.asarray(totals[shown + 1] - totals[np.maximum(shown + 1 - span, 0)])

    def running(part: Mask, whole: Mask) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray(recent(part & whole) / recent(whole))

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
            title=f"Attacks among accepted items, over the last {span:,}",
            ylim=(0, min(1.25 * highest, 1.03)),
        )
        power.set(title="Benign items accepted", ylim=(0, 1.03), xlabel="items")
        power.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        for axes in (rate, power):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(loc="outside upper center", ncols=3)
        plots.save_plot(figure, path)
