"""Spreadsheet workbooks (xlsx, xls, ods): choose a sheet, and turn it into rows."""

import contextlib
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from postprint.core.errors import InputError, listing, suggest_name, warn
from postprint.core.text import fold, quoted
from postprint.core.voice import if_flags
from .. import limits
from ..cells import Grid, Origin, to_cell
from ..layout.names import is_name
from ..values.columns import RawTable

_ZIP = b"PK\x03\x04"
SIGNATURES = (_ZIP, b"\xd0\xcf\x11\xe0")

_XLSX_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,9})"[^<>/]*>')
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[\s/>])([^<>]*)>")
_ODS_COUNT = re.compile(rb"(repeated|rows-spanned|columns-spanned)=.(\d+)")

# The first and the last cell, each as a row and a column of the sheet, from 0.
Span: TypeAlias = tuple[tuple[int, int], tuple[int, int]]


def read_workbook(content: bytes, path: Path, sheet_name: str | None) -> Grid:
    """Return the rows of the named sheet, or of the only one that holds a table."""
    with _reporting_damage(path):
        if content.startswith(_ZIP):
            _check_archive(content, path)
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            if sheet_name is None:
                sheet = _guess_sheet(book, path)
            else:
                sheet = book.get_sheet_by_name(_resolve_sheet(book.sheet_names, sheet_name, path))
            origin = Origin(path, "row", sheet.name, is_laid_out=True)
            limits.check_size(origin, rows=sheet.height, columns=sheet.width)
            values = sheet.to_python()
            spans = sheet.merged_cell_ranges
            if spans is None:
                spans = _ods_merges(content, book.sheet_names.index(sheet.name))
    top, left = sheet.start or (0, 0)
    rows, lines = [], []
    for line, row in enumerate(values, start=top + 1):
        cells = [value.strip() if isinstance(value, str) else to_cell(value) for value in row]
        if any(cells):
            rows.append(cells)
            lines.append(line)
    grid = Grid(origin, rows, lines)
    fill_merged(grid, spans, left)
    return grid


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, Warning, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in calamine's Rust is not an Exception
        raise InputError(
            f"{path}: cannot be opened as a workbook ({error}).\n"
            "Save it again as xlsx or CSV, with no password. If it is a zip archive, unpack it."
        ) from None


def _check_archive(content: bytes, path: Path) -> None:
    """Refuse what calamine would run out of memory on, since that ends the whole process."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        limits.check_unpacked(path, sum(member.file_size for member in members), len(content))
        for member in members:
            with archive.open(member) as stream:
                part = stream.read(member.file_size + 1)  # fails if the size was understated
            # A sheet is held as a full rectangle, which one stray cell can make enormous.
            rows, columns = (
                _ods_span(part) if member.filename == "content.xml" else _xlsx_span(part)
            )
            limits.check_size(path, rows=rows, columns=columns)


def _xlsx_span(xml: bytes) -> tuple[int, int]:
    """Return the last row and the last column that hold anything."""
    rows, names = 0, {b""}
    for cell in _XLSX_FILLED_CELL.finditer(xml):
        names.add(cell[1])
        rows = max(rows, int(cell[2]))
    columns = 0
    for letter in max(names, key=lambda name: (len(name), name)):
        columns = 26 * columns + letter - ord("A") + 1
    return rows, columns


def _ods_span(xml: bytes) -> tuple[int, int]:
    """Return the last row and the last column that hold anything, counting repeats."""
    rows = columns = 0
    for _, row, column, _ in _ods_filled_cells(xml):
        rows, columns = max(rows, row), max(columns, column)
    return rows, columns


def _ods_merges(content: bytes, sheet: int) -> list[Span]:
    """Return the merged cells of an OpenDocument sheet, which calamine does not report."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        xml = archive.read("content.xml") if "content.xml" in archive.namelist() else b""
    spans = []
    for number, row, column, counts in _ods_filled_cells(xml):
        height, width = counts.get(b"rows-spanned", 1), counts.get(b"columns-spanned", 1)
        if number == sheet and height * width > 1:
            spans.append(((row - 1, column - 1), (row + height - 2, column + width - 2)))
    return spans


