"""svmlight (LIBSVM) files, with a label and each non-zero's `index:value`; and Markov chains."""

import codecs
import io
import re
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from postprint.core.arrays import Floats
from postprint.core.decoding import decode, unfence
from postprint.core.errors import InputError
from postprint.core.files import read_input
from postprint.core.tables import MAX_BYTES, Table, TableOptions, decompress, parse_table
from ..algorithm.markov import Markov
from ..algorithm.reductions import Matrix

MAX_INDEX = 50_000_000

_SUFFIXES = {".svm", ".svmlight", ".libsvm"}
_WORD = re.compile(rb"#[^\r\n]*|\S+")
# Comments and rows of zeros, which are a label alone, may come before the first `index:value`.
_BEFORE = re.compile(rb"#.*|[-+.\deE]+")
_ENTRY = re.compile(rb"(?:qid|\d+):[-+.\deE]+")


def is_svmlight(path: Path) -> bool:
    """Return whether a file's name or first row shows the format. A pipe is taken for a table."""
    if _SUFFIXES & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return True
    start = _content(path)[:65536].removeprefix(codecs.BOM_UTF8) if path.is_file() else b""
    first = next((word for word in _WORD.findall(start) if not _BEFORE.fullmatch(word)), b"")
    return bool(_ENTRY.fullmatch(first))


def read_svmlight(path: Path) -> tuple[Matrix, Floats]:
    """Return the rows, with index `j` in column `j`, and the labels."""
    lines = unfence(decode(_content(path), path)).encode().splitlines()
    try:
        x, labels = _parse(lines)
    except (ValueError, OverflowError):
        number, cause = _first_fault(lines)
        raise InputError(
            f"{path}, line {number}: not a row of an svmlight file ({cause}).\n"
            'Write a label, then "index:value" pairs with rising indices.'
        ) from None
    if not len(labels):
        raise InputError(f"{path}: the file has no rows. Check that it was saved.")
    return x, labels


def _content(path: Path) -> bytes:
    return decompress(read_input(path, limit=MAX_BYTES), path)


def _parse(lines: list[bytes]) -> tuple[Matrix, Floats]:
    x, labels = load_svmlight_file(io.BytesIO(b"\n".join(lines)), zero_based=True)
    if not (np.isfinite(x.data).all() and np.isfinite(labels).all()):
        raise ValueError("a number is NaN or infinite")
    if x.shape[1] > MAX_INDEX:
        raise ValueError(f"an index is over the limit of {MAX_INDEX:,}")
    # scikit-learn's own solvers, which `bench` runs, take only narrow indices.
    parts = (x.data, x.indices.astype(np.int32), x.indptr.astype(np.int32))
    return sparse.csr_array(parts, shape=x.shape), labels


def _first_fault(lines: list[bytes]) -> tuple[int, str]:
    """Return the number of the first bad line, by bisection, and what is wrong with it."""
    start, end, cause = 0, len(lines), ""
    while start < end:
        middle = (start + end) // 2
        try:
            _parse(lines[start : middle + 1])
            start = middle + 1
        except (ValueError, OverflowError) as error:
            end, cause = middle, str(error).rstrip(".")[:120]
    return start + 1, cause


def read_chain(path: Path) -> Markov:
    """Read a square table of probabilities. The states may be named above it and to its left."""
    content = read_input(path, limit=MAX_BYTES)

    def parse(header_line: int) -> Table:
        options = TableOptions(header_line=header_line, totals_row=False)
        return parse_table(content, path, options, has_flags=False)

    table = parse(0)
    # Names may be numbers, as pandas writes them, so only the shape can tell that they are there.
    is_square = 0 < len(table) == len(table.columns)
    has_corner = is_square and not table.text(table.columns[0])[0].lstrip("+-.,")[:1].isdigit()
    if has_corner or len(table) == len(table.columns) + 1:
        table = parse(table.lines[0])
    names = table.columns[1:] if len(table.columns) == len(table) + 1 else table.columns
    columns = [table.numbers(name) for name in names]
    try:
        return Markov(np.transpose(columns))
    except InputError as error:
        raise InputError(f"{path}:{str(error).partition(':')[2]}") from None
