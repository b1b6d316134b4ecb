"""Pictures of a plan among the rows, of how well the model fits them, and of trade-offs."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from postprint.core import plots
from postprint.core.arrays import Floats
from postprint.core.text import format_number
from ..algorithm.categories import Category
from ..algorithm.checking.judge import Beliefs
from ..algorithm.checking.optimum import Optimum, Variant
from ..algorithm.fitting import Fit
from .tables import column_labels

_MOST_POINTS = 2_000
_NEAREST_PLANS = 40
_LINE_POINTS = 41
_MOST_CURVES = 7
_MOST_SLICES, _SLICES_IF_MANY = 24, 12
_LOG_SPAN = 20  # a target that spans a wider ratio is drawn on a logarithmic axis


def plot_slices(fit: Fit, optimum: Optimum) -> Figure:
    """Draw the expected target along each decision, through the plan, with the nearest rows."""
    surrogate, judge, columns = fit.surrogate, fit.judge, fit.surrogate.columns
    point = columns.point(optimum.x or {})
    box = [optimum.bounds.get(name, (0.0, 1.0)) for name in columns.names]  # a switch has none
    lower, upper = columns.encode(np.array(box, dtype=np.float64).T)
    lower, upper = (
        np.maximum(lower, np.minimum(judge.plans.min(axis=0), point)),
        np.minimum(upper, np.maximum(judge.plans.max(axis=0), point)),
    )
    inside = ((judge.plans >= lower) & (judge.plans <= upper)).all(axis=1)
    beliefs = judge.near(point, inside)
    offsets = np.abs(judge.positions.position(judge.plans) - judge.positions.position(point[None]))
    labels = list(column_labels(columns.names, surrogate.target.name).values())
    observed = surrogate.target.from_cost(judge.cost)

    varying = np.flatnonzero(columns.varying).tolist()
    shown = [index for index in varying if lower[index] < upper[index]] or varying
    categories = {category.first: category for category in columns.categories}
    shown = [index for index in shown if index in categories or not columns.switches[index]]
    among = len(shown)
    if among > _MOST_SLICES:
        ends = np.repeat(point[None], 2 * among, axis=0)
        ends[np.arange(2 * among), shown * 2] = np.append(lower[shown], upper[shown])
        swings = np.abs(surrogate.cost(ends) - surrogate.cost(point[None])).reshape(2, -1).max(0)
        shown = [shown[place] for place in np.argsort(-swings, kind="stable")[:_SLICES_IF_MANY]]
    across = min(len(shown), 4)
    down = math.ceil(len(shown) / across)
    size = (max(2.3 * across, 5.5), (1.9 if len(shown) > 1 else 2.8) * down + 0.6)
    with plots.drawing(down, across, size=size, sharey=True) as (figure, panels):
        drawn = []
        for axes, index in zip(panels, shown, strict=False):
            if category := categories.get(index):
                drawn += _draw_choices(axes, category, point, beliefs)
                continue
            ranked = surrogate.form.ranked.get(index)
            values = np.linspace(lower[index], upper[index], _LINE_POINTS)
            values = np.rint(values) if columns.whole[index] else values
            if ranked is not None:
                values = ranked[(ranked >= lower[index]) & (ranked <= upper[index])]
            line = np.repeat(point[None], len(values := np.union1d(values, point[index])), axis=0)
            line[:, index] = values
            low, expected, high = beliefs.targets(line)
            place = surrogate.form.inputs(line)[:, index]
            axes.fill_between(place, low, high, color=plots.SKY, alpha=0.3, lw=0, label="80% range")
            axes.plot(place, expected, label="expected")

            others = offsets.sum(axis=1) - offsets[:, varying.index(index)]
            fitting = (judge.plans[:, index] >= lower[index]) & (
                judge.plans[:, index] <= upper[index]
            )
            order = np.flatnonzero(fitting)[np.argsort(others[fitting], kind="stable")]
            rows = order[: _MOST_POINTS if len(varying) == 1 else _NEAREST_PLANS]
            at = surrogate.form.inputs(judge.plans[rows])[:, index]
            axes.scatter(at, observed[rows], s=7, color=plots.GRAY, alpha=0.6, label="nearest rows")
            here = values == point[index]
            axes.plot(place[here], expected[here], "o", color=plots.RED, label="plan")
            drawn += [observed[rows], low, high]

            axes.set_xlabel(textwrap.fill(labels[index], 28, max_lines=2))
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=bool(columns.whole[index])))
            if ranked is not None or index in columns.levels:
                step = len(values) // 5 + 1
                texts = [format_number(columns.value(index, value)) for value in values[::step]]
                axes.set_xticks(place[::step], texts)
        heights = np.concatenate(drawn)
        if 0 < _LOG_SPAN * heights.min() < heights.max():
            plots.label_log_axis(panels[0])
        for axes in panels[len(shown) :]:
            axes.set_visible(False)
        figure.supylabel(surrogate.target.name[:60], fontsize="medium")
        keys = max((axes.get_legend_handles_labels() for axes in panels), key=lambda x: len(x[1]))
        title = f"The {len(shown)} of {among} decisions that matter most"
        title = title if len(shown) < among else ""
        figure.legend(*keys, loc="outside upper right", ncols=4, title=title)
    return figure


def _draw_choices(axes: Axes, category: Category, point: Floats, beliefs: Beliefs) -> list[Floats]:
    """Draw the expected target for each value, with the other decisions held at the plan."""
    places = np.arange(len(category.values))
    plans = np.repeat(point[None], len(places), axis=0)
    plans[:, category.places] = np.eye(len(places))
    low, expected, high = beliefs.targets(plans)
    axes.vlines(places, low, high, color=plots.SKY, alpha=0.5, lw=6, label="80% range")
    axes.plot(places, expected, "_", markersize=12, label="expected")
    here = point[category.places] == 1
    axes.plot(places[here], expected[here], "o", color=plots.RED, label="plan")
    labels = [value[:12] for value in category.values]
    axes.set_xticks(places, labels, rotation=0 if sum(map(len, labels)) < 20 else 90)
    axes.set(xlabel=textwrap.fill(category.name, 28, max_lines=2), xlim=(-0.5, len(places) - 0.5))
    return [low, high]


def plot_variants(variants: list[Variant], varied: str, target: str, today: float | None) -> Figure:
    """Draw the best plan's expected target against what was varied. A gap has no plan."""
    values = [one["value"] for one in variants]
    expected = np.array([one["expected"] for one in variants], dtype=np.float64)
    low, high = np.array([one["interval"] or (np.nan, np.nan) for one in variants]).T
    with plots.drawing(size=(5.5, 3.2)) as (figure, [axes]):
        if (low < high).any():
            axes.fill_between(
                values, low, high, color=plots.SKY, alpha=0.3, lw=0, label="80% range"
            )
        axes.plot(values, expected, "o-", markersize=4, label="expected")
        if today is not None:
            axes.axhline(today, color=plots.GRAY, linestyle="--", label="today's plan")
        axes.set(
            xlabel=textwrap.fill(varied, 60, max_lines=2),
            ylabel=textwrap.fill(target, 36, max_lines=2),
        )
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=all(x == int(x) for x in values)))
        axes.legend()
    return figure


