"""What branching claims, each with its bar."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from scipy.stats import gmean

from postprint.claims import (
    ClaimSet,
    Measurement,
    NotMeasured,
    Run,
    exact,
    mean,
    paired_ratio,
    worst,
)
from ..algorithm.comparison import BASELINES, DEFAULT_RULE
from ..algorithm.formula import BUILTINS
from . import experiments
from .experiments import Race, nodes, plan_of, seconds

claims = ClaimSet()

_TIME_RATIO = "geometric mean of the CPU time ratio"
_ODD_POLICIES = {
    "constant": "score = 1",
    "never finite": "score = exp(1000 + frac)",
    "least fractional": "score = -centrality",
}


def _table(by_settings: Mapping[str, Sequence[Race]]) -> list[dict[str, Any]]:
    table = []
    for settings, rows in by_settings.items():
        for rule in sorted(rows[0]):
            row = {"settings": settings, "rule": rule, "seconds": gmean(seconds(rows, rule))}
            row["nodes"] = gmean(nodes(rows, rule))
            if rule != "policy":
                ratio = paired_ratio(seconds(rows, "policy"), seconds(rows, rule))
                row |= {"time_ratio": ratio.value, "low": ratio.bounds[0], "high": ratio.bounds[1]}
            table.append(row)
    return table


def _setting(run: Run, family: str) -> str:
    chosen = plan_of(run).families[family]
    return (
        f"{experiments.policy_for(run, family)[1]} Tested on {chosen.files} unseen synthetic "
        f"problems of size {chosen.test_size}, under {' and '.join(plan_of(run).settings)} settings"
    )


def _pooled_ratio(run: Run, family: str, *, with_table: bool = True) -> Measurement:
    """A file is one sample, under however many settings it is solved."""
    by_settings = experiments.family_races(run, family)
    ours, theirs = (
        gmean([seconds(rows, rule) for rows in by_settings.values()])
        for rule in ("policy", DEFAULT_RULE)
    )
    setting = _setting(run, family) if with_table else "The same auctions and settings"
    setting += ", pooled" * (len(by_settings) > 1)
    if family != "auction" and run.preset == "full":
        setting += ". To save time, the budget is cut from 240 s and the test from 20 files"
    return paired_ratio(ours, theirs, setting=setting, details=_table(by_settings) * with_table)


def _ratio_under_each(run: Run, baseline: str) -> dict[str, Measurement]:
    return {
        settings: paired_ratio(seconds(rows, "policy"), seconds(rows, baseline))
        for settings, rows in experiments.family_races(run, "auction").items()
    }


@claims.add(
    kind="paper",
    statement="The policy is faster than SCIP's default on unseen auctions.",
    metric=f"{_TIME_RATIO}, under the less favorable settings",
    baseline=DEFAULT_RULE,
    bar="< 1",
    paper="0.53",
)
def faster_on_auctions(run: Run) -> Measurement:
    """Race under each of the settings."""
    table = _table(experiments.family_races(run, "auction"))
    cases = _ratio_under_each(run, DEFAULT_RULE)
    return worst(cases, setting=_setting(run, "auction"), details=table)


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
    return _pooled_ratio(run, "auction", with_table=False)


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
    kind="ours",
    statement="The same policy on small auctions, where the root node is much of the time.",
    metric=_TIME_RATIO,
    baseline=DEFAULT_RULE,
)
def small_auctions(run: Run) -> Measurement:
    """Show how the gain depends on the size."""
    plan, (program, _) = plan_of(run), experiments.policy_for(run, "auction")
    files, size = plan.small_files, plan.small_auctions
    job = {"family": "auction", "size": size, "settings": "default", "rules": [DEFAULT_RULE]}
    rows = experiments.races(run, files, **job, policies={"policy": program})
    setting = f"{files} unseen auctions of size {size}, under default settings"
    return paired_ratio(seconds(rows, "policy"), seconds(rows, DEFAULT_RULE), setting=setting)


@claims.add(
    kind="paper",
    statement="A policy for set cover, against SCIP's default.",
    metric=_TIME_RATIO,
    baseline=DEFAULT_RULE,
    paper="0.57",
)
def set_cover(run: Run) -> Measurement:
    """Report another family."""
    return _pooled_ratio(run, "setcover")


@claims.add(
    kind="paper",
    statement="A policy for independent set, against SCIP's default.",
    metric=_TIME_RATIO,
    baseline=DEFAULT_RULE,
    paper="0.45",
)
def independent_set(run: Run) -> Measurement:
    """Report a third family."""
    return _pooled_ratio(run, "indset")


def _node_races(run: Run, policies: Mapping[str, str]) -> tuple[list[Race], str]:
    plan = plan_of(run)
    files, size = plan.families["auction"].files, plan.small_auctions
    job = {"family": "auction", "size": size, "settings": "lean", "rules": []}
    rows = experiments.races(run, files, **job, policies=policies)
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
        "tuned": experiments.tuned_skeleton(run),
        "untuned": experiments.SKELETON,
        "general, untuned": BUILTINS["general"],
    }
    rows, tested = _node_races(run, policies)
    plan = plan_of(run)
    return paired_ratio(
        nodes(rows, "tuned"),
        nodes(rows, "untuned"),
        setting=f"{plan.calls} calls on 4 auctions of size "
        f"{plan.families['auction'].search_size}. {tested}",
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
    """Search twice. The model's search may not switch to mutation."""
    if run.llm is None:
        raise NotMeasured("Needs a capable chat model: give --llm SPEC.")
    plan = plan_of(run)
    size, seed = plan.families["auction"].search_size, experiments.search_seed(run)
    job = {"llm": run.llm, "size": size, "iterations": plan.llm_iterations, "seed": seed}
    rows, tested = _node_races(run, run.map(experiments.both_proposers, [job])[0])
    setting = f"One search each; up to {plan.llm_iterations} proposals by {run.llm}. {tested}"
    return paired_ratio(nodes(rows, "llm"), nodes(rows, "mutation"), setting=setting)


