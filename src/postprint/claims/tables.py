"""A check's results as text: for the terminal, and as Markdown for the docs."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from postprint.claims.results import ClaimResult, MethodResult
from postprint.claims.verdicts import Verdict
from postprint.core.text import format_cell, format_number, format_table, is_number

Table = tuple[list[str], list[list[object]]]

_WIDTH = 100


def terminal_summary(result: MethodResult) -> str:
    """Return a line of figures for each claim, above its statement and what it was measured on."""
    claims = result["claims"]
    header, *lines = format_table(
        ["claim", "verdict", "value", "95% interval", "bar"],
        [
            [each["id"], verdict_label(each), _value(each), _interval(each), each["bar"]]
            for each in claims
        ],
    ).splitlines()
    parts = [_wrap(f"{command(result)} {conditions(result)}"), "", header]
    for line, claim in zip(lines, claims, strict=True):
        statement = f"[{claim['kind']}] {claim['statement']}"
        parts += [line, *(_wrap(text, "    ") for text in (statement, context(claim)) if text), ""]
    counts = Counter(verdict_label(claim) for claim in claims)
    parts.append(", ".join(f"{count} {label}" for label, count in counts.most_common()) + ".")
    return "\n".join(parts)


def markdown_results(result: MethodResult) -> str:
    """Return one entry of a check's `results` as Markdown: its claims, then how each was found."""
    parts = [f"`{command(result)}` {_escape(conditions(result))}", _markdown(claims_table(result))]
    for claim in result["claims"]:
        parts.append(
            f"**{_escape(claim['statement'])}** (`{claim['id']}`) {_escape(context(claim))}"
        )
        if claim["details"]:
            parts.append(_markdown(details_table(claim)))
    return "\n\n".join(parts) + "\n"


def markdown_scoreboard(results: Sequence[MethodResult]) -> str:
    """Return a Markdown table of how many claims of each method got each verdict."""
    return _markdown(counts_table(results)) + "\n"


def claims_table(result: MethodResult) -> Table:
    """Return the columns and rows that show a method's claims. The paper's figure is `context`."""
    rows: list[list[object]] = [
        [
            claim["statement"],
            claim["kind"],
            claim["metric"],
            f"{_value(claim)} ({_interval(claim)})" if claim["interval"] else _value(claim),
            claim["bar"],
            verdict_label(claim),
        ]
        for claim in result["claims"]
    ]
    return ["Claim", "Kind", "Metric", "Measured (95% interval)", "Bar", "Verdict"], rows


def details_table(claim: ClaimResult) -> Table:
    """Return the columns and rows behind a claim's figure."""
    keys = list(dict.fromkeys(key for row in claim["details"] for key in row))
    # A seed is a name, and is shown without thousands marks.
    rows: list[list[object]] = [
        [str(row[key]) if key == "seed" and key in row else row.get(key) for key in keys]
        for row in claim["details"]
    ]
    return [key.replace("_", " ") for key in keys], rows


def counts_table(results: Sequence[MethodResult]) -> Table:
    """Return each method's count of each verdict, and their totals if there are several."""
    groups = {result["method"]: result["claims"] for result in results}
    if len(groups) != 1:
        groups["all"] = [claim for result in results for claim in result["claims"]]
    verdicts = get_args(Verdict)
    rows: list[list[object]] = [
        [name, *(sum(claim["verdict"] == verdict for claim in claims) for verdict in verdicts)]
        for name, claims in groups.items()
    ]
    return ["Method", *(verdict.replace("_", " ").capitalize() for verdict in verdicts)], rows


def command(result: MethodResult) -> str:
    """Return the command that repeats a check."""
    return f"postprint check {result['method']} --preset {result['preset']} --seed {result['seed']}"


def conditions(result: MethodResult) -> str:
    """Return the rest of a sentence that starts with the command: how long, and where."""
    return f"took {result['seconds']:,.0f} s on {result['environment']['cpu']}."


def context(claim: ClaimResult) -> str:
    """Return what a reader needs beside a claim's figure, in sentences."""
    facts = {
        "Metric": claim["metric"],
        "Baseline": claim["baseline"],
        "Setting": claim["setting"],
        "Samples": claim["n"] if claim["interval"] else None,
        "Paper": claim["paper"],
        "Reason": " ".join((claim["reason"] or "").split()),
    }
    return " ".join(
        f"{label}: {format_cell(fact).rstrip('.')}." for label, fact in facts.items() if fact
    )


def verdict_label(claim: ClaimResult) -> str:
    """Return the verdict in plain words."""
    return "crashed" if claim["crashed"] else claim["verdict"].replace("_", " ")


def _value(claim: ClaimResult) -> str:
    return format_cell(claim["value"])


def _interval(claim: ClaimResult) -> str:
    return " to ".join(format_number(end) for end in claim["interval"] or ())


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def _markdown(table: Table) -> str:
    columns, rows = table
    numeric = [any(is_number(row[index]) for row in rows) for index in range(len(columns))]
    rule = ["--:" if right else "---" for right in numeric]
    return "\n".join([_markdown_row(columns), _markdown_row(rule), *map(_markdown_row, rows)])


def _markdown_row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(_escape(format_cell(cell)) for cell in cells)} |"


def _escape(text: str) -> str:
    """Keep text from being read as Markdown or HTML, and on one line."""
    text = re.sub(r"[\\`*|\[\]]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"<(?=[A-Za-z/!?])", "&lt;", text)
