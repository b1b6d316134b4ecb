"""Claims about tables of 30 to 500 columns."""

import itertools

from postprint.claims import Measurement, Run, paired_ratio, worst
from ..experiments.comparison import Rows, column, medians
from ..experiments.wide_costs import FAMILIES
from ..experiments.wide_tables import growth_trial, wide_trial
from .questions import claims as claims

_WIDTHS, _WIDTHS_WITH_TRIALS = (30, 60, 100), (30, 60)
_SETTING = f"Convex costs ({', '.join(FAMILIES)}, in turn); 20 exact rows a column."


def _families(count: int) -> list[str]:
    return list(itertools.islice(itertools.cycle(FAMILIES), count))


def _regrets(run: Run, columns: int) -> tuple[Rows, list[str]]:
    run.require_full()
    seeds = run.seeds(quick=12, full=12)
    families = _families(len(seeds))
    shared = {"columns": columns, "with_trials": columns in _WIDTHS_WITH_TRIALS}
    jobs = [{"family": x, "seed": seed, **shared} for x, seed in zip(families, seeds, strict=True)]
    return run.map(wide_trial, jobs), families


def _compared(run: Run, ours: str, theirs: str, widths: tuple[int, ...]) -> Measurement:
    cases, details = {}, []
    for columns in widths:
        rows, families = _regrets(run, columns)
        ratio = paired_ratio(column(rows, ours), column(rows, theirs), strata=families)
        cases[f"{columns} columns"] = ratio
        for family in FAMILIES:
            own = medians([row for row, x in zip(rows, families, strict=True) if x == family])
            shown = {f"{who}, %": own[who] for who in (ours, theirs, "best row")}
            details.append({"columns": columns, "family": family, **shown})
    return worst(cases, setting=f"{_SETTING} The table has median regrets.", details=details)


def _declare_regret(id: str, rival: str, baseline: str) -> None:
    @claims.add(
        id=id,
        kind="ours",
        statement=f"At 30, 60 and 100 columns, its plan is better than that of {baseline}.",
        metric="regret, flownet over the rival, at the worst width",
        baseline=baseline,
        bar="< 1",
    )
    def measure(run: Run) -> Measurement:
        return _compared(run, "flownet", rival, _WIDTHS)


_declare_regret("wide_beats_curves", "curves", "a convex curve for each column")
_declare_regret("wide_beats_process", "Gaussian process", "a Gaussian process")


@claims.add(
    kind="ours",
    statement="On a wide table, one round of its trials lowers the regret.",
    metric="regret after the trials over that before, at the worse width",
    baseline="the first plan",
    bar="< 1",
)
def wide_trials_help(run: Run) -> Measurement:
    """Measure the trials, add them to the table, and answer again."""
    return _compared(run, "after trials", "flownet", _WIDTHS_WITH_TRIALS)


def _declare_growth(id: str, what: str, key: str, note: str) -> None:
    @claims.add(
        id=id,
        kind="speed",
        statement=f"From 50 to 500 columns, {what} grows no faster than the table's cells.",
        metric=f"{what} of fit and minimize, 500 columns over 50",
        baseline="50 columns, a hundredth of the cells",
        bar="<= 100",
    )
    def measure(run: Run) -> Measurement:
        run.require_full()
        seeds = run.seeds(quick=10, full=10)
        families = _families(len(seeds))
        jobs = [
            {"family": family, "columns": columns, "seed": seed}
            for family, seed in zip(families, seeds, strict=True)
            for columns in (50, 500)
        ]
        rows = run.map(growth_trial, jobs, timed=True)
        narrow, wide = column(rows[::2], key), column(rows[1::2], key)
        details = [
            {"family": family, f"{key} at 50": one, f"{key} at 500": other}
            for family, one, other in zip(families, narrow, wide, strict=True)
        ]
        setting = f"{_SETTING} {note}".strip()
        return paired_ratio(wide, narrow, strata=families, setting=setting, details=details)


_declare_growth("wide_time", "CPU time", "seconds", "")
_declare_growth("wide_memory", "added memory", "megabytes", "Loading the kernels counts.")
