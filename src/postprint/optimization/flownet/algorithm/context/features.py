"""Numbers, text, dates and blanks as the features `phi(c)` of a context."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError
from ..categories import category_key
from ..observations import Cells

Kind = Literal["number", "text", "date"]

MOST_CATEGORIES = 200
_FEW_VALUES = 12  # so few numbers may be codes, as of months, and each gets a feature
_KNOTS = 5
_YEAR = 365.25
_MARGIN = 0.5  # a number counts up to this share of its range beyond the table's
# Under one penalty, a feature of larger scale needs less evidence to have an effect. Bends have 1.
_CATEGORY_SCALE, _LINE_SCALE = 2.0, 4.0


@dataclass(frozen=True)
class ContextColumn:
    """What the table showed of one column.

    Attributes:
        name: Its name.
        kind: What it holds.
        categories: The values of text, with "" for a blank.
        knots: Where the effect of a number may bend, from its least value to its greatest. For
            dates, the first and the last, in days.
        has_blanks: Whether any cell was blank.
    """

    name: str
    kind: Kind
    categories: list[str]
    knots: list[float]
    has_blanks: bool

    @classmethod
    def of(cls, name: str, cells: NDArray[Any]) -> "ContextColumn":
        """Describe a training column."""
        blank = are_blank(cells)
        if blank.all():
            raise InputError(f'context: "{name}" is blank in every row. Leave it out.')
        if cells.dtype.kind == "O":
            spellings = {category_key(text): text for text in cells[::-1]}
            if len(spellings) > min(MOST_CATEGORIES, len(cells) / 2):
                raise InputError(
                    f'context: "{name}" has {len(spellings):,} different texts in {len(cells):,} '
                    "rows, too many to learn from. Group them, or leave the column out."
                )
            return cls(name, "text", sorted(spellings.values()), [], bool(blank.any()))
        if cells.dtype.kind == "M":
            days = _days(cells[~blank])
            return cls(name, "date", [], [float(days.min()), float(days.max())], bool(blank.any()))
        knots = np.unique(cells[~blank])
        if len(knots) > _FEW_VALUES:
            knots = np.unique(np.quantile(cells[~blank], np.linspace(0, 1, _KNOTS)))
        return cls(name, "number", [], knots.tolist(), bool(blank.any()))

    @property
    def width(self) -> int:
        """How many features it has."""
        kinds = {"number": "float64", "text": "object", "date": "datetime64[us]"}
        return int(self.features(np.empty(0, kinds[self.kind])).shape[1])

    def features(self, cells: NDArray[Any]) -> Floats:
        """Return a row for each cell, with NaN for what a blank leaves unknown."""
        blank = are_blank(cells)
        if self.kind == "text":
            places = {category_key(text): place for place, text in enumerate(self.categories)}
            found = np.array([places.get(category_key(text), -1) for text in cells])
            marks = _CATEGORY_SCALE * (found[:, None] == np.arange(len(places)))
            return np.where(found[:, None] < 0, np.nan, marks)
        parts = self._of_dates(_days(cells)) if self.kind == "date" else self._of_numbers(cells)
        known = np.where(blank[:, None], np.nan, np.column_stack(parts))
        return np.column_stack([known, _CATEGORY_SCALE * blank]) if self.has_blanks else known

    def are_outside(self, cells: NDArray[Any]) -> Mask:
        """Mark the numbers beyond the table's range, and dates beyond it by its whole length."""
        if self.kind == "date":
            return self._beyond(_days(cells), 1.0)
        return self._beyond(cells, 0.0) if self.kind == "number" else np.zeros(len(cells), bool)

    def are_far(self, cells: NDArray[Any]) -> Mask:
        """Mark the numbers so far out that their features no longer follow them."""
        if self.kind != "number" or len(self.knots) == 1:
            return np.zeros(len(cells), dtype=bool)
        return self._beyond(cells, _MARGIN)

    def _beyond(self, values: Floats, share: float) -> Mask:
        low, high = self.knots[0], self.knots[-1]
        return np.asarray(np.maximum(low - values, values - high) > share * (high - low))

    def _of_numbers(self, values: Floats) -> list[Floats]:
        low, high = self.knots[0], self.knots[-1]
        place = np.clip((values - low) / (high - low or 1.0), -_MARGIN, 1 + _MARGIN)
        if len(self.knots) <= 2:
            return [_CATEGORY_SCALE * place]
        tents = [np.interp(values, self.knots, peak) for peak in np.eye(len(self.knots))]
        return [_LINE_SCALE * place, *tents]

    def _of_dates(self, days: Floats) -> list[Floats]:
        """A weekday, a trend that stops at the table's last day, an hour, and a season."""
        first, last = self.knots
        parts = [_CATEGORY_SCALE * (np.floor(days) % 7 == day) for day in range(7)]
        parts.append(_CATEGORY_SCALE * np.clip((days - first) / (last - first or 1.0), 0, 1))
        turns = [days % 1 * harmonic for harmonic in (1, 2, 3)]
        if last - first > 0.9 * _YEAR:  # a part of a year says nothing of the other seasons
            turns += [days / _YEAR * harmonic for harmonic in (1, 2)]
        return parts + [wave(2 * np.pi * turn) for turn in turns for wave in (np.sin, np.cos)]


