"""The estimators that choose their own penalty, by cross-validation."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numba import config as numba_config
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from postprint.core.arrays import Integers
from postprint.core.checks import MAX_WORKERS, check_count, check_number
from postprint.core.errors import InputError
from postprint.core.files import PathLike
from ..algorithm.curvature import MAX_VARIABLES
from ..algorithm.inputs import reported_as_input
from ..algorithm.orders import Sampling
from ..algorithm.path import Fold, Grid, PenaltyPath, default_grid, follow_path, usable_splits
from ..algorithm.problem import Problem
from ..algorithm.reductions import is_thin, scores_of
from ..algorithm.solver import Settings
from ..algorithm.stochastic import make_plan
from .estimators import Checked, FiniteSumClassifier, FiniteSumRegressor, LinearModel
from .resuming import open_store

Splits: TypeAlias = list[tuple[Integers, Integers]]

# The folds only rank penalties, for which a relative gap of 4e-4, at the most, is enough.
_FOLDS = Settings(tol=2e-2, max_iter=1000)
# On text the gap is bounded by L2 alone, which overstates it many times once L2 is weak.
_TEXT_FOLDS = Settings(tol=5e-2, max_iter=1000)
_THREADED_FROM = 300_000  # values in a pass; with fewer, the time goes to Python and threads queue


class Selecting(LinearModel):
    """What the two estimators share."""

    path_: PenaltyPath

    def plot_path(self, path: PathLike) -> Path:
        """Draw the held-out loss and the coefficients against the penalty: .png, .svg or .pdf."""
        from ..display.plots import save_path_plot

        check_is_fitted(self)
        found, has_classes = self.path_, hasattr(self, "classes_")
        own = f" (C = {self.C_:.3g})" if has_classes else ""
        title = f"The best penalty is {found.strengths[found.best]:.3g}{own}"
        loss = "log loss" if has_classes else "squared error"
        return save_path_plot(found, coefficient_names(self, found.watched), loss, title, path)

    @classmethod
    def _kinds(cls) -> tuple[type[LinearModel], type[LinearModel]]:
        return FiniteSumClassifierCV, FiniteSumRegressorCV

    def _select(
        self, checked: Checked, name: str, values: ArrayLike | None, groups: ArrayLike | None
    ) -> float:
        """Follow the path, fit all the rows at its best penalty, and return that strength."""
        problem, settings, rng = checked.problem, self._settings(), self._generator()
        ratios = [check_number("l1_ratio", x, most=1) for x in _listed("l1_ratio", self.l1_ratio)]
        if values is None:
            grids = [default_grid(problem, ratio) for ratio in ratios]
        elif np.ndim(values) == 0:  # which to scikit-learn is a count
            raise InputError(f"{name}: expected a list of values, or None, found {values!r}.")
        else:
            strengths = np.unique([self._strength(name, x, checked) for x in _listed(name, values)])
            grids = [Grid(ratio, strengths[::-1]) for ratio in ratios]
        check_settings(problem.penalized(1, max(ratios)), settings)
        splits = split_rows(problem, self.cv, groups, rng)
        if not splits:
            raise InputError(
                f"cv: of the {len(problem.targets):,} samples, no fold has rows both to learn from "
                "and to hold out. Give more rows of each class, or a fixed penalty."
            )
        with cross_validation(problem, splits, grids, rng, self.n_jobs, name == "Cs") as found:
            strength, ratio = float(found.strengths[found.best]), float(found.l1_ratios[found.best])
            self._solve(checked, strength, ratio)
        self.path_, self.l1_ratio_ = found, ratio
        return strength


class FiniteSumClassifierCV(Selecting, FiniteSumClassifier):
    """Logistic regression with the `C` that has the least held-out log loss.

    After choosing, it fits all the rows as `FiniteSumClassifier` would, and has the same
    attributes. The options not listed here apply to that last fit.

    Args:
        Cs: The values to try. By default three to a decade, over a range that suits the columns'
            units, until the held-out loss has stopped falling.
        l1_ratio: L1's share of the penalty, or several to choose among.
        cv: A number of folds, which are shuffled and stratified; or a scikit-learn splitter,
            such as `TimeSeriesSplit()`; or pairs of training and held-out indices.
        n_jobs: Threads for the folds. By default, or with -1, up to one for each core.

    Attributes:
        C_: The best `C`.
        l1_ratio_: The best L1 share.
        path_: A `PenaltyPath`, with the held-out loss and accuracy of all that was tried.

    Examples:
        >>> X = np.arange(40.0)[:, None]
        >>> model = FiniteSumClassifierCV([1e-6, 1]).fit(X, X[:, 0] > 20)
        >>> model.C_, model.predict([[3], [30]]).tolist()
        (1.0, [False, True])
    """

    def __init__(
        self,
        Cs: Sequence[float] | None = None,
        *,
        l1_ratio: float | Sequence[float] = 0.0,
        cv: Any = 5,
        n_jobs: int | None = None,
        method: str = "auto",
        sampling: Sampling = "auto",
        step: str | float = "auto",
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-4,
        max_iter: int = 1000,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.Cs = Cs
        self.l1_ratio = l1_ratio  # type: ignore[assignment]
        self.cv = cv
        self.n_jobs = n_jobs
        self.method = method
        self.sampling = sampling
        self.step = step
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the penalty, and learn from all the rows. Rows of one group share a fold."""
        checked = self._check(X, y, sample_weight)
        strength = self._select(checked, "Cs", self.Cs, groups)
        if self.Cs is None:
            self.C_ = 1 / strength / checked.total_weight
        else:  # the very value that was given, and not its inverse's inverse
            self.C_ = float(
                next(x for x in self.Cs if self._strength("Cs", x, checked) == strength)
            )
        return self


