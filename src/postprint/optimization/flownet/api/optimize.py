"""The search loop: around a Python function, or one spreadsheet at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.checks import check_count
from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike, check_output
from postprint.core.jobs import open_pool
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.tables import WRITABLE_SUFFIXES, TableOptions, read_table
from ..algorithm.checking.optimum import Optimum
from ..algorithm.columns import Columns
from ..algorithm.minimize.bounds import Bounds
from ..algorithm.minimize.region import Where
from ..algorithm.next_plans import Search, search_region
from ..algorithm.surrogate import Target
from ..files.sheets import read_evaluations, write_evaluations
from .evaluation_log import open_ledger

MOST_IN_A_BATCH = 10_000
MOST_EVALUATIONS = 100_000


@dataclass(frozen=True)
class Suggestion:
    """The state of a search that is run from spreadsheets.

    Attributes:
        plans: The next batch; empty once the budget is planned.
        evaluated: The rows read that have a target.
        pending: The rows read whose target is blank. They are not proposed again.
        remaining: The evaluations that are left to plan after this batch.
        best: The recommendation once there is nothing left to plan, or else `None`.
        files: The sheet that was written, if any.
    """

    plans: list[dict[str, float]]
    evaluated: int
    pending: int
    remaining: int
    best: Optimum | None = None
    files: list[Path] = field(default_factory=list)


def optimize(
    fn: Callable[[dict[str, float]], float],
    bounds: Bounds,
    *,
    where: Where = (),
    continuous: str | Sequence[str] = (),
    evaluations: int = 200,
    batch_size: int = 20,
    history: PathLike | None = None,
    maximize: bool = False,
    jobs: int = 1,
    cluster: str | None = None,
    seed: int = 0,
) -> Optimum:
    """Search for the plan that minimizes an expensive, perhaps noisy, roughly convex function.

    Each round fits a network to all evaluations, and tries its optimum and plans around it. No
    plan is tried twice. The answer is the last model's optimum near the best rows, which may not
    itself have been evaluated. Its status is `feasible` if the model expects better farther off.

    Args:
        fn: Takes a plan as `{name: value}`, and returns its cost.
        bounds: Each decision's `(low, high)`, by name.
        where: Linear constraints, as for `FlowNetRegressor.minimize`. Every plan meets them.
        continuous: The decisions that take fractions. The others are whole numbers.
        evaluations: The budget, counting those in `history`.
        batch_size: Evaluations in a round.
        history: A CSV file that gains each evaluation as it ends. A rerun resumes from it.
        maximize: `fn` returns a gain.
        jobs: Local processes that evaluate a round (extra `cluster`).
        cluster: Your Dask scheduler's address, instead of `jobs`.
        seed: Seeds the search, but not `fn`.

    Raises:
        InputError: `fn` failed, or returned no finite number. The other evaluations are kept in
            `history`, or without it in a file that the error names.

    Examples:
        >>> def cost(plan):
        ...     return (plan["a"] - 13) ** 2 + 2 * (plan["b"] - 5) ** 2
        >>> optimize(cost, {"a": (0, 20), "b": (0, 20)}, where="a + b <= 12", evaluations=60).x
        {'a': 9, 'b': 3}
    """
    check_count("batch_size", batch_size, most=MOST_IN_A_BATCH)
    name = "gain" if maximize else "cost"
    search = _plan_search(bounds, where, continuous, Target(name, maximize), evaluations, seed)
    if search.region.is_empty():
        return _infeasible(search)
    serial = jobs == 1 and cluster is None
    with open_ledger(search, history) as ledger, open_pool(jobs=jobs, cluster=cluster) as pool:
        ledger.evaluate_blanks(fn, pool, stop_early=serial)
        while (count := min(batch_size, evaluations - len(ledger.x))) > 0:
            plans = search.propose(ledger.x, ledger.observed, count)
            if not len(plans):
                _warn_exhausted(len(ledger.x))
                break
            ledger.add(plans)
            ledger.evaluate_blanks(fn, pool, stop_early=serial)
        return search.recommend(ledger.x, ledger.observed)


def suggest(
    sheets: PathLike | Sequence[PathLike],
    bounds: Bounds,
    *,
    target: str,
    out: PathLike,
    where: Where = (),
    continuous: str | Sequence[str] = (),
    evaluations: int = 200,
    batch_size: int = 20,
    maximize: bool = False,
    seed: int = 0,
    table: TableOptions | None = None,
) -> Suggestion:
    """Write the next batch of `optimize`'s search as a sheet whose target is left blank.

    Args:
        sheets: Every table of plans so far, in any order; none for the first batch.
        bounds: Each decision's `(low, high)`, by name.
        target: The column for the results.
        out: The sheet to write. One that holds anything else is never overwritten.
        where: Linear constraints.
        continuous: The decisions that take fractions.
        evaluations: The whole budget. Once it is planned, the best plan is returned instead.
        batch_size: Plans in this batch.
        maximize: The target is a gain.
        seed: Keep it the same from batch to batch.
        table: How to read the sheets.
    """
    check_count("batch_size", batch_size, most=MOST_IN_A_BATCH)
    paths = [sheets] if isinstance(sheets, str | Path) else list(sheets)  # type: ignore[arg-type]
    search = _plan_search(bounds, where, continuous, Target(target, maximize), evaluations, seed)
    columns = search.region.columns
    x, observed = read_evaluations(paths, columns, target, table)
    done = ~np.isnan(observed)
    # A blank sheet and its filled-in copy may both be given.
    pending = set(map(tuple, x[~done].tolist())) - set(map(tuple, x[done].tolist()))
    x = np.vstack([x[done], np.reshape(sorted(pending), (-1, x.shape[1]))])
    observed = np.append(observed[done], np.full(len(pending), np.nan))
    evaluated, count = int(done.sum()), min(batch_size, evaluations - len(x))
    if search.region.is_empty():
        return Suggestion([], evaluated, len(pending), 0, _infeasible(search))
    if pending:
        message = f'{len(pending)} plans have no "{target}" yet. They count against the budget.'
        warn("pending_rows", message)

    if count > 0:
        out = check_output(out, inputs=paths, suffixes=WRITABLE_SUFFIXES)
        plans = search.propose(x, observed, count)
        if len(plans):
            _refuse_to_overwrite(out, plans, columns, target)
            write_evaluations(out, columns, target, plans, np.full(len(plans), np.nan))
            left = evaluations - len(x) - len(plans)
            return Suggestion(
                list(map(columns.plan, plans)), evaluated, len(pending), left, None, [out]
            )
        _warn_exhausted(len(x))
    if not evaluated:
        raise InputError(f'no plan has a "{target}" yet. Fill in the sheets, then run this again.')
    best = search.recommend(x[:evaluated], observed[:evaluated])
    return Suggestion([], evaluated, len(pending), 0, best)


def _plan_search(
    bounds: Bounds,
    where: Where,
    continuous: str | Sequence[str],
    target: Target,
    evaluations: int,
    seed: int,
) -> Search:
    check_count("evaluations", evaluations, most=MOST_EVALUATIONS)
    region = search_region(bounds, where, continuous)
    if target.name in region.columns.names:
        raise InputError(f'"{target.name}" names both a decision and the result. Rename one.')
    return Search(region, target, evaluations, seed)


def _infeasible(search: Search) -> Optimum:
    conflict, notices = search.region.conflict()
    return Optimum("infeasible", conflict=conflict, warnings=notices)


def _refuse_to_overwrite(out: Path, plans: Floats, columns: Columns, target: str) -> None:
    """Let a command be repeated, but keep results, and plans that someone may be running."""
    if out.is_file() and out.stat().st_size:
        if set(read_table(out).columns) == {*columns.names, target}:
            there, observed = read_evaluations([out], columns, target)
            if np.array_equal(there, plans) and np.isnan(observed).all():
                return
        refuse_unless_forced(out, "it holds other plans or results, and is not given as DATA")


def _warn_exhausted(tried: int) -> None:
    warn("plans_exhausted", f"no untried plan could be found after {tried}, so the search is over.")
