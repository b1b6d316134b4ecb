"""From a user's file to a matrix: numbers standardized, and text one-hot coded."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from postprint.core.arrays import Floats
from postprint.core.console.flags import split_names
from postprint.core.errors import InputError, listing, warn
from postprint.core.tables import Table
from postprint.core.text import fold, quoted
from ..algorithm.reductions import Matrix
from ..options import TaskOptions
from .model_file import Layout, coded_names
from .readers import read_svmlight

_MANY_CLASSES = 20
_MANY_CATEGORIES = 50
_FIT_REMEDY = "Correct the cell, drop the row, or name the column in `ignore` or `categorical`."
_PREDICT_REMEDY = "Correct the cell, or drop the row."


@dataclass(frozen=True, kw_only=True)
class Examples:
    """Rows to learn from.

    Attributes:
        x: The matrix. Its first columns are the file's numbers, less `means`, over `scales`.
        y: The targets or labels.
        weights: Each row's weight, if the file has them.
        layout: Where the columns came from.
        means: One for each numeric column.
        scales: One for each numeric column.
    """

    x: Matrix
    y: NDArray[Any]
    weights: Floats | None = None
    layout: Layout
    means: Floats
    scales: Floats

    def adapt(self, model: BaseEstimator) -> None:
        """Make a model that was fitted to `x` take the file's own numbers, and know its columns."""
        numeric = model.coef_[..., : len(self.scales)]
        numeric /= self.scales
        model.intercept_ = model.intercept_ - numeric @ self.means
        model._layout = self.layout
        if self.layout.first_index is None:
            names = list(self.layout.numeric)
            for column, values in self.layout.categories.items():
                names += coded_names(column, values)
            model.feature_names_in_ = np.array(names, dtype=object)


def from_svmlight(path: Path, loss: str | None) -> Examples:
    """Read an svmlight file. Its values are used as they are."""
    x, y = read_svmlight(path)
    if not x.nnz:
        raise InputError(f'{path}: no row has an "index:value" pair. Check the file.')
    first = min(int(x.indices.min()), 1)
    y = y if loss == "squared" else _check_labels(y, str(path), loss)
    layout = Layout(first_index=first)
    return Examples(x=x[:, first:], y=y, layout=layout, means=np.zeros(0), scales=np.ones(0))


def from_table(table: Table, target: str, what: TaskOptions) -> Examples:
    """Encode a table. With no `loss`, the target must look like classes."""
    target, weight, loss = (
        table.resolve(target),
        what.weight and table.resolve(what.weight),
        what.loss,
    )
    features, ignore, categorical = (
        split_names(names, table.columns)
        for names in (what.features, what.ignore, what.categorical)
    )
    if weight == target:
        raise InputError(f"weight: {quoted(target)} is the target. Name another column.")
    _require_rows(table)
    y = table.numbers(target) if loss == "squared" else _read_labels(table, target, loss)
    weights = _read_weights(table, weight) if weight else None
    names = _choose_columns(table, features, ignore, reserved=[target, weight])
    coded = {table.resolve(name) for name in categorical}
    coded |= {name for name in names if not table.holds_numbers(name)}
    layout = Layout(
        numeric=[name for name in names if name not in coded],
        categories={name: _find_categories(table, name) for name in names if name in coded},
    )
    numbers = _read_numbers(table, layout, _FIT_REMEDY)
    means, scales = _moments(numbers, weights)
    x = _join((numbers - means) / scales, table, layout)
    return Examples(x=x, y=y, weights=weights, layout=layout, means=means, scales=scales)


def encode_table(table: Table, model: BaseEstimator) -> Matrix:
    """Return the matrix that a saved model's coefficients apply to."""
    layout = model._layout or Layout(
        numeric=list(getattr(model, "feature_names_in_", table.columns))
    )
    if layout.first_index is not None:
        raise InputError(f"{table.path}: the model learned from an svmlight file. Give it one.")
    if not model._layout and len(layout.numeric) != model.n_features_in_:
        raise InputError(
            f"{table.path}: the model has {model.n_features_in_:,} columns without names, and the "
            f"table has {len(layout.numeric):,}. Give just those columns, in order."
        )
    _require_rows(table)
    return _join(_read_numbers(table, layout, _PREDICT_REMEDY), table, layout)


def encode_svmlight(path: Path, model: BaseEstimator) -> Matrix:
    """Do what `encode_table` does, for an svmlight file."""
    if hasattr(model, "feature_names_in_"):
        raise InputError(f"{path}: the model learned from named columns. Give it a table of them.")
    x, width = read_svmlight(path)[0], model.n_features_in_
    first = model._layout.first_index if model._layout else None
    if first is None:  # the model was fitted in Python
        first = int(x.indices.min(initial=1))
        if first and x.shape[1] <= width:
            warn("index_guessed", f"{path}: no row has index 0, so indices were counted from 1.")
    if unseen := np.unique(x.indices[(x.indices < first) | (x.indices >= first + width)]).tolist():
        warn("unseen_category", f"{path}: index {listing(unseen)} is new, and counts for nothing.")
    x.resize(x.shape[0], first + width)
    return x[:, first:]


def _require_rows(table: Table) -> None:
    if not len(table):
        raise InputError(f"{table.path}: the table has no rows. Check that it was saved.")


