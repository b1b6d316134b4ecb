"""Convex rules on a plan."""

from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats, Mask


@dataclass(frozen=True, eq=False)
class Constraint:
    """`low <= coefficients @ x <= high`, with the words that the user knows it by."""

    text: str
    coefficients: Floats
    low: float
    high: float

    @property
    def sizes(self) -> Floats:
        """The most by which a unit of each column can move the total."""
        return np.abs(self.coefficients)

    @property
    def used(self) -> Mask:
        """Marks the columns that it concerns."""
        return self.sizes > 0

    def total(self, x: Floats) -> Floats:
        """Return the quantity that is limited, for a plan or for each row."""
        return x @ self.coefficients

    def slope(self, point: Floats) -> Floats:
        """Return the gradient of `total` at a plan."""
        return self.coefficients


@dataclass(frozen=True, eq=False)
class AbsoluteConstraint(Constraint):
    """`coefficients @ x + sum(abs(inside @ x + shift)) <= high`, which is convex."""

    inside: Floats
    shift: Floats

    @property
    def sizes(self) -> Floats:
        """The most by which a unit of each column can move the total."""
        return np.asarray(np.abs(self.coefficients) + np.abs(self.inside).sum(axis=0))

    def total(self, x: Floats) -> Floats:
        """Return the quantity that is limited, for a plan or for each row."""
        return np.asarray(x @ self.coefficients + np.abs(x @ self.inside.T + self.shift).sum(-1))

    def slope(self, point: Floats) -> Floats:
        """Return a subgradient of `total` at a plan."""
        signs = np.sign(self.inside @ point + self.shift)
        return np.asarray(self.coefficients + signs @ self.inside)
