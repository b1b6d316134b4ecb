"""From the user's tables to the arguments of `fit`, with all that is wrong told at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Mask
from postprint.core.console.flags import split_names
from postprint.core.errors import InputError, listing, warn
from postprint.core.tables import Table, TableOptions, read_table
from ..algorithm.categories import category_key, values_of
from ..algorithm.columns import are_fractional
from ..algorithm.observations import Cells, name_rows
from ..algorithm.screening import find_non_decisions
from ..options import ColumnOptions
from .context_table import read_context
from .decision_table import holds_text

_FEW_BLANKS, _FEW_BLANKS_SHARE = 5, 0.1
_CORRECT = "Correct the cell."


@dataclass(frozen=True, eq=False)
class TrainingTable:
    """The arguments of `FlowNetRegressor.fit`, with each row labeled by its line in `source`."""

    x: pd.DataFrame
    targets: pd.DataFrame
    weight: Floats | None
    source: Table
    context: pd.DataFrame

    @property
    def y(self) -> pd.Series | pd.DataFrame:
        """The target, or all of them if there are several."""
        return self.targets if self.targets.shape[1] > 1 else self.targets.iloc[:, 0]

    def with_context(self) -> pd.DataFrame:
        """Return the decisions and the context side by side."""
        return pd.concat([self.x, self.context], axis=1) if len(self.context.columns) else self.x


def read_training_table(
    paths: Sequence[Path], target: list[str], given: ColumnOptions, options: TableOptions
) -> TrainingTable:
    """Pick the decisions, target and weights out of some tables, naming the line of any bad cell.

    Args:
        paths: The user's table, then any sheets of further rows. Their blank targets are trials
            that are yet to be run, and without the column of weights they get the median one.
        target: The observed columns.
        given: The other columns. By default each is a decision, provided that none looks like an
            id or a result.
        options: How to read the tables.
    """
    tables = _read_tables(paths, options)
    table = tables[0]
    features, ignore, fractional = (
        split_names(names, table.columns)
        for names in (given.features, given.ignore, (given.continuous or []) + (given.levels or []))
    )
    targets = list(dict.fromkeys(map(table.resolve, split_names(target, table.columns))))
    if not targets:
        raise InputError("target: which column holds the cost? Name it.")
    weight = given.weight and table.resolve(given.weight)
    chosen = list(dict.fromkeys(map(table.resolve, features)))
    for name in {*targets, weight}.intersection(chosen):
        raise InputError(f'features: "{name}" is the target or the weight. Leave it out.')
    ignored = list(dict.fromkeys(map(table.resolve, ignore)))
    known = list(dict.fromkeys(map(table.resolve, split_names(given.context, table.columns))))
    for name in {*targets, weight, *chosen, *ignored}.intersection(known):
        raise InputError(f'context: "{name}" is already given another role. Choose one.')
    others = (*targets, weight, *ignored, *known)
    names = [name for name in chosen or table.columns if name not in others]
    if not names or not len(table):
        what = "rows" if names else "decision columns"
        raise InputError(f"{table.path}: no {what}. Give a row for each plan, with its cost.")
    everything = "all" in fractional and not table.has("all")
    loose = set(names if everything else map(table.resolve, fractional))

    columns: dict[str, Floats | pd.Categorical] = {}
    faults: dict[str, str] = {}
    for name in [*targets, *names]:
        try:
            read = _read_column if name in targets else _read_decision
            columns[name] = read(tables, name, whole=name not in (*targets, *loose))
        except InputError as error:
            faults[name] = str(error)
    context: dict[str, NDArray[Any]] = {}
    for name in known:
        try:
            context[name] = read_context(tables, name)
        except InputError as error:
            faults[name] = str(error)
    if not chosen:
        first = pd.DataFrame(columns).iloc[: len(table)]
        faults |= dict(_not_decisions(table, first, targets, context))
    if faults:
        raise InputError(_refusal(faults, names, ignored))
    if weight:
        own = _read_column([table], weight, whole=False)
        further = [
            _read_column([one], weight, whole=False)
            if one.has(weight)
            else np.full(len(one), np.nanmedian(own))
            for one in tables[1:]
        ]
        columns[weight] = np.concatenate([own, *further])

    labels = [*table.lines, *(f"{n} of {one.path}" for one in tables[1:] for n in one.lines)]
    whole = pd.DataFrame(columns, pd.Index(labels, name="line"))
    frame = _without_blank_rows(whole, table)
    typed = {name: pd.Categorical(x) if x.dtype == object else x for name, x in context.items()}
    known_rows = pd.DataFrame(typed, whole.index)[whole.notna().all(axis=1).to_numpy()]
    weights = frame[weight].to_numpy() if weight else None
    return TrainingTable(frame[names], frame[targets], weights, table, known_rows)


def for_further_tables(options: TableOptions) -> TableOptions:
    """Drop the options that say where a table lies in its file, which concern the first alone."""
    return TableOptions(decimal=options.decimal, encoding=options.encoding, totals_row=False)


def _read_tables(paths: Sequence[Path], options: TableOptions) -> list[Table]:
    for index, path in enumerate(paths):
        if path.resolve() in [other.resolve() for other in paths[:index]]:
            raise InputError(f"{path}: given twice, so its rows would count double. Give it once.")
    further = for_further_tables(options)
    return [read_table(paths[0], options), *(read_table(path, further) for path in paths[1:])]


def _read_column(tables: Sequence[Table], name: str, *, whole: bool) -> Floats:
    parts = [table.numbers(name, allow_missing=True, remedy=_CORRECT) for table in tables]
    _refuse_blanks(tables[0], name, np.isnan(parts[0]))
    values = np.concatenate(parts)
    known = values[~np.isnan(values)]
    inexact = ((known != np.rint(known)) | (np.abs(known) >= 2**53)).any()
    if whole and inexact and not are_fractional(known[:, None])[0]:
        remedy = f"Correct the cell, or allow fractions with `continuous={[name]}`."
        for table in tables:
            table.numbers(name, whole=True, allow_missing=True, remedy=remedy)
    return values


def _read_decision(tables: Sequence[Table], name: str, *, whole: bool) -> Floats | pd.Categorical:
    try:
        return _read_column(tables, name, whole=whole)
    except InputError:
        if not holds_text(tables[0], name):
            raise
    texts = [text.strip() for table in tables for text in table.text(name)]
    _refuse_blanks(tables[0], name, np.array(texts[: len(tables[0])]) == "")
    try:
        values = {category_key(text): text for text in values_of(name, list(filter(None, texts)))}
    except InputError as error:
        raise InputError(f"{tables[0].path}, {error}") from None
    return pd.Categorical([values.get(category_key(text)) for text in texts])


def _refuse_blanks(table: Table, name: str, blank: Mask) -> None:
    if blank.sum() > _few(len(blank)):
        raise InputError(
            f"{table.place(int(blank.argmax()), name)}: blank, as are {blank.sum():,} of "
            f"{len(blank):,} cells. That is too many rows to leave out: fill them in, or "
            "delete them."
        )


def _not_decisions(
    table: Table, frame: pd.DataFrame, targets: list[str], context: Cells
) -> Iterator[tuple[str, str]]:
    rows = frame.dropna()
    observed = rows[targets[0]].to_numpy() if targets[0] in rows else np.zeros(len(rows))
    cells = {name: column[rows.index] for name, column in context.items()}
    decisions = rows.drop(columns=targets, errors="ignore")
    for name, reason in find_non_decisions(decisions, observed, cells):
        yield name, f'{table.path}, column "{name}": {reason}.'


def _refusal(faults: dict[str, str], decisions: list[str], ignored: list[str]) -> str:
    lines, kept = list(faults.values()), [name for name in decisions if name not in faults]
    if columns := [name for name in decisions if name in faults]:
        lines.append("Name what is known beforehand but not chosen, such as a date, in `context`.")
        lines.append(
            f"These would remain, and must all be yours to choose: {listing(kept) or 'none'}."
        )
        names = [*ignored, *columns]
        groups = names if any("," in name for name in names) else [",".join(names)]
        given = " ".join(f"`ignore={group!r}`" for group in groups)
        which = "that column" if len(columns) == 1 else "these columns"
        lines.append(f"Leave {which} out with {given}, or name the decisions with `features`.")
    return "\n".join(lines)


def _without_blank_rows(frame: pd.DataFrame, first: Table) -> pd.DataFrame:
    blank = frame.isna().any(axis=1).to_numpy()
    if blank[: len(first)].sum() > _few(len(first)):
        counts = frame.iloc[: len(first)].isna().sum().sort_values(ascending=False, kind="stable")
        where = listing(f'{count:,} in "{name}"' for name, count in counts.items() if count)
        raise InputError(
            f"{first.path}: too many rows have a blank cell to leave them out ({where}). Fill them "
            "in, delete them, or leave columns out with `ignore`."
        )
    if blank.any():
        rows = name_rows(frame.index, np.flatnonzero(blank).tolist())
        message = f"left out {blank.sum():,} of {len(blank):,} rows for a blank cell: {rows}."
        warn("blank_rows", message)
    return frame[~blank]


def _few(rows: int) -> float:
    return min(max(_FEW_BLANKS, _FEW_BLANKS_SHARE * rows), rows - 1)