@claims.add(
    kind="ours",
    statement="Every policy reaches SCIP's own optimum, even a senseless one.",
    metric="largest relative difference in the objective",
    baseline=DEFAULT_RULE,
    bar="<= 1e-6",
)
def same_optimum(run: Run) -> Measurement:
    """Check every race above, and three policies that no search would keep."""
    plan = plan_of(run)
    size = plan.families["auction"].search_size
    job = {"family": "auction", "size": size, "settings": "lean", "rules": [DEFAULT_RULE]}
    rows = experiments.races(run, plan.odd_files, **job, policies=_ODD_POLICIES)
    for family in plan.families:
        rows += [row for each in experiments.family_races(run, family).values() for row in each]
    errors = [
        abs(_optimum(row, name) / _optimum(row, DEFAULT_RULE) - 1)
        for row in rows
        for name in row
        if name not in BASELINES
    ]
    largest = math.nan if any(map(math.isnan, errors)) else max(errors)
    setting = f"{len(errors)} solves: the tests above, and the scores {', '.join(_ODD_POLICIES)}"
    return exact(largest, n=len(errors), setting=setting)


def _optimum(row: Race, name: str) -> float:
    objective = row[name].objective
    return objective if row[name].status == "optimal" and objective else math.nan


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
        for settings, rows in experiments.family_races(run, family).items():
            cases[f"{family}, {settings}"] = mean([_share(row) for row in rows])
    return worst(cases)


def _large_covers(run: Run) -> list[dict[str, float]]:
    from .backends import time_backends  # needs the extra

    plan = plan_of(run)
    seeds = run.seeds(quick=plan.large_covers, full=plan.large_covers)
    jobs = [{"size": plan.large_cover, "nodes": plan.nodes, "seed": seed} for seed in seeds]
    return [row for row in run.map(time_backends, jobs, timed=True) if row["calls"]]


def _share(row: Race) -> float:
    solve = row["policy"]
    return (solve.rule_seconds or 0) / solve.seconds if solve.seconds else math.nan


claims.not_measured(
    "matches_gpu_policies",
    kind="paper",
    statement="It is competitive with neural branching policies that run on a GPU.",
    reason="Needs a GPU, and those policies trained. They are not reproduced.",
)
