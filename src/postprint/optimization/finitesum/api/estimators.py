"""The scikit-learn estimators."""

import mmap
import warnings
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from postprint.core.arrays import Floats
from postprint.core.checks import MAX_CEILING, check_count, check_number
from postprint.core.errors import InputError, PostprintWarning, check_choice
from postprint.core.files import PathLike
from postprint.core.progress import progress
from postprint.core.voice import voiced
from ..algorithm.inputs import as_amounts, as_weights, reported_as_input
from ..algorithm.orders import METHODS, Sampling
from ..algorithm.problem import Problem
from ..algorithm.reductions import Matrix, scores_of
from ..algorithm.solver import HISTORY, Settings, Solver
from ..algorithm.stopping import LOOSEST_TOL
from ..files import model_file
from ..files.model_file import Layout
from .resuming import open_store


class NotConvergedWarning(PostprintWarning, ConvergenceWarning):  # type: ignore[misc]
    """The passes ran out. A filter for either parent catches it."""


class Checked(NamedTuple):
    """A fit's input: the problem without its penalty, the rows' total weight, and any labels."""

    problem: Problem
    total_weight: float
    classes: NDArray[Any] | None = None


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
        model = model_file.load_model(path, *cls._kinds())
        if not isinstance(model, cls):
            name = type(model).__name__
            raise InputError(f"{path}: holds a {name}. Read it with {name}.load.")
        return model

    @classmethod
    def _kinds(cls) -> tuple[type["LinearModel"], type["LinearModel"]]:
        return FiniteSumClassifier, FiniteSumRegressor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _read(self, X: ArrayLike, y: ArrayLike, **checks: Any) -> tuple[Matrix, NDArray[Any]]:
        if self.fit_intercept not in (True, False):
            raise InputError(
                f"fit_intercept: expected True or False, found {self.fit_intercept!r}."
            )
        with reported_as_input():  # the first pass over the rows looks for NaN
            x, y = validate_data(self, X, y, ensure_all_finite=False, **_accepted(X), **checks)
        return x, np.asarray(y)

    def _settings(self) -> Settings:
        check_choice("method", self.method, ("auto", *METHODS))
        return Settings(
            method=self.method,
            sampling=self.sampling,
            step=self.step,
            tol=min(check_number("tol", self.tol), LOOSEST_TOL),
            max_iter=check_count("max_iter", self.max_iter, most=MAX_CEILING),
        )

    def _solve(self, checked: Checked, strength: float, l1_ratio: float) -> None:
        """Fit at one penalty, and keep the model and the record of the run."""
        problem = checked.problem.penalized(strength, check_number("l1_ratio", l1_ratio, most=1))
        settings, start = self._settings(), self._start(problem)
        solver = Solver(problem, settings, self._generator())
        with (
            open_store(problem, settings.max_iter, self.get_params()) as store,
            progress("fitting", settings.max_iter, unit="pass") as advance,
        ):
            solution = solver.solve(problem, start, store=store, advance=advance)
        point = solution.point
        self.history_ = [
            dict(zip(HISTORY, [int(epoch), *rest], strict=True))
            for epoch, *rest in solution.history
        ]
        self.n_iter_, self.step_ = int(self.history_[-1]["epoch"]), self.history_[-1]["step"]
        self.objective_, self.grad_norm_ = point.objective, point.grad_norm
        self.gap_, self.converged_ = solution.gap, solution.converged
        coef, intercept = problem.unpack(point.theta)
        if checked.classes is None:
            self.coef_, self.intercept_ = coef[0], float(intercept[0])
        else:
            self.coef_, self.intercept_, self.classes_ = coef, intercept, checked.classes
        self._layout = None
        if not self.converged_:
            self._warn_unconverged(settings)

    def _start(self, problem: Problem) -> Floats | None:
        if not (getattr(self, "warm_start", False) and hasattr(self, "coef_")):
            return None
        coef = np.atleast_2d(self.coef_)
        if coef.shape != (problem.outputs, problem.x.shape[1]):
            raise InputError(
                "warm_start: the columns or classes differ from the last fit's. Turn it off."
            )
        return problem.pack(coef, self.intercept_)

    def _warn_unconverged(self, settings: Settings) -> None:
        if self.n_iter_ < settings.max_iter:
            remedy = "Rounding allows no further progress: raise `tol`, or strengthen the penalty."
        elif settings.is_free:
            remedy = "Raise `max_iter`, or strengthen the penalty."
        else:
            remedy = "Raise `max_iter`, or leave `method`, `sampling` and `step` at auto."
        message = (
            f"Not converged after {self.n_iter_:,} passes: the objective may be above its minimum "
            f"by {self.gap_:.2g} of its value, and the gradient norm is {self.grad_norm_:.3g}. "
        )
        warnings.warn(NotConvergedWarning("not_converged", voiced(message + remedy)), stacklevel=4)

    def _generator(self) -> np.random.Generator:
        with reported_as_input():
            if isinstance(self.random_state, Integral):
                return np.random.default_rng(int(self.random_state))
            return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))

    def _scores(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        with reported_as_input():
            x = validate_data(self, X, reset=False, **_accepted(X) | {"order": None})
        return np.asarray(scores_of(x, self.coef_) + self.intercept_)


class FiniteSumClassifier(ClassifierMixin, LinearModel):  # type: ignore[misc]
    """Logistic regression, binary or multinomial, on columns in any units.

    The objective is `LogisticRegression`'s, divided by the total weight of the rows.

    Args:
        C: The inverse strength of the penalty; `inf` for none.
        l1_ratio: L1's share of the penalty. Above 0 it needs `auto` or `saga`.
        method: `auto` takes SAGA for wide, sparse rows and a Newton-type solver for the rest.
            The others are `saga`, `sag`, and `iag`, which is SAG in a fixed order. With a
            `sampling` or a `step` of your own, `auto` is `saga`.
        sampling: `iid`, `shuffle`, `cyclic`, `importance`, row indices to repeat, or a `Markov`
            chain. `auto` gives SAGA `shuffle`, or `importance` if the rows' lengths or weights
            are uneven; SAG `iid`; and IAG `cyclic`.
        step: `auto` suits each column's size, and adapts to the objective's progress. The others
            are the paper's plain steps, the same for every column: a number, or `safe` or
            `paper`, which are the sizes that `certify` uses, and are very slow.
        fit_intercept: Whether to add an intercept, which is not penalized.
        class_weight: A weight for each class, or `"balanced"`.
        tol: About the relative error of the scores. A fit stops once `gap_` is at most `tol**2`.
            Above 1e-3 it counts as 1e-3.
        max_iter: The most passes over the rows.
        warm_start: Start from the last fit's coefficients.
        random_state: Seeds the order of the rows.

    Attributes:
        classes_: The labels, sorted.
        coef_: Shape `(1, columns)` for two classes, otherwise `(classes, columns)`.
        intercept_: One for each row of `coef_`.
        n_iter_: The passes made.
        converged_: Whether the fit reached `tol`.
        objective_: The mean loss plus the penalties.
        gap_: A cautious estimate of how far that is above its minimum, as a share of it.
        grad_norm_: The largest entry of the gradient, or with L1 of the least subgradient.
        step_: The last step size, which for a full Newton-type step is 1.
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
        method: str = "auto",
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
        """Learn from dense or sparse rows. Mapped, C-ordered and CSR floats are not copied."""
        checked = self._check(X, y, sample_weight)
        self._solve(checked, self._strength("C", self.C, checked), self.l1_ratio)
        return self

    def _strength(self, name: str, value: float, checked: Checked) -> float:
        """Return the penalty on the mean loss that a value of `C` stands for."""
        if value != np.inf:
            check_number(name, value, above=0)
        if (strength := 1 / float(value) / checked.total_weight) == np.inf:
            raise InputError(f"{name}: {value:g} is so small that the penalty overflows. Raise it.")
        return strength

    def _check(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Checked:
        x, labels = self._read(X, y)
        if labels.dtype.kind not in "biu":
            with reported_as_input():
                check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        weights = as_weights(sample_weight, len(labels))
        if self.class_weight is not None:
            weights = weights * self._class_weights(classes, labels, weights)[codes]
        present = classes[np.bincount(codes, weights) > 0].tolist()
        if len(present) < 2:
            found = f"only one class, {present[0]!r}," if present else "no class"
            raise InputError(f"y: {found} has any weight. Give rows of at least two classes.")
        problem = Problem.of(
            x,
            codes.astype(np.float64),
            weights,
            classes=len(classes),
            fit_intercept=bool(self.fit_intercept),
        )
        return Checked(problem, float(weights.sum()), classes)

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
    """Ridge, lasso and elastic-net regression, on columns and a target in any units.

    The objective is `ElasticNet`'s: half the weighted mean squared error, plus
    `alpha * (l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 * |coef|^2)`. So `Ridge(alpha=a)` on `n`
    rows is `alpha=a / n` here.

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
        method: str = "auto",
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
        """Learn from dense or sparse rows. Mapped, C-ordered and CSR floats are not copied."""
        checked = self._check(X, y, sample_weight)
        self._solve(checked, self._strength("alpha", self.alpha, checked), self.l1_ratio)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return each row's predicted target."""
        return self._scores(X)

    def _strength(self, name: str, value: float, checked: Checked) -> float:
        return check_number(name, value)

    def _check(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Checked:
        x, values = self._read(X, y, y_numeric=True)
        weights, fit_intercept = as_weights(sample_weight, len(values)), bool(self.fit_intercept)
        problem = Problem.of(x, as_amounts(values), weights, classes=0, fit_intercept=fit_intercept)
        return Checked(problem, float(weights.sum()))


def _accepted(X: ArrayLike) -> dict[str, Any]:
    """Return what `validate_data` is to make of `X`. A mapped array keeps its type and order."""
    base: object = X
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, mmap.mmap) and isinstance(X, np.ndarray):
        is_readable = X.dtype.kind in "iub" or X.dtype in (np.float32, np.float64)
        if is_readable and X.dtype.isnative:
            return {"dtype": None}
    return {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "order": "C"}
