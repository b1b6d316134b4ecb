"""Finding the allowed plans that promise most."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.special

from postprint.core.arrays import Floats, Mask
from .belief import Belief
from .prior import Features
from .results import Results
from .space import Space

_ANYWHERE, _NEARBY, _IN_A_CLIMB = 200, 300, 120  # plans drawn in the stages of a local search
_LEADERS = 8
_MOST_IN_TURN = 200  # in a larger batch, the further plans do not allow for one another
_SOLVER_MISSES = 30  # in a row, after which the allowed plans are taken to be used up
_CAUTION = 3  # the power of a plan's chance of success, by which its promise is multiplied
_LIKELY = _CAUTION * np.log(0.6)
_LAST_RESORT = 1e12
_OUTCOMES = np.array([-2.6, -1.8, -1.1, -0.4, 0.4, 1.1, 1.8, 2.6])  # of a standard normal
_CHANCES = scipy.special.softmax(-(_OUTCOMES**2) / 2)


def random_plans(space: Space, taken: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` allowed plans that are not `taken`, or as many as can be found."""
    plans = taken[:0]
    for size in (2 * count + 20, 4 * count + min(10 * len(taken), 50_000) + 2_000):
        plans = _untaken(np.vstack([plans, space.draw(size, rng)]), taken)
        if len(plans) >= count:
            return plans[:count]
    misses = 0
    while space.region.constraints and len(plans) < count and misses < _SOLVER_MISSES:
        before = len(plans)
        plans = _untaken(np.vstack([plans, space.solve_for_one(rng)]), taken)
        misses = 0 if len(plans) > before else misses + 1
    return plans


