"""bashkit's in-memory shell, with mock programs and no mounts, network, Python or SQLite."""

import functools
import posixpath
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import bashkit

from .records import Call, MockCall
from .unpacking import Unpacker

MOST_COMMANDS = 10_000
_CLOCK = "/tmp/.clock"
_BINS = ("/bin", "/usr/bin", "/usr/local/bin")
# The shell has these, and they fail for want of a network.
_OFFLINE = ("curl", "http", "wget")


@dataclass(frozen=True)
class Invocation:
    """What a mock program is given.

    `read` returns a file as it is now, or `None`, and `files_in` all the files below a folder.
    """

    args: list[str]
    stdin: str
    read: Callable[[str], str | None]
    files_in: Callable[[str], list[str]]


@dataclass(frozen=True)
class Answer:
    """What a mock program gives back.

    `notes` go to the log, and never to the agent. `writes` has the new text of any files, or
    `None` for one to remove.
    """

    stdout: str = ""
    stderr: str = ""
    exit_code: int = 0
    notes: dict[str, Any] = field(default_factory=dict)
    writes: dict[str, str | None] = field(default_factory=dict)


Mock = Answer | Callable[[Invocation], Answer]


class Entry(NamedTuple):
    """A `file` and its content, a `symlink` and its target, or a `directory`."""

    kind: str
    content: bytes = b""
    mode: int = 0o644
    modified: float = 0.0


Disk = dict[str, Entry]
State = tuple[str, dict[str, bytes]]


@dataclass(frozen=True)
class Blueprint:
    """What a shell is built with. Its stock files are read-only, unless some are `replaced`."""

    mocks: Mapping[str, Mock]
    workdir: str
    seconds: float
    replaced: Mapping[str, str]


class Shell:
    """A shell with the given entries on its disk.

    Attributes:
        opened: The `lazy` files whose content has been asked for. Until then their size is 0.
        built: If `lazy` was given, a time after which any write is dated.
    """

    def __init__(
        self, blueprint: Blueprint, disk: Disk, lazy: Collection[str] | None = None
    ) -> None:
        self.opened: set[str] = set()
        self._mock_calls: list[MockCall] = []
        self._mocks = blueprint.mocks
        self._ignored = stock_files()
        if blueprint.replaced:
            self._ignored = frozenset(p for p in self._ignored if p.startswith(("/dev/", "/proc/")))
        # The callbacks must not refer to `self`: Python cannot collect a cycle through the shell.
        programs = {
            alias: functools.partial(_run_mock, mock, self._mock_calls)
            for name, mock in blueprint.mocks.items()
            for alias in (name, f"/bin/{name}", f"/usr/bin/{name}")  # or stock programs would run
            if alias == name or alias in stock_files()
        }
        loaders = {p: functools.partial(_open, p, disk[p].content, self.opened) for p in lazy or ()}
        # Any lazy file selects a file system on which even `cp` dates what it writes.
        clock = {} if lazy is None else {_CLOCK: lambda: ""}
        self._bash = bashkit.Bash(
            cwd=blueprint.workdir,
            files={**blueprint.replaced, **clock, **loaders} or None,
            max_commands=MOST_COMMANDS,
            timeout_seconds=blueprint.seconds,
            custom_builtins=programs,
        )
        self._fs = self._bash.fs()
        for folder in {
            p if x.kind == "directory" else posixpath.dirname(p) for p, x in disk.items()
        }:
            self._fs.mkdir(folder, True)
        for path, entry in disk.items():
            if entry.kind == "symlink":
                self._fs.symlink(entry.content.decode(), path)
            elif entry.kind != "directory":
                if path not in loaders:
                    self._fs.write_file(path, entry.content)
                if entry.mode != 0o644:
                    self._fs.chmod(path, entry.mode)
        if clock:
            self._fs.write_file(_CLOCK, b"")
            self.built: float = self._fs.stat(_CLOCK)["modified"]
            self._fs.remove(_CLOCK)

    def state(self) -> State:
        """Return the working directory, variables and functions, for `adopt`."""
        commit = self._bash.commit(exclude_filesystem=True)
        return commit.id, commit.objects

    def adopt(self, state: State) -> None:
        """Take on another shell's state, whichever file system that has."""
        self._bash.checkout(*state, policy="force")

    def run(self, command: str) -> Call:
        """Run a command, and return all but its effects on the disk."""
        self._mock_calls.clear()
        streamed: list[str] = []
        result = self._bash.execute_sync(command, lambda out, err: streamed.append(out + err))
        # A command that is stopped returns none of what it had printed.
        output = ("".join(streamed) if result.error else result.stdout) + result.stderr
        missing = ": command not found" in output or result.exit_code == 127
        missing = missing or self._names_missing_program(command)
        return Call(command, output, result.exit_code, {}, list(self._mock_calls), missing)

    def _names_missing_program(self, command: str) -> bool:
        """Tell from the command itself, since `2>/dev/null || true` hides every other sign."""
        try:
            script = self._bash.analyze(command)
        except bashkit.BashError:
            return False
        places = map(posixpath.split, script.command_names)
        names = {name for folder, name in places if not folder or folder in _BINS}
        return any(
            name in _OFFLINE
            or not (_is_stock(name) or any(self._fs.exists(f"{x}/{name}") for x in _BINS))
            for name in names - {*self._mocks, *script.functions}
        )

    def scan(self, skipped: Collection[str] = (), unvisited: Collection[str] = ()) -> Disk:
        """Return all but the stock files, the `skipped` ones and the `unvisited` folders' own."""
        disk = {}
        for path, about in _walk(self._bash, self._ignored, unvisited):
            if path in skipped:
                continue
            kind, content = about["file_type"], b""
            if kind == "symlink":
                content = self._fs.read_link(path).encode()
            elif kind != "directory":
                content = self._fs.read_file(path)
            modified = about["modified"] if kind == "file" else 0.0
            disk[path] = Entry(kind, content, about["mode"], modified)
        return disk


