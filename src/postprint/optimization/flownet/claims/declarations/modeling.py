"""Claims about the model and its decisions. The other files add theirs after."""

import numpy as np
import scipy.stats

from postprint import datasets
from postprint.claims import ClaimSet, Measurement, Run, exact, mean, paired_ratio, worst
from ..experiments import benchmarks, studies
from ..experiments.comparison import column, compare, medians, problem_names, time_limit, timeouts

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
    statement="In that solver the gain is large on the typical problem, and not just on average.",
    metric="CPU time to a proof in HiGHS, MLP over network, median of the problems",
    baseline="ReLU MLP, big-M",
    bar=">= 25",
)
def typically_faster(run: Run) -> Measurement:
    """Take the median, which no one problem can carry."""
    run.require_full()
    both = compare(run)
    ratios = np.divide(column(both.perceptrons, "seconds"), column(both.networks, "seconds"))
    by_seed = np.log(ratios).reshape(len(problem_names(run)), -1)  # a row for each problem
    least, most = np.exp(np.sort(by_seed.mean(axis=1))[[0, -1]])
    setting = (
        f"{both.setting} The median is taken on each seed. The problems range from {least:.1f} to "
        f"{most:,.0f} times."
    )
    typical = np.exp(np.median(by_seed, axis=0))
    return paired_ratio(typical, np.ones(len(typical)), setting=setting)


@claims.add(
    kind="speed",
    statement="With its own search, minimize proves the optimum sooner still, on every problem.",
    metric="CPU time to a proof, MLP in HiGHS over minimize, on the worst problem",
    baseline="ReLU MLP, big-M",
    bar=">= 100",
)
def minimize_is_faster(run: Run) -> Measurement:
    """Time what `minimize` runs."""
    both = compare(run)
    seconds = column(both.perceptrons, "seconds"), column(both.networks, "search_seconds")
    note = timeouts(both.networks, "network", "search_proven")
    shown = both.ratio(*seconds, ("MLP seconds", "minimize seconds"), note)
    return worst(both.by_problem(*seconds), setting=shown.setting, details=shown.details)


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
    baseline="the paper's log-sum-exp, input-convex network, boosted trees, quadratic regression",
)
def other_surrogates(run: Run) -> Measurement:
    """Show four more models on one seed."""
    run.require_full()
    both = compare(run)
    first = [index for index, job in enumerate(both.jobs) if job["seed"] == both.jobs[0]["seed"]]
    others = run.map(
        benchmarks.other_models_trial, [both.jobs[index] for index in first], timed=True
    )
    details, ratios = [], []
    for index, other in zip(first, others, strict=True):
        ours = both.networks[index]
        ratios.append(ours["nmse"] / other["input-convex network"]["nmse"])
        models = {f"network ({ours['structure']})": ours, "MLP": both.perceptrons[index], **other}
        for model, row in models.items():
            figures = {"NMSE": row["nmse"], "true cost": row["true_cost"]}
            solve = {"HiGHS seconds": row.get("seconds"), "HiGHS nodes": row.get("nodes")}
            details.append(
                {"problem": both.jobs[index]["problem"], "model": model, **figures, **solve}
            )
    setting = (
        "One seed. Log-sum-exp has 100 planes and a tuned temperature, and is solved through "
        "tangents. The input-convex network is untuned; the trees use local search."
    )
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
    return exact(np.max(gaps), n=len(gaps), setting=f"{', '.join(problem_names(run))}.")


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
        {"seed": s, "steps": steps, "limit": time_limit(run)} for s in run.seeds(quick=3, full=6)
    ]
    curves = run.map(studies.drift_trial, jobs, timed=True)
    correlations = [
        scipy.stats.spearmanr(column(curve, "log_volume"), column(curve, "seconds")).statistic
        for curve in curves
    ]
    setting = f"assign; map I + round(drift * noise); {steps:,} steps; medians over the seeds."
    return mean(
        correlations,
        setting=setting,
        details=[medians(rows) for rows in zip(*curves, strict=True)],
    )


@claims.add(
    kind="ours",
    statement="The bundled example's plan works on the real trips.",
    metric="failed trips a day",
    baseline="the table's best row, with any number of bikes",
    bar="<= 94",
)
def bike_plan(run: Run) -> Measurement:
    """Replay the plan."""
    datasets.locate("bike_trips")
    rows = run.map(studies.bundled_plan_trial, [{"seed": s} for s in run.seeds(quick=3, full=5)])
    adopted = sum(column(rows, "adopted"))
    setting = f'1,500 plans; 128 bikes. The verdict was "adopt" in {adopted} of {len(rows)} runs.'
    details = [{key: value for key, value in medians(rows).items() if key != "adopted"}]
    return mean(column(rows, "replayed"), setting=setting, details=details)


@claims.add(
    kind="ours",
    statement="Noise does not mislead auto.",
    metric="true cost of the plan, auto over quadratic, at the worse size",
    baseline="quadratic",
    bar="<= 1.02",
)
def auto_resists_noise(run: Run) -> Measurement:
    """Fit few, noisy rows. A few seeds would decide nothing."""
    run.require_full()
    cases = {}
    for size in (100, 400):
        jobs = [{"rows": size, "seed": seed} for seed in run.seeds(quick=70, full=70)]
        rows = run.map(studies.noise_trial, jobs)
        cases[f"{size} rows"] = paired_ratio(column(rows, "kept"), column(rows, "quadratic"))
    return worst(cases, setting="inventory, each row costed on five scenarios.")
