"""A user's rows as checked arrays, which still know how to name a row or a cell."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_array, column_or_1d

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError, listing
from .categories import Category

# Columns of context by name: floats, `datetime64[us]` or `str` objects. A blank is NaN, NaT or "".
Cells = Mapping[str, NDArray[Any]]

_LARGEST = 1e100  # squares of anything larger overflow in training


@dataclass(frozen=True, eq=False)
class Observations:
    """Decisions and their targets, all finite, with positive weights.

    Attributes:
        x: Shape `(rows, columns)`, in the user's units.
        observed: Each row's target.
        weight: Each row's weight.
        names: The columns' names: `x0`, `x1` and so on for a bare array.
        target: The target's name.
        index: The rows' labels. Its name, or else "row", is what messages call a row.
        context: What was known of each row, but not chosen.
        categories: The decisions that `x` holds as a switch for each value.
    """

    x: Floats
    observed: Floats
    weight: Floats
    names: tuple[str, ...]
    target: str
    index: pd.Index
    context: Cells = field(default_factory=dict)
    categories: tuple[Category, ...] = ()

    @classmethod
    def of(
        cls, X: Any, y: Any, sample_weight: Any = None, *, context: Cells | None = None
    ) -> "Observations":
        """Check scikit-learn's arguments. Rows of weight 0 are dropped."""
        x, names, index = as_matrix(X)
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None.")
        target = str(y.name) if isinstance(y, pd.Series) and y.name is not None else "cost"
        observed = _as_vector(y, target, index)
        weight = (
            np.ones(len(x)) if sample_weight is None else _as_vector(sample_weight, "weight", index)
        )
        if (weight < 0).any():
            row = int(weight.argmin())
            raise InputError(
                f"{name_rows(index, [row])}: the weight is negative. Use 0 to skip it."
            )
        if not weight.any():
            raise InputError("every weight is zero. Give some rows a positive one.")
        kept = weight > 0
        known = {name: cells[kept] for name, cells in (context or {}).items()}
        return cls(x[kept], observed[kept], weight[kept], names, target, index[kept], known)

    def rows(self, marked: Mask) -> str:
        """Name the marked rows: "row 3", or "lines 14, 20"."""
        return name_rows(self.index, np.flatnonzero(marked).tolist())


def name_rows(index: pd.Index, positions: Sequence[int]) -> str:
    """Name rows by their labels."""
    noun = index.name if index.name == "line" else "row"
    return f"{noun}{'s' * (len(positions) > 1)} {listing(index[positions])}"


def one_row(row: Any, *, option: str) -> dict[str, Any]:
    """Return a mapping, a series or a frame of one row as its values by name."""
    if isinstance(row, pd.DataFrame) and len(row) == 1:
        return {str(name): cells.iloc[0] for name, cells in row.items()}
    if not isinstance(row, Mapping | pd.Series):
        found = f"{len(row):,} rows" if isinstance(row, pd.DataFrame) else type(row).__name__
        raise InputError(f"{option}: expected one row of values by column name, found {found}.")
    return {str(name): value for name, value in row.items()}


def as_matrix(X: Any) -> tuple[Floats, tuple[str, ...], pd.Index]:
    """Return a table of finite numbers, its column names and its row labels."""
    is_frame = isinstance(X, pd.DataFrame)
    if is_frame:
        for name, cells in X.select_dtypes(exclude=["number", "bool"]).items():
            _refuse_text(cells, str(name), X.index, "Correct it, or leave the column out.")
    try:
        x = check_array(X, dtype=np.float64, ensure_all_finite=False, order="C")
    except ValueError as error:
        raise InputError(str(error)) from None
    labels = list(getattr(X, "columns", [None]))
    named = all(isinstance(label, str) for label in labels)
    names = tuple(labels if named else (f"x{index}" for index in range(x.shape[1])))
    if len(set(names)) < len(names):
        twice = sorted({name for name in names if names.count(name) > 1})
        raise InputError(f"columns share a name: {listing(twice)}. Rename or drop one of each.")
    index = X.index if is_frame else pd.RangeIndex(len(x))
    _refuse_non_finite(x, names, index, "Correct it, or leave the column out.")
    return x, names, index


def _as_vector(values: Any, name: str, index: pd.Index) -> Floats:
    try:
        column = column_or_1d(values, warn=True)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    if len(column) != len(index):
        raise InputError(
            f"inconsistent numbers of samples: {len(index):,} rows, but {len(column):,} values of "
            f"{name}. Give one for each row."
        )
    if column.dtype.kind not in "biuf":
        _refuse_text(column, name, index, "Correct it, or drop the row.")
        column = pd.to_numeric(pd.Series(column)).to_numpy(np.float64, na_value=np.nan)
    vector = np.asarray(column, dtype=np.float64)
    _refuse_non_finite(vector[:, None], [name], index, "Correct it, or drop the row.")
    return vector


def _refuse_text(cells: Iterable[Any], name: str, index: pd.Index, remedy: str) -> None:
    series = pd.Series(cells).astype(object)
    text = np.flatnonzero(pd.to_numeric(series, errors="coerce").isna() & series.notna())
    if len(text):
        raise InputError(
            f'{name_rows(index, text[:1].tolist())}, column "{name}": expected a number, found '
            f'"{series.iloc[text[0]]}".\n{remedy}'
        )


def _refuse_non_finite(x: Floats, names: Sequence[str], index: pd.Index, remedy: str) -> None:
    for row, column in np.argwhere(~(np.abs(x) < _LARGEST))[:1].tolist():
        found = "NaN" if np.isnan(x[row, column]) else x[row, column]
        raise InputError(
            f'{name_rows(index, [row])}, column "{names[column]}": expected a finite number below '
            f"{_LARGEST:g}, found {found}.\n{remedy}"
        )
