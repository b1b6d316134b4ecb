"""Searches within a budget of evaluations, by flownet and by Optuna's samplers."""

from collections.abc import Callable

import numpy as np

from postprint.core.arrays import Floats
from ...algorithm.next_plans import Search, search_region
from ...algorithm.surrogate import Target
from ...api.optimize import optimize
from ...files import examples
from ...files.examples import bike_replay
from .studies import _decision


def loop_trial(seed: int, evaluations: int) -> dict[str, float]:
    """Return the true cost that the loop and Optuna's TPE reach on noisy replays of the trips."""
    import optuna

    replay = bike_replay()
    bounds = {f"x{j}": (0, int(docks)) for j, docks in enumerate(replay.problem.high)}
    where = f"sum(*) == {examples.BIKE_FLEET}"
    region = search_region(bounds, where, ())

    def simulator() -> Callable[[Floats], float]:
        rng = np.random.default_rng(seed)  # each searcher meets the same days
        return lambda x: float(replay.cost(x[None], rng.integers(replay.days, size=5))[0])

    simulate = simulator()
    ours = optimize(
        lambda plan: simulate(np.array(list(plan.values()))),
        bounds,
        where=where,
        evaluations=evaluations,
        seed=seed,
    )

    simulate, tried = simulator(), []
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True))
    for _ in range(evaluations):
        trial = study.ask()
        wish = np.array([trial.suggest_int(name, *ends) for name, ends in bounds.items()], float)
        # TPE cannot keep a sum, so its plans get the projection that the loop's do.
        tried.append(np.asarray(region.nearby(wish, region.upper - region.lower)))
        study.tell(trial, simulate(tried[-1]))
    # To tell searching from denoising, TPE's trials also get the loop's last step.
    observed = np.array([trial.value for trial in study.trials])
    refitted = Search(region, Target("cost"), evaluations, seed).recommend(
        np.array(tried), observed
    )
    plans = [_decision(ours), tried[study.best_trial.number], _decision(refitted)]
    return dict(
        zip(("loop", "tpe", "tpe_with_our_last_fit"), replay.cost(np.array(plans)), strict=True)
    )
