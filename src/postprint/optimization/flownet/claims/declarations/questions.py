"""Claims about a planner's questions: context, today's plan, lists, sweeps and learned limits."""

import numpy as np

from postprint import datasets
from postprint.claims import Measurement, Run, exact, mean, paired_ratio, proportion
from ..experiments import planning
from ..experiments.comparison import Rows, column, medians
from .answers import claims as claims

_RESTAURANT = (
    "Real demand. The log has 600 days of random orders, with all the calendar and the weather as "
    "context, and the later days are planned. A portion short costs 3, and one left over 1."
)
_TIERS = (
    "Five M/M/c tiers; 300 rows. Each fit is asked for 10 limits, each with prices of its "
    "own. The rivals get logarithms, our margin, every plan to choose from, and the passing rows."
)


def _jobs(run: Run, full: int) -> list[dict[str, int]]:
    run.require_full()
    return [{"seed": seed} for seed in run.seeds(quick=full, full=full)]


def _restaurant(run: Run) -> Rows:
    jobs = _jobs(run, 8)
    datasets.locate("restaurant_demand")
    return run.map(planning.restaurant_trial, jobs)


@claims.add(
    kind="ours",
    statement="From a restaurant's log and its context, it orders well for later days.",
    metric="mean cost of a later day",
    baseline="boosted trees, a quadratic, no context",
    bar="<= 35",
)
def orders_for_the_day(run: Run) -> Measurement:
    """Cost each order against that day's real demand."""
    rows = _restaurant(run)
    details = [{"orders of": who, "mean cost": np.mean(column(rows, who))} for who in rows[0]]
    return mean(column(rows, "flownet"), setting=_RESTAURANT, details=details)


@claims.add(
    kind="ours",
    statement="Those orders cost less than the ones of boosted trees.",
    metric="mean cost of a later day, flownet over trees",
    baseline="boosted trees on the same columns, tuned",
    bar="< 1",
)
def orders_beat_trees(run: Run) -> Measurement:
    """Pair them by log."""
    rows = _restaurant(run)
    return paired_ratio(column(rows, "flownet"), column(rows, "boosted trees"), setting=_RESTAURANT)


@claims.add(
    kind="speed",
    statement="A year of given rows is planned in less time than the fit took.",
    metric="CPU time, 365 plans over the fit",
    bar="< 1",
)
def plans_a_year_quickly(run: Run) -> Measurement:
    """Every day's context differs, so none is solved for another."""
    rows = run.map(planning.year_trial, _jobs(run, 3), timed=True)
    setting = "The simulated bakery: 730 days, three decisions."
    return paired_ratio(
        column(rows, "365 plans"), column(rows, "fit"), setting=setting, details=[medians(rows)]
    )


@claims.add(
    kind="harness",
    statement="Change limits, the top plans and sweeps equal enumeration.",
    metric="largest difference, in standard deviations",
    bar="<= 1e-5",
)
def questions_equal_enumeration(run: Run) -> Measurement:
    """Predict all 1,000 plans of small problems."""
    jobs = [{"seed": seed} for seed in run.seeds(quick=2, full=5)]
    rows = run.map(planning.enumeration_errors, jobs)
    largest = {question: max(column(rows, question)) for question in rows[0]}
    setting = "Three columns from 0 to 9."
    return exact(max(largest.values()), n=len(rows), setting=setting, details=[largest])


def _declare_speed(question: str, what: str, setting: str) -> None:
    @claims.add(
        id=f"{question}_is_quick",
        kind="speed",
        statement=f"On the bike model, {what} less time than the fit.",
        metric="CPU time over the fit's",
        bar="< 1",
    )
    def measure(run: Run) -> Measurement:
        rows = run.map(planning.bike_questions_trial, _jobs(run, 4), timed=True)
        return paired_ratio(column(rows, question), column(rows, "fit"), setting=setting)


_declare_speed(
    "change", "a limit on change takes", "20 from an even plan, with the curve of gains."
)
_declare_speed("top", "the five best plans take", "They differ by 10.")
_declare_speed("sweep", "a sweep takes", "The fleet, from 100 to 160 in steps of 10.")


def _tiers(run: Run, noise: float = 0.0) -> Rows:
    jobs = [{**job, "questions": 10, "noise": noise} for job in _jobs(run, 8)]
    return run.map(planning.tiers_trial, jobs)


def _tiers_summary(rows: Rows) -> list[dict[str, object]]:
    means = {who: np.mean(column(rows, who), axis=(0, 1)) for who in rows[0]}
    return [
        {"plans of": who, "share that breach": breach, "% above the least price": excess}
        for who, (breach, excess) in means.items()
    ]


@claims.add(
    kind="ours",
    statement="Plans keep a learned limit.",
    metric="share of plans whose true latency breaches it",
    bar="<= 0.05",
)
def keeps_learned_limits(run: Run) -> Measurement:
    """Look each plan up in the exact latencies."""
    breaches = [breach for row in _tiers(run) for breach, _ in row["flownet"]]
    return proportion(sum(breaches), len(breaches), setting=_TIERS)


@claims.add(
    kind="ours",
    statement="They keep it when each row is measured with 1% of noise.",
    metric="share of plans whose true latency breaches it",
    baseline="the cheapest passing row, boosted trees, a quadratic",
    bar="<= 0.05",
)
def keeps_limits_in_noise(run: Run) -> Measurement:
    """Then the cheapest row that passed has often been lucky."""
    rows = _tiers(run, 0.01)
    breaches = [breach for row in rows for breach, _ in row["flownet"]]
    return proportion(sum(breaches), len(breaches), setting=_TIERS, details=_tiers_summary(rows))


@claims.add(
    kind="ours",
    statement="From exact rows, they do so at nearly the least price.",
    metric="price above the least that keeps the limit, in percent",
    baseline="the cheapest passing row, boosted trees, a quadratic",
    bar="<= 3",
)
def limits_cost_little(run: Run) -> Measurement:
    """Average each fit's plans."""
    rows = _tiers(run)
    excess = [np.mean(row["flownet"], axis=0)[1] for row in rows]
    return mean(excess, setting=_TIERS, details=_tiers_summary(rows))
