"""Finished jobs on disk, one JSON file each, so that a rerun does only what is missing."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from postprint import __version__
from postprint.core.files import PathLike, check_output_folder, write_output
from postprint.core.jobs.job import JobResult, encode, import_name
from postprint.core.serialization import hash_of

_Job = TypeVar("_Job", bound=Callable[..., Any])


def stored_as(name: str) -> Callable[[_Job], _Job]:
    """Fix the name that keys a function's saved values, so that users' stores outlive a move."""

    def mark(function: _Job) -> _Job:
        vars(function)["store_name"] = name
        return function

    return mark


class JobStore:
    """The saved values of one function, keyed by its name, its inputs and postprint's version."""

    def __init__(self, folder: PathLike, function: Callable[..., Any]) -> None:
        self._name = getattr(function, "store_name", None) or import_name(function)
        self._folder = check_output_folder(folder)

    def load(self, arguments: Mapping[str, Any], *, alone: bool) -> JobResult | None:
        """Return a saved result. With `alone`, only one that ran beside no other job will do."""
        path = self._path(arguments)
        try:
            record = json.loads(path.read_bytes())
            return JobResult(record["value"]) if record["alone"] or not alone else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None  # jobs are repeatable, so a damaged file is only a missing one

    def save(self, arguments: Mapping[str, Any], value: Any, *, alone: bool) -> None:
        """Keep a job's value, and whether it ran beside no other."""
        write_output(self._path(arguments), encode({"value": value, "alone": alone}))

    def _path(self, arguments: Mapping[str, Any]) -> Path:
        key = encode([self._name, dict(arguments), __version__], sort_keys=True)
        return self._folder / f"{hash_of(key, length=32)}.json"
