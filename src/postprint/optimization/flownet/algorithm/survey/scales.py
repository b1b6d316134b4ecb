"""Scales on which a table looks even, whatever its units and however long its tails."""

from dataclasses import dataclass

import numpy as np
import scipy.special

from postprint.core.arrays import Floats

# The quantiles at which a cost's scale may bend. Each piece holds several rows even of a small
# table, so that two nearly equal costs do not make a cliff.
_SHARES = np.array([0, 0.06, 0.15, 0.3, 0.5, 0.7, 0.85, 0.94, 1])


@dataclass(frozen=True, eq=False)
class CostScale:
    """A rising, piecewise linear map from costs to scores, which goes on straight at both ends."""

    costs: Floats
    scores: Floats

    @classmethod
    def linear(cls, cost: Floats) -> "CostScale":
        """Return the scale of standard deviations, on which a mean stays a mean."""
        return cls(cost.mean() + np.array([0.0, cost.std() or 1.0]), np.array([0.0, 1.0]))

    @classmethod
    def by_rank(cls, cost: Floats) -> "CostScale":
        """Return the scale of normal scores. It tells good rows apart, and tames huge costs."""
        costs = np.quantile(cost, _SHARES)
        scores = scipy.special.ndtri((_SHARES * (len(cost) - 1) + 0.5) / len(cost))
        rising = np.append(True, np.diff(costs) > 1e-9 * np.abs(costs[1:]))
        return cls(costs[rising], scores[rising]) if rising.sum() > 1 else cls.linear(cost)

    def score(self, cost: Floats) -> Floats:
        """Convert costs."""
        return _interpolate(cost, self.costs, self.scores)

    def cost(self, score: Floats) -> Floats:
        """Convert scores back."""
        return _interpolate(score, self.scores, self.costs)


@dataclass(frozen=True, eq=False)
class PlanScale:
    """Each varying column as the rank of its value among the table's, from 0 to 1."""

    values: dict[int, Floats]

    @classmethod
    def of(cls, x: Floats) -> "PlanScale":
        """Return the scale of a table."""
        distinct = {index: np.unique(column) for index, column in enumerate(x.T)}
        return cls({index: values for index, values in distinct.items() if len(values) > 1})

    def position(self, x: Floats) -> Floats:
        """Convert plans. Beyond the table's range, that range is the unit."""
        position = np.empty((len(x), len(self.values)))
        for place, (index, values) in enumerate(self.values.items()):
            column, low, high = x[:, index], values[0], values[-1]
            beyond = (column - np.clip(column, low, high)) / (high - low)
            position[:, place] = np.interp(column, values, np.linspace(0, 1, len(values))) + beyond
        return position


@dataclass(frozen=True, eq=False)
class Cloud:
    """The ellipsoid that holds all rows, in the directions in which they vary."""

    center: Floats
    axes: Floats

    @classmethod
    def of(cls, rows: Floats) -> "Cloud":
        """Fit it to positions. If the columns are independent, it holds their whole box."""
        center = rows.mean(axis=0)
        spread = rows.std(axis=0) + 1e-12
        sizes, axes = np.linalg.eigh(np.atleast_2d(np.cov(((rows - center) / spread).T, ddof=0)))
        varied = sizes > 1e-3  # equations are kept by other means
        axes = axes[:, varied] / np.sqrt(sizes[varied]) / spread[:, None]
        farthest = np.linalg.norm((rows - center) @ axes, axis=1).max()
        corner = np.linalg.norm(np.maximum(center, 1 - center) / spread)
        # With few rows for each column, some directions are thin by chance.
        chance = 1 / max(1 - np.sqrt(rows.shape[1] / len(rows)), 0.3)
        return cls(center, axes / max(1.25 * farthest, chance * corner))

    def remoteness(self, positions: Floats) -> Floats:
        """Return how far outside each position lies, in radii."""
        radii = np.linalg.norm((positions - self.center) @ self.axes, axis=1)
        return np.asarray(np.maximum(radii - 1, 0.0))


def _interpolate(at: Floats, knots: Floats, heights: Floats) -> Floats:
    piece = np.clip(np.searchsorted(knots, at) - 1, 0, len(knots) - 2)
    slopes = np.diff(heights) / np.diff(knots)
    return np.asarray(heights[piece] + slopes[piece] * (at - knots[piece]))
