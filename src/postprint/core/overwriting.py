"""The one rule for what a command may replace without `--force`.

That is a saved model of the kind that it writes, or a file that it wrote itself and nobody has
changed. A demo may replace only the latter. `console.verb` gives each command its `Guard`, and
`core.files` consults it. Python's callers have none: as in pandas, `save` replaces its path.
"""

import contextlib
import functools
import json
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from postprint.core.errors import InputError, listing
from postprint.core.receipts import add_receipt, fingerprint, read_receipts

# These are drawn from other files, so any verb of a method may draw over another's.
_VIEW_SUFFIXES = (".html", ".htm", ".png", ".svg", ".pdf")
_MISREADINGS = (ValueError, KeyError, TypeError, AttributeError, RuntimeError, EOFError)
_FOREIGN = "this file exists, and `postprint {}` has no record of writing it"


@dataclass
class _Output:
    """A path that was checked, and its size and time when it was last found safe to replace."""

    shown: Path
    kind: str | None
    version: tuple[int, int] | None


@dataclass
class Guard:
    """What one running command may replace.

    Attributes:
        command: Its words, such as `tpop profile export`.
        force: Whether `--force` was given.
        folder: A demo's folder, resolved. `None` for any other verb.
        demo: The guard of the demo that this command is a step of.
    """

    command: str
    force: bool = False
    folder: Path | None = None
    demo: "Guard | None" = None
    _outputs: dict[Path, _Output] = field(default_factory=dict)

    @functools.cached_property
    def _left(self) -> dict[str, str]:
        """The fingerprint of each file as this demo left it, by its path from the folder."""
        receipts = read_receipts(self.folder) if self.folder else {}
        return {name: by[self.command] for name, by in receipts.items() if self.command in by}

    def claim(self, path: Path, kind: str | None = None, *, is_spent: bool = False) -> None:
        """Refuse a path whose file would be lost, or else note it as an output."""
        target = path.resolve()
        if target not in self._outputs:
            if not is_spent and (cause := self._objection(target, kind)):
                raise self._refusal(path, cause)
            self._outputs[target] = _Output(path, kind, _version(target))

    def refuse(self, path: Path, cause: str, what: str) -> None:
        """Refuse a file for a method's own reason, unless it is forced or a demo's own."""
        if not (self.force or (self.demo and self.demo.wrote(path.resolve()))):
            raise self._refusal(path, cause, what)

    def check_again(self, target: Path) -> None:
        """Refuse an output that someone has made or changed since it was claimed."""
        output = self._outputs.get(target)
        if output and output.version != _version(target) and self._objection(target, output.kind):
            raise InputError(f"{output.shown}: it was changed while this command ran, and is kept.")

    def record(self, target: Path) -> None:
        """Leave the receipts for a file that has just been written."""
        output, demo = self._outputs.get(target), self.demo or self
        if output:
            output.version = _version(target)
        if output and not output.kind and not self.folder:
            add_receipt(target.parent, target.name, self.command, fingerprint(target))
        demo.adopt([target])

    def adopt(self, paths: Iterable[Path]) -> None:
        """Leave a demo's receipts for the files, among these, that lie in its folder."""
        for target in map(Path.resolve, paths):
            if self.folder and (name := self._name(target)) and target.is_file():
                sha256 = fingerprint(target)
                if self._left.get(name) != sha256:
                    self._left[name] = sha256
                    add_receipt(self.folder, name, self.command, sha256)

    def holds(self, path: Path) -> bool:
        """Return whether this is a demo, and the path lies in its folder."""
        return self._name(path.resolve()) is not None

    def wrote(self, target: Path) -> bool:
        """Return whether a file is just as this demo left it."""
        name = self._name(target)
        return name in self._left and self._left[name] == fingerprint(target)

    def check_folder(self, shown: Path) -> None:
        """Refuse a demo's folder if any file that it left there has been changed."""
        paths = [shown / name for name in self._left]
        if changed := [path for path in paths if self._objection(path.resolve(), None)]:
            raise self._refusal(listing(changed, limit=4), "changed since the demo last ran")

    def _objection(self, target: Path, kind: str | None) -> str | None:
        """Return why a file must stay, or `None` if nothing would be lost with it."""
        if self.force or not (target.is_file() and target.stat().st_size):
            return None
        if not target.stat().st_mode & stat.S_IWUSR:
            return "this file is read-only"
        try:
            if (demo := self.demo or self).folder:
                return None if demo.wrote(target) else _FOREIGN.format(demo.command)
            return _why_not_of_kind(target, kind) if kind else self._why_not_own(target)
        except OSError as error:
            return f"this file exists, and cannot be read ({error.strerror})"

    def _why_not_own(self, target: Path) -> str | None:
        receipts, now = read_receipts(target.parent).get(target.name, {}), fingerprint(target)
        writers = [command for command, sha256 in receipts.items() if sha256 == now]
        if self.command in writers:
            return None
        if writers:
            is_kin = writers[0].partition(" ")[0] == self.command.partition(" ")[0]
            if is_kin and target.suffix.lower() in _VIEW_SUFFIXES:
                return None
            return f"this file holds what `postprint {writers[0]}` wrote"
        if receipts:
            return "this file has been changed since postprint wrote it"
        return _FOREIGN.format(self.command)

    def _name(self, target: Path) -> str | None:
        if self.folder and target.is_relative_to(self.folder):
            return target.relative_to(self.folder).as_posix()
        return None

    def _refusal(self, place: object, cause: str, what: str = "file") -> InputError:
        remedy = "Give --out a new folder" if self.folder or self.demo else f"Name a new {what}"
        return InputError(f"{place}: {cause}. {remedy}, or give --force to replace it.")


current_guard: ContextVar[Guard | None] = ContextVar("current_guard", default=None)


@contextlib.contextmanager
def guarding(command: str, *, force: bool, folder: Path | None = None) -> Iterator[None]:
    """Apply the rule to a command, or with `folder` to a demo. A demo's steps share its force."""
    outer = current_guard.get()
    demo = outer if outer and outer.folder else None
    guard = Guard(command, force or bool(demo and demo.force), folder and folder.resolve(), demo)
    if folder:
        guard.check_folder(folder)
    token = current_guard.set(guard)
    try:
        yield
    finally:
        current_guard.reset(token)


@contextlib.contextmanager
def unguarded() -> Iterator[None]:
    """Run a part of a command as Python would, such as an experiment on files of its own."""
    token = current_guard.set(None)
    try:
        yield
    finally:
        current_guard.reset(token)


def refuse_unless_forced(path: Path, cause: str, *, what: str = "file") -> None:
    """Refuse to replace a file for a reason that only its method can see, such as used state.

    Args:
        path: The file.
        cause: What would be lost, with no full stop. The remedy is added to it.
        what: What the user could name anew instead: a file, a folder, a user.
    """
    guard = current_guard.get()
    if guard is None:
        raise InputError(f"{path}: {cause}. Name a new {what}.")
    guard.refuse(path, cause, what)


def _version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


def _why_not_of_kind(path: Path, kind: str) -> str | None:
    import numpy as np
    from safetensors import SafetensorError, safe_open

    try:
        if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):
            with np.load(path) as arrays:
                header = arrays["postprint" if "postprint" in arrays else "header"].item()
        else:
            with safe_open(path, framework="numpy") as saved:
                header = saved.metadata()["postprint"]
        found = json.loads(header)["kind"]
    except (SafetensorError, zipfile.BadZipFile, zlib.error, *_MISREADINGS):
        return f'this file exists, and is no saved "{kind}"'
    return None if found == kind else f'this file is a saved "{found}", not a "{kind}"'
