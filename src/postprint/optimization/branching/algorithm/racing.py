"""The race among SCIP's settings: a few good starts, and then one change at a time.

Cuts, heuristics and conflict analysis often cost more than branching does, and which of them pay
differs from family to family. So does the best rule, which is therefore raced with them.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from postprint.core.progress import note
from .comparison import BASELINES, DEFAULT_RULE, LEAST_GAIN, answers_differ, charged
from .evaluation import Instance, SolveResult

POLICY = "policy"  # as a rule: the built-in `general`, which stands in for the one to be found
# The switches of one group exclude each other. `files.scip_settings` says what each one sets.
GROUPS = (
    ("no cuts", "cheap root cuts", "five rounds of root cuts"),
    ("fast heuristics", "no heuristics"),
    ("no conflict analysis",),
)
LEAN = ("no cuts", "fast heuristics")
_LIGHT = ("cheap root cuts", "fast heuristics", "no conflict analysis")
# A challenger that is this far behind after the first heat is not run on the other files.
_FIRST_HEAT, _HOPELESS = 4, 1.2
_ALWAYS_RACED = 2  # or timing the default could take a small budget whole, and for nothing
_CAP_FACTOR, _LEAST_CAP = 5, 2.0


@dataclass(frozen=True)
class Setup:
    """Switches on top of the user's settings, and the rule that branches."""

    switches: tuple[str, ...] = ()
    rule: str = DEFAULT_RULE


@dataclass(frozen=True)
class Race:
    """How a race ended.

    Attributes:
        winner: The fastest switches, with the faster of SCIP's own rules under them.
        rows: For each setup: `switches`, `rule`, its `files`, and its `time_ratio` on them.
        solves: The solves that the race took.
        seconds: Their CPU time.
    """

    winner: Setup = Setup()
    rows: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    solves: int = 0
    seconds: float = 0.0


# Solves each problem by a setup, within a time limit of its own.
Runner = Callable[[Setup, Sequence[tuple[Instance, float]]], list[SolveResult]]


def race_settings(
    instances: Sequence[Instance], run: Runner, *, time_limit: float, budget: float = math.inf
) -> Race:
    """Find the fastest setup on some problems. After `budget` CPU seconds, the race ends early."""
    note(f"Racing SCIP's settings on {len(instances)} problems.")
    track = _Track(instances, run, time_limit)
    for number, setup in enumerate(_challengers(lambda: track.leader)):
        if number >= _ALWAYS_RACED and track.seconds >= budget:
            break
        track.challenge(setup)
    switches = track.leader.switches
    own = [setup for rule in BASELINES if (setup := Setup(switches, rule)) in track.times]
    winner = min(own, key=track.ratio, default=Setup(switches))
    if track.leader.rule != POLICY:
        winner = track.leader
    rows = [
        {**vars(setup), "files": len(times), "time_ratio": track.ratio(setup)}
        for setup, times in track.times.items()
    ]
    rows = [{**row, "switches": list(row["switches"])} for row in rows]
    return Race(winner, rows, track.solves, track.seconds)


def _challengers(leader: Callable[[], Setup]) -> Iterator[Setup]:
    """Yield the starts, and then each change to whichever setup leads at that moment."""
    yield from (Setup(_LIGHT, POLICY), Setup(LEAN, POLICY), Setup(_LIGHT), Setup((), POLICY))
    order = [switch for group in GROUPS for switch in group]
    for group in GROUPS:
        for choice in (*group, None):
            chosen = {*leader().switches} - {*group} | {choice}
            yield Setup(tuple(each for each in order if each in chosen), leader().rule)
    for rule in BASELINES:
        yield Setup(leader().switches, rule)


class _Track:
    """The times of each setup so far, and the one that leads."""

    def __init__(self, instances: Sequence[Instance], run: Runner, time_limit: float) -> None:
        self._instances, self._run, self._time_limit = instances, run, time_limit
        self.leader, self.solves, self.seconds = Setup(), 0, 0.0
        self.times: dict[Setup, list[float]] = {}
        self._answers = self._solve(self.leader, [(each, time_limit) for each in instances])

    def challenge(self, setup: Setup) -> None:
        """Time a setup, and let it lead if it is clearly faster and reaches the same optima."""
        if setup in self.times:
            return
        caps = np.maximum(_CAP_FACTOR * np.array(self.times[self.leader]), _LEAST_CAP)
        tasks = list(zip(self._instances, np.minimum(caps, self._time_limit).tolist(), strict=True))
        results = self._solve(setup, tasks[:_FIRST_HEAT])
        if self.ratio(setup, self.leader) > _HOPELESS:
            return
        results += self._solve(setup, tasks[_FIRST_HEAT:])
        is_right = not any(map(answers_differ, results, self._answers))
        if is_right and self.ratio(setup, self.leader) < LEAST_GAIN:
            self.leader = setup

    def ratio(self, setup: Setup, other: Setup | None = None) -> float:
        """Return a setup's time over another's, or the default's, on the problems that it ran."""
        ours, theirs = self.times[setup], self.times[other or Setup()]
        return float(np.exp(np.mean(np.log(np.divide(ours, theirs[: len(ours)])))))

    def _solve(self, setup: Setup, tasks: Sequence[tuple[Instance, float]]) -> list[SolveResult]:
        results = self._run(setup, tasks)
        for result, (_, limit) in zip(results, tasks, strict=True):
            self.times.setdefault(setup, []).append(charged(result, limit))
            self.solves += 1
            self.seconds += limit if result.seconds is None else result.seconds
        return results
