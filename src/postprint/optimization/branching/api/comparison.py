"""Time policies and settings against SCIP's own rules, and give the verdict."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from postprint.core.checks import MAX_REPEATS, check_count, check_number, check_seed
from postprint.core.errors import InputError
from postprint.core.files import PathLike, check_output, write_output
from postprint.core.jobs import Pool, open_pool, stored_as
from postprint.core.serialization import to_json
from ..algorithm.comparison import BASELINES, DEFAULT_RULE, Comparison, Entrant, judge
from ..algorithm.evaluation import Instance, SolveResult
from ..algorithm.racing import LEAN
from ..files.checkpoints import checkpoints_beside
from ..files.policies import Policy, as_policy
from ..files.recommendations import check_outputs, outputs_of, save_recommendation
from ..files.scip_settings import ScipSettings, as_settings, read_settings, warn_of_differences
from ..options import DEFAULT_TIME_LIMIT
from .solving import (
    Files,
    check_solver,
    combine,
    job_value,
    make_request,
    open_instances,
    policy_files,
    run_request,
)

Policies = Policy | PathLike | Iterable[Policy | PathLike] | Mapping[str, Policy | PathLike]


def compare(
    policies: Policies,
    instances: Files,
    *,
    baselines: Sequence[str] = BASELINES,
    seeds: int = 1,
    settings: PathLike = "default",
    keep_settings: bool = False,
    time_limit: float = DEFAULT_TIME_LIMIT,
    jobs: int = 1,
    cluster: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    save: PathLike | None = None,
) -> Comparison:
    """Solve problems by each policy and each baseline, under the same seeds.

    A policy runs under the settings that it carries, whatever its verdict. The first policy and its
    settings are also timed apart. If it carries none, `lean` is tried in their place.
    A solve that crashes, hangs or meets a limit counts as double the time limit, except that a
    win over a baseline that met a limit is measured against the time that it ran.

    Args:
        policies: One policy (or its file, or a built-in name), several, or several by name.
        instances: Problem files, or folders of them. Use files that tuning has not seen.
        baselines: Names of SCIP's branching rules. `relpscost` is always among them.
        seeds: How many times each problem is solved by each rule.
        settings: `default`, `paper`, `lean`, or a SCIP `.set` file: those that you solve under.
        keep_settings: Do not try `lean`.
        time_limit: Seconds on the clock for each solve.
        jobs: Local worker processes. One worker runs all rules on a problem, back to back.
        cluster: A Dask scheduler's address. Its workers must see the files at the same paths.
        seed: The first of the seeds.
        out: Where to write the result as JSON. Checkpoints are kept beside it, so a rerun resumes.
        save: Where to save the first policy with this verdict and the winner's settings, as
            `discover` does. It may be the policy's own file.
    """
    check_count("seeds", seeds, most=MAX_REPEATS)
    check_seed(seed)
    check_number("time_limit", time_limit, above=0)
    others = [baselines] if isinstance(baselines, str) else baselines
    baselines = list(dict.fromkeys([DEFAULT_RULE, *others]))
    given = _name_policies(policies, taken=baselines)
    named = {name: as_policy(policy) for name, policy in given.items()}
    chosen = read_settings(settings)
    check_solver(chosen, baselines)
    problems = open_instances(instances)
    inputs = [settings, *(problem.path for problem in problems)]
    if out is not None:
        check_output(out, inputs=[*inputs, *policy_files(given.values()), *outputs_of(save)])
    first, *rest = given.values()
    if save is not None:
        is_in_place = (
            not isinstance(first, Policy) and Path(first).resolve() == Path(save).resolve()
        )
        check_outputs(save, inputs=[*inputs, *policy_files(rest)], is_in_place=is_in_place)
    for policy in named.values():
        warn_of_differences(combine(chosen), policy.settings)
    conditions = {
        "policies": {name: policy.text for name, policy in named.items()},
        "files": [each.digest for each in problems],
        "settings": chosen,
        "time_limit": time_limit,
    }
    with (
        open_pool(jobs=jobs, cluster=cluster) as pool,
        checkpoints_beside(out, kind="branching.comparison", settings=conditions) as folder,
    ):
        comparison = run_comparison(
            line_up(named, baselines, chosen, may_try_lean=not keep_settings),
            problems,
            seeds=range(seed, seed + seeds),
            settings=chosen,
            time_limit=time_limit,
            pool=pool,
            folder=folder,
            may_drop_settings=save is not None,
        )
        if save is not None:
            save_recommendation(next(iter(named.values())), comparison, save)
        if out is not None:
            write_output(out, to_json(comparison) + "\n")
    return comparison


def line_up(
    policies: Mapping[str, Policy],
    baselines: Sequence[str],
    settings: ScipSettings,
    *,
    may_try_lean: bool,
) -> dict[str, Entrant]:
    """Return the policies, the baselines, and what tells the first policy from the settings."""
    given = combine(settings)
    entrants = {
        name: Entrant(policy, combine(settings, carried=policy.settings), "policy")
        for name, policy in policies.items()
    }
    for name in baselines:
        favored = given if name == DEFAULT_RULE else combine(settings, rule=name)
        entrants[name] = Entrant(name, favored, "baseline")
    name, first = next(iter(entrants.items()))
    extras = {}
    if first.settings != given:
        entrants[name] = dataclasses.replace(first, part="both")
        extras["settings alone"] = Entrant("", first.settings, "extra", "settings")
        extras[f"{name} alone"] = Entrant(first.rule, given, "extra", "policy")
    else:
        entrants[name] = dataclasses.replace(first, part="policy")
        lean = combine(settings, switches=LEAN)
        if may_try_lean and lean != given:
            extras["lean"] = Entrant("", lean, "extra", "settings")
            extras[f"{name} + lean"] = Entrant(first.rule, lean, "extra", "both")
    for label, extra in extras.items():
        entrants[f"{label} {len(entrants) + 1}" if label in entrants else label] = extra
    return entrants


def run_comparison(
    entrants: Mapping[str, Entrant],
    instances: Sequence[Instance],
    *,
    seeds: Sequence[int],
    settings: ScipSettings,
    time_limit: float,
    pool: Pool,
    folder: Path | None,
    may_drop_settings: bool,
) -> Comparison:
    """Do the work of `compare` on checked input."""
    names, given = list(entrants), entrants[DEFAULT_RULE].settings
    ways = {
        name: (
            each.rule,
            settings
            if each.role == "baseline" or each.settings == given
            else as_settings(each.settings),
        )
        for name, each in entrants.items()
    }
    cases = [(instance, seed) for instance in instances for seed in seeds]
    inputs = []
    for number, (instance, seed) in enumerate(cases):
        turn = number % len(names)  # no rule always runs first, on a cold cache
        requests = [
            (name, make_request(instance, *ways[name], seed=seed, time_limit=time_limit))
            for name in names[turn:] + names[:turn]
        ]
        inputs.append({"requests": requests})
    lost = {name: {"status": "crashed"} for name in names}
    jobs = pool.map(solve_in_turn, inputs, store=folder and folder / "jobs", label="comparing")
    values = [job_value(job, if_lost=lost) for job in jobs]
    results = {name: [SolveResult(**value[name]) for value in values] for name in names}
    labels = [(instance.name, seed) for instance, seed in cases]
    return judge(
        results, labels, entrants, time_limit=time_limit, may_drop_settings=may_drop_settings
    )


@stored_as("postprint.optimization.branching.comparison:solve_in_turn")
def solve_in_turn(requests: Sequence[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Run one problem's solves as one job, so that the times compared come from one machine."""
    return {name: run_request(**request) for name, request in requests}


def _name_policies(policies: Policies, *, taken: Sequence[str]) -> dict[str, Policy | PathLike]:
    given: list[tuple[str, Policy | PathLike]]
    if isinstance(policies, Mapping):
        given = list(policies.items())
    else:
        listed = policies if isinstance(policies, Iterable) else [policies]
        items = [policies] if isinstance(policies, str) else listed
        given = [("policy" if isinstance(each, Policy) else str(each), each) for each in items]
    if not given:
        raise InputError("no policy was given. Name at least one.")
    named: dict[str, Policy | PathLike] = {}
    for number, (name, policy) in enumerate(given, start=1):
        named[f"{name} {number}" if name in (*named, *taken) else name] = policy
    return named
