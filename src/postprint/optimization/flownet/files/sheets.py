"""Sheets of plans, with their results where known: `run`'s trials, and today's."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from postprint.core.errors import InputError
from postprint.core.files import PathLike, check_output
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.tables import Table, TableOptions, read_table, write_beside, write_table
from ..algorithm.categories import category_key
from ..algorithm.checking.optimum import Optimum, Plan
from ..algorithm.columns import Columns
from .decision_table import read_plans
from .training_table import TrainingTable


def read_start(path: PathLike, columns: Columns, options: TableOptions) -> Plan:
    """Return today's plan from a table of one row, whose other columns are passed over."""
    table = read_table(path, options)
    if len(table) != 1:
        raise InputError(
            f"{table.path}: today's plan is one row, with a column for each decision, but this has "
            f"{len(table):,} rows. Keep only that one."
        )
    return replace(columns, levels={}).plan(read_plans(table, columns)[0])


def write_plans(
    path: PathLike, names: Sequence[str], plans: Sequence[Optimum], given: Table | None
) -> None:
    """Write each given row with its plan and outlook added, or with no such rows the plan alone.

    Where there is no plan none is written, so that an earlier one is not taken for it.
    """
    if given is None:
        write_table(path, {name: [best.x[name] for best in plans if best.x] for name in names})
        return
    outlook: dict[str, list[object]] = {
        "prediction": [best.expected for best in plans],
        "prediction_low": [best.interval and best.interval[0] for best in plans],
        "prediction_high": [best.interval and best.interval[1] for best in plans],
        "verdict": [best.verdict or best.status for best in plans],
    }
    for name in dict.fromkeys(limit["target"] for best in plans for limit in best.limits):
        outlook[f"predicted_{name}"] = [
            next((one["expected"] for one in best.limits if one["target"] == name), None)
            for best in plans
        ]
    while outlook.keys() & set(names):
        outlook = {f"plan_{name}": cells for name, cells in outlook.items()}
    decisions = {name: [best.x and best.x[name] for best in plans] for name in names}
    write_beside(path, given, {**decisions, **outlook})


def claim_trials_sheet(folder: Path, inputs: Sequence[Path], rows: TrainingTable) -> Path:
    """Return the path for the next trials: `trials.csv`, or `trials-2.csv` if that was an input."""
    given = {path.resolve() for path in inputs}
    names = itertools.chain(["trials.csv"], (f"trials-{n}.csv" for n in itertools.count(2)))
    path = next(folder / name for name in names if (folder / name).resolve() not in given)
    known = pd.concat([rows.x, rows.targets], axis=1)
    filled = _filled_rows(path, known, rows.targets.shape[1])
    if filled and filled - _as_set(known):
        refuse_unless_forced(path, "it holds results, which you can give as further DATA")
    return check_output(path, is_spent=bool(filled))


def _filled_rows(path: Path, known: pd.DataFrame, targets: int) -> set[tuple[object, ...]]:
    """Return the rows that have a result, if the file is a sheet of just the `known` columns."""
    try:
        sheet = read_table(path, TableOptions(totals_row=False))
        cells = {
            name: sheet.text(name)
            if dtype == "category"
            else sheet.numbers(name, allow_missing=True)
            for name, dtype in known.dtypes.items()
        }
    except InputError:  # then the general rule for outputs decides
        return set()
    frame = pd.DataFrame(cells)
    filled = frame[frame.iloc[:, -targets:].notna().any(axis=1)]
    return _as_set(filled) if len(sheet.columns) == len(cells) else set()


def _as_set(frame: pd.DataFrame) -> set[tuple[object, ...]]:
    rows = frame.itertuples(index=False, name=None)
    return {tuple(category_key(x) if isinstance(x, str) else x for x in row) for row in rows}
