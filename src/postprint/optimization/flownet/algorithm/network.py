"""The model: a convex function written as a minimum-cost flow."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers, Mask
from .flows import CHUNK_ROWS, FlowSolver

_CURVE_ROWS = 4_096


@dataclass(frozen=True, eq=False)
class Network:
    """A Deep Flow Network, `center + scale * (F(matrix @ z + offset) + slope @ z + intercept)`.

    Here `z = (x - origin) / spread`, and `F(s)` is the least cost of a flow that leaves each node
    `v` with a surplus of `s[v]`. Node 0 takes what the others supply. `F` is convex in `s`, so the
    model is convex in `x` whatever its parameters.

    Attributes:
        tail: The node that each arc leaves, shape `(arcs,)`.
        head: The node that it enters.
        cost: Its positive cost for a unit of flow.
        capacity: Its largest flow; `inf` on the slack arcs, which make every input feasible.
        matrix: The supply map, shape `(nodes, columns)`.
        offset: Supplies at the origin, shape `(nodes,)`.
        slope: The linear term, shape `(columns,)`.
        intercept: The constant term.
        origin: Each column's center; whole for a whole-number column.
        spread: Each column's standard deviation.
        center: The target's median.
        scale: The target's robust standard deviation.
        resolution: In units of `1 / resolution`, a rounded network has whole capacities, and
            whole supplies at every whole `x`.
    """

    tail: Integers
    head: Integers
    cost: Floats
    capacity: Floats
    matrix: Floats
    offset: Floats
    slope: Floats
    intercept: float
    origin: Floats
    spread: Floats
    center: float
    scale: float
    resolution: float

    @property
    def nodes(self) -> int:
        """The number of nodes, with the root."""
        return len(self.offset)

    @property
    def arcs(self) -> int:
        """The number of arcs, with the slack ones."""
        return len(self.cost)

    @property
    def integer_matrix(self) -> Floats:
        """The supply map from `x` itself, in units of `1 / resolution`."""
        return np.rint(self.matrix * (self.resolution / self.spread))

    @property
    def log_volume(self) -> float:
        """Half the log determinant of `A.T @ A` for the integer map; 0 in the M-convex case."""
        used = self.integer_matrix[:, self.integer_matrix.any(axis=0)]
        lengths = np.linalg.norm(used, axis=0)
        directions = np.linalg.svd(used / lengths, compute_uv=False)
        volume = np.log(lengths).sum() + np.log(directions[directions > 1e-12]).sum()
        return round(float(volume), 9) + 0.0

    def evaluate(self, x: Floats) -> Floats:
        """Return the model's value at each row of `x`, shape `(rows, columns)`."""
        if not np.any(self.tail * self.head):
            return self._evaluate_curves(x)
        solver = self.solver()
        values = np.empty(len(x))
        for start in range(0, len(x), CHUNK_ROWS):
            z = (x[start : start + CHUNK_ROWS] - self.origin) / self.spread
            flows = solver.solve(self.cost, self.capacity, z @ self.matrix.T + self.offset)
            values[start : start + CHUNK_ROWS] = flows.value + z @ self.slope
        return self.center + self.scale * (values + self.intercept)

    def _evaluate_curves(self, x: Floats) -> Floats:
        """If every arc touches the root, each node just fills its own arcs, cheapest first."""
        values, curves = np.empty(len(x)), self._curves
        for start in range(0, len(x), _CURVE_ROWS):
            z = (x[start : start + _CURVE_ROWS] - self.origin) / self.spread
            total, supplies = z @ self.slope, self.matrix[1:] @ z.T + self.offset[1:, None]
            for supply, (knots, heights, slopes) in zip(supplies, curves, strict=True):
                piece = np.searchsorted(knots, supply)
                anchor = np.minimum(piece, len(knots) - 1)
                total += heights[anchor] + slopes[piece] * (supply - knots[anchor])
            values[start : start + _CURVE_ROWS] = total
        return self.center + self.scale * (values + self.intercept)

    @cached_property
    def _curves(self) -> list[tuple[Floats, Floats, Floats]]:
        """Each node's knots, its cost at those, and its slope before each and after the last."""

        def one_way(arcs: Mask) -> tuple[Floats, Floats, Floats]:
            order = np.flatnonzero(arcs)[np.argsort(self.cost[arcs], kind="stable")]
            order = order[: np.isinf(self.capacity[order]).argmax() + 1]
            cost, room = self.cost[order], self.capacity[order[:-1]]
            return np.cumsum(room), np.cumsum(room * cost[:-1]), cost

        curves = []
        for node in range(1, self.nodes):
            back, out = one_way(self.head == node), one_way(self.tail == node)
            knots = np.concatenate([-back[0][::-1], [0.0], out[0]])
            heights = np.concatenate([back[1][::-1], [0.0], out[1]])
            curves.append((knots, heights, np.append(-back[2][::-1], out[2])))
        return curves

    def solver(self) -> FlowSolver:
        """Return a solver for this graph."""
        return FlowSolver(self.tail, self.head, self.cost, self.nodes)

    def rounded(self) -> "Network":
        """Return the nearest network with whole supplies and capacities at this resolution."""
        return replace(
            self,
            matrix=self.integer_matrix * (self.spread / self.resolution),
            offset=np.rint(self.offset * self.resolution) / self.resolution,
            capacity=np.rint(self.capacity * self.resolution) / self.resolution,
        )

    def widened(self, used: Mask, origin: Floats) -> "Network":
        """Return this network on a wider table, whose other columns have no effect.

        Args:
            used: Marks this network's columns among the wider table's.
            origin: A row of that table.
        """
        matrix, slope = np.zeros((self.nodes, len(used))), np.zeros(len(used))
        origin, spread = origin.copy(), np.ones(len(used))
        matrix[:, used], slope[used] = self.matrix, self.slope
        origin[used], spread[used] = self.origin, self.spread
        return replace(self, matrix=matrix, slope=slope, origin=origin, spread=spread)

    def narrowed(self, used: Mask, row: Floats) -> "Network":
        """Return this network on some of its columns, with the others held as in `row`."""
        held = np.where(used, 0.0, (row - self.origin) / self.spread)
        return replace(
            self,
            matrix=self.matrix[:, used],
            offset=self.offset + self.matrix @ held,
            slope=self.slope[used],
            intercept=self.intercept + float(self.slope @ held),
            origin=self.origin[used],
            spread=self.spread[used],
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return every field as an array, for saving."""
        return {f"network.{one.name}": np.asarray(getattr(self, one.name)) for one in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Network":
        """Rebuild and check a saved network."""
        values: dict[str, Any] = {}
        for each in fields(cls):
            array = arrays[f"network.{each.name}"]
            kind = np.int64 if each.name in ("tail", "head") else np.float64
            values[each.name] = float(array) if each.type is float else array.astype(kind)
        network = cls(**values)
        network.validate()
        return network

    def validate(self) -> None:
        """Raise a `ValueError` unless the network is safe to solve. The kernel checks nothing."""
        arcs, columns = (self.arcs,), self.origin.shape
        shapes = [self.tail, self.head, self.cost, self.capacity, self.slope, self.spread]
        if (
            [array.shape for array in shapes] != [arcs] * 4 + [columns] * 2
            or self.offset.ndim != 1
            or self.matrix.shape != (self.nodes, *columns)
        ):
            raise ValueError("the network's arrays differ in shape")
        if not np.isin([self.tail, self.head], np.arange(self.nodes)).all():
            raise ValueError("an arc has no node at one end")
        positive = np.concatenate([self.cost, self.spread, [self.scale, self.resolution]])
        others = [self.matrix.ravel(), self.offset, self.slope, self.origin]
        finite = np.concatenate([positive, *others, [self.center, self.intercept]])
        if not (np.isfinite(finite).all() and (positive > 0).all() and (self.capacity >= 0).all()):
            raise ValueError("a parameter is not finite, or has the wrong sign")
        slack = np.isinf(self.capacity)
        for here, there in ((self.tail, self.head), (self.head, self.tail)):
            if set(here[slack & (there == 0)].tolist()) != set(range(1, self.nodes)):
                raise ValueError("a node has no slack arc")
