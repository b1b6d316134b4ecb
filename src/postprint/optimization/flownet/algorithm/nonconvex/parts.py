"""What a model may have beside its one convex network.

    f(x) = min(network(x), dips[0](x), ...) + sum over j of tables[j](x[j])

Each dip is convex and gets a proof of its own. A table needs a binary only where it bends down.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Mask
from ..network import Network


class ValueTable(NamedTuple):
    """One column's own cost: straight between `knots`, and level beyond them."""

    knots: Floats
    values: Floats

    def at(self, x: Floats) -> Floats:
        """Return the cost at some values of the column."""
        return np.asarray(np.interp(x, self.knots, self.values))

    def simplified(self) -> "ValueTable":
        """Return the same table with only the knots at which it bends."""
        slopes = np.diff(self.values) / np.diff(self.knots)
        bends = np.abs(np.diff(slopes)) > 1e-9 * np.abs(slopes).max()
        kept = np.concatenate([[True], bends, [True]])
        return ValueTable(self.knots[kept], self.values[kept])


@dataclass(frozen=True, eq=False)
class Parts:
    """Both are empty in a convex model.

    Attributes:
        dips: Further networks, in the first one's units. The least of them all counts.
        tables: A table of values for some of the network's inputs, by position.
    """

    dips: tuple[Network, ...] = ()
    tables: Mapping[int, ValueTable] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.dips or self.tables)

    def evaluate(self, network: Network, x: Floats) -> Floats:
        """Return the whole model's value at each row."""
        least = np.min([one.evaluate(x) for one in (network, *self.dips)], axis=0)
        return np.asarray(least + self.tabled(x))

    def tabled(self, x: Floats) -> Floats:
        """Return the tables' share of each row's value."""
        return sum((one.at(x[:, index]) for index, one in self.tables.items()), np.zeros(len(x)))

    def widened(self, used: Mask, origin: Floats) -> "Parts":
        """Do as `Network.widened` does."""
        places = np.flatnonzero(used).tolist()
        dips = tuple(dip.widened(used, origin) for dip in self.dips)
        return Parts(dips, {places[index]: table for index, table in self.tables.items()})

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the parameters as arrays, for saving."""
        arrays = {f"table.{index}": np.array(table) for index, table in self.tables.items()}
        for place, dip in enumerate(self.dips):
            arrays |= {f"dip{place}.{name}": array for name, array in dip.to_arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], first: Network) -> "Parts":
        """Rebuild and check the saved parts of a model with this first network."""
        dips: list[Network] = []
        while own := with_prefix(arrays, f"dip{len(dips)}."):
            dips.append(dip := Network.from_arrays(own))
            same_units = (dip.center, dip.scale) == (first.center, first.scale)
            if not (same_units and np.array_equal(dip.spread, first.spread)):
                raise ValueError("the networks differ in their units")
        tables = {int(j): ValueTable(*saved) for j, saved in with_prefix(arrays, "table.").items()}
        for index, (knots, values) in tables.items():
            rising = knots.ndim == 1 and len(knots) > 1 and (np.diff(knots) > 0).all()
            if not (
                rising and np.isfinite([knots, values]).all() and 0 <= index < len(first.slope)
            ):
                raise ValueError("a table of values does not match the network")
        return cls(tuple(dips), dict(sorted(tables.items())))


def with_prefix(arrays: Mapping[str, NDArray[Any]], prefix: str) -> dict[str, NDArray[Any]]:
    """Return the arrays whose names begin so, under the rest of their names."""
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
