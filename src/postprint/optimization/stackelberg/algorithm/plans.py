"""A randomized plan, and the rosters that are drawn from it."""

from dataclasses import dataclass

import numpy as np

from postprint.core.checks import MAX_CEILING, check_count, check_seed

MAX_ROSTER_CELLS = 5_000_000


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
