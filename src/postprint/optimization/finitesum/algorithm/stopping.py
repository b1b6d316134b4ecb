"""When to stop: an estimate of `f(x) - min f` that is the same in any units.

If the Hessian is at least a matrix M, the gap is at most `r^T M^-1 r / 2`, where r is the least
subgradient. Three choices of M are tried, the cheapest first:

1. The L2 penalty. This bound needs nothing more, if the penalty is not faint beside the columns.
2. A ten-thousandth of the Hessian's diagonal, without the rows that are all but certain. This is a
   screen, which columns that are nearly collinear can pass too early.
3. So the whole Hessian confirms it. Where that is costly or would not fit in memory, the screen is
   repeated with the widest margin that rounding allows.
"""

import math

import numpy as np

from postprint.core.arrays import Floats
from .curvature import Curvature
from .iterates import Iterate, Point
from .problem import Problem

LOOSEST_TOL = 1e-3  # of a model that is kept

_SCREEN, _ROUGH_SCREEN = 1e-4, 1e-2
_LAST_SCREEN = 1e-14  # of the diagonal: the curvature between columns that agree to seven digits
_PROMISED, _ROUGHLY_PROMISED = 1e-4, 5e-2  # the relative gap that the last screen allows
_CHEAP = 8  # passes: with a Hessian that costs less, even a fold is not judged roughly
_DEAR = 40  # passes: a Hessian that costs more is not computed if the last screen will do
_PATIENCE = 15  # checks, for which that screen is waited on
_PERFECT = 1e-16  # of the null model's objective: a smaller minimum counts as this much
_ROUNDING = 1e-24  # likewise: no smaller gap can be told from 0
_MAGNIFIED = 1e-18  # the least relative gap that a Hessian can confirm


class Judge:
    """Holds points to `gap <= tol^2 * scale`, so that `tol` is about the scores' relative error.

    Args:
        problem: The objective.
        curvature: Shared with the solver, which gains from any Hessian that is computed here.
        null: The objective of the model with no coefficients.
        tol: The tolerance. Above `LOOSEST_TOL` the screens are milder, for folds that only rank
            penalties.
    """

    def __init__(self, problem: Problem, curvature: Curvature, null: float, tol: float) -> None:
        self._problem, self._curvature, self._null = problem, curvature, null
        self._tol, self._waits, width = tol, 0, int(problem.columns.live.sum())
        self._is_rough = tol > LOOSEST_TOL and curvature.cost(width, whole=True) > _CHEAP
        self._screen = _ROUGH_SCREEN if self._is_rough else _SCREEN
        # A refusal by the Hessian shows how far the screen flatters. Until the screen has fallen
        # by that much, another Hessian would be wasted.
        self._flattery = 1.0

    def relative(self, gap: float, point: Point) -> float:
        """Return a gap as a share of the objective."""
        return gap and gap / max(point.objective, _PERFECT * self._null)

    def bound(self, point: Point) -> float:
        """Return the gap as far as the first two choices know it."""
        least = self._screen * self._curvature.diagonal
        return min(self._half_norm(point.residual, least), point.objective)

    def judge(self, point: Point, iterate: Iterate) -> tuple[float, bool]:
        """Return the gap, and whether it is small enough. `iterate` has the point's slopes."""
        if not self._tol or not math.isfinite(point.objective):
            return math.inf, False
        allowed, screened = self._allowed(point), self.bound(point)
        if screened == 0 or point.objective <= allowed:  # no objective is below 0
            return screened, True
        if (likely := screened * self._flattery) > allowed:
            return likely, False
        if self._problem.l2 and (sure := self._penalty_bound(point)) <= allowed:
            return sure, True
        firm = self._curvature.firm_diagonal(iterate.slopes)
        is_sure = self._passes_last_screen(point, firm)
        if is_sure and self._is_rough:
            return screened, True
        residual = self._beyond_l1(point, allowed / point.objective)
        if (firmer := self._half_norm(residual, _SCREEN * firm)) > allowed:
            return min(firmer, point.objective), False
        # A singular Hessian magnifies rounding, so it is asked only about the objective.
        allowed = max(allowed, max(self._tol**2, _MAGNIFIED) * point.objective)
        self._waits += 1
        dearest = _DEAR if is_sure or self._waits <= _PATIENCE else math.inf
        gap = self._newton_bound(point, iterate.slopes, allowed, dearest)
        if gap is None:
            return screened if is_sure else max(screened, _PROMISED * point.objective), is_sure
        if gap > allowed:
            self._flattery = max(1.0, min(gap / screened / 10, 100 * self._flattery))
        return gap, gap <= allowed

    def _allowed(self, point: Point) -> float:
        """Scale by what is left to explain, or by what the coefficients explain if that is less."""
        squares = np.square(point.theta[:, :-1])
        explained = np.vdot(squares, self._curvature.diagonal[:, :-1]) / 2
        scale = min(point.objective, float(explained))
        return max(self._tol**2 * scale, _ROUNDING * self._null)

    @np.errstate(over="ignore")
    def _half_norm(self, residual: Floats, least: Floats) -> float:
        least[:, :-1] = np.maximum(least[:, :-1], self._problem.l2 or 1e-300)
        least[:, -1] += 1e-300
        return float(np.vdot(residual, residual / least)) / 2

    def _penalty_bound(self, point: Point) -> float:
        least = np.zeros_like(point.theta)
        least[:, -1] = self._screen * self._curvature.diagonal[:, -1]  # it has no penalty
        return self._half_norm(point.residual, least)

    def _passes_last_screen(self, point: Point, diagonal: Floats) -> bool:
        """Return whether the gap is small even between columns that agree to seven digits."""
        share = (_ROUGHLY_PROMISED if self._is_rough else _PROMISED) / 2
        least = _LAST_SCREEN * diagonal
        least[:, -1] = _SCREEN * diagonal[:, -1]  # centering has parted it from the rest
        return self._half_norm(self._beyond_l1(point, share), least) <= share * point.objective

    def _beyond_l1(self, point: Point, share: float) -> Floats:
        """Return the residual, less entries that can hide only this share of the objective.

        L1 keeps `|coef|_1` under `objective / l1`, here and at the minimum. So by convexity, the
        entries that are under `s * l1` hide at most `2 s` of it.
        """
        residual = point.residual.copy()
        coefs = residual[:, :-1]
        coefs[np.abs(coefs) < share / 2 * self._problem.l1] = 0
        return residual

    def _newton_bound(
        self, point: Point, slopes: Floats, allowed: float, dearest: float
    ) -> float | None:
        """Return half the squared Newton decrement, or `None` if it costs `dearest` passes."""
        curvature, problem = self._curvature, self._problem
        free = (point.theta != 0) | (point.residual != 0)
        free[:, -1] = problem.fit_intercept
        columns = np.flatnonzero(free[:, :-1].any(axis=0))

        def decrement() -> float:
            [factor], residual = (
                curvature.factors(slopes, problem.l2, 0.0, free),
                point.residual.ravel(),
            )
            return float(residual[factor.variables] @ factor.solve(residual)) / 2

        if curvature.covers(free):
            share = min(curvature.share_left(slopes), 1)
            if share > 1e-3 and ((gap := decrement() / share) <= allowed or share > 0.9):
                return gap
        if curvature.cost(len(columns), whole=True) >= dearest:
            return None
        curvature.measure_hessian(slopes, columns, whole=True)
        return decrement()
