"""A search's answer: always a plan that it tried."""

import time
from collections.abc import Callable

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, warn
from ..checking.optimum import ModelOptimum, ObservedRow, Optimum, Plan, name_ranges
from .acquisition import Outlook
from .belief import one_thread
from .next_plans import Search
from .results import Results

_DEVIATIONS = 1.2816  # either way, for an 80% range
_UNSETTLED = 0.25  # a gain left over, in the scores' standard deviations, that is worth a warning


def recommend(
    search: Search, x: Floats, observed: Floats, named: Callable[[Floats], Plan]
) -> Optimum:
    """Return the best allowed plan tried or, with noise, the one whose mean should be best.

    Args:
        search: The search.
        x: Its plans.
        observed: Their results.
        named: Gives a plan in the user's terms.
    """
    started, cost, space = time.perf_counter(), search.costs(observed), search.space
    done, sign = np.isfinite(cost), search.target.sign
    results = Results.of(x[done], cost[done])
    allowed = np.flatnonzero(space.contains(results.plans))
    if not len(allowed):
        raise InputError(
            f"none of the {len(x):,} plans tried both meets the rules and has a "
            f"{search.target.name}. Raise `evaluations` to go on, or change the bounds."
        )
    row = allowed[results.means[allowed].argmin()]
    plan, of_row = results.plans[row], float(results.means[row])
    low = expected = high = of_row
    better, notices = None, []
    if space.covering(x).columns.varying.any():
        with one_thread():
            outlook = Outlook.of(space, x, cost)
            belief, rival = outlook.belief, outlook.likeliest_best(search.generator(len(x)))
        known, (scores, variances) = belief.results.plans, belief.tried
        [place] = np.flatnonzero((known == plan).all(axis=1))
        # Without any repeat, as in a sheet that was planned elsewhere, the model must tell.
        if results.noisy or (not results.repeats and belief.suspects_noise):
            of_row = float(belief.mean_cost(scores[place], plan))
            place = np.where(space.contains(known), scores, np.inf).argmin()
            reach = _DEVIATIONS * np.sqrt(variances[place]) * np.array([-1, 0, 1])
            plan = known[place]
            low, expected, high = belief.mean_cost(scores[place] + reach, plan).tolist()
        if rival and (gain := scores[place] - rival[1]) > 1e-6:
            here, there = belief.scale.cost(np.array([scores[place], rival[1]])).tolist()
            better = rival[0], expected - (here - there)
            if gain > _UNSETTLED:
                message = "the model expects much better of an untried plan. Raise `evaluations`."
                notices.append(warn("search_unsettled", message))
    elif results.noisy:  # there is only one plan
        error = _DEVIATIONS * float(results.cost.std(ddof=1)) / len(results.cost) ** 0.5
        low, high = expected - error, expected + error
    hope, hoped = better or (plan, expected)
    region = space.region
    return Optimum(
        "feasible",
        x=named(plan),
        predicted=sign * expected,
        expected=sign * expected,
        interval=(low, high) if sign > 0 else (-high, -low),
        model_optimum=ModelOptimum(x=named(hope), predicted=sign * hoped),
        bounds=name_ranges(region, region.lower, region.upper),
        seconds=time.perf_counter() - started,
        best_observed=ObservedRow(
            x=named(results.plans[row]),
            observed=sign * float(results.means[row]),
            predicted=sign * of_row,
            rows=int(results.counts[row]),
        ),
        binding=region.binding(plan),
        warnings=notices,
    )
