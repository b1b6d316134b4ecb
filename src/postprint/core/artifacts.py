"""Saved models and state: files that carry their kind and their format version.

Arrays go in safetensors, with a checksum. What people may want to read goes in JSON.
Nothing in an artifact is ever executed, and the same content always gives the same bytes.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from postprint.core.errors import InputError
from postprint.core.files import PathLike, read_input, write_output
from postprint.core.serialization import plain, to_json

# One key only: safetensors writes several in an order that varies between saves.
_METADATA_KEY = "postprint"


@dataclass(frozen=True)
class Artifact:
    """The content of a saved file."""

    kind: str
    format_version: int
    settings: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


def save_artifact(
    path: PathLike,
    *,
    kind: str,
    format_version: int,
    settings: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
) -> None:
    """Write an artifact atomically.

    Args:
        path: The file to write.
        kind: What it holds, as `method.thing`.
        format_version: The layout of `settings` and `arrays`, counted from 1 for each kind.
        settings: Anything that has a JSON form. Mappings keep their order.
        arrays: Numeric arrays by name. They come back in alphabetical order.
    """
    # safetensors writes the buffer as it lies, which scrambles a transposed or strided array.
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"kind": kind, "format_version": format_version, "settings": plain(settings)}
    header["checksum"] = _checksum(header, packed)
    metadata = {_METADATA_KEY: to_json(header, indent=None)}
    write_output(path, safetensors.numpy.save(packed, metadata=metadata))


@contextlib.contextmanager
def open_artifact(path: PathLike, *, kind: str, newest_version: int) -> Iterator[Artifact]:
    """Read an artifact, and report any fault that the block finds in it as damage.

    Build and validate the object inside the block. A missing key, a wrong type or a
    `ValueError` raised there becomes one `InputError` that names the file.

    Args:
        path: The file to read. It is never changed.
        kind: The kind expected.
        newest_version: The last format version that the caller knows.
    """
    content = read_input(path)
    header = _read_header(path, content)
    check_kind_and_version(path, header, kind=kind, newest_version=newest_version)
    with reported_as_damage(path):
        arrays = dict(sorted(safetensors.numpy.load(content).items()))  # its own order is random
        if header.pop("checksum") != _checksum(header, arrays):
            raise ValueError("its checksum does not match")
        yield Artifact(kind, header["format_version"], header["settings"], arrays)


def save_record(
    path: PathLike, *, kind: str, format_version: int, content: Mapping[str, Any]
) -> Path:
    """Write an artifact as JSON, atomically. The arguments are like those of `save_artifact`."""
    header = {"kind": kind, "format_version": format_version}
    return write_output(path, to_json({**header, **content}) + "\n")


@contextlib.contextmanager
def open_record(
    path: PathLike, *, kind: str, newest_version: int, limit: int | None = None
) -> Iterator[dict[str, Any]]:
    """Read a JSON artifact of at most `limit` bytes, as `open_artifact` reads the others."""
    content = read_input(path, limit=limit)
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise _foreign(path)
    check_kind_and_version(path, record, kind=kind, newest_version=newest_version)
    with reported_as_damage(path):
        yield record


def check_kind_and_version(
    path: PathLike, header: Mapping[str, Any], *, kind: str, newest_version: int
) -> None:
    """Refuse a file of another kind, or one that a newer postprint wrote."""
    if header.get("kind") != kind:
        raise InputError(
            f'{path}: expected a file of kind "{kind}", found "{header.get("kind")}". '
            "Check the path."
        )
    version = header.get("format_version")
    if type(version) is not int or version < 1:
        raise _damaged(path, "it has no format version")
    if version > newest_version:
        raise InputError(
            f"{path}: saved in format version {version}, but this postprint reads up to "
            f"{newest_version}. Upgrade postprint."
        )


@contextlib.contextmanager
def reported_as_damage(path: PathLike) -> Iterator[None]:
    """Turn the errors of decoding a saved file into one `InputError` that names it."""
    try:
        yield
    except KeyError as error:
        raise _damaged(path, f"{error} is missing") from error
    except (RecursionError, OverflowError) as error:
        raise _damaged(path, "it holds a value that is too large") from error
    except (safetensors.SafetensorError, ValueError, TypeError, IndexError) as error:
        raise _damaged(path, str(error).rstrip(".")) from error


def _read_header(path: PathLike, content: bytes) -> dict[str, Any]:
    length = int.from_bytes(content[:8], "little")
    if content[8:9] == b"{" and len(content) < 8 + length < 2**32:
        raise _damaged(path, "it is cut short")
    try:
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"][_METADATA_KEY])
    except (ValueError, KeyError, TypeError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise _foreign(path)
    return header


def _checksum(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> str:
    # Over sorted keys, as the files that exist have it.
    digest = hashlib.sha256(to_json(header, indent=None, sort_keys=True).encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name}{array.dtype.str}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _foreign(path: PathLike) -> InputError:
    return InputError(
        f"{path}: not a file that postprint saved, or a damaged one. "
        "Check the path and the order of the arguments."
    )


def _damaged(path: PathLike, cause: str) -> InputError:
    return InputError(f"{path}: the file is damaged ({cause}). Restore a copy, or make it again.")
