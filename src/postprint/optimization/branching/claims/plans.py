"""What each preset runs, and the races that several claims share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from postprint.claims import Run
from postprint.optimization.branching.algorithm.policy import BUILTINS
from postprint.optimization.branching.api.comparison import BASELINES
from postprint.optimization.branching.api.solving import DEFAULT_TIME_LIMIT, SolveResult
from postprint.optimization.branching.claims import trials

Size = tuple[int, int]
Race = Mapping[str, SolveResult]


@dataclass(frozen=True)
class Family:
    """A family's sizes for searching and testing, its test files, and its search budget if any."""

    search_size: Size
    test_size: Size
    files: int
    budget: float | None = None


@dataclass(frozen=True)
class Plan:
    """One preset. Without a budget, auctions get the tuned skeleton and the others `general`."""

    families: Mapping[str, Family]
    settings: tuple[str, ...]
    small_auctions: Size = (50, 200)
    calls: int = 24
    llm_iterations: int = 5
    large_cover: Size = (400, 750)
    large_covers: int = 3
    nodes: int = 25
    small_files: int = 4
    odd_files: int = 2


QUICK = Plan(
    families={
        "auction": Family((40, 150), (50, 200), 8),
        "setcover": Family((200, 200), (200, 200), 4),
        "indset": Family((110, 10), (110, 10), 4),
    },
    settings=("lean",),
)
FULL = Plan(
    families={
        "auction": Family((40, 150), (60, 250), 20, budget=240),
        "setcover": Family((200, 200), (200, 200), 12, budget=90),
        "indset": Family((110, 10), (110, 10), 12, budget=90),
    },
    settings=("paper", "default"),
    llm_iterations=20,
    large_covers=5,
    nodes=120,
    small_files=12,
    odd_files=4,
)


def plan_of(run: Run) -> Plan:
    """Return this check's plan."""
    return run.pick(quick=QUICK, full=FULL)


def search_seed(run: Run) -> int:
    """Return the seed of the problems that searches see, which is unrelated to the tests'."""
    return run.seeds(quick=1, full=1, purpose="tuning")[0]


def tuned_skeleton(run: Run) -> str:
    """Return the fixed skeleton, tuned on auctions."""
    plan = plan_of(run)
    job = {"size": plan.families["auction"].search_size, "calls": plan.calls}
    return str(run.map(trials.tuned_skeleton, [{**job, "seed": search_seed(run)}])[0])


def policy_for(run: Run, family: str) -> tuple[str, str]:
    """Return the program to test on a family, and a sentence on where it came from."""
    chosen = plan_of(run).families[family]
    if chosen.budget is None and family != "auction":
        return BUILTINS["general"], "The built-in general policy, untuned."
    if chosen.budget is None:
        return tuned_skeleton(run), f"A fixed skeleton, tuned on 4 of size {chosen.search_size}."
    job = {"family": family, "size": chosen.search_size, "budget": chosen.budget}
    (found,) = run.map(trials.discovered, [{**job, "seed": search_seed(run)}], timed=True)
    return found["program"], (
        f"One search by mutation, with no language model: {found['proposals']} proposed in "
        f"{chosen.budget:g} s under lean, on size {chosen.search_size}. "
        f"It found {trials.as_one_line(found['program'])}."
    )


def races(run: Run, files: int, **job: Any) -> list[Race]:
    """Run `trials.race` on each of some unseen problems."""
    inputs = [{**job, "seed": seed} for seed in run.seeds(quick=files, full=files)]
    values = run.map(trials.race, inputs, timed=True)
    return [{name: SolveResult(**fields) for name, fields in race.items()} for race in values]


def family_races(run: Run, family: str) -> dict[str, list[Race]]:
    """Return the races of a family's policy against both baselines, under each of the settings."""
    plan, (program, _) = plan_of(run), policy_for(run, family)
    chosen = plan.families[family]
    job = {"family": family, "size": chosen.test_size, "policies": {"policy": program}}
    return {
        settings: races(run, chosen.files, **job, settings=settings, rules=BASELINES)
        for settings in plan.settings
    }


def seconds(rows: Sequence[Race], rule: str) -> list[float]:
    """Return a rule's times. A solve that did not finish counts as double the limit."""
    solves = [row[rule] for row in rows]
    return [
        (each.seconds or math.nan) if each.finished else 2 * DEFAULT_TIME_LIMIT for each in solves
    ]


def nodes(rows: Sequence[Race], rule: str) -> list[float]:
    """Return a rule's node counts, which are unknown for a solve that did not finish."""
    return [max(row[rule].nodes or 0, 1) if row[rule].finished else math.nan for row in rows]
