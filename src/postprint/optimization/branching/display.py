"""Results as the command line shows them."""

import math
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from postprint.core.text import format_number, format_table
from .algorithm.comparison import Comparison
from .algorithm.evaluation import SolveResult
from .algorithm.formula import Formula


def describe_policy(policy: Formula) -> str:
    """Return the program, and who wrote it."""
    # A model's comment can hold anything, such as a terminal's code for hiding the next lines.
    text = "".join(each if each.isprintable() or each == "\n" else " " for each in policy.text)
    return f"{textwrap.indent(text, '    ')}\n\n{describe_origin(policy.origin)}"


def describe_origin(origin: str) -> str:
    """Say whether a language model wrote a program."""
    if origin.startswith("llm:"):
        return f"A language model wrote this program: {origin.removeprefix('llm:')}."
    return {
        "mutation": "This program was found by mutation: no language model was used to write it.",
        "builtin": "This program is built in: no language model proposed it for your problems.",
        "user": "This program is your own: postprint used no language model to write it.",
    }[origin]


def describe_search(history: Sequence[Mapping[str, Any]], solves: int, seconds: float) -> str:
    """Return what became of each proposer's programs."""
    lines = [f"The search took {solves:,} solves and {seconds:,.0f} CPU seconds."]
    for proposer in dict.fromkeys(row["origin"] for row in history):
        outcomes = Counter(row["outcome"] for row in history if row["origin"] == proposer)
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        lines.append(f"Proposals by {proposer}: {counts}.")
    return "\n".join(lines)


def describe_comparison(comparison: Comparison) -> str:
    """Return each rule's figures, the ratios, and the verdict."""
    solves, problems = len(comparison.runs) // len(comparison.rules), comparison.problems
    rules = format_table(
        ["rule", "finished", "CPU seconds", "nodes"],
        [
            [
                each["rule"],
                f"{each['finished']}/{solves}",
                float(f"{each['seconds']:.3g}"),
                round(each["nodes"]) if each["finished"] else None,
            ]
            for each in comparison.rules
        ],
    )
    ratios = [
        f"Time against {pair['baseline']}: {_ratio(pair['time_ratio'], pair['interval'])}, faster "
        f"on {pair['wins']} of {problems}."
        for pair in comparison.pairs
    ]
    title = f"Geometric means over {problems} {'problem' if problems == 1 else 'problems'}:"
    verdict = f"Verdict: {comparison.verdict}. {_reason(comparison)}"
    return "\n".join([title, rules, "", *ratios, verdict])


def describe_solve(result: SolveResult) -> str:
    """Return the status, the best solution's value, and what the solve took."""
    if result.seconds is None:
        return f"Status: {result.status} ({result.error})."
    found = "No solution."
    if result.objective is not None:
        gap = f"{result.gap:.2%}" if result.gap != math.inf else "unknown"
        found = f"Objective {format_number(result.objective, digits=10)}, gap {gap}."
    nodes = "1 node" if result.nodes == 1 else f"{result.nodes:,} nodes"
    return (
        f"Status: {result.status}. {found}\n{nodes} in "
        f"{result.seconds:.2f} CPU seconds, {result.rule_seconds:.3f} of them in the rule "
        f"({result.backend} backend)."
    )


def _ratio(value: float, interval: tuple[float, float]) -> str:
    low, high = interval
    spread = f"95% interval {low:.2f} to {high:.2f}" if high < math.inf else "no interval"
    return f"{value:.2f} ({spread})"


def _reason(comparison: Comparison) -> str:
    low, high = comparison.interval
    if comparison.verdict == "use_policy":
        return "The policy is faster than SCIP's default (relpscost) on problems like these."
    if low > 1:
        return "SCIP's default (relpscost) is faster than the policy."
    if high < 1:
        return "The times favor the policy, but cannot be trusted: see the warnings."
    return "These problems do not show that the policy is faster than SCIP's default (relpscost)."
