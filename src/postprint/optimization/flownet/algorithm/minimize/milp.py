"""Mixed-integer linear programs, and solving them with HiGHS."""

import signal
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import highspy
import numpy as np
from scipy import sparse

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import InputError, PostprintError

Status = Literal["optimal", "near_optimal", "time_limit", "infeasible", "unbounded"]

# Restarts and heuristics are for large programs. On these small ones they take most of the time.
LEAN_OPTIONS: Mapping[str, bool | float | str] = {
    "mip_rel_gap": 0.0,
    "mip_allow_restart": False,
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
}

_STATUSES: dict[highspy.HighsModelStatus, Status] = {
    highspy.HighsModelStatus.kOptimal: "optimal",
    highspy.HighsModelStatus.kTimeLimit: "time_limit",
    highspy.HighsModelStatus.kInfeasible: "infeasible",
    highspy.HighsModelStatus.kUnbounded: "unbounded",
}


@dataclass(frozen=True)
class Solution:
    """What the solver found. `values` is `None` if it found no point."""

    status: Status
    values: Floats | None = None
    objective: float = np.inf
    bound: float = -np.inf
    nodes: int = 0
    row_prices: Floats = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True, eq=False)
class Program:
    """Minimize `cost @ v + constant` for `lower <= v <= upper`, `low <= matrix @ v <= high`."""

    cost: Floats
    lower: Floats
    upper: Floats
    whole: Mask
    matrix: sparse.csr_array
    low: Floats
    high: Floats
    constant: float = 0.0

    @classmethod
    def over(cls, lower: Floats, upper: Floats, whole: Mask) -> "Program":
        """Return a program with these variables, no cost and no rows."""
        none = np.zeros(0)
        matrix = sparse.csr_array((0, len(lower)))
        return cls(np.zeros(len(lower)), lower, upper, whole, matrix, none, none)

    def with_variables(
        self, cost: Floats, lower: Floats | float, upper: Floats | float, *, whole: bool = False
    ) -> "Program":
        """Return this program with further variables, which appear in no row yet."""
        matrix = self.matrix.copy()
        matrix.resize((len(self.low), len(self.cost) + len(cost)))
        return replace(
            self,
            cost=np.append(self.cost, cost),
            lower=np.append(self.lower, np.broadcast_to(lower, cost.shape)),
            upper=np.append(self.upper, np.broadcast_to(upper, cost.shape)),
            whole=np.append(self.whole, np.full(len(cost), whole)),
            matrix=matrix,
        )

    def with_rows(
        self,
        first: Floats | sparse.sparray,
        last: Floats | sparse.sparray | None = None,
        *,
        low: Floats | float,
        high: Floats | float,
    ) -> "Program":
        """Return this program with further rows, on its `first` variables and its `last` ones."""
        count = first.shape[0]
        # SciPy's own stacking would take longer than many a proof.
        rows, columns, entries = _entries(first)
        if last is not None:
            row, column, entry = _entries(last)
            rows, entries = np.append(rows, row), np.append(entries, entry)
            columns = np.append(columns, column + len(self.cost) - last.shape[1])
        order, old = np.lexsort((columns, rows)), self.matrix
        ends = old.nnz + np.cumsum(np.bincount(rows, minlength=count))
        arrays = (old.data, entries[order]), (old.indices, columns[order]), (old.indptr, ends)
        shape = len(self.low) + count, len(self.cost)
        return replace(
            self,
            matrix=sparse.csr_array(tuple(map(np.concatenate, arrays)), shape=shape),
            low=np.append(self.low, np.broadcast_to(low, count)),
            high=np.append(self.high, np.broadcast_to(high, count)),
        )

    def relaxed(self) -> "Program":
        """Return the linear relaxation."""
        return replace(self, whole=np.zeros_like(self.whole))

    def has_crossed_limits(self) -> bool:
        """Return whether some lower limit is above its upper one."""
        return bool((self.lower > self.upper).any() or (self.low > self.high).any())

    def uncrossed(self) -> "Program":
        """Return the same program with each crossed upper limit moved to a row of its own."""
        rows, variables = self.low > self.high, self.lower > self.upper
        opened = replace(
            self,
            high=np.where(rows, np.inf, self.high),
            upper=np.where(variables, np.inf, self.upper),
        )
        identity = sparse.eye_array(len(self.cost), format="csr")
        opened = opened.with_rows(self.matrix[rows], low=-np.inf, high=self.high[rows])
        return opened.with_rows(identity[variables], low=-np.inf, high=self.upper[variables])

    def solve(
        self,
        *,
        time_limit: float = np.inf,
        gap: float = 1e-6,
        start: Floats | None = None,
        options: Mapping[str, bool | float | str] = LEAN_OPTIONS,
    ) -> Solution:
        """Solve to an absolute `gap`. `start` may give only the first variables."""
        if self.has_crossed_limits():
            return Solution("infeasible")
        highs = self.load()
        for name, value in {**options, "mip_abs_gap": gap, "time_limit": time_limit}.items():
            highs.setOptionValue(name, value)
        if start is not None:
            highs.setSolution(len(start), np.arange(len(start), dtype=np.int32), start)
        _run_interruptibly(highs)

        reported = highs.getModelStatus()
        if reported == highspy.HighsModelStatus.kUnboundedOrInfeasible:
            point = replace(self, cost=np.zeros_like(self.cost)).solve(time_limit=time_limit)
            return Solution("unbounded" if point.status == "optimal" else point.status)
        if reported not in _STATUSES:
            raise PostprintError(
                f'the solver gave up ("{highs.modelStatusToString(reported)}"). Bring very large '
                "or very small coefficients and bounds nearer to 1."
            )
        status, info, found = _STATUSES[reported], highs.getInfo(), highs.getSolution()
        feasible = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
        if status in ("infeasible", "unbounded"):
            return Solution(status)
        values = np.array(found.col_value) if feasible else None
        objective = info.objective_function_value if feasible else np.inf
        if self.whole.any():
            return Solution(status, values, objective, info.mip_dual_bound, info.mip_node_count)
        bound = objective if status == "optimal" else -np.inf
        return Solution(status, values, objective, bound, row_prices=np.array(found.row_dual))

    def load(self) -> highspy.Highs:
        """Return a silent solver that holds this program."""
        limits = np.concatenate([self.lower, self.upper, self.low, self.high])
        numbers = np.concatenate([self.cost, self.matrix.data, [self.constant]])
        if np.isnan(limits).any() or not np.isfinite(numbers).all():  # these crash HiGHS
            raise InputError("a bound or a coefficient is not a number. Check the constraints.")
        model = highspy.HighsLp()
        model.num_row_, model.num_col_ = self.matrix.shape
        model.col_cost_, model.offset_ = self.cost, self.constant
        model.col_lower_, model.col_upper_ = self.lower, self.upper
        model.row_lower_, model.row_upper_ = self.low, self.high
        columns = self.matrix.tocsc()
        model.a_matrix_.start_, model.a_matrix_.index_ = columns.indptr, columns.indices
        model.a_matrix_.value_ = columns.data
        if self.whole.any():
            kinds = (highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger)
            model.integrality_ = [kinds[whole] for whole in self.whole.tolist()]
        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        highs.silent()
        if highs.passModel(model) == highspy.HighsStatus.kError:
            raise InputError("a bound or a coefficient is beyond 1e15. Use larger units.")
        return highs


def _entries(matrix: Floats | sparse.sparray) -> tuple[Integers, Integers, Floats]:
    """Return the rows, the columns and the values of a matrix's entries."""
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(matrix)
        return rows, columns, matrix[rows, columns]
    compressed = matrix.tocsr()
    rows = np.repeat(np.arange(compressed.shape[0]), np.diff(compressed.indptr))
    return rows, compressed.indices, compressed.data


def _run_interruptibly(highs: highspy.Highs) -> None:
    """Run the solver so that Ctrl-C stops it, which Python alone would notice only at the end."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        highs.run()
        return
    pressed = threading.Event()
    highs.cbMipInterrupt += lambda event: event.interrupt(pressed.is_set())
    signal.signal(signal.SIGINT, lambda number, frame: pressed.set())
    try:
        highs.run()
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed.is_set():
        raise KeyboardInterrupt
