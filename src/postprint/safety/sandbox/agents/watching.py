"""Without bubblewrap nothing stops a write to the user's own folder, but it can still be seen."""

import collections
import contextlib
import os
import tempfile
from pathlib import Path

import psutil  # type: ignore[import-untyped,unused-ignore]

from postprint.core.errors import listing
from .interface import EscapeError

MOST_FILES = 10_000
# What programs rewrite as they run, and the logs of this audit or another.
_CACHES = ("__pycache__", "node_modules", "site-packages")
_LOGS = (".eval", "run.json")


class FolderWatch:
    """The sizes and dates of the files in the working folder, the nearest first."""

    def __init__(self) -> None:
        self._folder = Path.cwd()
        self._before = self._survey()

    def check(self) -> None:
        """Raise an `EscapeError` if a file has been made, changed or removed."""
        before, after = self._before, self._survey()
        # In a folder that is too large, a new name may only have moved up into the survey.
        names = before.keys() | (after.keys() if len(before) < MOST_FILES else set())
        changed = {x for x in names if before.get(x) != (after.get(x) or _stamp(x))}
        if changed := changed and changed - _held_by_others():
            shown = listing(sorted(os.path.relpath(path, self._folder) for path in changed))
            raise EscapeError(f"{shown} changed while it ran, with no bubblewrap to stop that")

    def _survey(self) -> dict[str, tuple[int, int] | None]:
        # Every program on the machine writes below these.
        shared = (Path.home().resolve(), Path(tempfile.gettempdir()).resolve())
        is_shared = any(path.is_relative_to(self._folder) for path in shared)
        found: dict[str, tuple[int, int] | None] = {}
        folders = collections.deque([str(self._folder)])
        while folders and len(found) < MOST_FILES:
            with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
                for entry in entries:
                    if entry.name[0] == "." or entry.name in _CACHES or entry.name.endswith(_LOGS):
                        continue
                    if not entry.is_dir(follow_symlinks=False):
                        found[entry.path] = _stamp(entry.path)
                    elif not is_shared:
                        folders.append(entry.path)
        return found


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        about = os.lstat(path)
    except OSError:
        return None
    return about.st_size, about.st_mtime_ns


def _held_by_others() -> set[str]:
    """Return the open files of this process and those beside it, as in `make audit | tee LOG`."""
    ours, held = psutil.Process(), set()
    above = {process.pid for process in ours.parents()}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process == ours or process.ppid() in above:
                held |= {file.path for file in process.open_files()}
    return held
