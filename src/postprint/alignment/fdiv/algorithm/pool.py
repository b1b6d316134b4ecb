"""Pools: prompts with their candidate replies, from a file or from rows in memory."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from postprint.alignment.preferences import as_content, as_list, plain_text
from postprint.core.arrays import Floats
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.core.tables import TableOptions, read_table

Prompt = str | list[Any]

MOST_CANDIDATES, MOST_FEATURES = 256, 2048
_MOST_CELLS = 10**8
_OPTIONAL = ("ref_logps", "features", "rewards")


@dataclass(frozen=True)
class Row:
    """One prompt. Each array has an entry for each candidate, and `place` opens messages."""

    prompt: Prompt
    candidates: list[str]
    place: str
    ref_logps: Floats | None = None
    features: Floats | None = None
    rewards: Floats | None = None

    @property
    def key(self) -> str:
        """The texts, as one string."""
        return json.dumps([self.prompt, self.candidates], sort_keys=True)

    @property
    def twins(self) -> list[int]:
        """For each candidate, the first possible one that reads the same."""
        first: dict[str, int] = {}
        return [
            first.setdefault(text.strip(), index) if self._is_possible(index) else index
            for index, text in enumerate(self.candidates)
        ]

    @property
    def has_duel(self) -> bool:
        """Whether two different candidates can be chosen."""
        return sum(map(self._is_possible, set(self.twins))) > 1

    def _is_possible(self, index: int) -> bool:
        return self.ref_logps is None or bool(self.ref_logps[index] > -np.inf)


@dataclass(frozen=True)
class Pool:
    """Checked rows, and what messages call them."""

    rows: list[Row]
    name: str

    @property
    def fingerprint(self) -> str:
        """A hash of the content, whatever the file's format."""
        digest = hashlib.sha256()
        for row in self.rows:
            digest.update(row.key.encode())
            for name in _OPTIONAL:
                if (values := getattr(row, name)) is not None:
                    digest.update(name.encode() + (values + 0.0).astype("<f8").tobytes())
        return digest.hexdigest()

    def with_duels(self) -> list[Row]:
        """Return the rows that have something to compare, and warn of the others."""
        rows = [row for row in self.rows if row.has_duel]
        if not rows:
            raise InputError(f"{self.name}: no prompt has two different candidates. Add some.")
        if len(rows) < len(self.rows):
            first = next(row for row in self.rows if not row.has_duel)
            warn(
                "prompts_skipped",
                f"{first.place}: skipped, with fewer than two different candidates "
                f"({len(self.rows) - len(rows):,} of {len(self.rows):,} prompts are).",
            )
        return rows


def read_pool(
    source: Pool | PathLike | Iterable[Mapping[str, Any]], options: TableOptions | None = None
) -> Pool:
    """Return the pool in a table, or in rows such as a `Dataset`'s, which messages count from 0."""
    if isinstance(source, Pool):
        return source
    if isinstance(source, str | os.PathLike):
        table, name = read_table(source, options), os.fspath(source)
        names = ["prompt", "candidates", *filter(table.has, _OPTIONAL)]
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
    candidates = _listed(record["candidates"], where)
    for other in (each for each in candidates if not isinstance(each, str)):
        raise InputError(f"{where}: expected texts, found {str(other)[:60]}. Put each in quotes.")
    if len(candidates) > MOST_CANDIDATES:
        raise InputError(f"{where}: more than the limit of {MOST_CANDIDATES}. Split the row.")
    arrays = {
        name: _numbers(cell, name, len(candidates), f'{place}, column "{name}"')
        for name in _OPTIONAL
        if (cell := record.get(name)) is not None and not (isinstance(cell, str) and not cell)
    }
    return Row(prompt, candidates, place, **arrays)


def padded(rows: Sequence[Any], filling: float = 0.0) -> Floats:
    """Stack rows of unequal length."""
    shape = (len(rows), max(map(len, rows)), *np.shape(rows[0])[1:])
    stacked = np.full(shape, filling)
    for target, row in zip(stacked, rows, strict=True):
        target[: len(row)] = row
    return stacked


def _listed(cell: Any, place: str) -> list[Any]:
    return as_list(cell.tolist() if hasattr(cell, "tolist") else cell, place)


def _numbers(cell: Any, name: str, count: int, place: str) -> Floats:
    listed, is_features = _listed(cell, place), name == "features"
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
    for odd in values[~((np.abs(values) < 1e150) | impossible)][:1]:
        raise InputError(f"{place}: expected finite numbers below 1e150, found {odd}. Correct it.")
    if count and impossible.all():
        raise InputError(f"{place}: every candidate has probability 0. Give one a finite value.")
    return values


def _check_alike(rows: list[Row], name: str) -> None:
    if not rows:
        raise InputError(f"{name}: no prompt has a candidate. Add some.")
    first = rows[0]
    length = 64 if first.features is None else first.features.shape[1]
    for row in rows:
        for column in _OPTIONAL:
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
