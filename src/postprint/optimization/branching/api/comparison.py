"""Time policies against SCIP's own rules, and give the verdict."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from postprint.core.checks import MAX_REPEATS, check_count, check_number, check_seed
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike, check_output, write_output
from postprint.core.jobs import Pool, open_pool, stored_as
from postprint.core.serialization import plain, to_json
from postprint.core.statistics import Estimate, estimate_ratio
from postprint.optimization.branching.algorithm.policy import Policy, as_policy
from postprint.optimization.branching.api.evaluation import checkpoints_beside
from postprint.optimization.branching.api.instances import Files, Instance, open_instances
from postprint.optimization.branching.api.solving import (
    DEFAULT_TIME_LIMIT,
    SolveResult,
    check_solver,
    job_value,
    make_request,
    run_request,
)
from postprint.optimization.branching.files.scip_settings import Settings, read_settings

DEFAULT_RULE = "relpscost"
BASELINES = (DEFAULT_RULE, "pscost")

Verdict = Literal["use_policy", "keep_default"]
Policies = Policy | PathLike | Iterable[Policy | PathLike] | Mapping[str, Policy | PathLike]

_LEAST_SECONDS = 1e-3  # no clock is to be trusted below this
_OBJECTIVE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Comparison:
    """Policies and SCIP's rules on the same problems. The headline is the first policy's.

    Attributes:
        verdict: `use_policy` if `interval` lies wholly below 1, and else `keep_default`.
        time_ratio: The geometric mean of its CPU time over that of `relpscost`, SCIP's default.
        interval: That ratio's 95% interval. The samples are the problems, with seeds averaged.
        node_ratio: The same for nodes, over solves that both finished. Above 1 is normal.
        wins: The problems on which it was faster.
        problems: The problems in all.
        origin: Who wrote the policy.
        rules: For each rule: `rule`, `origin`, `finished`, and its typical `seconds` and `nodes`.
        pairs: Every `policy` against every `baseline`, with `time_ratio`, `interval`,
            `node_ratio` and `wins`.
        runs: Every solve: `file`, `seed`, `rule` and the fields of a `SolveResult`.
    """

    verdict: Verdict
    time_ratio: float
    interval: tuple[float, float]
    node_ratio: float
    wins: int
    problems: int
    origin: str
    rules: list[dict[str, Any]]
    pairs: list[dict[str, Any]]
    runs: list[dict[str, Any]]


def compare(
    policies: Policies,
    instances: Files,
    *,
    baselines: Sequence[str] = BASELINES,
    seeds: int = 1,
    settings: PathLike = "default",
    time_limit: float = DEFAULT_TIME_LIMIT,
    jobs: int = 1,
    cluster: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Comparison:
    """Solve problems by each policy and each baseline, under the same settings and seeds.

    A solve that crashes, hangs or meets a limit counts as double the time limit.

    Args:
        policies: One policy (or its file, or a built-in name), several, or several by name.
        instances: Problem files, or folders of them. Use files that tuning has not seen.
        baselines: Names of SCIP's branching rules. `relpscost` is always among them.
        seeds: How many times each problem is solved by each rule.
        settings: `default`, `paper`, `lean`, or a SCIP `.set` file.
        time_limit: Seconds on the clock for each solve.
        jobs: Local worker processes. One worker runs all rules on a problem, back to back.
        cluster: A Dask scheduler's address. Its workers must see the files at the same paths.
        seed: The first of the seeds.
        out: Where to write the result as JSON. Checkpoints are kept beside it, so a rerun resumes.
    """
    check_count("seeds", seeds, most=MAX_REPEATS)
    check_seed(seed)
    check_number("time_limit", time_limit, above=0)
    others = [baselines] if isinstance(baselines, str) else baselines
    baselines = list(dict.fromkeys([DEFAULT_RULE, *others]))
    named, chosen = _name_policies(policies, taken=baselines), read_settings(settings)
    check_solver(chosen, baselines)
    problems = open_instances(instances)
    if out is not None:
        check_output(out, inputs=[settings, *(each.path for each in problems)])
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
            named,
            problems,
            baselines=baselines,
            seeds=range(seed, seed + seeds),
            settings=chosen,
            time_limit=time_limit,
            pool=pool,
            store=folder and folder / "jobs",
        )
        if out is not None:
            write_output(out, to_json(comparison) + "\n")
    return comparison


def run_comparison(
    policies: Mapping[str, Policy],
    instances: Sequence[Instance],
    *,
    baselines: Sequence[str],
    seeds: Sequence[int],
    settings: Settings,
    time_limit: float,
    pool: Pool,
    store: Path | None,
) -> Comparison:
    """Do the work of `compare` on checked input."""
    rules: dict[str, Policy | str] = {**policies, **{name: name for name in baselines}}
    names = list(rules)
    cases = [(instance, seed) for instance in instances for seed in seeds]
    inputs = []
    for number, (instance, seed) in enumerate(cases):
        turn = number % len(names)  # no rule always runs first, on a cold cache
        requests = [
            (name, make_request(instance, rules[name], settings, seed=seed, time_limit=time_limit))
            for name in names[turn:] + names[:turn]
        ]
        inputs.append({"requests": requests})
    lost = {name: {"status": "crashed"} for name in names}
    jobs = pool.map(solve_in_turn, inputs, store=store, label="comparing")
    values = [job_value(job, if_lost=lost) for job in jobs]
    results = {name: [SolveResult(**value[name]) for value in values] for name in names}
    labels = [(instance.name, seed) for instance, seed in cases]
    origins = {name: policy.origin for name, policy in policies.items()}
    return judge(results, labels, origins, time_limit=time_limit)


@stored_as("postprint.optimization.branching.comparison:solve_in_turn")
def solve_in_turn(requests: Sequence[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Run one problem's solves as one job, so that the times compared come from one machine."""
    return {name: run_request(**request) for name, request in requests}


