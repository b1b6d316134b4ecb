"""The log: for each round its context, and either the type or the plan played and the response."""

from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError, warn
from postprint.core.tables import Table, TableLike, as_table, quoted
from postprint.optimization.stackelberg.algorithm.strategies import check_strategy
from postprint.optimization.stackelberg.algorithm.version_space import Setting, Situation


@dataclass(frozen=True)
class Round:
    """What one round showed.

    Attributes:
        situation: Its context.
        types: Those that could have come.
        is_typed: Whether the type itself was seen.
        place: Where the round is written, for errors.
        seen: What was seen, for errors.
    """

    situation: Situation
    types: Mask
    is_typed: bool
    place: str
    seen: str


def plan_column(action: str) -> str:
    """Return the column that holds an action's probability."""
    return f"plan_{action}"


def typed_round(setting: Setting, situation: Situation, type_: object, place: str) -> Round:
    """Return a round whose type was seen."""
    types = setting.model.types
    index = types.find(type_, place)
    seen = f"the type {quoted(types.all[index])}"
    return Round(situation, np.arange(len(types)) == index, True, place, seen)


def response_round(
    setting: Setting, situation: Situation, strategy: Floats, response: object, place: str
) -> Round:
    """Return a round in which only the response was seen.

    Optimal plans leave the follower tied, and rounding breaks ties at random. So a type is ruled
    out only if another response pays it more at every plan that rounds to this one.
    """
    model = setting.model
    index = model.responses.find(response, place)
    types = situation.solver.payoffs.could_choose(index, *check_strategy(model, strategy, place))
    seen = f"the response {quoted(model.responses.all[index])} to this plan"
    return Round(situation, types, False, place, seen)


def read_log(setting: Setting, log: TableLike) -> list[Round]:
    """Read a log's rounds. Rows that show neither a type nor a response are passed over."""
    table = as_table(log)
    if not table.has("type") and not table.has("response"):
        raise InputError(
            f'{table.path}: a log needs the columns "context" and "type"; or "context", '
            f'"response" and the plan played, as in "{plan_column(setting.game.actions[0])}".'
        )
    situations = setting.locate_rows(table)
    types, responses = (
        table.text(name) if table.has(name) else [""] * len(table) for name in ("type", "response")
    )
    needs_plans = any(seen and not type_ for type_, seen in zip(types, responses, strict=True))
    plans = _read_plans(table, setting.game.actions) if needs_plans else np.empty(0)
    rounds, blank = [], []
    for row, situation in enumerate(situations):
        place = table.place(row)
        if types[row]:
            rounds.append(typed_round(setting, situation, types[row], place))
        elif not responses[row]:
            blank.append(place)
        elif np.isnan(plans[row]).any():
            column = plan_column(setting.game.actions[int(np.isnan(plans[row]).argmax())])
            raise InputError(
                f"{table.place(row, column)}: a response says nothing without the whole plan that "
                "it met. Fill in the probability, even if it is 0, or the type."
            )
        else:
            rounds.append(response_round(setting, situation, plans[row], responses[row], place))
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
                "responses needs one for each probability of the plan, as `plan --out` writes."
            )
    columns = [table.numbers(plan_column(action), allow_missing=True) for action in actions]
    return np.column_stack(columns)
