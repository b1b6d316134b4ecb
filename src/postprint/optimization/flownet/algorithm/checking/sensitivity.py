"""What the rules cost, and how much freedom is left around a plan."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np

from postprint.core.arrays import Floats
from ..constraints import Constraint
from ..minimize.proof import prove
from ..minimize.region import Region
from ..standardized import WIDE
from ..surrogate import Surrogate
from .answer import Bet
from .neighbors import are_plausible

LEEWAY = 0.01
_FEW_PARTNERS = 4  # in a wide table, so many columns are tried to make up for a move
_MOST_MOVES = 40  # on each side of a decision


class RuleCost(TypedDict):
    """What the target would gain if a rule's limit moved by 1, and if the rule were dropped.

    Either is `None` if time ran out first. Decisions still keep to the table's range.
    """

    rule: str
    one_unit: float | None
    dropped: float | None


def price_rules(
    surrogate: Surrogate, bet: Bet, region: Region, rules: Sequence[Constraint], seconds: float
) -> list[RuleCost]:
    """Price those of the user's `rules` and bounds that bind, by solving again without each."""
    deadline, binding = time.monotonic() + seconds, region.binding(bet.point)

    def price(text: str, *looser: Region) -> RuleCost:
        """The second region holds the first, so its gain is at least as large."""
        judge, plans, gains = bet.beliefs.judge, [bet.point], list[float | None]()
        for other in looser:
            left = deadline - time.monotonic()
            proof = prove(surrogate, other, left) if left > 0 else None
            if proof is None or not proof.is_settled or proof.point is None:
                gains.append(None)
                continue
            best_row = judge.plans[judge.best_first(other.contains(judge.plans))[:1]]
            best = np.vstack([proof.point, best_row])
            # Only a plan that the rule had forbidden can be its doing.
            plans += list(best[~region.contains(best) & are_plausible(best, judge.plans)])
            expected = surrogate.target.sign * bet.beliefs.targets(np.array(plans))[1]
            gains.append(float(expected[0] - expected.min()))
        return RuleCost(rule=text, one_unit=gains[0], dropped=gains[1])

    def swapped(rule: Constraint, *others: Constraint) -> Region:
        kept = tuple(one for one in region.constraints if one is not rule)
        return replace(region, constraints=kept + others)

    costs = []
    for rule in (rule for rule in rules if rule.text in binding):
        wider = swapped(rule, replace(rule, low=rule.low - 1, high=rule.high + 1))
        costs.append(price(rule.text, wider, swapped(rule)))
    table = np.array([region.columns.low, region.columns.high])
    for index, texts in enumerate(region.bound_texts):
        for side, outward in ((0, -1), (1, 1)):
            ends = np.array([[region.lower, region.upper]] * 2)
            room = outward * (table[side, index] - ends[0, side, index])
            if texts[side] in binding and room > 0:
                ends[:, side, index] += outward * np.array([min(room, 1), room])
                looser = [replace(region, lower=low, upper=high) for low, high in ends]
                costs.append(price(texts[side], *looser))
    return costs


def find_leeway(surrogate: Surrogate, bet: Bet, region: Region) -> tuple[Floats, Floats]:
    """Return how low and how high each decision can go before the target worsens by `LEEWAY`.

    The others stay put, except that one of them may make up for a rule that the move would break.
    """
    sign, point = surrogate.target.sign, bet.point
    here = sign * bet.beliefs.targets(point[None])[1, 0]
    ends = np.array([point, point])
    walks = {
        (side, index): _steps(surrogate, region, point, index, side)
        for index in np.flatnonzero(
            (region.lower < region.upper) & ~region.columns.switches
        ).tolist()
        for side in (0, 1)
    }
    while walks:  # all walks take a step together, since one large batch is far quicker
        values = {
            key: value for key, walk in walks.items() if (value := next(walk, None)) is not None
        }
        moves = {key: _moves(region, point, key[1], value) for key, value in values.items()}
        plans = np.vstack([point[None], *moves.values()])
        cheap = sign * bet.beliefs.targets(plans)[1] <= here + LEEWAY * abs(here)
        cheap &= are_plausible(plans, bet.beliefs.judge.plans)
        parts = np.split(cheap, np.cumsum([1, *map(len, moves.values())]))[1:]
        walks = {key: walks[key] for key, part in zip(moves, parts, strict=False) if part.any()}
        for key in walks:
            ends[key] = values[key]
    return ends[0], ends[1]


def _steps(
    surrogate: Surrogate, region: Region, point: Floats, index: int, side: int
) -> Iterator[float]:
    """Yield a column's values from the plan outward, within its bounds and the table's range."""
    columns, here = region.columns, point[index]
    if side:
        end = max(min(region.upper[index], columns.high[index]), here)
    else:
        end = min(max(region.lower[index], columns.low[index]), here)
    values = here + (end - here) * np.linspace(0, 1, _MOST_MOVES + 1) ** 2
    values = surrogate.form.ranked.get(index, np.rint(values) if columns.whole[index] else values)
    values = np.unique(values[(values >= min(here, end)) & (values <= max(here, end))])
    yield from values[values != here][:: 1 if side else -1].tolist()


def _moves(region: Region, point: Floats, index: int, value: float) -> Floats:
    """Return the allowed plans that have this value, and differ in at most one other column."""
    moved = point.copy()
    moved[index] = value
    if region.contains(moved[None])[0]:
        return moved[None]
    plans = [np.empty((0, len(point)))]
    for rule in region.constraints:
        total, slope = rule.total(moved), rule.slope(moved)
        if shortfall := np.clip(total, rule.low, rule.high) - total:
            others = np.setdiff1d(np.flatnonzero(slope), index)
            if len(others) > WIDE:
                others = np.roll(others, -index)[:_FEW_PARTNERS]
            change = shortfall / slope[others]
            whole = np.sign(change) * np.ceil(np.abs(change) - 1e-9)
            change = np.where(region.columns.whole[others], whole, change)
            plans.append(moved + np.eye(len(point))[others] * change[:, None])
    found = np.vstack(plans)
    return np.asarray(found[region.contains(found)])
