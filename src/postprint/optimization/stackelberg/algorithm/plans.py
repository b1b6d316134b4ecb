"""A randomized plan, and the rosters that are drawn from it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from postprint.core.checks import MAX_CEILING, check_count, check_seed
from postprint.core.files import PathLike

MAX_ROSTER_CELLS = 5_000_000


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What to play in one context. Payoffs and regrets are in the leader's own units.

    Attributes:
        context: The context, if one was named.
        strategy: The probability of each action, or of each target being covered.
        responses: What each possible type is assumed to do. Its ties go to the leader.
        regrets: For each possible type, how much more the leader would get by knowing it.
        value: The leader's payoff against the worst of those types, or its mean under a prior.
        worst_regret: The largest of `regrets`.
        regret_if_ties_lost: The same, if tied followers do what hurts the leader most. Rounding
            the probabilities can be enough to make them.
        possible_types: The types that have not been ruled out.
        hypotheses_left: How many hypotheses the log leaves. `None` from `Game.solve`.
        regret_bound: The most regret that this round and all later ones can add up to, or
            `None` where there is no such promise.
        rule: The rule that chose the strategy.
        resources: How many targets can be covered at once. `None` in a matrix game.
    """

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

    def plot(self, path: PathLike) -> Path:
        """Draw the probabilities, and where each type is assumed to strike."""
        from postprint.optimization.stackelberg.display.plots import save_plan_plot

        return save_plan_plot(self, path)
