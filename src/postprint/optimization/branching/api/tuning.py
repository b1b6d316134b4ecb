"""Zeroth-order tuning of a policy's parameters, by Bayesian optimization."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from postprint.core.files import PathLike, check_output
from postprint.core.jobs import open_pool
from postprint.core.progress import progress
from postprint.optimization.branching.algorithm.policy import Policy, as_policy, with_values
from postprint.optimization.branching.api.evaluation import (
    Evaluation,
    Evaluator,
    Objective,
    check_conditions,
    checkpoints_beside,
)
from postprint.optimization.branching.api.instances import Files, Instance, open_instances
from postprint.optimization.branching.api.solving import DEFAULT_TIME_LIMIT, check_solver
from postprint.optimization.branching.files.scip_settings import read_settings

_SPREAD_POINTS, _CANDIDATES = 7, 1000


@dataclass(frozen=True)
class Tuning:
    """A tuned policy, and its typical nodes, seconds or gap on the files it was tuned on."""

    policy: Policy
    before: float
    after: float
    instances: list[str]
    solves: int


def tune(
    policy: Policy | PathLike,
    instances: Files,
    *,
    calls: int = 24,
    objective: Objective = "nodes",
    settings: PathLike = "default",
    time_limit: float = DEFAULT_TIME_LIMIT,
    jobs: int = 1,
    cluster: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Policy:
    """Return the same formula with the parameter values that suit some problems best.

    Args:
        policy: A policy with parameters, its file, or a built-in name.
        instances: Problem files, or folders of them. Each call solves all that need branching.
        calls: How many sets of values to try, the current one included.
        objective: What to minimize: `nodes`, CPU `time`, or the `gap` at the time limit.
        settings: `default`, `paper`, `lean`, or a SCIP `.set` file.
        time_limit: Seconds on the clock for each solve.
        jobs: Local worker processes.
        cluster: A Dask scheduler's address. Its workers must see the files at the same paths.
        seed: Seed of the search and of SCIP.
        out: Where to save the policy. Checkpoints are kept beside it, so a rerun resumes.
    """
    return run_tuning(
        policy,
        instances,
        calls=calls,
        objective=objective,
        settings=settings,
        time_limit=time_limit,
        jobs=jobs,
        cluster=cluster,
        seed=seed,
        out=out,
    ).policy


def run_tuning(
    policy: Policy | PathLike,
    instances: Files,
    *,
    calls: int,
    objective: Objective,
    settings: PathLike,
    time_limit: float,
    jobs: int,
    cluster: str | None,
    seed: int,
    out: PathLike | None,
) -> Tuning:
    """Do the work of `tune`, and keep its figures."""
    policy, chosen = as_policy(policy), read_settings(settings)
    check_conditions(objective, time_limit, calls, seed)
    if not policy.parameters:
        raise InputError(
            "the policy has no parameter to tune. Add one, such as w = param(1, 0, 2), and use it "
            "in the score."
        )
    check_solver(chosen)
    problems = open_instances(instances)
    if out is not None:
        check_output(out, inputs=[settings, *(each.path for each in problems)])
    conditions = {
        "policy": policy.text,
        "files": [each.digest for each in problems],
        "objective": objective,
        "settings": chosen,
        "time_limit": time_limit,
        "seed": seed,
    }
    with (
        open_pool(jobs=jobs, cluster=cluster) as pool,
        checkpoints_beside(out, kind="branching.tuning", settings=conditions) as folder,
        progress("tuning", calls, unit="call") as advance,
    ):
        evaluator = Evaluator(objective, chosen, time_limit, seed, pool, folder and folder / "jobs")
        usable, _ = evaluator.probe(policy, problems, enough=len(problems))
        advance(1)
        train = [instance for instance, _ in usable]
        before = evaluator.summarize([result for _, result in usable])
        rng = np.random.default_rng(seed)
        tuned, after = tune_values(
            policy, before, evaluator, train, before.caps, calls=calls, rng=rng, advance=advance
        )
        evaluator.warn_of_failures()
        if out is not None:
            tuned.save(out)
    figures = evaluator.typical(before.cost), evaluator.typical(after.cost)
    return Tuning(tuned, *figures, [each.name for each in train], evaluator.solves)


def tune_values(
    policy: Policy,
    current: Evaluation,
    evaluator: Evaluator,
    instances: Sequence[Instance],
    caps: Sequence[float],
    *,
    calls: int,
    rng: np.random.Generator,
    advance: Callable[[int], object] = lambda count: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> tuple[Policy, Evaluation]:
    """Search a policy's parameter box, given its evaluation at its current values."""
    parameters = policy._program.parameters
    if not parameters:
        return policy, current
    low, high = np.array([(each.low, each.high) for each in parameters]).T
    tried = [(policy, current)]

    def costs(points: Floats) -> list[float]:
        variants = [with_values(policy, low + point * (high - low)) for point in points]
        evaluations = evaluator.evaluate(variants, instances, caps)
        tried.extend(zip(variants, evaluations, strict=True))
        advance(len(points))
        return [each.cost for each in evaluations]

    start = (np.array([each.value for each in parameters]) - low) / (high - low)
    best = minimize(costs, start, current.cost, calls=calls, rng=rng, should_stop=should_stop)
    return tried[best]


def minimize(
    costs: Callable[[Floats], list[float]],
    start: Floats,
    start_cost: float,
    *,
    calls: int,
    rng: np.random.Generator,
    should_stop: Callable[[], bool] = lambda: False,
) -> int:
    """Minimize over the unit cube, and return the number of the best call. `start` is call 0.

    Node counts jump about from one point to the next, so the lowest is mostly luck. The best point
    is the one that the model expects least of, among those that did no worse than the start.
    """
    points, values = start[None], [start_cost]
    while len(values) < calls and not should_stop():
        if len(values) == 1:
            design = stats.qmc.LatinHypercube(start.size, rng=rng)
            new = design.random(min(_SPREAD_POINTS, calls - 1))
        else:
            candidates = rng.random((_CANDIDATES, start.size))
            gains = _expected_improvement(_fit(points, values), points, candidates)
            new = candidates[[np.argmax(gains)]]
        points, values = np.vstack([points, new]), values + costs(new)
    if min(values) == start_cost:
        return 0
    expected = _fit(points, values).predict(points)
    return int(np.argmin(np.where(np.array(values) <= start_cost, expected, np.inf)))


def _fit(points: Floats, values: Sequence[float]) -> Any:
    signal = ConstantKernel(1.0, (0.1, 10.0)) * Matern(1.0, (0.2, 5.0), nu=2.5)
    model = GaussianProcessRegressor(signal + WhiteKernel(0.1, (1e-4, 1.0)), normalize_y=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(points, values)


def _expected_improvement(model: Any, points: Floats, candidates: Floats) -> Floats:
    mean, deviation = model.predict(candidates, return_std=True)
    gain = model.predict(points).min() - mean
    z = gain / deviation  # the noise term keeps the deviation above zero
    return np.asarray(gain * stats.norm.cdf(z) + deviation * stats.norm.pdf(z))
