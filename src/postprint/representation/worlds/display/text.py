"""Results as the commands print them, from the objects that `--json` prints."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from postprint.core.arrays import Floats
from postprint.core.text import format_table
from ..algorithm.adaptation import Row
from ..algorithm.evaluation import Score


def describe_training(found: Row, steps: int, entities: int) -> str:
    """Return each task's score beside that of the best constant answer."""
    scores: Mapping[str, Score] = found["tasks"]
    rows = [[name, x.metric, x.value, x.chance, x.unparseable] for name, x in scores.items()]
    return (
        f"{steps:,} steps on {entities:,} entities took {found['seconds']:.0f} CPU "
        "seconds. On sets of entities that training never drew:\n"
        f"{format_table(['task', 'metric', 'model', 'best constant', 'unparseable'], rows)}\n"
        f"A linear probe reads the positions from layer {found['layer']} with R² "
        f"{found['probe_r2']:.3f}."
    )


def describe_probe(layers: Sequence[Row]) -> str:
    """Return each layer's probe beside its controls."""
    keys = ["r2", "control_r2", "shuffled_r2"]
    rows = [
        [row["layer"], *(_rounded(row[key]) for key in keys), row["error"], round(row["rank"], 1)]
        for row in layers
    ]
    columns = ["layer", "R²", "untrained", "shuffled", "error", "rank"]
    return f"Positions decoded for held-out entities:\n{format_table(columns, rows)}"


def describe_matrices(matrices: Floats, names: Sequence[str], metric: str) -> str:
    """Return each layer's matrix."""
    numbers = [str(number + 1) for number in range(len(names))]
    return "\n\n".join(
        format_table(
            [f"{metric}, layer {layer}", *numbers],
            [
                [f"{x} {y}", *map(_rounded, z)]
                for x, y, z in zip(numbers, names, matrix, strict=True)
            ],
        )
        for layer, matrix in enumerate(matrices)
    )


def describe_convergence(found: Row) -> str:
    """Return the agreement of each group, and its gain over the first."""
    gains = {(row["layer"], row["tasks_per_model"]): _with_interval(row) for row in found["gains"]}
    rows = [
        [*key, _with_interval(row), gains.get(key), _rounded(row["same_tasks"])]
        for row in sorted(found["groups"], key=lambda row: row["layer"])
        for key in [(row["layer"], row["tasks_per_model"])]
    ]
    table = format_table(["layer", "tasks", "no task in common", "gain", "same tasks"], rows)
    return (
        f"Mean {found['metric']} among {len(found['models'])} models, with 95% intervals:\n{table}"
    )


def describe_adaptation(found: Row) -> str:
    """Return a row for each task and each pair, and the screen's verdict."""
    errors = {row["tasks"]: [row["value"], row["old"]] for row in found["integration_error"]}
    harms = {row["task"]: _with_interval(row) for row in found["task_interference"]}
    rows: list[list[Any]] = [["(before tuning)", None, None, *errors[()]]]
    for row in found["transfer"]:
        task = row["task"]
        rows.append([task, _with_interval(row), harms.get(task), *errors[task,]])
    for row in found["interference"]:
        rows.append(["+".join(row["tasks"]), None, _with_interval(row), *errors[row["tasks"]]])
    if found["control"]:
        rows.append(["(pretrained with them)", None, None, *found["control"].values()])
    columns = ["tuned on", "transfer", "interference", "error of new", "of old"]
    if found["divergent"]:
        verdict = f"Divergent: {', '.join(found['divergent'])}."
    elif any(math.isfinite(row["interval"][1]) for row in found["task_interference"]):
        verdict = "No task is shown to be divergent."
    else:
        verdict = "The screen for divergent tasks needs --pairs, two seeds and three learned tasks."
    if found["unparseable"]:
        verdict += f" Up to {found['unparseable']:.1%} of a task's answers could not be parsed."
    heading = "Improvement on the other tasks, with 95% intervals, and errors on the map:"
    return f"{heading}\n{format_table(columns, rows)}\n{verdict}"


def _rounded(value: float | None) -> float | None:
    return round(float(value), 3) if value is not None and math.isfinite(value) else None


def _with_interval(row: Row) -> str:
    low, high = row["interval"]
    if not math.isfinite(row["value"]):
        return "unknown"
    return f"{row['value']:.3f}" + (f" [{low:.3f}, {high:.3f}]" if math.isfinite(high) else "")
