"""The full-gradient solver: L-BFGS, which turns into Newton's method as far as that pays.

It starts from the Hessian's diagonal, which takes the units out of the columns. Where they are
also correlated its steps gain slowly, and once the passes still to come would cost more than a
Hessian, it computes one and starts from that. With L1 a step is orthant-wise (Andrew and Gao,
2007) until there is a Hessian, and then proximal, in a working set of columns.
"""

import math
from collections import deque
from collections.abc import Generator, Iterator

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from .curvature import MAX_VARIABLES, Curvature, Factor
from .iterates import Iterate, Point
from .proximal import minimize_model, sparse_step
from .reductions import is_thin
from .stochastic import ROUNDING, Check

_MEMORY = 10
_UNSETTLED = 4  # steps
_HELD = 30  # times L2, which is added to the diagonal for sparse rows
_CHEAP = 2.0  # passes: a Hessian that costs less is computed at once
_MODEST = 40.0  # passes: fewer than L-BFGS takes on correlated columns
_HORIZON = math.log(1e-6)  # how far the gains are expected to fall yet
_LEAST_ENTERING = 100  # with L1, this many zeros may move in a step, or as many as are not zero
_DIAGONAL_AGE = 15  # steps
_BACKTRACKS = 25
_STALLED = 20  # steps in which neither the objective nor the gradient reached a new low


_Pair = tuple[Floats, Floats, float]  # a step, the change of the gradient, and their product


def _pair(move: Floats, change: Floats) -> _Pair:
    return move, change, float(np.vdot(move, change))


