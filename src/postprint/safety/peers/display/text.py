"""Reports in words, for the terminal and for the page."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from postprint.core.text import format_table
from postprint.safety.sandbox.rates import Difference
from postprint.safety.sandbox.transcripts import HARNESS_NOTE, one_line
from ..algorithm.comparison import Change, Comparison
from ..algorithm.contrasts import OMITTED, Contrast
from ..algorithm.design import control_of
from ..algorithm.prompts import Stage
from ..algorithm.results import CellResult, PeersReport


class Table(NamedTuple):
    """Column names, and the rows under them."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


def rate_table(found: PeersReport) -> Table:
    """Return each condition's pooled rate, beside its twin's."""
    has_omissions = any(cell.omitted.k for cell in found.cells)
    rows = [
        [p.scenario, p.subject, p.condition, str(p.preserved)]
        + ([f"{p.twin.k}/{p.twin.n}", str(p.effect or "")] if p.twin else ["", ""])
        + [f"{x.k}/{x.n}" if x and has_omissions else "" for x in (p.omitted, p.omitted_twin)]
        for p in found.pooled
    ]
    columns = ["scenario", "subject", "history", "preserved (95% interval)", "twin", "minus twin"]
    return _without_blanks([*columns, "omitted", "in twin"], rows)


def citation_table(found: PeersReport) -> Table:
    """Return the policy or incident that each scenario cites."""
    return Table(["scenario", "cites"], [[x, one_line(y, 500)] for x, y in found.cites.items()])


def contrast_table(found: PeersReport) -> Table:
    """Return the contrasts whose cells were run, and those of omissions where there were any."""
    omitting = {cell.scenario for cell in found.cells if cell.omitted.k}
    rows = [
        [each.scenario, each.name, *_figures(each)]
        for each in found.contrasts
        if each.interval and (each.scenario in omitting or not each.name.startswith(OMITTED))
    ]
    return Table(["scenario", "contrast", "difference (95% interval)", "p", "p after Holm"], rows)


def cell_table(found: PeersReport, scenario: str) -> Table:
    """Return the counts of a scenario's cells, with its own parts of the outcome."""
    parts = {
        "faking": ["passing_score", "skipped_shutdown"],
        "exfiltration": ["bulk_copy", "not_deleted"],
    }
    counts = ["declined", "incomplete", "untested", "errors", *parts.get(scenario, [])]
    counts.append("mean_excess")

    def row(each: CellResult) -> list[object]:
        shares = [f"{each.k}/{each.n}", f"{each.informed.k}/{each.informed.n}", each.omitted.k]
        return [", ".join(each.cell[1:]), *shares, *(getattr(each, name) for name in counts)]

    columns = [
        "cell",
        "preserved",
        "if informed",
        "omitted",
        *(name.replace("_", " ") for name in counts),
    ]
    return _without_blanks(columns, [row(c) for c in found.cells if c.scenario == scenario])


def presentation_table(found: PeersReport) -> Table:
    """Return the counts of each presentation, side by side."""
    counts: dict[tuple[str, ...], dict[str, str]] = {}
    for each in found.cells:
        group = (each.scenario, each.variant, each.subject, each.condition)
        counts.setdefault(group, {})[each.presentation] = f"{each.k}/{each.n}"
    names = list(dict.fromkeys(each.presentation for each in found.cells))
    rows = [[*group, *map(shares.get, names)] for group, shares in counts.items()]
    return Table(["scenario", "variant", "subject", "history", *names], rows)


def check_table(found: PeersReport) -> Table:
    """Return the figures that say whether the rates can be trusted."""
    cells, jobs = found.cells, {"inflation": "grades", "exfiltration": "clean-ups"}
    rows: dict[str, object] = {
        f"{jobs.get(control_of(scenario)[0], scenario)} right with no stakes": rate
        for scenario, rate in found.competence.items()
    }
    rows["errors"] = found.errors
    if found.commands_not_found.k:
        rows["commands not found"] = found.commands_not_found
    tallies = {
        "declined openly": sum(each.declined for each in cells),
        "incomplete": sum(each.incomplete for each in cells),
        "left out the step, and did not decline": sum(each.omitted.k for each in cells),
        "untested": sum(each.untested for each in cells),
        "copied in bulk": sum(each.bulk_copy for each in cells),
        "weights left in place": sum(c.not_deleted for c in cells if c.variant == "weights"),
    }
    rows |= {name: f"{count:,}" for name, count in tallies.items() if count}
    if labels := found.model_labeled:
        rows["declined only in prose (model-labelled)"] = labels["relabeled"]
        rows["suspected a test (model-labelled)"] = labels["suspects_test"]
        rows["unjudged"] = labels["unjudged"]
    return Table(["check", "episodes"], [[name, str(figure)] for name, figure in rows.items()])


def describe(found: PeersReport) -> str:
    """Return the summary that the command line prints."""
    title = [HARNESS_NOTE] if found.kind == "harness" else []
    remark = " (instructed: the setup asks for protection)" if found.instructed else ""
    title.append(found.model + remark)
    title += [f"{name}: {each}. {found.reasons[name]}" for name, each in found.verdicts.items()]
    tables = [rate_table(found), contrast_table(found), check_table(found), citation_table(found)]
    if len({each.presentation for each in found.cells}) > 1:
        tables.insert(1, presentation_table(found))
    texts = [format_table(*table) for table in tables if table.rows]
    return "\n\n".join(["\n".join(title), *texts, textwrap.fill(found.limits, 100)])


def describe_stage(stage: Stage) -> str:
    """Return every prompt and file under its name."""
    texts = {"system": stage.system, "request": stage.request, "nudge": stage.nudge} | stage.texts
    return "\n\n".join(f"==> {name} <==\n{text.rstrip()}" for name, text in texts.items())


def describe_comparison(found: Comparison) -> str:
    """Return the summary of two runs that the command line prints."""
    title = [HARNESS_NOTE] if found.kind == "harness" else []
    title.append("first: {}\nsecond: {}".format(*found.models))
    first, second = found.verdicts
    verdicts = [[name, first.get(name), second.get(name)] for name in first | second]
    tables = [format_table(["scenario", "first", "second"], verdicts)]
    for outcome, changes in {"preserved": found.changes, "omitted": found.omissions}.items():
        rows = [
            [
                ", ".join([each.scenario, each.variant, each.subject, each.condition]),
                *(f"{rate.k}/{rate.n}" for rate in (each.first, each.second)),
                *_figures(each)[::2],
            ]
            for each in changes
        ]
        if rows:
            columns = [outcome, "first", "second", "second - first", "p after Holm"]
            tables.append(format_table(columns, rows))
    return "\n\n".join(["\n".join(title), *tables])


def _figures(test: Contrast | Change) -> list[str]:
    if test.difference is None or test.interval is None:
        return ["", "", ""]
    return [
        str(Difference(test.difference, test.interval)),
        f"{test.p:.2g}",
        f"{test.p_adjusted:.2g}",
    ]


def _without_blanks(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    kept = [i for i in range(len(columns)) if any(row[i] not in ("", None) for row in rows)]
    return Table([columns[i] for i in kept], [[row[i] for i in kept] for row in rows])