def _choose_columns(
    table: Table, features: Sequence[str], ignore: Sequence[str], *, reserved: list[str | None]
) -> list[str]:
    chosen = list(dict.fromkeys(table.resolve(name) for name in features))
    if clash := [name for name in chosen if name in reserved]:
        raise InputError(f"features: {quoted(clash[0])} is the target or the weight. Remove it.")
    left_out = {*reserved, *(table.resolve(name) for name in ignore)}
    if names := [name for name in chosen or table.columns if name not in left_out]:
        return names
    raise InputError(f"{table.path}: no column is left to learn from. Check `ignore`.")


def _read_labels(table: Table, target: str, loss: str | None) -> NDArray[Any]:
    labels: NDArray[Any] = np.array(_composed(table.text(target)))
    if (blank := np.flatnonzero(labels == "")).size:
        place = table.place(int(blank[0]), target)
        raise InputError(f"{place}: the label is missing. Fill it in, or drop the row.")
    if table.holds_numbers(target):
        labels = table.numbers(target)
    else:
        _warn_of_lookalikes(table, target, np.unique(labels).tolist())
    return _check_labels(labels, f"{table.path}, column {quoted(target)}", loss)


def _check_labels(labels: NDArray[Any], place: str, loss: str | None) -> NDArray[Any]:
    if labels.dtype.kind == "f":
        if (labels != np.rint(labels)).any() or np.abs(labels).max() > 2**53:
            raise InputError(f"{place}: these numbers are not classes. Use `loss=squared`.")
        labels = labels.astype(np.int64)
    classes = np.unique(labels).tolist()
    if len(classes) == 1:
        raise InputError(f"{place}: there is only one class, {classes[0]!r}. Give at least two.")
    if loss is None and len(classes) > _MANY_CLASSES:
        raise InputError(
            f"{place}: it has {len(classes):,} different values. Give `loss=squared` if they are "
            "amounts, or `loss=logistic` if they are classes."
        )
    return labels


def _read_weights(table: Table, name: str) -> Floats:
    weights = table.numbers(name)
    if (negative := np.flatnonzero(weights < 0)).size:
        raise InputError(
            f"{table.place(int(negative[0]), name)}: a weight cannot be negative, found "
            f"{weights[negative[0]]:g}. Use 0 to leave a row out."
        )
    if not weights.any():
        raise InputError(f"{table.path}, column {quoted(name)}: every weight is zero. Raise some.")
    return weights


def _read_numbers(table: Table, layout: Layout, remedy: str) -> Floats:
    numbers = np.empty((len(table), len(layout.numeric)))
    for column, name in enumerate(layout.numeric):
        numbers[:, column] = table.numbers(name, remedy=remedy)
    return numbers


def _moments(numbers: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return each column's mean and deviation. A constant column becomes exactly zero."""
    if not numbers.size:
        return np.zeros(0), np.ones(0)
    origin = numbers[0 if weights is None else weights.argmax()]
    means = origin + np.average(numbers - origin, axis=0, weights=weights)
    spans = np.ptp(numbers, axis=0).clip(min=1e-300)  # so that no square overflows or vanishes
    scales = spans * np.sqrt(np.average(((numbers - means) / spans) ** 2, axis=0, weights=weights))
    return means, np.where(scales > 0, scales, 1.0)


def _composed(cells: Sequence[str]) -> list[str]:
    """Return text with each accent in one form. macOS may store it apart from its letter."""
    return [unicodedata.normalize("NFC", cell) for cell in cells]


def _read_categories(table: Table, name: str) -> list[str]:
    """Return a column's text. A code that one program writes as 6, another writes as 6.0."""
    cells = _composed(table.text(name))
    return [cell.removesuffix(".0") if cell[:-2].lstrip("-").isdigit() else cell for cell in cells]


def _warn_of_lookalikes(table: Table, name: str, values: list[str]) -> None:
    """Point out two spellings of what may be one value. Codes can differ by case alone."""
    first: dict[str, str] = {}
    for value in values:
        if (other := first.setdefault(fold(value).removesuffix("."), value)) != value:
            warn(
                "similar_categories",
                f"{table.path}, column {quoted(name)}: {quoted(other)} and {quoted(value)} were "
                "kept apart. If they mean the same, spell them alike.",
            )
            return


def _find_categories(table: Table, name: str) -> list[str]:
    values = list(dict.fromkeys(_read_categories(table, name)))
    _warn_of_lookalikes(table, name, values)
    if len(values) > max(_MANY_CATEGORIES, 0.9 * len(table)):
        warn(
            "id_column",
            f"{table.path}, column {quoted(name)}: nearly every row has a value of its own, which "
            "can only be memorized. Leave it out with `ignore`.",
        )
    return values


def _join(numbers: Floats, table: Table, layout: Layout) -> Matrix:
    if not layout.categories:
        return numbers
    coded = [_one_hot(table, name, values) for name, values in layout.categories.items()]
    return sparse.hstack([sparse.csr_array(numbers), *coded], format="csr")


def _one_hot(table: Table, name: str, values: list[str]) -> Matrix:
    cells = _read_categories(table, name)
    positions = {value: j for j, value in enumerate(_composed(values))}
    codes = np.array([positions.get(cell, -1) for cell in cells], dtype=np.int32)
    if (unseen := np.flatnonzero(codes < 0)).size:
        new = listing(map(quoted, dict.fromkeys(cells[row] for row in unseen)), limit=3)
        warn(
            "unseen_category",
            f"{table.place(int(unseen[0]), name)}: the model never saw {new}. In "
            f"{len(unseen):,} of {len(cells):,} rows this column counts for nothing.",
        )
    known = np.flatnonzero(codes >= 0).astype(np.int32)
    entries = (np.ones(len(known)), (known, codes[known]))
    return sparse.csr_array(entries, shape=(len(cells), len(values)))
