"""From a user's rules, questions and contexts to a fit's answers."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint
from threadpoolctl import threadpool_limits

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, listing
from postprint.core.tables import Table, as_table
from ..algorithm.checking.optimum import Optimum, find_optimum
from ..algorithm.checking.variants import Answer, Question, answer_question
from ..algorithm.context.features import Occasion
from ..algorithm.fitting import Fit
from ..algorithm.minimize.region import Bounds, Region, Where, refuse_rules_on_context
from ..algorithm.observations import one_row
from ..algorithm.surrogate import Surrogate
from ..algorithm.sweeps import Sweep
from ..files.context_table import read_occasions
from ..options import check_question

Constraints: TypeAlias = LinearConstraint | Sequence[LinearConstraint] | None
Row: TypeAlias = Mapping[str, Any] | pd.Series | pd.DataFrame | Table | None


@dataclass(frozen=True)
class Rules:
    """What a plan must meet, as `minimize` takes it."""

    where: Where
    bounds: Bounds | None
    constraints: Constraints
    trust: str = "box"

    def region(self, fit: Fit, start: Floats | None = None) -> Region:
        """Return the plans that they allow."""
        report, surrogate = fit.report, fit.surrogate
        refuse_rules_on_context(report.features, report.context, self.where, self.bounds)
        hull = np.unique(surrogate.x, axis=0) if self.trust == "hull" else None
        return Region.parse(
            surrogate.columns, self.where, self.bounds, self.constraints, hull=hull, start=start
        )


def plan(
    fit: Fit,
    rules: Rules,
    time_limit: float,
    *,
    start: Row,
    max_change: float | None,
    top: int,
    differ: float | None,
    sweep: str | None,
    given: Row,
) -> Optimum:
    """Do the work of `FlowNetRegressor.minimize`."""
    check_question(start is not None, max_change, top, differ)
    occasion, shown = _one_occasion(fit, given)
    today = None if start is None else fit.surrogate.columns.checked_start(start)
    question, varied = Question(rules.region(fit, today), max_change, top, differ), None
    if sweep is not None:
        varied = Sweep.parse(sweep, [rules.where] if isinstance(rules.where, str) else rules.where)
        regions = {
            value: replace(rules, where=varied.rules_at(value)).region(fit, today)
            for value in varied.values
        }
        question = replace(question, swept=regions)
    with threadpool_limits(1):
        answer: Answer
        if occasion is None:
            answer = functools.partial(find_optimum, fit.surrogate, fit.judge)
        else:
            answer = functools.partial(fit.context_judge.answer, occasion)
        best = answer_question(answer, question, time_limit)
    return replace(best, swept_rule=varied.rule if varied else None, given=shown)


def plan_each(fit: Fit, rules: Rules, time_limit: float, given: Table) -> list[Optimum]:
    """Do the work of `FlowNetRegressor.minimize_each`."""
    occasions, shown = _occasions(fit, given)
    region = rules.region(fit)
    with threadpool_limits(1):
        found = fit.context_judge.answer_each(occasions, region, time_limit)
    return [replace(best, given=row) for best, row in zip(found, shown, strict=True)]


def surrogate_in(fit: Fit, given: Row) -> Surrogate:
    """Return the model of one context, or the only one if the fit has none."""
    occasion, context = _one_occasion(fit, given)[0], fit.context
    if occasion is None or context is None:
        return fit.surrogate
    return replace(fit.surrogate, network=context.fit.given(context.average(occasion)))


def require_given(context: Sequence[str]) -> None:
    """Refuse to plan with no context, if the model has one."""
    if context:
        raise InputError(
            f"the best plan depends on the context ({listing(context)}). Say what it will be with "
            "`given`."
        )


def _occasions(fit: Fit, table: Table) -> tuple[list[Occasion], list[dict[str, str]]]:
    """Return each row's context, and that context as it was written."""
    if not fit.context:
        raise InputError("given: this model has no context. Fit it with `context` first.")
    occasions, names = read_occasions(table, fit.context.encoder), fit.report.context
    rows = zip(*map(table.text, names), strict=True)
    return occasions, [dict(zip(names, row, strict=True)) for row in rows]


def _one_occasion(fit: Fit, given: Row) -> tuple[Occasion | None, dict[str, str] | None]:
    if given is None:
        require_given(fit.report.context)
        return None, None
    table = given if isinstance(given, Table) else as_table([one_row(given, option="given")])
    if len(table) > 1:
        raise InputError(f"{table.path}: {len(table):,} rows, but `given` takes one here.")
    [occasion], [shown] = _occasions(fit, table)
    return occasion, shown
