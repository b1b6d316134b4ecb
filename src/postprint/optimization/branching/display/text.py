"""Results as the command line shows them."""

import math
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from postprint.core.text import format_number, format_table
from ..algorithm.comparison import DEFAULT_RULE, LEAST_GAIN, Comparison
from ..algorithm.evaluation import SolveResult
from ..algorithm.formula import Formula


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


def describe_race(switches: Sequence[str], setups: int) -> str:
    """Return what the race among settings chose."""
    if not setups:
        return "No other settings were tried."
    return f"The fastest settings of {setups} setups: {', '.join(switches) or 'those given'}."


def describe_part(part: Mapping[str, Any]) -> str:
    """Return what one of a comparison's parts is, in a few words."""
    if "lean" in part["rule"].split():
        return {"settings": "lean settings alone", "both": "policy with lean"}.get(
            part["part"], part["rule"]
        )
    names = {"settings": "settings alone", "policy": "policy alone", "both": "policy and settings"}
    return names[part["part"]]


def describe_comparison(comparison: Comparison) -> str:
    """Return each rule's figures, the ratios, and the verdict."""
    solves, problems = len(comparison.runs) // len(comparison.rules), comparison.problems
    labels = {each["rule"]: describe_part(each) for each in comparison.parts}
    rules = format_table(
        ["rule", "finished", "CPU seconds", "nodes"],
        [
            [
                labels.get(each["rule"], each["rule"]),
                f"{each['finished']}/{solves}",
                float(f"{each['seconds']:.3g}"),
                round(each["nodes"]) if each["finished"] else None,
            ]
            for each in comparison.rules
        ],
    )
    ratios = [f"Time against SCIP's default ({DEFAULT_RULE}):"]
    ratios += [f"  {describe_part(each)}: {_ratio(each, problems)}" for each in comparison.parts]
    ratios += [
        f"Time of {labels.get(pair['policy'], pair['policy'])} against {pair['baseline']}: "
        f"{_ratio(pair, problems)}"
        for pair in comparison.pairs
        if pair["baseline"] != DEFAULT_RULE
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
    share = ", by SCIP's own rule"
    if result.backend:
        share = f", {result.rule_seconds:.3f} of them in the rule ({result.backend} backend)"
    return f"Status: {result.status}. {found}\n{nodes} in {result.seconds:.2f} CPU seconds{share}."


def _ratio(figures: Mapping[str, Any], problems: int) -> str:
    low, high = figures["interval"]
    spread = f"95% interval {low:.2f} to {high:.2f}" if high < math.inf else "no interval"
    return f"{figures['time_ratio']:.2f} ({spread}), faster on {figures['wins']} of {problems}."


def _reason(comparison: Comparison) -> str:
    (low, high), winner = comparison.interval, comparison.winner
    parts = {each["rule"]: each for each in comparison.parts}
    # The verdict is on the policy as it is saved, and `discover` is what saves it with settings.
    hints = [
        " The policy with lean is the fastest of all: `discover` saves such a pair."
        for name, each in parts.items()
        if name.endswith("+ lean") and each["interval"][1] < LEAST_GAIN
        if each["time_ratio"] <= min(other["time_ratio"] for other in parts.values())
    ]
    if comparison.verdict == "use_policy":
        what = "with its settings " if parts[winner]["part"] == "both" else ""
        if all(winner != pair["policy"] for pair in comparison.pairs):
            what = "alone, without the other settings, "
        reason = f"The policy {what}is faster than SCIP's default on problems like these."
    elif comparison.verdict == "use_settings" and winner not in parts:
        reason = f"SCIP's own rule {winner} wins: set branching/{winner}/priority = 999999."
    elif comparison.verdict == "use_settings" and winner == "lean":
        reason = "SCIP's own rule under lean settings is faster than the default: see `--save`."
    elif comparison.verdict == "use_settings":
        reason = "The settings are faster than SCIP's default, and the policy adds nothing."
    elif low > 1:
        reason = "SCIP's default (relpscost) is faster than the policy."
    elif high < LEAST_GAIN:
        reason = "The times favor the policy, but cannot be trusted: see the warnings."
    else:
        reason = "These problems do not show a gain of 5% or more over SCIP's default (relpscost)."
    return "".join([reason, *hints])
