"""Search on the user's files: for settings and a policy, which are then tested, or for weights."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.checks import check_count, check_number
from postprint.core.errors import InputError
from postprint.core.files import PathLike, check_output
from postprint.core.jobs import Pool, open_pool
from postprint.core.progress import note, progress
from postprint.llm import ChatModel, connect
from ..algorithm.comparison import BASELINES, DEFAULT_RULE, Comparison
from ..algorithm.evaluation import Instance, SolveResult
from ..algorithm.evolution import Evolution, State
from ..algorithm.features import available_features
from ..algorithm.formula import builtin
from ..algorithm.racing import POLICY, Race, Runner, Setup, race_settings
from ..algorithm.splitting import filled, hold_out, split_instances
from ..algorithm.tuning import tune_values
from ..files.checkpoints import JsonJournal, checkpoints_beside
from ..files.policies import Policy, as_policy
from ..files.recommendations import check_outputs, save_recommendation, with_verdict
from ..files.scip_settings import ScipSettings, as_settings, carried_part, read_settings
from ..options import DEFAULT_TIME_LIMIT, Objective, Verdict, check_conditions
from .comparison import line_up, run_comparison
from .solving import (
    Files,
    check_solver,
    combine,
    make_evaluator,
    make_request,
    open_instances,
    run_requests,
    under_policy,
)


@dataclass(frozen=True)
class Discovery:
    """The best settings and policy of a search, and their test against SCIP's default.

    Attributes:
        policy: The policy that ranked first on the validation files, with its verdict and the
            settings that the verdict recommends.
        comparison: The test on the other files.
        switches: What the race changed in the settings, in words.
        race: For each setup that was raced: its `switches`, its `rule`, and its `time_ratio` to the
            default on so many `files` of the search.
        split: The `train`, `validation` and `test` files.
        history: For each iteration: its `origin` (the proposer), `program`, `outcome` (`invalid`,
            `duplicate`, `filtered`, `ranked` or `improved`), typical nodes, seconds or gap on the
            `train` and `validation` files, and the `best` on validation so far.
        solves: The solves that the race and the search took, without the test.
        search_seconds: Their CPU time.
    """

    policy: Policy
    comparison: Comparison
    switches: list[str]
    race: list[dict[str, Any]]
    split: dict[str, list[str]]
    history: list[dict[str, Any]]
    solves: int
    search_seconds: float

    @property
    def verdict(self) -> Verdict:
        """`use_policy`, `use_settings` or `keep_default`."""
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
    keep_settings: bool = False,
    time_limit: float = DEFAULT_TIME_LIMIT,
    jobs: int = 1,
    cluster: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Discovery:
    """Find fast settings and a policy on eight problems, and test them on the rest.

    Args:
        instances: Problem files, or folders of them. With fewer than 12, shuffled copies fill in.
        llm: The chat model that writes programs, or its spec. Without one, mutation does.
        iterations: The most programs to propose.
        calls: Sets of parameter values to try for each program that passes the filter.
        budget: CPU seconds of solving after which the search stops. The race among settings gets
            up to half. The test comes on top.
        objective: What the search minimizes: `nodes`, CPU `time`, or the `gap` at the time limit.
        settings: `default`, `paper`, `lean`, or a SCIP `.set` file: those that you solve under.
        search_settings: Settings for the policy's search, in place of those that win the race.
        keep_settings: Race no settings, and search for a policy only. So does the objective `gap`.
        time_limit: Seconds on the clock for each solve.
        jobs: Local worker processes.
        cluster: A Dask scheduler's address. Its workers must see the files at the same paths.
        seed: Seed of the split, the search and SCIP.
        out: Where to save the policy. The settings go to the same name plus `.set`. Checkpoints
            are kept beside it, so a rerun resumes.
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
    check_outputs(out, inputs=[settings, search_settings, *(each.path for each in problems)])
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
        journal, (seen, test) = JsonJournal(folder), hold_out(problems, seed)
        race = journal.load("race", Race)
        if race is None:  # a search that has begun must go on under the same settings
            race = Race()
            has_begun = journal.load("search", State) is not None
            if not (keep_settings or objective == "gap" or has_begun):
                run = _racer(tested, seed, pool, folder)
                allowance = (budget or math.inf) / 2
                race = race_settings(filled(seen), run, time_limit=time_limit, budget=allowance)
                journal.save("race", race)
        fastest = combine(tested)
        if race.winner != Setup():
            fastest = combine(tested, switches=race.winner.switches, rule=race.winner.rule)
            searched = searched if search_settings else as_settings(fastest)

        evaluator = make_evaluator(objective, searched, time_limit, seed, pool, folder)
        best, history, sets = builtin("general"), [], {"train": filled(seen), "validation": []}
        if split := split_instances(seen, evaluator):
            search = Evolution(evaluator, split, features, model, calls, seed, journal)
            search.budget = (budget or math.inf) - race.seconds
            state = search.run(iterations)
            best, history = state.population[0].policy, state.history
            sets, test = {"train": split.train, "validation": split.validation}, split.unseen + test
        else:
            note("None of these files needs branching, so there is no policy to search for.")
        evaluator.warn_of_failures()

        note(f"Testing against SCIP's own rules on {len(test)} problems.")
        candidate = {"policy": Policy(best.text, best.origin, None, carried_part(fastest))}
        comparison = run_comparison(
            line_up(candidate, BASELINES, tested, may_try_lean=False),
            test,
            seeds=[seed],
            settings=tested,
            time_limit=time_limit,
            pool=pool,
            folder=folder,
            may_drop_settings=True,
        )
        if out is not None:
            save_recommendation(best, comparison, out)
    return Discovery(
        policy=with_verdict(best, comparison),
        comparison=comparison,
        switches=[*race.winner.switches, *{race.winner.rule} - {DEFAULT_RULE}],
        race=race.rows,
        split={part: [x.name for x in each] for part, each in {**sets, "test": test}.items()},
        history=history,
        solves=race.solves + evaluator.solves,
        search_seconds=race.seconds + evaluator.seconds,
    )


def _racer(settings: ScipSettings, seed: int, pool: Pool, folder: Path | None) -> Runner:
    @functools.cache
    def with_switches(switches: tuple[str, ...]) -> ScipSettings:
        return as_settings(combine(settings, switches=switches)) if switches else settings

    def run(setup: Setup, tasks: Sequence[tuple[Instance, float]]) -> list[SolveResult]:
        rule = builtin("general") if setup.rule == POLICY else setup.rule
        requests = [
            make_request(instance, rule, with_switches(setup.switches), seed=seed, time_limit=limit)
            for instance, limit in tasks
        ]
        return run_requests(requests, pool, folder)

    return run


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

    It is tuned under the settings that it carries, and keeps them. New values void a win. A policy
    that lost its test stays out of use until `compare` saves a new verdict.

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
    chosen = under_policy(chosen, policy)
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
        is_void = policy.verdict == "use_policy" and best.parameters != policy.parameters
        verdict = None if is_void else policy.verdict
        tuned = Policy(best.text, best.origin, verdict, policy.settings)
        evaluator.warn_of_failures()
        if out is not None:
            tuned.save(out)
    figures = evaluator.typical(before.cost), evaluator.typical(after.cost)
    return Tuning(tuned, *figures, [each.name for each in train], evaluator.solves)
