"""The scikit-learn estimators."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from postprint.core.arrays import Floats
from postprint.core.checks import MAX_CEILING, check_count, check_number
from postprint.core.errors import InputError
from postprint.core.files import PathLike
from ..algorithm.orders import Sampling
from ..algorithm.problem import (
    Matrix,
    Problem,
    as_amounts,
    as_weights,
    reported_as_input,
    without_duplicates,
)
from ..algorithm.solver import solve
from ..files import model_file
from ..files.model_file import Layout

_ACCEPTED = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class LinearModel(BaseEstimator):  # type: ignore[misc]
    """What the classifier and the regressor share."""

    coef_: Floats
    intercept_: Any  # an array in the classifier and a float in the regressor, as in scikit-learn
    _layout: Layout | None  # how a file's columns became X, which only the command line knows

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which holds no pickle and none of the rows."""
        check_is_fitted(self)
        model_file.save_model(path, self)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model that `save` or `postprint finitesum fit` wrote."""
        model = model_file.load_model(path, FiniteSumClassifier, FiniteSumRegressor)
        if not isinstance(model, cls):
            name = type(model).__name__
            raise InputError(f"{path}: holds a {name}. Read it with {name}.load.")
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _problem(
        self, x: Matrix, targets: Floats, weights: Floats, *, classes: int, strength: float
    ) -> Problem:
        check_number("l1_ratio", self.l1_ratio, most=1)
        if self.fit_intercept not in (True, False):
            raise InputError(
                f"fit_intercept: expected True or False, found {self.fit_intercept!r}."
            )
        return Problem(
            x=without_duplicates(x),
            targets=targets,
            weights=weights / weights.mean(),
            classes=classes,
            l1=float(strength) * float(self.l1_ratio),
            l2=float(strength) * (1 - float(self.l1_ratio)),
            fit_intercept=bool(self.fit_intercept),
        )

    def _solve(self, problem: Problem) -> tuple[Floats, Floats]:
        """Return the coefficients and intercepts, and keep the record of the run."""
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter, most=MAX_CEILING)
        solution = solve(
            problem,
            self._start(problem),
            method=self.method,
            sampling=self.sampling,
            step=self.step,
            tol=self.tol,
            max_iter=self.max_iter,
            rng=self._generator(),
        )
        point, self.history_ = solution.point, solution.history
        self.n_iter_, self.step_ = int(self.history_[-1]["epoch"]), self.history_[-1]["step"]
        self.objective_, self.grad_norm_ = point.objective, point.grad_norm
        self.converged_ = bool(point.grad_norm <= self.tol)
        self._layout = None
        return point.coef, point.intercept

    def _start(self, problem: Problem) -> tuple[Floats, Floats]:
        coef, intercept = np.zeros((problem.outputs, problem.x.shape[1])), np.zeros(problem.outputs)
        if self.warm_start and hasattr(self, "coef_"):
            if np.atleast_2d(self.coef_).shape != coef.shape:
                raise InputError(
                    "warm_start: the columns or classes differ from the last fit's. Turn it off."
                )
            coef[:], intercept[:] = self.coef_ * ~problem.empty_columns(), self.intercept_
        elif not problem.classes:
            intercept[:] = np.mean(problem.weights * problem.targets)
        return coef, intercept * problem.fit_intercept

    def _generator(self) -> np.random.Generator:
        with reported_as_input():
            if isinstance(self.random_state, Integral):
                return np.random.default_rng(int(self.random_state))
            return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))

    def _scores(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        with reported_as_input():
            x = validate_data(self, X, reset=False, **_ACCEPTED)
        return np.asarray(x @ self.coef_.T + self.intercept_)


class FiniteSumClassifier(ClassifierMixin, LinearModel):  # type: ignore[misc]
    """Logistic regression, binary or multinomial, by SAGA, SAG or IAG.

    The objective is `LogisticRegression`'s, divided by the total weight of the rows.

    Args:
        C: The inverse strength of the penalty; `inf` for none.
        l1_ratio: L1's share of the penalty. Above 0 it needs SAGA.
        method: `saga`, `sag`, or `iag`, which is SAG in a fixed order.
        sampling: `iid`, `shuffle`, `cyclic`, `importance`, row indices to repeat, or a `Markov`
            chain. `auto` gives SAGA `shuffle`, or `importance` if the rows' lengths or weights
            are uneven; SAG `iid`; and IAG `cyclic`.
        step: `auto` is fast, and adapts to the objective's progress. A number is kept as it is.
            `safe` and `paper` are the sizes that `certify` uses, and are very slow.
        fit_intercept: Whether to add an intercept, which is not penalized.
        class_weight: A weight for each class, or `"balanced"`.
        tol: Stop once no entry of the true gradient exceeds this.
        max_iter: The most passes over the rows.
        warm_start: Start from the last fit's coefficients.
        random_state: Seeds the order of the rows.

    Attributes:
        classes_: The labels, sorted.
        coef_: Shape `(1, columns)` for two classes, otherwise `(classes, columns)`.
        intercept_: One for each row of `coef_`.
        n_iter_: The passes made.
        converged_: Whether `grad_norm_` reached `tol`.
        objective_: The mean loss plus the penalties.
        grad_norm_: The largest entry of the gradient, or with L1 of the least subgradient.
        step_: The last step size.
        history_: A dict for each check, with `epoch`, `objective`, `grad_norm` and `step`.

    Examples:
        >>> model = FiniteSumClassifier().fit([[0], [1], [3], [4]], ["no", "no", "yes", "yes"])
        >>> model.predict([[0.5], [5]]).tolist()
        ['no', 'yes']
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        l1_ratio: float = 0.0,
        method: str = "saga",
        sampling: Sampling = "auto",
        step: str | float = "auto",
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-4,
        max_iter: int = 1000,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.method = method
        self.sampling = sampling
        self.step = step
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from dense or sparse rows. C-ordered and CSR floats are not copied."""
        if np.inf != self.C:
            check_number("C", self.C, above=0)
        with reported_as_input():
            x, labels = validate_data(self, X, y, order="C", **_ACCEPTED)
            check_classification_targets(labels)
        classes = np.unique(labels)
        codes = np.searchsorted(classes, labels)
        weights = as_weights(sample_weight, len(labels))
        if self.class_weight is not None:
            weights = weights * self._class_weights(classes, labels, weights)[codes]
        present = classes[np.bincount(codes, weights) > 0].tolist()
        if len(present) < 2:
            found = f"only one class, {present[0]!r}," if present else "no class"
            raise InputError(f"y: {found} has any weight. Give rows of at least two classes.")
        targets, strength = codes.astype(np.float64), 1 / float(self.C) / float(weights.sum())
        if strength == np.inf:
            raise InputError(f"C: {self.C:g} is so small that the penalty overflows. Raise it.")
        problem = self._problem(x, targets, weights, classes=len(classes), strength=strength)
        self.coef_, self.intercept_ = self._solve(problem)
        self.classes_: NDArray[Any] = classes
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's score, or for two classes the log-odds of the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return each row's likeliest class."""
        likeliest = self._class_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probabilities, shape `(rows, classes)`."""
        return np.asarray(special.softmax(self._class_scores(X), axis=1))

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithms of the probabilities."""
        return np.asarray(special.log_softmax(self._class_scores(X), axis=1))

    def _class_scores(self, X: ArrayLike) -> Floats:
        scores = self._scores(X)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores

    def _class_weights(
        self, classes: NDArray[Any], labels: NDArray[Any], weights: Floats
    ) -> Floats:
        with reported_as_input(), np.errstate(divide="ignore"):
            factors = compute_class_weight(
                self.class_weight, classes=classes, y=labels, sample_weight=weights
            )
        if self.class_weight == "balanced":
            factors[np.isinf(factors)] = 0  # a class whose rows all weigh nothing
        for label, factor in zip(classes.tolist(), factors.tolist(), strict=True):
            check_number(f"class_weight[{label!r}]", factor)
        return np.asarray(factors)