class FiniteSumRegressorCV(Selecting, FiniteSumRegressor):
    """Ridge, lasso or elastic net with the `alpha` that has the least held-out squared error.

    It is to `FiniteSumRegressor` as `FiniteSumClassifierCV` is to the classifier, with `alphas`
    and `alpha_` in place of `Cs` and `C_`.

    Examples:
        >>> X = np.arange(40.0)[:, None]
        >>> FiniteSumRegressorCV([1e-6, 1], l1_ratio=1).fit(X, 2 * X[:, 0]).alpha_
        1e-06
    """

    def __init__(
        self,
        alphas: Sequence[float] | None = None,
        *,
        l1_ratio: float | Sequence[float] = 0.0,
        cv: Any = 5,
        n_jobs: int | None = None,
        method: str = "auto",
        sampling: Sampling = "auto",
        step: str | float = "auto",
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = 1000,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.alphas = alphas
        self.l1_ratio = l1_ratio  # type: ignore[assignment]
        self.cv = cv
        self.n_jobs = n_jobs
        self.method = method
        self.sampling = sampling
        self.step = step
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the penalty, and learn from all the rows. Rows of one group share a fold."""
        checked = self._check(X, y, sample_weight)
        self.alpha_ = self._select(checked, "alphas", self.alphas, groups)
        return self


def split_rows(
    problem: Problem, cv: Any, groups: ArrayLike | None, rng: np.random.Generator
) -> Splits:
    """Return the usable splits. A number of folds is cut to what the rows allow."""
    targets, seed = problem.targets, int(rng.integers(2**31 - 1))
    if cv is None or isinstance(cv, Integral):
        count = check_count("cv", 5 if cv is None else cv, least=2)
        kind, most = KFold, len(targets)
        if groups is not None:
            kind, most = GroupKFold, len(np.unique(np.asarray(groups)))
        elif problem.classes:
            kind, most = StratifiedKFold, int(np.bincount(targets.astype(np.intp)).max())
        if most < 2:
            return []
        cv = kind(min(count, most), shuffle=True, random_state=seed)  # for tables come sorted
    with reported_as_input(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # see `usable_splits`
        pairs = list(check_cv(cv).split(problem.x, targets, groups))
    rows = np.arange(len(targets))
    try:
        return usable_splits(problem, [(rows[train], rows[test]) for train, test in pairs])
    except IndexError as error:
        raise InputError(f"cv: {error}. Give indices of the {len(rows):,} rows.") from None


def check_settings(problem: Problem, settings: Settings) -> None:
    """Refuse now what the last fit would refuse, after the long work of the folds."""
    if not settings.is_free:
        method = "saga" if settings.method == "auto" else settings.method
        make_plan(problem, method, settings.sampling, settings.step, 1)


@contextlib.contextmanager
def cross_validation(
    problem: Problem,
    splits: Splits,
    grids: Sequence[Grid],
    rng: np.random.Generator,
    n_jobs: int | None = None,
    is_summed: bool = False,
) -> Iterator[PenaltyPath]:
    """Yield the held-out losses at each penalty. They stay saved until the block succeeds."""
    passes = _FOLDS.max_iter * len(splits) * sum(len(grid.strengths) for grid in grids)
    if store := open_store(problem, passes, None):
        # Saved losses are kept as they are, so here the name must depend on every row.
        deviations = np.sqrt(np.where(problem.columns.live, problem.columns.variance, 1))
        probe = scores_of(problem.x, np.cos(np.arange(len(deviations))) / deviations)
        rows = [np.append(part, -1) for split in splits for part in split]
        named = ([grid.l1_ratio for grid in grids], problem.fit_intercept, is_summed)
        store = open_store(problem, passes, named, probe, *rows, *(x.strengths for x in grids))
    is_wide = is_thin(problem.x) and problem.x.shape[1] > max(problem.x.shape[0], MAX_VARIABLES)
    settings = _TEXT_FOLDS if is_wide and not any(x.l1_ratio for x in grids) else _FOLDS
    with store:
        with _threads(n_jobs, len(splits), problem) as each:
            rngs = rng.spawn(len(splits))
            folds = list(
                each(
                    lambda split, own: Fold(problem, split[0], split[1], settings, own, is_summed),
                    splits,
                    rngs,
                )
            )
            found = follow_path(problem, folds, grids, each=each, store=store)
        del folds  # and their Hessians
        yield found


def coefficient_names(model: LinearModel, places: Iterable[int]) -> list[str]:
    """Return the names of some entries of `coef_.ravel()`: the column, and of many the class."""
    names, first = getattr(model, "feature_names_in_", None), 0
    if model._layout and model._layout.first_index:
        first = model._layout.first_index
    found = []
    for output, column in (divmod(int(place), model.n_features_in_) for place in places):
        name = f"column {column + first}" if names is None else str(names[column])
        is_many = len(getattr(model, "classes_", ())) > 2
        found.append(f"{name} ({model.classes_[output]})" if is_many else name)
    return found


@contextlib.contextmanager
def _threads(
    n_jobs: int | None, folds: int, problem: Problem
) -> Iterator[Callable[..., Iterable[Any]]]:
    """Yield a `map` over the folds. The kernels and BLAS release the GIL."""
    if n_jobs in (None, -1):
        is_large = problem.entries * problem.outputs >= _THREADED_FROM
        n_jobs = getattr(numba_config, "NUMBA_NUM_THREADS", 1) if is_large else 1
    count = min(check_count("n_jobs", n_jobs, most=MAX_WORKERS), folds)
    if count == 1:
        yield map
        return
    with threadpool_limits(1), ThreadPoolExecutor(count) as pool:
        yield pool.map


def _listed(name: str, values: Any) -> list[Any]:
    listed: list[Any] = np.ravel(values).tolist()
    if not listed:
        raise InputError(f"{name}: the list is empty. Give at least one value.")
    return list(dict.fromkeys(listed))
