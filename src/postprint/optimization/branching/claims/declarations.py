"""What branching claims, each with its bar."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from scipy.stats import gmean

from postprint.claims import (
    ClaimSet,
    Measurement,
    Run,
    exact,
    mean,
    paired_ratio,
    proportion,
    worst,
)
from ..algorithm.comparison import DEFAULT_RULE
from ..algorithm.evaluation import SolveResult
from ..algorithm.formula import BUILTINS
from ..display.text import describe_part
from . import experiments, plans
from .plans import Race, nodes, plan_of, seconds

claims = ClaimSet()

_TIME_RATIO = "geometric mean of the CPU time ratio"
_ODD_POLICIES = {
    "constant": "score = 1",
    "never finite": "score = exp(1000 + frac)",
    "least fractional": "score = -centrality",
}


def _verdict_ratio(run: Run, family: str) -> Measurement:
    """Return the held-out time of what `discover` recommends. For the default itself, that is 1."""
    found, rows = plans.discovery(run, family), plans.family_races(run, family)["default"]
    test = found["tests"]["default"]
    winner = test["winner"] if test["winner"] in rows[0] else "alone"
    return paired_ratio(
        seconds(rows, winner),
        seconds(rows, DEFAULT_RULE),
        setting=f"{_search(run, family)}. Verdict: {test['verdict']}",
        details=_parts(test),
    )


def _search(run: Run, family: str) -> str:
    found, chosen = plans.discovery(run, family), plan_of(run).families[family]
    return (
        f"One `discover` by mutation with a budget of {chosen.budget:g} s, on synthetic problems "
        f"of size {chosen.size}, {found['tests']['default']['problems']} of them held out. "
        f"Settings: {', '.join(found['switches']) or 'the default'}. Proposals: "
        f"{found['proposals']}. Policy: {experiments.as_one_line(found['program'])}"
    )


def _parts(test: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {"part": describe_part(each), "time_ratio": each["time_ratio"]}
        | dict(zip(("low", "high"), each["interval"], strict=True))
        for each in test["parts"]
    ]


def _pooled_ratio(run: Run, family: str, *, is_described: bool = False) -> Measurement:
    """Return the time of the policy alone. A file is one sample, though it is solved twice."""
    by_settings, tests = plans.family_races(run, family), plans.discovery(run, family)["tests"]
    ours, theirs = (
        gmean([seconds(rows, rule) for rows in by_settings.values()])
        for rule in ("alone", DEFAULT_RULE)
    )
    pooled = "The policy alone under default and paper settings, pooled"
    if is_described:
        return paired_ratio(ours, theirs, setting=f"The same auctions. {pooled}")
    table = [{"under": name, **row} for name, test in tests.items() for row in _parts(test)]
    return paired_ratio(ours, theirs, setting=f"{_search(run, family)}. {pooled}", details=table)


def _ratio_under_each(run: Run, baseline: str) -> dict[str, Measurement]:
    return {
        settings: paired_ratio(seconds(rows, "alone"), seconds(rows, baseline))
        for settings, rows in plans.family_races(run, "auction").items()
    }


@claims.add(
    kind="ours",
    statement="What `discover` recommends is far faster than SCIP's default on multi-knapsacks.",
    metric=_TIME_RATIO,
    baseline="SCIP's default",
    bar="<= 0.35",
)
def fast_on_knapsacks(run: Run) -> Measurement:
    """Take `discover`'s own test."""
    return _verdict_ratio(run, "knapsack")


@claims.add(
    kind="ours",
    statement="It is faster on generalized assignment.",
    metric=_TIME_RATIO,
    baseline="SCIP's default",
    bar="<= 0.75",
)
def fast_on_assignment(run: Run) -> Measurement:
    """Take `discover`'s own test."""
    return _verdict_ratio(run, "assignment")


@claims.add(
    kind="ours",
    statement="It is far faster on auctions.",
    metric=_TIME_RATIO,
    baseline="SCIP's default",
    bar="<= 0.45",
)
def fast_on_auctions(run: Run) -> Measurement:
    """Take `discover`'s own test."""
    return _verdict_ratio(run, "auction")


@claims.add(
    kind="ours",
    statement="Where nothing helps, the verdict is keep_default.",
    metric="share of runs of `discover`",
    bar=">= 0.9",
)
def keeps_default(run: Run) -> Measurement:
    """Give it files on which any difference in time is noise."""
    count, verdicts = plan_of(run).idle_runs, {}
    for kind in ("linear programs", "knapsacks"):
        seeds = run.seeds(quick=count, full=count, purpose=kind)
        jobs = [{"kind": kind, "seed": seed} for seed in seeds]
        verdicts[kind] = run.map(experiments.verdict_where_nothing_helps, jobs, timed=True)
    kept = {kind: found.count("keep_default") for kind, found in verdicts.items()}
    return proportion(
        sum(kept.values()),
        2 * count,
        setting="Runs on 16 new files each: linear programs, on which all settings are raced, and "
        "single knapsacks under fixed settings, on which all rules branch alike",
        details=[{"files": kind, "runs": count, "keep_default": n} for kind, n in kept.items()],
    )


