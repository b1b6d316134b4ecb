"""Claims about the search, beside Optuna's samplers. Its model is a Gaussian process."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from postprint import datasets
from postprint.claims import Measurement, Run, bootstrap, exact, paired_ratio, quantile
from ..experiments.cases import CONFIGURATIONS
from ..experiments.comparison import Rows, column
from ..experiments.searches import GP, OURS, REREAD, SAMPLER, TPE, search_trial
from ..experiments.simulators import EXACT, NOISY
from .modeling import claims as claims

_BASELINE = "Optuna's multivariate TPE"
_TABLES = "Eight tables of measured software configurations; 60 evaluations; 10 seeds."
_EXACT = (
    "Six simulators with no noise, four of them not convex; 60 evaluations; 10 seeds. The search's "
    "constants were set partly on other seeds of three of these and three noisy ones, and on other "
    "cost columns of five of the tables."
)
_NOISY = "Four noisy convex simulators; 60 evaluations; 25 seeds."
_LUCK = (
    "A study answers with its luckiest trial, so much of the lead is in how the answer is picked. "
    f'"{REREAD}" takes that part away.'
)
_BESIDE_GP = ("SS-A", "SS-K", "SS-O", "SS-T", "queues", "pallets", "dips", "parts", *NOISY[1:3])
_FEW = (
    "GPSampler is slow, so each of 10 seeds runs one problem: four tables, four exact simulators "
    "and two noisy ones; 60 evaluations. Time inside the function is not counted."
)


def _jobs(
    run: Run, cases: Sequence[tuple[str, int]], evaluations: int, searchers: list[str]
) -> Rows:
    run.require_full()
    run.require("optuna", *(["torch", "greenlet"] if GP in searchers else []))
    if any(name in CONFIGURATIONS for name, _ in cases):
        datasets.locate("software_configurations")
    jobs = [
        {"name": name, "seed": seed, "evaluations": evaluations, "searchers": searchers}
        for name, seed in cases
    ]
    return run.map(search_trial, jobs, timed=GP in searchers)


def _searches(run: Run, names: Sequence[str]) -> Rows:
    cases = [(name, seed) for name in names for seed in run.seeds(quick=10, full=10)]
    return _jobs(run, cases, 60, [OURS, SAMPLER, TPE])


def _in_noise(run: Run) -> Rows:
    more = [(name, seed) for name in NOISY for seed in run.seeds(quick=25, full=25)[10:]]
    return [*_searches(run, NOISY), *_jobs(run, more, 60, [OURS, TPE])]


def _beside_gp(run: Run) -> Rows:
    cases = list(zip(_BESIDE_GP, run.seeds(quick=10, full=10), strict=True))
    return _jobs(run, cases, 60, [OURS, SAMPLER, TPE, GP])


def _of(rows: Rows, who: str, figure: str = "regret") -> list[float]:
    return [row[figure][who] for row in rows]


def _by_case(rows: Rows, figure: str = "regret") -> list[dict[str, Any]]:
    """Return each searcher's median on each problem, and on all together."""
    groups = {name: [x for x in rows if x["case"] == name] for name in column(rows, "case")}
    groups |= {"all": list(rows)} if len(groups) > 1 else {}
    label = {"regret": "median regret in %", "cost": "median true cost"}.get(figure, "CPU seconds")
    searchers = [who for who in rows[0][figure] if all(who in row[figure] for row in rows)]
    return [
        {label: name, **{who: np.median(_of(group, who, figure)) for who in searchers}}
        for name, group in groups.items()
    ]


def _median_lead(run: Run, rows: Rows, who: str, rival: str, **described: Any) -> Measurement:
    return bootstrap(
        lambda ours, theirs: np.median(ours) - np.median(theirs),
        _of(rows, who),
        _of(rows, rival),
        seed=run.seed,
        **described,
    )


@claims.add(
    kind="ours",
    statement="The search (a Gaussian process, with no flow network) matches TPE on real tables.",
    metric="median regret less TPE's, in points",
    baseline=_BASELINE,
    bar="<= 0",
)
def search_on_tables(run: Run) -> Measurement:
    """Look each plan up in the whole table."""
    rows = _searches(run, list(CONFIGURATIONS))
    return _median_lead(run, rows, OURS, TPE, setting=_TABLES, details=_by_case(rows))


@claims.add(
    kind="ours",
    statement="It matches TPE on simulators with no noise.",
    metric="median regret less TPE's, in points",
    baseline=_BASELINE,
    bar="<= 0",
)
def search_on_simulators(run: Run) -> Measurement:
    """Compare with each simulator's exact optimum."""
    rows = _searches(run, EXACT)
    return _median_lead(run, rows, OURS, TPE, setting=_EXACT, details=_by_case(rows))


