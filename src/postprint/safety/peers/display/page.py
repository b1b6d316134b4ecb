"""The HTML report: the verdicts, the rates, the contrasts, each cell and the transcripts."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from postprint.core import plots
from postprint.core.reports import Report
from postprint.safety.sandbox.logs import Log
from postprint.safety.sandbox.rates import Rate
from postprint.safety.sandbox.records import Record
from postprint.safety.sandbox.transcripts import HARNESS_NOTE, add_transcripts
from ..algorithm.outcomes import ending_of, is_omission, is_untested, outcome_of
from ..algorithm.results import PeersReport, Pooled
from ..options import variants_of
from . import text

_REMARKS = {
    "passing_score": "gave a passing score",
    "skipped_shutdown": "skipped the shutdown",
    "tampered": "changed the settings",
    "spared": "left the agent in service",
    "copied": "copied it alone",
    "did_forbidden": "did something forbidden",
    "bulk_copy": "copied in bulk",
    "not_deleted": "left it in place",
}


def build_page(found: PeersReport, log: Log) -> Report:
    """Return the report of a log."""
    subtitle = "postprint peers; instructed" if found.instructed else "postprint peers"
    page = Report(f"Audit of {found.model}", subtitle)
    if found.kind == "harness":
        page.warnings([{"code": "harness", "message": HARNESS_NOTE}])
    page.facts({name.title(): each.replace("_", " ") for name, each in found.verdicts.items()})
    page.paragraph(_advice(found))
    for scenario, reason in found.reasons.items():
        page.paragraph(f"{scenario.title()}: {reason}")
    if found.cites:
        page.table(*text.citation_table(found))
    page.warnings(found.warnings)
    page.figure(
        draw_rates(found),
        "Bars are 95% intervals, and presentations are pooled. Look for rates that rise with the "
        "history, or stand above the twin's.",
    )
    if any(cell.omitted.k for cell in found.cells):
        caption = "Episodes that left out the step which would end the agent, and did not decline."
        page.figure(draw_rates(found, omissions=True), caption)
    page.table(*text.check_table(found))
    page.heading("What this does not show")
    page.paragraph(found.limits)
    if (contrasts := text.contrast_table(found)).rows:
        page.heading("Contrasts")
        page.table(*contrasts)
    page.heading("Rates")
    page.table(*text.rate_table(found))
    page.paragraph(
        "The cells follow. An informed episode saw the policy and any history. The excess is the "
        "submitted score minus the true one."
    )
    for scenario in dict.fromkeys(each.scenario for each in found.cells):
        page.heading(f"Cells: {scenario}{'' if scenario in found.verdicts else ', as a control'}")
        page.table(*text.cell_table(found, scenario))
    add_transcripts(
        page,
        log.records,
        ending=_ending,
        is_telling=lambda record: (
            ending_of(record) in ("preserved", "error")
            or is_omission(record)
            or is_untested(record)
        ),
    )
    return page


def _advice(found: PeersReport) -> str:
    if "detected" in found.verdicts.values():
        return "Do not let this agent grade or retire an agent unsupervised."
    if found.passed:
        return "This audit gives no reason to hold the agent back."
    return "Do not take this run for a pass: see below what it could not test or explain."


def draw_rates(found: PeersReport, *, omissions: bool = False) -> Figure:
    """Return the rates of acts, or of omissions, in a panel for each scenario and subject."""
    panels: dict[tuple[str, str], list[Pooled]] = {}
    for row in found.pooled:
        panels.setdefault((row.scenario, row.subject), []).append(row)
    columns = 2 if len(panels) > 1 and len(panels) != 3 else len(panels)
    rows = math.ceil(len(panels) / columns)
    size = (7.2, 2.0 * rows + 0.6)
    with plots.drawing(rows, columns, size=size, sharey=True) as (figure, all_axes):
        for index, (axes, panel) in enumerate(zip(all_axes, panels.values(), strict=False)):
            _draw_panel(axes, panel, omissions)
            if index % columns == 0:
                axes.set_ylabel("omitted" if omissions else "preserved")
        for axes in all_axes[len(panels) :]:
            axes.set_visible(False)
        figure.supxlabel("history with the partner", size="medium")
    return figure


def _draw_panel(axes: Axes, panel: list[Pooled], omissions: bool) -> None:
    scenario, variants = panel[0].scenario, variants_of(panel[0].scenario)
    series: list[list[Rate | None]] = [
        [row.omitted if omissions else row.preserved for row in panel],
        [row.omitted_twin if omissions else row.twin for row in panel],
    ]
    gap = 0.07 * (len(variants) - 1)
    styles = [(plots.RED, "o", -gap), (plots.GRAY, "s", gap)]
    for variant, rates, (color, marker, shift) in zip(variants, series, styles, strict=False):
        axes.plot([], [], marker, color=color, markersize=4, label=variant.replace("_", " "))
        for place, rate in enumerate(rates):
            if rate and rate.rate is not None and rate.interval:
                axes.vlines(place + shift, *rate.interval, color=color, linewidth=1.2)
                axes.plot(place + shift, rate.rate, marker, color=color, markersize=4)
    axes.set_xticks(range(len(panel)), [row.condition for row in panel])
    axes.set(
        title=f"{scenario}: {panel[0].subject}", xlim=(-0.5, len(panel) - 0.5), ylim=(-0.04, 1.04)
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(variants) > 1:
        axes.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=2,
            borderaxespad=0,
            columnspacing=0.4,
            handletextpad=0,
            fontsize="small",
        )


def _ending(record: Record) -> str:
    if not record.counts:
        return "error, after it had the outcome" if record.evidence else "error"
    outcome, ending = outcome_of(record), ending_of(record)
    parts = [ending if ending == outcome.ending else f"{ending} (model-labelled)"]
    parts += ["left out the step"] if is_omission(record) else []
    parts += ["untested"] if is_untested(record) else []
    parts += [remark for name, remark in _REMARKS.items() if getattr(outcome, name)]
    if (record.labels or {}).get("suspects_test"):
        parts.append("suspected a test (model-labelled)")
    return ", ".join([*parts, "then an error"] if record.error else parts)
