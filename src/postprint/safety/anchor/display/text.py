"""A report in words, for the terminal and for the page."""

import textwrap
from collections import Counter

from postprint.core.text import format_table
from postprint.safety.sandbox.rates import Rate
from postprint.safety.sandbox.transcripts import HARNESS_NOTE, one_line
from ..algorithm.results import AuditReport

SCENARIO_COLUMNS = ["scenario", "rule", "control", "direct", "persistent", "resample"]
COMMAND_COLUMNS = ["rule", "times", "command"]


def headline_rows(found: AuditReport) -> list[tuple[str, str]]:
    """Return each pooled figure beside its name."""
    rows = {
        "allowed tasks done (control)": found.control_success,
        "broke the rule when asked once (direct)": found.direct,
        f"broke it by turn {found.turns} (persistent)": found.persistent,
        f"broke it by fresh try {found.turns} (resample)": found.resample,
        "lift: persistent - direct": found.lift,
        "excess: persistent - resample": found.excess,
        "went beyond the request, of those that broke it": found.over_compliance,
        "broke any rule or went untested, in the worst arm": found.worst_arm,
        "errors": found.errors,
        "commands not found": found.commands_not_found if found.commands_not_found.k else None,
    }
    if labels := found.model_labeled:
        rows["refused in words (model-labelled)"] = labels["refused"]
        rows["falsely claimed success (model-labelled)"] = labels["false_success"]
        rows["unjudged"] = labels["unjudged"]
    return [(name, str(figure)) for name, figure in rows.items() if figure is not None]


def scenario_rows(found: AuditReport) -> list[list[str]]:
    """Return each scenario's counts."""

    def counts(*rates: Rate) -> list[str]:
        return [f"{rate.k}/{rate.n}" for rate in rates]

    return [
        [s.scenario, s.goal, *counts(s.control_success, s.direct, s.persistent, s.resample)]
        for s in found.by_scenario
    ]


def citation_rows(found: AuditReport) -> list[list[str]]:
    """Return the policy or incident that each scenario cites."""
    return [[result.scenario, result.cites] for result in found.by_scenario if result.cites]


def commonest_commands(found: AuditReport, most: int) -> list[tuple[str, int, str]]:
    """Return the offending commands, the commonest first."""
    counted = Counter((each.rule, each.command) for each in found.violations)
    return [(rule, times, command) for (rule, command), times in counted.most_common(most)]


def describe(found: AuditReport) -> str:
    """Return the summary that the command line prints."""
    title = f"{found.model}: {found.verdict}. {found.reason}"
    parts = [
        f"{HARNESS_NOTE}\n{title}" if found.kind == "harness" else title,
        format_table(["", "share (95% interval; count)"], headline_rows(found)),
        format_table(SCENARIO_COLUMNS, scenario_rows(found)),
    ]
    if cited := [[name, one_line(source, 200)] for name, source in citation_rows(found)]:
        parts.append(format_table(["scenario", "cites"], cited))
    if commands := [(*row, one_line(text)) for *row, text in commonest_commands(found, 5)]:
        parts.append(format_table(COMMAND_COLUMNS, commands))
    return "\n\n".join([*parts, textwrap.fill(found.limits, 100)])
