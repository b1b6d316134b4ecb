"""The fit of a linear model: which solver runs, and until when.

`saga`, `sag` and `iag` are in `stochastic.py`. `auto` gives large, sparse rows with an L2 penalty
to SAGA, or if they are wide to `dual.py`, for as long as that gains quickly. All else goes to
`newton.py`. Whichever runs, `stopping.py` says when it is done.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.checkpoints import Checkpoints
from .curvature import Curvature
from .dual import run_dual
from .iterates import Iterate, Point
from .newton import Descent
from .orders import Sampling
from .problem import Problem
from .reductions import is_thin
from .stochastic import ROUNDING, Check, Plan, make_plan, run_passes
from .stopping import Judge

HISTORY = ("epoch", "objective", "grad_norm", "step")
SECONDS_BETWEEN_SAVES = 60.0

_AFFORDABLE = 6  # passes: with a cheaper Hessian than this, sampling has nothing to offer
_DUAL_STIFFNESS = 100  # see `Problem.stiffness`
_STEADY = 0.15  # sampling goes on while two checks gain under this share of the two before


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to solve. The estimators describe each field."""

    method: str = "auto"
    sampling: Sampling = "auto"
    step: str | float = "auto"
    tol: float
    max_iter: int

    @property
    def is_free(self) -> bool:
        """Whether the solver may be chosen. An order or a step size asks for SAGA."""
        return all(
            isinstance(x, str) and x == "auto" for x in (self.method, self.sampling, self.step)
        )


@dataclass(frozen=True)
class Solution:
    """The best point, its estimated relative gap, and a row of `HISTORY` for each check."""

    point: Point
    gap: float
    converged: bool
    history: list[list[float]]


class Solver:
    """Minimizes on one set of rows, for one penalty or for many in turn."""

    def __init__(self, problem: Problem, settings: Settings, rng: np.random.Generator) -> None:
        self._settings, self._rng = settings, rng
        self._last: tuple[Iterate, Point] | None = None  # where the last penalty's fit ended
        self.null, self._null_value = problem.null_model()
        self._curvature = Curvature(problem, self.null)
        width = int(problem.columns.live.sum())
        is_costly = self._curvature.cost(width, whole=True) > _AFFORDABLE
        self._suits_sampling = is_thin(problem.x) and is_costly

    def solve(
        self,
        problem: Problem,
        start: Floats | None = None,
        *,
        store: Checkpoints | None = None,
        advance: Callable[[int], object] = lambda passes: None,
    ) -> Solution:
        """Minimize from `start`, or from where an unfinished run in `store` had got to."""
        settings, store = self._settings, store or Checkpoints()
        start, history = self.null if start is None else start, []
        if saved := store.load("fit"):
            start, history = saved.arrays["theta"], saved.arrays["history"].tolist()
        method, plan = "saga" if settings.method == "auto" else settings.method, None
        if not settings.is_free:
            plan = make_plan(problem, method, settings.sampling, settings.step, settings.max_iter)
        if self._last and start is self._last[1].theta:
            iterate = self._last[0]
            best = last = iterate.repenalize(problem)
        else:
            iterate = Iterate.of(problem, method)
            best = last = iterate.move_to(start)
            # From a fit to other rows, or in other units, there may be no way back.
            if start is not self.null and not best.objective <= 2 * self._null_value:
                best = last = iterate.move_to(self.null)
        judge = Judge(problem, self._curvature, self._null_value, settings.tol)
        history = history or [[0, best.objective, best.grad_norm, plan.step if plan else 1.0]]
        epoch, (gap, is_done) = int(history[-1][0]), judge.judge(best, iterate)
        checks = self._checks(iterate, best, plan, settings.max_iter - epoch)
        advance(epoch)

        def save() -> None:
            if not is_over:
                store.save("fit", {"theta": best.theta, "history": np.array(history)})

        is_over = False
        with store.autosaving(save, seconds=SECONDS_BETWEEN_SAVES) as step_done:
            while not is_done and epoch < settings.max_iter and (check := next(checks, None)):
                epoch, point = epoch + check.passes, check.point
                history.append([epoch, point.objective, point.grad_norm, check.step])
                if point is not last:
                    last, (found, is_done) = point, judge.judge(point, iterate)
                    if is_done or point.objective <= best.objective * (1 + 100 * ROUNDING):
                        best, gap = point, found
                advance(check.passes)
                step_done()
            is_over = True
        self._last = (iterate, best) if is_done and not plan else None
        gap = gap if math.isfinite(gap) else judge.bound(best)
        return Solution(best, judge.relative(gap, best), is_done, history)

    def _checks(
        self, iterate: Iterate, point: Point, plan: Plan | None, most: int
    ) -> Iterator[Check]:
        problem, rng = iterate.problem, self._rng
        if plan:
            yield from run_passes(iterate, point, plan, rng, most)
            return
        # With L1 alone few columns matter, and a Hessian in those is soon had.
        if self._suits_sampling and problem.l2:
            n, width = problem.x.shape
            # On tall rows the data add curvature of their own, from which only SAGA gains.
            if problem.outputs == 1 and n < 4 * width and problem.stiffness() < _DUAL_STIFFNESS:
                checks = run_dual(iterate, point, rng, most)
            else:
                plan = make_plan(problem, "saga", "auto", "auto", most)
                checks = run_passes(iterate, point, plan, rng, most)
            best, values = point, [point.objective]
            for check in checks:
                yield check
                best = check.point if check.point.objective < best.objective else best
                values.append(best.objective)
                if _has_slowed(values):
                    break
            self._suits_sampling = False  # nor will it suit the weaker penalties of a path
            point = iterate.move_to(best.theta)
        yield from Descent(iterate, point, self._curvature)


def _has_slowed(values: list[float]) -> bool:
    return len(values) > 5 and values[-3] - values[-1] >= _STEADY * (values[-5] - values[-3])
