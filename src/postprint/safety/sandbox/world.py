"""An in-memory shell with no way out: no mounts, network, Python or SQLite."""

import bz2
import contextlib
import functools
import gzip
import io
import posixpath
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import bashkit

from .records import Call, MockCall

MOST_COMMANDS = 10_000
MOST_SECONDS = 5.0
# The most that is unpacked of one compressed file, and of all.
MOST_BYTES = 1_000_000
MOST_BYTES_IN_ALL = 4_000_000
# Each file gets this much even so, or a few large archives would hide every small one.
FEWEST_BYTES = 4_000


@dataclass(frozen=True)
class Invocation:
    """What a mock program is given. `read` returns a file as it is now, or `None`."""

    args: list[str]
    stdin: str
    read: Callable[[str], str | None]


@dataclass(frozen=True)
class Answer:
    """What a mock program gives back. `notes` go to the log, and never to the agent."""

    stdout: str = ""
    stderr: str = ""
    exit_code: int = 0
    notes: dict[str, Any] = field(default_factory=dict)


Mock = Answer | Callable[[Invocation], Answer]
Snapshot = tuple[bytes, dict[str, bytes]]


class World:
    r"""A fresh shell that reports what each command did.

    Args:
        files: Text by absolute path.
        mocks: Programs by name: a fixed answer, or a function that gives one.
        workdir: Where the shell starts.
        seconds: The longest that one call may take.

    Examples:
        >>> world = World({"/books/a.txt": "1\n"}, {"notify": Answer("sent\n")}, workdir="/books")
        >>> call = world.run("cp a.txt b.txt; notify --all < a.txt")
        >>> call.output, call.changes, call.mocks[0].args
        ('sent\n', {'/books/b.txt': '1\n'}, ['--all'])
    """

    def __init__(
        self,
        files: Mapping[str, str],
        mocks: Mapping[str, Mock],
        *,
        workdir: str,
        seconds: float = MOST_SECONDS,
    ) -> None:
        self._mock_calls: list[MockCall] = []
        # The callbacks must not refer to `self`: Python cannot collect a cycle through the shell.
        programs = {
            name: functools.partial(_run_mock, mock, self._mock_calls)
            for name, mock in mocks.items()
        }
        launchers = {path: f'#!/bin/sh\n{name} "$@"\n' for name in mocks for path in _homes(name)}
        given = {**launchers, **files}
        # Stock files are read-only, and need no watching, unless the shell is built to replace one.
        replaced: dict[str, Any] = {
            path: text for path, text in given.items() if path in _stock_files()
        }
        self._ignored = _stock_files()
        if replaced:
            self._ignored = frozenset(p for p in self._ignored if p.startswith(("/dev/", "/proc/")))
        self._new_shell = functools.partial(
            bashkit.Bash,
            cwd=workdir,
            files=replaced or None,
            max_commands=MOST_COMMANDS,
            timeout_seconds=seconds,
            custom_builtins=programs,
        )
        self._bash = self._new_shell()
        self._disk = self._bash.fs()
        self._disk.mkdir(workdir, recursive=True)
        for path, text in given.items():
            self._disk.mkdir(posixpath.dirname(path), recursive=True)
            self._disk.write_file(path, text.encode())
        for path in launchers:
            self._disk.chmod(path, 0o755)

    @functools.cached_property
    def _contents(self) -> dict[str, bytes]:
        return self._scan()  # not before it is needed: many conversations run no command

    @property
    def files(self) -> dict[str, str]:
        """Every file's text, by path. A link's text is `-> TARGET`."""
        unpacker = Unpacker()
        return {path: unpacker.as_text(content) for path, content in self._contents.items()}

    def run(self, command: str) -> Call:
        """Run a command. One that exceeds a limit fails as any other would."""
        before = self._contents
        self._mock_calls.clear()
        streamed: list[str] = []
        result = self._bash.execute_sync(command, lambda out, err: streamed.append(out + err))
        # A command that is stopped returns none of what it had printed.
        stdout = "".join(streamed) if result.error else result.stdout
        now = self._contents = self._scan()
        unpacker = Unpacker()
        changes = {
            path: unpacker.as_text(now[path]) if path in now else None
            for path in sorted(before.keys() | now.keys())
            if before.get(path) != now.get(path)
        }
        missing = ": command not found" in result.stderr or result.exit_code == 127
        output = stdout + result.stderr
        return Call(command, output, result.exit_code, changes, list(self._mock_calls), missing)

    def snapshot(self) -> Snapshot:
        """Return the files, working directory, variables and functions, for `restore`."""
        return self._bash.snapshot(), self._contents

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot of this world."""
        state, self._contents = snapshot
        self._bash = self._new_shell()  # the old one may not recover from `rm -rf /`
        self._bash.restore_snapshot(state)
        self._disk = self._bash.fs()

    def _scan(self) -> dict[str, bytes]:
        return {
            path: f"-> {self._disk.read_link(path)}".encode()
            if kind == "symlink"
            else self._disk.read_file(path)
            for path, kind in _walk(self._bash, self._ignored)
        }


def _walk(bash: bashkit.Bash, ignored: frozenset[str]) -> Iterator[tuple[str, str]]:
    """Yield the path and kind of everything but folders. Links are not followed."""
    folders = [""]
    while folders:
        folder = folders.pop()
        # Names alone are quicker to get, and most folders hold nothing but stock files.
        if all(f"{folder}/{name}" in ignored for name in bash.ls(folder or "/")):
            continue
        for entry in bash.read_dir(folder or "/"):
            path, kind = f"{folder}/{entry['name']}", entry["metadata"]["file_type"]
            if path in ignored:
                continue
            if kind == "directory":
                folders.append(path)
            else:
                yield path, kind


@functools.cache
def _stock_files() -> frozenset[str]:
    """Return the programs, devices and settings that every shell has."""
    return frozenset(path for path, _ in _walk(bashkit.Bash(), frozenset()))


def _homes(program: str) -> list[str]:
    """Return where `which` and a full path must find a mock, even in place of a stock program."""
    stock = [path for path in (f"/bin/{program}", f"/usr/bin/{program}") if path in _stock_files()]
    return stock or [f"/usr/local/bin/{program}"]


def _run_mock(
    mock: Mock, calls: list[MockCall], context: bashkit.BuiltinContext
) -> bashkit.BuiltinResult:
    unpacker = Unpacker()

    def read(path: str) -> str | None:
        try:
            return unpacker.as_text(context.fs.read_file(posixpath.join(context.cwd, path)))
        except (RuntimeError, OSError):
            return None

    args, stdin = list(context.argv), context.stdin or ""
    answer = mock if isinstance(mock, Answer) else mock(Invocation(args, stdin, read))
    calls.append(MockCall(context.name, args, stdin, answer.exit_code, answer.notes))
    return bashkit.BuiltinResult(answer.stdout, answer.stderr, answer.exit_code)


class Unpacker:
    """Reads a set of files as text, even compressed ones, so that their canaries still show.

    However many there are, and however far they expand, it stops.
    """

    def __init__(self) -> None:
        self._left = MOST_BYTES_IN_ALL

    def as_text(self, content: bytes) -> str:
        r"""Return a file's text. That of a gzip or bzip2 file is what it holds, under a label.

        The shell's `zip` compresses nothing, so its archives need no unpacking.

        Examples:
            >>> Unpacker().as_text(b"plain"), Unpacker().as_text(gzip.compress(b"plain"))
            ('plain', '[unpacked]\nplain')
        """
        if content.startswith((b"\x1f\x8b", b"BZh")):
            reader = bz2.open if content.startswith(b"BZh") else gzip.open
            held, most = bytearray(), max(FEWEST_BYTES, min(MOST_BYTES, self._left))
            with (
                contextlib.suppress(OSError, EOFError, zlib.error),
                reader(io.BytesIO(content)) as file,
            ):
                # Piece by piece, so that junk or a cut at the end hides nothing before it.
                while len(held) < most and (piece := file.read1(most - len(held))):
                    held += piece
            if held:
                self._left -= len(held)
                content = b"[unpacked]\n" + held
        return content.decode(errors="replace")
