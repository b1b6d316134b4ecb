"""A fit as the command line and the benchmarks state it: penalties on the mean loss."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats
from postprint.optimization.finitesum.algorithm.problem import Matrix, Problem
from postprint.optimization.finitesum.api.estimators import FiniteSumClassifier, FiniteSumRegressor


@dataclass(frozen=True, kw_only=True)
class Task:
    """Minimize the weighted mean of a `logistic` or `squared` loss, plus the two penalties."""

    x: Matrix
    y: NDArray[Any]
    weights: Floats | None = None
    loss: str = "logistic"
    l1: float = 0.0
    l2: float
    fit_intercept: bool = True

    @property
    def total_weight(self) -> float:
        """What scikit-learn's penalties must be divided by, to apply to the mean loss."""
        return len(self.y) if self.weights is None else float(self.weights.sum())

    @property
    def parameters(self) -> dict[str, Any]:
        """The same objective for our estimators, `LogisticRegression` or `ElasticNet`."""
        strength = self.l1 + self.l2
        shared = {"l1_ratio": self.l1 and self.l1 / strength, "fit_intercept": self.fit_intercept}
        if self.loss == "squared":
            return {"alpha": strength, **shared}
        return {"C": 1 / (strength * self.total_weight) if strength else math.inf, **shared}

    def fit(self, **options: Any) -> FiniteSumClassifier | FiniteSumRegressor:
        """Return our estimator, fitted with these further options."""
        kind = FiniteSumRegressor if self.loss == "squared" else FiniteSumClassifier
        return kind(**self.parameters, **options).fit(self.x, self.y, self.weights)

    def problem(self) -> Problem:
        """Return the objective in the solver's own terms."""
        classes, targets = 0, self.y
        if self.loss == "logistic":
            labels, targets = np.unique(self.y, return_inverse=True)
            classes = len(labels)
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        return Problem(
            x=self.x,
            targets=targets.astype(np.float64),
            weights=weights / weights.mean(),
            classes=classes,
            l1=self.l1,
            l2=self.l2,
            fit_intercept=self.fit_intercept,
        )
