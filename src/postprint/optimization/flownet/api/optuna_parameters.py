"""Optuna's parameters as the columns of a search. Only the sampler imports this."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, cast

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from postprint.core.arrays import Floats
from ..algorithm.categories import Category
from ..algorithm.columns import Columns
from ..algorithm.minimize.region import Region
from ..algorithm.search.space import Space

_Numeric = FloatDistribution | IntDistribution


@dataclass(frozen=True, eq=False)
class Parameters:
    """Some parameters, the first column of each, and their space.

    A float runs from 0 to 1 over its range or its logarithm's, and a stepped number counts its
    steps. A list of numbers is a column of their ranks, and any other list a switch for each value.
    """

    distributions: Mapping[str, BaseDistribution]
    firsts: Mapping[str, int]
    space: Space

    @classmethod
    def of(
        cls, distributions: Mapping[str, BaseDistribution], settled: Mapping[str, Any]
    ) -> "Parameters":
        """Lay parameters out. Those that are `settled` can take only that value."""
        firsts, categories, logarithmic = {}, [], {}
        ends: list[tuple[float, float, bool]] = []
        for name, one in distributions.items():
            firsts[name] = len(ends)
            if isinstance(one, CategoricalDistribution):
                if _ranks(one):
                    ends.append((0, len(one.choices) - 1, True))
                else:
                    categories.append(Category(name, tuple(map(repr, one.choices)), len(ends)))
                    ends += [(0, 1, True)] * len(one.choices)
                continue
            numeric = cast(_Numeric, one)
            low, high = (_cells(one, end)[0] for end in (numeric.low, numeric.high))
            if isinstance(one, IntDistribution) and one.log:
                logarithmic[len(ends)] = True
            ends.append((low, high, numeric.step is not None))
        low_ends, high_ends, whole = map(np.array, zip(*ends, strict=True))
        low_ends, high_ends = low_ends.astype(np.float64), high_ends.astype(np.float64)
        lower, upper = low_ends.copy(), high_ends.copy()
        for name in settled.keys() & distributions.keys():
            with contextlib.suppress(TypeError, ValueError):  # Optuna reports a bad enqueued value
                cells = _cells(distributions[name], settled[name])
                places = slice(firsts[name], firsts[name] + len(cells))
                lower[places] = upper[places] = cells
        names = tuple(map(str, range(len(ends))))
        low_ends, high_ends = np.minimum(low_ends, lower), np.maximum(high_ends, upper)
        columns = Columns(names, whole, low_ends, high_ends, categories=tuple(categories))
        region = Region(columns, lower, upper, (("", ""),) * len(names))
        logs = {index: logarithmic.get(index, False) for index in range(len(names))}
        return cls(distributions, firsts, Space(region, logarithmic=logs))

    def encode(self, trials: Sequence[Mapping[str, Any]]) -> Floats:
        """Return a row for each trial's values."""
        rows = [
            [cell for name, one in self.distributions.items() for cell in _cells(one, values[name])]
            for values in trials
        ]
        return np.array(rows, dtype=np.float64).reshape(-1, len(self.space.columns.names))

    def decode(self, row: Floats) -> dict[str, Any]:
        """Return a row's values by name."""
        return {
            name: _value(one, row[self.firsts[name] :]) for name, one in self.distributions.items()
        }


def are_alike(one: BaseDistribution, other: BaseDistribution) -> bool:
    """Return whether two distributions differ at most in their range or step."""
    if isinstance(one, _Numeric) and isinstance(other, _Numeric):
        return type(one) is type(other) and one.log == other.log
    return one is other or one == other


def _ranks(one: CategoricalDistribution) -> list[int]:
    """Return the places of the choices from least to greatest, if all are numbers."""
    values: Sequence[Any] = one.choices
    if all(isinstance(x, Real) and not isinstance(x, bool) and x == x for x in values):
        return sorted(range(len(values)), key=values.__getitem__)
    return []


def _cells(one: BaseDistribution, value: Any) -> list[float]:
    if isinstance(one, CategoricalDistribution):
        place = int(one.to_internal_repr(value))
        if ranks := _ranks(one):
            return [ranks.index(place)]
        return [float(place == index) for index in range(len(one.choices))]
    numeric = cast(_Numeric, one)
    if isinstance(one, IntDistribution) and one.log:
        return [float(one.to_internal_repr(value))]
    if numeric.step is not None:
        return [round((value - numeric.low) / numeric.step, 6)]
    low, high, at = (
        math.log(x) if numeric.log else x / 2 for x in (numeric.low, numeric.high, value)
    )
    return [round((at - low) / (high - low or 1.0), 12)]


def _value(one: BaseDistribution, cells: Floats) -> Any:
    if isinstance(one, CategoricalDistribution):
        ranks = _ranks(one)
        return one.choices[
            ranks[int(cells[0])] if ranks else int(cells[: len(one.choices)].argmax())
        ]
    numeric, cell = cast(_Numeric, one), float(cells[0])
    if isinstance(one, IntDistribution):
        value: float = int(cell) if one.log else one.low + int(cell) * one.step
    elif numeric.step is not None:
        value = numeric.low + cell * numeric.step
    elif numeric.log:
        value = numeric.low ** (1 - cell) * numeric.high**cell
    else:
        value = numeric.low * (1 - cell) + numeric.high * cell
    return min(max(value, numeric.low), numeric.high)
