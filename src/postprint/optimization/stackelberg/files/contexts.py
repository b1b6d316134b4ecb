"""Contexts as users give them: by name, or as rows of features."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Mask
from postprint.core.errors import InputError, listing, suggest_name
from postprint.core.tables import Table, TableLike, as_table
from postprint.core.text import quoted
from ..algorithm.hypotheses import Features, Labels, check_size
from ..algorithm.names import Names, spell
from ..algorithm.version_space import Context, Problem
from .name_tables import filled_cells, is_table, read_grid


def _read_features(table: Table) -> Features:
    """Return every column but `context`, as numbers or as text. No cell may be blank."""
    names = [name for name in table.columns if name != table.resolve("context")]
    if table.has("type") or not names:
        raise InputError(
            f'{table.path}: expected "context" and the features that are known before a round, '
            'such as the weather. Give some, and no "type".'
        )
    return {
        name: table.numbers(name)
        if table.holds_numbers(name)
        else np.array(filled_cells(table, name))
        for name in names
    }


def _read_known_features(table: Table, is_numeric: Mapping[str, bool]) -> tuple[Features, Mask]:
    """Return the features of the rows that have them all, and which rows those are."""
    if not all(map(table.has, is_numeric)):
        return {}, np.zeros(len(table), dtype=bool)
    features, whole = {}, np.ones(len(table), dtype=bool)
    for name, numeric in is_numeric.items():
        values: NDArray[Any]
        values = table.numbers(name, allow_missing=True) if numeric else np.array(table.text(name))
        whole &= ~np.isnan(values) if numeric else values != ""
        features[name] = values
    return {name: values[whole] for name, values in features.items()}, whole


def read_contexts(contexts: TableLike) -> tuple[Table, Names, Features]:
    """Return a table of contexts, with their names and features."""
    table = as_table(contexts)
    [names], _ = read_grid(table, ["context"])
    return table, names, _read_features(table)


def place_of(table: Table, column: str, name: str) -> str | None:
    """Return where a name first stands in a column, if it does."""
    cells = table.text(column) if table.has(column) else []
    return table.place(cells.index(name), column) if name in cells else None


def locate(problem: Problem, context: object) -> Context:
    """Return a context that is given by its name, or as a mapping with its features."""
    if hasattr(context, "items"):
        row = {name: [value] for name, value in context.items()}
        return locate_rows(problem, as_table({"context": ["new"]} | row))[0]
    index = problem.hypotheses.contexts.get(context)
    if index is None:
        raise _unknown(problem, spell(context), "context")
    return problem.listed[index]


def locate_all(problem: Problem, contexts: Iterable[object] | TableLike) -> list[Context]:
    """Return the contexts of a list or of a table."""
    if is_table(contexts):
        return locate_rows(problem, as_table(cast(TableLike, contexts)))
    return [locate(problem, context) for context in cast(Iterable[object], contexts)]


def locate_rows(problem: Problem, table: Table) -> list[Context]:
    """Return each row's context. One that the class does not list needs its features."""
    names, found = table.text("context"), []
    labeled = _label_rows(problem, table)
    for row, name in enumerate(names):
        index, labels = problem.hypotheses.contexts.get(name), labeled.get(row)
        if index is None:
            place = table.place(row, "context")
            if labels is None:
                raise _unknown(problem, name, place)
            solver = problem.model.solver(name, place)
            found.append(Context(name, solver, labels))
        elif labels is None or np.array_equal(labels, problem.listed[index].labels):
            found.append(problem.listed[index])
        else:
            raise InputError(
                f"{table.place(row)}: the context {quoted(name)} had other features when the "
                "hypotheses were made. Give this one a name of its own."
            )
    return found


def _label_rows(problem: Problem, table: Table) -> Mapping[int, Labels]:
    rules = problem.hypotheses.rules
    if rules is None:
        return {}
    features, whole = _read_known_features(table, rules.is_numeric)
    rows = np.flatnonzero(whole).tolist()
    if not rows:
        return {}
    # A long log repeats its contexts, so only the distinct rows are labeled.
    cells = [values.tolist() for values in features.values()]
    keys = list(zip(*cells, strict=True)) if cells else [()] * len(rows)
    lasts = {key: at for at, key in enumerate(keys)}
    check_size(len(problem.hypotheses), len(lasts), table.path)
    features = {name: values[list(lasts.values())] for name, values in features.items()}
    columns = problem.recode[problem.hypotheses.label(features, len(lasts))].T
    by_key = dict(zip(lasts, np.ascontiguousarray(columns), strict=True))
    return {row: by_key[key] for row, key in zip(rows, keys, strict=True)}


def _unknown(problem: Problem, name: str, place: str) -> InputError:
    remedy = suggest_name(name, problem.hypotheses.contexts.all)
    if rules := problem.hypotheses.rules:
        remedy += f" A new context needs its features: {listing(rules.is_numeric)}."
    return InputError(f"{place}: unknown context {quoted(name)}. {remedy}")
