"""Keep a spreadsheet from running text in a CSV file as a formula, and get the text back."""

import re

from postprint.core.tables.values.numerals import form_of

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
