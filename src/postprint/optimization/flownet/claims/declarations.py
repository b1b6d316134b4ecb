"""What flownet claims, each with its bar."""

from typing import Any

import numpy as np
import scipy.stats

from postprint import datasets
from postprint.claims import (
    ClaimSet,
    Measurement,
    NotMeasured,
    Run,
    exact,
    mean,
    paired_ratio,
    run_isolated,
    worst,
)
from postprint.optimization.flownet.claims import studies, trials
from postprint.optimization.flownet.claims.comparison import (
    Rows,
    column,
    compare,
    problem_names,
    time_limit,
    timeouts,
)
from postprint.optimization.flownet.claims.kernels import time_kernels

claims = ClaimSet()


def _grid_errors(run: Run, shape: str) -> list[float]:
    seeds = run.seeds(quick=3, full=5)
    return run.map(studies.grid_error, [{"shape": shape, "seed": seed} for seed in seeds])


@claims.add(
    kind="paper",
    statement="A flow network approximates any convex function on a grid.",
    metric="largest error over the range, for the worst kind of function",
    bar="<= 0.03",
    paper="a theorem",
)
def approximates_convex(run: Run) -> Measurement:
    """Fit three kinds of convex function."""
    cases = {
        shape: mean(_grid_errors(run, shape)) for shape in ("quadratic", "separable", "max_affine")
    }
    return worst(cases, setting="Random functions on {-7..7}^2; layers of 4, 8 and 4 nodes.")


@claims.add(
    kind="harness",
    statement="It cannot fit a concave function, so the row above can fail.",
    metric="largest error over the range",
    bar=">= 0.3",
)
def concave_control(run: Run) -> Measurement:
    """Fit the same quadratics upside down."""
    return mean(_grid_errors(run, "concave"), setting="The same quadratics, negated.")


@claims.add(
    kind="paper",
    statement="It predicts convex costs at least as well as an MLP.",
    metric="test NMSE, network over MLP",
    baseline="ReLU MLP",
    bar="<= 1",
    paper="0.28 (16-column quadratic), 0.66 (allocation)",
)
def accurate(run: Run) -> Measurement:
    """Compare test errors."""
    both = compare(run)
    errors = column(both.networks, "nmse"), column(both.perceptrons, "nmse")
    return both.ratio(*errors, ("network NMSE", "MLP NMSE"))


@claims.add(
    kind="paper",
    statement="In the same MILP solver, its optimum is proven much sooner than an MLP's.",
    metric="CPU time to a proof in HiGHS, MLP over network",
    baseline="ReLU MLP, big-M",
    bar=">= 5",
    paper="28x to 75x (Gurobi)",
)
def faster_to_optimize(run: Run) -> Measurement:
    """Give both programs to HiGHS, with the same options."""
    both = compare(run)
    seconds = column(both.perceptrons, "seconds"), column(both.networks, "seconds")
    note = f"{timeouts(both.perceptrons, 'MLP')} {timeouts(both.networks, 'network')}"
    return both.ratio(*seconds, ("MLP seconds", "network seconds"), note)


@claims.add(
    kind="speed",
    statement="With its own search, minimize proves the optimum sooner still.",
    metric="CPU time to a proof, MLP in HiGHS over minimize",
    baseline="ReLU MLP, big-M",
    bar=">= 28",
)
def minimize_is_faster(run: Run) -> Measurement:
    """Time what `minimize` runs."""
    both = compare(run)
    seconds = column(both.perceptrons, "seconds"), column(both.networks, "search_seconds")
    note = timeouts(both.networks, "network", "search_proven")
    return both.ratio(*seconds, ("MLP seconds", "minimize seconds"), note)


@claims.add(
    kind="ours",
    statement="Its plans cost no more than an MLP's.",
    metric="true cost of the plan, network over MLP",
    baseline="ReLU MLP",
    bar="<= 1",
    paper="better on two problems of three",
)
def good_decisions(run: Run) -> Measurement:
    """Price both plans with the true cost."""
    both = compare(run)
    costs = column(both.networks, "true_cost"), column(both.perceptrons, "true_cost")
    note = "After a timeout, the MLP's plan is improved by local search."
    return both.ratio(*costs, ("network's plan", "MLP's plan"), note)


@claims.add(
    kind="ours",
    statement="Beside other surrogates.",
    metric="test NMSE, network over input-convex network",
    baseline="input-convex network, boosted trees, quadratic regression",
)
def other_surrogates(run: Run) -> Measurement:
    """Show three more models on one seed."""
    _only_in_full(run)
    both = compare(run)
    first = [index for index, job in enumerate(both.jobs) if job["seed"] == both.jobs[0]["seed"]]
    others = run.map(trials.other_models_trial, [both.jobs[index] for index in first], timed=True)
    details, ratios = [], []
    for index, other in zip(first, others, strict=True):
        ours = both.networks[index]
        ratios.append(ours["nmse"] / other["input-convex network"]["nmse"])
        models = {f"network ({ours['structure']})": ours, "MLP": both.perceptrons[index], **other}
        for model, row in {**models, "quadratic regression": ours["quadratic"]}.items():
            figures = {"NMSE": row["nmse"], "true cost": row["true_cost"]}
            solve = {"HiGHS seconds": row.get("seconds"), "HiGHS nodes": row.get("nodes")}
            details.append(
                {"problem": both.jobs[index]["problem"], "model": model, **figures, **solve}
            )
    setting = "One seed. The input-convex network is untuned; the trees use local search."
    return exact(scipy.stats.gmean(ratios), n=len(ratios), setting=setting, details=details)