@claims.add(
    kind="paper",
    statement="The policy alone is faster than SCIP's default on unseen auctions.",
    metric=f"{_TIME_RATIO}, under the less favorable settings",
    baseline=DEFAULT_RULE,
    bar="< 1",
    paper="0.53",
)
def faster_on_auctions(run: Run) -> Measurement:
    """Race under default settings and under the paper's."""
    return worst(_ratio_under_each(run, DEFAULT_RULE), setting="The auctions above")


@claims.add(
    kind="ours",
    statement="It takes at most half the default's time there.",
    metric=_TIME_RATIO,
    baseline=DEFAULT_RULE,
    bar="<= 0.5",
    paper="0.53",
)
def half_the_time(run: Run) -> Measurement:
    """Hold the same races against a stricter bar."""
    return _pooled_ratio(run, "auction", is_described=True)


@claims.add(
    kind="ours",
    statement="It is faster than pscost, the cheap rule that SCIP already has.",
    metric=f"{_TIME_RATIO}, under the less favorable settings",
    baseline="pscost",
    bar="< 1",
)
def faster_than_pscost(run: Run) -> Measurement:
    """Use the same races again."""
    return worst(_ratio_under_each(run, "pscost"), setting="The same auctions")


@claims.add(
    kind="paper",
    statement="The policy alone is faster than SCIP's default on set cover.",
    metric=_TIME_RATIO,
    baseline=DEFAULT_RULE,
    bar="< 1",
    paper="0.57",
)
def set_cover(run: Run) -> Measurement:
    """Search on another of the paper's families."""
    return _pooled_ratio(run, "setcover")


@claims.add(
    kind="paper",
    statement="The policy alone is faster than SCIP's default on independent set.",
    metric=_TIME_RATIO,
    baseline=DEFAULT_RULE,
    bar="< 1",
    paper="0.45",
)
def independent_set(run: Run) -> Measurement:
    """Search on a third."""
    return _pooled_ratio(run, "indset")


@claims.add(
    kind="paper",
    statement="The policy alone is faster than SCIP's default on facility location.",
    metric=_TIME_RATIO,
    baseline=DEFAULT_RULE,
    bar="< 1",
)
def facility_location(run: Run) -> Measurement:
    """Search on a fourth."""
    return _pooled_ratio(run, "facility")


def _node_races(
    run: Run, size: Sequence[int], policies: Mapping[str, str]
) -> tuple[list[Race], str]:
    files, job = plan_of(run).node_files, {"family": "auction", "size": size, "settings": "lean"}
    rows = plans.races(run, files, **job, rules=[], policies=policies)
    return rows, f"Tested on {files} unseen auctions of size {size}, under lean"


@claims.add(
    kind="paper",
    statement="Tuning a skeleton's parameters shrinks the search tree.",
    metric="geometric mean of the test nodes' ratio",
    baseline="the same skeleton, with its extra terms at weight 0",
    bar="<= 0.6",
)
def tuning_helps(run: Run) -> Measurement:
    """Tune six weights. The untuned `general`, which has four of the terms, stands beside it."""
    policies = {
        "tuned": plans.tuned_skeleton(run),
        "untuned": experiments.SKELETON,
        "general, untuned": BUILTINS["general"],
    }
    plan = plan_of(run)
    rows, tested = _node_races(run, plan.node_size, policies)
    return paired_ratio(
        nodes(rows, "tuned"),
        nodes(rows, "untuned"),
        setting=f"{plan.calls} calls on 4 auctions of size {plan.tuning_size}. {tested}",
        details=[{"policy": name, "nodes": gmean(nodes(rows, name))} for name in policies],
    )


@claims.add(
    kind="paper",
    statement="A language model proposes better programs than mutation does.",
    metric="geometric mean of the test nodes' ratio",
    baseline="mutation, after as many solves",
    bar="< 1",
)
def llm_helps(run: Run) -> Measurement:
    """A search is one sample, since its luck matters more than that of the test files."""
    plan, table = plan_of(run), []
    for search in plans.model_searches(run):
        rows, tested = _node_races(run, plan.llm_size, search["programs"])
        table.append(
            {f"{name}_nodes": gmean(nodes(rows, name)) for name in ("llm", "mutation")}
            | {f"{name}_solves": search["solves"][name] for name in ("llm", "mutation")}
            | {"llm_program": experiments.as_one_line(search["programs"]["llm"])}
        )
    return paired_ratio(
        [row["llm_nodes"] for row in table],
        [row["mutation_nodes"] for row in table],
        setting=f"Each search has {plan.llm_iterations} proposals by {run.llm}, with "
        f"{plan.llm_calls} calls of tuning, and is one sample. {tested}",
        details=table,
    )


