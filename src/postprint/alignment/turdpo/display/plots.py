"""Draw a pair's reasoning graphs, side by side."""

import textwrap
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from postprint.core import plots
from postprint.core.files import PathLike
from ..algorithm.graphs import PROMPT, ReasoningGraph

_MOST_STEPS = 40
_CAPTION = (
    "Arcs run from a step to those that it supports. "
    "Green is likely right, orange is in doubt, and red is likely wrong."
)


def plot_graphs(path: PathLike, prompt: str, graphs: Mapping[str, ReasoningGraph]) -> None:
    """Write a picture with one graph a column, headed by its name."""
    rows = min(max(len(graph.steps) for graph in graphs.values()), _MOST_STEPS) + 1
    size = 5.5 * len(graphs), 0.55 * rows + 0.8
    with plots.drawing(1, len(graphs), size=size) as (figure, all_axes):
        for axes, (name, graph) in zip(all_axes, graphs.items(), strict=True):
            cut = f" (the first {_MOST_STEPS} steps)" if len(graph.steps) > _MOST_STEPS else ""
            axes.set(title=name + cut, xlim=(-1, 4.5), ylim=(rows - 1.5, PROMPT - 0.5))
            axes.axis("off")
            _draw(axes, prompt, graph)
        figure.supxlabel(_CAPTION, color=plots.GRAY, fontsize="small")
        plots.save_plot(figure, path)


def _draw(axes: Axes, prompt: str, graph: ReasoningGraph) -> None:
    for source, target in graph.edges:
        if max(source, target) < _MOST_STEPS:
            bulge = -1.8 * (1 - 0.8 ** max(abs(target - source), 1))
            points = [(0, source), (bulge, (source + target) / 2), (0, target)]
            arc = Path(points, [Path.MOVETO, Path.CURVE3, Path.CURVE3])
            axes.add_patch(PathPatch(arc, fill=False, color=plots.GRAY))
            if source >= target:
                axes.annotate("back", (bulge / 2, (source + target) / 2), fontsize="x-small")
    _node(axes, PROMPT, prompt, [], plots.BLUE)
    unused = graph.unused()
    for index, step in enumerate(graph.steps[:_MOST_STEPS]):
        chance = step.probability
        color = plots.GREEN if chance > 2 / 3 else plots.ORANGE if chance > 1 / 3 else plots.RED
        notes = [*step.faults, "unused"] if index in unused else step.faults
        _node(axes, index, step.text, notes, color)


def _node(axes: Axes, row: int, text: str, notes: list[str], color: str) -> None:
    lines = textwrap.wrap(" ".join(text.split()), 72, max_lines=2 if notes else 3)
    if notes:
        lines.append(f"[{textwrap.shorten('; '.join(notes), 70)}]")
    axes.scatter([0], [row], s=110, color=color, zorder=3)
    axes.text(0.2, row, "\n".join(lines), va="center", fontsize="small", clip_on=True)