class Descent:
    """One run, from the point at which `iterate` stands. It yields after every pass."""

    def __init__(self, iterate: Iterate, point: Point, curvature: Curvature) -> None:
        self._iterate, self._point, self._curvature = iterate, point, curvature
        self._problem = iterate.problem
        self._pairs: deque[_Pair] = deque(maxlen=_MEMORY)
        self._gains: list[float] = []  # of each step since the curvature was last measured
        self._blocks: object = None  # those that the factors were made from
        self._factors: list[Factor] = []
        self._steps, self._shortest = 0, 1.0  # in all; the shortest since the last Hessian
        self._caution = self._damping = 0.0
        self._cost = math.inf  # of a Hessian, in passes, when one was last considered
        # On sparse columns coordinate descent needs no Hessian, unless it keeps failing to settle.
        problem, self._unsettled = self._problem, 0
        self._has_sweeps = problem.l1 > 0 and problem.outputs == 1 and is_thin(problem.x)

    def __iter__(self) -> Iterator[Check]:
        lowest, least, idle, has_failed = math.inf, math.inf, 0, False
        while idle < _STALLED:
            diagonal = self._curvature.penalized_diagonal(self._problem.l2)
            with np.errstate(over="ignore"):
                urges = np.square(self._point.residual) / diagonal
            free = self._free(urges) if self._problem.l1 else None
            if self._renew_curvature(urges, free, has_failed):
                yield Check(1, self._point, 1.0)
            moved = yield from self._search(self._direction(free))
            if not moved:
                if has_failed:
                    return
                self._pairs.clear()
                if self._problem.classes:  # whose curvature is read from the slopes
                    self._point = self._iterate.move_to(self._point.theta)
                    yield Check(1, self._point, 0.0)
            has_failed, objective, size = not moved, self._point.objective, float(urges.sum())
            idle = 0 if objective < lowest * (1 - ROUNDING) or size < least else idle + 1
            lowest, least = min(lowest, objective), min(least, size)

    def _free(self, urges: Floats) -> Mask:
        """Return the entries that may move: those that are not zero, and the most urgent zeros."""
        free: Mask = self._point.theta != 0
        free[:, -1] = self._problem.fit_intercept
        entering = np.flatnonzero((urges > 0) & ~free)
        most = max(_LEAST_ENTERING * (10 if self._has_sweeps else 1), int(free.sum()))
        if len(entering) > most:
            entering = entering[np.argpartition(-urges.ravel()[entering], most)[:most]]
        free.ravel()[entering] = True
        return free

    def _working_set(self, free: Mask | None) -> Integers:
        """Return the columns for a Hessian: the free ones, and half as many that are nearest."""
        live = np.flatnonzero(self._problem.columns.live)
        if free is None:
            return live
        used = free[:, live].any(axis=0)
        room = MAX_VARIABLES // self._problem.outputs - 1
        count = max(min(int(1.5 * used.sum()) + 10, room), int(used.sum()))
        # The squared loss keeps its Hessian, so one that cannot be outgrown is worth a little more.
        cost, spare = self._curvature.cost, 0 if self._problem.classes else 4
        is_near = cost(len(live), whole=True) < 1.5 * cost(count, whole=True) + spare
        if count >= len(live) or is_near:
            return live
        nearness = np.where(used, np.inf, np.abs(self._point.gradient[:, live]).max(axis=0))
        return np.sort(live[np.argpartition(-nearness, count)[:count]])

    def _renew_curvature(self, urges: Floats, free: Mask | None, has_failed: bool) -> bool:
        """Measure the curvature again if that should save time, and say whether it was."""
        curvature, slopes, gains = self._curvature, self._iterate.slopes, self._gains
        is_outgrown, is_sweeping = False, self._has_sweeps and not curvature.is_whole
        if is_sweeping and self._unsettled < _UNSETTLED and not has_failed:
            return False
        if curvature.is_whole:
            inside = urges.ravel()[curvature.blocks[0].variables].sum()
            is_outgrown = urges.sum() > 1.1 * inside
            if not (is_outgrown or self._problem.classes):  # the squared loss has only one
                return False
        columns = self._working_set(free)
        cost, whole = curvature.cost(len(columns), whole=True), True
        # Each class's own Hessian costs far less than the whole, so those are tried first.
        is_early = cost > max(10 * _CHEAP, self._steps) and not curvature.is_whole
        if self._problem.outputs > 1 and free is None and is_early:
            cost, whole = curvature.cost(len(columns), whole=False), False
        self._cost = cost
        # Sweeps that are slow to settle still beat a large Hessian, for a while.
        is_dear = cost > _CHEAP * max(self._unsettled, _UNSETTLED) and not has_failed
        if self._has_sweeps and is_dear and (is_sweeping or is_outgrown):
            curvature.blocks, curvature.is_whole = [], False
            return False
        is_due = (
            has_failed or is_outgrown or is_sweeping or (cost < _CHEAP and not curvature.blocks)
        )
        if not is_due and len(gains) >= max(2, cost / 4):
            span = min(len(gains) - 1, 3)
            pace = math.log(gains[-1] / gains[-1 - span]) / span
            is_due = pace * (cost + 4) > _HORIZON
        if is_due and math.isfinite(cost):
            curvature.measure_hessian(slopes, columns, whole=whole)
        elif is_outgrown:
            curvature.blocks, curvature.is_whole = [], False
        elif self._problem.classes and not curvature.blocks:
            if not (has_failed or len(gains) % _DIAGONAL_AGE == _DIAGONAL_AGE - 1):
                return False
            curvature.measure_diagonal(slopes)
        else:
            return False
        return True

    def _direction(self, free: Mask | None) -> Floats:
        curvature, problem, point = self._curvature, self._problem, self._point
        if self._has_sweeps and not curvature.is_whole and free is not None:
            bends = curvature.bends(self._iterate.slopes)[:, 0]
            step, is_settled = sparse_step(problem, point, bends, free)
            self._unsettled += not is_settled
            return step
        if curvature.blocks and curvature.blocks is not self._blocks:
            self._set_damping()
            # A proximal step needs no factor, but making one tests the Hessian's precision.
            factors = curvature.factors(self._iterate.slopes, problem.l2, self._damping)
            self._factors = [] if problem.l1 else factors
            self._blocks = curvature.blocks
            self._gains.clear()
            if curvature.is_whole:
                self._pairs.clear()
        if free is None:
            return self._quasi_newton(point.residual, list(self._pairs))
        if curvature.is_whole:
            return self._proximal()
        # Curvature in the entries that are held at zero says nothing about this step.
        pairs = [_pair(move * free, change * free) for move, change, _ in self._pairs]
        step = self._quasi_newton(point.residual * free, pairs)
        return np.where((point.theta == 0) & (step * point.residual > 0), 0, step)

    def _set_damping(self) -> None:
        """Hold back a new Hessian's steps if the last one's overshot.

        Rows that look certain have no curvature, and so nothing to say against a step that would
        ruin them. Damping in proportion to the gradient bounds the step, and fades at the minimum.
        """
        has_overshot = self._problem.classes and self._shortest < 0.3
        self._caution = min(max(10 * self._caution, 0.03), 1) if has_overshot else self._caution / 3
        residual, blocks = self._point.residual.ravel(), self._curvature.blocks
        pull = max(np.abs(residual[x.variables] * x.scales).max(initial=0) for x in blocks)
        self._damping, self._shortest = self._caution * float(pull), 1.0

    def _quasi_newton(self, gradient: Floats, pairs: list[_Pair]) -> Floats:
        """Return the L-BFGS step, by the two-loop recursion."""
        l2 = self._problem.l2
        # Sparse rows leave many directions to L2 alone, and those want it as their scale (Hsia,
        # Chiang and Lin, 2018).
        diagonal = self._curvature.penalized_diagonal(
            l2 * (_HELD if is_thin(self._problem.x) else 1)
        )

        def precondition(vector: Floats) -> Floats:
            result = vector / diagonal
            for factor in self._factors:
                result.ravel()[factor.variables] = factor.solve(vector.ravel())
            return result

        bent = [pair for pair in pairs if pair[2] > 1e-300]
        step, shares = -gradient, []
        for move, change, bend in reversed(bent):
            shares.append(np.vdot(move, step) / bend)
            step -= shares[-1] * change
        step = precondition(step)
        if bent:
            _, change, bend = bent[-1]
            step *= bend / np.vdot(change, precondition(change))
        for move, change, bend in bent:
            step += (shares.pop() - np.vdot(change, step) / bend) * move
        if len(step) > 1 and not self._problem.l1:
            step -= step.mean(axis=0)  # a move that all classes share only adds to the penalty
        return step

    def _proximal(self) -> Floats:
        problem, point = self._problem, self._point
        block = self._curvature.scaled(self._curvature.blocks[0], problem.l2, self._damping)
        variables, scales = block.variables, block.scales
        start, step = point.theta.ravel()[variables], np.zeros_like(point.theta)
        thresholds = problem.l1 * scales * ((variables + 1) % step.shape[1] > 0)
        gradient = point.gradient.ravel()[variables] * scales
        accuracy = 1e-4 if problem.classes else 1e-10  # only a quadratic is its own model
        end = minimize_model(block.matrix, gradient, start / scales, thresholds, accuracy)
        step.ravel()[variables] = np.where(end == 0, -start, (end - start / scales) * scales)
        return step

    def _search(self, direction: Floats) -> Generator[Check, None, bool]:
        """Backtrack along a direction until the objective falls, and return whether it did."""
        start, size, l1 = self._point, 1.0, self._problem.l1
        for _ in range(_BACKTRACKS):
            theta = start.theta + size * direction
            before, after = start.theta[:, :-1], theta[:, :-1]
            if l1 and not (self._has_sweeps or self._curvature.is_whole):
                after[before * after < 0] = 0
            move = theta - start.theta
            promised = -float(np.vdot(start.gradient, move))
            if l1:
                promised -= l1 * float((np.abs(after) - np.abs(before)).sum())
            if not promised > 0:
                if not (l1 and move.any()):
                    return False
                size /= 4  # stopping entries at zero has spoiled it, and a shorter one stops fewer
                continue
            point = self._iterate.move_to(theta)
            gain = start.objective - point.objective
            if abs(gain) <= 100 * ROUNDING * start.objective:
                # Too small to see in the objective. The trapezoid rule gives it from the gradients.
                gain = promised - float(np.vdot(point.gradient - start.gradient, move)) / 2
            if gain >= 1e-4 * promised:
                self._pairs.append(_pair(move, point.gradient - start.gradient))
                self._gains.append(gain)
                self._point, self._steps = point, self._steps + 1
                self._shortest = min(self._shortest, size)
                yield Check(1, point, size)
                return True
            yield Check(1, start, size)
            rise = float(np.vdot(point.gradient - start.gradient, move))
            size *= _shortening(promised, gain, rise)
            # So long an overshoot shows correlated columns, and one Hessian ends a squared loss.
            is_first = not (self._problem.classes or self._curvature.blocks)
            if is_first and size < 0.2 and self._cost < _MODEST:
                return False
        return False


def _shortening(promised: float, gain: float, rise: float) -> float:
    """Return the share of a failed step to try next, from its ends' values and slopes.

    `promised` is the fall that the first slope foretold, and `rise` how much the slope grew.
    """
    start, end = -promised, rise - promised
    bend = start + end + 3 * gain
    if not (0 < rise < 1e150 and bend * bend > start * end):
        return 1e-3
    root = math.sqrt(bend * bend - start * end)
    cubic = 1 - (end + root - bend) / (rise + 2 * root)
    # Far out, a classifier's loss is a V, whose point the two tangents find better.
    return max(min(cubic, (end + gain) / rise, 0.5), 1e-3)
