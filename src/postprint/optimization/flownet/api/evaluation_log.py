"""The record of a search around a Python function, which must never lose an evaluation."""

import contextlib
import math
import re
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.cache import cache_folder
from postprint.core.errors import InputError, Notice, listing, warn
from postprint.core.files import PathLike, check_writable
from postprint.core.jobs import JobResult, Pool
from postprint.core.runs import hold_lock
from postprint.core.tables import WRITABLE_SUFFIXES, read_table
from ..algorithm.checking.optimum import Plan
from ..files.evaluations import FAILED, read_evaluations, write_evaluations
from .search_space import Decisions

_MOST_ERRORS = 15  # in a row; then the fault may be the function's, and not the plans'
# These come from faulty code. To steer around them would hide a bug, and perhaps the best plan.
_BUG = re.compile(
    r"(Name|UnboundLocal|Attribute|Key|Type|Import|ModuleNotFound|Syntax|NotImplemented)Error: "
)


class EvaluationLog:
    """Every plan proposed and its result, kept on disk at each change if there is a `path`.

    A result is NaN until it is known, and infinite if the evaluation failed.
    """

    def __init__(self, decisions: Decisions, target: str, path: Path | None) -> None:
        self._decisions, self._target, self.path = decisions, target, path
        columns, saved = decisions.space.columns, [path] if path and path.exists() else []
        for file in saved:
            found = read_table(file).columns
            if sorted(found) != sorted(name.strip() for name in (*columns.decisions, target)):
                raise InputError(
                    f"{file}: its columns ({listing(found)}) are not this search's "
                    f"({listing(columns.decisions)} and {target}). Name a new history file."
                )
        x, observed = read_evaluations(saved, columns, target)
        stale = np.isnan(observed) & ~decisions.space.contains(x)
        if stale.any():
            message = f"{path}: {stale.sum()} unrun plans were dropped, as they break the rules."
            warn("plans_dropped", message)
        self.x, self.observed = x[~stale], observed[~stale]
        self.notices: list[Notice] = []
        self._errors: dict[int, JobResult] = {}  # by row, since fn last returned

    def add(self, plans: Floats) -> None:
        """Record plans that are yet to be evaluated."""
        self.x = np.vstack([self.x, plans])
        self.observed = np.append(self.observed, np.full(len(plans), np.nan))
        self.save()

    def evaluate_blanks(self, fn: Callable[[Plan], float], pool: Pool, *, stop_early: bool) -> None:
        """Evaluate each plan that has no result, and raise an `InputError` if `fn` is broken.

        Without `stop_early` the others finish first, since workers are already running them.
        """
        rows = np.flatnonzero(np.isnan(self.observed)).tolist()
        plans = [self._decisions.plan(self.x[row]) for row in rows]
        bugs: dict[int, JobResult] = {}

        def record(index: int, result: JobResult) -> None:
            failed = result.value is None
            self.observed[rows[index]] = np.inf if failed else result.value
            self._errors = {**self._errors, rows[index]: result} if result.error else {}
            if _BUG.match(result.error or ""):
                bugs[rows[index]], self.observed[rows[index]] = result, np.nan
            self.save()
            if failed and not (bugs or self.notices):
                cause = result.error or "it returned no finite number"
                message = f"fn({plans[index]}) failed: {cause}. The search avoids such plans."
                self.notices.append(warn("evaluation_failed", message))
            if stop_early:
                stop_if_broken()

        def evaluate(plan: Plan) -> float | None:
            return _as_number(fn(dict(plan)))

        def stop_if_broken() -> None:
            if bugs:
                self._stop(bugs, "fn failed")
            if len(self._errors) < _MOST_ERRORS:
                return
            # If a plan that worked still does, the fault was those plans' own.
            worked = self.x[np.isfinite(self.observed)][-1:]
            probes = pool.map(evaluate, [{"plan": self._decisions.plan(x)} for x in worked])
            if any(probe.error is None for probe in probes):
                self._errors = {}
            self.raise_errors()

        pool.map(evaluate, [{"plan": x} for x in plans], label="evaluating", on_result=record)
        stop_if_broken()

    def raise_errors(self) -> None:
        """Report the errors since `fn` last returned, and leave those plans to be run again."""
        if self._errors:
            self._stop(self._errors, f"fn failed {len(self._errors)} times in a row, first")

    def _stop(self, errors: dict[int, JobResult], opening: str) -> NoReturn:
        self.observed[list(errors)] = np.nan
        self.save()
        row, result = next(iter(errors.items()))
        error = InputError(
            f"{opening} at {self._decisions.plan(self.x[row])}: {result.error}.\nMend fn and run "
            "again with the same history. If such plans cannot be run, have fn return NaN for "
            f'them, or enter "{FAILED}" as their {self._target} in the history file.'
        )
        error.add_note(result.trace)
        raise error

    def save(self) -> None:
        """Write the history file, if there is one."""
        if self.path:
            columns = self._decisions.space.columns
            write_evaluations(self.path, columns, self._target, self.x, self.observed)


@contextlib.contextmanager
def open_log(
    decisions: Decisions, target: str, history: PathLike | None
) -> Iterator[EvaluationLog]:
    """Yield a search's log. With no `history`, an error leaves it in the user's cache."""
    if history is not None:
        path = check_writable(history, suffixes=WRITABLE_SUFFIXES)
        with hold_lock(path):
            yield EvaluationLog(decisions, target, path)
        return
    log = EvaluationLog(decisions, target, None)
    try:
        yield log
    except BaseException as error:
        if np.isfinite(log.observed).any():
            log.path = cache_folder("flownet") / f"history-{secrets.token_hex(4)}.csv"
            log.save()
            error.add_note(f"To resume, pass history={str(log.path)!r}.")
        raise


def _as_number(value: Any) -> float | None:
    """Take any one number, such as the array that a model's `predict` returns for one row.

    NaN and infinity are how a function says that a plan failed, and give `None`.
    """
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        number = float(value.item() if hasattr(value, "item") else value)
        return number if math.isfinite(number) else None
    raise TypeError(f"it returned {value!r}, not a number")
