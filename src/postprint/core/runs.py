"""Run folders: where long work keeps its checkpoints, so that a rerun can resume it."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from postprint.core.artifacts import check_kind_and_version, open_record, save_record
from postprint.core.errors import InputError, listing
from postprint.core.files import PathLike, check_output_folder, is_stream
from postprint.core.serialization import plain, to_json

_FORMAT_VERSION = 1


@contextlib.contextmanager
def open_run(folder: PathLike, *, kind: str, settings: Mapping[str, Any]) -> Iterator[Path]:
    """Start or resume a run, and yield its folder, which is this block's alone.

    The lock is the operating system's, so a killed process leaves none behind.

    Args:
        folder: Made if it is missing. The settings are kept in its `run.json`.
        kind: What work this is, as `method.thing`.
        settings: All that the results depend on, in any form that JSON can hold. Leave out
            what may change between the parts of a run, such as the number of workers.

    Raises:
        InputError: The folder is in use, or was started with another kind or other settings.
    """
    folder = check_output_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with hold_lock(folder):
        record = folder / "run.json"
        if record.exists():
            with open_record(record, kind=kind, newest_version=_FORMAT_VERSION) as saved:
                before = dict(saved["settings"])
            _refuse_changes(folder, before, plain(settings))
        else:
            content = {"settings": settings}
            save_record(record, kind=kind, format_version=_FORMAT_VERSION, content=content)
        yield folder


def check_run(folder: Path) -> None:
    """Refuse a run folder that a newer postprint laid out. Whatever reads one calls this first.

    Results that were copied out without their `run.json` pass.
    """
    record = folder / "run.json"
    try:
        header = dict(json.loads(record.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return
    if "kind" in header and "format_version" in header:  # other tools use the file's name too
        check_kind_and_version(record, header, kind=header["kind"], newest_version=_FORMAT_VERSION)


@contextlib.contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Be the only writer of a folder or a file, or raise an `InputError` at once.

    A file's lock is on a sibling, since one on the file itself would be lost when it is replaced.
    """
    if is_stream(path):
        yield
        return
    target = path.resolve()
    lock = target / ".lock" if target.is_dir() else target.with_name(f"{target.name}.lock")
    try:
        held = filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{path}: another run is writing here. Wait for it to end, or stop it."
        ) from None
    except OSError as error:  # such as a lock file that another user left in a shared folder
        raise InputError(
            f"{path}: cannot be locked ({error.strerror or error}). Check the permissions of "
            f"{lock}, or remove it if no other run is writing here."
        ) from None
    with held:
        yield


def _refuse_changes(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    changes = [
        f"{name} was {_brief(before.get(name))} and is now {_brief(now.get(name))}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    if changes:
        raise InputError(
            f"{folder}: this run was started with other settings: {listing(changes)}.\n"
            "Use the earlier settings to resume it, or name a new folder."
        )


def _brief(value: Any) -> str:
    text = to_json(value, indent=None)
    return text if len(text) <= 80 else f"{text[:77]}..."
