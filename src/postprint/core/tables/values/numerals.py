"""How one number is written: its marks, sign and currency.

A cell is judged by its shape, in which every digit but 0 is a 1. A column has few shapes, so
the patterns here run a few times for each column and not once for each cell.
"""

import functools
import re
import string
from typing import NamedTuple

from ..cells import Stored

_LOOKALIKES = {
    **{chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)},  # full-width forms
    **dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}", "-"),
    **dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", " "),
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}


def _translation(changes: dict[str, str | None]) -> dict[int, str | None]:
    """Return a table that makes these changes, to each character and to its lookalikes."""
    unchanged = {each: each for each in string.printable}  # a failed look-up is slow
    others = {odd: changes.get(plain, plain) for odd, plain in _LOOKALIKES.items()}
    return str.maketrans(unchanged | others | changes)


_TO_SHAPE = _translation(dict.fromkeys("23456789", "1"))
_TO_PYTHON = {
    ".": _translation(dict.fromkeys(",' ")),
    ",": _translation({**dict.fromkeys(".' "), ",": "."}),
}

_LONGEST = 400  # the largest float, written out in full, is shorter
# A point after a letter ends an abbreviation, and "5.-" is a price: neither is a decimal mark.
_PARTS = re.compile(
    r"(\D*?)((?:(?<![a-z])[.,])?\d(?:[\d.,' ]*\d)?(?:\.(?=e|$))?(?:e[+-]?\d+)?)(\D*)", re.IGNORECASE
)
_UNIT = re.compile(
    r"%|[A-Z]{0,2}\$|[£¥\u20a0-\u20c0\uffe1\uffe5円元]|kr|zł|Kč"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN"
)
_SIGNS = {"#": 1, "+#": 1, "-#": -1, "#-": -1, "(#)": -1}


def _digits_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    fraction = rf"(?:[{decimal}]\d*)?"
    in_threes = rf"(?!0)\d{{1,3}}([{thousands}' ])\d{{3}}(?:\1\d{{3}})*"
    in_lakhs = rf"(?!0)\d\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"
    return re.compile(rf"\d*{fraction}(?:[eE][+-]?\d+)?|(?:{in_threes}|{in_lakhs}){fraction}")


_DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}


class Form(NamedTuple):
    """How a number is written.

    Attributes:
        start: Where its digits start in the cell.
        trailing: How many characters follow them.
        sign: 1 or -1.
        unit: A currency, "%" or nothing.
        decimal: The decimal mark that it proves: "1.5" and "1,000.5" prove a point.
        doubt: A mark that could be for decimals or for thousands, as in "1,234".
        thousands: Whether it is sure to hold a mark for thousands.
        adorned: Whether it has a unit, or a sign that is not in front.
        abridged: Whether it is like "2.62E+05", as a spreadsheet shortens a long number.
    """

    start: int = 0
    trailing: int = 0
    sign: int = 1
    unit: str = ""
    decimal: str = ""
    doubt: str = ""
    thousands: bool = False
    adorned: bool = False
    abridged: bool = False


_STORED = Form()


def form_of(cell: str) -> Form | None:
    """Return how a cell writes a number, or `None` if it is not one.

    Examples:
        >>> form_of("1,5").decimal, form_of("1,500").doubt, form_of("1,5,0")
        (',', ',', None)
    """
    if isinstance(cell, Stored):
        return _STORED
    return _form_of_shape(cell.translate(_TO_SHAPE)) if len(cell) < _LONGEST else None


def value_of(cell: str, form: Form | None, decimal: str) -> float:
    """Return a cell's number under a decimal mark, or NaN if it has none.

    Examples:
        >>> value_of("(1.234,50 €)", form_of("(1.234,50 €)"), ",")
        -1234.5
    """
    if form is _STORED:
        return float(cell)
    if form is None or form.decimal not in ("", decimal):
        return float("nan")
    digits = cell[form.start : len(cell) - form.trailing].translate(_TO_PYTHON[decimal])
    value = form.sign * float(digits)
    # Dividing leaves noise in the last digit: 0.7 / 100 is not 0.007.
    return float(f"{value / 100:.15g}") if form.unit == "%" else value


@functools.lru_cache(maxsize=2**14)
def _form_of_shape(shape: str) -> Form | None:
    parts = _PARTS.fullmatch(shape)
    if not parts:
        return None
    before, digits, after = parts.groups()
    frame = "".join(f"{before}#{after}".split())
    unit = found[0] if (found := _UNIT.search(frame)) else ""
    sign = _SIGNS.get(frame.replace(unit, "", 1))
    marks = [mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits)]
    if sign is None or not marks:
        return None
    decimal = marks[0] if len(marks) == 1 else ""
    doubt = "" if decimal else "".join(mark for mark in _DIGITS if mark in digits)
    thousands = any(mark in digits for mark in ".,' " if mark not in (decimal, doubt))
    adorned = not frame.endswith("#") or bool(unit)
    abridged = "E+" in digits
    return Form(len(before), len(after), sign, unit, decimal, doubt, thousands, adorned, abridged)
