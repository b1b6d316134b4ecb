"""Randomized plans: the rosters drawn from one, and strategies as people write them down."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats, Mask
from postprint.core.checks import MAX_CEILING, check_count, check_number, check_seed
from postprint.core.errors import InputError
from postprint.core.text import quoted
from .game import GameModel
from .margin import DIGITS

MAX_ROSTER_CELLS = 5_000_000
_MOST_DIGITS = 7


@dataclass(frozen=True, kw_only=True)
class PlanRecord:
    """A strategy in the user's names and units. The public `Plan` documents its fields."""

    context: str | None
    strategy: dict[str, float]
    responses: dict[str, str]
    regrets: dict[str, float]
    value: float
    worst_regret: float
    regret_if_ties_lost: float
    possible_types: list[str]
    hypotheses_left: int | None
    regret_bound: float | None
    rule: str
    resources: int | None
    margin: float | None
    margin_cost: float
    error_rate: float | None

    def sample(self, n: int, seed: int | None = None, *, day: int = 0) -> list[list[str]]:
        """Draw `n` rosters: each the targets to cover, or a list of the one action to take.

        The probabilities are laid end to end, and a comb with teeth 1 apart is dropped on them.
        Each target is then covered as often as planned, and no roster exceeds the resources.

        Args:
            n: How many.
            seed: By default the draw is fresh, and nobody can foresee it. Whoever knows a seed
                knows its rosters.
            day: The round's number. A seed repeats its draw only for the same day and context.
        """
        teeth = 1 if self.resources is None else self.resources
        n = check_count("rosters", n, least=0, most=MAX_ROSTER_CELLS // max(teeth, 1))
        names, ends = list(self.strategy), np.cumsum(list(self.strategy.values()))
        if self.resources is None:
            ends /= ends[-1]
        day = check_count("day", day, least=0, most=MAX_CEILING)
        key = (day, *(self.context or "").encode(errors="replace"))
        entropy = np.random.SeedSequence(None if seed is None else check_seed(seed), spawn_key=key)
        points = np.random.default_rng(entropy).random((n, 1)) + np.arange(teeth)
        hits = np.searchsorted(ends, points, side="right").tolist()
        return [[names[hit] for hit in dict.fromkeys(row) if hit < len(names)] for row in hits]


def digits_of(plan: PlanRecord) -> int:
    """Return the decimals that show a plan exactly. A textbook plan may have none, and gets 4."""
    values = np.array(list(plan.strategy.values()))
    return next((d for d in DIGITS if np.abs(values.round(d) - values).max() < 1e-13), DIGITS[0])


Strategy = PlanRecord | Mapping[Any, float] | ArrayLike


def as_strategy(model: GameModel, given: Strategy) -> Floats:
    """Return probabilities in the order of the game's actions. One left out of a mapping is 0."""
    given = given.strategy if isinstance(given, PlanRecord) else given
    values = np.zeros(len(model.actions))
    if hasattr(given, "items"):
        for name, value in given.items():
            values[model.actions.find(name)] = check_number("strategy", value)
        return values
    try:
        return np.array(given, dtype=np.float64).reshape(values.shape)
    except (ValueError, TypeError):
        raise InputError(
            f"strategy: expected {len(values):,} probabilities, one for each {model.actions.kind}."
        ) from None


def check_strategy(model: GameModel, values: Floats, place: str) -> tuple[Floats, Floats]:
    """Return the least and the most that each probability was before rounding.

    They may have been rounded to decimals or to significant figures. Either way, they had as many
    as the longest one shows, and at least one.
    """
    outside = ~((values >= -1e-9) & (values <= 1 + 1e-9))
    if outside.any():
        at = int(outside.argmax())
        raise InputError(
            f"{place}: expected a probability from 0 to 1 for {quoted(model.actions.all[at])}, "
            f"found {values[at]:g}. Write 35% as 0.35."
        )
    sizes = 10.0 ** np.ceil(np.log10(np.clip(values, 1e-30, 0.5)) + 1e-12)  # 0.1 for 0.037
    error = np.maximum(_rounding_error(values), sizes * _rounding_error(values / sizes))
    low, high = np.clip(values - error, 0, 1), np.clip(values + error, 0, 1)
    if model.resources is None and not low.sum() - 1e-9 <= 1 <= high.sum() + 1e-9:
        raise InputError(f"{place}: the probabilities add up to {values.sum():g}. Make that 1.")
    if model.resources is not None and low.sum() > model.resources + 1e-9:
        raise InputError(
            f"{place}: the coverage adds up to {values.sum():g}, but there are "
            f"{model.resources} resources. Correct one or the other."
        )
    return low, high


def check_allowed(model: GameModel, allowed: Mask, values: Floats, place: str) -> None:
    """Refuse a strategy that makes a forbidden move, whose payoffs nobody knows."""
    if (made := (values > 1e-9) & ~allowed).any():
        name = quoted(model.actions.all[int(made.argmax())])
        raise InputError(
            f"{place}: the plan gives {name} a probability, but the game forbids that. Correct "
            "one or the other."
        )


def _rounding_error(values: Floats) -> float:
    fitting = (d for d in range(1, _MOST_DIGITS) if np.abs(values.round(d) - values).max() < 1e-12)
    return 0.5 * 10.0 ** -next(fitting, _MOST_DIGITS)
