"""Convex costs of many columns, whose least value is known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from postprint.core.arrays import Floats
from ...algorithm.minimize.milp import Program

FAMILIES = "shelves", "shifts", "products"
ROWS_A_COLUMN = 20
MOST = 30  # of each decision

Term = tuple[Floats, Callable[[Floats], Floats]]


@dataclass(frozen=True, eq=False)
class WideCost:
    """A fixed cost, plus convex functions of sums of the decisions with whole coefficients."""

    terms: list[Term]
    fixed: float

    def __call__(self, x: Floats) -> Floats:
        """Return each plan's cost."""
        sums = np.array([row for row, _ in self.terms]) @ x.T
        return np.asarray(
            self.fixed + sum(f(at) for (_, f), at in zip(self.terms, sums, strict=True))
        )

    def draw(self, rng: np.random.Generator) -> Floats:
        """Return a table of uniformly drawn plans."""
        columns = len(self.terms[0][0])
        return rng.integers(0, MOST + 1, (ROWS_A_COLUMN * columns, columns)).astype(np.float64)

    @cached_property
    def least(self) -> float:
        """A bound that no plan beats: the optimum if fractions were allowed."""
        rows = np.array([row for row, _ in self.terms])
        low, high = MOST * np.minimum(rows, 0).sum(axis=1), MOST * np.maximum(rows, 0).sum(axis=1)
        values = [
            f(np.arange(a, b + 1)) for (_, f), a, b in zip(self.terms, low, high, strict=True)
        ]
        count = rows.shape[1]
        program = Program.over(np.zeros(count), np.full(count, MOST), np.zeros(count, dtype=bool))
        program = program.with_variables(np.concatenate([np.diff(one) for one in values]), 0, 1)
        steps = sparse.block_diag([-np.ones((1, len(one) - 1)) for one in values], format="csr")
        found = program.with_rows(rows, steps, low=low, high=low).solve().objective
        return float(self.fixed + found + sum(one[0] for one in values))


def wide_cost(family: str, columns: int, rng: np.random.Generator) -> WideCost:
    """Draw a cost. Each decision has a lopsided bowl of its own, and then the family's parts.

    `shelves`: groups of six items share a shelf, and all share a budget. `shifts`: a change from
    one hour's staff to the next costs, as does a gap between some other pairs. `products`: each
    needs three to five parts, in amounts of 1 or 2, and missing its demand costs.
    """
    eye, best = np.eye(columns), rng.uniform(6, 24, columns)

    def bowl(at: float, sides: Floats, power: float) -> Callable[[Floats], Floats]:
        return lambda u: np.where(u < at, sides[0], sides[1]) * np.abs(u - at) ** power

    terms = [
        (row, bowl(at, rng.uniform(0.5, 2, 2) * 6 ** (2 - power), power))
        for row, at, power in zip(eye, best, rng.uniform(1.2, 2, columns), strict=True)
    ]
    if family == "shelves":
        for group in np.array_split(rng.permutation(columns), columns // 6):
            room = best[group].sum() * rng.uniform(0.8, 1.0)
            terms.append(
                (eye[group].sum(axis=0), bowl(room, np.array([0, rng.uniform(0.5, 1.5)]), 2))
            )
        terms.append((np.ones(columns), bowl(0.95 * best.sum(), np.array([0, 0.2]), 2)))
    elif family == "shifts":
        pairs = [(hour, hour + 1) for hour in range(columns - 1)]
        pairs += [tuple(rng.choice(columns, 2, replace=False)) for _ in range(columns // 5)]
        for one, other in pairs:
            terms.append((eye[one] - eye[other], bowl(0, rng.uniform(0.5, 3, 2), 1.5)))
    else:
        for _ in range(columns // 3):
            parts = rng.choice(columns, rng.integers(3, 6), replace=False)
            row = rng.integers(1, 3, len(parts)) @ eye[parts]
            demand = float(row @ best) * rng.uniform(0.8, 1.2)
            terms.append((row, bowl(demand, rng.uniform([1, 0.2], [3, 1]), 1.5)))
    return WideCost(terms, 10.0 * columns)
