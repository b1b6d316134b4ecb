"""How a search spends its budget.

It has no memory but the evaluations themselves, whose order does not matter. A run can therefore
be resumed from its spreadsheet, however that was sorted or split. An evaluation's result is NaN
while it is pending, and infinite if it failed.
"""

from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats
from ..surrogate import Target
from .acquisition import Outlook, random_plans
from .belief import Belief, one_thread
from .results import Results
from .space import Space

START = 10  # plans drawn at random, before any model
_MOST_CHECKS = 6  # repeats that look for noise
_CONFIRMING, _MOST_CONFIRMATIONS = 0.08, 20  # a share of the budget, and its limit


@dataclass(frozen=True)
class Search:
    """A search for the best plan in a `space`, within `budget` evaluations."""

    space: Space
    target: Target
    budget: int
    seed: int

    def costs(self, observed: Floats) -> Floats:
        """Return results as costs, with a failure at plus infinity."""
        return np.where(np.isinf(observed), np.inf, self.target.to_cost(observed))

    def generator(self, proposed: int) -> np.random.Generator:
        """Return the randomness of the round that follows this many plans."""
        return np.random.default_rng([self.seed, proposed])

    def propose(self, x: Floats, observed: Floats, count: int) -> Floats:
        """Return up to `count` allowed plans to evaluate next.

        Args:
            x: Every plan proposed so far.
            observed: Their results.
            count: Fewer are returned only if no untried plan is found.
        """
        rng, cost = self.generator(len(x)), self.costs(observed)
        done, start = np.isfinite(cost), max(min(START, self.budget // 3), 2)
        results = Results.of(x[done], cost[done])
        # A plan may fail by chance, as when a machine goes down, and should not be lost for that.
        tried, first, times = np.unique(x, axis=0, return_index=True, return_counts=True)
        unlucky = tried[(times == 1) & np.isinf(cost[first]) & self.space.contains(tried)]
        if 0 < len(unlucky) <= len(results.plans) and not len(random_plans(self.space, x, 1, rng)):
            return np.asarray(unlucky[:count])
        if (~np.isnan(cost)).sum() < start or len(results.plans) < 2:
            return self._at_random(x, cost, results, count, rng)
        with one_thread():
            outlook = Outlook.of(self.space, x, cost)
            if results.noisy:
                return self._with_noise(outlook, x, count, rng)
            again = self._repeat(x, cost, results, count, outlook.belief)
            again = np.vstack([again, outlook.worth_retrying(unlucky)])[:count]
            wanted = count - len(again)
            plans = outlook.most_promising(x, wanted, rng) if wanted else x[:0]
        if len(plans) < wanted:
            rest = random_plans(self.space, np.vstack([x, plans]), wanted - len(plans), rng)
            plans = np.vstack([plans, rest])
        return np.vstack([plans, again])

    def _at_random(
        self, x: Floats, cost: Floats, results: Results, count: int, rng: np.random.Generator
    ) -> Floats:
        plans, is_last = random_plans(self.space, x, count, rng), len(x) + count >= self.budget
        if results.noisy:
            tried = results.plans[np.argsort(results.counts, kind="stable")]
            return _filled(np.vstack([plans, tried[self.space.contains(tried)]]), count)
        if self.budget < 3 or (len(plans) == count and not is_last):
            return plans
        # No later round could look for noise.
        again = self._repeat(x, cost, results, count, None)
        if is_last and count > 1 and not len(results.plans):
            again = plans[:1]
        return np.vstack([plans[: count - len(again)], again])

    def _repeat(
        self, x: Floats, cost: Floats, results: Results, count: int, belief: Belief | None
    ) -> Floats:
        """Return a plan to evaluate again, or none if noise is ruled out for now.

        One equal result is not always proof. Results with few values tie by chance, and noise
        may be absent in places, as in a shop with so much stock that it seldom runs out.
        """
        ranked = np.flatnonzero(self.space.contains(results.plans))
        if not len(ranked):
            return x[:0]
        ranked = ranked[np.lexsort((results.counts[ranked], results.means[ranked]))]
        if len(x) + count >= self.budget >= 30 and results.counts[ranked[0]] == 1:
            return results.plans[ranked[:1]]
        usable = x[~np.isinf(cost)]  # a repeat that failed says nothing of noise
        repeats = len(usable) - len(np.unique(usable, axis=0))
        if repeats >= np.clip(self.budget // 10, 1, _MOST_CHECKS):
            return x[:0]
        alike, plans = np.unique(results.means, return_counts=True)[1], len(results.plans)
        if (alike @ (alike - 1) / max(plans * (plans - 1), 1)) ** repeats > 0.03:
            return results.plans[ranked[[results.counts[ranked].argmin()]]]
        if belief and belief.suspects_noise and repeats < 3 + len(x) // 30:
            known = belief.results
            is_open = self.space.contains(known.plans) & (known.counts == 1)
            return np.asarray(known.plans[is_open][np.argsort(-belief.surprises[is_open])[:1]])
        return x[:0]

    def _with_noise(
        self, outlook: Outlook, x: Floats, count: int, rng: np.random.Generator
    ) -> Floats:
        """Return the worthiest plans, tried or not, and in the last rounds the likely answer."""
        reserved = int(np.clip(_CONFIRMING * self.budget, 1, _MOST_CONFIRMATIONS))
        confirming = int(np.clip(len(x) + count + reserved - self.budget, 0, count))
        plans = x[:0]
        # In loud noise, ten results mislead the model about where the good plans are.
        if outlook.belief.is_loud:
            more = min(self.budget // 3, 20 + self.budget // 10) - len(x)
            wanted = int(np.clip(more, 0, count - confirming))
            plans = random_plans(self.space, outlook.failed, wanted, rng)
        if wanted := count - confirming - len(plans):
            if outlook.belief.is_loud:
                best_bets = outlook.most_telling(wanted, rng)
            else:
                best_bets = outlook.most_promising(outlook.failed, wanted, rng)
            plans = np.vstack([plans, _filled(best_bets, wanted)])
        if confirming and (best := outlook.likeliest_best(rng)):
            plans = np.vstack([plans, np.tile(best[0], (confirming, 1))])
        return plans if len(plans) else random_plans(self.space, outlook.failed, count, rng)


def _filled(plans: Floats, count: int) -> Floats:
    """Return `count` of these plans, going round again if they are too few."""
    return np.resize(plans, (count, plans.shape[1])) if len(plans) else plans
