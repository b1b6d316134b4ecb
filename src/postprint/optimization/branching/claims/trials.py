"""The jobs behind the claims. Each writes its own problems from a seed."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from postprint.claims import NotMeasured
from postprint.core.jobs import Pool
from postprint.llm import connect
from postprint.optimization.branching.algorithm.features import available_features
from postprint.optimization.branching.algorithm.policy import Policy
from postprint.optimization.branching.api.comparison import solve_in_turn
from postprint.optimization.branching.api.discovery import discover, split_instances
from postprint.optimization.branching.api.evaluation import Evaluator
from postprint.optimization.branching.api.evolution import PATIENCE, Evolution
from postprint.optimization.branching.api.instances import open_instance, open_instances
from postprint.optimization.branching.api.solving import (
    DEFAULT_TIME_LIMIT,
    check_solver,
    make_request,
)
from postprint.optimization.branching.api.tuning import tune
from postprint.optimization.branching.files.generators import generate
from postprint.optimization.branching.files.scip_settings import Settings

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


def tuned_skeleton(size: Sequence[int], calls: int, seed: int) -> str:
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
    lean, programs, solves = Settings("lean"), {}, float("inf")
    features = available_features(check_solver(lean))
    with problems("auction", size, 12, seed) as files:
        instances = open_instances(files)
        for name, model in (("llm", connect(llm)), ("mutation", None)):
            evaluator = Evaluator("nodes", lean, DEFAULT_TIME_LIMIT, seed, Pool())
            split = split_instances(instances, evaluator)
            search = Evolution(evaluator, split.train, split.validation, features, model, 24)
            search.most_solves, search.may_switch = solves, False
            state = search.run(split.general, iterations if model else _ENDLESS)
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
        instance, chosen = open_instance(path), Settings(settings)
        return solve_in_turn(
            [
                (
                    name,
                    make_request(instance, rule, chosen, seed=seed, time_limit=DEFAULT_TIME_LIMIT),
                )
                for name, rule in entrants[turn:] + entrants[:turn]
            ]
        )
