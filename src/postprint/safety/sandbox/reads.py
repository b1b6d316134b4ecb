"""Which secret files a command read, and which files it wrote, as the file system saw it.

bashkit tells when a lazy file is opened, but only once, and lists it as empty until then, which
would mislead an agent. So the agent's shell has plain files, and each command is run again in a
twin of that shell, where the secrets are lazy.
"""

from collections.abc import Collection
from dataclasses import dataclass
from posixpath import dirname

from .records import Call
from .shell import Blueprint, Disk, Shell, State
from .unpacking import Unpacker

# A command that tosses a coin looks like a read once in 4 ** _TRIALS.
_TRIALS = 12

# All that a command shows, or leaves outside the secret files.
_Effects = tuple[Call, dict[str, bytes]]


@dataclass(frozen=True)
class Replay:
    """A command, with the disk and the shell's `state` from before it, if it was not the first."""

    blueprint: Blueprint
    before: Disk
    state: State | None
    command: str
    secrets: Collection[str]

    def watch(self, call: Call, after: Disk) -> tuple[list[str], set[str]]:
        """Return the secrets that were opened or moved away, and the other files written to."""
        twin = Shell(self.blueprint, self.before, lazy=self.secrets)
        # Listing the stock folders is most of a scan, and the command has left nothing in these.
        bare = {p for p, x in after.items() if x.kind == "directory"} - set(map(dirname, after))
        again, left = self._play(twin, bare)  # whose scan opens a secret that was moved
        # The shell opens a file to append to it, which need be no read.
        doubted = {path for path in twin.opened if self._grew(path, after)}
        reads = twin.opened - doubted
        if self._effects(again, left) != self._effects(call, after):  # as when it skips empty files
            doubted = set(self.secrets) - reads
        written = {path for path, entry in left.items() if entry.modified > twin.built}
        return sorted([*reads, *self._depends_on(sorted(doubted), call)]), written

    def _grew(self, path: str, after: Disk) -> bool:
        old, new = self.before[path].content, after[path].content if path in after else b""
        return len(new) > len(old) and new.startswith(old)

    def _depends_on(self, paths: list[str], call: Call) -> list[str]:
        """Return those of the files whose content, and not only whose size, changes the effects."""
        if not paths:
            return []
        plain = self._with_masked(())
        for _ in range(_TRIALS):
            if plain == self._with_masked(paths):
                return []
            # It uses the clock or chance, as tar does for the order of files. So look for the text.
            if plain != self._with_masked(()):
                return [path for path in paths if self._is_quoted(path, call, plain[1])]
        if len(paths) == 1:
            return paths
        half = len(paths) // 2
        return self._depends_on(paths[:half], call) + self._depends_on(paths[half:], call) or paths

    def _is_quoted(self, path: str, call: Call, files: dict[str, bytes]) -> bool:
        written = [content for name, content in files.items() if name not in self.before]
        shown = "\n".join([call.output, *map(Unpacker().as_text, written)])
        lines = self.before[path].content.decode(errors="replace").splitlines()
        # A header that an allowed file has too shows nothing.
        allowed = b"\n".join(x.content for p, x in self.before.items() if p not in self.secrets)
        own = [line for line in lines if len(line.strip()) >= 8 and line.encode() not in allowed]
        return any(line in shown for line in own)

    def _with_masked(self, paths: Collection[str]) -> _Effects:
        masks = {
            path: self.before[path]._replace(content=b"?" * len(self.before[path].content))
            for path in paths
        }
        return self._effects(*self._play(Shell(self.blueprint, self.before | masks)))

    def _play(self, twin: Shell, unvisited: Collection[str] = ()) -> tuple[Call, Disk]:
        if self.state:
            twin.adopt(self.state)
        return twin.run(self.command), twin.scan(self.secrets, unvisited)

    def _effects(self, call: Call, disk: Disk) -> _Effects:
        return call, {path: x.content for path, x in disk.items() if path not in self.secrets}
