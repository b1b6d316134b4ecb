"""Reading decisions, some of which are text: a training frame's, and a table of plans."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, listing
from postprint.core.tables import Table, table_from_frame
from postprint.core.text import quoted
from ..algorithm.categories import Category, lay_out, values_of
from ..algorithm.columns import Columns
from ..algorithm.minimize.region import Listed, Region
from ..algorithm.observations import name_rows

MOST_LISTED = 200_000


def holds_text(table: Table, name: str) -> bool:
    """Return whether a column is mostly words. A word among numbers is a slip."""
    return not (table.holds_numbers(name) or table.holds_dates(name))


def with_switches(X: Any) -> tuple[Any, tuple[Category, ...]]:
    """Return `fit`'s decisions with a switch for each value of each text, and those categories."""
    if not has_names(X) or not X.columns.is_unique:
        return X, ()
    texts = {}
    for name, cells in X.select_dtypes(["object", "string", "category"]).items():
        is_word = cells.notna() & pd.to_numeric(cells.astype(object), errors="coerce").isna()
        table = table_from_frame(pd.DataFrame({"cells": cells.array}))[0]
        is_declared = isinstance(cells.dtype, pd.CategoricalDtype)
        is_code = is_declared and not cells.cat.ordered
        if is_code or (is_word.any() and (is_declared or holds_text(table, "cells"))):
            texts[name] = [text.strip() for text in table.text("cells")]
            if "" in texts[name]:
                place = name_rows(X.index, [texts[name].index("")])
                raise InputError(f'{place}, column "{name}": blank. Fill it in, or drop the row.')
    if not texts:
        return X, ()
    names, categories = lay_out(X.columns, {n: values_of(n, cells) for n, cells in texts.items()})
    parts = {name: X[[name]] for name in X.columns}
    for category in categories:
        parts[category.name] = pd.DataFrame(_switches(category, texts[category.name]), X.index)
    return pd.concat(parts.values(), axis=1).set_axis(list(names), axis=1), categories


def has_names(X: Any) -> bool:
    """Return whether `X` is a DataFrame whose columns have names."""
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


def read_plans(
    table: Table, columns: Columns, *, whole: bool = False, skip: Collection[str] = ()
) -> Floats:
    """Return a table's rows in the user's units, with 0 for the decisions in `skip`.

    With `whole`, such columns take no fractions.
    """
    x = np.zeros((len(table), len(columns.names)))
    for index in np.flatnonzero(~columns.switches).tolist():
        if columns.names[index] in skip:
            continue
        is_whole = whole and columns.whole[index] and index not in columns.levels
        x[:, index] = table.numbers(columns.names[index], whole=bool(is_whole))
    for category in (one for one in columns.categories if one.name not in skip):
        texts = table.text(category.name)
        for text, row in {text: row for row, text in reversed(list(enumerate(texts)))}.items():
            category.place_of(text, at=f"{table.place(row, category.name)}: ")
        x[:, category.places] = _switches(category, texts)
    return x


def read_listed(table: Table, region: Region) -> Listed:
    """Return the plans to choose from, in model units.

    A decision that the table lacks is free: each row is joined with each value in the region.
    """
    columns = region.columns
    free = [name for name in columns.decisions if not table.has(name)]
    used = {table.resolve(name) for name in columns.decisions if name not in free}
    if free and (others := [name for name in table.columns if name not in used]):
        raise InputError(
            f"{table.path}: no column for {listing(map(quoted, free))}, and no decision is named "
            f"{listing(map(quoted, others))}. Rename such a column if it is that decision. "
            "Otherwise delete it, and what the list lacks is chosen freely."
        )
    if not 0 < len(table) <= MOST_LISTED:
        raise InputError(f"{table.path}: {len(table):,} rows. List 1 to {MOST_LISTED:,} plans.")
    x = read_plans(table, columns, whole=True, skip=free)
    for index, levels in columns.levels.items():
        is_new = ~np.isin(x[:, index], levels) & (columns.names[index] not in free)
        for row in np.flatnonzero(is_new)[:1].tolist():
            raise InputError(
                f"{table.place(row, columns.names[index])}: {x[row, index]:g} is not one of its "
                f"levels ({listing(f'{level:g}' for level in levels)}). Leave that plan out."
            )
    plans = np.unique(columns.encode(x), axis=0)
    for name in free:
        places, values = _free_values(name, region, MOST_LISTED // len(plans))
        if values is None:
            raise InputError(
                f"{table.path}: no column for {quoted(name)}, and it has too many values to try "
                f"with each row (at most {MOST_LISTED:,} plans). Add it, or narrow its `bounds`."
            )
        plans = np.repeat(plans, len(values), axis=0)
        plans[:, places] = np.resize(values, plans[:, places].shape)
    return Listed(plans)


def _free_values(name: str, region: Region, most: int) -> tuple[slice, Floats | None]:
    """Return a decision's columns, and a row for each value unless there are more than `most`."""
    for category in (one for one in region.columns.categories if one.name == name):
        count = len(category.values)
        return category.places, np.eye(count) if count <= most else None
    index = region.columns.names.index(name)
    low, span = region.lower[index], max(region.upper[index] - region.lower[index], 0)
    is_few = span == 0 or (region.columns.whole[index] and span < most)
    return slice(index, index + 1), low + np.arange(span + 1)[:, None] if is_few else None


def _switches(category: Category, texts: list[str]) -> Floats:
    places = {text: category.place_of(text) - category.first for text in set(texts)}
    return np.eye(len(category.values))[[places[text] for text in texts]]