@dataclass(frozen=True, eq=False)
class Outlook:
    """All that is known of the plans in a space.

    Attributes:
        belief: What they cost.
        failure: Whether they fail, as a cost of 1 or else 0; `None` if none has.
        pending: The plans that are being evaluated.
        failed: The plans that never gave a result.
    """

    belief: Belief
    failure: Belief | None
    pending: Floats
    failed: Floats

    @classmethod
    def of(cls, space: Space, x: Floats, cost: Floats) -> "Outlook":
        """Learn from evaluations, whose cost is NaN while pending and infinite if they failed."""
        space, done, ended = space.covering(x), np.isfinite(cost), ~np.isnan(cost)
        results, failure = Results.of(x[done], cost[done]), None
        if np.isinf(cost).any():
            # Apart from the cost, so that a good plan beside a failure is not taken for bad.
            outcomes = Results.of(x[ended], np.isinf(cost[ended]).astype(np.float64))
            failure = Belief.fit(space, outcomes, straight=True)
        failed = _untaken(np.unique(x[np.isinf(cost)], axis=0), results.plans)
        pending = np.unique(x[~ended], axis=0)[:_MOST_IN_TURN]
        return cls(Belief.fit(space, results), failure, pending, failed)

    def most_promising(self, taken: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Return up to `count` plans outside `taken`, by their expected improvement.

        Each pick, like each pending plan, is then believed to score as predicted, which sends
        the next one elsewhere.
        """
        pool = self._climb(self._promise, taken, count, rng)
        if count == 1 and not len(self.pending):
            return pool[:1]
        belief, waiting = self.belief, len(self.pending)
        pool = np.vstack([self.pending, pool])
        at = Features.of(belief.space, pool)
        mean, variance, explained = belief.predict(at)
        own = belief.prior.noise(at) + belief.prior.sizes.quirk + 1e-8
        success, best, is_open = self._log_success(at), self._best, np.arange(len(pool)) >= waiting
        picks: list[int] = []
        for turn in range(min(waiting + count, len(pool))):
            worth = np.where(is_open, _log_improvement(best - mean, variance) + success, -np.inf)
            if turn >= waiting + _MOST_IN_TURN:
                picks += np.argsort(-worth)[: min(waiting + count, len(pool)) - turn].tolist()
                break
            pick = turn if turn < waiting else int(worth.argmax())
            picks.append(pick)
            is_open[pick] = False
            one = Features(*(part[pick : pick + 1] for part in at))
            shared = belief.prior.between(one, at)[0] - explained[:, pick] @ explained
            shared /= np.sqrt(variance[pick] + own[pick])
            explained = np.vstack([explained, shared])
            variance = np.maximum(variance - shared**2, 1e-12)
            best = min(best, mean[pick]) if success[pick] > _LIKELY else best
        return pool[picks[waiting:]]

    def most_telling(self, count: int, rng: np.random.Generator) -> Floats:
        """Return up to `count` plans, tried or not, by their knowledge gradient.

        That is how much one more noisy result should lower the best expected score. Expected
        improvement would keep to the best plan, where a result says little of which way to move.
        """
        belief, waiting = self.belief, len(self.pending)
        pool = self._climb(lambda at: self._promise(at, doubt=2), self.failed, 1, rng)
        pool = pool[np.unique((len(pool) * (np.arange(400) / 400) ** 2).astype(int))[: len(pool)]]
        pool = _untaken(np.vstack([self._leaders, pool]), self.failed)
        if not len(pool):
            return pool
        pool = np.vstack([self.pending, pool])
        at = Features.of(belief.space, pool)
        mean, variance, explained = belief.predict(at)
        covariance = belief.prior.between(at, at) - explained.T @ explained
        own = belief.prior.noise(at) + belief.prior.sizes.quirk + 1e-8
        success = self._log_success(at)
        mean[success < _LIKELY] += 10  # these cannot be the answer
        rivals = np.append(np.argsort(mean - np.sqrt(variance))[:120], mean.argmin())
        picks: list[int] = []
        for turn in range(waiting + min(count, _MOST_IN_TURN)):
            deviation, pick = np.sqrt(np.maximum(covariance.diagonal(), 0) + own), turn
            if turn >= waiting:
                shifts = covariance[rivals] / deviation
                after = [(mean[rivals, None] + z * shifts).min(axis=0) for z in _OUTCOMES]
                gain = np.maximum(mean.min() - _CHANCES @ after, 0) + 1e-9 * variance
                pick = waiting + int((np.log(gain) + success)[waiting:].argmax())
                picks.append(pick)
            shared = covariance[pick] / deviation[pick]
            covariance -= np.outer(shared, shared)
        return pool[picks]

    def likeliest_best(self, rng: np.random.Generator) -> tuple[Floats, float] | None:
        """Return the plan with the best expected score that should not fail, tried or not."""

        def worth(at: Features) -> Floats:
            return np.where(self._log_success(at) > _LIKELY, -self.belief.predict(at)[0], -np.inf)

        plans = self.belief.results.plans
        untried = self._climb(worth, np.vstack([plans, self.failed]), 1, rng)[:1]
        plans = np.vstack([plans[self._allowed], untried])
        hoped = -worth(Features.of(self.belief.space, untried))
        scores = np.append(self.belief.tried[0][self._allowed], hoped)
        return (plans[scores.argmin()], float(scores.min())) if len(plans) else None

    def worth_retrying(self, failed: Floats) -> Floats:
        """Return one of these plans, or none: it should beat the best, and like plans work."""
        if not len(failed):
            return failed
        at = Features.of(self.belief.space, failed)
        mean = np.where(self._log_success(at) > _LIKELY, self.belief.predict(at)[0], np.inf)
        return failed[[mean.argmin()]] if mean.min() < self._best else failed[:0]

    @cached_property
    def _allowed(self) -> Mask:
        return self.belief.space.contains(self.belief.results.plans)

    @cached_property
    def _leaders(self) -> Floats:
        order = np.argsort(self.belief.tried[0][self._allowed], kind="stable")
        return np.asarray(self.belief.results.plans[self._allowed][order[:_LEADERS]])

    @cached_property
    def _best(self) -> float:
        scores = self.belief.tried[0]
        return float(scores[self._allowed].min() if self._allowed.any() else scores.min())

    def _promise(self, at: Features, doubt: float = 1.0) -> Floats:
        mean, variance, _ = self.belief.predict(at)
        return _log_improvement(self._best - mean, doubt**2 * variance) + self._log_success(at)

    def _log_success(self, at: Features) -> Floats:
        if self.failure is None:
            return np.zeros(len(at.bowl))
        mean, variance, _ = self.failure.predict(at)
        scale, prior = self.failure.scale, self.failure.prior
        halfway = (np.log1p(0.5 / scale.knee) - scale.center) / scale.spread
        deviation = np.sqrt(variance + prior.sizes.quirk + prior.noise(at))
        success = _CAUTION * scipy.special.log_ndtr((halfway - mean) / deviation)
        # Once the safe plans promise next to nothing, no factor would keep the search from a
        # region that fails, whose costs stay unknown and so look good.
        return np.asarray(np.where(success > _LIKELY, success, _LAST_RESORT * success))

    def _climb(
        self,
        worth: Callable[[Features], Floats],
        taken: Floats,
        count: int,
        rng: np.random.Generator,
    ) -> Floats:
        """Return plans outside `taken`, the worthiest first, from a few rounds of local search."""
        space, found, values = self.belief.space, taken[:0], np.empty(0)
        leaders = self._leaders if len(self._leaders) else self.belief.results.plans
        fresh, size = space.draw(_ANYWHERE + count, rng), _NEARBY + 10 * min(count, 100) + count
        for _ in range(4 if space.columns.whole.all() else 6):
            centers = leaders[(len(leaders) * rng.random(size) ** 2).astype(int)]
            fresh = np.vstack([fresh, space.around(centers, rng)])
            fresh = _untaken(fresh, np.vstack([taken, found]))
            found = np.vstack([found, fresh])
            values = np.append(values, worth(Features.of(space, fresh)))
            order = np.argsort(-values, kind="stable")
            found, values, fresh, size = found[order], values[order], found[:0], _IN_A_CLIMB
            leaders = found[:_LEADERS] if len(found) else leaders
        return found


def _log_improvement(lead: Floats, variance: Floats) -> Floats:
    """Return about the logarithm of `E max(0, N(lead, variance))`, finite even far behind."""
    deviation = np.sqrt(variance)
    z = lead / deviation
    near = np.maximum(z, -5)
    gain = np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi) + near * scipy.special.ndtr(near)
    return np.asarray(np.log(deviation * gain) - (z**2 - near**2) / 2)


def _untaken(plans: Floats, taken: Floats) -> Floats:
    """Return the distinct plans that are not taken, in their order."""
    both = np.ascontiguousarray(np.vstack([taken, plans]) + 0.0)
    rows = both.view(np.dtype((np.void, both.itemsize * both.shape[1]))).ravel()
    first = np.sort(np.unique(rows, return_index=True)[1])
    return np.asarray(both[first[first >= len(taken)]])
