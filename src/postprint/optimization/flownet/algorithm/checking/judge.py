"""What a plan would truly cost, as far as the table can tell.

The network's proof says nothing of the real system. So a Gaussian process is fitted to the table's
costs, with the network's prediction as its trend. At each row that prediction comes from a fit that
had not seen the row. Where the network has earned trust the process follows it. Where it predicts
the good rows clearly worse than the process does alone, it is left out, and the nearest rows speak.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.stats
from scipy.spatial.distance import cdist

from postprint.core.arrays import Floats, Integers, Mask
from ..surrogate import Surrogate
from ..survey.first_look import FOCUS
from ..survey.gaussian_process import Kernel, Points, Posterior
from ..survey.scales import Cloud, CostScale, PlanScale

_GOOD_PLANS, _OTHER_PLANS = 180, 70  # those that the kernel is fitted to
_LOCAL_PLANS = 150
_ALIKE_PLANS = 20
_MOST_DOUBT = 0.6  # beyond this the network would only add its noise to the check
_FARTHEST = 3.0  # in scores: by then a plan might cost anything
_MANY_EFFECTS = 10
_NEGLIGIBLE_ERROR, _LARGEST_ERROR = 0.03, 0.75  # in scores
_Z80 = 1.2816
# These were set so that the 80% range covers that share on real and simulated tables.
_ROUGH_SHARE = 0.8  # the share of unexplained variance taken to be real, if no repeats tell
_WIDENING = 2.0
_FITTING_ERROR = 2.0
_QUESTIONED_SPREAD = 0.5


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a fit found out about each row.

    Attributes:
        unseen: Its cost, as predicted without it.
        weight: The user's weight.
        slips: Marks the rows whose cost is taken for a slip.
        noisy: As in `Survey`.
    """

    unseen: Floats
    weight: Floats
    slips: Mask
    noisy: bool