class FiniteSumRegressor(RegressorMixin, LinearModel):  # type: ignore[misc]
    """Ridge, lasso and elastic-net regression by SAGA, SAG or IAG.

    The objective is `ElasticNet`'s: half the weighted mean squared error, plus
    `alpha * (l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 * |coef|^2)`. So `Ridge(alpha=a)` on `n`
    rows is `alpha=a / n` here. `tol` is in the units of the gradient: lower it for a tiny target.

    The other options and the attributes are those of `FiniteSumClassifier`, except that `coef_`
    is a vector and `intercept_` a number.

    Examples:
        >>> model = FiniteSumRegressor(alpha=0, tol=1e-9).fit([[0], [1], [2]], [1, 3, 5])
        >>> model.predict([[10]]).round(6).tolist()
        [21.0]
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.0,
        method: str = "saga",
        sampling: Sampling = "auto",
        step: str | float = "auto",
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = 1000,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.method = method
        self.sampling = sampling
        self.step = step
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from dense or sparse rows. C-ordered and CSR floats are not copied."""
        check_number("alpha", self.alpha)
        with reported_as_input():
            x, values = validate_data(self, X, y, order="C", y_numeric=True, **_ACCEPTED)
        targets = as_amounts(values)
        weights = as_weights(sample_weight, len(targets))
        problem = self._problem(x, targets, weights, classes=0, strength=self.alpha)
        coef, intercept = self._solve(problem)
        self.coef_, self.intercept_ = coef[0], float(intercept[0])
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return each row's predicted target."""
        return self._scores(X)
