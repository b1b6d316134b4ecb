"""The default answer on wide tables. Each function is one job."""

from typing import Any

import numpy as np

from postprint.claims import Stopwatch, run_isolated
from postprint.core.arrays import Floats
from ...api.estimator import FlowNetRegressor
from ..baselines.wide import plan_by_curves, plan_by_process
from .wide_costs import wide_cost

_LEAST_REGRET = 0.1  # in percent, so that regrets have ratios


def wide_trial(family: str, columns: int, seed: int, *, with_trials: bool) -> dict[str, Any]:
    """Return the regret, in percent, of the default answer and of its rivals."""
    rng = np.random.default_rng(seed)
    cost = wide_cost(family, columns, rng)
    x = cost.draw(rng)

    def answer(table: Floats) -> tuple[Floats, Floats]:
        best = FlowNetRegressor(random_state=seed).fit(table, cost(table)).minimize()
        found = np.array([list((plan or {}).values()) for plan in (best.x, *best.trials)], float)
        return found[0], found[1:]

    plan, trials = answer(x)
    plans = {
        "flownet": plan,
        "curves": plan_by_curves(x, cost(x)),
        "Gaussian process": plan_by_process(x, cost(x)),
        "best row": x[cost(x).argmin()],
    }
    if with_trials:
        plans["after trials"] = answer(np.vstack([x, trials]))[0]
    regrets = 100 * (cost(np.array(list(plans.values()))) / cost.least - 1)
    return dict(zip(plans, np.maximum(regrets, _LEAST_REGRET), strict=True))


def growth_trial(family: str, columns: int, seed: int) -> dict[str, float]:
    """Return the CPU time and the added memory of a fit and its answer, in a process of its own."""
    isolated = run_isolated(_timed_answer, {"family": family, "columns": columns, "seed": seed})
    return {"seconds": isolated.value, "megabytes": isolated.added_bytes / 1e6}


def _timed_answer(family: str, columns: int, seed: int) -> float:
    rng = np.random.default_rng(seed)
    cost = wide_cost(family, columns, rng)
    observed = cost(x := cost.draw(rng))
    FlowNetRegressor("coupled").fit(x[:100, :2], observed[:100]).minimize()  # loads the kernels
    with Stopwatch() as watch:
        FlowNetRegressor(random_state=seed).fit(x, observed).minimize()
    return watch.seconds
