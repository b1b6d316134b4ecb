"""Time whole fits to one accuracy, beside scikit-learn's solvers."""

import contextlib
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from postprint.claims import Stopwatch
from postprint.core.errors import warn
from postprint.core.progress import note
from ..algorithm.iterates import Iterate
from .peers import Fit, lbfgs, peers_of
from .task import Task

TARGET_GAP = 1e-6
OURS = "postprint"

_MAX_EFFORT, _SETTLED = 4_000, 60
_MAX_SECONDS = 30.0  # a fit is given no more effort than would take about this long
_BRIEF_SECONDS = 0.05  # a shorter time is too noisy to give up on another solver by
_ROUNDS, _SHORT_SECONDS = 4, 0.5  # a quicker fit is timed again, and its best time counts


@dataclass(frozen=True)
class Timing:
    """A solver's shortest fit that reached the target, or else its longest.

    Attributes:
        solver: Its name.
        seconds: CPU time of the whole fit, on one thread.
        epochs: Passes over the rows, or the solver's own iterations.
        gap: `(objective - minimum) / minimum`.
        reached: Whether that is at most 1e-6.
    """

    solver: str
    seconds: float
    epochs: int
    gap: float
    reached: bool


class Search:
    """Finds the least effort at which one solver reaches the target, to within 5%."""

    def __init__(self, solver: str, fit: Fit, gap: Callable[[Any], float], effort: int = 1) -> None:
        self._solver, self._fit, self._gap = solver, fit, gap
        self._short, self._short_gap = 0, 1.0  # the most effort that is known not to be enough
        self._effort = effort
        self.timing = self._attempt(self._effort)

    def push(self, seconds: float) -> bool:
        """Try more effort, unless that would take longer than this. Return whether it did."""
        most = min(_MAX_EFFORT, math.ceil(self._effort * seconds / max(self.timing.seconds, 1e-4)))
        if self.timing.reached or self.timing.seconds >= seconds or most <= self._effort:
            return False
        if self._effort > _SETTLED and self.timing.gap == self._short_gap:
            return False  # it has found the minimum of some other objective, as liblinear may
        guess = min(self._crossing(), 4 * self._effort, most)
        self._short, self._short_gap = self._effort, self.timing.gap
        self._effort = min(math.ceil(max(guess, 1.1 * self._effort)), _MAX_EFFORT)
        self.timing = self._attempt(self._effort)
        return True

    def narrow(self) -> None:
        """Take back the effort that was not needed."""
        while self.timing.reached and (width := self._effort - self._short) > max(
            1, 0.05 * self._effort
        ):
            margin = max(1, width // 5)
            effort = math.ceil(
                np.clip(self._crossing(), self._short + margin, self._effort - margin)
            )
            if (tried := self._attempt(effort)).reached:
                self._effort, self.timing = effort, tried
            else:
                self._short, self._short_gap = effort, tried.gap

    def time_again(self) -> float:
        """Return the time of one more fit. `timing` keeps the best."""
        seconds = _timed(self._fit, self._effort)[1]
        self.timing = replace(self.timing, seconds=min(seconds, self.timing.seconds))
        return seconds

    def _attempt(self, effort: int) -> Timing:
        fitted, seconds = _timed(self._fit, effort)
        gap, used = self._gap(fitted), 1 if fitted.n_iter_ is None else int(np.max(fitted.n_iter_))
        return Timing(self._solver, seconds, max(used, 1), gap, gap <= TARGET_GAP)

    def _crossing(self) -> float:
        """Return the effort at which a gap that falls geometrically would meet the target."""
        start, end = (
            math.log(max(x, 1e-16) / TARGET_GAP) for x in (self._short_gap, self.timing.gap)
        )
        if not end < start < math.inf:
            return math.inf
        return self._short + (self._effort - self._short) * start / (start - end)


def compare_solvers(
    task: Task,
    *,
    seed: int,
    options: Mapping[str, Any] | None = None,
    among: Callable[[dict[str, Fit]], Mapping[str, Fit]] = dict,
    patience: float = 20.0,
    lead: float = math.inf,
    opening: int = 1,
) -> tuple[list[Search], float]:
    """Time our solver and then its peers. Each gets just the effort that it needs.

    Args:
        task: What to fit.
        seed: Seeds the order of the rows.
        options: For our estimator.
        among: Given the peers by name, returns those to time.
        patience: A peer is given up on once it has taken this many times as long as the best one.
        lead: Or this many times as long as ours.
        opening: The effort that each peer is first tried with.

    Returns:
        The finished searches, and the seconds that compiling or loading our kernels took.
    """

    def fit(effort: int) -> Any:
        return task.fit(tol=0, max_iter=effort, random_state=seed, **options or {})

    with timing_conditions():
        first, second = (_timed(fit, 4)[1] for _ in range(2))
        gap, is_sure = gap_meter(task)
        note("Timing the solvers.")
        ours = Search(OURS, fit, gap)
        while ours.push(_MAX_SECONDS):
            pass
        peers = [
            Search(name, peer, gap, opening) for name, peer in among(peers_of(task, seed)).items()
        ]
        ours.narrow()
        _race(peers, patience, min(_MAX_SECONDS, lead * ours.timing.seconds))
        for _ in range(_ROUNDS):  # in turn, so that a busy moment does not fall on one alone
            for search in [ours, *peers]:
                if search.timing.reached and search.timing.seconds < _SHORT_SECONDS:
                    search.time_again()
    if not is_sure:
        warn(
            "minimum_uncertain",
            "No solver settled, so gaps are measured from the best value found. Raise `l2`.",
        )
    return [ours, *peers], max(first - second, 0)


@contextlib.contextmanager
def timing_conditions() -> Iterator[None]:
    """Use one thread, and silence what solvers say of being stopped short, or driven too far."""
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        yield


def gap_meter(task: Task) -> tuple[Callable[[Any], float], bool]:
    """Return a function that gives a fit's relative gap, and whether the minimum is sure."""
    note("Finding the minimum.")
    problem = task.problem()
    iterate = Iterate.of(problem)

    def objective(fitted: Any) -> float:
        coef = np.atleast_2d(fitted.coef_)
        return iterate.move_to(problem.pack(coef, fitted.intercept_)).objective

    ours = task.fit(tol=3e-5, max_iter=_MAX_EFFORT)
    least, is_sure = ours.objective_, ours.converged_
    if not is_sure:
        other = lbfgs(task, 2 * _MAX_EFFORT)
        least, is_sure = min(least, objective(other)), other.n_iter_ < 2 * _MAX_EFFORT
    return lambda fitted: max(objective(fitted) - least, 0) / max(least, 1e-300), is_sure


def _race(peers: Collection[Search], patience: float, longest: float) -> None:
    """Always push the peer that has taken the least time, so that the best is found early."""
    running, best = list(peers), math.inf
    while running:
        search = min(running, key=lambda x: x.timing.seconds)
        if not search.push(min(longest, patience * max(best, _BRIEF_SECONDS))):
            running.remove(search)
            search.narrow()
            best = min(best, search.timing.seconds) if search.timing.reached else best


def _timed(fit: Fit, effort: int) -> tuple[Any, float]:
    with Stopwatch() as watch:
        fitted = fit(effort)
    return fitted, watch.seconds