def _ods_filled_cells(xml: bytes) -> Iterator[tuple[int, int, int, dict[bytes, int]]]:
    """Yield each cell's sheet (from 0), its last repeat's row and column (from 1), and counts."""
    sheet, row, column = -1, 0, 0
    for tag in _ODS_TAG.finditer(xml):
        kind, attributes = tag.groups()
        counts = {name: int(count) for name, count in _ODS_COUNT.findall(attributes)}
        if kind == b"table":
            sheet, row = sheet + 1, 0
        elif kind == b"table-row":
            row, column = row + counts.get(b"repeated", 1), 0
        else:
            column += counts.get(b"repeated", 1)
            if b"value" in attributes:
                yield sheet, row, column, counts


def _resolve_sheet(names: list[str], wanted: str, path: Path) -> str:
    numbered = {str(number): name for number, name in enumerate(names, start=1)}
    name = (numbered | {fold(name): name for name in names}).get(fold(wanted))
    if name is None:
        raise InputError(
            f"{path}: no sheet is named {quoted(wanted)}. {suggest_name(wanted, names)}"
        )
    return name


def _guess_sheet(book: CalamineWorkbook, path: Path) -> CalamineSheet:
    """Return the only visible sheet that could be the table."""
    names = [
        each.name
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ] or book.sheet_names
    sheets = [book.get_sheet_by_name(name) for name in names]
    chosen = max(sheets, key=lambda sheet: sheet.height)
    others = [sheet for sheet in sheets if sheet.height and sheet is not chosen]
    # A single row is a note, and so is a single column beside a sheet that is longer and wider.
    if not all(
        x.height == 1 or (x.width == 1 < chosen.width and x.height < chosen.height) for x in others
    ):
        sizes = (f"{quoted(x.name)} ({x.height:,} rows)" for x in sheets if x.height)
        raise InputError(
            f"{path}: the table could be on any of the sheets {listing(sizes)}.\n"
            + if_flags("Name one with --sheet, or save it", "Save one")
            + " as a file of its own."
        )
    if others:
        warn(
            "sheet_guessed",
            f"{path}: read the sheet {quoted(chosen.name)}, and not "
            f"{listing(quoted(x.name) for x in others)}." + if_flags(" For another, give --sheet."),
        )
    return chosen


class _Covered(str):
    """A blank under a value that is merged across columns."""

    __slots__ = ()


def fill_merged(grid: Grid, spans: list[Span], first_column: int) -> None:
    """Copy each value that is merged down into its rows, and mark the cells beside it.

    A workbook stores the value in the first of the cells alone. The grid has no blank rows, so a
    record that is merged over two rows stays one record.
    """
    rows = dict(zip(grid.lines, grid.rows, strict=True))
    example = None
    for (top, left), (bottom, right) in sorted(spans):
        left, right, first = left - first_column, right - first_column, rows.get(top + 1, [])
        if not 0 <= left < len(first) or not first[left]:
            continue
        for line in range(top + 1, min(bottom + 1, grid.lines[-1]) + 1):
            if row := rows.get(line):
                if not row[left]:
                    row[left] = first[left]
                    example = example or (top + 1, first[left])
                row[left + 1 : right + 1] = [x or _Covered() for x in row[left + 1 : right + 1]]
    if example:
        warn(
            "merged_cells",
            f"{grid.origin.place(example[0])}: read the merged cell {quoted(example[1])} as the "
            "value of each of its rows, and others alike.",
        )


def check_merged_across(table: RawTable) -> None:
    """Refuse a value that is merged across named columns: it could belong to each, or to one."""
    if table.origin.sheet is None:
        return
    for name, column in zip(table.header, table.columns, strict=True):
        for row, cell in enumerate(column.cells if is_name(name) else ()):
            if isinstance(cell, _Covered):
                raise InputError(
                    f"{table.origin.place(table.lines[row], name)}: merged with the cell to its "
                    "left, so it has no value of its own.\nUnmerge the cells and fill in each, or "
                    "remove the row if it is a heading."
                )
