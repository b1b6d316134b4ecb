"""A game's HiGHS model, to which a search adds rows and from which it takes them."""

from typing import Any

import highspy
import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import UnavailableError
from .payoffs import WALL, Payoffs, Rows

_STATUS = highspy.HighsModelStatus
_NONE_FEASIBLE = (_STATUS.kInfeasible, _STATUS.kUnboundedOrInfeasible)
_ENTRIES_PER_UNIT, _ROWS_PER_UNIT = 600, 60
_STEEP = 1e4  # a `Payoffs.spread`


def work_of(rows: int, entries: int) -> float:
    """Return the cost of one linear program, in units of the smallest."""
    return 1 + rows / _ROWS_PER_UNIT + entries / _ENTRIES_PER_UNIT


class Program:
    """Minimizes a weighted sum of regret variables, which follow the strategy's columns.

    Attributes:
        work: What has been solved so far, by `work_of`. Limits count this and never time, so
            that an answer does not depend on the machine.
    """

    _payoffs: Payoffs  # those of the search that was last started

    def __init__(self, types: int, resources: int | None) -> None:
        self._types, self._resources, self._actions = types, resources, 0
        self._sizes: list[tuple[int, int]] = []  # rows and entries, at each depth
        self._shut: list[Mask] = []  # the actions that would meet a wall, at each depth
        self._models: dict[tuple[int, bool], Any] = {}  # by the actions in play, and steepness
        self._highs: Any = None  # the one in use
        self.work = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_models": {}, "_highs": None}

    def _new_model(self, *, is_steep: bool) -> Any:
        highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        highs.silent()
        highs.setOptionValue("presolve", "off")
        if is_steep:
            highs.setOptionValue("allowed_matrix_scale_factor", 30)
        else:  # scaling moves the tolerance, so only huge entries get it
            highs.setOptionValue("simplex_scale_strategy", 0)
        highs.setOptionValue("small_matrix_value", 1e-12)
        for side in ("primal", "dual"):
            highs.setOptionValue(f"{side}_feasibility_tolerance", 1e-9)
        upper = np.concatenate([np.ones(self._actions), np.full(self._types, np.inf)])
        highs.addVars(len(upper), np.zeros(len(upper)), upper)
        total = (1, 1) if self._resources is None else (0, min(self._resources, self._actions))
        columns = np.arange(self._actions, dtype=np.int32)
        highs.addRow(*total, self._actions, columns, np.ones(self._actions))
        return highs

    def start(self, payoffs: Payoffs, weights: Floats) -> None:
        """Weigh the first regret variables, and forget earlier searches, even interrupted ones."""
        self._payoffs, self._actions = payoffs, len(payoffs.columns)
        key = self._actions, payoffs.spread > _STEEP
        if key not in self._models:
            self._models[key] = self._new_model(is_steep=key[1])
        self._highs = self._models[key]
        self._keep_rows(1)
        self._sizes, self._shut = [(1, self._actions)], [np.zeros(self._actions, dtype=bool)]
        costs = np.zeros(self._types)
        costs[: len(weights)] = weights
        columns = np.arange(self._actions, self._actions + self._types, dtype=np.int32)
        self._highs.changeColsCost(self._types, columns, costs)
        self._highs.clearSolver()

    def push(
        self, type_: int, response: int, variable: int, goal: float, rows: Rows | None = None
    ) -> None:
        """Make a regret variable cover a response's shortfall from `goal`, and add `rows`.

        By default they are those that make the type choose this response.
        """
        payoffs = self._payoffs
        lower, columns, values = rows or payoffs.preference_rows(type_, response)
        constant, own_columns, own_values = payoffs.leader_row(type_, response)
        shut = self._shut[-1]
        if payoffs.has_walls:  # no solver can weigh such an entry, so its action is not played
            values = values.reshape(len(lower), self._actions)
            shut = shut | (values < -WALL).any(axis=0) | (own_values < -WALL)
            values, own_values = values * ~shut, own_values * ~shut
        self._shut.append(shut)
        count, entries = len(lower) + 1, values.size + len(own_values) + 1
        self._highs.addRows(
            count,
            np.append(lower, goal - constant),
            np.full(count, np.inf),
            entries,
            np.arange(count, dtype=np.int32) * values.shape[1],
            np.concatenate([columns.ravel(), own_columns, [self._actions + variable]], dtype="i4"),
            np.concatenate([values.ravel(), own_values, [1.0]]),
        )
        rows_before, entries_before = self._sizes[-1]
        self._sizes.append((rows_before + count, entries_before + entries))

    def pop(self) -> None:
        """Undo the last `push`."""
        self._sizes.pop()
        self._shut.pop()
        self._keep_rows(self._sizes[-1][0])

    def solve(self) -> tuple[float, Floats] | None:
        """Return the least cost and its strategy, or `None` if no strategy gives the responses."""
        highs = self._highs
        self.work += work_of(*self._sizes[-1])
        if self._payoffs.spread > _STEEP:
            columns, is_open = np.arange(self._actions, dtype=np.int32), ~self._shut[-1]
            highs.changeColsBounds(self._actions, columns, np.zeros(self._actions), 1.0 * is_open)
            highs.passModel(highs.getLp())  # so that it is scaled afresh
        highs.run()
        if highs.getModelStatus() not in (_STATUS.kOptimal, *_NONE_FEASIBLE):
            highs.clearSolver()  # a poor basis, left by an earlier program
            highs.setOptionValue("presolve", "on")
            highs.run()
            highs.setOptionValue("presolve", "off")
        status = highs.getModelStatus()
        if status in _NONE_FEASIBLE:
            return None
        if status != _STATUS.kOptimal:
            raise UnavailableError(
                f'the solver gave up ("{highs.modelStatusToString(status)}"). '
                "Bring the largest payoffs nearer to the others."
            )
        strategy = np.zeros(len(self._payoffs.allowed))
        strategy[self._payoffs.columns] = highs.getSolution().col_value[: self._actions]
        return highs.getObjectiveValue(), strategy.clip(0, self._payoffs.allowed)

    def _keep_rows(self, count: int) -> None:
        rows = np.arange(count, self._highs.getNumRow(), dtype=np.int32)
        self._highs.deleteRows(len(rows), rows)
