"""Checking paths before work starts, and writing files whole or not at all."""

import contextlib
import filecmp
import io
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from postprint.core.errors import InputError, UnavailableError, listing
from postprint.core.interrupts import uninterrupted
from postprint.core.overwriting import current_guard

PathLike = str | os.PathLike[str]

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
MAX_PIPED_BYTES = 2**29


@contextlib.contextmanager
def open_input(path: PathLike, *, limit: int | None = None) -> Iterator[io.BufferedReader]:
    """Open a file or pipe that the user named, or say why it cannot be read. It is not empty.

    Args:
        path: A file, or a pipe, which is taken into memory so that any reader can seek in it.
        limit: The most bytes to accept. By default a file has none, and a pipe `MAX_PIPED_BYTES`.
    """
    try:
        with Path(path).open("rb") as stream:
            if not stream.peek(1):
                raise InputError(f"{path}: the file is empty. Check that it was saved.")
            if Path(path).is_file():
                _check_size(path, os.fstat(stream.fileno()).st_size, limit)
                yield stream
            else:
                limit = limit or MAX_PIPED_BYTES
                content = stream.read(limit + 1)
                _check_size(path, len(content), limit)
                yield io.BufferedReader(io.BytesIO(content))
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path}: expected a file, found a folder. Name a file in it.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def read_input(path: PathLike, *, limit: int | None = None) -> bytes:
    """Return the bytes of a file or pipe that the user named. See `open_input`."""
    with open_input(path, limit=limit) as stream:
        return stream.read()


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the visible files with these endings, at any depth, sorted and relative."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:  # a link that leads back
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += [
            Path(parent, name).relative_to(folder)
            for name in names
            if name.lower().endswith(tuple(suffixes)) and not name.startswith(".")
        ]
    return sorted(found)


def is_stream(path: Path) -> bool:
    """Return whether a path is a pipe or a device, such as /dev/null, which keeps nothing."""
    return path.is_char_device() or path.is_fifo()


def check_output(
    path: PathLike,
    *,
    inputs: Iterable[PathLike | None] = (),
    suffixes: Collection[str] = (),
    kind: str | None = None,
    is_spent: bool = False,
) -> Path:
    """Refuse an output path, before any long work is done.

    It must be writable. In a command, a file that is there must also be one that the command may
    replace: see `core.overwriting`. The first check of a path decides that.

    Args:
        path: The file to be written. Missing folders are made when it is.
        inputs: Files that the work reads, which it must not overwrite, even with `--force`.
        suffixes: The allowed endings, such as `".lp"`; any if empty.
        kind: The kind, if the file is a saved model. Any file of that kind may be replaced.
        is_spent: The caller has found that the file holds nothing that would be lost.
    """
    path = check_writable(path, inputs=inputs, suffixes=suffixes)
    if guard := current_guard.get():
        guard.claim(path, kind, is_spent=is_spent)
    return path


def check_writable(
    path: PathLike, *, inputs: Iterable[PathLike | None] = (), suffixes: Collection[str] = ()
) -> Path:
    """Like `check_output`, for state that is read and written back, and so is not replaced."""
    path = Path(path)
    if suffixes and not path.name.lower().endswith(tuple(suffixes)):
        raise InputError(f"{path}: unknown format. End the name with one of {listing(suffixes)}.")
    try:
        if path.is_dir():
            raise InputError(f"{path}: expected a file to write, found a folder. Name a file.")
        if any(other is not None and Path(other).resolve() == path.resolve() for other in inputs):
            raise InputError(f"{path}: this is also an input, and would be lost. Name a new file.")
        if not is_stream(path):
            check_output_folder(path.resolve().parent, shown=path)
    except OSError as error:
        raise _unwritable(path, error) from None
    return path


