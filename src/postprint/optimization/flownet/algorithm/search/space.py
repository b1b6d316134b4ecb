"""The plans that a search may try: where they lie for its model, and how to draw them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import listing
from ..categories import Category
from ..columns import Columns
from ..constraints import AbsoluteConstraint, Constraint
from ..minimize.region import Region

_DECADES = 50  # a range whose ends are this far apart in ratio may be meant on a log scale
_SHORTEST_STEP, _LONGEST_STEP = 0.004, 0.5  # as shares of a column's range
_REPAIRS = 5


@dataclass(frozen=True, eq=False)
class Space:
    """A bounded region in the user's own units, some of whose columns take listed numbers.

    Attributes:
        region: The bounds and rules. Its columns' `low` and `high` set the model's scale.
        choices: The rising values of each column that has a list, by position.
        logarithmic: Whether a column is on a log scale, where that is known.
        ranked: For a column with a list, the values that set its scale, if more than the list.
    """

    region: Region
    choices: Mapping[int, Floats] = field(default_factory=dict)
    logarithmic: Mapping[int, bool] = field(default_factory=dict)
    ranked: Mapping[int, Floats] = field(default_factory=dict)

    @property
    def columns(self) -> Columns:
        """The decisions."""
        return self.region.columns

    def covering(self, x: Floats) -> "Space":
        """Return the same plans, on a scale that also holds these, which need not be allowed."""
        ends = np.vstack([x, self.columns.low, self.columns.high])
        columns = replace(self.columns, low=ends.min(axis=0), high=ends.max(axis=0))
        ranked = {index: np.union1d(values, x[:, index]) for index, values in self.choices.items()}
        return replace(self, region=replace(self.region, columns=columns), ranked=ranked)

    def contains(self, x: Floats) -> Mask:
        """Mark the allowed plans."""
        inside = self.region.contains(x)
        for index, values in self.choices.items():
            inside &= np.isin(x[:, index], values)
        return inside

    def position(self, x: Floats) -> Floats:
        """Return coordinates from 0 to 1, with a listed number at its rank.

        A column that may or may not be on a log scale gets both, for the model to weigh.
        """
        both = np.vstack([self.columns.low, self.columns.high, x])
        plain = self._unbent(both, self._surely_log, {**self.choices, **self.ranked})
        both = np.hstack([plain[:, self.columns.varying], np.log(both[:, self._perhaps_log])])
        return np.asarray((both[2:] - both[0]) / (both[1] - both[0]))

    @cached_property
    def owners(self) -> Integers:
        """For each coordinate, a number that only the switches of one category share."""
        owner = np.arange(len(self.columns.names))
        for category in self.columns.categories:
            owner[category.places] = category.first
        further = len(owner) + np.flatnonzero(self._perhaps_log)
        return np.unique(np.append(owner[self.columns.varying], further), return_inverse=True)[1]

    @cached_property
    def ordered(self) -> Mask:
        """Marks the coordinates that have values between their ends."""
        columns = self.columns
        between = ~columns.whole | (columns.high - columns.low > 1)
        for index, values in self.choices.items():
            between[index] = len(values) > 2
        return np.append(between[columns.varying], between[self._perhaps_log])

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Return up to `count` allowed plans from all over the space."""
        logs = self._some_logs(count, rng)
        half = np.where(self._listed, 0.0, self.columns.whole / 2)  # the ends get a fair share
        low = self._unbent(self.region.lower - half, logs) - self._listed / 2
        high = self._unbent(self.region.upper + half, logs) + self._listed / 2
        x = self._bent(low + (high - low) * rng.random(logs.shape), logs)
        self._redraw_categories(x, np.ones_like(logs), rng)
        return self._repaired(x, rng)

    def around(self, centers: Floats, rng: np.random.Generator) -> Floats:
        """Return an allowed plan near each of most centers, at distances of all sizes."""
        region, (count, columns) = self.region, centers.shape
        logs, rows = self._some_logs(count, rng), np.arange(count)
        # Some change one decision, and some nearly all.
        moved = rng.random(centers.shape) < rng.random((count, 1)) ** 2
        free = region.lower < region.upper
        for category in self.columns.categories:
            free[category.places] = False
            free[category.first] = True
        moved[rows, rng.choice(np.flatnonzero(free) if free.any() else columns, count)] = True
        span = self._unbent(region.upper, logs) - self._unbent(region.lower, logs)
        sizes = _SHORTEST_STEP * (_LONGEST_STEP / _SHORTEST_STEP) ** rng.random((count, 1)) ** 0.7
        steps = rng.normal(size=centers.shape) * sizes * span
        least = np.where(logs, 1 / np.maximum(centers, 1), 1.0) * (
            self.columns.whole | self._listed
        )
        steps = np.copysign(np.maximum(np.abs(steps), least), steps)
        x = self._bent(self._unbent(centers, logs) + steps, logs)
        x = np.where(moved & ~self.columns.switches, x, centers)
        self._redraw_categories(x, moved, rng)
        return self._repaired(x, rng)

    def solve_for_one(self, rng: np.random.Generator) -> Floats:
        """Return one allowed plan or none from the solver, for rules that chance seldom meets."""
        exact, count = self.exact, len(self.columns.names)
        wish = rng.uniform(exact.lower, exact.upper)
        found = exact.nearby(wish, exact.upper - exact.lower)
        if found is None:
            return np.empty((0, count))
        plan = self._on_lists(found[None, :count])
        return plan[self.contains(plan)]

    @cached_property
    def exact(self) -> Region:
        """The region as a solver needs it, with a further switch for each listed number."""
        region, columns = self.region, self.columns
        names, categories = list(columns.names), list(columns.categories)
        for index, values in self.choices.items():
            texts = tuple(f"{value:.12g}" for value in values)
            categories.append(Category(columns.names[index], texts, len(names)))
            names += [f"{columns.names[index]}={text}" for text in texts]
        more = len(names) - len(columns.names)
        rules = []
        for rule in region.constraints:
            wider = replace(rule, coefficients=np.pad(rule.coefficients, (0, more)))
            if isinstance(wider, AbsoluteConstraint):
                wider = replace(wider, inside=np.pad(wider.inside, [(0, 0), (0, more)]))
            rules.append(wider)
        added = categories[len(columns.categories) :]
        for (index, values), category in zip(self.choices.items(), added, strict=True):
            link = np.zeros(len(names))
            link[index], link[category.places] = -1, values
            text = f"{category.name} is one of {listing(category.values)}"
            rules.append(Constraint(text, link, 0.0, 0.0))
        lower, upper = np.pad(region.lower, (0, more)), np.append(region.upper, np.ones(more))
        whole = np.append(columns.whole, np.ones(more, dtype=bool))
        columns = Columns(tuple(names), whole, lower, upper, categories=tuple(categories))
        return Region(columns, lower, upper, region.bound_texts + (("", ""),) * more, tuple(rules))

    @cached_property
    def _listed(self) -> Mask:
        return np.isin(np.arange(len(self.columns.names)), list(self.choices))

    @cached_property
    def _surely_log(self) -> Mask:
        return np.array([self.logarithmic.get(j, False) for j in range(len(self.columns.names))])

    @cached_property
    def _perhaps_log(self) -> Mask:
        low, high = self.columns.low, self.columns.high
        known = np.isin(np.arange(len(low)), [*self.choices, *self.logarithmic])
        return np.asarray((low > 0) & (high >= _DECADES * low) & ~known)

    @cached_property
    def _grain(self) -> Floats:
        """Values are rounded to one over this, so that a sheet is fit to read."""
        region = self.region
        size = np.where(self._perhaps_log, 100 * region.lower, region.upper - region.lower)
        digits = 6 - np.floor(np.log10(np.maximum(size, 1e-200)))
        for rule in region.constraints:
            digits = np.where(rule.used & (rule.low == rule.high), digits + 3, digits)
        return np.where(self.columns.whole, 1.0, 10.0 ** np.maximum(digits, 0))

    def _some_logs(self, count: int, rng: np.random.Generator) -> Mask:
        heads = rng.random((count, len(self.columns.names))) < 0.5
        return np.asarray(self._surely_log | (self._perhaps_log & heads))

    def _unbent(self, x: Floats, logs: Mask, lists: Mapping[int, Floats] | None = None) -> Floats:
        even = np.where(logs, np.log(np.maximum(x, 1e-300)), x) if logs.any() else x.copy()
        for index, values in (lists or self.choices).items():
            even[..., index] = np.interp(x[..., index], values, np.arange(len(values)))
        return even

    def _bent(self, even: Floats, logs: Mask) -> Floats:
        x = np.where(logs, np.exp(np.minimum(even, 700)), even) if logs.any() else even.copy()
        for index, values in self.choices.items():
            x[:, index] = values[np.clip(np.rint(even[:, index]), 0, len(values) - 1).astype(int)]
        return x

    def _redraw_categories(self, x: Floats, where: Mask, rng: np.random.Generator) -> None:
        for category in self.columns.categories:
            rows = np.flatnonzero(where[:, category.first])
            allowed = category.first + np.flatnonzero(self.region.upper[category.places])
            x[rows, category.places] = 0
            x[rows, rng.choice(allowed, len(rows))] = 1

    def _on_lists(self, x: Floats) -> Floats:
        for index, values in self.choices.items():
            x[:, index] = values[np.searchsorted((values[1:] + values[:-1]) / 2, x[:, index])]
        return x

    def _rounded(self, x: Floats) -> Floats:
        x = np.clip(np.rint(x * self._grain) / self._grain, self.region.lower, self.region.upper)
        return self._on_lists(x + 0.0)  # adding zero turns -0.0 into 0.0

    def _repaired(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Move plans onto the linear rules that they break, and drop those still not allowed."""
        region, x = self.region, self._rounded(x)
        span = np.where(self.columns.switches, 0.0, region.upper - region.lower)
        rules = [rule for rule in region.constraints if not isinstance(rule, AbsoluteConstraint)]
        for attempt in range(_REPAIRS):
            for rule in rules:
                total = rule.total(x)
                excess = total - np.clip(total, rule.low, rule.high)
                rows, pull = np.flatnonzero(excess), rule.coefficients * span**2
                falling = excess[rows, None] * pull > 0
                pulls = pull * np.where(falling, x[rows] > region.lower, x[rows] < region.upper)
                if attempt >= 2:  # what rounding leaves of a shared move, one column takes up
                    lots = rng.random(pulls.shape) * (pulls != 0)
                    pulls = pulls * (lots == lots.max(axis=1, keepdims=True))
                effect = pulls @ rule.coefficients
                share = excess[rows] / np.where(effect > 0, effect, np.inf)
                x[rows] = self._rounded(x[rows] - share[:, None] * pulls)
        return x[self.contains(x)]
