"""CSV and its kin: find the delimiter, and split the text into rows."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from postprint.core.errors import InputError, warn
from postprint.core.text import quoted
from .. import limits
from ..cells import Grid, Origin
from ..options import TableOptions
from ..values.numerals import form_of

# A tie goes to the earlier: commas turn up inside cells far more often than tabs or semicolons.
_DELIMITERS = "\t;,|"
_NO_DELIMITER = "\0"  # decoded text never holds it
_SEP_LINE = re.compile(r'\s*?("?)sep=([^"\r\n])\1[,;\t]*(?=[\r\n])', re.IGNORECASE)
_NOTHING = re.compile(rf"[\s{_DELIMITERS}]*+")
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 2**21


def read_delimited(text: str, path: Path, options: TableOptions) -> Grid:
    """Split text into rows of trimmed cells."""
    delimiter = options.delimiter_character
    if declared := _SEP_LINE.match(text):
        delimiter = delimiter or declared[2]
        text = re.sub(r"[^\r\n]", "", declared[0]) + text[declared.end() :]
    delimiter = delimiter or guess_delimiter(text, options.header_line)
    origin = Origin(path, delimiter=delimiter, is_laid_out=True)
    if _NOTHING.fullmatch(text):
        return Grid(origin, [], [])
    height = max(text.count("\n"), text.count("\r"), 1)
    limits.check_size(
        path, rows=height, columns=1 + text.count(delimiter or _NO_DELIMITER) // height
    )

    rows, lines, line = [], [], 1
    try:
        for cells, next_line in _split(text, delimiter, strict=True):
            if any(cells):
                rows.append(cells)
                lines.append(line)
            line = next_line
    except csv.Error:
        raise InputError(
            f"{origin.place(line)}: a quoted cell does not end where it should.\n"
            'Close the quotation, and write each quotation mark inside it twice ("").'
        ) from None
    if "'" in text:
        rows = [[unguard(cell) for cell in row] for row in rows]
    if rows and not text.endswith(("\n", "\r")):
        warn_if_cut_short([row[-1] for row in rows[1:]], origin.place(lines[-1]))
    return Grid(origin, rows, lines)


def guess_delimiter(text: str, header_line: int | None = None) -> str | None:
    r"""Return the delimiter that gives the most rows of one width; `None` for one column.

    Examples:
        >>> guess_delimiter("cost;rate\n1,5;2,5\n"), guess_delimiter("cost\n1,5\n2,5\n")
        (';', None)
    """
    lines = io.StringIO(text[:_SAMPLE_CHARACTERS], newline="").readlines()
    sample = "".join(lines[(header_line or 1) - 1 :])
    scores = {
        each: _steadiness(sample, each, may_have_title=not header_line) for each in _DELIMITERS
    }
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else None


def warn_if_cut_short(cells: list[str], place: str) -> None:
    """Report a file with no final line end, if the last of its last cells is unusually short."""
    *above, last = cells[-_SAMPLE_ROWS:] or [""]
    if len(above) >= 10 and form_of(last) and len(last) < min(map(len, above)):
        warn(
            "cut_short",
            f"{place}: the file stops at {quoted(last)}, which is shorter than the values above "
            "it. Check that the file is complete.",
        )


def _steadiness(sample: str, delimiter: str, *, may_have_title: bool) -> int:
    """Return how many rows share the commonest width, or 0 if this is no delimiter here."""
    rows: list[list[str]] = []
    with contextlib.suppress(csv.Error):
        filled = (cells for cells, _ in _split(sample, delimiter, strict=False) if any(cells))
        rows.extend(itertools.islice(filled, _SAMPLE_ROWS))
    split = [row for row in rows if len(row) > 1]
    steady = max(Counter(map(len, split)).values(), default=0)
    if not split or len(rows[0]) > 1:
        return steady
    # The first row is a title, or the name of one column whose cells hold this character.
    below = len(rows) - rows.index(split[0])
    is_table = 2 * steady > max(below, 2) and not form_of(delimiter.join(split[0]))
    return steady if is_table and may_have_title else 0


def _split(text: str, delimiter: str | None, *, strict: bool) -> Iterator[tuple[list[str], int]]:
    """Yield each row's trimmed cells, with the number of the line after it."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_BYTES))
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter or _NO_DELIMITER,
        skipinitialspace=True,
        strict=strict,
    )
    for cells in reader:
        yield list(map(str.strip, cells)), reader.line_num + 1


# Text that already starts with the guard is guarded again, so that undoing it is exact.
_FORMULA = re.compile(r"['\s]*[=+\-@]")


def guard(text: str) -> str:
    """Put an apostrophe before text that starts like a formula and is not a number.

    Examples:
        >>> guard("=1+1"), guard("-1,5")
        ("'=1+1", '-1,5')
    """
    return f"'{text}" if _FORMULA.match(text) and not form_of(text) else text


def unguard(cell: str) -> str:
    """Undo `guard`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
