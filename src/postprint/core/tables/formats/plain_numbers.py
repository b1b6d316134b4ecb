"""The quick way through a large CSV file, taken once it is proven to hold plain numbers alone."""

import functools
import io
from pathlib import Path

import numpy as np

from .. import limits
from ..cells import Origin
from ..layout.headers import is_word
from ..options import TableOptions
from ..values.columns import Column, ParsedColumn, PlacedColumn, RawTable
from ..values.decimals import Certainty, choose_decimal, proven_marks
from ..values.numbers import report_guess
from .delimited import guess_delimiter, warn_if_cut_short

SMALLEST_BYTES = 2**20  # below this, importing pandas takes longer than it saves
_SAMPLE_BYTES = 2**14
_NUMBER_BYTES = b"0123456789.eE+-"


def read_clean(content: bytes, path: Path, options: TableOptions) -> RawTable | None:
    """Return what the careful route would, or `None` unless the file is plainly clean."""
    if len(content) < SMALLEST_BYTES or not _allows(options):
        return None
    start = content.find(b"\n") + 1
    try:
        first_line = content[:start].decode("utf-8-sig")
    except UnicodeError:
        return None
    delimiter = options.delimiter_character or guess_delimiter(first_line)
    header = [_unquote(name.strip()) for name in first_line.split(delimiter or ",")]
    if not _is_plain_header(header) or "\r" in first_line.rstrip():
        return None
    separator = (delimiter or ",").encode()
    height = _count_rows(content, separator, len(header))
    if not height:
        return None
    guessed = {} if options.decimal else _guessed_points(content, start, delimiter)
    if guessed is None:
        return None
    if content.find(b"E", start) >= 0 and b"E+" in content:  # a spreadsheet's rounding, to report
        return None
    limits.check_size(path, rows=height, columns=len(header))

    import pandas

    try:
        frame = pandas.read_csv(
            io.BytesIO(content),
            sep=separator.decode(),
            header=0,  # `skiprows` would take pandas off its quickest route
            names=range(len(header)),
            dtype=np.float64,
            na_filter=False,
        )
    except ValueError:  # a blank cell, or one like "1-2"
        return None
    if len(frame) != height:  # a blank line in a lone column, or a stray carriage return
        return None

    def cells(position: int) -> list[str]:
        rows = filter(None, content[start:].splitlines())
        return [row.split(separator)[position].decode() for row in rows]

    origin = Origin(path, delimiter=delimiter, is_laid_out=True)
    for position, sample in guessed.items():
        place = functools.partial(_place, origin, header[position])
        report_guess(PlacedColumn(sample, place), ".")
    if not content.endswith((b"\n", b"\r")):
        last_rows = content[max(start, len(content) - _SAMPLE_BYTES) :].splitlines()[1:]
        last_cells = [row.rpartition(separator)[2].decode() for row in last_rows]
        warn_if_cut_short(last_cells, origin.place(height + 1))
    columns = [
        ParsedColumn(frame[position].to_numpy(), functools.partial(cells, position))
        for position in frame
    ]
    return RawTable(origin, header, columns, range(2, height + 2))


def _allows(options: TableOptions) -> bool:
    return (
        options.encoding is None
        and options.decimal != "comma"
        and options.header_line in (None, 1)
        and options.delimiter_character in (None, ",", ";", "\t", "|")
    )


def _unquote(name: str) -> str:
    return name[1:-1].strip() if len(name) > 1 and name[0] == name[-1] == '"' else name


def _is_plain_header(header: list[str]) -> bool:
    """Return whether all names are plain words. The first may be blank, over an index."""
    names = header if header[0] else header[1:]
    return bool(names) and all(
        is_word(name) and name.isprintable() and name[0] != "'" and not {'"', "="} & set(name)
        for name in names
    )


def _count_rows(content: bytes, separator: bytes, width: int) -> int:
    """Return the number of rows if each has `width` cells of numerals alone, or else 0."""
    skeleton = content.translate(None, _NUMBER_BYTES)
    start = skeleton.find(b"\n") + 1
    tail = content[-_SAMPLE_BYTES:]
    end = len(skeleton) - (len(tail) - len(tail.rstrip(b"\r\n")))
    line_end = b"\r\n" if skeleton.endswith(b"\r\n", 0, start) else b"\n"
    row = separator * (width - 1)
    height = (end - start + len(line_end)) // len(row + line_end)
    return height if skeleton[start:end] == (row + line_end) * (height - 1) + row else 0


def _guessed_points(content: bytes, start: int, delimiter: str | None) -> dict[int, Column] | None:
    """Return a sample of each column whose points only likely mark decimals.

    `None` says that the first and last rows leave it open whether a point marks thousands. In a
    sorted file, only one end has the numbers that are too small for a mark.
    """
    head = content[start : content.find(b"\n", start + _SAMPLE_BYTES)]
    tail = content[content.find(b"\n", max(start, len(content) - _SAMPLE_BYTES)) :]
    sample = (head + tail).decode()
    if "." not in sample:
        return None if content.find(b".", start) >= 0 else {}
    rows = [line.split(delimiter or ",") for line in sample.splitlines()]
    columns = [Column(list(cells)) for cells in zip(*filter(any, rows), strict=False)]
    proven = proven_marks(columns)
    certainties = [choose_decimal(column, proven, delimiter)[1] for column in columns]
    if Certainty.AMBIGUOUS in certainties:
        return None
    return {at: columns[at] for at, x in enumerate(certainties) if x is Certainty.LIKELY}


def _place(origin: Origin, column: str, row: int) -> str:
    return origin.place(row + 2, column)
