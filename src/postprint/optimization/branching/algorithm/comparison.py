"""From the solves of policies, settings and SCIP's own rules to time ratios and a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from postprint.core.errors import listing, warn
from postprint.core.serialization import plain
from postprint.core.statistics import Estimate, estimate_ratio
from ..options import Parameters, Verdict
from .evaluation import SolveResult
from .formula import Formula

DEFAULT_RULE = "relpscost"
BASELINES = (DEFAULT_RULE, "pscost")
LEAST_GAIN = 0.95  # as a time ratio: a change that saves under 5% is not worth making

Part = Literal["policy", "settings", "both"]

_LEAST_SECONDS = 1e-3  # no clock is to be trusted below this
_OBJECTIVE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Entrant:
    """One way to solve the problems.

    Attributes:
        rule: A policy, the name of one of SCIP's rules, or `""` for the settings' own favorite.
        settings: The parameters that differ from SCIP's defaults.
        role: A `policy` that was given, a `baseline`, or an `extra` that shows a part's worth.
        part: Which of the first policy and the other settings it uses, if any.
    """

    rule: Formula | str
    settings: Parameters
    role: Literal["policy", "baseline", "extra"]
    part: Part | None = None


@dataclass(frozen=True)
class Comparison:
    """Policies, settings and SCIP's rules on the same problems. The headline is the first policy's.

    Attributes:
        verdict: `use_policy` (with the settings that it carries), `use_settings` (without the
            policy) or `keep_default`.
        winner: The name in `rules` of what the verdict recommends.
        settings: The winner's parameters that differ from SCIP's defaults, for `Model.setParams`.
        time_ratio: The geometric mean of the policy's CPU time, with the settings that it carries,
            over that of `relpscost`, SCIP's default.
        interval: That ratio's 95% interval. The samples are the problems, with seeds averaged.
        node_ratio: The same for nodes, over solves that both finished. Above 1 is normal.
        wins: The problems on which it was faster.
        problems: The problems in all.
        origin: Who wrote the policy.
        parts: What each `part` (`settings`, `policy`, `both`) is worth: its `rule`, and its
            `time_ratio`, `interval`, `node_ratio` and `wins` against the default.
        rules: For each rule: `rule`, `origin`, `finished`, and its typical `seconds` and `nodes`.
        pairs: Every `policy` against every `baseline`, with the same four figures.
        runs: Every solve: `file`, `seed`, `rule` and the fields of a `SolveResult`.
    """

    verdict: Verdict
    winner: str
    settings: Parameters
    time_ratio: float
    interval: tuple[float, float]
    node_ratio: float
    wins: int
    problems: int
    origin: str
    parts: list[dict[str, Any]]
    rules: list[dict[str, Any]]
    pairs: list[dict[str, Any]]
    runs: list[dict[str, Any]]


def judge(
    results: Mapping[str, Sequence[SolveResult]],
    cases: Sequence[tuple[str, int]],
    entrants: Mapping[str, Entrant],
    *,
    time_limit: float,
    may_drop_settings: bool = False,
) -> Comparison:
    """Turn solves into ratios and a verdict.

    The time ratio is exp(mean over problems of log(an entrant's seconds / the baseline's)).

    Args:
        results: Each entrant's solves, in the order of `cases`.
        cases: The file and the seed of each solve, file by file.
        entrants: What was run, by name.
        time_limit: The limit that the solves ran under.
        may_drop_settings: If nothing else wins, the first policy may win without its settings.
            That is right only where the winner is then saved.
    """
    problems = len({file for file, _ in cases})
    seconds = {
        name: np.reshape([charged(result, time_limit) for result in solves], (problems, -1))
        for name, solves in results.items()
    }

    def figures(name: str, baseline: str = DEFAULT_RULE) -> dict[str, Any]:
        pairs = zip(results[name], results[baseline], strict=True)
        times = np.transpose([_paired(*pair, time_limit) for pair in pairs])
        ours, theirs = times.reshape(2, problems, -1)
        ratio = _time_ratio(ours, theirs)
        return {
            "time_ratio": ratio.value,
            "interval": ratio.interval,
            "node_ratio": _node_ratio(results[name], results[baseline]),
            "wins": int((np.log(ours / theirs).mean(axis=1) < 0).sum()),
        }

    policies, baselines = (
        [name for name, each in entrants.items() if each.role == role]
        for role in ("policy", "baseline")
    )
    origins = {
        name: each.rule.origin if isinstance(each.rule, Formula) else "scip"
        for name, each in entrants.items()
    }
    own_rules = [name for name in entrants if origins[name] == "scip" and name != DEFAULT_RULE]

    def proven(names: Sequence[str]) -> dict[str, float]:
        """Several entrants take the test, so it asks for `LEAST_GAIN`, and not merely for 1."""
        return {
            name: figures(name)["time_ratio"]
            for name in names
            if _check_answers(name, results[name], results[DEFAULT_RULE], cases)
            and figures(name)["interval"][1] < LEAST_GAIN
        }

    verdict, winner = _decide(policies[0], proven([*own_rules, policies[0]]), results)
    alone = next((name for name, each in entrants.items() if each.part == "policy"), policies[0])
    if may_drop_settings and verdict == "keep_default" and alone != policies[0]:
        verdict, winner = _decide(alone, proven([alone]), results)
    _advise(results, problems, policy=None if verdict == "use_settings" else policies[0])
    return Comparison(
        verdict=verdict,
        winner=winner,
        settings=entrants[winner].settings,
        **figures(winner if verdict == "use_policy" else policies[0]),
        problems=problems,
        origin=origins[policies[0]],
        parts=[
            {"part": part, "rule": name, **figures(name)}
            for part in ("settings", "policy", "both")
            for name, each in entrants.items()
            if each.part == part
        ],
        rules=[
            {
                "rule": name,
                "origin": origins[name],
                "finished": sum(result.finished for result in solves),
                "seconds": _geometric_mean(seconds[name].ravel()),
                "nodes": _geometric_mean([max(s.nodes or 0, 1) for s in solves if s.finished]),
            }
            for name, solves in results.items()
        ],
        pairs=[
            {"policy": policy, "baseline": baseline, **figures(policy, baseline)}
            for policy in policies
            for baseline in baselines
        ],
        runs=[
            {"file": file, "seed": seed, "rule": name, **plain(solves[index])}
            for index, (file, seed) in enumerate(cases)
            for name, solves in results.items()
        ],
    )


def _decide(
    policy: str, proven: Mapping[str, float], results: Mapping[str, Sequence[SolveResult]]
) -> tuple[Verdict, str]:
    """Of those that passed the interval test, plain SCIP wins unless the policy adds to it."""
    rival = min(set(proven) - {policy}, key=proven.__getitem__, default=DEFAULT_RULE)
    has_branched = any(result.branchings for result in results[policy])
    if has_branched and proven.get(policy, math.inf) < LEAST_GAIN * proven.get(rival, 1):
        return "use_policy", policy
    return "keep_default" if rival == DEFAULT_RULE else "use_settings", rival


def charged(result: SolveResult, time_limit: float) -> float:
    """Return a solve's CPU seconds, or double its limit if it did not finish."""
    return max(result.seconds or 0, _LEAST_SECONDS) if result.finished else 2 * time_limit