def judge(
    results: Mapping[str, Sequence[SolveResult]],
    cases: Sequence[tuple[str, int]],
    origins: Mapping[str, str],
    *,
    time_limit: float,
) -> Comparison:
    """Turn solves into ratios and a verdict.

    Args:
        results: Each rule's solves, in the order of `cases`.
        cases: The file and the seed of each solve, file by file.
        origins: The origin of each rule that is a policy. The others are baselines.
        time_limit: The limit that the solves ran under.
    """
    problems = len({file for file, _ in cases})
    seconds = {
        name: np.reshape([_charged(result, time_limit) for result in solves], (problems, -1))
        for name, solves in results.items()
    }
    pairs: list[dict[str, Any]] = []
    for policy in origins:
        for baseline in (name for name in results if name not in origins):
            ratio = _time_ratio(seconds[policy], seconds[baseline])
            faster = np.log(seconds[policy] / seconds[baseline]).mean(axis=1) < 0
            pair = {"policy": policy, "baseline": baseline, "time_ratio": ratio.value}
            node_ratio = _node_ratio(results[policy], results[baseline])
            wins = int(faster.sum())
            pairs.append(
                {**pair, "interval": ratio.interval, "node_ratio": node_ratio, "wins": wins}
            )
    rules = [
        {
            "rule": name,
            "origin": origins.get(name, "scip"),
            "finished": sum(result.finished for result in solves),
            "seconds": _geometric_mean(seconds[name].ravel()),
            "nodes": _geometric_mean([max(s.nodes or 0, 1) for s in solves if s.finished]),
        }
        for name, solves in results.items()
    ]
    runs = [
        {"file": file, "seed": seed, "rule": name, **plain(solves[index])}
        for index, (file, seed) in enumerate(cases)
        for name, solves in results.items()
    ]
    first = next(pair for pair in pairs if pair["baseline"] == DEFAULT_RULE)
    agrees = _check_answers(results[first["policy"]], results[DEFAULT_RULE], cases)
    has_branched = any(result.branchings for result in results[first["policy"]])
    _advise(pairs, results, seconds, has_branched=has_branched)
    is_better = agrees and has_branched and first["interval"][1] < 1
    return Comparison(
        verdict="use_policy" if is_better else "keep_default",
        **{key: first[key] for key in ("time_ratio", "interval", "node_ratio", "wins")},
        problems=problems,
        origin=origins[first["policy"]],
        rules=rules,
        pairs=pairs,
        runs=runs,
    )


