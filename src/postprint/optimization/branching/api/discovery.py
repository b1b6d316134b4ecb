"""The whole job: split the files, search on some, and test the winner on the others."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.checks import check_count, check_number
from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike, check_output
from postprint.core.jobs import open_pool
from postprint.core.progress import note
from postprint.llm import ChatModel, connect
from postprint.optimization.branching.algorithm.features import available_features
from postprint.optimization.branching.algorithm.policy import Policy
from postprint.optimization.branching.api.comparison import (
    BASELINES,
    Comparison,
    Verdict,
    run_comparison,
)
from postprint.optimization.branching.api.evaluation import (
    Evaluation,
    Evaluator,
    Objective,
    check_conditions,
    checkpoints_beside,
)
from postprint.optimization.branching.api.evolution import Evolution
from postprint.optimization.branching.api.instances import Files, Instance, open_instances
from postprint.optimization.branching.api.solving import DEFAULT_TIME_LIMIT, check_solver
from postprint.optimization.branching.files.scip_settings import read_settings

TRAIN_SIZE, VALIDATION_SIZE, FEWEST_TEST_FILES, FILLED_TEST_SIZE = 4, 4, 4, 8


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


@dataclass(frozen=True)
class Split:
    """The three sets, and `general`'s evaluations on the first two, which choosing them gave."""

    train: list[Instance]
    validation: list[Instance]
    test: list[Instance]
    general: tuple[Evaluation, Evaluation]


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
        store: Path | None = folder and folder / "jobs"
        evaluator = Evaluator(objective, searched, time_limit, seed, pool, store)
        split = split_instances(problems, evaluator)
        search = Evolution(evaluator, split.train, split.validation, features, model, calls)
        search.budget, search.folder = budget or math.inf, folder
        state = search.run(split.general, iterations)
        evaluator.warn_of_failures()
        policy = state.population[0].policy
        note(f"Testing the best policy against SCIP's own rules on {len(split.test)} problems.")
        comparison = run_comparison(
            {"policy": policy},
            split.test,
            baselines=BASELINES,
            seeds=[seed],
            settings=tested,
            time_limit=time_limit,
            pool=pool,
            store=store,
        )
        if out is not None:
            policy.save(out)
    names = {
        part: [each.name for each in getattr(split, part)]
        for part in ("train", "validation", "test")
    }
    return Discovery(policy, comparison, names, state.history, evaluator.solves, evaluator.seconds)


def split_instances(problems: Sequence[Instance], evaluator: Evaluator) -> Split:
    """Draw the sets at random. Those for the search hold only problems that need branching."""
    general, wanted = Policy.load("general"), TRAIN_SIZE + VALIDATION_SIZE
    order = np.random.default_rng(evaluator.seed).permutation(len(problems))
    usable, test = evaluator.probe(general, [problems[index] for index in order], enough=wanted)
    searched, results = [each for each, _ in usable], [result for _, result in usable]
    if len(test) < FEWEST_TEST_FILES:
        files = [*test, *searched]
        warn(
            "few_files",
            f"With only {len(files)} usable file{'s' * (len(files) > 1)}, shuffled copies fill the "
            "sets, so the verdict covers these files only. Give at least 12 for one that speaks of "
            "unseen problems.",
        )
        copies = _copies(files)
        fillers = list(itertools.islice(copies, wanted - len(searched)))
        searched += fillers
        results += evaluator.solve_uncapped(general, fillers)
        test += itertools.islice(copies, FILLED_TEST_SIZE - len(test))
    evaluations = (
        evaluator.summarize(results[:TRAIN_SIZE]),
        evaluator.summarize(results[TRAIN_SIZE:]),
    )
    return Split(searched[:TRAIN_SIZE], searched[TRAIN_SIZE:], test, evaluations)


def _copies(files: Sequence[Instance]) -> Iterator[Instance]:
    for permutation in itertools.count(1):
        for each in files:
            yield dataclasses.replace(each, permutation=permutation)
