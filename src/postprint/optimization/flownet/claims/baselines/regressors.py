"""Boosted trees and a quadratic on the same columns, for questions with context or a limit."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from postprint.core.arrays import Floats

Rival = tuple[Callable[[Floats], Floats], Floats]

_TREES = (1, 0.4, 3, 1.0), (2, 0.2, 5, 1.0), (3, 0.05, 5, 1.0), (4, 0.05, 5, 0.4), (6, 0.04, 5, 0.6)


def fit_rivals(x: Floats, y: Floats, seed: int) -> dict[str, Rival]:
    """Return each rival's predictor and held-out predictions. Those tune an average of trees."""
    ridge = RidgeCV(np.logspace(-3, 4, 15))
    families: dict[str, list[Any]] = {
        "boosted trees": [
            HistGradientBoostingRegressor(
                max_depth=depth,
                learning_rate=rate,
                min_samples_leaf=leaf,
                max_features=share,
                random_state=seed,
            )
            for depth, rate, leaf, share in _TREES
        ],
        "quadratic": [make_pipeline(StandardScaler(), PolynomialFeatures(2), ridge)],
    }
    rivals = {}
    for name, models in families.items():
        unseen = [cross_val_predict(model, x, y, cv=KFold(5)) for model in models]
        order = np.argsort([np.mean((one - y) ** 2) for one in unseen])
        means = np.cumsum(np.array(unseen)[order], axis=0) / np.arange(1, len(order) + 1)[:, None]
        last = int(((means - y) ** 2).mean(axis=1).argmin())
        kept = VotingRegressor([(str(place), models[place]) for place in order[: last + 1]])
        rivals[name] = kept.fit(x, y).predict, means[last]
    return rivals
