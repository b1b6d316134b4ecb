"""Results as people read them in a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from postprint.core.text import format_number, format_table
from ..algorithm.granger import LEVEL, Precedence
from ..algorithm.summary import label

_MOST_ROWS = 24
_VERDICTS = {
    "alignment_leads": "Alignment leads performance",
    "performance_leads": "Performance leads alignment",
    "both": "Each curve helps to predict the other",
    "neither": "Neither curve was found to lead",
}


def describe_data(sizes: Mapping[str, Any], ceilings: pd.DataFrame) -> str:
    """Return the sizes of brain data, and its ceilings."""
    return (
        f"Subjects: {len(sizes['subjects'])}. Regions: {len(sizes['regions'])}. "
        f"Stimuli: {sizes['stimuli']:,}. Voxels dropped: {sizes['dropped_voxels']:,}.\n"
        f"{describe_table(ceilings, best='ceiling_low')}"
    )


def describe_sweep(done: int, skipped: int, failed: Sequence[Mapping[str, str]]) -> str:
    """Return the counts of a sweep, and its first failures."""
    lines = [f"Scored {done:,}, had {skipped:,} already, {len(failed):,} failed."]
    for row in failed[:_MOST_ROWS]:
        lines.append(f"  {label(row['model'], row['revision'])}: {' '.join(row['error'].split())}")
    return "\n".join(lines)


def describe_precedence(found: Precedence) -> str:
    """Return the two tests and their verdict."""
    tests = {
        "alignment to performance": found.alignment_to_performance,
        "performance to alignment": found.performance_to_alignment,
    }
    rows = [[name, test["f"], test["p"]] for name, test in tests.items()]
    rises = [
        f"{name} {'never' if pd.isna(step) else f'at step {format_number(step)}'}"
        for name, step in found.rise_steps.items()
    ]
    return (
        f"{format_table(['direction', 'F', 'p'], rows)}\n"
        f"{_VERDICTS[found.verdict]}, at {LEVEL / 2} for each direction. "
        "Coming first is not causing.\n"
        f"80% of the rise: {', '.join(rises)}."
    )


def describe_table(table: pd.DataFrame, *, best: str = "score", omit: Sequence[str] = ()) -> str:
    """Return a table with three decimals and no empty column. A long one is cut to its best."""
    shown = table.drop(columns=list(omit)).dropna(axis=1, how="all")
    if len(table) > _MOST_ROWS:
        shown = shown.loc[table.sort_values(best, ascending=False).index[:_MOST_ROWS]]
    rows = [[_cell(value) for value in row] for row in shown.itertuples(index=False)]
    text = format_table([name.replace("_", " ") for name in shown], rows)
    more = len(table) - len(shown)
    return f"{text}\nAnd {more:,} lower rows, which --json has." if more else text


def _cell(value: Any) -> Any:
    if isinstance(value, tuple):
        return f"{value[0]:6.3f} to {value[1]:6.3f}"
    if pd.isna(value):
        return None
    return f"{value:6.3f}" if isinstance(value, float) else value
