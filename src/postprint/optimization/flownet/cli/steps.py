"""What `run`, `fit` and `minimize` share. It loads the whole method, so verbs import it late."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.console import Result, flags
from postprint.core.errors import InputError
from postprint.core.serialization import plain
from postprint.core.tables import Table, TableOptions, read_table
from ..algorithm.checking.optimum import Optimum
from ..algorithm.columns import Columns
from ..algorithm.diagnostics import MANY_COLUMNS
from ..algorithm.minimize.bounds import parse_bounds
from ..algorithm.surrogate import Target
from ..api.estimator import FlowNetRegressor, fit_of
from ..api.planning import Rules
from ..api.training import find_gains
from ..display.text import aim, describe_optimum, describe_schedule
from ..files.decision_table import with_switches
from ..files.sheets import read_start
from ..files.training_table import TrainingTable
from ..options import ColumnOptions, GoalOptions, ModelOptions, QuestionOptions, RegionOptions


@contextlib.contextmanager
def fitting(
    rows: TrainingTable, columns: ColumnOptions, options: ModelOptions, out: Path
) -> Iterator[FlowNetRegressor]:
    """Yield the fitted model. A long fit's checkpoints go only once the block has saved it."""
    model = FlowNetRegressor(
        options.structure,
        epochs=options.epochs,
        log_target=options.log_target,
        loss=options.loss,
        maximize=_maximize(rows, columns, options),
        features="all",  # they were screened as the table was read
        continuous=tuple(flags.split_names(columns.continuous, rows.x.columns)),
        levels=tuple(flags.split_names(columns.levels, rows.x.columns)),
        context=tuple(rows.context.columns),
        random_state=options.seed,
    )
    is_long = rows.x.shape[1] > MANY_COLUMNS or len(rows.x) * (options.epochs or 0) > 2_000_000
    checkpoint = out.with_name(f"{out.name}.partial") if is_long else None
    if checkpoint and checkpoint.exists() and not (checkpoint / "run.json").exists():
        raise InputError(f"{checkpoint}: needed for checkpoints, but taken. Name another --out.")
    yield model.fit(rows.with_context(), rows.y, rows.weight, checkpoint=checkpoint)
    if checkpoint:
        shutil.rmtree(checkpoint)


def read_rules(region: RegionOptions, goal: GoalOptions, table: TableOptions) -> dict[str, Any]:
    """Return the arguments that `minimize`, `minimize_each` and `export` share."""
    return {
        "where": region.where or [],
        "bounds": parse_bounds(region.bound or []),
        "objective": goal.objective,
        "choose_from": read_table(goal.choose_from, table) if goal.choose_from else None,
    }


def check_rules(
    rules: Rules,
    sweep: str | None,
    rows: TrainingTable,
    columns: ColumnOptions,
    options: ModelOptions,
) -> Columns:
    """Raise a mistyped rule's error before any time goes into a fit, and return the decisions."""
    switches, categories = with_switches(rows.x)
    zeros, names = np.zeros(switches.shape[1]), list(rows.targets.columns)
    loose = flags.split_names(columns.continuous, rows.x.columns)
    whole = (switches % 1 == 0).all().to_numpy() & ~switches.columns.isin(loose)
    whole &= "all" not in loose
    decisions = Columns(tuple(switches.columns), whole, zeros, zeros, {}, categories)
    gains = find_gains(_maximize(rows, columns, options), names)
    targets = {name: Target(name, name in gains, options.log_target) for name in names}
    rules.parse(decisions, targets, list(rows.context.columns))
    if sweep is not None:
        rules.swept(sweep)
    return decisions


def read_question(
    question: QuestionOptions, columns: Columns, occasions: Table | None, table: TableOptions
) -> dict[str, Any]:
    """Return the arguments that only `minimize` takes."""
    if occasions is not None and len(occasions) > 1 and question != QuestionOptions():
        raise InputError(
            f"{occasions.path}: {len(occasions):,} rows, but --from, --top and --sweep concern one "
            "occasion. Keep one row."
        )
    return vars(question) | {"start": question.start and read_start(question.start, columns, table)}


def find_plans(
    model: FlowNetRegressor, rules: dict[str, Any], asked: dict[str, Any], occasions: Table | None
) -> list[Optimum]:
    """Return the plan, or one for each of many occasions."""
    if occasions is not None and len(occasions) > 1:
        return model.minimize_each(occasions, **rules)
    return [model.minimize(**rules, **asked, given=occasions)]


def answer(model: FlowNetRegressor, plans: list[Optimum]) -> Result:
    """Return what a command prints of some plans."""
    target, first = aim(fit_of(model), plans[0]), plans[0]
    summary = describe_schedule(plans, target) if plans[1:] else describe_optimum(first, target)
    data = {"plans": plans} if model.report_.context else first
    return Result(plain(data), summary, int(any(best.x is None for best in plans)))


def _maximize(
    rows: TrainingTable, columns: ColumnOptions, options: ModelOptions
) -> bool | tuple[str, ...]:
    return tuple(flags.split_names(columns.gains, rows.targets.columns)) or options.maximize
