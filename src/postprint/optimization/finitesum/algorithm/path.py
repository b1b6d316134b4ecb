"""Cross-validation along a path of penalties, from strong to weak.

A fold is the whole table with some weights set to 0, so no row is copied. Each starts from its fit
at the last penalty, and keeps the Hessian that it had there.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from postprint.core.arrays import Floats, Integers
from postprint.core.checkpoints import Checkpoints
from postprint.core.progress import progress
from . import solver
from .curvature import MAX_VARIABLES
from .iterates import Iterate
from .problem import CURVATURES, Problem
from .reductions import gram, scores_of
from .solver import Settings, Solver

_STEPS_IN_DECADE = 3
_WATCHED = 200  # coefficients whose paths are kept
_RISES = 3  # penalties in a row that are no better than the last, after which a path may end
_FLAT = 1e-5  # a smaller relative gain in held-out loss counts as none


@dataclass(frozen=True, kw_only=True)
class PenaltyPath:
    """What cross-validation found. Each array has a row for each penalty that was tried.

    Attributes:
        strengths: The penalty on the mean loss: `alpha`, or `1 / (C * rows)`.
        l1_ratios: L1's share of it.
        losses: A column for each fold: the held-out log loss, or mean squared error.
        scores: Likewise, the held-out accuracy, or R^2.
        nonzeros: How many coefficients are not zero, on average over the folds.
        watched: Up to 200 places in `coef_.ravel()`, of the columns most related to the target.
        effects: Those coefficients, on average over the folds, times their columns' deviations.
    """

    strengths: Floats
    l1_ratios: Floats
    losses: Floats
    scores: Floats
    nonzeros: Floats
    watched: Integers
    effects: Floats

    @property
    def best(self) -> int:
        """The row with the least mean loss."""
        return int(self.losses.mean(axis=1).argmin())


class Grid(NamedTuple):
    """Strengths to try at one L1 ratio, falling. Below `optional`, a path may end early."""

    l1_ratio: float
    strengths: Floats
    optional: float = 0.0


class Fold:
    """One split: a solver on its training rows, and the rows that judge it.

    Args:
        problem: The whole table.
        train: The rows to learn from.
        test: The rows to hold out.
        settings: The solver's.
        rng: This fold's own, so that threads change no result.
        is_summed: Whether a penalty weighs the summed loss, as `C` does. It is then stronger on a
            fold's fewer rows.
    """

    def __init__(
        self,
        problem: Problem,
        train: Integers,
        test: Integers,
        settings: Settings,
        rng: np.random.Generator,
        is_summed: bool,
    ) -> None:
        weights = problem.weights * np.bincount(train, minlength=len(problem.weights))
        self._problem, self._test = problem.reweighted(weights), test
        self._weights = problem.weights[test] / problem.weights[test].sum()
        self._stiffness = 1 / float(weights.mean()) if is_summed else 1.0
        self._solver = Solver(self._problem, settings, rng)
        self.null = self._solver.null

    def advance(self, theta: Floats, strength: float, l1_ratio: float) -> Floats:
        """Return the fit at a penalty, starting from `theta`."""
        problem = self._problem.penalized(strength * self._stiffness, l1_ratio)
        return self._solver.solve(problem, theta).point.theta

    def judge(self, theta: Floats) -> tuple[float, float]:
        """Return the held-out loss and score."""
        problem, weights, coef = self._problem, self._weights, theta[:, :-1]
        scores = (
            scores_of(problem.x, coef, self._test) + theta[:, -1] - coef @ problem.columns.center
        )
        targets = problem.targets[self._test]
        if not problem.classes:
            error = float(weights @ (scores[:, 0] - targets) ** 2)
            variance = float(weights @ (targets - weights @ targets) ** 2)
            return error, 1 - error / variance if np.ptp(targets) else math.nan
        if problem.classes == 2:
            margins = scores[:, 0] * (2 * targets - 1)
            return float(weights @ np.logaddexp(0, -margins)), float(weights @ (margins > 0))
        logs = special.log_softmax(scores, axis=1)[np.arange(len(targets)), targets.astype(np.intp)]
        return float(-weights @ logs), float(weights @ (scores.argmax(axis=1) == targets))


def usable_splits(
    problem: Problem, splits: Iterable[tuple[Integers, Integers]]
) -> list[tuple[Integers, Integers]]:
    """Return the splits that can judge a penalty, less the held-out rows that cannot.

    A row of a class that was not among the training rows has an infinite loss at every penalty.
    """
    kept, codes = [], problem.targets.astype(np.intp) if problem.classes else None
    for train, test in splits:
        train, test = (rows[problem.weights[rows] > 0] for rows in (train, test))
        if codes is not None:
            seen = np.bincount(codes[train], minlength=problem.classes) > 0
            test = test[seen[codes[test]] & (seen.sum() > 1)]
        if len(train) and len(test):
            kept.append((train, test))
    return kept


def default_grid(problem: Problem, l1_ratio: float) -> Grid:
    """Return strengths from one that holds every coefficient at zero to one that holds none.

    The ends come from the largest column and the smallest, or the smallest part of one that the
    others do not explain. So the grid moves with their units.
    """
    columns, bend = problem.columns, CURVATURES[problem.loss]
    pulls, null = _pulls(problem)
    if not (columns.live.any() and null and pulls.any()):
        return Grid(l1_ratio, np.ones(1))
    smallest = min(float(problem.typical_squares()[columns.live].min()), _least_own(problem))
    # The strengths at which each penalty, by itself, starts to bind and lets go.
    tops, ends = [], []
    if l1_ratio > 0:
        tops.append(float(pulls.max()) / l1_ratio)
        ends.append(1e-2 * math.sqrt(2 * bend * smallest * null) / l1_ratio)
    if l1_ratio < 1:
        tops.append(100 * bend * float(columns.variance.sum()) / (1 - l1_ratio))
        ends.append(1e-2 * bend * smallest / (1 - l1_ratio))
    top, optional = min(tops), min(*ends, *tops)
    steps = np.arange(math.ceil(_STEPS_IN_DECADE * (math.log10(top / optional) + 6)) + 1)
    return Grid(l1_ratio, top * 10 ** (-steps / _STEPS_IN_DECADE), optional)


def follow_path(
    problem: Problem,
    folds: Sequence[Fold],
    grids: Sequence[Grid],
    *,
    each: Callable[..., Iterable[Any]] = map,
    store: Checkpoints,
) -> PenaltyPath:
    """Fit and judge every fold at every penalty. `each` is `map`, or a thread pool's."""
    deviations = np.sqrt(problem.columns.variance)
    related = (_pulls(problem)[0] / np.where(deviations > 0, deviations, np.inf)).ravel()
    watched = np.sort(np.argsort(-related, kind="stable")[:_WATCHED])
    rows: list[Floats] = []
    thetas: list[Floats] = []
    if saved := store.load("path"):
        rows, thetas = list(saved.arrays["rows"]), list(saved.arrays["thetas"])
    kept, count, done = len(rows), len(folds), 0

    def save() -> None:
        nonlocal kept
        if len(rows) > kept:
            store.save("path", {"rows": np.array(rows), "thetas": np.array(thetas)})
            kept = len(rows)

    def measure(starts: Sequence[Floats], strength: float, l1_ratio: float) -> None:
        ends = list(each(lambda fold, at: fold.advance(at, strength, l1_ratio), folds, starts))
        losses, scores = zip(*each(Fold.judge, folds, ends), strict=True)
        coefs = np.array(ends)[..., :-1]
        effects = (coefs.mean(axis=0) * deviations).ravel()[watched]
        nonzeros = np.count_nonzero(coefs) / count
        thetas[:] = ends
        rows.append(np.array([strength, l1_ratio, nonzeros, *losses, *scores, *effects]))

    total = sum(len(grid.strengths) for grid in grids)
    with (
        progress("choosing the penalty", total, unit="penalty") as advance,
        store.autosaving(save, seconds=solver.SECONDS_BETWEEN_SAVES) as step_done,
    ):
        for grid in grids:
            means: list[float] = []
            for strength in grid.strengths.tolist():
                if done == len(rows):  # or an earlier run got this far
                    measure(thetas if means else [x.null for x in folds], strength, grid.l1_ratio)
                    step_done()
                means.append(float(rows[done][3 : 3 + count].mean()))
                done += 1
                advance(1)
                if strength < grid.optional and _has_turned(means):
                    break
            advance(len(grid.strengths) - len(means))
    table = np.array(rows)
    losses, scores, effects = np.split(table[:, 3:], [count, 2 * count], axis=1)
    return PenaltyPath(
        strengths=table[:, 0],
        l1_ratios=table[:, 1],
        losses=losses,
        scores=scores,
        nonzeros=table[:, 2],
        watched=watched,
        effects=effects,
    )


