"""Files packed with gzip or xz."""

import gzip
import io
import lzma
import zlib
from pathlib import Path

from postprint.core.errors import InputError
from .. import limits


def decompress(content: bytes, path: Path) -> bytes:
    """Return the content of a gzip or xz file, and any other file as it is."""
    stream: io.BufferedIOBase
    if content.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=io.BytesIO(content))
    elif content.startswith(b"\xfd7zXZ\x00"):
        stream = lzma.LZMAFile(io.BytesIO(content))  # noqa: SIM115 (closed below)
    else:
        return content
    try:
        with stream:
            unpacked = stream.read(limits.unpacked_limit(len(content)) + 1)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(
            f"{path}: the compressed file is damaged or cut short ({error}). Copy it again."
        ) from None
    limits.check_unpacked(path, len(unpacked), len(content))
    return unpacked
