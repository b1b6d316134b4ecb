"""`GATE.journal`: what a running gate has decided since its file was last saved.

After a line of JSON come two slots, written in turn, so that one is whole if a kill tears the
other. Each holds the arrays of `State.changing` as little-endian bytes, then a checksum. That
covers the calibration too, so a slot can only ever be applied to the gate that wrote it. Nothing
is replayed, and the file never grows.
"""

import dataclasses
import hashlib
import json
from pathlib import Path

import numpy as np

from postprint.core.artifacts import check_kind_and_version, reported_as_damage
from postprint.core.errors import InputError, UnavailableError
from postprint.core.serialization import digest
from ..algorithm.state import State

KIND = "oscs.journal"
FORMAT_VERSION = 2

_OPENING = f'{{"kind": "{KIND}", '.encode()
_HEADER = _OPENING + f'"format_version": {FORMAT_VERSION}}}\n'.encode()
_MAX_BYTES = 2**20
_CHECKSUM_BYTES = 32


class Journal:
    """Writes the journal of a gate whose lock the caller holds. It replaces any earlier one."""

    def __init__(self, gate: Path, state: State) -> None:
        path = journal_of(gate)
        if path.exists() and _read(path) is None:
            raise InputError(f"{path}: this is not a gate's journal, and would be lost. Move it.")
        self._slot = 0
        self.follow(state)
        try:
            self._file = path.open("wb", buffering=0)
            # Taking the space now leaves a full disk nothing to refuse later.
            self._file.write(_HEADER + 2 * self.record())
        except OSError as error:
            raise UnavailableError(f"{path}: cannot be written ({error.strerror}).") from None

    def follow(self, state: State) -> None:
        """Record this state from now on."""
        self._arrays, self._calibration = state.changing(), _identify(state)

    def record(self) -> bytes:
        """Return the content of a slot. No item may be decided meanwhile."""
        parts = (array.astype(array.dtype.newbyteorder("<")) for array in self._arrays)
        content = b"".join(part.tobytes() for part in parts)
        return content + _checksum(self._calibration, content)

    def write(self, record: bytes) -> None:
        """Hand a record to the operating system, which keeps it if this process is killed."""
        self._file.seek(len(_HEADER) + self._slot * len(record))
        if self._file.write(record) != len(record):
            raise OSError("the journal was written only in part")
        self._slot = 1 - self._slot

    def close(self) -> None:
        """Close the file, and leave it there."""
        self._file.close()


def journal_of(gate: Path) -> Path:
    """Return the path of a gate's journal, which like its lock lies beside the real file."""
    target = gate.resolve()
    return target.with_name(f"{target.name}.journal")


def catch_up(gate: Path, state: State) -> None:
    """Bring a state that was just read from `gate` up to its journal's last whole record."""
    path = journal_of(gate)
    header, _, slots = (_read(path) or b"").partition(b"\n")
    if not slots:
        return
    with reported_as_damage(path):
        declared = json.loads(header)
    check_kind_and_version(path, declared, kind=KIND, newest_version=FORMAT_VERSION)
    arrays, calibration = state.changing(), _identify(state)
    if declared["format_version"] == 1 and state.settings.estimator == "rank":
        arrays[-1] = arrays[-1][:-1]  # its `regime` lacked the last entry
    size = sum(array.nbytes for array in arrays)
    for start in (0, size + _CHECKSUM_BYTES):
        content, checksum = slots[start:][:size], slots[start + size :][:_CHECKSUM_BYTES]
        seen = int.from_bytes(content[:8], "little")
        if checksum == _checksum(calibration, content) and seen > state.seen:
            offset = 0
            for array in arrays:
                array[:] = np.frombuffer(content, array.dtype.newbyteorder("<"), array.size, offset)
                offset += array.nbytes


def discard(gate: Path) -> None:
    """Remove a journal that the gate's file has overtaken."""
    path = journal_of(gate)
    if _read(path) is not None:
        path.unlink()


def _read(path: Path) -> bytes | None:
    """Return a journal's bytes, or `None` if there is no file, or one of another kind."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}), and may hold the gate's last decisions. "
            "Check its permissions."
        ) from None
    return content if _OPENING.startswith(content[: len(_OPENING)]) else None


def _identify(state: State) -> bytes:
    estimator = state.estimator
    names = (field.name for field in dataclasses.fields(estimator))
    fixed = {name: getattr(estimator, name) for name in names if name not in estimator.CHANGING}
    return digest(state.settings, fixed, state.attacks).encode()


def _checksum(calibration: bytes, content: bytes) -> bytes:
    return hashlib.sha256(calibration + content).digest()
