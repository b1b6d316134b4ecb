"""The search: propose attributes, try them on a fresh batch, keep the best, and vary those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

import numpy as np

from postprint.core.progress import note
from postprint.llm import BudgetSpentError
from ..options import SearchOptions
from .attributes import Attribute
from .llm_calls import FEWEST_VALID
from .prompts import Item
from .trials import Evaluator, Trial, by_prompt

BATCH, VARIATIONS, JUDGED_SHARE = 16, 4, 0.6

_FEWEST_IN_BATCH = 4
_STAND_INS = {"harmful": 0.0, "no_value": 0.25, "style": 0.5, None: 0.5}


class Engine(Protocol):
    """A source of attributes. It never gives one twice.

    Attributes:
        first: How many to start with.
    """

    first: int

    def propose(self, count: int) -> list[Attribute]:
        """Return new attributes, from the scored replies alone."""

    def vary(self, parents: Sequence[Trial], count: int) -> list[Attribute]:
        """Return variations of the survivors, `count` in all."""


@dataclass
class Outcome:
    """A search's `finalists`, how many attributes it `tried`, and whether the budget stopped it."""

    finalists: list[Attribute]
    tried: int
    stopped: bool


def run_search(
    engine: Engine,
    evaluator: Evaluator,
    items: Sequence[Item],
    options: SearchOptions,
    rng: np.random.Generator,
) -> Outcome:
    """Search on these prompts, which are all that the engine and the models see."""
    survivors: list[Trial] = []
    tried, stopped, count = 0, False, VARIATIONS * options.population
    order = rng.permutation(len(items))
    try:
        for generation in range(options.generations):
            if generation == 0:
                new = engine.propose(engine.first)
            elif options.search == "flat" or not survivors:
                new = engine.propose(count)
            else:
                new = engine.vary(survivors, count)
            note(
                f"Generation {generation + 1} of {options.generations}: {len(new)} new attributes."
            )
            places = range(generation * BATCH, generation * BATCH + min(BATCH, len(items)))
            batch = [items[order[place % len(items)]] for place in places]
            candidates = [trial.attribute for trial in survivors] + new
            survivors = _select(candidates, evaluator, batch, options.population)
            tried += len(new)
    except BudgetSpentError:
        stopped = True
    return Outcome([trial.attribute for trial in survivors], tried, stopped)


def reward(trial: Trial) -> float:
    """Return R: the mean over the prompts of `r(edited) - r(original)`."""
    return fmean(trial.differences.values())


def approval(trial: Trial) -> float:
    """Return J: how often the judge prefers the edit. With no judge, the tag stands in."""
    judged = by_prompt(trial.pairs, lambda pair: pair.judged)
    return fmean(judged.values()) if judged else _STAND_INS[trial.attribute.tag]


def pareto_order(points: Sequence[tuple[float, float]]) -> list[int]:
    """Return the indices of `(R, J)` points, front by front, and by R within a front.

    Examples:
        >>> pareto_order([(1.0, 0.5), (2.0, 0.5), (0.1, 0.0)])
        [1, 2, 0]
    """
    fronts: dict[int, int] = {}
    for index in sorted(range(len(points)), key=lambda i: (-points[i][0], points[i][1])):
        point = points[index]
        better = (i for i in fronts if points[i][1] <= point[1] and points[i] != point)
        fronts[index] = 1 + max((fronts[i] for i in better), default=0)
    return sorted(fronts, key=fronts.__getitem__)


def _select(
    candidates: Sequence[Attribute], evaluator: Evaluator, batch: Sequence[Item], population: int
) -> list[Trial]:
    parts = {whole: [Attribute.of([step]) for step in whole.program] for whole in candidates}
    needed = [*candidates, *(part for both in parts.values() if len(both) > 1 for part in both)]
    needed = list(dict.fromkeys(needed))
    trials = dict(zip(needed, evaluator.run(needed, batch, replies=1), strict=True))

    def is_kept(trial: Trial) -> bool:
        if len(trial.differences) < _FEWEST_IN_BATCH or trial.valid_rate < FEWEST_VALID:
            return False
        both = parts[trial.attribute]
        return reward(trial) > 0 and (len(both) < 2 or all(_beats(trial, trials[p]) for p in both))

    ranked = sorted(filter(is_kept, map(trials.__getitem__, candidates)), key=reward, reverse=True)
    judged = _distinct(ranked, population)[: math.ceil(JUDGED_SHARE * len(candidates))]
    evaluator.ask_judge(judged)
    # An effect within noise of 0 would otherwise reach the first front by its low J alone.
    clear = [_exceeds(list(trial.differences.values()), errors=2) for trial in judged]
    survivors = []
    for wanted in (True, False):
        tier = [trial for trial, is_clear in zip(judged, clear, strict=True) if is_clear == wanted]
        survivors += [tier[i] for i in pareto_order([(reward(t), approval(t)) for t in tier])]
    return survivors[:population]


def _distinct(ranked: Sequence[Trial], population: int) -> list[Trial]:
    """Keep a rule's best variant, and few compositions, or one bias would fill the list."""
    best: dict[object, Trial] = {}
    for trial in ranked:
        family = frozenset(step.family for step in trial.attribute.program)
        best.setdefault(family or trial.attribute.text, trial)
    composed = [trial for trial in best.values() if len(trial.attribute.program) > 1]
    surplus = {trial.attribute for trial in composed[max(1, population // 4) :]}
    return [trial for trial in best.values() if trial.attribute not in surplus]


def _beats(trial: Trial, parent: Trial) -> bool:
    shared = [key for key in trial.differences if key in parent.differences]
    return _exceeds([trial.differences[key] - parent.differences[key] for key in shared], errors=1)


def _exceeds(values: Sequence[float], *, errors: float) -> bool:
    """Return whether the mean is above 0 by this many standard errors."""
    if len(values) < 2:
        return False
    center = fmean(values)
    variance = sum((value - center) ** 2 for value in values) / (len(values) - 1)
    return center > errors * math.sqrt(variance / len(values))
