"""Read and check a pool, from a table or from rows in memory."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from postprint.alignment.preferences import as_content, as_list, plain_text
from postprint.core.arrays import Floats
from postprint.core.errors import InputError, listing
from postprint.core.files import PathLike
from postprint.core.tables import TableOptions, read_table
from ..algorithm.pool import MOST_CANDIDATES, MOST_FEATURES, OPTIONAL_COLUMNS, Pool, Row

_MOST_CELLS = 10**8


def read_pool(
    source: Pool | PathLike | Iterable[Mapping[str, Any]], options: TableOptions | None = None
) -> Pool:
    """Return the pool in a table, or in rows such as a `Dataset`'s, which messages count from 0."""
    if isinstance(source, Pool):
        return source
    if isinstance(source, str | os.PathLike):
        table, name = read_table(source, options), os.fspath(source)
        names = ["prompt", "candidates", *filter(table.has, OPTIONAL_COLUMNS)]
        cells = zip(*map(table.text, names), strict=True)
        records: list[Any] = [dict(zip(names, row, strict=True)) for row in cells]
        places = list(map(table.place, range(len(table))))
    else:
        given: Any = source
        name, records = "pool", given.to_dict("records") if hasattr(given, "iloc") else list(given)
        places = [f"pool, row {index}" for index in range(len(records))]
    if not records:
        raise InputError(f"{name}: there are no rows. Give prompts with their candidates.")
    rows = list(map(as_row, records, places))
    _check_alike([row for row in rows if row.candidates], name)
    return Pool(rows, name)


def as_row(record: Mapping[str, Any], place: str) -> Row:
    """Return a checked row."""
    if not (isinstance(record, Mapping) and {"prompt", "candidates"} <= record.keys()):
        found = listing(record) if isinstance(record, Mapping) else type(record).__name__
        raise InputError(f"{place}: expected a dict with prompt and candidates, found {found}.")
    prompt = as_content(record["prompt"], f'{place}, column "prompt"')
    if not plain_text(prompt).strip():
        raise InputError(f"{place}: there is no prompt. Write one, or remove the row.")
    where = f'{place}, column "candidates"'
    candidates = as_list(record["candidates"], where)
    if odd := [str(text) for text in candidates if not isinstance(text, str)]:
        raise InputError(f"{where}: expected texts, found {odd[0][:60]}. Put each in quotes.")
    if len(candidates) > MOST_CANDIDATES:
        raise InputError(f"{where}: more than the limit of {MOST_CANDIDATES}. Split the row.")
    arrays = {
        name: _numbers(cell, name, len(candidates), f'{place}, column "{name}"')
        for name in OPTIONAL_COLUMNS
        if (cell := record.get(name)) is not None and not (isinstance(cell, str) and not cell)
    }
    return Row(prompt, candidates, place, **arrays)


def _numbers(cell: Any, name: str, count: int, place: str) -> Floats:
    listed, is_features = as_list(cell, place), name == "features"
    if len(listed) != count:
        raise InputError(f"{place}: {len(listed)} entries for {count} candidates. Give each one.")
    try:
        values = np.array(listed, dtype=float)
    except (TypeError, ValueError, OverflowError):
        values = np.empty(0)
    if count and not (values.size and values.ndim == 1 + is_features):
        expected = "vectors of numbers, all of one length" if is_features else "numbers"
        raise InputError(f"{place}: expected {expected}, found {str(listed)[:60]}. Correct it.")
    impossible = (values == -np.inf) & (name == "ref_logps")
    if odd := values[~((np.abs(values) < 1e150) | impossible)].tolist():
        raise InputError(f"{place}: expected finite numbers below 1e150, found {odd[0]}. Mend it.")
    if count and impossible.all():
        raise InputError(f"{place}: every candidate has probability 0. Give one a finite value.")
    return values


def _check_alike(rows: list[Row], name: str) -> None:
    if not rows:
        raise InputError(f"{name}: no prompt has a candidate. Add some.")
    first = rows[0]
    length = 64 if first.features is None else first.features.shape[1]
    for row in rows:
        for column in OPTIONAL_COLUMNS:
            if (getattr(row, column) is None) != (getattr(first, column) is None):
                lacking = row if getattr(row, column) is None else first
                raise InputError(
                    f"{lacking.place}: it has no {column}, but other rows do. "
                    "Give them in every row, or in none."
                )
        if row.features is not None and row.features.shape[1] != length:
            raise InputError(
                f'{row.place}, column "features": vectors of {row.features.shape[1]} numbers, but '
                f"the first row's have {length}. Give all the same length."
            )
    if length > MOST_FEATURES:
        raise InputError(f"{name}: more than the limit of {MOST_FEATURES:,} features. Use fewer.")
    width = max(len(row.candidates) for row in rows)
    if len(rows) * width * max(width, length) > _MOST_CELLS:
        raise InputError(
            f"{name}: {len(rows):,} prompts of up to {width} candidates are over the size limit. "
            "Use a sample of the prompts, or fewer candidates."
        )
