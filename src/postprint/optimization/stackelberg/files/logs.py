"""The log: for each round its context, and either the type or the plan played and the response."""

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, warn
from postprint.core.tables import Table, TableLike, as_table
from postprint.core.text import quoted
from ..algorithm.evidence import Round, response_round, typed_round
from ..algorithm.version_space import Problem
from .contexts import locate_rows


def plan_column(action: str) -> str:
    """Return the column that holds an action's probability."""
    return f"plan_{action}"


def read_log(problem: Problem, log: TableLike) -> list[Round]:
    """Read a log's rounds. Rows that show neither a type nor a response are passed over."""
    table = as_table(log)
    if not table.has("type") and not table.has("response"):
        raise InputError(
            f'{table.path}: a log needs the columns "context" and "type"; or "context", '
            f'"response" and the plan played, as in "{plan_column(problem.model.actions.all[0])}".'
        )
    located = locate_rows(problem, table)
    types, responses = (
        table.text(name) if table.has(name) else [""] * len(table) for name in ("type", "response")
    )
    needs_plans = any(seen and not type_ for type_, seen in zip(types, responses, strict=True))
    plans = _read_plans(table, problem.model.actions.all) if needs_plans else np.empty(0)
    rounds, blank = [], []
    for row, context in enumerate(located):
        place = table.place(row)
        if types[row]:
            rounds.append(typed_round(problem, context, types[row], place))
        elif not responses[row]:
            blank.append(place)
        elif np.isnan(plans[row]).any():
            column = plan_column(problem.model.actions.all[int(np.isnan(plans[row]).argmax())])
            raise InputError(
                f"{table.place(row, column)}: a response says nothing without the whole plan that "
                "it met. Fill in the probability, even if it is 0, or the type."
            )
        else:
            rounds.append(response_round(problem, context, plans[row], responses[row], place))
    if blank:
        warn(
            "open_rounds",
            f"{blank[0]}: neither a type nor a response is filled in, so the row was passed over "
            f"({len(blank):,} in all).",
        )
    return rounds


def _read_plans(table: Table, actions: list[str]) -> Floats:
    for action in actions:
        if not table.has(plan_column(action)):
            raise InputError(
                f"{table.path}: no column is named {quoted(plan_column(action))}. A log of "
                "responses needs one for each probability of the plan, as `plan` writes."
            )
    columns = [table.numbers(plan_column(action), allow_missing=True) for action in actions]
    return np.column_stack(columns)
