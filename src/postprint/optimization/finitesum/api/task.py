"""Fits as the command line and the benchmarks state them: on files, with mean-loss penalties."""

import copy
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from postprint.core.tables import Table, TableOptions, read_table
from ..algorithm.problem import Matrix, Problem
from ..files import encoding
from ..files.encoding import Examples
from ..files.readers import is_svmlight, read_chain
from ..options import MethodOptions, TaskOptions
from .estimators import FiniteSumClassifier, FiniteSumRegressor, LinearModel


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


def read_task(data: Path, what: TaskOptions, options: TableOptions) -> tuple[Task, Examples]:
    """Return the fit that is asked for, and the rows behind it."""
    rows, loss = _read_examples(data, what, options), what.loss or "logistic"
    task = Task(x=rows.x, y=rows.y, weights=rows.weights, loss=loss, l1=what.l1, l2=0.0)
    return replace(task, l2=1 / task.total_weight if what.l2 is None else what.l2), rows


def solver_options(how: MethodOptions, step: str) -> dict[str, Any]:
    """Return `method`, `sampling` and `step`, as the estimators and `certify` take them."""
    options = {
        "method": how.method,
        "sampling": read_chain(how.chain) if how.chain else how.sampling,
    }
    try:
        return {**options, "step": float(step)}
    except ValueError:
        return {**options, "step": step}


def predict_file(
    model: LinearModel, data: Path, options: TableOptions
) -> tuple[dict[str, Any], Table | None]:
    """Return the predictions for a file, with any classes and probabilities, and its table."""
    rows = None if is_svmlight(data) else read_table(data, options)
    x = (
        encoding.encode_svmlight(data, model)
        if rows is None
        else encoding.encode_table(rows, model)
    )
    if hasattr(model, "feature_names_in_"):
        model = copy.copy(model)
        del model.feature_names_in_  # the columns have been matched already
    found = {"predictions": model.predict(x)}
    if hasattr(model, "classes_"):
        found |= {"classes": model.classes_, "probabilities": model.predict_proba(x)}
    return found, rows


def _read_examples(data: Path, what: TaskOptions, options: TableOptions) -> Examples:
    if is_svmlight(data):
        if what.weight or what.features or what.ignore or what.categorical:
            raise InputError(
                f"{data}: an svmlight file has no named columns. Leave out `weight`, "
                "`features`, `ignore` and `categorical`."
            )
        return encoding.from_svmlight(data, what.loss)
    table = read_table(data, options)
    if what.target is None:
        raise InputError(f"{data}: which column is to be learned? Name it with `target`.")
    return encoding.from_table(table, what.target, what)
