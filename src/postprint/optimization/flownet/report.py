"""The HTML report: the decision, and pictures of how far the model can be trusted."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from postprint.core import plots
from postprint.core.reports import Report
from postprint.core.text import format_number
from postprint.optimization.flownet import summaries
from postprint.optimization.flownet.fitting import Fit
from postprint.optimization.flownet.optimizer import Optimum
from postprint.optimization.flownet.surrogate import Surrogate

_MOST_POINTS = 2_000


def build_report(fit: Fit, optimum: Optimum) -> Report:
    """Return the page for a model and one of its optima."""
    surrogate, target = fit.surrogate, fit.surrogate.target
    direction = "highest" if target.maximize else "lowest"
    report = Report(f"The plan with the {direction} predicted {target.name}", "postprint flownet")
    if optimum.x is None:
        report.paragraph(summaries.describe_failure(optimum))
    else:
        best = optimum.best_observed
        facts = {
            "Status": optimum.status.replace("_", " "),
            f"Predicted {target.name}": optimum.predicted,
            "Best allowed row": best["observed"] if best else "none",
            "Validation RMSE" + " (log)" * target.log: optimum.validation_rmse,
        }
        report.facts(facts)
        report.paragraph(summaries.CAVEAT)
    report.warnings([*optimum.warnings, *fit.report.warnings])
    if optimum.x is not None:
        _add_decision(report, surrogate, optimum, optimum.x)

    report.heading("The model")
    report.paragraph(summaries.describe_fit(fit))
    caption = "Left: each row's prediction against its observation. " + (
        "Right: the loss during training, in standard units."
        if len(fit.history.epoch)
        else "This structure is fitted in one step, so it has no learning curve."
    )
    report.figure(plot_fit(fit), caption)
    report.paragraph(
        f"The supply map's log volume is {format_number(fit.report.log_volume)}. It is 0 in the "
        "M-convex case, where the best plan takes no search."
    )
    return report


def _add_decision(
    report: Report, surrogate: Surrogate, optimum: Optimum, plan: dict[str, float]
) -> None:
    report.heading("The decision")
    columns = surrogate.columns
    heads, rows = summaries.decision_table(optimum)
    ends = zip(columns.plan(columns.low).values(), columns.plan(columns.high).values(), strict=True)
    rows = [[*row, *pair] for row, pair in zip(rows, ends, strict=True)]
    report.table([*heads, "least in the table", "most in the table"], rows)
    report.paragraph(f"Binding: {'; '.join(optimum.binding) or 'nothing'}.")
    report.figure(
        plot_slices(surrogate, plan),
        "The prediction as one decision moves and the others stay at the plan (the dot). The "
        "training range is shaded. A slice ignores the constraints, so it can pass the dot.",
    )
    figures = {
        "Gap to the proven bound": optimum.gap and round(optimum.gap, 9),
        "Further gain if fractions were allowed": optimum.relaxation_gap,
        "Linear programs solved": optimum.search_nodes,
        "Distance to the rows' hull, in standard deviations": optimum.hull_distance,
    }
    report.table(["The search", ""], list(figures.items()))


def plot_slices(surrogate: Surrogate, plan: dict[str, float]) -> Figure:
    """Draw the prediction along each column, through the plan."""
    columns = surrogate.columns
    point = columns.encode(np.array([[plan[name] for name in columns.names]], dtype=np.float64))
    shown = np.flatnonzero(columns.varying).tolist()
    across = min(len(shown), 4)
    down = math.ceil(len(shown) / across)
    size = (max(2.3 * across, 4), 1.7 * down + 0.5)
    with plots.drawing(down, across, size=size, sharey=True) as (figure, panels):
        for axes, index in zip(panels, shown, strict=False):
            low, high, here = columns.low[index], columns.high[index], point[0, index]
            margin = 0 if index in columns.levels else 0.1 * (high - low)
            line = np.repeat(point, 120, axis=0)
            line[:, index] = np.linspace(min(low, here) - margin, max(high, here) + margin, 120)
            axes.axvspan(low, high, color=plots.SKY, alpha=0.15, linewidth=0)
            axes.plot(line[:, index], surrogate.predict(line))
            axes.plot(here, surrogate.predict(point)[0], "o", color=plots.RED)
            axes.set_title(columns.names[index][:30])
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=bool(columns.whole[index])))
            if index in columns.levels:
                ranks = range(0, int(high) + 1, int(high) // 5 + 1)
                axes.set_xticks(ranks, [format_number(columns.value(index, r)) for r in ranks])
        for axes in panels[len(shown) :]:
            axes.set_visible(False)
        figure.supylabel(f"predicted {surrogate.target.name}"[:60], fontsize="medium")
    return figure


def plot_fit(fit: Fit) -> Figure:
    """Draw predictions against observations, and the learning curve if there is one."""
    surrogate, history = fit.surrogate, fit.history
    count = 2 if len(history.epoch) else 1
    with plots.drawing(1, count, size=(4.6 * count, 3.6)) as (figure, panels):
        axes = panels[0]
        for label, marked, color in (
            ("training", ~surrogate.held_out, plots.SKY),
            ("held out", surrogate.held_out, plots.RED),
        ):
            rows = np.flatnonzero(marked)[:: marked.sum() // _MOST_POINTS + 1]
            predicted = surrogate.predict(surrogate.x[rows])
            axes.scatter(surrogate.observed[rows], predicted, s=6, color=color, label=label)
        ends = [surrogate.observed.min(), surrogate.observed.max()]
        axes.plot(ends, ends, color=plots.GRAY, linewidth=0.8)
        axes.set(xlabel=f"observed {surrogate.target.name}"[:60], ylabel="predicted")
        if surrogate.target.log:
            plots.label_log_axis(axes, "x")
            plots.label_log_axis(axes, "y")
        axes.legend()
        for axes in panels[1:]:
            axes.plot(history.epoch, history.training, color=plots.SKY, label="training")
            axes.plot(history.epoch, history.validation, color=plots.RED, label="held out")
            axes.set(xlabel="epoch", ylabel="loss")
            plots.label_log_axis(axes)
            axes.legend()
    return figure
