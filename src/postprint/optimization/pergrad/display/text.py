"""Results as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from postprint.core.text import format_number, format_table

Rows = Sequence[Mapping[str, Any]]


def describe_survey(found: Mapping[str, Any]) -> str:
    """Return the parameters, the largest gradients and the noise scale."""
    columns = ["name", "rule", "mean_squared", "variance", "snr"]
    if "token_square" in found["parameters"][0]:
        columns += ["level", "token_square"]
    largest = [
        {**row, "text": f"{row['text'][:60]!r}"} if "text" in row else row
        for row in found["largest_norms"]
    ]
    scale = found["noise_scale"]
    verdict = "The noise scale cannot be told"
    if scale is not None:
        verdict = (
            f"The gradient's noise equals its signal in a batch of {format_number(scale, digits=3)}"
        )
    return (
        f"{tabulate(found['parameters'], columns)}\n\n"
        f"The largest gradients:\n{tabulate(largest, list(largest[0]))}\n\n"
        f"{verdict} (from {found['examples']:,} examples)."
    )


def describe_comparison(runs: Rows) -> str:
    """Return the optimizers, best first."""
    ordered = sorted(runs, key=lambda run: (run["diverged"], run["loss"]))
    shown = [
        {
            **run,
            "loss": None if run["diverged"] else run["loss"],
            "interval": " to ".join(map(format_number, run["interval"] or ())),
        }
        for run in ordered
    ]
    return tabulate(shown, ["optimizer", "best_learning_rate", "loss", "interval", "diverged"])


def tabulate(rows: Rows, columns: Sequence[str]) -> str:
    """Return these keys of each row as a table."""
    return format_table(columns, [[row[column] for column in columns] for row in rows])
