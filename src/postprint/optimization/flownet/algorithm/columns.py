"""What kind of decision each column is, and its values as the model sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from math import gcd, lcm
from numbers import Real
from typing import Any

import numpy as np
import scipy.linalg

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError, listing, suggest_name
from .categories import Category
from .constraint_parser import describe, find_column
from .constraints import Constraint
from .observations import one_row

MOST_LEVELS = 32  # with more distinct values, a column is not taken for a list of levels
WIDEST_INTEGER = 1e7  # over a wider range, a solver's tolerances blur whole numbers
# In standard deviations. It lets through shares that sum to 1 but were saved to three decimals.
_NEARLY_CONSTANT = 5e-3
_START_MARGIN = 0.1  # today's plan may leave the table's range by this share of it


@dataclass(frozen=True, eq=False)
class Columns:
    """The decisions. *Model units* are the user's own, except that a level is its rank from 0.

    A category is several columns, a switch for each of its values.

    Attributes:
        names: Each column's name. A switch's is like `mode=air`.
        whole: Marks the columns that take whole values in model units.
        low: The least training value, in model units.
        high: The greatest.
        levels: The values of each column that is modelled by rank, by position.
        categories: The decisions that are a choice among texts.
    """

    names: tuple[str, ...]
    whole: Mask
    low: Floats
    high: Floats
    levels: dict[int, Floats] = field(default_factory=dict)
    categories: tuple[Category, ...] = ()

    @classmethod
    def of(
        cls,
        x: Floats,
        names: Sequence[str],
        *,
        whole: Mask,
        by_rank: Mask,
        categories: tuple[Category, ...] = (),
    ) -> "Columns":
        """Describe a training table given in the user's units."""
        levels = {int(index): np.unique(x[:, index]) for index in np.flatnonzero(by_rank)}
        low, high = x.min(axis=0), x.max(axis=0)
        for index, values in levels.items():
            low[index], high[index] = 0, len(values) - 1
        return cls(tuple(names), whole | by_rank, low, high, levels, categories)

    @cached_property
    def switches(self) -> Mask:
        """Marks the columns that stand for a category's value."""
        marked = np.zeros(len(self.names), dtype=bool)
        for category in self.categories:
            marked[category.places] = True
        return marked

    @cached_property
    def one_of_each(self) -> tuple[Constraint, ...]:
        """The equations that every plan meets, since it takes one value of each category."""
        eye = np.eye(len(self.names))
        return tuple(
            Constraint(one.name, eye[one.places].sum(axis=0), 1.0, 1.0) for one in self.categories
        )

    @property
    def decisions(self) -> list[str]:
        """The names that users know."""
        return list(self.plan(self.low))

    @property
    def change_weights(self) -> Floats:
        """What a unit of each column counts in a change. Another category counts 1 in all."""
        return np.where(self.switches, 0.5, 1.0)

    @property
    def varying(self) -> Mask:
        """Marks the columns that were not constant in training."""
        return self.high > self.low

    @property
    def wide(self) -> Mask:
        """Marks the whole columns that are solved as continuous, and then rounded."""
        return self.whole & (self.high - self.low > WIDEST_INTEGER)

    def named(self, marked: Mask) -> list[str]:
        """Return the names of the marked columns."""
        return [self.names[index] for index in np.flatnonzero(marked)]

    def encode(self, x: Floats) -> Floats:
        """Convert rows to model units. A value between two levels falls between their ranks."""
        x = x.copy() if self.levels else x
        for index, values in self.levels.items():
            x[:, index] = np.interp(x[:, index], values, np.arange(len(values)))
        return x

    def value(self, index: int, position: float) -> float:
        """Convert one column's value from model units, to an `int` where it is whole."""
        if index in self.levels:
            position = self.levels[index][int(np.clip(position, 0, len(self.levels[index]) - 1))]
        whole = self.whole[index] and float(position).is_integer()
        return int(position) if whole else float(position)

    def plan(self, point: Floats) -> dict[str, Any]:
        """Return a point in model units as the user's values by name."""
        plan: dict[str, Any] = {}
        categories = {category.first: category for category in self.categories}
        for index, name in enumerate(self.names):
            if category := categories.get(index):
                plan[category.name] = category.values[point[category.places].argmax()]
            elif not self.switches[index]:
                plan[name] = self.value(index, point[index])
        return plan

    def point(self, plan: Mapping[str, Any], *, at: str = "") -> Floats:
        """Return the user's values by name as a point in model units."""
        row = np.zeros(len(self.names))
        row[~self.switches] = [plan[name] for name in self.named(~self.switches)]
        row[[one.place_of(plan[one.name], at=at) for one in self.categories]] = 1
        return self.encode(row[None]).ravel()

    def checked_start(self, plan: Any) -> Floats:
        """Return today's plan as a point in model units, or say what is wrong with it."""
        cells = one_row(plan, option="start")
        if missing := [name for name in self.decisions if name not in cells]:
            raise InputError(f"start: no value for {listing(missing)}. Give one for each decision.")
        for index in np.flatnonzero(~self.switches).tolist():
            name, wanted = self.names[index], ""
            value = cells[name]
            if not (isinstance(value, Real | np.bool_) and abs(float(value)) <= 1e15):
                wanted = "a number below 1e15"
            elif index in self.levels:
                if value not in self.levels[index]:
                    wanted = f"one of its levels ({listing(f'{x:g}' for x in self.levels[index])})"
            elif self.whole[index] and not float(value).is_integer():
                wanted = "a whole number, as in the table"
            if wanted:
                raise InputError(
                    f'start: "{name}" should be {wanted}, but is "{value}". Correct it.'
                )
        point, span = self.point(cells, at="start: "), self.high - self.low
        beyond = np.maximum(self.low - point, point - self.high)
        for index in np.flatnonzero(self.varying & (beyond > _START_MARGIN * span))[:1]:
            raise InputError(
                f'start: "{self.names[index]}" is {point[index]:.12g}, far outside the table\'s '
                f"{self.low[index]:.12g} to {self.high[index]:.12g}, so nothing shows what today's "
                "plan costs. Add it to the table with its cost, and fit again."
            )
        return point

    def spans(self, points: Floats) -> bool:
        """Return whether some points in model units all lie within the training range."""
        return bool(((self.low <= points) & (points <= self.high)).all())

    def rows_outside_range(self, x: Floats) -> int:
        """Return how many rows have a cell outside the training range."""
        return int(self.outside_range(x).any(axis=1).sum())

    def outside_range(self, x: Floats) -> Mask:
        """Mark the cells of `x`, in the user's units, that lie outside the training range."""
        low, high = ([self.value(*at) for at in enumerate(end)] for end in (self.low, self.high))
        return (x < low) | (x > high)


