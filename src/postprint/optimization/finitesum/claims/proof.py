"""Claims about the convergence analysis."""

import itertools
import math
from typing import Any

import numpy as np
from scipy import special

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
from postprint.core.arrays import Floats
from postprint.optimization.finitesum.algorithm.orders import METHODS, Order, longest_delay
from postprint.optimization.finitesum.api.certificate import Certificate, certify
from postprint.optimization.finitesum.api.minimization import minimize
from postprint.optimization.finitesum.claims.problems import (
    L2,
    planted_ridge,
    sampling_named,
    tumors,
)

claims = ClaimSet()

ORDERS = ("iid", "cyclic", "markov")
_PROBLEM = "Standardized breast-cancer rows at unit norm, l2 = 0.05"


def delay_trial(order: str, seeds: list[int], steps: int = 20_000) -> dict[str, Any]:
    """Count the runs over 50 components whose longest delay passes tau."""
    drawn = Order.of(sampling_named(order, 50), np.ones(50))
    delays = [longest_delay(drawn.draw(steps, np.random.default_rng(s)), 50) for s in seeds]
    tau = drawn.delay_bound(steps, 0.05)
    return {
        "order": order,
        "runs over tau": sum(delay > tau for delay in delays),
        "worst delay": max(delays),
        "tau": tau,
        "tau with the paper's step": drawn.delay_bound(steps, 0.05, bernstein=True),
    }


@claims.add(
    kind="paper",
    statement="Stored gradients stay younger than tau, except with probability delta.",
    metric="share of runs with a delay over tau",
    bar="<= 0.05",
)
def delays_are_bounded(run: Run) -> Measurement:
    """Hold the delays against our bound, which is tighter than Bernstein's."""
    seeds = run.seeds(quick=200, full=200)
    rows = run.map(delay_trial, [{"order": order, "seeds": seeds} for order in ("iid", "markov")])
    cases = {row["order"]: proportion(row["runs over tau"], len(seeds)) for row in rows}
    return worst(cases, setting="50 components, 20,000 steps, delta = 0.05", details=rows)


def certificate_trial(loss: str, n: int, seed: int, steps: int = 200_000) -> list[dict[str, Any]]:
    """Certify each method in each order, at both proven steps."""
    x, y = tumors(n, seed)
    rows = []
    runs = itertools.product(METHODS, ORDERS, ("paper", "safe"))
    for offset, (method, order, step) in enumerate(runs):
        how: dict[str, Any] = {"method": method, "sampling": sampling_named(order, n), "step": step}
        found = certify(x, y, loss=loss, l2=L2, steps=steps, seed=seed + offset, **how)
        trace = found.trace
        clear = (trace.steps > 0) & (trace.gap > trace.floor)
        curves = np.array([trace.lyapunov, trace.bound])
        falls, promised = np.diff(np.log(curves[:, trace.gap > trace.floor]))
        rows.append(
            {
                "method": method,
                "order": order,
                "step": step,
                "holds": found.holds,
                "ratio": found.worst_lyapunov_ratio,
                "pace": np.min(falls / promised),
                "over bound": np.max(trace.gap[clear] / trace.bound[clear]),
                "gap": found.gap / found.initial_gap,
                "bound": found.gap_bound / found.initial_gap,
            }
        )
    return rows


def _certificates(run: Run) -> tuple[list[dict[str, Any]], str]:
    extra = run.pick(quick=[], full=[("squared", 50), ("logistic", 569)])
    seeds = run.seeds(quick=5, full=50)
    cases = itertools.product([("logistic", 50), *extra], seeds)
    trials = run.map(certificate_trial, [{"loss": f, "n": n, "seed": s} for (f, n), s in cases])
    problems = "logistic and ridge on 50, logistic on 569" if extra else "logistic on 50"
    setting = (
        f"{_PROBLEM}: {problems}. 200,000 steps, {len(seeds)} seeds, both proven steps. "
        "IAG in a random order is SAG."
    )
    return [row for trial in trials for row in trial], setting


