"""When to stop: an estimate of `f(x) - min f` that is the same in any units.

If the Hessian is at least a matrix M, the gap is at most `r^T M^-1 r / 2`, where r is the least
subgradient. Three choices of M are tried, the cheapest first:

1. The L2 penalty. This bound needs nothing more, if the penalty is not faint beside the columns.
2. A ten-thousandth of the Hessian's diagonal. This is a screen, which columns that are nearly
   collinear can pass too early.
3. So the whole Hessian confirms it, where that fits in memory.
"""

import math

import numpy as np

from postprint.core.arrays import Floats
from .curvature import Curvature
from .iterates import Iterate, Point
from .problem import Problem

_SCREEN, _MILD_SCREEN = 1e-4, 1e-2
_PERFECT = 1e-16  # of the null model's objective: a smaller minimum counts as this much
_ROUNDING = 1e-24  # likewise: no smaller gap can be told from 0
_MAGNIFIED = 1e-18  # the least relative gap that a Hessian can confirm


class Judge:
    """Holds points to `gap <= tol^2 * scale`, so that `tol` is about the scores' relative error.

    Args:
        problem: The objective.
        curvature: Shared with the solver, which gains from any Hessian that is computed here.
        null: The objective of the model with no coefficients.
        tol: The tolerance.
        confirms: If not, a milder screen alone decides, which is enough to rank penalties.
    """

    def __init__(
        self, problem: Problem, curvature: Curvature, null: float, tol: float, confirms: bool
    ) -> None:
        self._problem, self._curvature, self._null = problem, curvature, null
        self._tol, self._confirms = tol, confirms
        # A refusal by the Hessian shows how far the screen flatters. Until the screen has fallen
        # by that much, another Hessian would be wasted.
        self._flattery = 1.0

    def relative(self, gap: float, point: Point) -> float:
        """Return a gap as a share of the objective."""
        return gap and gap / max(point.objective, _PERFECT * self._null)

    def bound(self, point: Point) -> float:
        """Return the gap as far as the first two choices know it."""
        least = (_SCREEN if self._confirms else _MILD_SCREEN) * self._curvature.diagonal + 1e-300
        return min(self._half_norm(point, least), point.objective)

    def judge(self, point: Point, iterate: Iterate) -> tuple[float, bool]:
        """Return the gap, and whether it is small enough. `iterate` has the point's slopes."""
        if not self._tol or not math.isfinite(point.objective):
            return math.inf, False
        allowed, screened = self._allowed(point), self.bound(point)
        if screened == 0 or point.objective <= allowed:  # no objective is below 0
            return screened, True
        if (likely := screened * self._flattery) > allowed or not self._confirms:
            return likely, likely <= allowed
        if self._problem.l2 and (sure := self._penalty_bound(point)) <= allowed:
            return sure, True
        self._curvature.measure_diagonal(iterate.slopes)
        if (screened := self.bound(point)) > allowed:
            return screened, False
        # A singular Hessian magnifies rounding, so it is asked only about the objective.
        allowed = max(allowed, max(self._tol**2, _MAGNIFIED) * point.objective)
        gap = self._newton_bound(point, iterate.slopes, allowed)
        if gap is None:
            return screened, True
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
    def _half_norm(self, point: Point, least: Floats) -> float:
        least[:, :-1] = np.maximum(least[:, :-1], self._problem.l2)
        return float(np.vdot(point.residual, point.residual / least)) / 2

    def _penalty_bound(self, point: Point) -> float:
        least = np.zeros_like(point.theta)
        least[:, -1] = _SCREEN * self._curvature.diagonal[:, -1] + 1e-300  # it has no penalty
        return self._half_norm(point, least)

    def _newton_bound(self, point: Point, slopes: Floats, allowed: float) -> float | None:
        """Return half the squared Newton decrement, or `None` if there are too many variables."""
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
        if math.isinf(curvature.cost(len(columns), whole=True)):
            return None
        curvature.measure_hessian(slopes, columns, whole=True)
        return decrement()
