"""Claims about the default answer: what it earns when it is acted on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from postprint import datasets
from postprint.claims import (
    Measurement,
    NotMeasured,
    Run,
    bootstrap,
    exact,
    mean,
    proportion,
    quantile,
    worst,
)
from ...algorithm.minimize.region import Region
from ...api.estimator import FlowNetRegressor
from ..baselines.surrogates import rival_plans
from ..experiments.cases import CONFIGURATIONS, SIMULATIONS, Case, draw_case
from ..experiments.comparison import Rows, column
from ..experiments.rough import ROUGH, draw_rough
from .search import claims as claims

_TABLES = "Eight tables of measured software configurations; 10 samples of 100 rows from each."
_ALL = "The configuration tables, and 20 logs each of the newsvendor, the queues and the shops."


def answer_trial(name: str, seed: int) -> dict[str, Any]:
    """Draw a case, and score it."""
    case = (draw_rough if name in ROUGH else draw_case)(name, seed)
    return {"case": name, **score_answer(case, seed)}


def score_answer(case: Case, seed: int) -> dict[str, Any]:
    """Return the regret, in percent, of the default answer and of its rivals."""
    model = FlowNetRegressor(random_state=seed).fit(case.x, case.observed)
    optimum, surrogate = model.minimize(), model._surrogate
    if not (optimum.x and optimum.best_observed and optimum.interval and optimum.model_optimum):
        raise NotMeasured(f"minimize gave no plan: {optimum.status}.")
    answers = (optimum.best_observed["x"], optimum.model_optimum["x"], optimum.x, *optimum.trials)
    row, unchecked, *ours = np.array([list(plan.values()) for plan in answers], dtype=np.float64)
    region = replace(Region.parse(surrogate.columns), constraints=surrogate.relations)
    plans = {
        "flownet": np.array(ours),
        "flownet's model, unchecked": unchecked[None],
        "best row": row[None],
        **rival_plans(case.x, case.observed, region, seed),
    }
    regret = {who: 100 * (case.cost(x) / case.least - 1) for who, x in plans.items()}
    true = float(case.cost(ours[0][None])[0])
    # A configuration's true cost is defined as its row's, so a range around that cannot miss.
    is_known = np.any((case.x == ours[0]).all(axis=1) & np.isclose(case.observed, true))
    return {
        "plan": {who: found[0] for who, found in regret.items()},
        "trials": {who: min(*found, *regret["best row"]) for who, found in regret.items()},
        "verdict": optimum.verdict,
        "structure": model.structure_,
        "covered": None if is_known else optimum.interval[0] <= true <= optimum.interval[1],
        "error": 100 * abs((optimum.predicted or 0.0) / true - 1),
    }


def _answers(run: Run, names: Sequence[str]) -> Rows:
    if set(names) & set(CONFIGURATIONS):
        run.require_full()
        datasets.locate("software_configurations")
    samples = dict.fromkeys(CONFIGURATIONS, 10) | dict.fromkeys(ROUGH, 5)
    jobs = [
        {"name": name, "seed": seed}
        for name in names
        for seed in run.seeds(quick=3, full=samples.get(name, 20))
    ]
    return run.map(answer_trial, jobs)


def _regrets(rows: Rows, stage: str, who: str = "flownet") -> list[float]:
    return [row[stage][who] for row in rows]


def _summary(rows: Rows, stage: str) -> list[dict[str, Any]]:
    """Return the regrets of each contender that has a plan, or trials, of its own."""
    skipped = "unchecked" if stage == "trials" else "expected improvement"
    return [
        {
            "regret in % of": who,
            "median": np.median(found := _regrets(rows, stage, who)),
            "mean": np.mean(found),
            "worst": np.max(found),
        }
        for who in rows[0][stage]
        if skipped not in who
    ]


def _median_lead(rows: Rows, stage: str, rival: str, seed: int, **described: Any) -> Measurement:
    ours, theirs = _regrets(rows, stage), _regrets(rows, stage, rival)
    return bootstrap(
        lambda one, other: np.median(one) - np.median(other), ours, theirs, seed=seed, **described
    )


@claims.add(
    kind="ours",
    statement="On real tables that are far from convex, the plan is as good as the best row.",
    metric="median regret less the best row's, in points",
    baseline="the table's best row",
    bar="<= 1",
)
def plan_matches_best_row(run: Run) -> Measurement:
    """Look each plan up in the whole table."""
    rows = _answers(run, list(CONFIGURATIONS))
    details = _summary(rows, "plan")
    return _median_lead(rows, "plan", "best row", run.seed, setting=_TABLES, details=details)


@claims.add(
    kind="ours",
    statement="There it is never far worse than the best row.",
    metric="largest regret above the best row's, in points",
    baseline="the table's best row",
    bar="<= 25",
)
def plan_is_never_far_worse(run: Run) -> Measurement:
    """Take the worst sample."""
    rows = _answers(run, list(CONFIGURATIONS))
    excess = np.subtract(_regrets(rows, "plan"), _regrets(rows, "plan", "best row"))
    return exact(excess.max(), n=len(rows), setting=_TABLES)


@claims.add(
    kind="ours",
    statement="Five trials bring it near the best configuration.",
    metric="median regret of the best plan measured, in percent",
    bar="<= 3",
)
def trials_close_the_gap(run: Run) -> Measurement:
    """Measure the trials, and keep the best of them and the rows."""
    rows = _answers(run, list(CONFIGURATIONS))
    return quantile(
        _regrets(rows, "trials"), 0.5, setting=_TABLES, details=_summary(rows, "trials")
    )


@claims.add(
    kind="ours",
    statement="No rival does better with five trials of its own.",
    metric="median regret less the best rival's, in points",
    baseline="a quadratic, boosted trees, a Gaussian process",
    bar="<= 0",
)
def trials_match_rivals(run: Run) -> Measurement:
    """Compare with each rival on the same rows."""
    rows = _answers(run, list(CONFIGURATIONS))
    rivals = [who for who in rows[0]["trials"] if not who.startswith(("flownet", "best row"))]
    cases = {who: _median_lead(rows, "trials", who, run.seed) for who in rivals}
    setting = f"{_TABLES} Rivals get ranks, logarithms, the table's equations and our search."
    return worst(cases, setting=setting)


@claims.add(
    kind="ours",
    statement='The verdict "adopt" is seldom wrong.',
    metric="share of adopted plans that truly cost more than the best row",
    bar="<= 0.1",
)
def adopt_is_seldom_wrong(run: Run) -> Measurement:
    """Count over all cases."""
    groups = {"configurations": _answers(run, list(CONFIGURATIONS))}
    groups |= {name: _answers(run, [name]) for name in SIMULATIONS}
    details: list[dict[str, Any]] = []
    for name, rows in groups.items():
        adopted = [row["plan"] for row in rows if row["verdict"] == "adopt"]
        counts = {v: column(rows, "verdict").count(v) for v in ("keep_best_row", "try_first")}
        wrong = sum(plan["flownet"] > plan["best row"] for plan in adopted)
        details.append({"case": name, **counts, "adopt": len(adopted), "wrongly": wrong})
    wrongly, adopt = (sum(column(details, key)) for key in ("wrongly", "adopt"))
    return proportion(wrongly, adopt, setting=_ALL, details=details)


def _declare_coverage(id: str, statement: str, bar: str) -> None:
    @claims.add(
        id=id, kind="ours", statement=statement, metric="share of true costs inside it", bar=bar
    )
    def measure(run: Run) -> Measurement:
        rows = _answers(run, [*CONFIGURATIONS, *SIMULATIONS])
        covered = [row["covered"] for row in rows if row["covered"] is not None]
        setting = f"{_ALL} A plan whose exact cost is in the table is not counted."
        return proportion(sum(covered), len(covered), setting=setting)


_declare_coverage("interval_is_wide_enough", "The 80% range is not too narrow.", ">= 0.7")
_declare_coverage("interval_is_narrow_enough", "Nor is it too wide.", "<= 0.9")


def _declare_regret(id: str, name: str, statement: str, bar: str, setting: str) -> None:
    @claims.add(
        id=id,
        kind="ours",
        statement=statement,
        metric="mean regret of the plan, in percent",
        baseline="the best row, a quadratic, boosted trees, a Gaussian process",
        bar=bar,
    )
    def measure(run: Run) -> Measurement:
        if name != "newsvendor":
            run.require_full()
        rows = _answers(run, [name])
        return mean(_regrets(rows, "plan"), setting=setting, details=_summary(rows, "plan"))


_NEWSVENDOR = "2,000 days; a unit short costs nine times one left over."
_declare_regret(
    "staffs_queues",
    "queues",
    "On a smooth convex cost it all but finds the optimum.",
    "<= 1",
    "Six M/M/c queues; 300 exact rows.",
)
_declare_regret(
    "orders_for_the_mean",
    "newsvendor",
    "From a log of single days, it orders for the mean cost.",
    "<= 8",
    _NEWSVENDOR,
)


@claims.add(
    kind="ours",
    statement="And it predicts that cost.",
    metric="mean error of the prediction, in percent",
    bar="<= 15",
)
def predicts_the_mean(run: Run) -> Measurement:
    """Compare with the exact mean cost of the order."""
    return mean(column(_answers(run, ["newsvendor"]), "error"), setting=_NEWSVENDOR)


_ROUGH = "Six columns from 0 to 40, and 300 exact rows."
_declare_regret(
    "finds_price_breaks",
    "price_break",
    "It finds the plan under a price break at 20 units.",
    "<= 5",
    f"{_ROUGH} Orders for random demand; from 20 units, all are 30% cheaper.",
)
_declare_regret(
    "finds_whole_pallets",
    "pallets",
    "It finds the plan when whole pallets are paid for.",
    "<= 5",
    f"{_ROUGH} The same orders, in pallets of 5 to 8.",
)
_declare_regret(
    "finds_the_lower_dip",
    "dips",
    "It finds the lower of two dips.",
    "<= 5",
    f"{_ROUGH} Two tilted quadratic bowls, 15% apart in depth.",
)
_declare_regret(
    "finds_the_lower_cone",
    "cones",
    "It does so when the dips are not quadratic.",
    "<= 5",
    f"{_ROUGH} Two weighted sums of absolute values, 15% apart in depth.",
)


@claims.add(
    kind="ours",
    statement="A convex cost keeps a convex model.",
    metric="share of convex tables that get tables or dips",
    bar="<= 0.1",
)
def convex_costs_stay_convex(run: Run) -> Measurement:
    """Count over the simulations, whose regrets other claims hold."""
    kept = column(
        _answers(run, run.pick(quick=["newsvendor"], full=list(SIMULATIONS))), "structure"
    )
    setting = run.pick(quick="The newsvendor.", full="The newsvendor, the queues and the shops.")
    return proportion(kept.count("tables") + kept.count("dips"), len(kept), setting=setting)