@claims.add(
    kind="paper",
    statement="One Lyapunov function serves all three methods, in uniform, cyclic or Markov order.",
    metric="largest V ratio between checks, over (1 - step * mu)^steps",
    bar="<= 1",
)
def one_lyapunov_function(run: Run) -> Measurement:
    """Take the worst check of all the runs."""
    rows, setting = _certificates(run)
    details = []
    for method, order in itertools.product(METHODS, ORDERS):
        own = [row for row in rows if (row["method"], row["order"]) == (method, order)]
        counts = {"runs": len(own), "certificates that hold": sum(row["holds"] for row in own)}
        margins = {
            "1 - worst ratio": 1 - _column(own, "ratio").max(),
            "slowest fall of log V / promised": _column(own, "pace").min(),
        }
        details.append({"method": method, "order": order, **counts, **margins})
    return exact(_column(rows, "ratio").max(), n=len(rows), setting=setting, details=details)


@claims.add(
    kind="paper",
    statement="The gap falls at least as fast as the linear bound.",
    metric="largest gap / bound at any check",
    bar="<= 1",
)
def gap_obeys_bound(run: Run) -> Measurement:
    """Take the worst check of all the runs, after their start, where the two are equal."""
    rows, setting = _certificates(run)
    details = []
    for step, order in itertools.product(("paper", "safe"), ORDERS):
        own = [row for row in rows if (row["step"], row["order"]) == (step, order)]
        ends = {
            f"median last {k} / first gap": np.median(_column(own, k)) for k in ("gap", "bound")
        }
        details.append({"step": step, "order": order, **ends})
    return exact(_column(rows, "over bound").max(), n=len(rows), setting=setting, details=details)


def _at_fast_step(seed: int, method: str = "saga", order: str = "iid") -> Certificate:
    x, y = tumors(50, seed)
    how: dict[str, Any] = {"method": method, "sampling": sampling_named(order, 50), "seed": seed}
    step = 1 / (3 * certify(x, y, l2=L2, steps=1).L)
    return certify(x, y, l2=L2, step=step, steps=20_000, **how)


def large_step_trial(seed: int) -> list[float]:
    """Return the worst Lyapunov ratio of each method in each order, at the step 1 / (3 L)."""
    runs = itertools.product(METHODS, ORDERS)
    # A run that diverges has an infinite ratio, which JSON cannot carry.
    return [min(_at_fast_step(seed, *each).worst_lyapunov_ratio, 1e300) for each in runs]


@claims.add(
    kind="harness",
    statement="The Lyapunov check fails when the step is too large.",
    metric="smallest of the runs' worst V ratios",
    bar="> 1",
)
def large_step_fails(run: Run) -> Measurement:
    """Use the measured ratio, since `holds` would be false from the step's size alone."""
    ratios = run.map(large_step_trial, [{"seed": s} for s in run.seeds(quick=5, full=50)])
    setting = f"{_PROBLEM}; step 1/(3L), each method in each order."
    return exact(np.min(ratios), n=int(np.size(ratios)), setting=setting)


def sigmoid_trial(method: str, order: str, seed: int, steps: int = 20_000) -> float:
    """Return the mean of `|grad f|^2` along a run on the sigmoid loss, over its bound."""
    x, y = tumors(50, seed)
    signed = x * (2 * y - 1)[:, None]
    visited = []

    def grad(i: int, point: Floats) -> Floats:
        visited.append(point)
        loss = 1 / (1 + math.exp(signed[i] @ point))
        return np.asarray(-loss * (1 - loss) * signed[i])

    found = minimize(
        grad,
        np.zeros(x.shape[1]),
        len(x),
        smoothness=1 / (6 * math.sqrt(3)),  # the sigmoid's largest second derivative
        value=lambda point: special.expit(-signed @ point).mean(),
        method=method,
        sampling=sampling_named(order, len(x)),
        steps=steps,
        seed=seed,
    )
    losses = special.expit(-np.array(visited[len(x) : len(x) + steps]) @ signed.T)
    gradients = losses * (1 - losses) @ signed / len(x)
    values = [value for _, value in found.history]
    bound = 2 * (values[0] - min(values)) / (found.step * steps)
    return float(np.vecdot(gradients, gradients).mean() / bound)