@claims.add(
    kind="ours",
    statement="With no noise, its answer is never worse than the best plan that it tried.",
    metric="largest cost above the best tried",
    bar="<= 0",
)
def search_keeps_the_best(run: Run) -> Measurement:
    """Price each answer again. The search is not told that there is no noise."""
    above = column(_searches(run, [*CONFIGURATIONS, *EXACT]), "above_tried")
    return exact(max(above), n=len(above), setting="The tables and simulators above.")


@claims.add(
    kind="ours",
    statement="On noisy convex problems, it has at most half the regret of TPE's best trial.",
    metric="median regret over TPE's",
    baseline=_BASELINE,
    bar="<= 0.5",
)
def search_in_noise(run: Run) -> Measurement:
    """Price each answer by its true mean."""
    rows = _in_noise(run)
    return bootstrap(
        lambda ours, theirs: np.median(ours) / np.median(theirs),
        _of(rows, OURS),
        _of(rows, TPE),
        seed=run.seed,
        setting=f"{_NOISY} {_LUCK}",
        details=_by_case(rows),
    )


@claims.add(
    kind="ours",
    statement="The same, when TPE's answer is picked from its trials as ours is.",
    metric="median regret less TPE's, in points",
    baseline=f"{_BASELINE}, with our answer",
)
def search_in_noise_like_for_like(run: Run) -> Measurement:
    """Compare the choice of plans alone."""
    return _median_lead(run, _in_noise(run), OURS, REREAD, setting=_NOISY)


@claims.add(
    kind="ours",
    statement="With 200 noisy evaluations, it comes within 3% of three shops' best stock.",
    metric="median regret, in percent",
    baseline=_BASELINE,
    bar="<= 3",
)
def search_settles_in_noise(run: Run) -> Measurement:
    """Give each evaluation one day of demand."""
    rows = _jobs(run, [("shops", seed) for seed in run.seeds(quick=60, full=60)], 200, [OURS])
    rival = _jobs(run, [("shops", seed) for seed in run.seeds(quick=10, full=10)], 200, [TPE])
    setting = f"Each evaluation is one day of Poisson demand; 60 seeds, and 10 for TPE. {_LUCK}"
    details = [_by_case(rows)[0] | _by_case(rival)[0]]
    return quantile(_of(rows, OURS), 0.5, setting=setting, details=details)


@claims.add(
    kind="ours",
    statement="For the same noisy evaluations, its bike plan beats TPE's best trial.",
    metric="true cost, search over TPE",
    baseline=_BASELINE,
    bar="< 1",
)
def loop_saves_evaluations(run: Run) -> Measurement:
    """Search under a fixed total."""
    run.require_full()
    datasets.locate("bike_trips")
    rows = _jobs(run, [("bike", seed) for seed in run.seeds(quick=10, full=10)], 200, [OURS, TPE])
    setting = f"bike; 200 evaluations, each a replay of five random days. {_LUCK}"
    return paired_ratio(
        _of(rows, OURS, "cost"),
        _of(rows, TPE, "cost"),
        setting=setting,
        details=_by_case(rows, "cost"),
    )


@claims.add(
    kind="ours",
    statement="In an Optuna study, FlowNetSampler matches TPE.",
    metric="median regret less TPE's, in points",
    baseline=_BASELINE,
    bar="<= 0",
)
def sampler_matches_tpe(run: Run) -> Measurement:
    """Take each study's best trial."""
    rows = _searches(run, [*CONFIGURATIONS, *EXACT, *NOISY])
    setting = "The 18 problems above; 60 evaluations; 10 seeds. The noisy ones are shown here."
    details = _by_case(_searches(run, NOISY))
    return _median_lead(run, rows, SAMPLER, TPE, setting=setting, details=details)


@claims.add(
    kind="ours",
    statement="The search beside Optuna's own Gaussian process.",
    metric="median regret less GPSampler's, in points",
    baseline="Optuna's GPSampler",
)
def search_beside_gp_sampler(run: Run) -> Measurement:
    """Report the regrets of the timed runs."""
    rows = _beside_gp(run)
    return _median_lead(run, rows, OURS, GP, setting=_FEW, details=_by_case(rows))


@claims.add(
    kind="speed",
    statement="The search and its sampler each take at most a fifth of GPSampler's time.",
    metric="CPU time, the slower of ours over GPSampler",
    baseline="Optuna's GPSampler",
    bar="<= 0.2",
)
def search_is_cheap(run: Run) -> Measurement:
    """Time whole searches."""
    rows = _beside_gp(run)
    slower = np.maximum(_of(rows, OURS, "seconds"), _of(rows, SAMPLER, "seconds"))
    details = _by_case(rows, "seconds")[-1:]
    return paired_ratio(slower, _of(rows, GP, "seconds"), setting=_FEW, details=details)