def _name_policies(policies: Policies, *, taken: Sequence[str]) -> dict[str, Policy]:
    given: list[tuple[str, Policy | PathLike]]
    if isinstance(policies, Mapping):
        given = list(policies.items())
    else:
        listed = policies if isinstance(policies, Iterable) else [policies]
        items = [policies] if isinstance(policies, str) else listed
        given = [("policy" if isinstance(each, Policy) else str(each), each) for each in items]
    if not given:
        raise InputError("no policy was given. Name at least one.")
    named: dict[str, Policy] = {}
    for number, (name, policy) in enumerate(given, start=1):
        named[f"{name} {number}" if name in (*named, *taken) else name] = as_policy(policy)
    return named


def _charged(result: SolveResult, time_limit: float) -> float:
    return max(result.seconds or 0, _LEAST_SECONDS) if result.finished else 2 * time_limit


def _time_ratio(ours: Any, theirs: Any) -> Estimate:
    """Seeds on one file are not independent, so they are the samples only for a lone file."""
    if len(ours) == 1:
        return estimate_ratio(ours[0], theirs[0])
    return estimate_ratio(*(np.exp(np.log(times).mean(axis=1)) for times in (ours, theirs)))


def _node_ratio(ours: Sequence[SolveResult], theirs: Sequence[SolveResult]) -> float:
    both = [(a, b) for a, b in zip(ours, theirs, strict=True) if a.finished and b.finished]
    return _geometric_mean([max(a.nodes or 0, 1) / max(b.nodes or 0, 1) for a, b in both])


def _geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(values)))) if len(values) else math.nan


def _check_answers(
    ours: Sequence[SolveResult], theirs: Sequence[SolveResult], cases: Sequence[tuple[str, int]]
) -> bool:
    """Branching cannot change the optimum, unless the problem is numerically fragile."""
    tolerance = {"rel_tol": _OBJECTIVE_TOLERANCE, "abs_tol": _OBJECTIVE_TOLERANCE}
    differing = {
        file: None
        for a, b, (file, _) in zip(ours, theirs, cases, strict=True)
        if ("infeasible" in (a.status, b.status) and (a.objective, b.objective) != (None, None))
        or (
            a.status == b.status == "optimal"
            and not math.isclose(a.objective or 0, b.objective or 0, **tolerance)
        )
    }
    if differing:
        warn(
            "answers_differ",
            f"The policy and SCIP's default reach different optima on {listing(differing)}. "
            "Check those problems' scaling before you trust either.",
        )
    return not differing


def _advise(
    pairs: Sequence[Mapping[str, Any]],
    results: Mapping[str, Sequence[SolveResult]],
    seconds: Mapping[str, Any],
    *,
    has_branched: bool,
) -> None:
    statuses = [each.status for solves in results.values() for each in solves if not each.finished]
    if statuses:
        warn(
            "unfinished_solves",
            f"{len(statuses)} solves did not finish ({listing(sorted(set(statuses)))}). Each "
            "counts as double the time limit.",
        )
    if len(seconds[DEFAULT_RULE]) == 1:
        warn("few_files", "One file says nothing of others. Give more, or at least more seeds.")
    policy = pairs[0]["policy"]
    if not has_branched:
        warn("no_branching", "The policy never had to branch, so any difference in time is noise.")
        return
    for pair in pairs:
        is_plain_rival = pair["policy"] == policy and pair["baseline"] != DEFAULT_RULE
        # Leaving the default takes the same evidence as it does for a policy.
        _, high = _time_ratio(seconds[pair["baseline"]], seconds[DEFAULT_RULE]).interval
        if is_plain_rival and pair["time_ratio"] > 1 and high < 1:
            warn(
                "baseline_faster",
                f"SCIP's own rule {pair['baseline']} was faster than both the policy and the "
                f"default. To use it, set branching/{pair['baseline']}/priority = 1000000.",
            )
