"""The flags that settle what a table file leaves open. Light enough for `--help`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from postprint.core.errors import InputError, check_choice

DECIMAL_MARKS = {"point": ".", "comma": ","}
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|", "space": " "}


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table. Whatever is left as `None` is worked out from the file."""

    encoding: Annotated[
        str | None,
        typer.Option("--encoding", metavar="NAME", help="The table's encoding, such as cp1251."),
    ] = None
    delimiter: Annotated[
        str | None,
        typer.Option(
            "--delimiter", metavar="CHAR", help="What separates cells: a character, tab or space."
        ),
    ] = None
    decimal: Annotated[
        str | None,
        typer.Option("--decimal", metavar="point|comma", help="The table's decimal mark."),
    ] = None
    sheet: Annotated[
        str | None,
        typer.Option("--sheet", metavar="NAME", help="The workbook's sheet, by name or number."),
    ] = None
    header_line: Annotated[
        int | None,
        typer.Option(
            "--header-line", metavar="N", help="The line of column names; 0 if there is none."
        ),
    ] = None
    totals_row: Annotated[
        bool | None,
        typer.Option(
            "--totals-row/--no-totals-row",
            help="Leave out rows that may be totals, or keep every row.",
            show_default=False,
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal", self.decimal, DECIMAL_MARKS)
        if self.header_line is not None and self.header_line < 0:
            raise InputError(
                f"header_line: expected a line number, found {self.header_line}. "
                "The first line is 1; use 0 for a table with no header."
            )
        character = self.delimiter_character
        if character is not None and (len(character) != 1 or character in '"\r\n'):
            raise InputError(
                f"delimiter: {self.delimiter!r} cannot separate cells. "
                "Give one character, or comma, semicolon, tab, bar or space."
            )

    @property
    def delimiter_character(self) -> str | None:
        """The delimiter itself, where it was given by name."""
        return None if self.delimiter is None else DELIMITERS.get(self.delimiter, self.delimiter)
