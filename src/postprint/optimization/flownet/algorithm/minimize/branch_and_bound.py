"""Branch and bound on the decisions alone.

A convex model's relaxation is tight, and cuts and presolve add little to it. What remains is to
try many nearby boxes, which takes a general solver a millisecond each and `Relaxation` far less.
"""

import heapq
import math
import time
from dataclasses import dataclass, field, replace

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.compilation import kernel
from ..standardized import WIDE
from .apart import Apart
from .dual_simplex import Relaxation, StalledError
from .milp import LEAN_OPTIONS, Program, Solution, Status

_MOST_ROWS = 400  # beyond this, a sparse factorisation beats a whole inverse
_WIDEST_RANGE = 1e10
_MOST_OPEN_BOXES = 1_000_000
# Finding no whole point in so many boxes means that the user's constraints are the hard part.
_PATIENCE = 2_000
# A proof is out of reach after so many boxes, or in a wide table after so much work, which is
# boxes times squared rows. Neither is a time, so the plan is the same on every machine.
_BOXES_IN_REACH, _WORK_IN_REACH = 100_000, 5e6
_WHOLE_TOLERANCE = 1e-7
_PLUNGE = 0.95  # of the way from the least bound to the best plan


@dataclass(order=True, slots=True)
class _Box:
    """Bounds on the decisions, cut from a parent by moving one `column` by `distance`."""

    bound: float
    lower: Floats = field(compare=False)
    upper: Floats = field(compare=False)
    column: int = field(default=-1, compare=False)
    distance: float = field(default=1.0, compare=False)


def solve_decisions(
    program: Program,
    decisions: int,
    *,
    gap: float,
    time_limit: float,
    careful: bool = False,
    apart: Apart | None = None,
    entries: int = 2,
    negligible: float = 0.0,
) -> tuple[Solution, float]:
    """Solve a program whose first variables are the `decisions`.

    HiGHS takes the programs that do not suit this search, and those on which it stalls. With
    `careful` it takes any, at tight tolerances: its presolve copes with numbers of mixed sizes.
    The decisions also keep `apart` from some plans, if that is given. A flow has two `entries`
    in the matrix, or three if its network is limited. If a proof is out of reach, the search ends
    as `near_optimal` once its gap is `negligible`.

    Returns:
        The solution, whose `values` begin with the decisions, and the relaxation's optimum.
    """
    if program.has_crossed_limits():
        return Solution("infeasible"), np.inf
    suited = not careful and _suits_search(program, decisions, entries)
    search = _Search(program, decisions, gap, apart) if suited else None
    deadline = time.monotonic() + time_limit
    start, nodes = None, 0
    if search:
        try:
            work = _WORK_IN_REACH / max(len(program.low), 1) ** 2
            reach = work if decisions > WIDE else _BOXES_IN_REACH
            return search.run(deadline, reach, negligible), search.relaxed
        except StalledError:
            start, nodes = search.best, search.nodes
    program = apart.exact(program) if apart else program
    relaxed = program.relaxed().solve(time_limit=max(deadline - time.monotonic(), 0.0))
    options = {**LEAN_OPTIONS, "mip_feasibility_tolerance": 1e-9 if careful else 1e-6}
    enough, solution = gap, Solution("time_limit")
    if decisions > WIDE and negligible > gap and relaxed.values is not None:
        enough, solution = negligible, _rounded(program, relaxed, negligible, deadline)
        start = start if solution.values is None else solution.values
    if solution.values is None or solution.objective - solution.bound > enough:
        seconds = max(deadline - time.monotonic(), 0.0)
        solution = program.solve(time_limit=seconds, gap=enough, start=start, options=options)
    if solution.status == "optimal" and enough > gap and solution.objective - solution.bound > gap:
        solution = replace(solution, status="near_optimal")
    return replace(solution, nodes=nodes + solution.nodes), relaxed.bound


def _rounded(program: Program, relaxed: Solution, gap: float, deadline: float) -> Solution:
    """Round the relaxation's optimum up or down, as well as a short search can."""
    assert relaxed.values is not None
    box = replace(
        program,
        lower=np.where(program.whole, np.floor(relaxed.values + _WHOLE_TOLERANCE), program.lower),
        upper=np.where(program.whole, np.ceil(relaxed.values - _WHOLE_TOLERANCE), program.upper),
    )
    box = replace(
        box, lower=np.maximum(box.lower, program.lower), upper=np.minimum(box.upper, program.upper)
    )
    seconds = max(deadline - time.monotonic(), 0.0) / 2
    found = box.solve(time_limit=seconds, gap=gap / 2, options=LEAN_OPTIONS)
    return replace(found, status="optimal", bound=relaxed.bound)


def _suits_search(program: Program, decisions: int, entries: int) -> bool:
    """Return whether a program is small and bounded, with only flows beside its decisions."""
    other_entries = np.count_nonzero(program.matrix.indices >= decisions)
    return bool(
        len(program.low) <= _MOST_ROWS
        and not program.whole[decisions:].any()
        and other_entries <= entries * (len(program.cost) - decisions)
        and (program.upper - program.lower < _WIDEST_RANGE).all()
    )


