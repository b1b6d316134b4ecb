"""A search's costs, grouped by plan, and the scale on which its model sees them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from postprint.core.arrays import Floats, Integers
from .space import Space

_FAR = 20.0  # costs beyond this many times the median's excess are hardly told apart


@dataclass(frozen=True, eq=False)
class Results:
    """Finite costs, grouped by plan.

    Attributes:
        plans: The distinct plans, sorted.
        plan_of: The plan of each cost.
        cost: Each evaluation's cost.
    """

    plans: Floats
    plan_of: Integers
    cost: Floats

    @classmethod
    def of(cls, x: Floats, cost: Floats) -> "Results":
        """Group evaluations, so that their order no longer matters."""
        plans, plan_of = np.unique(x, axis=0, return_inverse=True)
        order = np.lexsort((cost, plan_of))
        return cls(plans, plan_of[order], cost[order])

    @cached_property
    def counts(self) -> Integers:
        """How often each plan was evaluated."""
        return np.bincount(self.plan_of)

    @cached_property
    def means(self) -> Floats:
        """Each plan's mean cost, which is exact if its costs are equal."""
        first = self.cost[np.cumsum(self.counts) - self.counts]
        return np.asarray(first + self.average(self.cost - first[self.plan_of]))

    @property
    def repeats(self) -> int:
        """The evaluations that were not their plan's first."""
        return len(self.cost) - len(self.plans)

    @cached_property
    def noisy(self) -> bool:
        """Whether some plan gave two results that differ by more than rounding."""
        return bool((abs(self.cost - self.means[self.plan_of]) > 1e-13 * abs(self.cost)).any())

    def average(self, values: Floats) -> Floats:
        """Return each plan's mean of a value for each evaluation."""
        return np.bincount(self.plan_of, values) / self.counts

    def thinned(self, most: int, space: Space) -> "Results":
        """Keep the best allowed plans, those near the good ones, and an even sample of the rest."""
        if len(self.plans) <= most:
            return self
        ranked = np.lexsort((self.means, ~space.contains(self.plans)))
        position = space.position(self.plans)
        middle = position[ranked[: len(ranked) // 10 if self.noisy else 1]].mean(axis=0)
        distance = ((position - middle) ** 2).sum(axis=1) / self.counts
        distance[np.append(ranked[:5], self.counts.argmax())] = -1
        near, far = np.split(np.argsort(distance, kind="stable"), [most // 2])
        kept = np.sort(np.append(near, far[np.linspace(0, len(far) - 1, most // 2).astype(int)]))
        rows = np.isin(self.plan_of, kept)
        return Results(self.plans[kept], np.searchsorted(kept, self.plan_of[rows]), self.cost[rows])


@dataclass(frozen=True)
class Scale:
    """A rising map from costs to scores, which tells good plans apart and tames huge costs."""

    least: float
    unit: float
    knee: float = np.inf
    center: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, cost: Floats) -> "Scale":
        """Return the straight scale on which the least cost is 0, and the median 1."""
        distinct = np.unique(cost)
        return cls(distinct[0], float(distinct[len(distinct) // 2] - distinct[0]) or 1.0)

    def excess(self, cost: Floats) -> Floats:
        """Return costs on that straight scale, with the far ones drawn in."""
        with np.errstate(over="ignore"):
            excess = np.minimum((cost - self.least) / self.unit, 1e300)
        beyond = np.log1p(np.log1p(np.maximum(excess / _FAR - 1, 0)))
        return np.asarray(np.minimum(excess, _FAR) + _FAR * beyond)

    def cost(self, score: Floats) -> Floats:
        """Convert scores that are not far back to costs."""
        bent = self.center + self.spread * score
        return self.least + self.unit * self.knee * np.expm1(np.minimum(bent, 100))
