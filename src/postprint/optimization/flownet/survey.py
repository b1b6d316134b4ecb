"""A first look at a table, before any network: its noise, its good rows and its slips."""

from dataclasses import dataclass

import numpy as np
import scipy.stats

from postprint.core.arrays import Floats, Integers, Mask
from postprint.optimization.flownet.gaussian_process import Kernel, Points, Posterior
from postprint.optimization.flownet.scales import CostScale, PlanScale
from postprint.optimization.flownet.slips import find_slips

_KERNEL_ROWS, _POSTERIOR_ROWS = 200, 500
_CHUNK_ROWS = 5_000
_SOME_NOISE, _MUCH_NOISE = 0.1, 0.3
FOCUS = 4.0  # the worst row weighs exp(-4) of the best


@dataclass(frozen=True, eq=False)
class Survey:
    """What a Gaussian process on ranks makes of a table.

    Attributes:
        noise: The share of the costs' variance, in normal scores, that no decision explains.
        error: The mean squared error, in those scores, of predictions for good rows left out.
        noisy: Whether each row is one draw of a cost that varies much, as in a log of days. Only
            means count then, so neither a logarithm nor a rank may stand in for the cost.
        focus: Each row's weight, which falls as its cost rises.
        damping: A further weight, without which a few very dear plans would decide a squared loss.
        suspects: Marks the rows that may be slips.
        scale: The scale on which errors are compared.
    """

    noise: float
    error: float
    noisy: bool
    focus: Floats
    damping: Floats
    suspects: Mask
    scale: CostScale

    @classmethod
    def of(cls, x: Floats, cost: Floats) -> "Survey":
        """Look at some plans and their costs."""
        by_rank = CostScale.by_rank(cost)
        position, scores = PlanScale.of(x).position(x), by_rank.score(cost)
        order = np.random.default_rng(0).permutation(len(x))

        def points(rows: Integers) -> Points:
            return Points(position[rows], np.ones((len(rows), 1)))

        few, known = order[:_KERNEL_ROWS], order[:_POSTERIOR_ROWS]
        kernel = Kernel.fit(points(few), np.clip(scores[few], -4, 4), np.ones(len(few)))
        process = Posterior(kernel, points(known), scores[known], np.ones(len(known)))
        chunks = np.array_split(np.arange(len(x)), len(x) // _CHUNK_ROWS + 1)
        smoothed = np.concatenate([process.mean(points(rows)) for rows in chunks])
        unseen = smoothed.copy()
        unseen[known] = process.left_out()[0]

        # A rough cost looks like noise too, but leaves more doubt than the noise accounts for.
        doubt = Posterior(kernel, points(few), scores[few], np.ones(len(few))).left_out()[1].mean()
        noisy = kernel.noise > _MUCH_NOISE or kernel.noise > max(_SOME_NOISE, 0.87 * doubt)
        ends = np.quantile(scores, [0.02, 0.98])
        suspects = find_slips(x, cost, by_rank.cost(np.clip(unseen, *ends)))
        if noisy:
            # A weight that knew a row's own cost would favor its lucky days. So would a rank among
            # the others' predictions, which that cost has moved.
            spread = np.sqrt(unseen.var() + 0.05 * kernel.noise)
            place = scipy.stats.norm.cdf(unseen, unseen.mean(), spread)
        else:
            place = scipy.stats.rankdata(smoothed) / len(x)
        focus = np.exp(-FOCUS * place)
        low, middle, high = by_rank.cost(np.array([-0.675, 0, 0.675]))
        dearness = (by_rank.cost(smoothed) - middle) / (high - low)
        damping = np.ones(len(x)) if noisy else 1 / np.clip(1.35 * dearness, 1, 1e3) ** 2
        error = float(np.average((unseen - scores) ** 2, weights=focus * ~suspects))
        scale = (CostScale.linear if noisy else CostScale.by_rank)(cost[~suspects])
        return cls(kernel.noise, error, bool(noisy), focus, damping, suspects, scale)