class Judge:
    """The table's distinct plans, with repeats averaged and slips left out.

    Attributes:
        surrogate: The model.
        noisy: As in `Survey`.
        plans: The plans, in model units.
        cost: Each one's mean observed cost.
        repeats: The rows behind that mean.
        doubted: Plans whose only measurements were taken for slips.
        scale: The scale on which beliefs are normal.
        positions: The scale on which plans are near or far.
        cloud: Where on that scale the table has rows.
        doubt: From 0, if the network has half the error on good rows of a process that assumes no
            shape, to 1, if it has twice that. Noisy rows cannot tell those apart. There it is 1 if
            they are few, and the network explains no more than chance would.
    """

    def __init__(self, surrogate: Surrogate, evidence: Evidence) -> None:
        self.surrogate, self.noisy, kept = surrogate, evidence.noisy, ~evidence.slips
        cost, weight = surrogate.target.to_cost(surrogate.observed[kept]), evidence.weight[kept]
        self.plans, first, plan = np.unique(surrogate.x[kept], True, True, axis=0)
        plan, weight = plan.ravel(), weight / weight.mean()
        self.repeats, total = np.bincount(plan), np.bincount(plan, weight)
        self.cost = np.bincount(plan, weight * cost) / total
        self._index = {row.tobytes(): index for index, row in enumerate(self.plans + 0.0)}
        self.doubted = (wrong := surrogate.x[evidence.slips])[self.find(wrong) < 0]
        self.scale = (CostScale.linear if self.noisy else CostScale.by_rank)(cost)
        self.positions = PlanScale.of(surrogate.x)

        self._position, self._scores = (
            self.positions.position(self.plans),
            self.scale.score(self.cost),
        )
        self._rows_a_column = len(cost) / (self._position.shape[1] + 2)
        # It takes many rows to be sure that what looks like noise is not detail.
        self._scarcity = float(np.interp(self._rows_a_column, [5, 15], [1, 0]))
        self.cloud = Cloud.of(self._position)
        self._unseen = self.scale.score(np.bincount(plan, weight * evidence.unseen[kept]) / total)
        spread = self._spread(self._unseen[plan], self.scale.score(cost))
        self._noisiness = spread[first] ** 2 / total
        # Picking noisy rows by their own cost would pick the lucky ones.
        self._order = np.argsort(self._unseen if self.noisy else self._scores, kind="stable")
        good, others = np.split(self._order, [_GOOD_PLANS])
        self._core = np.append(good, others[:: len(others) // _OTHER_PLANS + 1])

        self.doubt = self._doubt_in_noise(evidence) if self.noisy else self._doubt()
        self._heeded = float(self.doubt < _MOST_DOUBT)
        # Every fit promises to go through a floor, and good rows that crowd together show one. If
        # they thin out, as a sum of many small effects does, there is room below them.
        least, good_cost, middle = np.quantile(cost, [0, 0.15, 0.5])
        graded = sum(len(values) > 4 for values in self.positions.values.values())
        if not self.noisy and graded >= _MANY_EFFECTS and middle > good_cost:
            thinning = (good_cost - least) / (middle - good_cost)
            self.doubt *= float(np.interp(thinning, [0.9, 1.4], [1, 0.3]))
        scatter = weight * ((self.scale.score(cost) - self._scores[plan]) / spread) ** 2
        kernel = Kernel.fit(*self._observations(self._core, self._heeded), noisy=self.noisy)
        self._kernel = self._with_roughness(kernel, scatter.sum(), len(cost) - len(self.plans))

    def near(self, point: Floats, allowed: Mask) -> "Beliefs":
        """Return beliefs that draw on the best allowed plans, and those nearest to a point."""
        best = self.best_first(allowed)[:_LOCAL_PLANS]
        cheapest = np.flatnonzero(allowed)[np.argsort(self.cost[allowed])[:1]]
        nearest = np.argsort(self.distances(point), kind="stable")[:_LOCAL_PLANS]
        rows = np.unique(np.concatenate([self._core, best, cheapest, nearest]))
        process = Posterior(self._kernel, *self._observations(rows, self._heeded))

        # The rows most like the best plans show how far off such a belief tends to be.
        left_out, variance = process.left_out()
        squares, left_out = (process.values - left_out) ** 2, left_out + process.points.trend[:, 0]
        here = self.points(point[None])
        level = min([process.mean(here)[0] + here.trend[0, 0], *left_out[allowed[rows]]])
        alike = np.argsort(np.abs(left_out - level))[:_ALIKE_PLANS]
        error, differences = squares[alike].mean(), self._scores[rows][alike].var() + 1e-18
        noise = self._kernel.noise * np.mean((self._noisiness * self.repeats)[rows][alike])
        return Beliefs(
            judge=self,
            process=process,
            widening=_WIDENING * max(error / variance[alike].mean(), 1.0),
            frontier=left_out.min(),
            unexplained=min(np.sqrt(error / differences), 1.0),
            fitting_error=_FITTING_ERROR * noise / self._rows_a_column,
        )

    def best_first(self, allowed: Mask) -> Integers:
        """Return the allowed plans' places, from the best. Noisy ones are not ranked by luck."""
        return np.asarray(self._order[allowed[self._order]])

    def is_shown_worse(self, rows: Integers, other: int) -> Mask:
        """Mark the measured plans that cost more than another, by more than noise explains."""
        noise = self._kernel.noise * (self._noisiness[rows] + self._noisiness[other])
        # The best of many rows is lucky by as much as the least of that many draws.
        luck = np.sqrt(2 * np.log(len(self.plans)) * self._kernel.noise * self._noisiness[other])
        return np.asarray(self._scores[rows] - self._scores[other] > luck + 2 * np.sqrt(noise))

    def distances(self, point: Floats) -> Floats:
        """Return how far each plan is from a point, as the summed difference in ranks."""
        return np.asarray(np.abs(self._position - self.positions.position(point[None])).sum(axis=1))

    def find(self, x: Floats) -> Integers:
        """Return each plan's place among `plans`, or -1 if it was never measured."""
        return np.array([self._index.get(row.tobytes(), -1) for row in x + 0.0], dtype=np.int64)

    def is_known(self, found: Integers) -> Mask:
        """Mark the `find` results whose own rows say more of them than the model does."""
        least = self.repeats.sum() / 20 if self.noisy else 0
        return np.asarray((found >= 0) & (self.repeats[found] > least))

    def points(self, x: Floats) -> Points:
        """Return plans as the process sees them. The first feature of the trend is the network."""
        predicted = np.zeros(len(x))
        if self._heeded:
            found, predicted = self.find(x), self.scale.score(self.surrogate.cost(x))
            known = self.is_known(found)
            predicted[known] = self._unseen[found[known]]
        return Points(self.positions.position(x), np.column_stack([predicted, np.ones(len(x))]))

    def _observations(self, rows: Integers, heeded: float) -> tuple[Points, Floats, Floats]:
        predicted = heeded * self._unseen[rows]
        points = Points(self._position[rows], np.column_stack([predicted, np.ones(len(rows))]))
        return points, self._scores[rows] - predicted, self._noisiness[rows]

    def _spread(self, predicted: Floats, scores: Floats) -> Floats:
        """Return each row's noise beside the others'. Dear plans often vary more than cheap."""
        if not self.noisy:
            return np.ones(len(scores))
        rank = scipy.stats.rankdata(predicted) / len(predicted)
        design = np.column_stack([np.ones(len(rank)), rank, rank**2])
        squares = (scores - predicted) ** 2 + 1e-12
        variance = design @ np.linalg.lstsq(design, squares / squares.mean())[0]
        return np.asarray(np.sqrt(np.maximum(variance, 0.2)))

    def _doubt(self) -> float:
        given = self._observations(self._core, heeded=0.0)
        shapeless = Posterior(Kernel.fit(*given), *given).left_out()[0]
        both = np.array([self._unseen[self._core], shapeless])
        focus = np.exp(-FOCUS * scipy.stats.rankdata(both.sum(axis=0)) / len(shapeless))
        # A fold that lacked the one row behind a steep wall must not decide this alone.
        errors = np.minimum(np.abs(both - self._scores[self._core]), _LARGEST_ERROR)
        if np.quantile(errors[0], 0.75) < _NEGLIGIBLE_ERROR:  # however close the process comes
            return 0.0
        ours, theirs = errors**2 @ focus + 1e-12
        return float(np.interp(np.log2(ours / theirs), [-1, 1], [0, 1]))

    def _doubt_in_noise(self, evidence: Evidence) -> float:
        kept = ~evidence.slips
        cost = self.surrogate.target.to_cost(self.surrogate.observed[kept])
        explained = 1 - np.mean((evidence.unseen[kept] - cost) ** 2) / cost.var()
        return float(np.interp(explained * self._rows_a_column, [0, 2], [self._scarcity, 0]))

    def _with_roughness(self, kernel: Kernel, scatter: float, repeated: int) -> Kernel:
        """Split what no smooth function explains into noise, and quirks that a plan keeps."""
        if repeated >= 10:
            noise = max(scatter / repeated, 1e-6 * kernel.noise)
            # In a noisy log any excess is more noise: long tails make the means scatter.
            roughness = (
                0.0
                if self.noisy
                else max(kernel.noise - 2 * noise, 0.0) * float(self._noisiness[self._core].mean())
            )
        else:
            unsure = self._scarcity if self.noisy else 1.0
            roughness = float(_ROUGH_SHARE * unsure * kernel.noise)
            noise = kernel.noise - roughness
        return replace(kernel, noise=noise, roughness=roughness)


@dataclass(frozen=True, eq=False)
class Beliefs:
    """A normal belief about the true cost of any plan, on the judge's scale.

    A process with fitted length scales is too sure of itself, above all at the plan that was
    picked for looking best. The last four attributes make up for that.

    Attributes:
        judge: The table.
        process: The posterior of the network's error.
        widening: A factor on its variance at untried plans.
        frontier: The lowest cost that it predicted for a row, and so was tested at.
        unexplained: The share of a gain beyond that which is in question.
        fitting_error: A further variance, which noisy rows leave in any fit.
    """

    judge: Judge
    process: Posterior
    widening: float = 1.0
    frontier: float = 0.0
    unexplained: float = 0.0
    fitting_error: float = 0.0

    def marginals(self, x: Floats) -> tuple[Floats, Floats]:
        """Return each plan's mean and standard deviation."""
        points = self.judge.points(x)
        mean, variance = self.process.marginals(points)
        mean, factor, shared, own = self._corrected(x, points.trend[:, 0] + mean)
        return mean, np.sqrt(factor**2 * variance + shared**2 + own)

    def joint(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the plans' means, and their covariance."""
        points = self.judge.points(x)
        mean, factor, shared, own = self._corrected(
            x, points.trend[:, 0] + self.process.mean(points)
        )
        same = cdist(points.position, points.position, "cityblock") == 0
        covariance = np.outer(factor, factor) * self.process.covariance(points)
        return mean, covariance + np.outer(shared, shared) + own * same

    def targets(self, x: Floats) -> Floats:
        """Return the low end of each plan's 80% range, its middle and its high end, as targets."""
        judge, (mean, deviation) = self.judge, self.marginals(x)
        costs = judge.scale.cost(mean + np.outer([-_Z80, 0, _Z80], deviation))
        if not judge.noisy:  # what looks like noise may be a quirk, and the measurement exact
            found = judge.find(x)
            measured = np.where(found >= 0, judge.cost[found], costs[1])
            costs[0], costs[2] = np.minimum(costs[0], measured), np.maximum(costs[2], measured)
        values = judge.surrogate.with_usual_sign(judge.surrogate.target.from_cost(costs))
        return np.sort(values, axis=0)

    def _corrected(self, x: Floats, mean: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the means, a factor on each deviation, a shared deviation and an own variance."""
        unsure = ~self.judge.is_known(self.judge.find(x))
        questioned = self.unexplained * np.maximum(self.frontier - mean, 0) * unsure
        factor = np.where(unsure, np.sqrt(self.widening), 1.0)
        position = self.judge.positions.position(x)
        inside = position.clip(0, 1)
        beyond_the_range = np.abs(position - inside).sum(axis=1)
        # A convex cost rises where the rows never went, by more than any fit to them can see.
        unexplored = np.minimum(self.judge.cloud.remoteness(inside), _FARTHEST)
        far = np.minimum(beyond_the_range + unexplored, _FARTHEST)
        # Among noisy rows, the plans that look best owe some of that to the noise.
        error = np.sqrt(self.fitting_error)
        flattery = 0.45 * np.clip(2 * error - (mean - self.frontier), 0, 2 * error) * unsure
        untested = np.minimum(unexplored, 1) * np.maximum(self.frontier - mean, 0)
        mean = mean + np.maximum(self.judge.doubt * questioned, untested) + unexplored + flattery
        return (
            mean,
            factor,
            np.hypot(_QUESTIONED_SPREAD * questioned, far),
            np.asarray(self.fitting_error * unsure),
        )