def check_plot(path: PathLike | None, *, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse a path, if one is given, to which no plot could be written."""
    if path:
        check_output(path, inputs=inputs, suffixes=PLOT_SUFFIXES)


def check_output_folder(folder: PathLike, *, shown: PathLike | None = None) -> Path:
    """Refuse a folder in which no file could be made. Nothing is left behind."""
    folder = Path(folder)
    try:
        absolute = folder.resolve()
        existing = next(place for place in (absolute, *absolute.parents) if place.exists())
        # Permission bits do not tell: a disk can be read-only, and root ignores them.
        with tempfile.TemporaryFile(dir=existing):
            pass
    except OSError as error:
        raise _unwritable(Path(shown or folder), error) from None
    return folder


@dataclass(frozen=True)
class _Change:
    """A finished file that waits to take its place, or with no `temporary` a removal."""

    shown: Path
    temporary: Path | None


_waiting: ContextVar[dict[Path, _Change] | None] = ContextVar("waiting", default=None)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Make the files that the block writes or removes change at its end, all of them or none.

    Until then they are not at their paths. Keep long work, and so checkpoints, out of the block.
    """
    if _waiting.get() is not None:
        yield
        return
    changes: dict[Path, _Change] = {}
    token = _waiting.set(changes)
    try:
        yield
        _commit(changes)
    finally:
        _waiting.reset(token)
        for change in changes.values():
            _discard(change.temporary)


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same ending, which replaces `path` if the block succeeds.

    After a failure or an interrupt the old file is as it was.

    Raises:
        UnavailableError: The operating system refused the write.
    """
    path = Path(path)
    with _reporting_failure(path):
        if is_stream(path):  # /dev/null or a pipe: renaming over it would destroy it
            yield path
            return
        target = path.resolve()  # write through a symbolic link, not over it
        if (guard := current_guard.get()) and guard.holds(target):
            guard.claim(path)  # a demo's example
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = _hidden_sibling(target, path.name)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            _submit(target, _Change(path, temporary))
        except BaseException:
            _discard(temporary)
            raise


def remove_output(path: PathLike) -> None:
    """Remove an earlier run's file, if it is there, because this run has none to put there."""
    path = check_output(path)
    if path.is_file():
        _submit(path.resolve(), _Change(path, None))


def write_output(path: PathLike, content: bytes | str) -> Path:
    """Write bytes, or text as UTF-8, atomically."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(path)


def move_outputs(paths: Iterable[Path], folder: Path) -> list[Path]:
    """Move into a folder, together, the files that a host library has saved elsewhere."""
    moved = []
    with together():
        for path in sorted(paths):
            target = folder / path.name
            is_same = target.is_file() and filecmp.cmp(path, target, shallow=False)
            with atomic_path(check_output(target, is_spent=is_same)) as temporary:
                shutil.move(path, temporary)
            moved.append(target)
    return moved


def _check_size(path: PathLike, size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        raise InputError(f"{path}: larger than the limit of {limit:,} bytes. Use a smaller file.")


def _submit(target: Path, change: _Change) -> None:
    changes = _waiting.get()
    if changes is None:
        _commit({target: change})
        return
    if target in changes:
        _discard(changes[target].temporary)
    changes[target] = change


def _commit(changes: dict[Path, _Change]) -> None:
    guard = current_guard.get()
    try:
        if guard:
            for target in changes:
                guard.check_again(target)
    except InputError as error:  # keep both the user's edit and the work
        kept = [
            new.rename(new.with_name(new.name[1:]))
            for change in changes.values()
            if (new := change.temporary)
        ]
        raise InputError(f"{error} What would have been written is in {listing(kept)}.") from None
    # One rename is whole by itself, and a library leaves its host's signals alone where it can.
    with uninterrupted() if guard or len(changes) > 1 else contextlib.nullcontext():
        _rename_all(changes)
        for target, change in changes.items():
            if guard and change.temporary:
                guard.record(target)


def _rename_all(changes: dict[Path, _Change]) -> None:
    """If one fails, as when Excel has the file open, put back those that came before it."""
    with contextlib.ExitStack() as spares, contextlib.ExitStack() as undo:
        for number, (target, change) in enumerate(changes.items(), start=1):
            with _reporting_failure(change.shown):
                spare = None
                if number < len(changes) and target.exists():
                    spare = _hidden_sibling(target, target.name)
                    spares.callback(_discard, spare)
                    try:
                        spare.hardlink_to(target)
                    except OSError:  # some disks have no links
                        shutil.copy2(target, spare)
                if change.temporary:
                    change.temporary.replace(target)
                else:
                    target.unlink(missing_ok=True)
            if spare:
                undo.callback(spare.replace, target)
            else:
                undo.callback(_discard, target)
        undo.pop_all()


@contextlib.contextmanager
def _reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"{path}: could not be written ({error.strerror or error}). Any earlier file is "
            "unchanged.\nCheck the free space and the folder's permissions."
        ) from error


def _hidden_sibling(target: Path, name: str) -> Path:
    return target.with_name(f".{secrets.token_hex(6)}-{name[-60:]}")


def _discard(path: Path | None) -> None:
    if path:
        path.unlink(missing_ok=True)


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.")
