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
from ..algorithm.problem import Problem
from ..algorithm.reductions import Matrix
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
        targets, fit_intercept = targets.astype(np.float64), self.fit_intercept
        plain = Problem.of(self.x, targets, weights, classes=classes, fit_intercept=fit_intercept)
        return replace(plain, l1=float(self.l1), l2=float(self.l2))


def read_task(
    data: Path, what: TaskOptions, options: TableOptions, *, can_choose: bool = False
) -> tuple[Task, Examples]:
    """Return the fit that is asked for, and the rows behind it."""
    if what.chosen and not can_choose:
        raise InputError(f"{what.chosen[0]}: only `fit` can choose a penalty. Give a number.")
    rows, loss = _read_examples(data, what, options), what.loss or "logistic"
    l1, l2 = what.penalty("l1") or 0.0, what.penalty("l2")
    task = Task(x=rows.x, y=rows.y, weights=rows.weights, loss=loss, l1=l1, l2=0.0)
    return replace(task, l2=1 / task.total_weight if l2 is None else l2), rows


def solver_options(how: MethodOptions, step: str) -> dict[str, Any]:
    """Return `method`, `sampling` and `step`, as the estimators and `certify` take them."""
    options: dict[str, Any] = {"sampling": read_chain(how.chain) if how.chain else how.sampling}
    if how.method not in (None, "auto"):  # or each takes its own default
        options["method"] = how.method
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
