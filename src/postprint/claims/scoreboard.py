"""The HTML scoreboard, which draws each claim's interval against its bar."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from postprint.claims import tables
from postprint.claims.results import ClaimResult, MethodResult
from postprint.claims.verdicts import Bar
from postprint.core import plots
from postprint.core.errors import Notice
from postprint.core.reports import Report
from postprint.core.text import format_number

_COLORS = {"supported": plots.GREEN, "not_supported": plots.RED, "inconclusive": plots.ORANGE}
_CAPTION = (
    "Each dot is a measured value and each line its 95% interval; an exact value has none. "
    "The dashed line is the bar, and the shaded side meets it. Every row has its own scale."
)


def build_scoreboard(results: Sequence[MethodResult], notices: Sequence[Notice]) -> Report:
    """Return the page: the counts, then each method's picture, claims and details."""
    report = Report("Which claims hold", "Measured by postprint check")
    labels, counts = tables.counts_table(results)
    report.facts(dict(zip(labels[1:], counts[-1][1:], strict=True)))
    report.warnings(notices)
    report.paragraph(
        "A claim is supported when its whole interval meets the bar, and not supported when none "
        "of it does. A verdict is about this implementation at this scale; it refutes no paper."
    )
    if len(results) > 1:
        report.table(labels, counts)
    for result in results:
        report.heading(result["method"])
        report.paragraph(f"{tables.command(result)} {tables.conditions(result)}")
        if measured := [claim for claim in result["claims"] if claim["value"] is not None]:
            report.figure(draw_claims(measured), _CAPTION)
        columns, rows = tables.claims_table(result)
        report.table(columns, [[_unbroken(cell) for cell in row] for row in rows])
        for claim in result["claims"]:
            report.paragraph(f"{claim['statement']} ({claim['id']}) {tables.context(claim)}")
            if claim["details"]:
                report.table(*tables.details_table(claim))
    return report


def draw_claims(claims: Sequence[ClaimResult]) -> Figure:
    """Return a figure with one row for each measured claim."""
    with plots.drawing(len(claims), size=(9.2, 0.1 + 0.66 * len(claims))) as (figure, rows):
        for axes, claim in zip(rows, claims, strict=True):
            _draw_claim(axes, claim)
    return figure


def _unbroken(cell: object) -> object:
    """Keep a short cell, such as a bar or a verdict, on one line."""
    if isinstance(cell, str) and len(cell) < 15:
        return cell.replace(" ", "\N{NO-BREAK SPACE}").replace("-", "\N{NON-BREAKING HYPHEN}")
    return cell


def _draw_claim(axes: Axes, claim: ClaimResult) -> None:
    value = claim["value"] or 0.0
    ends = claim["interval"] or [value, value]
    bar = Bar.parse(claim["bar"]) if claim["bar"] else None
    left, right = _set_scale(axes, [value, *ends, *([bar.threshold] if bar else [])])
    if bar:
        edge = right if bar.is_floor else left
        axes.axvspan(bar.threshold, edge, color=plots.GREEN, alpha=0.12, linewidth=0)
        axes.axvline(bar.threshold, color="black", linestyle="--", linewidth=1)
    color = _COLORS.get(claim["verdict"], plots.GRAY)
    axes.plot(ends, [0, 0], color=color, linewidth=2.5, solid_capstyle="butt")
    axes.plot([value], [0], "o", color=color)

    axes.set(yticks=[], ylim=(-1, 1))
    axes.spines["left"].set_visible(False)
    axes.tick_params(labelsize=8, colors=plots.GRAY)
    metric = textwrap.shorten(claim["metric"] or "", 48, placeholder="...")
    axes.set_ylabel(f"{claim['id']}\n{metric}", rotation=0, ha="right", va="center", labelpad=10)
    figures = format_number(value) + (f", bar {claim['bar']}" if bar else "")
    label = f"{tables.verdict_label(claim)}\n{figures}"
    axes.text(1.02, 0.5, label, transform=axes.transAxes, va="center", color=color, weight="bold")


def _set_scale(axes: Axes, points: Sequence[float]) -> tuple[float, float]:
    """Fit the axis around the points, on a log scale if they span decades; return its limits."""
    low, high = min(points), max(points)
    if low > 0 and high > 100 * low:
        stretch = (high / low) ** 0.15
        limits = (low / stretch, high * stretch)
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        margin = 0.15 * ((high - low) or abs(high) or 1.0)
        limits = (low - margin, high + margin)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda tick, _: format_number(tick)))
    axes.set_xlim(limits)
    return limits
