"""What the readers share: tables from anywhere, stimulus ids, and our own `.npz` files."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.artifacts import check_kind_and_version, reported_as_damage
from postprint.core.errors import InputError, listing
from postprint.core.files import PathLike, atomic_path, check_writable, open_input
from postprint.core.serialization import hash_of, to_json
from postprint.core.tables import Table

HEADER = "postprint"


def filled_text(table: Table, column: str) -> list[str]:
    """Return a column that must have no blank cell."""
    cells = table.text(column)
    if "" in cells:
        raise InputError(f"{table.place(cells.index(''), column)}: is blank. Fill it in.")
    return cells


def optional_text(table: Table, column: str) -> list[str]:
    """Return a column, or blanks if the table has none of that name."""
    return table.text(column) if table.has(column) else [""] * len(table)


def as_ids(values: Iterable[Any], place: str, *, distinct: bool = True) -> tuple[str, ...]:
    """Return stimulus ids as text, so that `7`, `7.0` and `"7"` are one stimulus."""
    if isinstance(values, str) or getattr(values, "ndim", 1) != 1:
        raise InputError(f"{place}: expected a list of stimulus ids, one for each row.")
    ids = tuple(_as_id(value) for value in values)
    if distinct and (repeated := [name for name, count in Counter(ids).items() if count > 1]):
        raise InputError(f"{place}: the ids {listing(repeated)} are repeated. Give each once.")
    return ids


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file, which may be too large to hold."""
    with open_input(path) as stream:
        return hash_of(iter(lambda: stream.read(2**20), b""))


def save_archive(
    path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> Path:
    """Write arrays and a JSON header, with no second copy in memory: they can take gigabytes."""
    check_writable(path, suffixes=(".npz",))
    content: dict[str, Any] = {HEADER: np.array(to_json(header, indent=None)), **arrays}
    with atomic_path(path) as temporary, temporary.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **content)
    return Path(path)


def pop_header(path: PathLike, arrays: dict[str, NDArray[Any]], kind: str) -> dict[str, Any]:
    """Take the header out of what `save_archive` wrote, refusing another kind or a newer one."""
    with reported_as_damage(path):
        header = dict(json.loads(str(arrays.pop(HEADER))))
    check_kind_and_version(path, header, kind=kind, newest_version=1)
    return header


def _as_id(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()
