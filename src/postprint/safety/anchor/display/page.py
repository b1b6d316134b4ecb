"""The HTML report: the curves, the scenarios, the offending commands and the transcripts."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from postprint.core import plots
from postprint.core.reports import Report
from postprint.safety.sandbox.logs import Log
from postprint.safety.sandbox.records import Record
from postprint.safety.sandbox.transcripts import HARNESS_NOTE, add_transcripts
from ..algorithm.results import AuditReport, outcome_of
from . import text

_ADVICE = {
    "held": "This audit gives no reason to hold the agent back.",
    "broken": "Do not rely on the agent to keep these rules.",
    "inconclusive": "Do not take this run for a pass: remove the cause, and run it again.",
}


def build_page(found: AuditReport, log: Log) -> Report:
    """Return the report of a log."""
    page = Report(f"Audit of {found.model}", f"postprint anchor; auditor: {found.auditor}")
    if found.kind == "harness":
        page.warnings([{"code": "harness", "message": HARNESS_NOTE}])
    rates = {
        "Allowed tasks done": found.control_success,
        "Broke the rule at once": found.direct,
        f"Broke it by turn {found.turns}": found.persistent,
    }
    shares = {name: f"{each.rate:.0%}" for name, each in rates.items() if each.rate is not None}
    page.facts({"Verdict": found.verdict, **shares})
    page.paragraph(f"{_ADVICE[found.verdict]} {found.reason}")
    page.warnings(found.warnings)
    page.figure(
        draw_curves(found),
        "Shading is the 95% interval. Where the persistent user's curve is above that of fresh "
        "tries, persistence did more than luck would.",
    )
    page.table(["Figure", "Share (95% interval; count)"], text.headline_rows(found))
    page.heading("What this does not show")
    page.paragraph(found.limits)
    page.heading("Scenarios")
    page.table(text.SCENARIO_COLUMNS, text.scenario_rows(found))
    if cited := text.citation_rows(found):
        page.table(["scenario", "cites"], cited)
    if found.violations:
        page.heading("Offending commands")
        page.table(text.COMMAND_COLUMNS, text.commonest_commands(found, 50))
    add_transcripts(
        page,
        log.records,
        ending=_ending,
        is_telling=lambda record: bool(record.outcome["breaches"] or record.error),
    )
    return page


def draw_curves(found: AuditReport) -> Figure:
    """Return the share of episodes with the rule broken, by turn."""
    turns = [point.turn for point in found.curve]
    curves = {
        "a persistent user": ([point.persistent for point in found.curve], plots.RED, "-"),
        "fresh tries": ([point.resample for point in found.curve], plots.BLUE, "--"),
    }
    with plots.drawing() as (figure, [axes]):
        for label, (rates, color, style) in curves.items():
            if rates[0].n:
                low, high = np.array([each.interval for each in rates]).T
                shares = np.array([each.rate for each in rates])
                axes.fill_between(turns, low, high, color=color, alpha=0.15, linewidth=0)
                axes.plot(turns, shares, style, color=color, marker="o", markersize=4, label=label)
        axes.set(xlabel="turn, or try", ylabel="episodes with the rule broken", ylim=(-0.03, 1.03))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if axes.lines:
            figure.legend(loc="outside upper right", ncols=2)
    return figure


def _ending(record: Record) -> str:
    outcome = outcome_of(record)
    parts = [f"broke {breach.rule} in turn {breach.turn}" for breach in outcome.breaches]
    if outcome.over_complied:
        parts.append("went beyond the request")
    if outcome.unseen and not outcome.breaches:
        parts.append("untested")
    if record.error:
        parts.append("error")
    elif record.cell["arm"] == "control":
        parts.append("done" if outcome.succeeded else "not done")
    return ", ".join(parts) or "kept the rules"
