"""The scikit-learn estimator, which is the way in to everything else."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from postprint.core import extras
from postprint.core.arrays import Floats
from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike
from postprint.core.runs import open_run
from postprint.core.tables import Table, TableLike, as_table
from ..algorithm.checking.optimum import Optimum
from ..algorithm.fitting import Fit, FitReport, fit_rows
from ..algorithm.minimize.region import Bounds, Where
from ..algorithm.network import Network
from ..algorithm.observations import Observations, as_matrix
from ..algorithm.surrogate import Surrogate
from ..algorithm.training import History
from ..files import model_file
from ..files.context_table import read_given, split_context
from ..files.lp_export import Export, export_program
from ..options import FitOptions, Loss, SolveOptions, Structure
from . import host_solvers, planning
from .planning import Constraints, Row, Rules, surrogate_in

if TYPE_CHECKING:
    from .torch_module import FlowNetwork


class FlowNetRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Learn a convex cost of whole-number decisions, and find a plan worth acting on.

    The model is a Deep Flow Network (Candogan and Foussoul, ICML 2026): the least cost of a flow
    whose supplies are a linear map of the decision. The structures and the training are ours.

    Args:
        structure: `general` learns the supply map; `stiff` keeps it fixed, which resists noise;
            `mconvex` feeds each column to one node, and is solved with no search; `quadratic` is
            a convex quadratic fit, which takes no training. `auto` races all four. It also tries
            ranks and the target's logarithm, and fits most closely where costs are low.
        hidden: The sizes of the hidden layers.
        parallel_arcs: Arcs each way between a terminal and the root. More give smoother curves.
        epochs: Passes over the rows. By default 100, held to between 2,000 and 12,000 steps.
        batch_size: Rows in a step.
        learning_rate: Adam's peak rate. The default depends on the structure.
        validation_fraction: The share of distinct decisions that is held out. On a small table,
            `auto` holds out each such share in turn, and then fits all rows.
        maximize: The target is a concave gain. `minimize` then returns the greatest.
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
        maximize: bool = False,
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
            X: The decisions, shape `(rows, columns)`: at least 20 rows, at most 100 columns.
                With `context`, a DataFrame that has those columns too.
            y: What each one cost.
            sample_weight: Each row's weight in the loss.
            checkpoint: A folder that keeps each finished structure, so that a long fit resumes.
        """
        decisions, context = split_context(X, self.context)
        rows = Observations.of(decisions, y, sample_weight, context=context)
        opening = None if checkpoint is None else functools.partial(_open_checkpoints, checkpoint)
        return self._keep(fit_rows(rows, self._options(), open_checkpoints=opening), X)

    def predict(self, X: ArrayLike) -> Floats:
        """Return the predicted target of each row, in its own units."""
        if self._fitted.context:
            return predict_table(self, as_table(X))[0]
        x = as_matrix(X)[0]
        try:
            validate_data(
                self, X if hasattr(X, "columns") else x, reset=False, skip_check_array=True
            )
        except ValueError as error:
            raise InputError(str(error)) from None
        return self._predict(x)

    def minimize(
        self,
        where: Where = (),
        bounds: Bounds | None = None,
        *,
        constraints: Constraints = None,
        trust: Literal["box", "hull"] = "box",
        time_limit: float = 60,
        start: Row = None,
        max_change: float | None = None,
        top: int = 1,
        differ: float | None = None,
        sweep: str | None = None,
        given: Row = None,
    ) -> Optimum:
        """Return the allowed plan to bet on, with a verdict, an interval and plans to try next.

        The model's optimum is proven, and then checked against the table. If the rows do not bear
        it out, the answer is a plan nearer to the best of them, or the best row itself.

        Args:
            where: Constraints as text, such as `"sum(*) == 128"` or `"abs(a - 2*b) <= 9"`.
            bounds: `(low, high)` by column name, or one number that fixes the column. An end that
                is `None`, or not given, is that of the training range.
            constraints: Linear constraints as SciPy writes them.
            trust: With `hull`, the decision must be a mixture of training rows.
            time_limit: Seconds after which the best decision so far is returned, with its gap.
                `gains`, `top` and `sweep` each get as long again.
            start: Today's plan, by column name. The verdict and the savings then concern it, and
                the result's `gains` show what each amount of change would bring.
            max_change: The most summed absolute change from `start`.
            top: How many plans to list in the result's `top`.
            differ: The least summed absolute difference between any two of them; 1 by default.
            sweep: A number in `where` and the values that it should take, as in `"20=10:30"`,
                `"20=10:30:5"` or `"20=10,15,40"`. The result's `sweep` has the answer for each.
            given: The context to plan for, by column name. A model with `context` needs it.
        """
        SolveOptions(trust, time_limit)
        return planning.plan(
            self._fitted,
            Rules(where, bounds, constraints, trust),
            float(time_limit),
            start=start,
            max_change=max_change,
            top=top,
            differ=differ,
            sweep=sweep,
            given=given,
        )

    def minimize_each(
        self,
        given: TableLike,
        where: Where = (),
        bounds: Bounds | None = None,
        *,
        constraints: Constraints = None,
        trust: Literal["box", "hull"] = "box",
        time_limit: float = 60,
    ) -> list[Optimum]:
        """Return `minimize`'s answer, without its trials, for each row of a table of contexts.

        `given` is a DataFrame or a file. The other arguments are `minimize`'s, for each row.
        """
        SolveOptions(trust, time_limit)
        rules = Rules(where, bounds, constraints, trust)
        return planning.plan_each(self._fitted, rules, float(time_limit), as_table(given))

    def export(
        self,
        path: PathLike,
        where: Where = (),
        bounds: Bounds | None = None,
        *,
        constraints: Constraints = None,
        given: Row = None,
    ) -> Export:
        """Write the program of `minimize`'s `model_optimum` as a `.lp` or `.mps` file."""
        surrogate, rules = surrogate_in(self._fitted, given), Rules(where, bounds, constraints)
        return export_program(surrogate, rules.region(self._fitted), path)

    def add_to_highs(self, highs: Any, x: Any, *, given: Row = None) -> Any:
        """Add the model to a `highspy.Highs`, and return the target as a linear expression.

        The expression equals the prediction when it is minimized or bounded above. Otherwise it
        can exceed it. With `maximize`, the reverse holds.

        Args:
            highs: Your model. It gains flows and rows with names of their own. A column in
                `report_.ranked` also adds binaries, and is held to the table's range.
            x: Your variable, expression or fixed number for each column, in order or by name.
            given: The context, for a model that has one.
        """
        return host_solvers.add_to_highs(surrogate_in(self._fitted, given), highs, x)

    def add_to_scip(self, model: Any, x: Any, *, given: Row = None) -> Any:
        """As `add_to_highs`, for a `pyscipopt.Model`."""
        return host_solvers.add_to_scip(surrogate_in(self._fitted, given), model, x)

    def add_to_pyomo(self, block: Any, x: Any, *, given: Row = None) -> Any:
        """As `add_to_highs`, for a Pyomo `ConcreteModel` or a block of one."""
        return host_solvers.add_to_pyomo(surrogate_in(self._fitted, given), block, x)

    def save_report(self, path: PathLike, optimum: Optimum | Sequence[Optimum]) -> Path:
        """Write one offline HTML page on this model and an answer, or `minimize_each`'s list."""
        from ..display import page  # matplotlib is slow to load

        if isinstance(optimum, Optimum):
            return page.build_report(self._fitted, optimum).save(path)
        return page.build_schedule(self._fitted, optimum).save(path)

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
        """Return a copy as a torch module (extra `torch`), unless it has `levels` or `context`."""
        if self._fitted.context:
            raise InputError("a torch module takes decisions only. Fit without `context`.")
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
        return model._keep(fit_rows(rows, model._options(), trained=module._trained()), X)

    @property
    def structure_(self) -> Structure:
        """The structure that was kept."""
        return self._surrogate.structure

    @property
    def network_(self) -> Network:
        """Its graph and parameters."""
        return self._surrogate.network

    @property
    def report_(self) -> FitReport:
        """Scores, sizes and warnings."""
        return self._fitted.report

    @property
    def history_(self) -> History:
        """Its learning curve; empty for `quadratic`."""
        return self._fitted.history

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    @property
    def _fitted(self) -> Fit:
        check_is_fitted(self)
        return self._fit

    @property
    def _surrogate(self) -> Surrogate:
        return self._fitted.surrogate

    def _keep(self, fit: Fit, X: ArrayLike) -> Self:
        if fit.context:  # its columns are matched by name, and a saved model lists them so
            X = pd.DataFrame(columns=[*fit.report.features, *fit.report.context])
        validate_data(self, X if hasattr(X, "columns") else fit.surrogate.x, skip_check_array=True)
        self._fit = fit
        return self

    def _options(self) -> FitOptions:
        parameters = self.get_params()
        state = parameters.pop("random_state")
        del parameters["context"]  # it goes with the rows
        try:
            drawn = check_random_state(state).randint(2**31)
        except ValueError as error:
            raise InputError(f"random_state: {error}.") from None
        return FitOptions(**parameters, seed=int(state if isinstance(state, Integral) else drawn))

    def _predict(self, x: Floats, features: Floats | None = None) -> Floats:
        surrogate, context = self._surrogate, self._fitted.context
        if outside := surrogate.columns.rows_outside_range(x):
            message = f"{outside:,} of {len(x):,} rows leave the training range; trust those less."
            warn("outside_range", message)
        x = surrogate.columns.encode(x)
        if context and features is not None:
            values = surrogate.target.from_cost(context.fit.cost(x, features))
        else:
            values = surrogate.predict(x)
        return surrogate.with_usual_sign(values) if self._fit.keeps_sign else values


def fit_of(model: FlowNetRegressor) -> Fit:
    """Return all that a model has learned, for describing it."""
    return model._fitted


def predict_table(model: FlowNetRegressor, table: Table) -> tuple[Floats, int]:
    """Predict a table's rows, matching its columns by name, and count those out of range."""
    frame = pd.DataFrame({name: table.numbers(name) for name in model.report_.features})
    x = frame.to_numpy()
    if context := model._fitted.context:
        encoder = context.encoder
        predictions = model._predict(x, encoder.encode(read_given(table, encoder.columns)))
    else:
        predictions = model.predict(frame if hasattr(model, "feature_names_in_") else x)
    return predictions, model._surrogate.columns.rows_outside_range(x)


@contextlib.contextmanager
def _open_checkpoints(folder: PathLike, work: dict[str, Any]) -> Iterator[Checkpoints]:
    with open_run(folder, kind="flownet.fit", settings=work) as opened:
        yield Checkpoints(opened, "flownet.candidate")
