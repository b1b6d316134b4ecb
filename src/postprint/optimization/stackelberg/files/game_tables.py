"""Read payoffs and priors from tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.checks import check_number
from postprint.core.errors import InputError, listing, warn
from postprint.core.tables import Table, TableLike, as_table
from postprint.core.text import fold, quoted
from ..algorithm.game import GameModel
from ..algorithm.names import Names
from .name_tables import read_grid

SECURITY_PAYOFFS = [
    f"{side}_{state}" for side in ("defender", "attacker") for state in ("covered", "uncovered")
]
MATRIX_COLUMNS = ["leader_action", "follower_action", "leader_payoff", "follower_payoff"]
_MARKS = {fold(mark) for mark in ("forbidden", "-inf", "-infinity")}


def read_model(table: Table, resources: int | None) -> GameModel:
    """Read a security game or a matrix game, whichever the columns show."""
    security, matrix = (
        sum(map(table.has, each)) for each in (["target", *SECURITY_PAYOFFS], MATRIX_COLUMNS)
    )
    if not security and not matrix:
        raise InputError(
            f"{table.path}: not a table of payoffs. Give it the columns type, target, "
            f"{listing(SECURITY_PAYOFFS)}; or type, {listing(MATRIX_COLUMNS)}."
        )
    is_security = security > matrix
    if is_security and resources is None:
        raise InputError(
            f"{table.path}: a security game needs the number of targets that can be covered at "
            "once. Give `resources`."
        )
    if resources is not None and not is_security:
        raise InputError(
            f"{table.path}: in a matrix game the leader takes one action. Leave out `resources`."
        )
    keys = ["type", "target"] if is_security else ["type", *MATRIX_COLUMNS[:2]]
    names, rows = read_grid(table, ["context", *keys] if table.has("context") else keys)
    contexts = names.pop(0) if table.has("context") else None
    rows = rows[None] if contexts is None else rows
    if is_security:
        leader, follower = (_read_side(table, side, rows) for side in ("defender", "attacker"))
    else:
        leader, follower = (_read_payoffs(table, column)[rows] for column in MATRIX_COLUMNS[2:])
    types, actions, responses = names[0], names[1], names[-1]
    return GameModel(
        types, actions, responses, contexts, leader, follower, resources, str(table.path)
    )


def _read_payoffs(table: Table, column: str) -> Floats:
    """Return a column's numbers, and `-inf` where it marks a forbidden move."""
    cells = table.text(column)
    marks = {cell for cell in set(cells) if cell[-1:].isalpha() and fold(cell) in _MARKS}
    remedy = 'Write a number, or "forbidden" for a move that cannot be made.'
    if not marks:
        return table.numbers(column, remedy=remedy)
    is_marked = [cell in marks for cell in cells]
    values = table.blanked(column, is_marked).numbers(column, allow_missing=True, remedy=remedy)
    values = np.where(is_marked, -np.inf, values)
    if np.isnan(values).any():
        place = table.place(int(np.isnan(values).argmax()), column)
        raise InputError(f"{place}: the payoff is missing. {remedy}")
    return values


def _read_side(table: Table, side: str, rows: Integers) -> Floats:
    covered, uncovered = (_read_payoffs(table, f"{side}_{x}") for x in ("covered", "uncovered"))
    odd: Mask = covered < uncovered if side == "defender" else covered > uncovered
    odd &= np.isfinite(covered) & np.isfinite(uncovered)
    if odd.any():
        warn(
            "swapped_columns",
            f"{table.place(int(odd.argmax()))}: the {side} does "
            f"{'worse' if side == 'defender' else 'better'} when the target is covered "
            f"({odd.sum():,} of {len(odd):,} rows). Check that {side}_covered and "
            f"{side}_uncovered are not swapped, and that losses are negative.",
        )
    return np.stack([uncovered[rows], covered[rows]], axis=2)


def read_prior(prior: Mapping[Any, float] | TableLike, types: Names) -> Floats:
    """Return each type's weight, from a mapping or a table of `type` and `probability`."""
    entries: list[tuple[str, object, object]]
    if isinstance(prior, Mapping) or getattr(prior, "ndim", None) == 1:
        pairs = prior.items() if hasattr(prior, "items") else enumerate(np.asarray(prior))
        entries = [("prior", name, weight) for name, weight in pairs]
    elif isinstance(prior, list | tuple):
        raise InputError("prior: a list does not say which type is which. Give a dict by type.")
    else:
        table = as_table(prior)
        cells = zip(table.text("type"), table.numbers("probability"), strict=True)
        entries = [(table.place(row), *pair) for row, pair in enumerate(cells)]
    weights = np.full(len(types), np.nan)
    for place, name, weight in entries:
        type_ = types.find(name, place)
        if not np.isnan(weights[type_]):
            raise InputError(f"{place}: the type {quoted(str(name))} is given again. Keep one.")
        weights[type_] = check_number(place, weight)
    return np.where(np.isnan(weights), 0, weights)
