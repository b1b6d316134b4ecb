"""The size of each preset, and the runs that claims share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from postprint.claims import NotMeasured, Run
from ..algorithm.comparison import BASELINES, DEFAULT_RULE
from ..algorithm.evaluation import SolveResult
from ..options import DEFAULT_TIME_LIMIT
from . import experiments

Size = tuple[int, int]
Race = Mapping[str, SolveResult]


@dataclass(frozen=True)
class Family:
    """A family's size, held-out files and budget, and its rivals under the paper's settings."""

    size: Size
    files: int
    budget: float
    rivals: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    """One preset."""

    families: Mapping[str, Family]
    tuning_size: Size = (40, 150)
    node_size: Size = (50, 200)
    node_files: int = 6
    calls: int = 24
    llm_size: Size = (30, 120)
    llm_searches: int = 1
    llm_iterations: int = 4
    llm_calls: int = 4
    large_cover: Size = (400, 750)
    large_covers: int = 2
    nodes: int = 15
    odd_files: int = 2
    idle_runs: int = 2


QUICK = Plan(
    families={
        "auction": Family((40, 150), 5, 12, BASELINES),
        "knapsack": Family((30, 5), 5, 6),
    }
)
FULL = Plan(
    families={
        "auction": Family((60, 250), 12, 110, BASELINES),
        "setcover": Family((200, 200), 8, 70, [DEFAULT_RULE]),
        "indset": Family((110, 10), 14, 50, [DEFAULT_RULE]),
        "facility": Family((25, 25), 10, 35, [DEFAULT_RULE]),
        "knapsack": Family((30, 5), 16, 24),
        "assignment": Family((15, 4), 32, 50),
    },
    node_files=12,
    llm_searches=3,
    llm_iterations=12,
    large_covers=3,
    nodes=60,
    idle_runs=20,
)


def plan_of(run: Run) -> Plan:
    """Return this check's plan."""
    return run.pick(quick=QUICK, full=FULL)


def discovery(run: Run, family: str) -> dict[str, Any]:
    """Return what `experiments.discovered` gives for a family."""
    if (chosen := plan_of(run).families.get(family)) is None:
        raise NotMeasured("Takes minutes: use --preset full.")
    (seed,) = run.seeds(quick=1, full=1, purpose=family)
    job = {"family": family, **vars(chosen), "seed": seed}
    return dict(run.map(experiments.discovered, [job], timed=True)[0])


def family_races(run: Run, family: str) -> dict[str, list[Race]]:
    """Return a family's held-out solves under each of the settings. `alone` is the policy alone."""
    by_settings = {}
    for settings, test in discovery(run, family)["tests"].items():
        alone = next(each["rule"] for each in test["parts"] if each["part"] == "policy")
        rows: dict[str, dict[str, SolveResult]] = {}
        for solve in map(dict, test["runs"]):
            file, _, rule = (solve.pop(key) for key in ("file", "seed", "rule"))
            rows.setdefault(file, {})["alone" if rule == alone else rule] = SolveResult(**solve)
        by_settings[settings] = list[Race](rows.values())
    return by_settings


def tuned_skeleton(run: Run) -> str:
    """Return the fixed skeleton, tuned on auctions."""
    plan, (seed,) = plan_of(run), run.seeds(quick=1, full=1, purpose="tuning")
    job = {"size": plan.tuning_size, "calls": plan.calls, "seed": seed}
    return str(run.map(experiments.tune_skeleton, [job])[0])


def model_searches(run: Run) -> list[dict[str, Any]]:
    """Return the searches by `--llm` and by mutation. They are one job, to load the model once."""
    if run.llm is None:
        raise NotMeasured("Needs a chat model: give --llm SPEC.")
    plan = plan_of(run)
    seeds = run.seeds(quick=plan.llm_searches, full=plan.llm_searches, purpose="proposers")
    job: dict[str, Any] = {"llm": run.llm, "size": plan.llm_size, "seeds": seeds}
    job |= {"iterations": plan.llm_iterations, "calls": plan.llm_calls}
    return list(run.map(experiments.both_proposers, [job])[0])


def races(run: Run, files: int, **job: Any) -> list[Race]:
    """Run `experiments.race` on each of some unseen problems."""
    inputs = [{**job, "seed": seed} for seed in run.seeds(quick=files, full=files)]
    values = run.map(experiments.race, inputs, timed=True)
    return [{name: SolveResult(**fields) for name, fields in race.items()} for race in values]


def seconds(rows: Sequence[Race], rule: str) -> list[float]:
    """Return a rule's times. A solve that did not finish counts as double the limit."""
    solves = [row[rule] for row in rows]
    return [
        (each.seconds or math.nan) if each.finished else 2 * DEFAULT_TIME_LIMIT for each in solves
    ]


def nodes(rows: Sequence[Race], rule: str) -> list[float]:
    """Return a rule's node counts, which are unknown for a solve that did not finish."""
    return [max(row[rule].nodes or 0, 1) if row[rule].finished else math.nan for row in rows]
