"""From the solves of policies and of SCIP's own rules to time ratios and a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from postprint.core.errors import listing, warn
from postprint.core.serialization import plain
from postprint.core.statistics import Estimate, estimate_ratio
from .evaluation import SolveResult

DEFAULT_RULE = "relpscost"
BASELINES = (DEFAULT_RULE, "pscost")

Verdict = Literal["use_policy", "keep_default"]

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


def judge(
    results: Mapping[str, Sequence[SolveResult]],
    cases: Sequence[tuple[str, int]],
    origins: Mapping[str, str],
    *,
    time_limit: float,
) -> Comparison:
    """Turn solves into ratios and a verdict.

    The time ratio is exp(mean over problems of log(the policy's seconds / the baseline's)).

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
