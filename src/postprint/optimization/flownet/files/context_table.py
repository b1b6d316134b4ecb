"""Reading columns of context: a training table's, and those of the rows to plan for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from postprint.core.errors import InputError, listing, warn
from postprint.core.tables import Table, is_missing, table_from_frame
from postprint.core.text import quoted
from ..algorithm.categories import category_key
from ..algorithm.context.features import ContextColumn, Encoder, Kind, Occasion, are_blank
from ..algorithm.observations import Cells


def read_context(tables: Sequence[Table], name: str) -> NDArray[Any]:
    """Return a training column as numbers, dates or text, whichever the first table holds."""
    first = tables[0]
    kind: Kind = "number" if first.holds_numbers(name) else "text"
    if first.holds_dates(name):
        kind = "date"
    return np.concatenate([_read(table, name, kind) for table in tables])


def split_context(X: Any, context: str | Sequence[str]) -> tuple[Any, Cells]:
    """Return `fit`'s argument without its columns of context, and those columns."""
    names = [context] if isinstance(context, str) else list(context)
    if not names:
        return X, {}
    if not isinstance(X, pd.DataFrame) or not all(isinstance(name, str) for name in X.columns):
        raise InputError("context: it names columns, so X must be a DataFrame with named ones.")
    cells = _read_frame(X, names)
    if len(cells) == X.shape[1]:
        raise InputError("context: it names every column, so no decision is left. Leave some out.")
    return X.drop(columns=list(cells)), cells


def read_given(table: Table, columns: Sequence[ContextColumn]) -> Cells:
    """Return the context of rows to plan for or to predict, with all that is wrong told at once."""
    if missing := [column.name for column in columns if not table.has(column.name)]:
        raise InputError(
            f"{table.path}: no column for the context {listing(map(quoted, missing))}. Add it, "
            "with blanks for what is not known."
        )
    if not len(table):
        raise InputError(f"{table.path}: no rows. Give one for each occasion.")
    cells, faults = {}, []
    for column in columns:
        try:
            cells[column.name] = _read_known(table, column)
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
    return cells


def read_occasions(table: Table, encoder: Encoder) -> list[Occasion]:
    """Return the contexts to plan for, unless the training rows say nothing of some."""
    cells, faults = read_given(table, encoder.columns), []
    for column in encoder.columns:
        name, own = column.name, cells[column.name]
        if (far := column.are_far(own)).any():
            faults.append(
                f"{table.place(int(far.argmax()), name)}: {own[far][0]:g} is far beyond the "
                f"training rows' {_span(column)}{_others(far.sum())}. Check its unit, or give the "
                "nearest value that they have."
            )
        if column.kind == "date" and (new := encoder.are_new_weekdays(name, own)).any():
            faults.append(
                f"{table.place(int(new.argmax()), name)}: no training row is of a "
                f"{pd.Timestamp(own[new][0]).day_name()}{_others(new.sum())}. Leave such days out, "
                "or give the date of a day that is like them."
            )
    if faults:
        raise InputError("\n".join(faults))
    return encoder.occasions(cells)


def refuse_decisions(table: Table, decisions: list[str], targets: list[str]) -> None:
    """Refuse given rows that settle some decisions, since the plans would contradict them.

    With all decisions, or with a result, they are rows of a log that are to be planned afresh.
    """
    held = [name for name in decisions if table.has(name) and "".join(table.text(name)).strip()]
    if held and held != decisions and not any(map(table.has, targets)):
        raise InputError(
            f"{table.path}: it has values for {listing(map(quoted, held))}, which the model takes "
            "for yours to choose. If they are known beforehand, fit with them in `context`. To fix "
            "a choice, use `where`. Otherwise leave them out."
        )


def check_given(
    table: Table, context: pd.DataFrame, decisions: list[str], targets: list[str]
) -> None:
    """Raise the error that some given rows would meet later, before any time goes into a fit."""
    if context.columns.empty:
        raise InputError("given: the table has no context. Name its columns with `context`.")
    refuse_decisions(table, decisions, targets)
    read_occasions(table, Encoder.of(_read_frame(context, list(context.columns))))


def _read_frame(frame: pd.DataFrame, names: Sequence[str]) -> Cells:
    table, cells = table_from_frame(frame.reset_index(drop=True))[0], {}
    labels = dict(zip(table.columns, frame.columns, strict=True))
    for name in (table.resolve(str(name)) for name in names):
        is_text = isinstance(frame[labels[name]].dtype, pd.CategoricalDtype)
        cells[labels[name]] = _read(table, name, "text") if is_text else read_context([table], name)
    return cells


def _read_known(table: Table, column: ContextColumn) -> NDArray[Any]:
    cells = _read(table, column.name, column.kind)
    known = {"", *map(category_key, column.categories)}
    for row, text in enumerate(cells if column.kind == "text" else ()):
        if category_key(text) not in known:
            values = listing((quoted(value) for value in column.categories if value), limit=31)
            raise InputError(
                f"{table.place(row, column.name)}: no training row has {quoted(text)}. Use one of "
                f"{values}, or leave the cell blank."
            )
    if (blank := are_blank(cells)).any() and not column.has_blanks:
        place = table.place(int(blank.argmax()), column.name)
        message = f"{place}: blank, so the values of like rows stand in{_others(blank.sum())}."
        warn("blank_context", message)
    if (outside := column.are_outside(cells)).any():
        place, span = table.place(int(outside.argmax()), column.name), _span(column)
        warn("outside_range", f"{place}: beyond the training rows' {span}{_others(outside.sum())}.")
    return cells


def _span(column: ContextColumn) -> str:
    ends = column.knots[0], column.knots[-1]
    if column.kind == "date":
        return " to ".join(str(np.datetime64(int(day // 1), "D")) for day in ends)
    return f"{ends[0]:g} to {ends[1]:g}"


def _others(count: int) -> str:
    return f"; {count:,} rows in all" if count > 1 else ""


def _read(table: Table, name: str, kind: Kind) -> NDArray[Any]:
    if kind == "number":
        return table.numbers(
            name, allow_missing=True, remedy="Correct the cell, or leave it blank."
        )
    texts = [text.strip() for text in table.text(name)]
    if kind == "text":
        return np.array(texts, dtype=object)
    blank = np.array([is_missing(text) for text in texts], dtype=bool)
    if blank.all():
        return np.full(len(texts), "NaT", dtype="datetime64[us]")
    filled = np.where(blank, texts[blank.argmin()], texts).tolist()
    try:
        dates = table.local_dates(name, cells=filled)[0]
    except InputError as error:
        cause, ambiguous, _ = str(error).partition("\nGive ")  # options that flownet does not have
        raise InputError(f"{cause}\nWrite dates like 2024-01-31." if ambiguous else cause) from None
    return np.where(blank, np.datetime64("NaT"), dates)
