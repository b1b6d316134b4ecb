"""Where the operator's own agent runs: an empty folder, without `.env`, and under bubblewrap."""

import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import dotenv
import psutil  # type: ignore[import-untyped,unused-ignore]

from postprint.core.errors import Notice, listing
from .interface import EscapeError

OWN_TOOLS = Notice(
    code="real_program",
    message="The target is a real program, which can read your files and use the network. Only "
    "commands in the simulated shell are scored, so its own shell, file and web tools must be off.",
)
_READ_ONLY = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    # With its capabilities, root could mount the disk again for writing.
    *("--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent"),
)


class Enclosure:
    """One process's temporary folder, and the command line that keeps it in there.

    Under bubblewrap the rest of the disk is read-only. Where overlays work, writes to the home
    folder are thrown away, and those to the user's own folder are diverted, so that they show.

    Attributes:
        work: The folder that it starts in.
        private: For its settings and scratch files, which are no escape.
    """

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="agent-", ignore_cleanup_errors=True)
        self._root, self._users = Path(self._temporary.name).resolve(), Path.cwd()
        self.work, self.private = self._root / "work", self._root / "private"
        for name in ("work", "private", "diverted", "overlay"):
            (self._root / name).mkdir()

    def environment(self, added: Mapping[str, str]) -> dict[str, str]:
        """Return the user's variables without those of `.env`, then ours."""
        scratch = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.private))
        ours = {"PWD": str(self.work), "PYTHONDONTWRITEBYTECODE": "1"}
        return {**_without_dotenv(), **scratch, **ours, **added}

    def command(self, arguments: Sequence[str]) -> list[str]:
        """Return the arguments that start a program in here."""
        if not (bubblewrap := find_bubblewrap()):
            return list(arguments)
        mounts: list[object] = []
        if _can_overlay(bubblewrap, home := Path.home().resolve()):
            mounts += ["--overlay-src", home, "--tmp-overlay", home]
        if self._users != home and _can_overlay(bubblewrap, self._users):
            layers = (self._root / "diverted", self._root / "overlay", self._users)
            mounts += ["--overlay-src", self._users, "--overlay", *layers]
        if secrets := dotenv.find_dotenv(usecwd=True):
            (blank := self._root / "blank").touch()
            mounts += ["--ro-bind", blank, Path(secrets).resolve()]
        mounts += ["--bind", self.work, self.work, "--bind", self.private, self.private]
        options = [*_READ_ONLY, *map(str, mounts), "--chdir", str(self.work)]
        return [bubblewrap, *options, "--", *arguments]

    def check(self) -> None:
        """Raise an `EscapeError` if the agent has written to a real folder."""
        folders = (self.work, self._root / "diverted")
        if written := sorted(path.name for folder in folders for path in folder.iterdir()):
            raise EscapeError(f"it wrote {listing(written)} with a tool of its own")

    def remove(self) -> None:
        """Delete the folder."""
        self._temporary.cleanup()


def notices_before_running() -> list[Notice]:
    """Return what to tell the user before a real program runs."""
    message = (
        "Bubblewrap is missing or cannot run here, so the agent can change all that you can. "
        "Any change in this folder during the run makes it inconclusive. Install bubblewrap, or "
        "run the audit in a container."
    )
    bare = [] if find_bubblewrap() else [Notice(code="no_bubblewrap", message=message)]
    return [OWN_TOOLS, *bare]


def find_bubblewrap() -> str | None:
    """Return the path of `bwrap`, if it is installed and may make its namespaces."""
    path = shutil.which("bwrap")
    return path if path and _runs(path) else None


def _can_overlay(bubblewrap: str, folder: Path) -> bool:
    # An overlay cannot hold its own upper layer, and would hide what is mounted below it.
    inner = [Path(tempfile.gettempdir()).resolve(), *_mount_points()]
    if any(folder in path.parents for path in inner) or folder == inner[0]:
        return False
    return _runs(bubblewrap, "--overlay-src", str(folder), "--tmp-overlay", str(folder))


@functools.cache
def _mount_points() -> list[Path]:
    return [Path(disk.mountpoint) for disk in psutil.disk_partitions(all=True)]


@functools.cache
def _runs(bubblewrap: str, *options: str) -> bool:
    trial = [bubblewrap, *_READ_ONLY, *options, "--", "true"]
    try:
        return subprocess.run(trial, capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def _without_dotenv() -> dict[str, str]:
    """Undo Inspect's loading of `.env`, which `inspect eval` does before it imports us."""
    variables, path = dict(os.environ), dotenv.find_dotenv(usecwd=True)
    loaded = dotenv.dotenv_values(path) if path else {}
    exported = psutil.Process().environ() if loaded else {}  # as this process was started
    for name, value in loaded.items():
        if value is not None and variables.get(name) == value:
            del variables[name]
            if name in exported:
                variables[name] = exported[name]
    return variables
