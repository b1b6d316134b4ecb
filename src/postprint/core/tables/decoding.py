"""From a file's bytes to its text: compression, then encoding."""

import codecs
import gzip
import io
import lzma
import re
import zlib
from pathlib import Path

from postprint.core.errors import InputError, warn
from postprint.core.tables import limits

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_FENCED = re.compile(r"(\s*+)```[^\r\n]*+(.*[\r\n])```\s*", re.DOTALL)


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


def decode(content: bytes, path: Path, encoding: str | None = None, *, table: bool = False) -> str:
    """Return a file's text, without byte-order marks or a code fence around it.

    Only a `table`'s messages offer `--encoding`, since commands have no such flag for other text.
    """
    remedy = "give --encoding" if table else "save it as UTF-8"
    encoding = encoding or _evident_encoding(content)
    try:
        text = content.decode(encoding or "utf-8")
    except LookupError:
        raise InputError(
            f'--encoding: unknown encoding "{encoding}". Try utf-8, utf-16, cp1252 or shift_jis.'
        ) from None
    except UnicodeError:
        if encoding:
            raise InputError(
                f"{path}: not valid {encoding} text. Check that it is whole, and {remedy}."
            ) from None
        text = content.decode("cp1252", errors="replace")
        if "\0" in text or "\N{REPLACEMENT CHARACTER}" in text:
            raise _not_text(path, table) from None
        warn(
            "encoding_guessed",
            f"{path}: not UTF-8, so read as Western European text (cp1252). "
            f"If letters look wrong, {remedy}.",
        )
    if "\0" in text:
        raise _not_text(path, table)
    # Files that were joined end to end have a mark at each seam.
    text = text.replace("\ufeff", "")
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text  # the fence's line stays, to keep the count


def _evident_encoding(content: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero in every other byte of digits and Latin letters.
    head = content[:4096]
    for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if high_bytes.count(0) > len(head) / 4:
            return encoding
    return None


def _not_text(path: Path, table: bool) -> InputError:
    if not table:
        return InputError(
            f"{path}: holds bytes that are not text. Give a plain text file in UTF-8."
        )
    return InputError(
        f"{path}: holds bytes that are not text, so it is damaged or not a table.\n"
        "Save it as CSV, xlsx, JSON or Parquet, or give its --encoding."
    )
