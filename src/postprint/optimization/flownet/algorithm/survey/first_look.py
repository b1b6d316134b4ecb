"""A first look at a table, before any network: its noise, its good rows and its slips."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.stats

from postprint.core.arrays import Floats, Integers, Mask
from ..standardized import is_wide
from .gaussian_process import Kernel, Points, Posterior
from .outliers import find_slips, find_surprises
from .scales import CostScale, PlanScale

_KERNEL_ROWS, _POSTERIOR_ROWS = 200, 500
_CHUNK_ROWS = 5_000
_SOME_NOISE, _MUCH_NOISE = 0.1, 0.3
_BARGAIN = 9.0  # median errors
_LONG_LOG = 50  # rows for each column
FOCUS = 4.0  # the worst row weighs exp(-4) of the best


@dataclass(frozen=True, eq=False)
class Survey:
    """What a Gaussian process on ranks makes of a table, or of a wide one a parabola a column.

    Attributes:
        noise: The share of the costs' variance, in normal scores, that no decision explains.
        error: The mean squared error, in normal scores, of predictions for good rows left out.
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
    def of(cls, x: Floats, cost: Floats, *, exact: bool = False) -> "Survey":
        """Look at some plans and their costs. With `exact`, they are never taken to be `noisy`."""
        look = _Look.of(x, cost)
        # Trials near a wide table's plan cost far less than any other row, and ranks hide that.
        guesses = [_robust_parabolas(x, cost)] if is_wide(x) else look.expected(cost)
        suspects = np.logical_or.reduce([find_slips(x, cost, one) for one in guesses])
        if not (look.noisy or is_wide(x)):
            # One false bargain would become the best row, and to doubt a true one costs little.
            errors = look.unseen - look.scores
            suspects[errors.argmax()] |= errors.max() > _BARGAIN * np.median(np.abs(errors))
        if suspects.any():
            cost = np.where(suspects, guesses[-1], cost)
            look = _Look.of(x, cost)
        # Ranks hide a rare disaster. In a long log, one that strikes ordinary plans is noise.
        expected = look.expected(cost)[0]
        disasters = (rows := find_surprises(cost, expected))[cost[rows] > expected[rows]]
        is_long = len(x) >= _LONG_LOG * x.shape[1]
        unforeseen = len(disasters) > 2 and np.median(look.unseen[disasters]) < 1.2
        noisy = not exact and (look.noisy or (is_long and unforeseen))

        by_rank, damping = CostScale.by_rank(cost), np.ones(len(x))
        if noisy:
            # A weight that knew a row's own cost would favor its lucky days. So would a rank among
            # the others' predictions, which that cost has moved.
            spread = np.sqrt(look.unseen.var() + 0.05 * look.noise)
            place = scipy.stats.norm.cdf(look.unseen, look.unseen.mean(), spread)
        else:
            place = scipy.stats.rankdata(look.smoothed) / len(x)
            low, middle, high = by_rank.cost(np.array([-0.675, 0, 0.675]))
            dearness = (by_rank.cost(look.smoothed) - middle) / (high - low)
            damping = 1 / np.clip(1.35 * dearness, 1, 1e3) ** 2
        focus = np.exp(-FOCUS * place)
        error = float(np.average((look.unseen - look.scores) ** 2, weights=focus))
        scale = CostScale.linear(cost) if noisy else by_rank
        return cls(look.noise, error, bool(noisy), focus, damping, suspects, scale)


@dataclass(frozen=True, eq=False)
class _Look:
    """Each row's normal score, with the process's estimate of it, and that without the row."""

    scores: Floats
    smoothed: Floats
    unseen: Floats
    noise: float
    noisy: bool

    @classmethod
    def of(cls, x: Floats, cost: Floats) -> "_Look":
        position, scores = PlanScale.of(x).position(x), CostScale.by_rank(cost).score(cost)
        if is_wide(x):  # no rows are near each other, so a process would see only noise
            smoothed, unseen = _Parabolas(position).fit(scores)
            noise = float(np.mean((unseen - scores) ** 2))
            return cls(scores, smoothed, unseen, noise, noise > _SOME_NOISE)
        order = np.random.default_rng(0).permutation(len(x))

        def given(rows: Integers) -> tuple[Points, Floats, Floats]:
            ones = np.ones(len(rows))
            return Points(position[rows], ones[:, None]), scores[rows], ones

        few, known = order[:_KERNEL_ROWS], order[:_POSTERIOR_ROWS]
        kernel = Kernel.fit(*given(few))
        process = Posterior(kernel, *given(known))
        chunks = np.array_split(np.arange(len(x)), len(x) // _CHUNK_ROWS + 1)
        smoothed = np.concatenate([process.mean(given(rows)[0]) for rows in chunks])
        unseen = smoothed.copy()
        unseen[known] = process.left_out()[0]
        # A rough cost looks like noise too, but leaves more doubt than the noise accounts for.
        doubt = Posterior(kernel, *given(few)).left_out()[1].mean()
        noisy = kernel.noise > _MUCH_NOISE or kernel.noise > max(_SOME_NOISE, 0.87 * doubt)
        return cls(scores, smoothed, unseen, kernel.noise, bool(noisy))

    def expected(self, cost: Floats) -> list[Floats]:
        """Return `unseen` as costs, held short of the ends, where slips lie: a little, and more."""
        shares = scipy.stats.norm.cdf(self.unseen)
        grid = np.linspace(0, 1, 201)
        costs = np.quantile(cost, grid, method="nearest")
        return [np.interp(shares.clip(end / 2, 1 - end), grid, costs) for end in (0.04, 0.12)]


class _Parabolas:
    """Ridge regression on each column and its square."""

    def __init__(self, position: Floats) -> None:
        z = np.sqrt(12) * (position - 0.5)
        design = np.column_stack([z, z**2 - 1])
        design -= design.mean(axis=0)
        ridge = design.shape[1] / 20 * np.eye(design.shape[1])
        factor = scipy.linalg.cholesky(design.T @ design + ridge, lower=True)
        self._root = scipy.linalg.solve_triangular(factor, design.T, lower=True, overwrite_b=True)
        self._leverage = np.einsum("ij,ij->j", self._root, self._root)

    def fit(self, y: Floats) -> tuple[Floats, Floats]:
        """Return each row's fitted value, and that without the row."""
        fitted = y.mean() + (self._root @ y) @ self._root
        return fitted, y - (y - fitted) / (1 - self._leverage)


def _robust_parabolas(x: Floats, cost: Floats) -> Floats:
    """Return each row's cost by a fit that no slip has bent (Huber's iteration)."""
    parabolas = _Parabolas(PlanScale.of(x).position(x))
    pulled = cost.clip(*np.quantile(cost, [0.1, 0.9]))
    for _ in range(10):
        fitted, unseen = parabolas.fit(pulled)
        most = 5 * np.median(np.abs(cost - unseen))
        pulled = fitted + (cost - fitted).clip(-most, most)
    return unseen
