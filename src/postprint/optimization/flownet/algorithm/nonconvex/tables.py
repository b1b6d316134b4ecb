"""Finding each column's steps and bends: price breaks, pallets and set-up costs.

The cost is regressed on a quadratic, and on shapes of one column that are picked one at a time
(orthogonal least squares). A whole staircase is one shape, since no single pallet's step would
stand out among all the others.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy import sparse

from postprint.core.arrays import Floats, Mask
from .parts import ValueTable

_MOST_KNOTS = 128
_MOST_STAIRS, _LARGEST_PALLET = 40, 200
_MOST_ROWS = 3_000
_MOST_SHAPES = 120
_ROWS_A_PRODUCT = 5
# Squared t statistics. A shape is let in easily, since others may mask it until they are in too.
_TO_ENTER, _TO_STAY_BEYOND_CHANCE = 6.0, 2.0


@dataclass(frozen=True, eq=False)
class Additive:
    """What a regression found.

    Attributes:
        tables: The picked shapes of each column that has any, summed, and 0 at both ends.
        explained: The share of the quadratic's squared error that they remove.
        bumps: The mean squared height of the columns' whole curves over their convex envelopes.
    """

    tables: dict[int, ValueTable]
    explained: float = 0.0
    bumps: float = 0.0


def find_tables(x: Floats, y: Floats, weight: Floats, *, known: Floats | None = None) -> Additive:
    """Return the shapes that chance does not explain. `known` is one more term of the base."""
    rows = np.flatnonzero(weight > 0)
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    x, y, weight = x[rows], y[rows], weight[rows] / weight[rows].mean()
    knots = {j: found for j, column in enumerate(x.T) if len(found := _knots(column)) > 2}
    if not knots:
        return Additive({})
    root, center, spread = np.sqrt(weight), x.mean(axis=0), x.std(axis=0) + 1e-300
    shapes, z = _Shapes(x, knots, root), (x - center) / spread
    left, right = np.triu_indices(x.shape[1], 1)
    if _ROWS_A_PRODUCT * len(left) > len(x):
        left = right = left[:0]
    flat = np.column_stack([np.ones(len(x)), z, z[:, left] * z[:, right]])
    if known is not None and known.any():
        flat = np.column_stack([flat, (known[rows] - known.mean()) / (known.std() or 1.0)])
    curved = np.array(list(knots))
    for _ in range(2):
        base = root[:, None] * np.hstack([z[:, curved] ** 2, flat])
        picked, explained = shapes.pick(base, root * y)
        design = np.hstack([shapes.columns(picked), base])
        sizes, squares, _ = np.split(
            np.linalg.lstsq(design, root * y)[0], [len(picked), len(picked) + len(curved)]
        )
        curvature = dict(zip(curved.tolist(), squares, strict=True))
        if (squares >= 0).all():
            break
        curved = curved[squares >= 0]  # the network cannot bend down, so the table must
    tables, bumps = shapes.tables(picked, sizes), 0.0
    for j, table in tables.items():
        parabola = max(curvature.get(j, 0.0), 0.0) * ((table.knots - center[j]) / spread[j]) ** 2
        heights = ValueTable(table.knots, _over_envelope(table.knots, table.values + parabola))
        bumps += float(np.mean(weight * heights.at(x[:, j]) ** 2))
    return Additive({j: table.simplified() for j, table in tables.items()}, explained, bumps)


class _Shapes:
    """Every column's shapes. They are kept at its knots, and spread to the rows when needed."""

    def __init__(self, x: Floats, knots: dict[int, Floats], root: Floats) -> None:
        self._knots = knots
        blocks = [_shapes_at(values) for values in knots.values()]
        spreads = [_interpolation(x[:, j], values, root) for j, values in knots.items()]
        self._at_knots = sparse.block_diag(list(map(sparse.csr_array, blocks)), format="csc")
        self._to_rows = sparse.hstack(spreads, format="csr")
        self._lengths = np.concatenate(
            [((w.T @ w) @ a * a).sum(axis=0) for w, a in zip(spreads, blocks, strict=True)]
        )
        self._to_stay = 2 * np.log(len(self._lengths)) + _TO_STAY_BEYOND_CHANCE
        self._most = min(_MOST_SHAPES, len(x) // 5, 8 * len(knots))

    def columns(self, picked: list[int]) -> Floats:
        """Return some shapes at the weighted rows."""
        return np.asarray(self._to_rows @ self._at_knots[:, picked].toarray())

    def pick(self, base: Floats, y: Floats) -> tuple[list[int], float]:
        """Return the shapes that `y` needs beside a base, and the share of error they remove."""
        basis = scipy.linalg.orth(base)
        rest = y - basis @ (basis.T @ y)
        lengths = self._lengths - (self._products(basis) ** 2).sum(axis=1)
        if rest @ rest <= 1e-18 * (y @ y):
            return [], 0.0
        picked: list[int] = []
        for _ in range(3):  # dropping a near miss makes room for the right shape
            before = set(picked)
            picked = self._forward(basis, rest, lengths, picked)
            picked, error = self._backward(basis, rest, picked)
            if set(picked) == before:
                break
        return picked, 1 - error / (rest @ rest)

    def tables(self, picked: list[int], sizes: Floats) -> dict[int, ValueTable]:
        """Return each column's sum of shapes, less its chord, which the network can take."""
        ends = np.cumsum([len(knots) for knots in self._knots.values()])
        parts, tables = np.split(self._at_knots[:, picked] @ sizes, ends[:-1]), {}
        for (j, knots), values in zip(self._knots.items(), parts, strict=True):
            if values.any():
                chord = np.interp(knots, knots[[0, -1]], values[[0, -1]])
                tables[j] = ValueTable(knots, values - chord)
        return tables

    def _products(self, vectors: Floats) -> Floats:
        return np.asarray(self._at_knots.T @ (self._to_rows.T @ vectors))

    def _beyond(self, basis: Floats, picked: list[int]) -> Floats:
        columns = self.columns(picked)
        return np.asarray(columns - basis @ (basis.T @ columns))

    def _forward(self, basis: Floats, y: Floats, lengths: Floats, picked: list[int]) -> list[int]:
        own = np.linalg.qr(self._beyond(basis, picked))[0]
        basis, rest = np.hstack([basis, own]), y - own @ (own.T @ y)
        lengths, picked = lengths - (self._products(own) ** 2).sum(axis=1), list(picked)
        while len(picked) < self._most and (spare := len(y) - basis.shape[1]) > 5:
            is_new = lengths > 1e-8 * self._lengths
            gains = self._products(rest) ** 2 / np.where(is_new, lengths, np.inf)
            best = int(gains.argmax())
            if gains[best] <= max(_TO_ENTER * (rest @ rest) / spare, 1e-6 * (y @ y)):
                break
            direction = self._beyond(basis, [best])[:, 0]
            direction /= np.linalg.norm(direction)
            basis, rest = np.column_stack([basis, direction]), rest - direction * (direction @ rest)
            lengths = lengths - self._products(direction) ** 2
            picked.append(best)
        return picked

    def _backward(self, basis: Floats, y: Floats, picked: list[int]) -> tuple[list[int], float]:
        columns, picked = self._beyond(basis, picked), list(picked)
        columns /= np.linalg.norm(columns, axis=0)
        while picked:
            inverse = np.linalg.inv(columns.T @ columns + 1e-12 * np.eye(len(picked)))
            sizes = inverse @ (columns.T @ y)
            error = float(np.sum((y - columns @ sizes) ** 2))
            noise = max(error / (len(y) - basis.shape[1] - len(picked)), 1e-9 * (y @ y))
            losses = sizes**2 / inverse.diagonal()
            if losses.min() >= self._to_stay * noise:
                return picked, error
            del picked[losses.argmin()]
            columns = np.delete(columns, losses.argmin(), axis=1)
        return [], float(y @ y)


def _knots(column: Floats) -> Floats:
    values = np.unique(column)
    if len(values) <= _MOST_KNOTS:
        return values
    return np.unique(np.quantile(column, np.linspace(0, 1, _MOST_KNOTS), method="nearest"))


def _shapes_at(knots: Floats) -> Floats:
    """Return a column for each step, bend, price break and size of pallet."""
    span = knots[-1] - knots[0]
    steps = (knots[:, None] >= knots[1:]).astype(np.float64)
    shapes = [steps, np.maximum(knots[:, None] - knots[1:-1], 0) / span]
    if knots[0] >= 0:  # a discount on all units
        shapes.append(steps[:, 1:] * knots[:, None] / knots[-1])
    sizes = np.arange(max(np.ceil(span / _MOST_STAIRS), 2), min(span / 2, _LARGEST_PALLET) + 1)
    for rounded in (np.ceil, np.floor):
        stairs = rounded(knots[:, None] / sizes)
        shapes.append(stairs - stairs[0])
    return np.hstack(shapes)


def _interpolation(column: Floats, knots: Floats, root: Floats) -> sparse.csr_array:
    """Return the matrix that carries values at the knots to the weighted rows."""
    left = np.clip(np.searchsorted(knots, column, side="right") - 1, 0, len(knots) - 2)
    share = (column - knots[left]) / np.diff(knots)[left]
    places = np.tile(np.arange(len(column)), 2), np.append(left, left + 1)
    entries = np.append(root * (1 - share), root * share)
    return sparse.csr_array((entries, places), shape=(len(column), len(knots)))


def _over_envelope(knots: Floats, values: Floats) -> Floats:
    """Return how far a curve lies above the greatest convex one below it."""
    kept: Mask = np.ones(len(knots), dtype=bool)
    while (bent := np.diff(np.diff(values[kept]) / np.diff(knots[kept])) < 0).any():
        kept[np.flatnonzero(kept)[1:-1][bent]] = False
    return np.asarray(values - np.interp(knots, knots[kept], values[kept]))
