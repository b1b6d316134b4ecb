"""The one way in: tell a file's format by its content, and make a `Table` of it."""

import gzip
import io
import lzma
import zlib
from pathlib import Path

from postprint.core.decoding import decode, unfence
from postprint.core.errors import InputError
from postprint.core.files import PathLike, read_input
from . import limits
from .formats import parquet, records, workbooks
from .formats.delimited import read_delimited
from .formats.plain_numbers import read_clean
from .layout.grid import arrange
from .layout.names import name_columns
from .layout.totals import drop_totals
from .options import DECIMAL_MARKS, TableOptions
from .table import Table
from .values.columns import RawTable


def read_table(path: PathLike, options: TableOptions | None = None) -> Table:
    """Read CSV, TSV, a workbook, JSON, JSON Lines or Parquet, compressed or not.

    Args:
        path: A file or a pipe. Its content decides the format.
        options: What the user said about the file. The rest is worked out, and each guess that
            drops or reinterprets content is a `PostprintWarning`. Leave it out if the user has no
            flags for this file.

    Returns:
        The table, which may have no rows.

    Raises:
        InputError: The file is missing, damaged, too large or ambiguous.
        UnavailableError: It is Parquet, and the `parquet` extra is not installed.
    """
    content = read_input(path, limit=limits.MAX_BYTES)
    return parse_table(content, path, options or TableOptions(), has_flags=options is not None)


def parse_table(content: bytes, path: PathLike, options: TableOptions, *, has_flags: bool) -> Table:
    """Do what `read_table` does, for a caller that looks twice: a pipe can be read only once.

    Args:
        content: The file's bytes.
        path: Its name.
        options: As in `read_table`.
        has_flags: Whether the options come from the user, who can then be offered `--encoding`.
    """
    raw = drop_totals(_read_raw(content, Path(path), options, has_flags), options.totals_row)
    workbooks.check_merged_across(raw)
    return Table(raw.origin, name_columns(raw), raw.lines, DECIMAL_MARKS.get(options.decimal or ""))


def _read_raw(content: bytes, path: Path, options: TableOptions, has_flags: bool) -> RawTable:
    content = decompress(content, path)
    if parquet.is_parquet(content):
        return parquet.read_parquet(content, path)
    if content.startswith(workbooks.SIGNATURES):
        return arrange(workbooks.read_workbook(content, path, options.sheet), options.header_line)
    if clean := read_clean(content, path, options):
        return clean
    text = unfence(decode(content, path, options.encoding, has_flag=has_flags))
    if records.is_json(text, path):
        return records.read_json(text, path)
    return arrange(read_delimited(text, path, options), options.header_line)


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