@claims.add(
    kind="paper",
    statement="In the M-convex case the relaxation is exact.",
    metric="largest relaxation gap, in standard deviations",
    bar="<= 1e-6",
)
def mconvex_is_exact(run: Run) -> Measurement:
    """Compare the whole and the fractional optimum."""
    gaps = column(compare(run).networks, "mconvex_gap")
    return exact(max(gaps), n=len(gaps), setting=f"{', '.join(problem_names(run))}.")


@claims.add(
    kind="paper",
    statement="The M-convex case is the easiest to solve.",
    metric="CPU time to a proof in HiGHS, general over mconvex",
    baseline="general",
    bar=">= 5",
)
def mconvex_is_easiest(run: Run) -> Measurement:
    """Time two structures fitted to the same rows."""
    both = compare(run)
    seconds = column(both.networks, "general_seconds"), column(both.networks, "mconvex_seconds")
    return both.ratio(*seconds, ("general seconds", "mconvex seconds"))


@claims.add(
    kind="paper",
    statement="Solving slows as the supply map drifts from the M-convex case.",
    metric="rank correlation of HiGHS time with log volume",
    bar="> 0",
    paper="0.12 s to 3.35 s as log volume goes from 11 to 51",
)
def drift_slows_solving(run: Run) -> Measurement:
    """Retrain one graph with its supply map ever further from the identity."""
    steps = run.pick(quick=400, full=2_000)
    jobs = [
        {"seed": s, "steps": steps, "limit": time_limit(run)} for s in run.seeds(quick=4, full=8)
    ]
    curves = run.map(studies.drift_trial, jobs, timed=True)
    correlations = [
        scipy.stats.spearmanr(column(curve, "log_volume"), column(curve, "seconds")).statistic
        for curve in curves
    ]
    setting = f"inventory; map I + round(drift * noise); {steps:,} steps; medians over the seeds."
    return mean(
        correlations,
        setting=setting,
        details=[_medians(rows) for rows in zip(*curves, strict=True)],
    )


@claims.add(
    kind="ours",
    statement="The bundled example's plan works on the real trips.",
    metric="failed trips a day",
    baseline="the table's best row, with any number of bikes",
    bar="<= 95",
)
def bike_plan(run: Run) -> Measurement:
    """Replay the plan."""
    datasets.locate("bike_trips")
    rows = run.map(studies.bundled_plan_trial, [{"seed": s} for s in run.seeds(quick=3, full=5)])
    return mean(
        column(rows, "replayed"), setting="1,500 plans; 128 bikes.", details=[_medians(rows)]
    )


@claims.add(
    kind="ours",
    statement="For the same noisy evaluations, the search loop finds a better plan than TPE.",
    metric="true cost, loop over TPE",
    baseline="Optuna's multivariate TPE",
    bar="< 1",
)
def loop_saves_evaluations(run: Run) -> Measurement:
    """Search the bike problem both ways."""
    run.require("optuna")
    datasets.locate("bike_trips")
    jobs = [{"seed": seed, "evaluations": 200} for seed in run.seeds(quick=3, full=20)]
    rows = run.map(studies.loop_trial, jobs)
    setting = "bike; 200 evaluations, each a replay of five random days. TPE gives its best trial."
    return paired_ratio(
        column(rows, "loop"), column(rows, "tpe"), setting=setting, details=[_medians(rows)]
    )


@claims.add(
    kind="ours",
    statement="Noise does not mislead auto.",
    metric="true cost of the plan, auto over quadratic, at the worse size",
    baseline="quadratic",
    bar="<= 1.02",
)
def auto_resists_noise(run: Run) -> Measurement:
    """Fit few, noisy rows."""
    cases = {}
    for size in (100, 400):
        jobs = [{"rows": size, "seed": seed} for seed in run.seeds(quick=3, full=100)]
        rows = run.map(studies.noise_trial, jobs)
        cases[f"{size} rows"] = paired_ratio(column(rows, "kept"), column(rows, "quadratic"))
    return worst(cases, setting="inventory, each row costed on five scenarios.")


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
        _only_in_full(run)
    structure = run.pick(quick="general", full="auto")
    jobs = [{"rows": rows, "seed": s, "structure": structure} for s in run.seeds(quick=2, full=4)]
    return run.map(studies.scaling_trial, jobs, timed=True), f"inventory; {structure}."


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
        details = [{"rows": 1_500, **_medians(small)}, {"rows": rows, **_medians(large)}]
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
    _only_in_full(run)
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


def _only_in_full(run: Run) -> None:
    if run.preset != "full":
        raise NotMeasured("Too slow for this preset: use --preset full.")


def _medians(rows: Rows) -> dict[str, Any]:
    return {key.replace("_", " "): np.median(column(rows, key)) for key in rows[0]}
