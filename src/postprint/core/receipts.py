"""Which command wrote a file, and what it held then.

A table or a picture cannot say who made it, so each folder that a command writes to has a hidden
file of receipts. It lies beside the outputs, and not in the cache, so that it moves with them and
outlives a container. A lost receipt costs one `--force`.
"""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

RECEIPTS = ".postprint-outputs"

# Receipts are only ever added, so commands that share a folder need no lock. Outdated ones are
# dropped each time that the file has grown by this much.
_TIDY_BYTES = 2**20


def fingerprint(path: Path) -> str:
    """Return the SHA-256 of a file's bytes."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_receipts(folder: Path) -> Mapping[str, Mapping[str, str]]:
    """Return the last fingerprint that each command left, by file and then by command."""
    try:
        found = (folder / RECEIPTS).stat()
        return _parse(folder / RECEIPTS, (found.st_ino, found.st_size, found.st_mtime_ns))
    except OSError:
        return {}


def add_receipt(folder: Path, name: str, command: str, sha256: str) -> None:
    """Note that a command has written a file, given by its path from the folder."""
    line = _line(name, command, sha256)
    with contextlib.suppress(OSError):
        with open(folder / RECEIPTS, "ab", buffering=0, opener=_open_no_link) as stream:
            stream.write(line)
            size = stream.tell()
        if size % _TIDY_BYTES < len(line):
            _tidy(folder)


@functools.lru_cache(maxsize=8)
def _parse(path: Path, version: tuple[int, ...]) -> dict[str, dict[str, str]]:
    receipts: dict[str, dict[str, str]] = {}
    for line in path.read_bytes().splitlines():
        with contextlib.suppress(ValueError, TypeError, RecursionError):  # cut short, or edited
            name, command, sha256 = map(str, json.loads(line))
            receipts.setdefault(name, {})[command] = sha256
    return receipts


def _tidy(folder: Path) -> None:
    lines = [
        _line(name, command, sha256)
        for name, receipts in read_receipts(folder).items()
        if (folder / name).exists()
        for command, sha256 in receipts.items()
    ]
    with open(folder / RECEIPTS, "wb", opener=_open_no_link) as stream:
        stream.write(b"".join(lines))


def _line(name: str, command: str, sha256: str) -> bytes:
    return f"{json.dumps([name, command, sha256])}\n".encode()


def _open_no_link(path: str, flags: int) -> int:
    """In a shared folder such as /tmp, someone else may have put a link under this name."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o666)
