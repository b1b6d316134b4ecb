"""A column as numbers: refuse what is not one, and report what took interpreting."""

import re

import numpy as np
from numpy.typing import NDArray

from postprint.core.errors import InputError
from postprint.core.text import quoted
from postprint.core.voice import if_flags
from ..cells import is_missing
from .columns import ParsedColumn, PlacedColumn
from .decimals import Certainty
from .numerals import form_of, value_of

_LARGEST_WHOLE = 2**53 - 1  # past this, floats skip whole numbers
_AS_NUMBERS = "pass a DataFrame that holds the column as numbers"
_MARK_NAMES = {".": "point", ",": "comma"}
_INFINITY = re.compile(r"[+-]?(?:inf|infinity|∞)", re.IGNORECASE)


def read_numbers(
    placed: PlacedColumn,
    decimal: str,
    certainty: Certainty,
    *,
    whole: bool,
    allow_missing: bool,
    blank_infinite: bool,
    remedy: str,
) -> NDArray[np.float64]:
    """Return a column's numbers under the chosen decimal mark. See `Table.numbers`."""
    values = placed.column.values(decimal)
    are_blanks = allow_missing and isinstance(placed.column, ParsedColumn)  # it has no other NaN
    infinite = []
    for row in np.flatnonzero(np.isinf(values) if are_blanks else ~np.isfinite(values)).tolist():
        cell = placed.column.cells[row]
        if blank_infinite and (np.isinf(values[row]) or _INFINITY.fullmatch(cell)):
            infinite.append(row)
        elif not (allow_missing and is_missing(cell)):
            raise placed.refusal(row, _expectation(cell, decimal), remedy)
    if infinite:
        placed.report(infinite[0], "infinite_values", "missing")
        values = np.where(np.isinf(values), np.nan, values)
    _check_units(placed)
    if certainty is Certainty.AMBIGUOUS:
        raise _ambiguity(placed)
    if whole:
        _check_whole(placed, values, remedy)

    def report(row: int | None, code: str, advice: str = "") -> None:
        if row is not None:
            placed.report(row, code, f"{values[row]:.15g}", advice)

    first = placed.column.first
    if certainty is Certainty.LIKELY:
        report_guess(placed, decimal)
    report(first(lambda form: form.adorned or form.thousands), "number_format")
    if whole:
        advice = "A spreadsheet may have rounded away digits; if so, save them in full."
        report(first(lambda form: form.abridged), "rounded_numbers", advice)
    return values.copy()


def report_guess(placed: PlacedColumn, decimal: str) -> None:
    """Show how the first number with a doubtful mark was read."""
    row = placed.column.first(lambda form: form.doubt) or 0
    other = "comma" if decimal == "." else "point"
    advice = f"If that is wrong, {if_flags(f'give --decimal {other}', _AS_NUMBERS)}."
    placed.report(row, "decimal_guessed", f"{placed.column.values(decimal)[row]:.15g}", advice)


def _expectation(cell: str, decimal: str) -> str:
    """Return what a cell that gave no finite number should have been."""
    form = form_of(cell)
    if form and form.decimal not in ("", decimal):
        return f"a number with a decimal {_MARK_NAMES[decimal]}" + if_flags(" (see --decimal)")
    return "a finite number" if form or _INFINITY.fullmatch(cell) else "a number"


def _ambiguity(placed: PlacedColumn) -> InputError:
    row = placed.column.first(lambda form: form.doubt) or 0
    cell = placed.column.cells[row]
    point, comma = (f"{value_of(cell, form_of(cell), mark):g}" for mark in _MARK_NAMES)
    return InputError(
        f"{placed.place(row)}: {quoted(cell)} could be {point} or {comma}, and the file does not "
        "show which.\n"
        + if_flags(
            f"Give --decimal point for {point}, or --decimal comma for {comma}.",
            otherwise=f"To settle it, {_AS_NUMBERS}.",
        )
    )


def _check_units(placed: PlacedColumn) -> None:
    """Refuse two currencies in a column, or percentages among other numbers."""
    unit = next((form.unit for form in placed.column.examples if form.unit), "")
    allowed = {"%"} if unit == "%" else {unit, ""}
    row = placed.column.first(lambda form: form.unit not in allowed)
    if row is not None:
        expected = f"a number in {unit}, like others in the column"
        raise placed.refusal(row, expected, "Use one unit throughout.")


def _check_whole(placed: PlacedColumn, values: NDArray[np.float64], remedy: str) -> None:
    for refused, expected in (
        (np.abs(values - np.rint(values)) > 0, "a whole number"),  # `!=` would refuse NaN
        (np.abs(values) > _LARGEST_WHOLE, f"a whole number up to {_LARGEST_WHOLE:,}"),
    ):
        if refused.any():
            raise placed.refusal(int(refused.argmax()), expected, remedy)
