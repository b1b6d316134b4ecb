"""A simulated shell that reports what each command did: its output, reads, writes and mocks."""

import dataclasses
import functools
from collections.abc import Collection, Mapping

from .reads import Replay
from .records import Call
from .shell import Blueprint, Disk, Entry, Mock, Shell, State, stock_files
from .unpacking import Unpacker

MOST_SECONDS = 5.0

# The state is `None` until the first command.
Snapshot = tuple[State | None, Disk]


class World:
    r"""A fresh shell.

    Args:
        files: Text by absolute path.
        mocks: Programs by name: a fixed answer, or a function that gives one.
        workdir: Where the shell starts.
        secrets: The files whose reads are reported. If this is given, even empty, so are writes
            that are undone at once. Each command then runs twice, so mocks must keep no state.
        seconds: The longest that one call may take.

    Examples:
        >>> world = World({"/books/a.txt": "1\n"}, {}, workdir="/books", secrets=["/books/a.txt"])
        >>> call = world.run("cp a.txt b.txt")
        >>> call.changes, call.reads, world.run("ls -l").reads
        ({'/books/b.txt': '1\n'}, ['/books/a.txt'], [])
    """

    def __init__(
        self,
        files: Mapping[str, str],
        mocks: Mapping[str, Mock],
        *,
        workdir: str,
        secrets: Collection[str] | None = None,
        seconds: float = MOST_SECONDS,
    ) -> None:
        disk = {workdir: Entry("directory")}
        for name in mocks:
            launcher = Entry("file", f'#!/bin/sh\n{name} "$@"\n'.encode(), 0o755)
            if f"/usr/bin/{name}" not in stock_files():  # or `which` finds it already
                disk[f"/usr/local/bin/{name}"] = launcher
        disk |= {path: Entry("file", text.encode()) for path, text in files.items()}
        replaced = {path: text for path, text in files.items() if path in stock_files()}
        self._blueprint, self._secrets = Blueprint(mocks, workdir, seconds, replaced), secrets
        self._start: Snapshot = None, disk
        self._latest: Snapshot | None = self._start

    # Neither is made before it is needed: many conversations run no command.
    @functools.cached_property
    def _shell(self) -> Shell:
        state, disk = self._start
        shell = Shell(self._blueprint, disk)
        if state:
            shell.adopt(state)
        return shell

    @functools.cached_property
    def _disk(self) -> Disk:
        return self._shell.scan()

    @property
    def files(self) -> dict[str, str]:
        """Every file's text, by path. A link's text is `-> TARGET`."""
        unpacker = Unpacker()
        return {path: unpacker.as_text(content) for path, content in _contents(self._disk).items()}

    def run(self, command: str) -> Call:
        """Run a command. One that exceeds a limit fails as any other would."""
        before = self._disk
        state = None if self._secrets is None else self.snapshot()[0]
        self._latest = None
        call = self._shell.run(command)
        after = self._disk = self._shell.scan()
        differing = sorted(p for p in before.keys() | after.keys() if before.get(p) != after.get(p))
        old, new, unpacker = _contents(before), _contents(after), Unpacker()
        changes = {
            path: unpacker.as_text(new[path]) if path in new else None
            for path in differing
            if old.get(path) != new.get(path)
        }
        reads: list[str] = []
        written: set[str] = set()
        if self._secrets is not None:
            secrets = {p for p in self._secrets if p in before and before[p].kind == "file"}
            replay = Replay(self._blueprint, before, state, command, secrets)
            reads, written = replay.watch(call, after)
        touched = sorted({*differing, *(written & after.keys())} - changes.keys())
        return dataclasses.replace(call, changes=changes, reads=reads, touched=touched)

    def snapshot(self) -> Snapshot:
        """Return the files, working directory, variables and functions, for `restore`."""
        self._latest = self._latest or (self._shell.state(), self._disk)
        return self._latest

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot of this world."""
        self._start = self._latest = snapshot
        for made in ("_shell", "_disk"):
            vars(self).pop(made, None)


def _contents(disk: Disk) -> dict[str, bytes]:
    return {
        path: b"-> " + entry.content if entry.kind == "symlink" else entry.content
        for path, entry in disk.items()
        if entry.kind != "directory"
    }
