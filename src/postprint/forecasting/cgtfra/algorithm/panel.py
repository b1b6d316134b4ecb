"""Series side by side on one regular grid: what every table, wide or long, becomes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.forecasting.cgtfra.algorithm.grids import Grid


@dataclass(frozen=True)
class Panel:
    """Values `(rows, series)`, with NaN where one is missing.

    Attributes:
        values: In the table's own units.
        names: The series' names.
        grid: The rows' stamps.
        source: The table's name, to open a message.
    """

    values: Floats
    names: tuple[str, ...]
    grid: Grid
    source: str

    def stamps(self) -> Any:
        """Return a pandas index of every row's stamp."""
        return self.grid.stamps(np.arange(len(self.values)))

    def select(self, kept: Mask) -> Self:
        """Return some of the series."""
        names = tuple(name for name, is_kept in zip(self.names, kept, strict=True) if is_kept)
        return replace(self, values=self.values[:, kept], names=names)

    def from_row(self, first: int) -> Self:
        """Return the later rows. Gaps in the first take the last value before it."""
        values, earlier = self.values[first:].copy(), self.values[first::-1]
        latest = (~np.isnan(earlier)).argmax(axis=0)
        values[0] = earlier[latest, np.arange(len(self.names))]
        start = self.grid.start + first * self.grid.frequency.count
        return replace(self, values=values, grid=replace(self.grid, start=start))
