"""Read the columns that are known in advance, such as promotions, prices and holidays."""

from dataclasses import replace

import numpy as np
import pandas as pd

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import InputError, listing
from postprint.core.tables import MAX_CELLS, Table, is_missing
from ..algorithm.panels import Panel

_MOST_LABELS = 50


def read_known(
    table: Table, columns: list[str], cells: Integers, shape: tuple[int, int], is_past: Mask
) -> tuple[Floats, tuple[str, ...]]:
    """Return covariates `(rows, groups, covariates)` and their names.

    A gap in the past is "none" in a column of events, and otherwise the value before it. A gap in
    the future stays NaN, unless the past shows that the column is left blank for "none".

    Args:
        table: The table.
        columns: Those that are known in advance.
        cells: Each table row's place in a grid of rows by groups, flattened.
        shape: That grid's.
        is_past: The cells, `(rows, groups)`, up to each group's last value.
    """
    found: dict[str, Floats] = {}
    for column in columns:
        features, is_event = _features(table, column, is_past.ravel()[cells])
        if is_past.size * (len(found) + features.shape[1]) > MAX_CELLS:
            raise InputError(
                f"{table.path}: with {column}, the covariates pass the limit of {MAX_CELLS:,} "
                "values. Use fewer of them, or a part of the table."
            )
        merged = features.groupby(cells).mean().reindex(range(is_past.size))
        for name, values in merged.items():
            given = pd.DataFrame(values.to_numpy().reshape(shape))
            filled = given.fillna(0.0) if is_event else given.ffill().bfill()
            found[name] = np.where(is_past, filled, given)
    return np.stack(list(found.values()), axis=-1), tuple(found)


def _features(table: Table, column: str, is_past: Mask) -> tuple[pd.DataFrame, bool]:
    """Return a column as numbers, and whether it marks events. Text gives one for each label."""
    text = pd.Series(table.text(column), dtype=object)
    is_blank = text.map({cell: is_missing(cell) for cell in set(text)}).to_numpy(bool)
    if is_blank.all():
        raise InputError(f'{table.path}: the known column "{column}" is empty. Write 0 for none.')
    if table.holds_numbers(column):
        features = pd.DataFrame({column: table.numbers(column, allow_missing=True)})
        is_event = bool(features[column].dropna().isin([0, 1]).all())
        if not is_event and is_blank[is_past].mean() > 0.5:
            raise InputError(
                f"{table.place(int(is_blank.argmax()), column)}: most of this known column is "
                "blank, which could mean none or unchanged. Write 0, or the value, in every row."
            )
    else:
        labels = text.str.casefold().mask(is_blank)
        if labels.nunique() > _MOST_LABELS:
            raise InputError(
                f'{table.path}: the known column "{column}" has {labels.nunique():,} labels, over '
                f"the limit of {_MOST_LABELS}. Group them, or give numbers."
            )
        # What all labels share is the best guess for one that first occurs in the future.
        features = pd.get_dummies(labels, column, "=", dtype=float).assign(**{column: 1.0})
        features[is_blank], is_event = np.nan, bool(is_blank[is_past].any())
    return features.fillna(0.0) if is_event and is_blank[is_past].any() else features, is_event


def match_known(panel: Panel, names: tuple[str, ...]) -> Panel:
    """Return a panel with a model's covariates. A label that the table lacks never occurs."""
    if panel.known_names == names:
        return panel
    columns = {name for name in names if not any(name.startswith(f"{x}=") for x in names)}
    extra = [x for x in panel.known_names if not x.startswith(tuple(f"{c}=" for c in columns))]
    if panel.known is None or set(extra) != columns:
        raise InputError(
            f"{panel.source}: the model's known columns are {listing(sorted(columns)) or 'none'}. "
            "Give those as `known`, or fit again."
        )
    given = dict(zip(panel.known_names, np.moveaxis(panel.known, -1, 0), strict=True))
    known = np.stack([given.get(name, 0 * panel.known[..., 0]) for name in names], axis=-1)
    return replace(panel, known=known, known_names=names)
