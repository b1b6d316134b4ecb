"""A study's tables: the models to score, with what is known of each, and their results."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from postprint.core.errors import InputError, listing, suggest_name
from postprint.core.files import PathLike, atomic_path, open_input
from postprint.core.runs import check_run
from postprint.core.tables import TableLike, as_table
from postprint.core.user_code import names_python_file
from ..algorithm.summary import HALVES, MODEL, label
from ..options import MODALITIES
from . import inputs

Results: TypeAlias = pd.DataFrame | PathLike

RESULTS_FILE = "results.parquet"

_NEEDED = [*MODEL, "layer", "depth", "subject", "region", "metric", "score", *HALVES]
_NEEDED += ["ceiling_low", "ceiling_high"]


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


def _resolve(name: str, folder: Path) -> str:
    """Make a path absolute, since workers have working folders of their own."""
    file, colon, function = name.rpartition(":") if names_python_file(name) else (name, "", "")
    for start in (folder, Path.cwd()):
        if file and (path := start / Path(file).expanduser()).exists():
            return f"{path}{colon}{function}"
    return name


def read_results(results: Results) -> pd.DataFrame:
    """Return a table of layer scores, given as itself, as a Parquet file or as a sweep's folder."""
    place, table = "results", results
    if isinstance(results, str | os.PathLike):
        path = Path(results)
        check_run(path.parent if path.name == RESULTS_FILE else path)
        if path.is_dir() and not (path := path / RESULTS_FILE).exists():
            raise InputError(f"{results}: holds no {RESULTS_FILE}. Run a sweep into it to its end.")
        place, table = str(path), read_parquet(path)
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"results: expected a DataFrame or a folder, found {type(table).__name__}."
        )
    if missing := [name for name in _NEEDED if name not in table]:
        raise InputError(f"{place}: lacks {listing(missing)}. Give what align or sweep made.")
    if table.empty:
        raise InputError(f"{place}: has no scores. Check whether the sweep's models failed.")
    table = table.assign(revision=table["revision"].fillna("")).reset_index(drop=True)
    repeated = table[table.duplicated([*MODEL, "layer", "subject", "region", "metric"])]
    if len(repeated):
        raise InputError(
            f"{place}: has the scores of {repeated['model'].iloc[0]} twice. "
            "Give each model a name or a revision of its own."
        )
    return table


def read_parquet(path: Path) -> pd.DataFrame:
    """Return a Parquet file that we wrote, with its types."""
    with open_input(path) as stream:
        try:
            return pd.read_parquet(stream, use_threads=False)
        except (ValueError, OSError) as error:
            raise InputError(f"{path}: damaged, or not Parquet. Run the sweep again.") from error


def write_parquet(path: Path, table: pd.DataFrame) -> Path:
    """Write a table atomically, with its types."""
    with atomic_path(path) as temporary:
        table.to_parquet(temporary, index=False)
    return path
