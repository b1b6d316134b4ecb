"""Claims about this implementation: its speed, its memory and its agreement with others."""

import numpy as np

from postprint import datasets
from postprint.claims import Measurement, Run, exact, paired_ratio, run_isolated, worst
from ..experiments import studies
from ..experiments.comparison import Rows, column, compare, medians, timeouts
from ..experiments.kernels import time_kernels
from .width import claims as claims


def kernel_trial(seed: int) -> dict[str, float]:
    """Time the kernels in a process of their own."""
    return dict(run_isolated(time_kernels, {"seed": seed}).value)


def _kernels(run: Run) -> Rows:
    run.require("ortools")
    return run.map(kernel_trial, [{"seed": s} for s in run.seeds(quick=3, full=5)], timed=True)


@claims.add(
    kind="harness",
    statement="Flow values equal OR-Tools'.",
    metric="largest relative difference",
    baseline="OR-Tools SimpleMinCostFlow",
    bar="<= 1e-9",
)
def flows_are_exact(run: Run) -> Measurement:
    """Compare every row's value."""
    rows = _kernels(run)
    setting = "Each bike plan on a trained network with whole costs."
    return exact(np.max(column(rows, "difference")), n=1_500 * len(rows), setting=setting)


def _declare_kernel_speed(id: str, key: str, what: str, bar: str) -> None:
    @claims.add(
        id=id,
        kind="speed",
        statement=f"{what} is faster than one solve in OR-Tools.",
        metric="CPU time a row, OR-Tools over ours",
        baseline="OR-Tools SimpleMinCostFlow",
        bar=bar,
    )
    def measure(run: Run) -> Measurement:
        rows = _kernels(run)
        theirs, ours = column(rows, "or_tools"), column(rows, key)
        details = [
            {"OR-Tools microseconds": np.median(theirs), "our microseconds": np.median(ours)}
        ]
        return paired_ratio(
            theirs, ours, setting="The bike network: 33 nodes, 640 arcs.", details=details
        )


_declare_kernel_speed("cold_solve", "cold", "A flow solved from nothing", ">= 2")
_declare_kernel_speed("training_step", "training_step", "A row's whole training step", ">= 5")


def _scaling(run: Run, rows: int) -> tuple[Rows, str]:
    if rows > 15_000:
        run.require_full()
    structure = run.pick(quick="general", full="auto")
    # Each seed's sizes run back to back, so that a change in the machine's load hits all alike.
    jobs = [
        {"rows": size, "seed": seed, "structure": structure}
        for seed in run.seeds(quick=2, full=5)
        for size in run.pick(quick=(1_500, 15_000), full=(15_000, 1_500, 150_000))
    ]
    found = zip(jobs, run.map(studies.scaling_trial, jobs, timed=True), strict=True)
    return [row for job, row in found if job["rows"] == rows], f"inventory; {structure}."


def _declare_scaling(rows: int, bar: str) -> None:
    @claims.add(
        id=f"fit_{rows}_rows",
        kind="speed",
        statement=f"Fitting {rows:,} rows takes far less time a row than 1,500.",
        metric="CPU time over that of 1,500 rows",
        baseline="1,500 rows",
        bar=bar,
    )
    def measure(run: Run) -> Measurement:
        (large, setting), small = _scaling(run, rows), _scaling(run, 1_500)[0]
        details = [{"rows": 1_500, **medians(small)}, {"rows": rows, **medians(large)}]
        seconds = column(large, "seconds"), column(small, "seconds")
        return paired_ratio(*seconds, setting=setting, details=details)


_declare_scaling(15_000, "<= 4")
_declare_scaling(150_000, "<= 15")


@claims.add(
    kind="ours",
    statement="Larger tables are fitted no worse for it.",
    metric="test NMSE over that of 1,500 rows, at the worse size",
    baseline="1,500 rows",
    bar="<= 1",
)
def more_rows_fit_no_worse(run: Run) -> Measurement:
    """Compare the errors of the timed fits."""
    small, setting = _scaling(run, 1_500)
    cases = {
        f"{rows:,} rows": paired_ratio(
            column(_scaling(run, rows)[0], "nmse"), column(small, "nmse")
        )
        for rows in run.pick(quick=[15_000], full=[15_000, 150_000])
    }
    return worst(cases, setting=setting)


@claims.add(
    kind="ours",
    statement="Fitting 150,000 rows takes modest memory.",
    metric="peak gigabytes of the whole process",
    bar="<= 1",
)
def fit_memory(run: Run) -> Measurement:
    """Read the timed fits' peak memory."""
    rows, setting = _scaling(run, 150_000)
    return exact(max(column(rows, "gigabytes")), n=len(rows), setting=setting)


@claims.add(
    kind="speed",
    statement="On the bike problem, minimize is far faster than an MLP in PySCIPOpt-ML.",
    metric="CPU time to a proof, PySCIPOpt-ML over minimize",
    baseline="PySCIPOpt-ML, big-M",
    bar=">= 10",
)
def faster_than_pyscipopt_ml(run: Run) -> Measurement:
    """Give the comparison's own MLPs to the peer."""
    run.require_full()
    run.require("pyscipopt", "pyscipopt_ml")
    datasets.locate("bike_trips")
    both = compare(run, ["bike"])
    jobs = [
        {"seed": job["seed"], "network": row["network"], "limit": job["limit"]}
        for job, row in zip(both.jobs, both.perceptrons, strict=True)
    ]
    rows = run.map(studies.pyscipopt_ml_trial, jobs, timed=True)
    seconds = column(rows, "seconds"), column(both.networks, "search_seconds")
    return both.ratio(
        *seconds, ("PySCIPOpt-ML seconds", "minimize seconds"), timeouts(rows, "SCIP")
    )


@claims.add(
    kind="harness",
    statement="Exported files and embeddings have minimize's optimum.",
    metric="largest relative difference",
    baseline="SCIP, HiGHS and Pyomo",
    bar="<= 1e-6",
)
def hosts_agree(run: Run) -> Measurement:
    """Solve the same model in five ways."""
    run.require("pyscipopt", "pyomo")
    rows = run.map(studies.host_errors, [{"seed": seed} for seed in run.seeds(quick=1, full=5)])
    details = [{"through": host, "difference": np.max(column(rows, host))} for host in rows[0]]
    largest = np.max(column(details, "difference"))
    return exact(
        largest, n=len(rows) * len(details), setting="inventory; general.", details=details
    )