class Occasion(NamedTuple):
    """One context to plan for.

    Attributes:
        features: Its features, without products. NaN is a blank where no training row had one.
        is_outside: Some number or date lies beyond the table's.
    """

    features: Floats
    is_outside: bool


@dataclass(frozen=True, eq=False)
class Encoder:
    """`phi`: the features that varied in the table (`used`), less their means (`center`).

    After them come `products`. Each row has two earlier features' places, and then the mean and
    the standard deviation of their product.
    """

    columns: list[ContextColumn]
    used: Mask
    center: Floats
    products: Floats

    @classmethod
    def of(cls, cells: Cells) -> "Encoder":
        """Fit it to the training columns."""
        columns = [ContextColumn.of(name, values) for name, values in cells.items()]
        features = np.hstack([column.features(cells[column.name]) for column in columns])
        used = np.nanmax(features, axis=0) - np.nanmin(features, axis=0) > 1e-9
        if not used.any():
            raise InputError("context: it is the same in every row. Leave `context` out.")
        return cls(columns, used, np.nanmean(features[:, used], axis=0), np.empty((0, 4)))

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        return [column.name for column in self.columns]

    def encode(self, cells: Cells) -> Floats:
        """Return each row's features. What a blank leaves unknown is taken to be average."""
        return self.with_products(np.nan_to_num(self._simple(cells)))

    def occasions(self, cells: Cells) -> list[Occasion]:
        """Return each row as a context to plan for."""
        outside = np.any([one.are_outside(cells[one.name]) for one in self.columns], axis=0)
        return list(map(Occasion, self._simple(cells), outside.tolist()))

    def with_products(self, features: Floats) -> Floats:
        """Return rows of features with their products added."""
        for one, other, mean, spread in self.products:
            product = features[:, int(one)] * features[:, int(other)]
            features = np.column_stack([features, (product - mean) / spread])
        return features

    def extended(self, features: Floats, one: int, other: int) -> "Encoder":
        """Return a copy with one more product, given the training rows' present features."""
        product = features[:, one] * features[:, other]
        added = [one, other, product.mean(), product.std()]
        return replace(self, products=np.vstack([self.products, added]))

    def are_new_weekdays(self, name: str, dates: NDArray[Any]) -> Mask:
        """Mark the dates on a day of the week that the table lacks, unless it has only one."""
        place = self.names.index(name)
        first = sum(column.width for column in self.columns[:place])
        seen = self.used[first : first + 7]
        return np.asarray(np.isin(np.floor(_days(dates)) % 7, np.flatnonzero(~seen)) & seen.any())

    def _simple(self, cells: Cells) -> Floats:
        parts = [column.features(cells[column.name]) for column in self.columns]
        features = np.hstack(parts)[:, self.used] - self.center
        # A blank that the table had too is told by a feature of its own.
        learned = np.repeat([x.has_blanks for x in self.columns], [x.shape[1] for x in parts])
        return np.where(learned[self.used], np.nan_to_num(features), features)


def are_blank(cells: NDArray[Any]) -> Mask:
    """Mark the blanks of any kind of column."""
    return np.asarray(cells == "" if cells.dtype.kind == "O" else np.isnan(cells))


def _days(dates: NDArray[Any]) -> Floats:
    return np.asarray((dates - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"))
