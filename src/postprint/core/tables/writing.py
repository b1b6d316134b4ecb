"""Write columns as CSV, TSV, JSON Lines, JSON or Parquet."""

import csv
import gzip
import io
import json
import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.errors import InputError
from postprint.core.files import PathLike, check_output, write_output
from postprint.core.serialization import plain
from .cells import to_cell
from .formats.delimited import guard
from .formats.parquet import encode_parquet
from .table import Table

_TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
WRITABLE_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", *(f"{each}.gz" for each in _TEXT_SUFFIXES))


def check_table_output(path: PathLike | None, *, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse a path, if one is given, to which no table could be written."""
    if path:
        check_output(path, inputs=inputs, suffixes=WRITABLE_SUFFIXES)


def write_table(
    path: PathLike, columns: Mapping[str, Collection[Any]], *, like: Table | None = None
) -> Path:
    """Write a table atomically, in the format that the path's ending names.

    `None` and NaN are blank, floats read back exactly, and no text runs as a formula.

    Args:
        path: The file, ending in one of `WRITABLE_SUFFIXES`.
        columns: Lists or arrays of one length, by name.
        like: A table that the user gave. CSV takes its delimiter, and CSV and TSV its decimal
            mark, so that new numbers agree with cells passed through by `Table.text`.

    Raises:
        InputError: The ending is unknown, or the columns differ in length.
        UnavailableError: The write failed, or Parquet needs its extra.
    """
    path = Path(path)
    name = path.name.lower()
    if not name.endswith(WRITABLE_SUFFIXES):
        check_output(path, suffixes=WRITABLE_SUFFIXES)
    values = {column: _plain_values(cells) for column, cells in columns.items()}
    lengths = {column: len(cells) for column, cells in values.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"{path}: the columns differ in length ({lengths}). Pad them with None.")

    suffix = name.removesuffix(".gz").rpartition(".")[2]
    if suffix == "parquet":
        content = encode_parquet(values)
    elif suffix in ("json", "jsonl"):
        content = _encode_json(values, as_lines=suffix == "jsonl")
    else:
        delimiter, decimal = (like.delimiter, like.decimal) if like is not None else (",", ".")
        if suffix == "tsv":
            delimiter = "\t"
        elif delimiter not in (",", ";", "\t", "|"):  # none, or one that would not be recognized
            delimiter = ";" if decimal == "," else ","
        content = _encode_delimited(values, delimiter, decimal)
    return write_output(path, gzip.compress(content, 6, mtime=0) if name[-3:] == ".gz" else content)


def write_beside(path: PathLike, table: Table, added: Mapping[str, Collection[Any]]) -> Path:
    """Write a user's table with more columns, which take `new_` before a name that it has."""
    while any(map(table.has, added)):
        added = {f"new_{name}": cells for name, cells in added.items()}
    own = {name: table.text(name) for name in table.columns}
    return write_table(path, {**own, **added}, like=table)


def _plain_values(cells: Collection[Any]) -> list[Any]:
    """Return Python's own values, with `None` for each that is missing."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
        cells = cells.astype("datetime64[us]")  # finer units would become integers
    values = cells.tolist() if isinstance(cells, np.ndarray) else cells
    values = (value.item() if isinstance(value, np.generic) else value for value in values)
    return [None if isinstance(value, float) and math.isnan(value) else value for value in values]


def _encode_json(columns: Mapping[str, list[Any]], *, as_lines: bool) -> bytes:
    rows = zip(*columns.values(), strict=True)
    records = [
        json.dumps(dict(zip(columns, plain(row), strict=True)), ensure_ascii=False) for row in rows
    ]
    if as_lines:
        return "".join(f"{record}\n" for record in records).encode()
    return ("[\n" + ",\n".join(records) + "\n]\n").encode()


def _encode_delimited(columns: Mapping[str, list[Any]], delimiter: str, decimal: str) -> bytes:
    def spell(value: Any) -> str:
        if isinstance(value, float):
            return _spell_float(value).replace(".", decimal)
        return guard(to_cell(value))

    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter)
    writer.writerow(map(guard, columns))
    writer.writerows(zip(*(map(spell, values) for values in columns.values()), strict=True))
    text = stream.getvalue()
    # Excel takes UTF-8 for the local code page unless it has a byte-order mark.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _spell_float(value: float) -> str:
    """Return a float's exact text, never with the three decimals that could be thousands."""
    text = to_cell(value)
    return f"{text}0" if text[-4:-3] == "." and "e" not in text and 1 <= abs(value) < 1000 else text
