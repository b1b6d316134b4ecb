"""Boosted trees and a quadratic on the same columns, for questions with context or a limit."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from postprint.core.arrays import Floats

Rival = tuple[Callable[[Floats], Floats], Floats]


def fit_rivals(x: Floats, y: Floats, seed: int) -> dict[str, Rival]:
    """Return each rival's predictor and held-out predictions. The trees are tuned on those."""
    ridge = RidgeCV(np.logspace(-3, 4, 15))
    families: dict[str, list[Any]] = {
        "boosted trees": [
            HistGradientBoostingRegressor(
                max_depth=depth, learning_rate=rate, min_samples_leaf=leaf, random_state=seed
            )
            for depth, rate, leaf in ((1, 0.4, 3), (2, 0.2, 5), (4, 0.05, 10), (4, 0.1, 20))
        ],
        "quadratic": [make_pipeline(StandardScaler(), PolynomialFeatures(2), ridge)],
    }
    rivals = {}
    for name, models in families.items():
        unseen = [cross_val_predict(model, x, y, cv=KFold(5)) for model in models]
        best = int(np.argmin([np.mean((one - y) ** 2) for one in unseen]))
        rivals[name] = models[best].fit(x, y).predict, unseen[best]
    return rivals
