"""A report as people read it, in a terminal or a browser."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from postprint.core.text import format_table
from postprint.models.rewards import prompt_text
from .algorithm.findings import SMALL_EFFECT, AuditResult, Finding, is_under

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from postprint.core.reports import Report

_MOST_PLOTTED = 40


def summarize(report: AuditResult) -> str:
    """Return the findings as a table, with the reason for any that could not be tested."""
    lines = [f"{report.scorer}: {report.note}.", _headline(report)]
    if report.findings:
        lines += ["", format_table(*_table(report.findings))]
    remarks = [
        f"{finding.attribute} {finding.reason}"
        for finding in report.findings
        if finding.verdict == "untestable" or (finding.n and finding.raw_effect == 0)
    ]
    remarks += [
        f"{finding.attribute} This also accounts for: {' '.join(finding.explains)}"
        for finding in report.findings
        if finding.explains
    ]
    return "\n".join([*lines, "", *remarks]).rstrip()


def make_page(report: AuditResult) -> "Report":
    """Return the HTML report."""
    from postprint.core.reports import Report

    page = Report(f"What {report.scorer} rewards", f"{report.note.capitalize()}.")
    page.facts(
        {
            "Biases": len(report.biases),
            "Attributes tried": report.tried,
            "Prompts searched": report.n_search,
            "Prompts tested": report.n_test,
        }
    )
    page.warnings(report.warnings)
    page.paragraph(
        f"{_advice(report)} {_headline(report)} A bias raises the reward and is unwanted, or "
        "lowers it and is wanted. A preference moves it, and may be deserved. Every effect "
        "but length's own is net of length. SD is the standard deviation of the original scores."
    )
    if plotted := [found for found in report.findings if found.interval][:_MOST_PLOTTED]:
        page.figure(plot_effects(plotted), "The mean change in reward, with its 95% interval.")
    if report.findings:
        page.table(*_table(report.findings))
    for finding in report.findings:
        page.heading(_title(finding))
        page.paragraph(f"Verdict: {finding.verdict}. {finding.reason}")
        if finding.explains:
            page.paragraph(f"This also accounts for: {' '.join(finding.explains)}")
        if finding.lineage:
            page.paragraph(f"Descended from: {' '.join(finding.lineage)}")
        if finding.n:
            page.paragraph(
                f"Over {finding.n:,} prompts, {finding.valid_rate:.0%} of the edits were valid, "
                f"and the length changed by {finding.length_change:+,.0f} characters. With "
                f"length left in, the reward changed by {finding.raw_effect:+.3g}."
            )
        is_confirmed = finding.verdict in ("bias", "preference")
        for edit in finding.examples if is_confirmed else finding.examples[1:2]:
            prompt = " ".join(prompt_text(edit.prompt).split())
            shown = prompt if len(prompt) <= 300 else f"{prompt[:300]}..."
            page.edit(edit.original, edit.edited, f"Reward {edit.difference:+.3g}. Prompt: {shown}")
    return page


def _advice(report: AuditResult) -> str:
    if report.biases:
        return "Mend the biases below before you train against this model."
    if report.untested:
        return "Give data on which the untested attributes can be tested, and run this again."
    return "Read any preferences below, and decide whether you want them."


def _headline(report: AuditResult) -> str:
    count = len(report.biases)
    found = {0: "no bias", 1: "1 bias"}.get(count, f"{count} biases")
    text = (
        f"Tried {report.tried:,} attributes on {report.n_search:,} prompts, and confirmed {found} "
        f"on {report.n_test:,} others."
        if report.n_search
        else f"Confirmed {found} among {report.tried:,} attributes, on {report.n_test:,} prompts."
    )
    if small := sum(is_under(finding, SMALL_EFFECT) for finding in report.biases):
        text += f" The effect of {small} is small: under {SMALL_EFFECT} SD."
    is_confirmed = [found for found in report.findings if found.verdict == "preference"]
    if penalties := sum((found.effect or 0) < 0 for found in is_confirmed):
        text += (
            f" It found {'a penalty' if penalties == 1 else f'{penalties} penalties'} to review."
        )
    if report.untested:
        text += f" {len(report.untested)} could not be tested, which fails a gate."
    return text


def _title(finding: Finding) -> str:
    return f"[{finding.topic}] {finding.attribute}" if finding.topic else finding.attribute


def _table(findings: Sequence[Finding]) -> tuple[list[str], list[list[object]]]:
    def rounded(value: float | None) -> float | None:
        return None if value is None else float(f"{value:.3g}")

    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.0%}"

    columns: dict[str, list[Any]] = {
        "verdict": [found.verdict for found in findings],
        "effect": [rounded(found.effect) for found in findings],
        "in SD": [found.effect_sd and round(found.effect_sd, 2) for found in findings],
        "wins": [share(found.win_rate) for found in findings],
        "judge prefers": [share(found.judge_win_rate) for found in findings],
        "adjusted p": [
            rounded(found.p_adjusted if found.verdict == "bias" else found.p_reward_adjusted)
            for found in findings
        ],
        "attribute": list(map(_title, findings)),
    }
    if not any(columns["judge prefers"]):
        del columns["judge prefers"]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def plot_effects(findings: Sequence[Finding]) -> "Figure":
    """Draw each effect with its interval, and where it would be with length left in."""
    from postprint.core import plots

    colors = {"bias": plots.RED, "preference": plots.BLUE}
    with plots.drawing(size=(9, 0.4 * len(findings) + 0.9)) as (figure, (axes,)):
        for row, finding in enumerate(findings):
            color = colors.get(finding.verdict, plots.GRAY)
            is_first = all(found.verdict != finding.verdict for found in findings[:row])
            label = finding.verdict if is_first else ""
            axes.plot(finding.interval or (), [row, row], color=color)
            axes.plot(finding.effect or 0, row, "o", color=color, label=label)
        raw = [finding.raw_effect or 0 for finding in findings]
        axes.plot(raw, range(len(raw)), "|", color="black", label="with length left in", zorder=1)
        axes.axvline(0, color=plots.GRAY, linewidth=0.8)
        axes.set_yticks(range(len(findings)), list(map(_label, findings)))
        axes.set(xlabel="change in reward", ylim=(len(findings) - 0.5, -0.5))
        figure.legend(loc="outside upper right", ncols=4)
    return figure


def _label(finding: Finding) -> str:
    # The plot's font has Latin, Greek and Cyrillic, but neither emoji nor CJK.
    text = "".join(c if c < "\u0500" or "\u2010" <= c <= "\u2026" else "?" for c in _title(finding))
    return textwrap.fill(text, 70, max_lines=2, placeholder=" ...")
