"""The table of models: which to score, and what is known about each."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from postprint.core.errors import InputError, suggest_name
from postprint.core.tables import TableLike, as_table
from postprint.core.user_code import names_python_file
from postprint.representation.brains.files import inputs
from postprint.representation.brains.options import MODALITIES


def read_models(models: TableLike | Sequence[str]) -> pd.DataFrame:
    """Return every column that a table of models can have, with blanks for those it lacks.

    `source` is what to load: the model, with a path taken from the table's folder.
    """
    if isinstance(models, Sequence) and not isinstance(models, str):
        models = {"model": [str(each) for each in models]}
    table = as_table(models, "models")
    names = inputs.filled_text(table, "model")
    texts = ("revision", "modality", "family", "run")
    frame = pd.DataFrame({"model": names} | {x: inputs.optional_text(table, x) for x in texts})
    frame["modality"] = frame["modality"].str.lower()
    for name in ("params", "performance", "step"):
        frame[name] = table.numbers(name, allow_missing=True) if table.has(name) else np.nan
    for row in np.flatnonzero(~frame["modality"].isin(["", *MODALITIES]))[:1]:
        remedy = suggest_name(frame["modality"][row], MODALITIES)
        raise InputError(f"{table.place(row, 'modality')}: unknown modality. {remedy}")
    for row in np.flatnonzero(frame["params"] <= 0)[:1]:
        raise InputError(f"{table.place(row, 'params')}: expected a count above 0. Correct it.")
    # A model with two towers may be listed once for each, but only by name.
    twins = frame.groupby(["model", "revision"])["modality"]
    is_vague = twins.transform(lambda each: (each == "").any()).astype(bool)
    repeated = frame.duplicated(["model", "revision", "modality"])
    for row in np.flatnonzero(repeated | (frame.duplicated(["model", "revision"]) & is_vague))[:1]:
        raise InputError(
            f"{table.place(row)}: {label(names[row], frame['revision'][row])} is listed twice. "
            "Give each row a model or a revision of its own."
        )
    folder = table.path.absolute().parent
    return frame.assign(source=[_resolve(name, folder) for name in names])


def label(model: str, revision: str) -> str:
    """Return a model's name with its revision, if it has one."""
    return f"{model}@{revision}" if revision else model


def _resolve(name: str, folder: Path) -> str:
    """Make a path absolute, since workers have working folders of their own."""
    file, colon, function = name.rpartition(":") if names_python_file(name) else (name, "", "")
    for start in (folder, Path.cwd()):
        if file and (path := start / Path(file).expanduser()).exists():
            return f"{path}{colon}{function}"
    return name
