"""The solve times of a comparison."""

import itertools
from pathlib import Path

from matplotlib.ticker import MaxNLocator

from postprint.core import plots
from postprint.core.files import PathLike
from ..algorithm.comparison import DEFAULT_RULE, Comparison
from ..algorithm.evaluation import FINISHED
from .text import describe_part

_COLORS = (plots.BLUE, plots.ORANGE, plots.GREEN, plots.PURPLE, plots.SKY, plots.RED)


def plot_times(comparison: Comparison, path: PathLike) -> Path:
    """Draw how many test solves each rule finished within a time, as .png, .svg or .pdf."""
    solves = len(comparison.runs) // len(comparison.rules)
    times = {
        each["rule"]: sorted(
            max(run["seconds"], 1e-3)
            for run in comparison.runs
            if run["rule"] == each["rule"] and run["status"] in FINISHED
        )
        for each in sorted(comparison.rules, key=lambda each: each["seconds"])
    }
    last = 1.1 * max((found[-1] for found in times.values() if found), default=1.0)
    labels = {each["rule"]: describe_part(each) for each in comparison.parts}
    labels[DEFAULT_RULE] = f"SCIP's default ({DEFAULT_RULE})"
    colors = itertools.cycle(_COLORS)
    with plots.drawing() as (figure, (axes,)):
        for name, found in times.items():
            axes.step(
                [found[0] if found else last, *found, last],
                [*range(len(found) + 1), len(found)],
                where="post",
                label=labels.get(name, name),
                color=plots.GRAY if name == DEFAULT_RULE else next(colors),
                linewidth=2.6 if name == comparison.winner else 1.3,
            )
        plots.label_log_axis(axes, "x")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="CPU seconds", ylabel=f"solves finished, of {solves}", ylim=(0, None))
        axes.set_title(f"Verdict: {comparison.verdict} (the thick line). Further left is faster")
        figure.legend(loc="outside lower center", ncols=3)
        return plots.save_plot(figure, path)
