"""The search loop: around a Python function, or one spreadsheet at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.checks import check_count
from postprint.core.errors import InputError, Notice, warn
from postprint.core.files import PathLike, check_output
from postprint.core.jobs import open_pool
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.tables import WRITABLE_SUFFIXES, TableOptions, read_table
from ..algorithm.checking.optimum import Optimum, Plan
from ..algorithm.columns import Columns
from ..algorithm.minimize.bounds import Bounds
from ..algorithm.minimize.region import Where
from ..algorithm.search.answer import recommend
from ..algorithm.search.next_plans import Search
from ..algorithm.surrogate import Target
from ..files.evaluations import read_evaluations, write_evaluations
from .evaluation_log import open_log
from .search_space import Choices, Decisions

MOST_IN_A_BATCH = 10_000
MOST_EVALUATIONS = 100_000
_CLUSTER_BATCH = 20
_GROWTH = 20  # a round may add one evaluation for this many so far, which keeps rounds few


@dataclass(frozen=True)
class Suggestion:
    """The state of a search that is run from spreadsheets.

    Attributes:
        plans: The next batch; empty once the budget is planned.
        evaluated: The rows read that have a target, or say `failed`.
        pending: The rows read whose target is blank. They are not proposed again.
        remaining: The evaluations that are left to plan after this batch.
        best: The recommendation once there is nothing left to plan, or else `None`.
        files: The sheet that was written, if any.
    """

    plans: list[Plan]
    evaluated: int
    pending: int
    remaining: int
    best: Optimum | None = None
    files: list[Path] = field(default_factory=list)


def optimize(
    fn: Callable[[Plan], float],
    bounds: Bounds | None = None,
    *,
    choices: Choices | None = None,
    where: Where = (),
    continuous: str | Sequence[str] = (),
    evaluations: int = 200,
    batch_size: int | None = None,
    history: PathLike | None = None,
    maximize: bool = False,
    jobs: int = 1,
    cluster: str | None = None,
    seed: int = 0,
) -> Optimum:
    """Search for the plan that minimizes an expensive, perhaps noisy function.

    A good plan is evaluated twice, to find out whether there is noise. With none, the answer is
    the best plan tried. With noise, the last evaluations confirm the likeliest best plan, and the
    answer is the tried plan whose mean is expected to be best, not the luckiest.

    Args:
        fn: Takes a plan as `{name: value}`, and returns its cost. If it raises, or returns NaN
            or infinity, the evaluation is recorded as failed, and such plans are avoided. An error
            of faulty code, such as a `KeyError` or `TypeError`, stops the search at once.
        bounds: Each decision's `(low, high)`, by name.
        choices: Further decisions, each with a list of its values: numbers, or else texts and
            other labels, which have no order.
        where: Linear constraints, as for `FlowNetRegressor.minimize`. Every plan meets them.
        continuous: The bounded decisions that take fractions. The others are whole numbers.
        evaluations: The budget, counting those in `history`.
        batch_size: Evaluations in a round. By default one for each job (20 on a cluster), rising
            to a twentieth of the evaluations so far.
        history: A CSV file that gains each evaluation as it ends. A rerun resumes from it.
        maximize: `fn` returns a gain.
        jobs: Local processes that evaluate a round (extra `cluster`).
        cluster: Your Dask scheduler's address, instead of `jobs`.
        seed: Seeds the search, but not `fn`.

    Raises:
        InputError: `fn` has such a bug, never gave a number, or raised 15 times in a row and then
            on a plan that had worked. The other evaluations are kept in `history`, or without it
            in a file that the error names.

    Examples:
        >>> def cost(plan):
        ...     return (plan["a"] - 13) ** 2 + 2 * (plan["b"] - 5) ** 2
        >>> optimize(cost, {"a": (0, 20), "b": (0, 20)}, where="a + b <= 12", evaluations=25).x
        {'a': 9, 'b': 3}
    """
    if batch_size is not None:
        check_count("batch_size", batch_size, most=MOST_IN_A_BATCH)
    if not callable(fn):
        raise InputError(f"fn: expected a function that takes a plan, found {fn!r}.")
    decisions = Decisions.declare(bounds, where, continuous, choices)
    target = Target("gain" if maximize else "cost", maximize)
    search = _plan_search(decisions, target, evaluations, seed)
    if search.space.exact.is_empty():
        return _infeasible(search)
    serial, workers = jobs == 1 and cluster is None, _CLUSTER_BATCH if cluster else jobs
    with (
        open_log(decisions, target.name, history) as log,
        open_pool(jobs=jobs, cluster=cluster) as pool,
    ):
        log.evaluate_blanks(fn, pool, stop_early=serial)
        while (left := evaluations - len(log.x)) > 0:
            count = batch_size or workers * max(len(log.x) // (_GROWTH * workers), 1)
            plans = search.propose(log.x, log.observed, min(count, left, MOST_IN_A_BATCH))
            if not len(plans):
                log.notices.append(_warn_exhausted(search, len(log.x)))
                break
            log.add(plans)
            log.evaluate_blanks(fn, pool, stop_early=serial)
        if not np.isfinite(log.observed).any():
            log.raise_errors()
        best = recommend(search, log.x, log.observed, decisions.plan)
    return replace(best, warnings=log.notices + best.warnings)


def suggest(
    sheets: PathLike | Sequence[PathLike],
    bounds: Bounds | None = None,
    *,
    target: str,
    out: PathLike,
    choices: Choices | None = None,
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
        sheets: Every table of plans so far, in any order; none for the first batch. A plan that
            could not be run has `failed` as its target.
        bounds: Each decision's `(low, high)`, by name.
        target: The column for the results.
        out: The sheet to write. One that holds anything else is never overwritten.
        choices: Further decisions, each with a list of its values.
        where: Linear constraints.
        continuous: The bounded decisions that take fractions.
        evaluations: The whole budget. Once it is planned, the best plan is returned instead.
        batch_size: Plans in this batch.
        maximize: The target is a gain.
        seed: Keep it the same from batch to batch.
        table: How to read the sheets.
    """
    check_count("batch_size", batch_size, most=MOST_IN_A_BATCH)
    paths = [sheets] if isinstance(sheets, str | Path) else list(sheets)  # type: ignore[arg-type]
    paths = list({Path(path).resolve(): path for path in paths}.values())
    decisions = Decisions.declare(bounds, where, continuous, choices)
    search = _plan_search(decisions, Target(target, maximize), evaluations, seed)
    columns = search.space.columns
    x, observed = read_evaluations(paths, columns, target, table)
    pending, count = int(np.isnan(observed).sum()), min(batch_size, evaluations - len(x))
    evaluated = len(x) - pending
    if search.space.exact.is_empty():
        return Suggestion([], evaluated, pending, 0, _infeasible(search))
    if pending:
        message = f'{pending} plans have no "{target}" yet. They count against the budget.'
        warn("pending_rows", message)

    if count > 0:
        out = check_output(out, inputs=paths, suffixes=WRITABLE_SUFFIXES)
        plans = search.propose(x, observed, count)
        if len(plans):
            _refuse_to_overwrite(out, plans, columns, target)
            write_evaluations(out, columns, target, plans, np.full(len(plans), np.nan))
            left = evaluations - len(x) - len(plans)
            return Suggestion(
                list(map(decisions.plan, plans)), evaluated, pending, left, None, [out]
            )
        _warn_exhausted(search, len(x))
    if not evaluated:
        raise InputError(f'no plan has a "{target}" yet. Fill in the sheets, then run this again.')
    return Suggestion([], evaluated, pending, 0, recommend(search, x, observed, decisions.plan))