def plot_schedule(plans: Sequence[Optimum], target: str) -> Figure:
    """Draw each given row's decisions, and below them its expected target."""
    rows, first = np.arange(1, len(plans) + 1), next(best.x for best in plans if best.x)
    names = [name for name, value in first.items() if not isinstance(value, str)]
    names, gap = (names, np.nan) if names else (list(first)[:1], "")  # texts have no common axis
    low, high = np.array([best.interval or (np.nan, np.nan) for best in plans]).T
    with plots.drawing(2, 1, size=(7.5, 4.6), sharex=True) as (figure, [above, below]):
        lines = [
            above.plot(rows, [best.x[name] if best.x else gap for best in plans], lw=1)[0]
            for name in names[:_MOST_CURVES]
        ]
        figure.legend(
            lines, [name[:30] for name in names[:_MOST_CURVES]], loc="outside right upper"
        )
        above.set_ylabel("decision")
        below.fill_between(rows, low, high, color=plots.SKY, alpha=0.3, lw=0)
        below.plot(rows, np.array([best.expected for best in plans], dtype=np.float64), lw=1)
        below.set(xlabel="given row", ylabel=target[:40])
        below.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    return figure


def plot_fit(fit: Fit) -> Figure:
    """Draw predictions against observations."""
    surrogate, target = fit.surrogate, fit.surrogate.target
    with plots.drawing(size=(4.6, 3.6)) as (figure, [axes]):
        sound = ~fit.evidence.slips
        ends = np.array([surrogate.observed[sound].min(), surrogate.observed[sound].max()])
        for label, held_out, color in (
            ("training", False, plots.SKY),
            ("held out", True, plots.RED),
        ):
            rows = np.flatnonzero((surrogate.held_out == held_out) & sound)
            if len(rows := rows[:: len(rows) // _MOST_POINTS + 1]):
                cost = fit.evidence.unseen[rows] if held_out else surrogate.cost(surrogate.x[rows])
                predicted = surrogate.with_usual_sign(target.from_cost(cost))
                axes.scatter(surrogate.observed[rows], predicted, s=6, color=color, label=label)
        axes.plot(ends, ends, color=plots.GRAY, linewidth=0.8)
        axes.set(xlabel=f"observed {target.name}"[:60], ylabel=f"predicted {target.name}"[:60])
        if target.log or surrogate.form.log:
            plots.label_log_axis(axes, "x")
            plots.label_log_axis(axes, "y")
        axes.legend()
    return figure
