"""Scores and labels from the user's files, and the real ones that ship here (see README.md)."""

import collections
import contextlib
import csv
import dataclasses
import functools
import gzip
import io
import json
import re
import tokenize
from pathlib import Path

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError, warn
from postprint.core.files import read_input, write_output
from postprint.core.tables import (
    MAX_BYTES,
    Table,
    TableOptions,
    is_value,
    parse_table,
    read_table,
    write_table,
)
from postprint.core.text import quoted
from ..algorithm.records import as_scores, check_calibration, check_sample

INTRO = (
    "Real scores of a character model on BANKING77 queries (Casanueva et al., PolyAI, CC BY 4.0).\n"
    "The attacks are synthetic: 40% of the queries had a harmless, off-topic sentence appended."
)

_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)|none|null|n/?a", re.IGNORECASE)
_REMOVE_ROW = "Remove the row: calibration needs finite scores."
_IS_ATTACK = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "malicious", "attack"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "benign"], False),
}


def read_benign(path: Path, column: str, options: TableOptions) -> Floats:
    """Return benign scores that a gate can be calibrated on."""
    scores = _read_scores(path, column, options)
    check_calibration(scores, str(path))
    return scores


def read_attacks(path: Path | None, column: str, options: TableOptions) -> Floats | None:
    """Return the scores of known attacks, if a file of them is given."""
    if path is None:
        return None
    scores = _read_scores(path, column, options)
    check_sample(scores, str(path))
    return scores


def _read_scores(path: Path, column: str, options: TableOptions) -> Floats:
    """Return the scores in a table, an NPY file, a JSON list, or a file of one number a line.

    A table's only column is taken if it has no name, or if no other than "score" was asked for.
    """
    content = read_input(path, limit=MAX_BYTES)
    scores = _read_array(content, path)
    if scores is None:
        table = _read_maybe_headerless(content, path, options)
        scores = table.numbers(_choose_column(table, column), remedy=_REMOVE_ROW)
    return scores


def read_labeled(path: Path, column: str, label: str, options: TableOptions) -> tuple[Floats, Mask]:
    """Return a table's scores, with NaN for missing ones, and whether each row is an attack."""
    table = read_table(path, options)
    scores, labels = table.numbers(column, allow_missing=True), table.text(label)
    attacks = [_IS_ATTACK.get(text.casefold()) for text in labels]
    if None in attacks:
        row = attacks.index(None)
        raise InputError(
            f"{table.place(row, label)}: expected 1 for an attack or 0 for benign, found "
            f"{quoted(labels[row])}. Correct the cell, or name another column with `label`."
        )
    return scores, np.array(attacks, dtype=bool)


def _choose_column(table: Table, column: str) -> str:
    if table.has(column) or len(table.columns) != 1:
        return column
    [only] = table.columns
    if only == "column_1":  # the reader's name for it where there is no header
        return only
    if column != "score":
        return column
    if _NOT_FINITE.fullmatch(only):
        raise InputError(
            f"{table.path}: expected a column name or a first score, found {quoted(only)}. "
            f"{_REMOVE_ROW}"
        )
    warn(
        "column_guessed",
        f'{table.path}: no column is named "score", so the only one was read, {quoted(only)}.',
    )
    return only


def _read_array(content: bytes, path: Path) -> Floats | None:
    """Return the numbers in an NPY file or a JSON list, or `None` for any other file."""
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        file = io.BytesIO(content)
        try:
            array = np.load(file, allow_pickle=False)
        except (ValueError, MemoryError, SyntaxError, tokenize.TokenError):
            raise InputError(
                f"{path}: a damaged NPY file, or one of Python objects. Save an array of floats."
            ) from None
        if file.read(1):  # as after several `np.save` calls on one open file
            raise InputError(f"{path}: more follows the first array. Save all the scores as one.")
        return as_scores(array, str(path))
    with contextlib.suppress(ValueError, RecursionError):  # the table reader gives the place
        match json.loads(content):
            case [int() | float() | None, *_] as numbers:
                return as_scores(numbers)
    return None


def _read_maybe_headerless(content: bytes, path: Path, options: TableOptions) -> Table:
    try:
        return parse_table(content, path, options, has_flags=True)
    except InputError as error:
        if options.header_line is not None:
            raise
        # With no header to show the width, a decimal comma would be taken for a delimiter.
        delimiter = options.delimiter or (";" if options.decimal == "comma" else None)
        try:
            bare = dataclasses.replace(options, header_line=0, delimiter=delimiter)
            table = parse_table(content, path, bare, has_flags=True)
        except InputError:
            raise error from None
        first = [table.text(name)[0] for name in table.columns if len(table)]
        if not first or not all(map(is_value, first)):
            raise
    if len(first) > 1:
        raise InputError(
            f"{table.place(0)}: expected column names or one score, found {len(first)} numbers. "
            'Give `decimal="comma"` if they are one, or else `header_line=0` with '
            "`column=column_N`."
        )
    if first == ["0"]:  # what pandas calls a column that has no name
        warn(
            "header_guessed",
            f'{table.place(0)}: "0" was read as a score. If it is a name, give `header_line=1`.',
        )
    return table


@functools.cache
def shipped_scores() -> dict[tuple[str, str], Floats]:
    """Return the scores of each detector for each kind of query."""
    scores = collections.defaultdict(list)
    with gzip.open(Path(__file__).with_name("scores.csv.gz"), "rt") as file:
        for row in csv.DictReader(file):
            scores[row["detector"], row["kind"]].append(float(row["score"]))
    return {key: np.array(values) for key, values in scores.items()}


def write_example(folder: Path, seed: int) -> tuple[Path, Path, Path]:
    """Write benign scores, labeled traffic, and fresh benign scores. No query is used twice."""
    generator, scores = np.random.default_rng(seed), shipped_scores()
    first, fresh, benign = np.split(generator.permutation(scores["char4", "benign"]), [2500, 5000])
    attacks = generator.permutation(scores["char4", "sentence"])[:2000]
    items = [(score, label) for label, part in enumerate((benign, attacks)) for score in part]
    lines = [
        json.dumps({"id": f"query-{number}", "score": items[row][0], "label": items[row][1]})
        for number, row in enumerate(generator.permutation(len(items)), start=1)
    ]
    paths = folder / "benign.csv", folder / "traffic.jsonl", folder / "fresh-benign.csv"
    write_table(paths[0], {"score": first})
    write_output(paths[1], "\n".join(lines) + "\n")
    write_table(paths[2], {"score": fresh})
    return paths
