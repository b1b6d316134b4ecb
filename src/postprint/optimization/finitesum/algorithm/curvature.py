"""The loss's second derivatives: their diagonal, and where it is affordable the whole Hessian.

Both the quasi-Newton solver and the stopping test use them. They leave the penalties out, so a
path of penalties can keep one Hessian.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from postprint.core.arrays import Floats, Integers, Mask
from .problem import Problem
from .reductions import gram, is_thin, moments

MAX_VARIABLES = 2_100  # of one Hessian, which is then 35 MB
_MAX_BLOCK_CELLS = 2**24  # of the classes' own Hessians together
_SINGLE_FROM = 64  # columns, from which single precision saves time worth having
_SINGLE_LEAST = 1e-5  # the least eigenvalue of a scaled Hessian that single precision can resolve
_TINY = 1e-300
_FLOOR = 1e-44  # of a column's variance: the least curvature, for rows that are all certain
_CERTAIN = 0.1  # of the mean row's curvature


@dataclass(frozen=True)
class Block:
    """A Hessian of the loss in some entries of `theta.ravel()`, each multiplied by its scale."""

    variables: Integers
    scales: Floats
    matrix: Floats


@dataclass(frozen=True)
class Factor:
    """The Cholesky factor of a block with L2 added, scaled to a unit diagonal."""

    variables: Integers
    scales: Floats
    lower: Floats

    def solve(self, vector: Floats) -> Floats:
        """Return the inverse Hessian times these variables' part of a flat vector."""
        half = lapack.dtrtrs(self.lower, vector[self.variables] * self.scales, lower=1)[0]
        return np.asarray(self.scales * lapack.dtrtrs(self.lower, half, lower=1, trans=1)[0])