@claims.add(
    kind="ours",
    statement="The language model's proposals are valid programs.",
    metric="share of proposals",
    bar=">= 0.9",
)
def proposals_are_valid(run: Run) -> Measurement:
    """Count over the same searches. A duplicate is valid, and the table shows how many were."""
    outcomes = Counter(each for search in plans.model_searches(run) for each in search["outcomes"])
    return proportion(
        outcomes.total() - outcomes["invalid"],
        outcomes.total(),
        setting="The same searches",
        details=[{"outcome": name, "proposals": count} for name, count in outcomes.items()],
    )


@claims.add(
    kind="ours",
    statement="Every policy and all raced settings reach SCIP's own optimum.",
    metric="largest relative difference in the objective",
    baseline=DEFAULT_RULE,
    bar="<= 1e-6",
)
def same_optimum(run: Run) -> Measurement:
    """Check every race above, and three policies that no search would keep."""
    plan = plan_of(run)
    size = plan.llm_size
    job = {"family": "auction", "size": size, "settings": "lean", "rules": [DEFAULT_RULE]}
    rows = plans.races(run, plan.odd_files, **job, policies=_ODD_POLICIES)
    for family in plan.families:
        rows += [row for each in plans.family_races(run, family).values() for row in each]
    errors = [
        _error(row[name], row[DEFAULT_RULE]) for row in rows for name in {*row} - {DEFAULT_RULE}
    ]
    largest = math.nan if any(map(math.isnan, errors)) else max(errors)
    setting = f"{len(errors)} solves: the tests above, and the scores {', '.join(_ODD_POLICIES)}"
    return exact(largest, n=len(errors), setting=setting)


def _error(ours: SolveResult, theirs: SolveResult) -> float:
    """Return the relative difference of two optima, which is unknown for an unfinished solve."""
    if not (ours.finished and theirs.finished):
        return math.nan
    if ours.objective is None or theirs.objective is None:
        return float(ours.status != theirs.status)
    return abs(ours.objective - theirs.objective) / (abs(theirs.objective) or 1)


@claims.add(
    kind="speed",
    statement="The native backend reads features faster than a loop over PySCIPOpt's rows.",
    metric="CPU time a call, the loop's over native",
    baseline="the python backend",
    bar=">= 4",
)
def native_is_faster(run: Run) -> Measurement:
    """Read the 11 features that both have, at the same nodes."""
    plan, rows = plan_of(run), _large_covers(run)
    return paired_ratio(
        [row["python_ms"] for row in rows],
        [row["native_ms"] for row in rows],
        setting=f"11 features at the first {plan.nodes} nodes of set covers of size "
        f"{plan.large_cover}",
        details=rows,
    )


@claims.add(
    kind="speed",
    statement="The rule takes a small share of the solve time.",
    metric="CPU time in the rule over the whole solve's, in the worst case",
    bar="< 0.15",
)
def rule_is_cheap(run: Run) -> Measurement:
    """Use large set covers under lean, which leaves SCIP least else to do, and the races above."""
    plan = plan_of(run)
    large = f"setcover {plan.large_cover}, lean, {plan.nodes} nodes after the root"
    cases = {large: mean([row["rule_share"] for row in _large_covers(run)])}
    for family in plan.families:
        for settings, rows in plans.family_races(run, family).items():
            cases[f"{family}, {settings}"] = mean([_share(row) for row in rows])
    return worst(cases)


def _large_covers(run: Run) -> list[dict[str, float]]:
    from .backends import time_backends  # needs the extra

    plan = plan_of(run)
    seeds = run.seeds(quick=plan.large_covers, full=plan.large_covers)
    jobs = [{"size": plan.large_cover, "nodes": plan.nodes, "seed": seed} for seed in seeds]
    return [row for row in run.map(time_backends, jobs, timed=True) if row["calls"]]


def _share(row: Race) -> float:
    solve = row["alone"]
    return (solve.rule_seconds or 0) / solve.seconds if solve.seconds else math.nan


claims.not_measured(
    "matches_gpu_policies",
    kind="paper",
    statement="It is competitive with neural branching policies that run on a GPU.",
    reason="Needs a GPU, and those policies trained. They are not reproduced.",
)
