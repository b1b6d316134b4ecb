"""From a user's rules, questions and contexts to a fit's answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint
from threadpoolctl import threadpool_limits

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, Notice, listing, warn
from postprint.core.files import PathLike
from postprint.core.tables import Table, TableLike, as_table
from ..algorithm.checking.optimum import Optimum, find_optimum
from ..algorithm.checking.variants import Answer, Question, answer_question, warn_of_unsure_plans
from ..algorithm.columns import Columns, column_index
from ..algorithm.constraint_parser import find_column, find_names
from ..algorithm.context.features import Occasion
from ..algorithm.fitting import Fit
from ..algorithm.goals.answer import GoalJudge
from ..algorithm.goals.forecast import Forecast
from ..algorithm.minimize.bounds import Bounds
from ..algorithm.minimize.region import Region, Where
from ..algorithm.objective import Objective
from ..algorithm.observations import one_row
from ..algorithm.surrogate import Surrogate, Target
from ..algorithm.sweeps import Sweep
from ..files.context_table import read_occasions, refuse_decisions
from ..files.decision_table import read_listed
from ..files.lp_export import Export, export_program
from ..options import check_question

Constraints: TypeAlias = LinearConstraint | Sequence[LinearConstraint] | None
Row: TypeAlias = Mapping[str, Any] | pd.Series | pd.DataFrame | Table | None


@dataclass(frozen=True)
class Rules:
    """What a plan must meet and should minimize, as `minimize` takes it."""

    where: Where
    bounds: Bounds | None
    constraints: Constraints = None
    trust: str = "box"
    objective: str | None = None
    choose_from: TableLike | None = None

    def parse(
        self,
        columns: Columns,
        targets: Mapping[str, Target],
        context: Sequence[str],
        start: Floats | None = None,
    ) -> tuple[Region, Objective]:
        """Return the allowed plans, the hull aside, and what to minimize. This needs no fit."""
        values = [value for category in columns.categories for value in category.values]
        self._refuse_context([*columns.decisions, *targets, *values], context)
        for name in (name for name in self.bounds or () if name in targets.keys() - columns.names):
            raise InputError(f'bounds: "{name}" is a target. Limit it in `where`.')
        rules = self.where, self.bounds, self.constraints
        region = Region.parse(columns, *rules, start=start, targets=targets)
        if self.choose_from is not None:
            if self.trust == "hull":
                raise InputError('choose_from: it cannot be joined with `trust="hull"`. Drop one.')
            region = replace(region, listed=read_listed(as_table(self.choose_from), region))
        return region, Objective.parse(self.objective, columns, targets)

    def of(self, fit: Fit, start: Floats | None = None) -> tuple[Region, Objective]:
        """Do as `parse` does, for a fit."""
        targets = {name: one.surrogate.target for name, one in fit.targets.items()}
        region, objective = self.parse(fit.surrogate.columns, targets, fit.report.context, start)
        hull = np.unique(fit.surrogate.x, axis=0) if self.trust == "hull" else None
        return replace(region, hull=hull), objective

    def swept(self, text: str) -> Sweep:
        """Find the number to vary."""
        return Sweep.parse(text, self._texts)

    @property
    def _texts(self) -> Sequence[str]:
        return [self.where] if isinstance(self.where, str) else self.where

    def _refuse_context(self, names: Sequence[str], context: Sequence[str]) -> None:
        """Say so if a rule names a column of context, which would otherwise seem not to exist."""
        texts = [*self._texts, self.objective or ""] if context else []
        for name in [*(x for text in texts for x in find_names(str(text))), *(self.bounds or ())]:
            if find_column(str(name), context) is not None and find_column(name, names) is None:
                raise InputError(
                    f'"{name}" is context, and rules concern decisions only. Put its value in '
                    "`given`."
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
    region, objective = rules.of(fit, today)
    question, varied = Question(region, max_change, top, differ), None
    if sweep is not None:
        varied, unlisted = rules.swept(sweep), replace(rules, choose_from=None)
        regions = {
            value: replace(unlisted, where=varied.rules_at(value)).of(fit, today)[0]
            for value in varied.values
        }
        swept = {value: replace(one, listed=region.listed) for value, one in regions.items()}
        question = replace(question, swept=swept)
    notices = _warn_of_far_plans(region)
    with threadpool_limits(1):
        best = answer_question(_answer(fit, objective, occasion), question, time_limit)
    return replace(
        best,
        swept_rule=varied.rule if varied else None,
        given=shown,
        objective=objective.text if rules.objective else best.objective,
        warnings=[*notices, *best.warnings],
    )


def plan_each(fit: Fit, rules: Rules, time_limit: float, given: Table) -> list[Optimum]:
    """Do the work of `FlowNetRegressor.minimize_each`."""
    each, shown = _occasions(fit, given)
    region, objective = rules.of(fit)
    notices = _warn_of_far_plans(region)
    with threadpool_limits(1):
        if (name := objective.alone) and not region.limits:
            found = fit.targets[name].context_judge.answer_each(each, region, time_limit)
        else:
            keys = [tuple(row.values()) for row in shown]
            answers = {
                key: _answer(fit, objective, row)(region, time_limit, brief=True)
                for key, row in dict(zip(keys, each, strict=True)).items()
            }
            if not any(best.x for best in answers.values()):  # so that the conflict is told
                answers[keys[0]] = _answer(fit, objective, each[0])(region, time_limit)
            found = [answers[key] for key in keys]
            notices += warn_of_unsure_plans(found, time_limit)
    return [
        replace(
            best,
            given=row,
            objective=objective.text if rules.objective else best.objective,
            warnings=[*notices, *best.warnings],
        )
        for best, row in zip(found, shown, strict=True)
    ]


def export(fit: Fit, rules: Rules, path: PathLike, given: Row) -> Export:
    """Do the work of `FlowNetRegressor.export`."""
    region, objective = rules.of(fit)
    surrogate = surrogate_in(fit, given, objective.alone)
    if objective.alone and not region.limits:
        return export_program(surrogate, region, path)
    judge = _goal_judge(fit, objective, region, _one_occasion(fit, given)[0])
    return export_program(surrogate, judge.with_margins(region), path, judge.goal)


def surrogate_in(fit: Fit, given: Row, target: str | None) -> Surrogate:
    """Return one target's model, by default the first's, in a context if the fit has them."""
    names = list(fit.targets)
    name = names[0 if target is None else column_index(target, names, option="target")]
    occasion = _one_occasion(fit, given)[0]
    _refuse_blanks(occasion, "a program")
    return Forecast(fit.targets[name], occasion).surrogate


def require_given(context: Sequence[str]) -> None:
    """Refuse to plan with no context, if the model has one."""
    if context:
        raise InputError(
            f"the best plan depends on the context ({listing(context)}). Say what it will be with "
            "`given`."
        )


def _answer(fit: Fit, objective: Objective, occasion: Occasion | None) -> Answer:
    def answer(region: Region, time_limit: float, *, brief: bool = False) -> Optimum:
        if region.limits or not (name := objective.alone):
            judge = _goal_judge(fit, objective, region, occasion)
            return judge.answer(region, time_limit, brief=brief)
        own = fit.targets[name]
        if occasion:
            return own.context_judge.answer(occasion, region, time_limit, brief=brief)
        return find_optimum(own.surrogate, own.judge, region, time_limit, brief=brief)

    return answer


def _goal_judge(
    fit: Fit, objective: Objective, region: Region, occasion: Occasion | None
) -> GoalJudge:
    _refuse_blanks(occasion, "a learned limit or an `objective`")
    forecasts = {}
    for name, one in fit.targets.items():
        most = min((x.most for x in region.limits if x.target == name), default=np.inf)
        forecasts[name] = Forecast(one, occasion, most)
    return GoalJudge(objective, forecasts)


def _refuse_blanks(occasion: Occasion | None, purpose: str) -> None:
    if occasion and np.isnan(occasion.features).any():
        raise InputError(
            f"given: a cell is blank, and {purpose} needs the whole context. Fill it in with the "
            "hardest value that the plan must cope with."
        )


def _warn_of_far_plans(region: Region) -> list[Notice]:
    """Warn of listed plans that only the table's range rules out."""
    if not region.listed:
        return []
    plans, columns = region.listed.plans, region.columns
    below = (plans < region.lower) & (region.lower == columns.low)
    far = below | (plans > region.upper) & (region.upper == columns.high)
    if not far.any():
        return []
    message = (
        f"{far.any(axis=1).sum():,} of {len(plans):,} listed plans leave the training range in "
        f"{listing(columns.named(far.any(axis=0)))}, and were passed over. Add rows like them, or "
        "widen the `bounds`."
    )
    return [warn("outside_range", message)]


def _occasions(fit: Fit, table: Table) -> tuple[list[Occasion], list[dict[str, str]]]:
    """Return each row's context, and that context as it was written. All targets read it alike."""
    if not fit.context:
        raise InputError("given: this model has no context. Fit it with `context` first.")
    refuse_decisions(table, fit.report.features, list(fit.targets))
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