def _pulls(problem: Problem) -> tuple[Floats, float]:
    """Return the size of each coefficient's gradient at the null model, and its objective."""
    theta, value = problem.null_model()
    return np.abs(Iterate.of(problem).move_to(theta).gradient[:, :-1]), value


def _least_own(problem: Problem) -> float:
    """Return the least variance that a well-filled column has apart from the others.

    Of a start time and an end time, it is that of the duration. Exact copies do not count.
    """
    columns = problem.columns
    chosen = np.flatnonzero(columns.live & (columns.presence > 0.25))
    if not 1 < len(chosen) <= min(MAX_VARIABLES, np.count_nonzero(problem.weights) / 2):
        return math.inf
    variances = columns.variance[chosen]
    place = (chosen, columns.center[chosen], variances**-0.5)
    products = gram(problem.x, problem.weights, *place, np.float64)[:-1, :-1]
    factor, order, rank, _ = lapack.dpstrf(products, tol=1e-13)
    return float((factor.diagonal() ** 2 * variances[order - 1])[:rank].min())


def _has_turned(means: list[float]) -> bool:
    """Return whether the loss has stopped falling. One that has never moved has yet to start."""
    recent = np.array(means[-_RISES - 1 :])
    has_moved = max(means) > (1 + 100 * _FLAT) * min(means)
    return (
        has_moved and len(recent) > _RISES and bool((recent[1:] > (1 - _FLAT) * recent[:-1]).all())
    )