@claims.add(
    kind="paper",
    statement="Without convexity, the mean squared gradient stays under its bound.",
    metric="largest mean |grad f|^2 / bound",
    bar="<= 1",
)
def nonconvex_bound(run: Run) -> Measurement:
    """Put the least value seen in the place of the infimum, which only tightens the bound."""
    seeds = run.seeds(quick=5, full=10)
    cases = itertools.product(("saga", "sag"), ORDERS, seeds)
    ratios = run.map(sigmoid_trial, [{"method": m, "order": o, "seed": s} for m, o, s in cases])
    setting = (
        f"Sigmoid loss on 50 breast-cancer rows, 20,000 safe steps, {len(seeds)} seeds; SAGA and "
        "SAG in each order (cyclic SAG is IAG). The least value seen stands for inf f."
    )
    return exact(np.array(ratios, dtype=float).max(), n=len(ratios), setting=setting)


def scaling_trial(sizes: list[int], kappas: list[float], seed: int) -> float:
    """Return the log-log slope of IAG's steps to a gap of 1e-6, against whichever list varies."""
    needed, products = [], []
    for n, kappa in itertools.product(sizes, kappas):
        x, y, l2 = planted_ridge(n, kappa, seed)
        how: dict[str, Any] = {"loss": "squared", "l2": l2, "method": "iag", "step": "safe"}
        found = certify(x, y, steps=round(50 * n * kappa), **how)
        needed.append(_steps_to_target(found))
        products.append(n if len(sizes) > 1 else found.L / found.mu)
    return float(np.polyfit(np.log(products), np.log(needed), 1)[0])


@claims.add(
    kind="paper",
    statement="IAG needs on the order of kappa * tau steps, not its square.",
    metric="log-log slope of the steps to a gap of 1e-6",
    baseline="quadratic growth (slope 2)",
    bar="<= 1.3",
    paper="slope 1, by its bound",
)
def iag_scales_linearly(run: Run) -> Measurement:
    """Vary the number of components, which is tau, and then the condition number."""
    seeds = run.seeds(quick=5, full=50)
    grids: dict[str, dict[str, Any]] = {
        "against N": {"sizes": [10, 30, 100, 300], "kappas": [30]},
        "against kappa": {"sizes": [10], "kappas": [30, 100, 300, 1000]},
    }
    cases = {
        name: mean(run.map(scaling_trial, [{**grid, "seed": seed} for seed in seeds]))
        for name, grid in grids.items()
    }
    setting = "Synthetic ridge, N from 10 to 300 and kappa from 30 to 1,000, at the safe step"
    return worst(cases, setting=setting)


def price_trial(seed: int) -> dict[str, float]:
    """Return SAGA's steps to a gap of 1e-6 at each size of step."""
    x, y = tumors(50, seed)
    proven = {
        step: _steps_to_target(certify(x, y, l2=L2, step=step, steps=steps, seed=seed))
        for step, steps in (("paper", 3_000_000), ("safe", 300_000))
    }
    return {**proven, "1/(3L)": _steps_to_target(_at_fast_step(seed))}


@claims.add(
    kind="ours",
    statement="The guarantee has a price: the paper's step is far slower than the usual one.",
    metric="steps to a gap of 1e-6, the paper's step over 1/(3L)",
    baseline="step 1/(3L)",
)
def price_of_guarantee(run: Run) -> Measurement:
    """Count steps, which cost the same at any size."""
    rows = run.map(price_trial, [{"seed": seed} for seed in run.seeds(quick=5, full=10)])
    details = [{"step": step, "median steps": np.median(_column(rows, step))} for step in rows[0]]
    setting = f"{_PROBLEM}; SAGA with uniform draws, {len(rows)} seeds."
    slow, fast = _column(rows, "paper"), _column(rows, "1/(3L)")
    return paired_ratio(slow, fast, setting=setting, details=details)


def _steps_to_target(found: Certificate) -> float:
    """Return the first check at which the gap is a millionth of its start, or NaN."""
    reached = found.trace.steps[found.trace.gap <= 1e-6 * found.initial_gap]
    return float(reached[0]) if len(reached) else math.nan


def _column(rows: list[dict[str, Any]], key: str) -> Floats:
    """Return a column, with NaN where JSON had no number: that leaves the claim unmeasured."""
    return np.array([row[key] for row in rows], dtype=np.float64)