class _Search:
    """Dive towards the nearer whole value; when a dive ends, reopen the box of least bound."""

    def __init__(self, program: Program, decisions: int, gap: float, apart: Apart | None) -> None:
        self._apart = apart
        self._relaxation = Relaxation(
            apart.with_open_rows(program) if apart else program, decisions
        )
        _compile_branching()  # no time limit should pay for that
        if apart:  # nor for these kernels
            ends = program.lower[:decisions], program.upper[:decisions]
            self._relaxation.change_last_rows(*apart.chords(*ends))
        self._whole, self._gap = program.whole[:decisions], gap
        self._open = [_Box(-np.inf, program.lower[:decisions], program.upper[:decisions])]
        self._halves: list[_Box] = []  # those that the present dive has passed by
        # How far the bound rose for a unit of movement, when each column was branched on before.
        self._rise, self._tries = np.zeros(decisions), np.zeros(decisions)
        self._need = np.zeros(decisions)
        self._objective = self._closed_bound = np.inf
        self.best: Floats | None = None
        self.relaxed = -np.inf
        self.nodes = 0

    def run(self, deadline: float, reach: float, negligible: float) -> Solution:
        status: Status = "time_limit"
        while self._open and self._open[0].bound < self._objective - self._gap:
            if self.nodes > reach and self._open[0].bound >= self._objective - negligible:
                status = "near_optimal"
                break
            box: _Box | None = heapq.heappop(self._open)
            while box and time.monotonic() < deadline:
                box = self._explore(box) or self._next_door()
            if box:
                for one in (box, *self._halves):
                    heapq.heappush(self._open, one)
                break
            if len(self._open) > _MOST_OPEN_BOXES or (self.best is None and self.nodes > _PATIENCE):
                raise StalledError
        bound = min(self._closed_bound, self._open[0].bound if self._open else np.inf)
        if bound == np.inf:
            return Solution("infeasible", nodes=self.nodes)
        status = "optimal" if bound >= self._objective - self._gap else status
        return Solution(status, self.best, self._objective, bound, self.nodes)

    def _next_door(self) -> _Box | None:
        """Return the latest half that could hold a better plan, and shelve the others.

        A box far from the last one takes many more pivots. That counts among the thousands that
        keeping `apart` makes.
        """
        while self._halves:
            box = self._halves.pop()
            if self._apart and self.best is not None and self._open:
                least = self._open[0].bound
                if box.bound < least + _PLUNGE * (self._objective - self._gap - least):
                    return box
            heapq.heappush(self._open, box)
        return None

    def _explore(self, box: _Box) -> _Box | None:
        """Solve a box. If it must be split, keep the farther half and return the nearer."""
        cutoff = self._objective - self._gap
        ends = (box.lower, box.upper)
        if self._apart:
            self._relaxation.change_last_rows(*self._apart.chords(*ends))
        bound, point = self._relaxation.solve(*ends, cutoff)
        self.nodes += 1
        if self.nodes == 1:
            self.relaxed = bound
        elif box.column >= 0 and bound < np.inf:
            self._rise[box.column] += (bound - box.bound) / max(box.distance, 0.2)
            self._tries[box.column] += 1
        if bound < cutoff:
            is_fractional = _fractions(point, *ends, self._whole, self._need)
            if self._apart:
                plan, slack = self._apart.cuts(point, *ends)
                if slack.any():
                    return self._split_at(box, bound, plan, slack)
            if is_fractional:
                return self._split(box, bound, point)
            self.best, self._objective = point, bound
        self._closed_bound = min(self._closed_bound, bound)
        return None

    def _split_at(self, box: _Box, bound: float, plan: Floats, slack: Floats) -> _Box:
        """Cut the steepest column first: one of its halves is often ruled out at once."""
        column = _steepest(self._rise, self._tries, np.sqrt(slack))
        lower, upper = box.lower.copy(), box.upper.copy()
        lower[column], upper[column] = plan[column] + self._whole[column], plan[column]
        self._halves.append(_Box(bound, lower, box.upper, column))
        return _Box(bound, box.lower, upper)

    def _split(self, box: _Box, bound: float, point: Floats) -> _Box:
        column = _steepest(self._rise, self._tries, self._need)
        floor = math.floor(point[column])
        lower, upper = box.lower.copy(), box.upper.copy()
        lower[column], upper[column] = floor + 1, floor
        down = _Box(bound, box.lower, upper, column, point[column] - floor)
        up = _Box(bound, lower, box.upper, column, 1 - down.distance)
        nearer, farther = (down, up) if down.distance <= up.distance else (up, down)
        self._halves.append(farther)
        return nearer


def compile_search() -> None:
    """Make the search's kernels ready, so that a core that is idle now can spare a later wait."""
    Relaxation(Program.over(np.zeros(1), np.ones(1), np.ones(1, dtype=bool)), 1)
    _compile_branching()


def _compile_branching() -> None:
    _steepest(np.zeros(1), np.zeros(1), np.zeros(1))
    _fractions(np.zeros(1), np.zeros(1), np.zeros(1), np.ones(1, dtype=bool), np.zeros(1))


@kernel
def _fractions(point: Floats, lower: Floats, upper: Floats, whole: Mask, need: Floats) -> bool:
    """Bring a point into its box, set how much each column needs a split, and tell if any does."""
    found = False
    for j in range(point.size):
        point[j] = min(max(point[j], lower[j]), upper[j])
        fraction = abs(point[j] - np.rint(point[j]))
        need[j] = math.sqrt(fraction) if whole[j] and fraction > _WHOLE_TOLERANCE else 0.0
        found |= need[j] > 0
    return found


@kernel
def _steepest(rise: Floats, tries: Floats, need: Floats) -> int:
    """Return the column whose bound should rise most, for how much each needs a split."""
    risen = tried = 0.0
    for j in range(need.size):
        risen, tried = risen + rise[j], tried + tries[j]
    usual, best, most = max(risen / max(tried, 1.0), 1e-12), 0, -1.0
    for j in range(need.size):
        score = (abs(rise[j]) + usual) / (tries[j] + 1) * need[j]
        if score > most:
            best, most = j, score
    return best