class Curvature:
    """What is known of the loss's curvature, from the points at which it was last measured.

    Attributes:
        diagonal: The Hessian's diagonal, in the shape of `theta`.
        blocks: One whole Hessian, or one for each class, or none yet.
        is_whole: Whether there is one, with all the terms between its variables.
    """

    def __init__(self, problem: Problem, null: Floats) -> None:
        self._problem, self._is_single = problem, not is_thin(problem.x)
        self.blocks: list[Block] = []
        self.is_whole = False
        bends = np.ones(1)
        if problem.classes:
            odds = np.exp(null[:, -1])
            shares = odds / (odds.sum() + (problem.classes == 2))
            bends = np.maximum(shares * (1 - shares), 1e-15)
        self.diagonal: Floats = np.outer(bends, np.append(problem.columns.variance, 1))

    def penalized_diagonal(self, l2: float) -> Floats:
        """Return the diagonal of the objective's Hessian, which is never quite 0."""
        diagonal = self.diagonal + max(l2, _TINY)
        diagonal[:, -1] = self.diagonal[:, -1] + _TINY
        return diagonal

    def measure_diagonal(self, slopes: Floats) -> None:
        """Renew the diagonal at the point that has these slopes. The classes share its shape."""
        problem = self._problem
        if problem.classes:
            bends = self.bends(slopes)
            second = moments(problem.x, bends.sum(axis=1), problem.columns.center).second
            means = bends.mean(axis=0)
            shape = np.maximum(second / (means.sum() + _TINY), _FLOOR * problem.columns.variance)
            self.diagonal = np.outer(means, np.append(shape * problem.columns.live, 1))

    def firm_diagonal(self, slopes: Floats) -> Floats:
        """Return the diagonal at this point, without the rows that are all but certain.

        One wild value, such as 999999999, in such a row is nearly all of its column's curvature.
        That vanishes within a tiny step, so it says nothing of how near the minimum is.
        """
        problem = self._problem
        if not problem.classes:
            return self.diagonal
        bends = self.bends(slopes)
        means = bends.mean(axis=0)
        firm = np.where(bends > _CERTAIN * means, bends, 0)
        seconds = np.array([moments(problem.x, x, problem.columns.center).second for x in firm.T])
        least = _FLOOR * np.outer(means, problem.columns.variance)
        return np.column_stack([np.maximum(seconds, least), means])

    def cost(self, width: int, *, whole: bool) -> float:
        """Return the time that a Hessian in `width` columns would take, in passes; or infinity.

        The constants are nanoseconds on one core. Only their ratios matter, and those roughly.
        """
        problem, size = self._problem, width + 1
        (n, columns), outputs, entries = problem.x.shape, problem.outputs, problem.entries
        joined, count = (outputs * size, 1) if whole else (size, outputs)
        if joined > MAX_VARIABLES or count * joined**2 > _MAX_BLOCK_CELLS:
            return np.inf
        each_entry = 2.5 * outputs if sparse.issparse(problem.x) else 0.4 + 0.3 * outputs
        one_pass = 1e5 + entries * each_entry + outputs * (25 * n + 40 * columns)
        one_gram = 3e4 + 15 * n + 3 * entries * sparse.issparse(problem.x)
        if is_thin(problem.x):
            one_gram += n * min(entries / n, size) ** 2 + 15 * size**2
        else:
            one_gram += n * size * (1 + size / 70)
        grams = max(outputs * (outputs - 1) / 2, 1) if whole else outputs / 2
        return float((grams * one_gram + count * joined**2 * (10 + joined / 70)) / one_pass)

    def measure_hessian(self, slopes: Floats, columns: Integers, *, whole: bool) -> None:
        """Compute the Hessian in these columns and the intercept, or else each class's own."""
        problem, outputs = self._problem, self._problem.outputs
        self.blocks, self.is_whole, self._columns = [], whole, columns
        self._measured_bends = bends = self.bends(slopes)
        self._was_single = (
            self._is_single and len(columns) >= _SINGLE_FROM and not (whole and outputs > 1)
        )
        scales = 1 / np.sqrt(problem.columns.variance[columns])
        place = (columns, problem.columns.center[columns], scales)
        size = len(columns) + problem.fit_intercept

        def product(weights: Floats) -> Floats:
            # Rows that are all but certain add nothing, and numbers near underflow are slow.
            top = float(weights.max()) + _TINY
            kept = np.where(weights > (1e-20 if whole else 1e-4) * top, weights / top, 0)
            matrix = gram(problem.x, kept, *place, np.float32 if self._was_single else np.float64)
            matrix *= top
            return matrix[:size, :size]

        width = problem.x.shape[1]
        variables = np.append(columns, width)[:size] + (width + 1) * np.arange(outputs)[:, None]
        scales = np.append(scales, 1)[:size]
        if outputs == 1 or not whole:
            self.blocks = [
                Block(variables[k], scales, product(bends[:, k])) for k in range(outputs)
            ]
            return
        # Two classes pull against each other by the product of their chances.
        chances, matrix = self._unsigned(slopes), np.zeros((outputs, size, outputs, size))
        own = (np.arange(len(chances)), problem.targets.astype(np.intp))
        chances[own] = np.maximum(1 - chances[own], 0)
        for a, b in itertools.combinations(range(outputs), 2):
            between = product(problem.weights * chances[:, a] * chances[:, b])
            matrix[a, :, b] = matrix[b, :, a] = -between
            matrix[a, :, a] += between
            matrix[b, :, b] += between
        flat = matrix.reshape(variables.size, variables.size)
        self.blocks = [Block(variables.ravel(), np.tile(scales, outputs), flat)]

    def covers(self, chosen: Mask) -> bool:
        """Return whether there is a whole Hessian in all of these entries of `theta`."""
        return self.is_whole and chosen.ravel()[self.blocks[0].variables].sum() == chosen.sum()

    def share_left(self, slopes: Floats) -> float:
        """Return an `s` such that the Hessian here is at least `s` times the one in hand."""
        if not self._problem.classes:
            return 1.0
        return float(((self.bends(slopes) + _TINY) / (self._measured_bends + _TINY)).min())

    def scaled(self, block: Block, l2: float, damping: float, chosen: Mask | None = None) -> Block:
        """Return a block in the `chosen` entries of `theta`, with L2 and a unit diagonal.

        `damping` is a further L2 penalty, on the standardized columns.
        """
        variables, scales, matrix = block.variables, block.scales, block.matrix
        if chosen is not None and not (kept := chosen.ravel()[variables]).all():
            variables, scales, matrix = variables[kept], scales[kept], matrix[np.ix_(kept, kept)]
        is_coef = (variables + 1) % self.diagonal.shape[1] > 0
        floor = _FLOOR * matrix.diagonal().max(initial=0) + 1e-200
        roots = 1 / np.sqrt(matrix.diagonal() + l2 * is_coef * scales**2 + damping + floor)
        matrix = matrix * roots
        matrix *= roots[:, None]
        np.fill_diagonal(matrix, 1)
        return Block(variables, scales * roots, matrix)

    def factors(
        self, slopes: Floats, l2: float, damping: float, chosen: Mask | None = None
    ) -> list[Factor]:
        """Factor the blocks. If single precision proves too coarse, measure again in double."""
        found = []
        for block in self.blocks:
            unit = self.scaled(block, l2, damping, chosen)
            lower, jitter = cholesky(unit.matrix, 1e-13 if self.is_whole else 1e-6)
            if self._was_single and self.is_whole and len(lower):
                least = lapack.dpocon(lower, 1.0, uplo="L")[0]
                if jitter > 1e-13 or least < _SINGLE_LEAST:
                    self._is_single = False
                    self.measure_hessian(slopes, self._columns, whole=True)
                    return self.factors(slopes, l2, damping, chosen)
            found.append(Factor(unit.variables, unit.scales, lower))
        return found

    def bends(self, slopes: Floats) -> Floats:
        """Return each row's weighted second derivatives in its scores."""
        weights = self._problem.weights[:, None]
        if not self._problem.classes:
            return weights
        chances = self._unsigned(slopes)
        return np.asarray(weights * chances * np.maximum(1 - chances, 0))

    def _unsigned(self, slopes: Floats) -> Floats:
        """Return each class's chance, or for a row's own class the chance of the others."""
        return np.asarray(np.abs(slopes) / (self._problem.weights[:, None] + _TINY))


def cholesky(matrix: Floats, jitter: float = 1e-13) -> tuple[Floats, float]:
    """Factor a matrix of unit diagonal, which may be singular. Return what was added to it too."""
    while True:
        copy = matrix.copy().T  # it is symmetric, and LAPACK wants columns
        np.fill_diagonal(copy, 1 + jitter)
        lower, failed = lapack.dpotrf(copy, lower=1, clean=0, overwrite_a=1)
        if not failed or jitter > 1:
            return lower, jitter
        jitter *= 100
