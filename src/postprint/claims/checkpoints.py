"""What an unfinished check keeps. A finished one keeps nothing, so the next measures afresh."""

import contextlib
import json
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import postprint
from postprint.claims.results import ClaimResult
from postprint.core.cache import cache_folder
from postprint.core.files import write_output
from postprint.core.progress import note
from postprint.core.runs import open_run
from postprint.core.serialization import hash_of, to_json


@contextlib.contextmanager
def open_checkpoints(settings: Mapping[str, Any]) -> Iterator[Path]:
    """Yield the folder for a check with these settings, and remove it if the block succeeds."""
    name = hash_of(to_json(settings, sort_keys=True), length=16)
    with open_run(cache_folder("checks", name), kind="claims.check", settings=settings) as run:
        folder = run / source_digest()
        for other in run.iterdir():
            if other.is_dir() and other != folder:
                note("Starting afresh: postprint's code has changed since the unfinished check.")
                shutil.rmtree(other)
        if folder.exists():
            note(f"Resuming an unfinished check. To start afresh instead, delete {run}")
        yield folder
        if folder.exists():
            shutil.rmtree(folder)


def source_digest() -> str:
    """Return a name that changes with any of the package's code or data."""
    root = Path(postprint.__file__).parent
    files = sorted(x for x in root.rglob("*") if x.is_file() and "__pycache__" not in x.parts)
    named = (x.relative_to(root).as_posix().encode() + b"\0" + x.read_bytes() for x in files)
    return hash_of(named, length=16)


class Checkpoint:
    """How far one method's check has come.

    Attributes:
        claims: The claims measured so far, by id.
        peers: The modules that they required.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / "progress.json"
        try:
            saved = json.loads(self._path.read_bytes())
        except (FileNotFoundError, ValueError):
            saved = {"claims": {}, "peers": [], "seconds": 0.0}
        self.claims: dict[str, ClaimResult] = saved["claims"]
        self.peers: set[str] = set(saved["peers"])
        self._started: float = time.monotonic() - saved["seconds"]

    @property
    def seconds(self) -> float:
        """The time spent, in this part of the check and in earlier ones."""
        return time.monotonic() - self._started

    def save(self) -> None:
        """Write it down."""
        state = {"claims": self.claims, "peers": sorted(self.peers), "seconds": self.seconds}
        write_output(self._path, json.dumps(state))
