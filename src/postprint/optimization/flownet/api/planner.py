"""What a fitted estimator can be asked: its plans, and its program for other solvers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from sklearn.utils.validation import check_is_fitted

from postprint.core.files import PathLike
from postprint.core.tables import TableLike, as_table
from ..algorithm.checking.optimum import Optimum
from ..algorithm.fitting import Fit
from ..algorithm.minimize.bounds import Bounds
from ..algorithm.minimize.region import Where
from ..files.lp_export import Export
from ..options import SolveOptions
from . import host_solvers, planning
from .planning import Constraints, Row, Rules, surrogate_in


class Planner:
    """The half of `FlowNetRegressor` that is no part of scikit-learn's interface."""

    _fit: Fit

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
        objective: str | None = None,
        choose_from: TableLike | None = None,
    ) -> Optimum:
        """Return the allowed plan to bet on, with a verdict, an interval and plans to try next.

        The model's optimum is proven, and then checked against the table. If the rows do not bear
        it out, the answer is a plan nearer to the best of them, or the best row itself.

        Args:
            where: Constraints as text, such as `"sum(*) == 128"` or `"abs(a - 2*b) <= 9"`.
                `"mode != air"` concerns a category, and `"latency <= 200"` limits a target.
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
            objective: What to minimize in the first target's place: a sum of decisions and
                targets, such as `"3*web + 5*app"` or `"penalty + 2*trucks"`.
            choose_from: A DataFrame or a file of the only plans that exist.
        """
        SolveOptions(trust, time_limit)
        return planning.plan(
            self._fitted,
            Rules(where, bounds, constraints, trust, objective, choose_from),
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
        objective: str | None = None,
        choose_from: TableLike | None = None,
    ) -> list[Optimum]:
        """Return `minimize`'s answer, without its trials, for each row of a table of contexts.

        `given` is a DataFrame or a file. The other arguments are `minimize`'s, for each row.
        """
        SolveOptions(trust, time_limit)
        rules = Rules(where, bounds, constraints, trust, objective, choose_from)
        return planning.plan_each(self._fitted, rules, float(time_limit), as_table(given))

    def export(
        self,
        path: PathLike,
        where: Where = (),
        bounds: Bounds | None = None,
        *,
        constraints: Constraints = None,
        given: Row = None,
        objective: str | None = None,
        choose_from: TableLike | None = None,
    ) -> Export:
        """Write the program of `minimize`'s `model_optimum` as a `.lp` or `.mps` file."""
        rules = Rules(where, bounds, constraints, "box", objective, choose_from)
        return planning.export(self._fitted, rules, path, given)

    def add_to_highs(
        self, highs: Any, x: Any, *, given: Row = None, target: str | None = None
    ) -> Any:
        """Add the model to a `highspy.Highs`, and return the target as a linear expression.

        The expression equals the prediction when it is minimized or bounded above. Otherwise it
        can exceed it. With `maximize`, the reverse holds.

        Args:
            highs: Your model. It gains flows and rows with names of their own. A column in
                `report_.ranked` also adds binaries, and is held to the table's range. So do the
                structures `tables` and `dips`.
            x: Your variable, expression or fixed number for each column, in order or by name.
                A category takes one of its values, or a mapping from values to your binaries.
            given: The context, for a model that has one.
            target: Which of several targets to add; by default the first. It has no margin.
        """
        return host_solvers.add_to_highs(surrogate_in(self._fitted, given, target), highs, x)

    def add_to_scip(
        self, model: Any, x: Any, *, given: Row = None, target: str | None = None
    ) -> Any:
        """As `add_to_highs`, for a `pyscipopt.Model`."""
        return host_solvers.add_to_scip(surrogate_in(self._fitted, given, target), model, x)

    def add_to_pyomo(
        self, block: Any, x: Any, *, given: Row = None, target: str | None = None
    ) -> Any:
        """As `add_to_highs`, for a Pyomo `ConcreteModel` or a block of one."""
        return host_solvers.add_to_pyomo(surrogate_in(self._fitted, given, target), block, x)

    def save_report(self, path: PathLike, optimum: Optimum | Sequence[Optimum]) -> Path:
        """Write one offline HTML page on this model and an answer, or `minimize_each`'s list."""
        from ..display import page  # matplotlib is slow to load

        if isinstance(optimum, Optimum):
            return page.build_report(self._fitted, optimum).save(path)
        return page.build_schedule(self._fitted, optimum).save(path)

    @property
    def _fitted(self) -> Fit:
        check_is_fitted(self)
        return self._fit
