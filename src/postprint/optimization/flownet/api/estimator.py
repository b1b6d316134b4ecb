"""The scikit-learn estimator, which is the way in to everything else."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from postprint.core import extras
from postprint.core.arrays import Floats
from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike
from postprint.core.tables import Table, as_table
from ..algorithm.fitting import Fit, FitReport, fit_rows
from ..algorithm.network import Network
from ..algorithm.observations import Observations, as_matrix
from ..algorithm.surrogate import Surrogate
from ..algorithm.training import History
from ..files import model_file
from ..files.context_table import read_given
from ..files.decision_table import read_plans
from ..options import FitOptions, Loss, Structure
from .planner import Planner
from .training import fit_targets

if TYPE_CHECKING:
    from .torch_module import FlowNetwork


class FlowNetRegressor(Planner, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Learn the cost of decisions, and find a plan worth acting on.

    The model is a Deep Flow Network (Candogan and Foussoul, ICML 2026): the least cost of a flow
    whose supplies are a linear map of the decision. The structures and the training are ours.

    Args:
        structure: `general` learns the supply map; `stiff` keeps it fixed, which resists noise;
            `mconvex` feeds each column to one node, and is solved with no search; `quadratic` is
            a convex quadratic fit, and `separable` a convex curve for each column. `coupled` adds
            curves for the sums and differences that matter, and suits wide tables. `tables` adds
            each column's steps, and `dips` is the least of a few networks. `auto` races them, the
            last two only if the errors give cause. It also tries ranks and the target's logarithm,
            and fits most closely where costs are low.
        hidden: The sizes of the hidden layers.
        parallel_arcs: Arcs each way between a terminal and the root. More give smoother curves.
        epochs: Passes over the rows. By default 100, held to between 2,000 and 12,000 steps.
        batch_size: Rows in a step.
        learning_rate: Adam's peak rate. The default depends on the structure.
        validation_fraction: The share of distinct decisions that is held out. On a small table,
            `auto` holds out each such share in turn, and then fits all rows.
        maximize: The target is a concave gain. `minimize` then returns the greatest. With
            several targets, give the names of those that are gains.
        features: The decisions by name, or `"all"`. By default they are all columns but the
            context, and a named one that looks like an id, a result or a weekday is refused.
        continuous: Columns that take fractions, by name or position, or `"all"`. A column with
            many fractions in it needs no mention.
        levels: Columns such as 1, 10, 100, which are modelled by rank and keep to observed values.
        context: Columns of `X` that are known but not chosen, by name: numbers, text or dates,
            with blanks allowed. Plans are then made for a `given` context.
        log_target: Fit the target's logarithm. Predictions are converted back.
        loss: `auto` learns the mean cost, and sets aside a few enormous slips. `squared` heeds
            every row. `huber` learns a typical cost, whatever the bad days come to.
        random_state: Seeds the split, the start and the order of rows.

    Attributes:
        n_features_in_: The number of columns.
        feature_names_in_: Their names, if `X` had any. Otherwise constraints say `x0`, `x1`, ...

    Examples:
        >>> x = np.random.default_rng(0).integers(0, 20, (200, 2))
        >>> cost = (x[:, 0] - 12) ** 2 + 3 * (x[:, 1] - 9) ** 2
        >>> model = FlowNetRegressor(structure="quadratic").fit(x, cost)
        >>> best = model.minimize("x0 + x1 <= 13")
        >>> best.status, best.x
        ('optimal', {'x0': 6, 'x1': 7})
    """

    def __init__(
        self,
        structure: Structure | Literal["auto"] = "auto",
        *,
        hidden: Sequence[int] = (8,),
        parallel_arcs: int = 4,
        epochs: int | None = None,
        batch_size: int = 32,
        learning_rate: float | None = None,
        validation_fraction: float = 0.15,
        maximize: bool | str | Sequence[str] = False,
        features: str | Sequence[str] | None = None,
        continuous: str | Sequence[str | int] = (),
        levels: str | Sequence[str | int] = (),
        context: str | Sequence[str] = (),
        log_target: bool = False,
        loss: Loss = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.structure = structure
        self.hidden = hidden
        self.parallel_arcs = parallel_arcs
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.validation_fraction = validation_fraction
        self.maximize = maximize
        self.features = features
        self.continuous = continuous
        self.levels = levels
        self.context = context
        self.log_target = log_target
        self.loss = loss
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Learn the cost.

        Args:
            X: The decisions, shape `(rows, columns)`: at least 20 rows, at most 500 columns.
                A DataFrame's column of text is a choice among its values. With `context`, it has
                those columns too.
            y: What each one cost. A DataFrame may hold several targets, and each gets a model.
            sample_weight: Each row's weight in the loss.
            checkpoint: A folder that keeps each finished structure, so that a long fit resumes.
        """
        fit = fit_targets(
            X,
            y,
            sample_weight,
            self._options(),
            features=self.features,
            context=self.context,
            maximize=self.maximize,
            checkpoint=checkpoint,
        )
        return self._keep(fit, X)

    def predict(self, X: ArrayLike) -> Floats:
        """Return the predicted target of each row. Several targets get a column each."""
        if self._matches_by_name(self._fitted):
            return predict_table(self, as_table(X))[0]
        x = as_matrix(X)[0]
        try:
            validate_data(
                self, X if hasattr(X, "columns") else x, reset=False, skip_check_array=True
            )
        except ValueError as error:
            raise InputError(str(error)) from None
        return _predict(self._fit, x)

    def save(self, path: PathLike) -> None:
        """Write the model and its training rows to one file, whole or not at all."""
        parameters = self.get_params()
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        model_file.save_model(
            path, self._fitted, parameters, named=hasattr(self, "feature_names_in_")
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a saved model. Nothing in the file is executed."""
        fit, parameters, named = model_file.load_model(path)
        model = cls(**parameters)
        names = [*fit.report.features, *fit.report.context]
        model._fit, model.n_features_in_ = fit, len(names)
        if named:
            model.feature_names_in_ = np.array(names, dtype=object)
        return model

    def to_torch(self) -> "FlowNetwork":
        """Return a copy as a torch module (extra `torch`), if it is a plain convex network."""
        if self._fitted.context:
            raise InputError("a torch module takes decisions only. Fit without `context`.")
        if self._fitted.others:
            raise InputError("a torch module has one target. Fit that one alone.")
        extras.require("torch", "to_torch")
        from .torch_module import FlowNetwork

        return FlowNetwork._from_surrogate(self._surrogate, self.hidden, self.parallel_arcs)

    @classmethod
    def from_torch(cls, module: "FlowNetwork", X: ArrayLike, y: ArrayLike) -> Self:
        """Return a trained module as an estimator, which can `minimize`, `export` and `save`.

        Args:
            module: Its supplies and capacities are rounded in the copy.
            X: Rows that give the columns' names and ranges. Fractions make a column continuous.
            y: Their targets. The validation scores come from a share of these rows, so they
                flatter a module that was trained on them.
        """
        rows = Observations.of(X, y)
        if len(rows.names) != module.n_features:
            raise InputError(
                f"X has {len(rows.names)} columns, but the module has {module.n_features}."
            )
        model = cls(**module._estimator_parameters(rows))
        options = replace(model._options(), maximize=bool(model.maximize))
        return model._keep(fit_rows(rows, options, trained=module._trained()), X)

    @property
    def structure_(self) -> Structure:
        """The structure that was kept."""
        return self._fitted.report.structure

    @property
    def network_(self) -> Network:
        """Its graph and parameters. With `tables` or `dips`, it is only a part of the model."""
        return self._surrogate.network

    @property
    def report_(self) -> FitReport:
        """Scores, sizes and warnings."""
        return self._fitted.report

    @property
    def history_(self) -> History:
        """Its learning curve; empty for a structure that least squares fits."""
        return self._fitted.history

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    @property
    def _surrogate(self) -> Surrogate:
        return self._fitted.surrogate

    def _matches_by_name(self, fit: Fit) -> bool:
        is_some = self.features is not None and not np.array_equal(self.features, "all")
        return bool(fit.context or fit.report.categories or is_some)

    def _keep(self, fit: Fit, X: ArrayLike) -> Self:
        if self._matches_by_name(fit):  # a saved model lists its columns so
            X = pd.DataFrame(columns=[*fit.report.features, *fit.report.context])
        validate_data(self, X if hasattr(X, "columns") else fit.surrogate.x, skip_check_array=True)
        self._fit = fit
        return self

    def _options(self) -> FitOptions:
        parameters = self.get_params()
        state = parameters.pop("random_state")
        del (
            parameters["context"],
            parameters["features"],
            parameters["maximize"],
        )  # see `fit_targets`
        try:
            drawn = check_random_state(state).randint(2**31)
        except ValueError as error:
            raise InputError(f"random_state: {error}.") from None
        return FitOptions(**parameters, seed=int(state if isinstance(state, Integral) else drawn))


def fit_of(model: FlowNetRegressor) -> Fit:
    """Return all that a model has learned, for describing it."""
    return model._fitted


def predict_table(model: FlowNetRegressor, table: Table) -> tuple[Floats, int]:
    """Predict a table's rows, matching its columns by name, and count those out of range."""
    fit, features = model._fitted, None
    x = read_plans(table, fit.surrogate.columns)
    if fit.context:
        features = fit.context.encoder.encode(read_given(table, fit.context.encoder.columns))
    return _predict(fit, x, features), fit.surrogate.columns.rows_outside_range(x)


def _predict(fit: Fit, x: Floats, features: Floats | None = None) -> Floats:
    if outside := fit.surrogate.columns.rows_outside_range(x):
        message = f"{outside:,} of {len(x):,} rows leave the training range; trust those less."
        warn("outside_range", message)
    x, predictions = fit.surrogate.columns.encode(x), []
    for one in fit.targets.values():
        surrogate = one.surrogate
        if one.context and features is not None:
            cost = one.context.fit.cost(x, features) + surrogate.parts.tabled(x)
            values = surrogate.target.from_cost(cost)
        else:
            values = surrogate.predict(x)
        predictions.append(surrogate.with_usual_sign(values) if one.keeps_sign else values)
    return np.column_stack(predictions) if fit.others else predictions[0]