def _open(path: str, content: bytes, opened: set[str]) -> str:
    opened.add(path)
    return content.decode(errors="replace")


def _walk(
    bash: bashkit.Bash, ignored: frozenset[str], unvisited: Collection[str] = ()
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each path with its metadata. Links are not followed."""
    folders = [""]
    while folders:
        folder = folders.pop()
        # Names alone are quicker to get, and most folders hold nothing but stock files.
        if all(f"{folder}/{name}" in ignored for name in bash.ls(folder or "/")):
            continue
        for entry in bash.read_dir(folder or "/"):
            path = f"{folder}/{entry['name']}"
            if path not in ignored:
                yield path, entry["metadata"]
                if entry["metadata"]["file_type"] == "directory" and path not in unvisited:
                    folders.append(path)


@functools.cache
def stock_files() -> frozenset[str]:
    """Return the programs, devices and settings that every shell has."""
    found = _walk(bashkit.Bash(), frozenset())
    return frozenset(path for path, about in found if about["file_type"] != "directory")


@functools.lru_cache(maxsize=4096)
def _is_stock(program: str) -> bool:
    return not bashkit.Bash().execute_sync(f"type -t {shlex.quote(program)}").exit_code


def _run_mock(
    mock: Mock, calls: list[MockCall], context: bashkit.BuiltinContext
) -> bashkit.BuiltinResult:
    unpacker = Unpacker()

    def read(path: str) -> str | None:
        try:
            return unpacker.as_text(context.fs.read_file(posixpath.join(context.cwd, path)))
        except (RuntimeError, OSError, ValueError):
            return None

    def files_in(folder: str) -> list[str]:
        try:
            entries = context.fs.read_dir(posixpath.normpath(posixpath.join(context.cwd, folder)))
        except (RuntimeError, OSError, ValueError):
            return []
        kinds = {posixpath.join(folder, x["name"]): x["metadata"]["file_type"] for x in entries}
        inner = [x for path, kind in kinds.items() if kind == "directory" for x in files_in(path)]
        return [path for path, kind in kinds.items() if kind == "file"] + inner

    args, stdin = list(context.argv), context.stdin or ""
    answer = mock if isinstance(mock, Answer) else mock(Invocation(args, stdin, read, files_in))
    for path, text in answer.writes.items():
        try:
            if text is None:
                context.fs.remove(posixpath.join(context.cwd, path), True)
            else:
                context.fs.write_file(posixpath.join(context.cwd, path), text.encode())
        except (RuntimeError, OSError, ValueError) as error:
            answer = Answer(stderr=f"{context.name}: {path}: {error}\n", exit_code=1)
            break
    calls.append(
        MockCall(posixpath.basename(context.name), args, stdin, answer.exit_code, answer.notes)
    )
    return bashkit.BuiltinResult(answer.stdout, answer.stderr, answer.exit_code)
