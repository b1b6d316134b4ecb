"""The jobs behind the claims. Each writes its own problems from a seed."""

import contextlib
import math
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from postprint.claims import NotMeasured
from postprint.core.errors import PostprintWarning
from postprint.core.jobs import Pool
from postprint.core.serialization import plain
from postprint.llm import connect
from ..algorithm.evolution import Evolution
from ..algorithm.features import available_features
from ..algorithm.splitting import SEARCH_SIZE, split_instances
from ..api.comparison import compare, solve_in_turn
from ..api.search import discover, tune
from ..api.solving import (
    check_solver,
    combine,
    make_evaluator,
    make_request,
    open_instance,
    open_instances,
)
from ..files import generators
from ..files.checkpoints import JsonJournal
from ..files.policies import Policy
from ..files.scip_settings import ScipSettings, as_settings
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
        yield generators.generate(family, folder, count=count, size=size, seed=seed)


def tune_skeleton(size: Sequence[int], calls: int, seed: int) -> str:
    """Return `SKELETON`, tuned on four auctions."""
    with problems("auction", size, 4, seed) as files:
        return tune(Policy(SKELETON), files, calls=calls, settings="lean", seed=seed).text


def discovered(
    family: str, size: Sequence[int], files: int, budget: float, rivals: Sequence[str], seed: int
) -> dict[str, Any]:
    """Run `discover` with no option but a budget, so that `files` problems are held out.

    The policy alone then meets its `rivals`, if any, on the same files under the paper's settings.
    """
    with problems(family, size, SEARCH_SIZE + files, seed) as paths:
        found = discover(paths, budget=budget, seed=seed)
        tests = {"default": found.comparison}
        if rivals:
            alone, test = Policy(found.policy.text), found.split["test"]
            options: dict[str, Any] = {"settings": "paper", "keep_settings": True, "seed": seed}
            tests["paper"] = compare(alone, test, baselines=rivals, **options)
    about = {"program": found.policy.text, "proposals": found.proposals}
    return {**about, "switches": found.switches, "tests": plain(tests)}


def verdict_where_nothing_helps(kind: str, seed: int) -> str:
    """Return the verdict on files where all setups do the same work, and only the clock differs.

    No switch and no rule touches a linear program. The relaxation of a knapsack has one fractional
    variable, so all rules branch alike. There the settings are kept, since they do matter.
    """
    rng, options = np.random.default_rng(seed), dict[str, Any]()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(16):
            if kind == "linear programs":
                program = generators.facility_location(10, 10, rng)
                program = program._replace(continuous=len(program.weights))
            else:
                program = generators.multi_knapsack(16, 1, rng)
            Path(folder, f"{number}.lp").write_text(generators.to_lp(program, kind))
        if kind == "knapsacks":
            settings = Path(folder, "bare.set")
            bare = {**combine(ScipSettings("lean")), "presolving/maxrounds": 0}
            settings.write_text(as_settings(bare).text or "")
            options = {"settings": settings, "keep_settings": True}
        with warnings.catch_warnings(action="ignore", category=PostprintWarning):
            return discover(folder, iterations=0, seed=seed, **options).verdict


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


def both_proposers(
    llm: str, size: Sequence[int], iterations: int, calls: int, seeds: Sequence[int]
) -> list[dict[str, Any]]:
    """For each seed, search by a language model, and then by mutation for as many solves."""
    lean, model = ScipSettings("lean"), connect(llm)
    features, searches = available_features(check_solver(lean)), []
    for seed in seeds:
        found: dict[str, Any] = {"programs": {}, "solves": {}}
        with problems("auction", size, 2 * SEARCH_SIZE, seed) as files:
            instances = open_instances(files)
            for name, proposer in (("llm", model), ("mutation", None)):
                evaluator = make_evaluator("nodes", lean, DEFAULT_TIME_LIMIT, seed, Pool())
                if (split := split_instances(instances, evaluator)) is None:
                    raise NotMeasured(f"No auction of size {size} needs branching.")
                search = Evolution(evaluator, split, features, proposer, calls, seed, JsonJournal())
                search.most_solves = found["solves"].get("llm", math.inf)
                search.patience = math.inf  # mutation must not search in the model's name
                state = search.run(iterations if proposer else _ENDLESS)
                found["programs"][name] = state.population[0].policy.text
                found["solves"][name] = evaluator.solves
                found.setdefault("outcomes", [row["outcome"] for row in state.history])
        searches.append(found)
    return searches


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