def _paired(ours: SolveResult, theirs: SolveResult, time_limit: float) -> tuple[float, float]:
    """A baseline that met a limit may have been about to finish, so only its time so far counts."""
    if ours.finished and not theirs.finished and theirs.seconds is not None:
        return charged(ours, time_limit), max(theirs.seconds, _LEAST_SECONDS)
    return charged(ours, time_limit), charged(theirs, time_limit)


def answers_differ(a: SolveResult, b: SolveResult) -> bool:
    """Return whether two solves of one problem contradict each other."""
    statuses = {a.status, b.status}
    if statuses & {"unbounded", "inforunbd"} and statuses & {"optimal", "gaplimit"}:
        return True
    if statuses == {"unbounded", "infeasible"}:
        return True
    if "infeasible" in statuses:
        return (a.objective, b.objective) != (None, None)
    tolerance = {"rel_tol": _OBJECTIVE_TOLERANCE, "abs_tol": _OBJECTIVE_TOLERANCE}
    return a.status == b.status == "optimal" and not math.isclose(
        a.objective or 0, b.objective or 0, **tolerance
    )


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
    name: str,
    ours: Sequence[SolveResult],
    theirs: Sequence[SolveResult],
    cases: Sequence[tuple[str, int]],
) -> bool:
    """Neither rule nor switch can change the optimum, unless the problem is numerically fragile."""
    differing = {
        file: None
        for a, b, (file, _) in zip(ours, theirs, cases, strict=True)
        if answers_differ(a, b)
    }
    if differing:
        warn(
            "answers_differ",
            f'"{name}" and SCIP\'s default reach different optima on {listing(differing)}. '
            "Check those problems' scaling before you trust either.",
        )
    unanswered = {
        file: None
        for a, b, (file, _) in zip(ours, theirs, cases, strict=True)
        if file not in differing and not a.finished and not b.finished
        if a.objective is None and b.objective is not None
    }
    if unanswered:
        warn(
            "no_solution",
            f'At the limit, "{name}" has no solution where SCIP\'s default has one, so it cannot '
            f"win: {listing(unanswered)}.",
        )
    return not (differing or unanswered)


def _advise(
    results: Mapping[str, Sequence[SolveResult]], problems: int, *, policy: str | None
) -> None:
    statuses = [each.status for solves in results.values() for each in solves if not each.finished]
    if statuses:
        warn(
            "unfinished_solves",
            f"{len(statuses)} solves did not finish ({listing(sorted(set(statuses)))}). Each "
            "counts as double the time limit, but a baseline that was beaten as the time it ran.",
        )
    if problems == 1:
        warn("few_files", "One file says nothing of others. Give more, or at least more seeds.")
    if policy and not any(result.branchings for result in results[policy]):
        warn("no_branching", "The policy never had to branch, so it cannot have saved any time.")
