"""Searches within a budget of evaluations, by flownet and by Optuna's samplers."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from postprint.claims import Stopwatch
from postprint.core.arrays import Floats
from ...algorithm.search.answer import recommend
from ...algorithm.search.next_plans import Search
from ...algorithm.surrogate import Target
from ...api.optimize import optimize
from ...api.search_space import Decisions
from .simulators import Simulator, draw_simulator

OURS, SAMPLER, TPE, GP = "optimize", "FlowNetSampler", "TPE", "GPSampler"
REREAD = "TPE's trials, our answer"


def search_trial(name: str, seed: int, evaluations: int, searchers: list[str]) -> dict[str, Any]:
    """Return each searcher's true cost, regret in percent, and CPU time outside the function."""
    simulator, costs, seconds, lead = draw_simulator(name, seed), {}, {}, None
    for who in searchers:
        if who == GP:
            _study(simulator, _Recorder(simulator, seed), who, seed, 11)  # loads torch, untimed
        recorder = _Recorder(simulator, seed)
        with warnings.catch_warnings(), Stopwatch() as watch:
            warnings.simplefilter("ignore")
            search = _optimize if who == OURS else _study
            plan = search(simulator, recorder, who, seed, evaluations)
        seconds[who] = watch.seconds - recorder.seconds
        costs[who] = float(simulator.cost(plan[None])[0])
        if who == OURS:
            lead = costs[who] - min(recorder.results)
        if who == TPE and simulator.noisy_cost:
            # Optuna answers with its luckiest trial. This tells searching from denoising.
            costs[REREAD] = float(simulator.cost(_reread(simulator, recorder, seed)[None])[0])
    regret = {who: 100 * (cost / simulator.least - 1) for who, cost in costs.items()}
    return {"case": name, "cost": costs, "regret": regret, "seconds": seconds, "above_tried": lead}


class _Recorder:
    """A simulator as a function of one plan. Each searcher meets the same random numbers."""

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator, self._rng = simulator, np.random.default_rng([seed, 1])
        self.plans: list[Floats] = []
        self.results: list[float] = []
        self.seconds = 0.0

    def __call__(self, plan: Floats) -> float:
        noisy_cost, rows = self._simulator.noisy_cost, plan[None]
        with Stopwatch() as watch:
            [result] = noisy_cost(rows, self._rng) if noisy_cost else self._simulator.cost(rows)
        self.seconds += watch.seconds
        self.plans.append(plan)
        self.results.append(float(result))
        return float(result)


def _declared(simulator: Simulator) -> dict[str, Any]:
    if simulator.levels:
        return {"bounds": None, "choices": {f"x{j}": x for j, x in enumerate(simulator.levels)}}
    ends = zip(simulator.low, simulator.high, strict=True)
    return {"bounds": {f"x{j}": pair for j, pair in enumerate(ends)}, "where": simulator.where}


def _as_row(plan: dict[str, Any] | None) -> Floats:
    return np.array(list((plan or {}).values()), dtype=np.float64)


def _optimize(
    simulator: Simulator, run: Callable[[Floats], float], who: str, seed: int, evaluations: int
) -> Floats:
    options = {**_declared(simulator), "evaluations": evaluations, "seed": seed}
    return _as_row(optimize(lambda plan: run(_as_row(plan)), **options).x)


def _study(simulator: Simulator, run: _Recorder, who: str, seed: int, evaluations: int) -> Floats:
    """Return the best trial of a study, to which a table's levels are given by rank."""
    import optuna

    from ...api.optuna_sampler import FlowNetSampler

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    samplers: dict[str, Callable[[], optuna.samplers.BaseSampler]] = {
        TPE: lambda: optuna.samplers.TPESampler(seed=seed, multivariate=True),
        GP: lambda: optuna.samplers.GPSampler(seed=seed),
        SAMPLER: lambda: FlowNetSampler(seed=seed),
    }
    study = optuna.create_study(sampler=samplers[who]())
    region = Decisions.declare(**_declared(simulator)).space.region
    ranges = zip(simulator.low, simulator.high, strict=True)
    levels = simulator.levels or [np.arange(low, high + 1) for low, high in ranges]
    for _ in range(evaluations):
        trial = study.ask()
        plan = np.array(
            [x[trial.suggest_int(f"x{j}", 0, len(x) - 1)] for j, x in enumerate(levels)]
        )
        if simulator.where:  # a sampler cannot keep a sum, so it gets the nearest allowed plan
            plan = np.asarray(region.nearby(plan, region.upper - region.lower))
        study.tell(trial, run(plan))
    return run.plans[study.best_trial.number]


def _reread(simulator: Simulator, run: _Recorder, seed: int) -> Floats:
    decisions = Decisions.declare(**_declared(simulator))
    search = Search(decisions.space, Target("cost"), len(run.plans), seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _as_row(
            recommend(search, np.array(run.plans), np.array(run.results), decisions.plan).x
        )
