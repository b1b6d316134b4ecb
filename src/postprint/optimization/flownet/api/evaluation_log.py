"""The record of a search around a Python function, which must never lose an evaluation."""

import contextlib
import math
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.cache import cache_folder
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike, check_writable
from postprint.core.jobs import JobResult, Pool
from postprint.core.runs import hold_lock
from postprint.core.tables import WRITABLE_SUFFIXES, read_table
from ..algorithm.next_plans import Search
from ..files.sheets import read_evaluations, write_evaluations


class Ledger:
    """Every plan proposed and its result, kept on disk at each change if there is a `path`."""

    def __init__(self, search: Search, path: Path | None) -> None:
        self._columns, self._target, self.path = search.region.columns, search.target.name, path
        saved = [path] if path and path.exists() else []
        for each in saved:
            found = read_table(each).columns
            if sorted(found) != sorted(
                name.strip() for name in (*self._columns.names, self._target)
            ):
                raise InputError(
                    f"{each}: its columns ({listing(found)}) are not this search's "
                    f"({listing(self._columns.names)} and {self._target}). Name a new history file."
                )
        x, observed = read_evaluations(saved, self._columns, self._target)
        stale = np.isnan(observed) & ~search.region.contains(x)
        if stale.any():
            message = f"{path}: {stale.sum()} unrun plans were dropped, as they break the rules."
            warn("plans_dropped", message)
        self.x, self.observed = x[~stale], observed[~stale]

    def add(self, plans: Floats) -> None:
        """Record plans that are yet to be evaluated."""
        self.x = np.vstack([self.x, plans])
        self.observed = np.append(self.observed, np.full(len(plans), np.nan))
        self.save()

    def evaluate_blanks(
        self, fn: Callable[[dict[str, float]], float], pool: Pool, *, stop_early: bool
    ) -> None:
        """Evaluate each plan that has no result, and raise an `InputError` if any fails.

        Without `stop_early` the others finish first, since workers are already running them.
        """
        rows = np.flatnonzero(np.isnan(self.observed))
        plans = [self._columns.plan(self.x[row]) for row in rows]
        failures: list[InputError] = []

        def record(index: int, result: JobResult) -> None:
            if result.error is None:
                self.observed[rows[index]] = result.value
                self.save()
                return
            failures.append(
                InputError(
                    f"fn({plans[index]}) failed: {result.error}.\nMend fn and run again with the "
                    f"same history, or enter a {self._target} for that plan in the history file."
                )
            )
            failures[-1].add_note(result.trace)
            if stop_early:
                raise failures[0]

        inputs = [{"plan": plan} for plan in plans]
        pool.map(
            lambda plan: _as_number(fn(dict(plan))), inputs, label="evaluating", on_result=record
        )
        if failures:
            raise failures[0]

    def save(self) -> None:
        """Write the history file, if there is one."""
        if self.path:
            write_evaluations(self.path, self._columns, self._target, self.x, self.observed)


@contextlib.contextmanager
def open_ledger(search: Search, history: PathLike | None) -> Iterator[Ledger]:
    """Yield a search's ledger. With no `history`, a failure leaves it in the user's cache."""
    if history is not None:
        path = check_writable(history, suffixes=WRITABLE_SUFFIXES)
        with hold_lock(path):
            yield Ledger(search, path)
        return
    ledger = Ledger(search, None)
    try:
        yield ledger
    except BaseException as error:
        if not np.isnan(ledger.observed).all():
            ledger.path = cache_folder("flownet") / f"history-{secrets.token_hex(4)}.csv"
            ledger.save()
            error.add_note(f"To resume, pass history={str(ledger.path)!r}.")
        raise


def _as_number(value: Any) -> float:
    """Take any one number, such as the array that a model's `predict` returns for one row."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        number = float(value.item() if hasattr(value, "item") else value)
        if math.isfinite(number):
            return number
    raise InputError(f"it returned {value!r}, not a finite number")
