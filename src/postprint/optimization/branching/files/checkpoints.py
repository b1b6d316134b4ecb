"""The folder `OUT.partial`, which keeps unfinished work: its solves, and a search's journal."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from postprint.core.artifacts import reported_as_damage
from postprint.core.errors import InputError
from postprint.core.files import PathLike, write_output
from postprint.core.progress import note
from postprint.core.runs import open_run
from postprint.core.serialization import rebuild

_Record = TypeVar("_Record")


class JsonJournal:
    """Keeps a search's records as JSON files. With no folder, it keeps nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def __str__(self) -> str:
        return str(self._folder)

    def load(self, name: str, kind: type[_Record]) -> _Record | None:
        """Return a record, if it was saved."""
        if not (self._folder and (path := self._folder / f"{name}.json").exists()):
            return None
        with reported_as_damage(path):
            return rebuild(kind, json.loads(path.read_bytes()))

    def save(self, name: str, record: object) -> None:
        """Keep a record."""
        if self._folder:
            write_output(self._folder / f"{name}.json", json.dumps(record, default=_as_fields))


@contextlib.contextmanager
def checkpoints_beside(
    out: PathLike | None, *, kind: str, settings: Mapping[str, Any]
) -> Iterator[Path | None]:
    """Yield the folder that keeps unfinished work for `out`. It goes when the block succeeds."""
    if out is None or (Path(out).exists() and not Path(out).is_file()):  # such as /dev/null
        yield None
        return
    folder = Path(f"{out}.partial")
    is_resumed = (folder / "run.json").exists()
    if not is_resumed and folder.exists() and not _is_unused(folder):
        raise InputError(
            f"{folder}: this name is needed for checkpoints. Move it, or rename `out`."
        )
    with open_run(folder, kind=kind, settings=settings):
        if is_resumed:
            note(f"Resuming unfinished work. To start afresh instead, delete {folder}")
        try:
            yield folder
        except InputError:
            if not is_resumed and not (folder / "search.json").exists():
                # The user will change the input, which a kept folder would refuse.
                shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)


def _is_unused(folder: Path) -> bool:
    return folder.is_dir() and all(each.name == ".lock" for each in folder.iterdir())


def _as_fields(value: Any) -> dict[str, Any]:
    return {x.name: getattr(value, x.name) for x in dataclasses.fields(value) if x.init}
