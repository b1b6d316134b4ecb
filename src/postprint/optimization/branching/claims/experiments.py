"""The jobs behind the claims. Each writes its own problems from a seed."""

import contextlib
import math
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from postprint.claims import NotMeasured, Run
from postprint.core.jobs import Pool
from postprint.llm import connect
from ..algorithm.comparison import BASELINES
from ..algorithm.evaluation import SolveResult
from ..algorithm.evolution import PATIENCE, Evolution, split_instances
from ..algorithm.features import available_features
from ..algorithm.formula import BUILTINS
from ..api.comparison import solve_in_turn
from ..api.search import discover, tune
from ..api.solving import check_solver, make_evaluator, make_request, open_instance, open_instances
from ..files.checkpoints import JsonJournal
from ..files.generators import generate
from ..files.policies import Policy
from ..files.scip_settings import ScipSettings
from ..options import DEFAULT_TIME_LIMIT

# With its extra terms at weight 0, this branches as `start` does.
SKELETON = """\
a = param(1.0, 0, 2)
b = param(0.0, 0, 2)
c = param(0.0, 0, 2)
d = param(1.0, 0, 2)
e = param(0.0, 0, 2)
f = param(0.0, 0, 2)
gain = norm(sqrt(pc_up * pc_down))
rows = b*norm(dual_weight * centrality) + c*norm(active_rows * centrality)
score = a*gain + rows + d*centrality + e*norm(value) + f*norm(obj)
"""

_ENDLESS = 10_000  # iterations, for a search that its budget ends


@contextlib.contextmanager
def problems(family: str, size: Sequence[int], count: int, seed: int) -> Iterator[list[Path]]:
    """Yield generated files that last as long as the block."""
    with tempfile.TemporaryDirectory() as folder:
        yield generate(family, folder, count=count, size=size, seed=seed)


def tune_skeleton(size: Sequence[int], calls: int, seed: int) -> str:
    """Return `SKELETON`, tuned on four auctions."""
    with problems("auction", size, 4, seed) as files:
        return tune(Policy(SKELETON), files, calls=calls, settings="lean", seed=seed).text


def discovered(family: str, size: Sequence[int], budget: float, seed: int) -> dict[str, Any]:
    """Return the program that mutation finds within a budget, and its number of proposals."""
    with problems(family, size, 12, seed) as files:
        found = discover(files, iterations=_ENDLESS, budget=budget, settings="lean", seed=seed)
    return {"program": found.policy.text, "proposals": found.proposals}


def as_one_line(program: str) -> str:
    r"""Return a program that mutation wrote, or a built-in one, with its values filled in.

    Examples:
        >>> as_one_line("a = param(0.5, 0, 2)\nscore = a*frac")
        'score = 0.5*frac'
    """
    values = Policy(program).parameters
    text = re.sub(r"(?m)^\w+ = param.*\n", "", program)
    text = re.sub(r"\w+", lambda word: str(values.get(word[0], word[0])), text)
    return re.sub(r"\s*\n\s*", " ", re.sub(r"\n(?=\w)", "; ", text))


def both_proposers(llm: str, size: Sequence[int], iterations: int, seed: int) -> dict[str, str]:
    """Return the best program of a language model, and of mutation after as many solves."""
    lean, programs, solves = ScipSettings("lean"), {}, float("inf")
    features = available_features(check_solver(lean))
    with problems("auction", size, 12, seed) as files:
        instances = open_instances(files)
        for name, model in (("llm", connect(llm)), ("mutation", None)):
            evaluator = make_evaluator("nodes", lean, DEFAULT_TIME_LIMIT, seed, Pool())
            split = split_instances(instances, evaluator, seed)
            search = Evolution(evaluator, split, features, model, 24, seed, JsonJournal())
            search.most_solves, search.may_switch = solves, False
            state = search.run(iterations if model else _ENDLESS)
            if model and all(row["train"] is None for row in state.history):
                count = min(iterations, PATIENCE)
                raise NotMeasured(f"{llm} gave no new, valid program in {count} proposals.")
            programs[name], solves = state.population[0].policy.text, evaluator.solves
    return programs


def race(
    family: str,
    size: Sequence[int],
    seed: int,
    settings: str,
    policies: Mapping[str, str],
    rules: Sequence[str],
) -> dict[str, Any]:
    """Solve one new problem by some programs and some of SCIP's rules, back to back."""
    entrants: list[tuple[str, Policy | str]] = [(n, Policy(text)) for n, text in policies.items()]
    entrants += [(name, name) for name in rules]
    turn = seed % len(entrants)
    with problems(family, size, 1, seed) as (path,):
        instance, chosen = open_instance(path), ScipSettings(settings)
        limits: dict[str, Any] = {"seed": seed, "time_limit": DEFAULT_TIME_LIMIT}
        requests = [(name, make_request(instance, x, chosen, **limits)) for name, x in entrants]
        return solve_in_turn(requests[turn:] + requests[:turn])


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
    return str(run.map(tune_skeleton, [{**job, "seed": search_seed(run)}])[0])


def policy_for(run: Run, family: str) -> tuple[str, str]:
    """Return the program to test on a family, and a sentence on where it came from."""
    chosen = plan_of(run).families[family]
    if chosen.budget is None and family != "auction":
        return BUILTINS["general"], "The built-in general policy, untuned."
    if chosen.budget is None:
        return tuned_skeleton(run), f"A fixed skeleton, tuned on 4 of size {chosen.search_size}."
    job = {"family": family, "size": chosen.search_size, "budget": chosen.budget}
    (found,) = run.map(discovered, [{**job, "seed": search_seed(run)}], timed=True)
    return found["program"], (
        f"One search by mutation, with no language model: {found['proposals']} proposed in "
        f"{chosen.budget:g} s under lean, on size {chosen.search_size}. "
        f"It found {as_one_line(found['program'])}."
    )


def races(run: Run, files: int, **job: Any) -> list[Race]:
    """Run `race` on each of some unseen problems."""
    inputs = [{**job, "seed": seed} for seed in run.seeds(quick=files, full=files)]
    values = run.map(race, inputs, timed=True)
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
