"""Claims about the search, beside Optuna's samplers."""

from postprint import datasets
from postprint.claims import Measurement, Run, paired_ratio
from ..experiments import searches
from ..experiments.comparison import column, medians
from .modeling import claims as claims


@claims.add(
    kind="ours",
    statement="For the same noisy evaluations, the search loop finds a better plan than TPE.",
    metric="true cost, loop over TPE",
    baseline="Optuna's multivariate TPE",
    bar="< 1",
)
def loop_saves_evaluations(run: Run) -> Measurement:
    """Search the bike problem both ways. A few seeds would decide nothing."""
    run.require_full()
    run.require("optuna")
    datasets.locate("bike_trips")
    jobs = [{"seed": seed, "evaluations": 200} for seed in run.seeds(quick=20, full=20)]
    rows = run.map(searches.loop_trial, jobs)
    setting = "bike; 200 evaluations, each a replay of five random days. TPE gives its best trial."
    return paired_ratio(
        column(rows, "loop"), column(rows, "tpe"), setting=setting, details=[medians(rows)]
    )
