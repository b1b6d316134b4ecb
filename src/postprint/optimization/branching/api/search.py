"""Search on the user's files: for a whole policy, which is then tested, or for its parameters."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.checks import check_count, check_number
from postprint.core.errors import InputError
from postprint.core.files import PathLike, check_output
from postprint.core.jobs import open_pool
from postprint.core.progress import note, progress
from postprint.llm import ChatModel, connect
from ..algorithm.comparison import BASELINES, Comparison, Verdict
from ..algorithm.evolution import Evolution, split_instances
from ..algorithm.features import available_features
from ..algorithm.tuning import tune_values
from ..files.checkpoints import JsonJournal, checkpoints_beside
from ..files.policies import Policy, as_policy
from ..files.scip_settings import read_settings
from ..options import DEFAULT_TIME_LIMIT, Objective, check_conditions
from .comparison import run_comparison
from .solving import Files, check_solver, make_evaluator, open_instances


@dataclass(frozen=True)
class Discovery:
    """The best policy of a search, and its test against SCIP's default.

    Attributes:
        policy: The policy that ranked first on the validation files.
        comparison: Its test on the other files.
        split: The `train`, `validation` and `test` files.
        history: For each iteration: its `origin` (the proposer), `program`, `outcome` (`invalid`,
            `duplicate`, `filtered`, `ranked` or `improved`), typical nodes, seconds or gap on the
            `train` and `validation` files, and the `best` on validation so far.
        solves: The solves that the search took, without the test.
        search_seconds: Their CPU time.
    """

    policy: Policy
    comparison: Comparison
    split: dict[str, list[str]]
    history: list[dict[str, Any]]
    solves: int
    search_seconds: float

    @property
    def verdict(self) -> Verdict:
        """`use_policy` or `keep_default`."""
        return self.comparison.verdict

    @property
    def proposals(self) -> int:
        """The programs proposed. A reply and its repair are one."""
        return len(self.history)

    @property
    def invalid(self) -> int:
        """The proposals that were no policy, even after a repair."""
        return sum(row["outcome"] == "invalid" for row in self.history)

    @property
    def duplicates(self) -> int:
        """The proposals whose skeleton had been tried before."""
        return sum(row["outcome"] == "duplicate" for row in self.history)


def discover(
    instances: Files,
    *,
    llm: ChatModel | str | None = None,
    iterations: int = 20,
    calls: int = 24,
    budget: float | None = None,
    objective: Objective = "nodes",
    settings: PathLike = "default",
    search_settings: PathLike | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    jobs: int = 1,
    cluster: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Discovery:
    """Search for a policy on eight problems, and test it against SCIP's default on the rest.

    Args:
        instances: Problem files, or folders of them. With fewer than 12, shuffled copies fill in.
        llm: The chat model that writes programs, or its spec. Without one, mutation does.
        iterations: The most programs to propose.
        calls: Sets of parameter values to try for each program that passes the filter.
        budget: CPU seconds of solving after which the search stops. The test comes on top.
        objective: What the search minimizes: `nodes`, CPU `time`, or the `gap` at the time limit.
        settings: `default`, `paper`, `lean`, or a SCIP `.set` file: those that you solve under.
        search_settings: Other settings for the search alone. `lean` is several times quicker.
        time_limit: Seconds on the clock for each solve.
        jobs: Local worker processes.
        cluster: A Dask scheduler's address. Its workers must see the files at the same paths.
        seed: Seed of the split, the search and SCIP.
        out: Where to save the policy. Checkpoints are kept beside it, so a rerun resumes.
    """
    check_conditions(objective, time_limit, calls, seed)
    check_count("iterations", iterations, least=0)
    if budget is not None:
        check_number("budget", budget, above=0)
    if not isinstance(llm, ChatModel | str | None):
        raise InputError(
            f'llm: expected a ChatModel or a spec such as "openai/MODEL", found {llm}.'
        )
    tested, searched = read_settings(settings), read_settings(search_settings or settings)
    check_solver(tested)
    features = available_features(check_solver(searched))
    problems = open_instances(instances)
    if out is not None:
        check_output(out, inputs=[settings, search_settings, *(each.path for each in problems)])
    model = connect(llm) if isinstance(llm, str) else llm
    # `iterations` and `budget` are left out, so that a resumed search can be cut short or extended.
    # So is the model, which the search itself checks.
    conditions = {
        "files": [each.digest for each in problems],
        "calls": calls,
        "objective": objective,
        "search_settings": searched,
        "time_limit": time_limit,
        "seed": seed,
    }
    with (
        open_pool(jobs=jobs, cluster=cluster) as pool,
        checkpoints_beside(out, kind="branching.discovery", settings=conditions) as folder,
    ):
        evaluator = make_evaluator(objective, searched, time_limit, seed, pool, folder)
        split = split_instances(problems, evaluator, seed)
        search = Evolution(evaluator, split, features, model, calls, seed, JsonJournal(folder))
        search.budget = budget or math.inf
        state = search.run(iterations)
        evaluator.warn_of_failures()
        best = state.population[0].policy
        policy = Policy(best.text, best.origin)
        note(f"Testing the best policy against SCIP's own rules on {len(split.test)} problems.")
        comparison = run_comparison(
            {"policy": policy},
            split.test,
            baselines=BASELINES,
            seeds=[seed],
            settings=tested,
            time_limit=time_limit,
            pool=pool,
            folder=folder,
        )
        if out is not None:
            policy.save(out)
    parts = ("train", "validation", "test")
    names = {part: [instance.name for instance in getattr(split, part)] for part in parts}
    return Discovery(policy, comparison, names, state.history, evaluator.solves, evaluator.seconds)


@dataclass(frozen=True)
class Tuning:
    """A tuned policy, and its typical nodes, seconds or gap on the files it was tuned on."""

    policy: Policy
    before: float
    after: float
    instances: list[str]
    solves: int


def tune(
    policy: Policy | PathLike,
    instances: Files,
    *,
    calls: int = 24,
    objective: Objective = "nodes",
    settings: PathLike = "default",
    time_limit: float = DEFAULT_TIME_LIMIT,
    jobs: int = 1,
    cluster: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Policy:
    """Return the same formula with the parameter values that suit some problems best.

    Args:
        policy: A policy with parameters, its file, or a built-in name.
        instances: Problem files, or folders of them. Each call solves all that need branching.
        calls: How many sets of values to try, the current one included.
        objective: What to minimize: `nodes`, CPU `time`, or the `gap` at the time limit.
        settings: `default`, `paper`, `lean`, or a SCIP `.set` file.
        time_limit: Seconds on the clock for each solve.
        jobs: Local worker processes.
        cluster: A Dask scheduler's address. Its workers must see the files at the same paths.
        seed: Seed of the search and of SCIP.
        out: Where to save the policy. Checkpoints are kept beside it, so a rerun resumes.
    """
    solving = settings, time_limit, jobs, cluster, seed
    return run_tuning(policy, instances, calls, objective, *solving, out).policy


def run_tuning(
    policy: Policy | PathLike,
    instances: Files,
    calls: int,
    objective: Objective,
    settings: PathLike,
    time_limit: float,
    jobs: int,
    cluster: str | None,
    seed: int,
    out: PathLike | None,
) -> Tuning:
    """Do the work of `tune`, and keep its figures."""
    source = None if isinstance(policy, Policy) else Path(policy).resolve()
    policy, chosen = as_policy(policy), read_settings(settings)
    check_conditions(objective, time_limit, calls, seed)
    if not policy.parameters:
        raise InputError(
            "the policy has no parameter to tune. Add one, such as w = param(1, 0, 2), and use it "
            "in the score."
        )
    check_solver(chosen)
    problems = open_instances(instances)
    if out is not None:
        is_in_place = source == Path(out).resolve()  # which keeps the program, so loses nothing
        check_output(out, inputs=[settings, *(x.path for x in problems)], is_spent=is_in_place)
    conditions = {
        "policy": policy.text,
        "files": [each.digest for each in problems],
        "objective": objective,
        "settings": chosen,
        "time_limit": time_limit,
        "seed": seed,
    }
    with (
        open_pool(jobs=jobs, cluster=cluster) as pool,
        checkpoints_beside(out, kind="branching.tuning", settings=conditions) as folder,
        progress("tuning", calls, unit="call") as advance,
    ):
        evaluator = make_evaluator(objective, chosen, time_limit, seed, pool, folder)
        usable, _ = evaluator.probe(policy, problems, enough=len(problems))
        advance(1)
        train = [instance for instance, _ in usable]
        before = evaluator.summarize([result for _, result in usable])
        rng = np.random.default_rng(seed)
        best, after = tune_values(
            policy, before, evaluator, train, before.caps, calls=calls, rng=rng, advance=advance
        )
        tuned = Policy(best.text, best.origin)
        evaluator.warn_of_failures()
        if out is not None:
            tuned.save(out)
    figures = evaluator.typical(before.cost), evaluator.typical(after.cost)
    return Tuning(tuned, *figures, [each.name for each in train], evaluator.solves)
