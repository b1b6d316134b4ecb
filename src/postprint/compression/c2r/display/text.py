"""An evaluation's figures in words."""

from collections.abc import Mapping
from typing import Any

from postprint.core.text import format_number, format_table


def describe(report: Mapping[str, Any]) -> str:
    """Return a row for each attack, and a column for the set and for each baseline."""
    compared = {report["method"] or "accuracy": report, **report["baselines"]}
    columns = [
        {"clean": each["clean"], **each["robust"], "worst case": each["worst_case"]}
        for each in compared.values()
    ]
    rows = [[name, *(_percent(column[name]) for column in columns)] for name in columns[0]]
    drops = [each["drop_rate"] for each in compared.values()]
    rows.append(["drop rate", *(None if drop is None else f"{drop:.1%}" for drop in drops)])
    how = "adversarially" if report["adversarial_training"] else "plainly"
    networks = "1 network" if report["seeds"] == 1 else f"{report['seeds']} networks"
    written = "".join(f"\nWrote {path}." for path in report["files"])
    return (
        f"Accuracy (95% interval) of {networks}, trained {how}, on {report['n_test']:,} test "
        f"images at eps {format_number(report['eps'] * 255)}/255.\n\n"
        f"{format_table(['', *compared], rows)}{written}"
    )


def _percent(accuracy: Mapping[str, Any]) -> str:
    low, high = accuracy["interval"]
    return f"{accuracy['value']:.1%} ({100 * low:.1f} to {100 * high:.1f})"