def are_fractional(x: Floats) -> Mask:
    """Mark the columns with so many fractions that they cannot be slips."""
    fractions = np.count_nonzero(x != np.rint(x), axis=0)
    return np.asarray((fractions >= 3) & (fractions >= 0.05 * len(x)))


def column_index(name: str, names: Sequence[str], *, option: str) -> int:
    """Return the position of a column that an option names."""
    index = find_column(str(name) if name in names else str(name).strip(), names)
    if index is None:
        raise InputError(f'{option}: there is no column "{name}". {suggest_name(str(name), names)}')
    return index


def select_columns(chosen: str | Sequence[str | int], names: Sequence[str], *, option: str) -> Mask:
    """Mark the columns given by name, by position, or as `"all"`."""
    marked = np.zeros(len(names), dtype=bool)
    for item in [chosen] if isinstance(chosen, str) else chosen:
        if isinstance(item, int | np.integer) and 0 <= item < len(names):
            marked[item] = True
        elif item == "all" and item not in names:
            marked[:] = True
        else:
            marked[column_index(str(item), names, option=option)] = True
    return marked


def whole_multiplier(coefficients: Floats) -> float | None:
    """Return the least factor that makes all coefficients whole and modest, if there is one.

    Examples:
        >>> whole_multiplier(np.array([0.5, -1.5])), whole_multiplier(np.array([1, np.pi]))
        (2.0, None)
    """
    largest = np.abs(coefficients).max()
    ratios = coefficients[coefficients != 0] / largest
    fractions = [Fraction(ratio).limit_denominator(100_000) for ratio in ratios]
    common = lcm(*(fraction.denominator for fraction in fractions))
    if common > 100_000 or not np.allclose(np.array(fractions, float), ratios, rtol=1e-12, atol=0):
        return None
    return float(common / gcd(*(int(fraction * common) for fraction in fractions)) / largest)


def find_relations(x: Floats, columns: Columns) -> list[Constraint]:
    """Return the linear equations that every row of `x`, in model units, satisfies, or nearly."""
    free = columns.varying
    # A category's first switch follows from its others, which is no finding.
    free[[*columns.levels, *(category.first for category in columns.categories)]] = False
    used = np.flatnonzero(free)
    # With hardly more distinct rows than columns, some equations hold by chance.
    if len(used) < 2 or len(np.unique(x[:5_000, used], axis=0)) < len(used) + 5:
        return []
    shifted = x[:, used] - x[0, used]  # exact, however large the numbers
    spread = shifted.std(axis=0)
    z = (shifted - shifted.mean(axis=0)) / (spread * np.sqrt(len(x)))
    _, sizes, directions = np.linalg.svd(np.linalg.qr(z, mode="r"))
    null = directions[sizes < _NEARLY_CONSTANT]
    if not len(null):
        return []
    noise = max(3 * sizes[-len(null)], 1e-8)
    # Give each equation a column that the others lack, which keeps separate totals apart.
    own = scipy.linalg.qr(null, pivoting=True)[2][: len(null)]
    null = np.linalg.solve(null[:, own], null)
    relations = []
    for row in np.where(np.abs(null) > noise, null, 0.0) / spread:
        coefficients = np.zeros(len(free))
        coefficients[used] = _tidy(row / row[np.flatnonzero(row)[0]], noise)
        totals, text = x @ coefficients, describe(coefficients, columns.names)
        low, high = (f"{np.round(end, 9) + 0.0:.12g}" for end in (totals.min(), totals.max()))
        text = f"{text} == {low}" if low == high else f"{low} <= {text} <= {high}"
        relations.append(Constraint(text, coefficients, totals.min(), totals.max()))
    return sorted(relations, key=lambda relation: np.flatnonzero(relation.coefficients)[0])


def _tidy(row: Floats, noise: float) -> Floats:
    """Return the nearest small whole coefficients, if the row is that but for `noise`."""
    largest = min(int(noise**-0.5), 1_000)  # any number is near a fraction with a larger one
    simple = np.array([float(Fraction(value).limit_denominator(largest)) for value in row])
    multiplier = whole_multiplier(simple) if np.allclose(simple, row, rtol=noise, atol=0) else None
    return np.rint(simple * multiplier) if multiplier else row
