"""The one way in: tell a file's format by its content, and make a `Table` of it."""

from collections.abc import Sequence
from pathlib import Path

from postprint.core.files import PathLike, read_input
from postprint.core.tables import limits, parquet, records, totals, workbooks
from postprint.core.tables.cells import Origin
from postprint.core.tables.clean import read_clean
from postprint.core.tables.columns import Column
from postprint.core.tables.decoding import decode, decompress
from postprint.core.tables.delimited import read_delimited
from postprint.core.tables.layout import arrange
from postprint.core.tables.options import DECIMAL_MARKS, TableOptions
from postprint.core.tables.table import Table


def read_table(path: PathLike, options: TableOptions | None = None) -> Table:
    """Read CSV, TSV, a workbook, JSON, JSON Lines or Parquet, compressed or not.

    Args:
        path: A file or a pipe. Its content decides the format.
        options: What the user said about the file. The rest is worked out, and each guess that
            drops or reinterprets content is a `PostprintWarning`.

    Returns:
        The table, which may have no rows.

    Raises:
        InputError: The file is missing, damaged, too large or ambiguous.
        UnavailableError: It is Parquet, and the `parquet` extra is not installed.
    """
    options = options or TableOptions()
    origin, columns, lines = _read_columns(Path(path), options)
    is_total = options.totals_row
    guess_totals = is_total is None and origin.is_laid_out
    if guess_totals:
        is_total = totals.ends_with_total(columns, origin, lines)
    if is_total:
        columns = {name: column.without_last() for name, column in columns.items()}
        lines = lines[:-1]
    if guess_totals:
        totals.warn_of_subtotals(columns, origin, lines)
    return Table(origin, columns, lines, DECIMAL_MARKS.get(options.decimal or ""))


def _read_columns(
    path: Path, options: TableOptions
) -> tuple[Origin, dict[str, Column], Sequence[int]]:
    content = decompress(read_input(path, limit=limits.MAX_BYTES), path)
    if parquet.is_parquet(content):
        return parquet.read_parquet(content, path)
    if clean := read_clean(content, path, options):
        return clean
    if content.startswith(workbooks.SIGNATURES):
        grid = workbooks.read_workbook(content, path, options.sheet)
    else:
        text = decode(content, path, options.encoding)
        if records.is_json(text, path):
            return records.read_json(text, path)
        grid = read_delimited(text, path, options)
    return grid.origin, *arrange(grid, options.header_line)