def _plan_search(decisions: Decisions, target: Target, evaluations: int, seed: int) -> Search:
    check_count("evaluations", evaluations, most=MOST_EVALUATIONS)
    if target.name in decisions.space.columns.decisions:
        raise InputError(f'"{target.name}" names both a decision and the result. Rename one.')
    return Search(decisions.space, target, evaluations, seed)


def _infeasible(search: Search) -> Optimum:
    conflict, notices = search.space.exact.conflict()
    return Optimum("infeasible", conflict=conflict, warnings=notices)


def _refuse_to_overwrite(out: Path, plans: Floats, columns: Columns, target: str) -> None:
    """Let a command be repeated, but keep results, and plans that someone may be running."""
    if out.is_file() and out.stat().st_size:
        if set(read_table(out).columns) == {*columns.decisions, target}:
            there, observed = read_evaluations([out], columns, target)
            if sorted(there.tolist()) == sorted(plans.tolist()) and np.isnan(observed).all():
                return
        refuse_unless_forced(out, "it holds other plans or results, and is not given as DATA")


def _warn_exhausted(search: Search, tried: int) -> Notice:
    message = f"no untried plan could be found after {tried}, so the search is over."
    if search.space.columns.whole.any():
        message += " A bounded decision takes only whole numbers, unless `continuous` names it."
    return warn("plans_exhausted", message)
