"""What someone would fit in flownet's place. Each gets ranks, logarithms and the same search."""

from collections.abc import Callable

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from postprint.core.arrays import Floats
from ...algorithm.checking.neighbors import TRIALS, expected_improvement, neighbors
from ...algorithm.minimize.region import Region
from ...algorithm.survey.gaussian_process import Kernel, Points, Posterior
from ...algorithm.survey.scales import PlanScale

Predictor = Callable[[Floats], Floats]


def rival_plans(x: Floats, cost: Floats, region: Region, seed: int) -> dict[str, Floats]:
    """Return each rival's plan and then its untried trials, as rows."""
    x, plan = np.unique(x, axis=0, return_inverse=True)
    repeats = np.bincount(plan.ravel()).astype(np.float64)
    cost = np.bincount(plan.ravel(), cost) / repeats
    scale, y = PlanScale.of(x), np.log(cost) if cost.min() > 0 else cost
    y, ranks = (y - y.mean()) / y.std(), scale.position(x)

    quadratic = make_pipeline(PolynomialFeatures(2), RidgeCV(np.logspace(-4, 3, 15)))
    quadratic.fit(2 * ranks - 1, y, ridgecv__sample_weight=repeats)
    forests = [
        GradientBoostingRegressor(max_depth=depth, subsample=0.8, random_state=seed).fit(
            ranks, y, sample_weight=repeats
        )
        for depth in (2, 4, 6)
    ]
    trees = min(forests, key=lambda forest: forest.oob_scores_[-20:].mean())

    def points(plans: Floats) -> Points:
        return Points(scale.position(plans), np.ones((len(plans), 1)))

    process = Posterior(Kernel.fit(points(x), y, 1 / repeats), points(x), y, 1 / repeats)

    def lack_of_promise(plans: Floats) -> Floats:
        mean, variance = process.marginals(points(plans))
        return -expected_improvement(mean, np.sqrt(variance), y.min())

    predictors: dict[str, Predictor] = {
        "quadratic": lambda plans: quadratic.predict(2 * scale.position(plans) - 1),
        "boosted trees": lambda plans: trees.predict(scale.position(plans)),
        "Gaussian process": lambda plans: process.mean(points(plans)),
        "Gaussian process, expected improvement": lack_of_promise,
    }
    return {name: _search(predict, x, cost, region, seed) for name, predict in predictors.items()}


def _search(predict: Predictor, x: Floats, cost: Floats, region: Region, seed: int) -> Floats:
    """Look around the best rows, and then twice around the best plans found."""
    rng = np.random.default_rng(seed)
    plans = x[np.argsort(cost)]
    for _ in range(3):
        plans = np.unique(np.vstack([plans[:200], neighbors(plans[:10], x, region, rng)]), axis=0)
        plans = plans[rng.permutation(len(plans))]  # trees tie, and sorted plans are all alike
        plans = plans[np.argsort(predict(plans), kind="stable")]
    tried = set(map(tuple, x.tolist()))
    untried = [plan for plan in plans.tolist() if tuple(plan) not in tried]
    return np.array([plans[0], *untried[:TRIALS]])
