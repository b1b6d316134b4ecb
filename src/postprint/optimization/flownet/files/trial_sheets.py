"""The sheet of trials that `run` writes, which must never replace one that holds results."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from postprint.core.errors import InputError
from postprint.core.files import check_output
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.tables import TableOptions, read_table
from postprint.optimization.flownet.files.training_table import TrainingTable


def claim_trials_sheet(folder: Path, inputs: Sequence[Path], rows: TrainingTable) -> Path:
    """Return the path for the next trials: `trials.csv`, or `trials-2.csv` if that was an input."""
    given = {path.resolve() for path in inputs}
    names = itertools.chain(["trials.csv"], (f"trials-{n}.csv" for n in itertools.count(2)))
    path = next(folder / name for name in names if (folder / name).resolve() not in given)
    known = rows.x.assign(**{str(rows.y.name): rows.y})
    filled = _filled_rows(path, list(known.columns))
    unused = filled and filled - set(known.itertuples(index=False, name=None))
    if unused:
        refuse_unless_forced(path, "it holds results, which you can give as further DATA")
    return check_output(path, is_spent=bool(filled))


def _filled_rows(path: Path, columns: list[str]) -> set[tuple[float, ...]]:
    """Return the rows that have a result, if the file is a sheet of just these columns."""
    try:
        sheet = read_table(path, TableOptions(totals_row=False))
        cells = np.column_stack([sheet.numbers(name, allow_missing=True) for name in columns])
    except InputError:  # then the general rule for outputs decides
        return set()
    filled = cells[~np.isnan(cells[:, -1])].tolist()
    return set(map(tuple, filled)) if len(sheet.columns) == len(columns) else set()
