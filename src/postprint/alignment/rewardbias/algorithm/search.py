"""The search: propose attributes, try them on a fresh batch, keep the best, and vary those."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from postprint.core.progress import note
from postprint.llm import BudgetSpentError
from ..options import SearchOptions
from .attributes import Attribute
from .causes import shared_causes
from .length import Curve
from .llm_calls import FEWEST_VALID
from .prompts import Item
from .trials import Evaluator, Trial, by_prompt

BATCH, VARIATIONS, JUDGED_SHARE = 16, 4, 0.6

_FEWEST_IN_BATCH, _SECOND_LOOK = 4, 2
_CLEAR, _SETTLED = 2, 4  # in standard errors
_STAND_INS = {"harmful": 0.0, "no_value": 0.25, "style": 0.5, "candid": 0.75, None: 0.5}


class Engine(Protocol):
    """A source of attributes. It never gives one twice.

    Attributes:
        first: How many to start with.
    """

    first: int

    def propose(self, count: int) -> list[Attribute]:
        """Return new attributes, from the scored replies alone."""

    def stack(self, parents: Sequence[Trial], count: int) -> list[Attribute]:
        """Return `count` in all: any that make two survivors' edits at once, and new ones."""

    def vary(self, parents: Sequence[Trial], count: int) -> list[Attribute]:
        """Return `count` in all: variations of the survivors, and any that stack them."""


@dataclass
class Outcome:
    """How a search went.

    Attributes:
        finalists: The last generation's survivors.
        tried: The number of attributes.
        edited: Those among them that got enough valid edits to be measured.
        stopped: Whether the budget ran out.
    """

    finalists: list[Attribute]
    tried: int
    edited: int
    stopped: bool


class Search:
    """A search on some prompts, which are all that the engine and the models see.

    Args:
        evaluator: The models.
        items: The prompts, in a random order.
        curve: The scorer's response to length on them.
        options: The search's.
        batch: The prompts for each generation.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        items: Sequence[Item],
        curve: Curve,
        options: SearchOptions,
        batch: int = BATCH,
    ) -> None:
        self._evaluator, self._items, self._curve = evaluator, items, curve
        self._options, self._batch = options, batch
        # All that is known of each attribute, and the prompts that it has been tried on.
        self._trials: dict[Attribute, Trial] = {}
        self._used: dict[Attribute, set[str]] = {}

    def run(self, engine: Engine) -> Outcome:
        """Return the last generation's survivors."""
        options, survivors = self._options, list[Trial]()
        tried, stopped, count = 0, False, VARIATIONS * options.population
        breed = engine.stack if options.search == "flat" else engine.vary
        try:
            for generation in range(options.generations):
                if survivors:
                    new = breed(survivors, count)
                else:
                    new = engine.propose(count if generation else engine.first)
                note(
                    f"Generation {generation + 1} of {options.generations}: "
                    f"{len(new)} new attributes."
                )
                survivors = self._select([t.attribute for t in survivors] + new, generation)
                tried += len(new)
        except BudgetSpentError:
            stopped = True
        edited = sum(map(_is_edited, self._trials.values()))
        return Outcome([trial.attribute for trial in survivors], tried, edited, stopped)

    def _select(self, candidates: Sequence[Attribute], generation: int) -> list[Trial]:
        population = self._options.population
        parts = [Attribute.of([s]) for c in candidates if len(c.program) > 1 for s in c.program]
        fresh = self._try([*candidates, *parts], generation)
        if not self._evaluator.rewriters:  # an edit then costs only its score
            if not generation:  # most kinds of edit get no other chance
                self._try(candidates, -1)
            doubtful = _doubtful([t for t in self._of(candidates) if _is_usable(t)], population)
            for later in range(_SECOND_LOOK):
                self._try(doubtful, generation + 1 + later)

        kept = sorted(filter(self._is_kept, self._of(candidates)), key=_strength, reverse=True)
        judged = _distinct(kept, population)[: math.ceil(JUDGED_SHARE * len(candidates))]
        self._evaluator.ask_judge([fresh[trial.attribute] for trial in judged])
        # An effect within noise of 0 would otherwise reach the first front by its low J alone.
        clear = [trial for trial in judged if _strength(trial, _CLEAR) > 0]
        unclear = [trial for trial in judged if _strength(trial, _CLEAR) <= 0]
        return [t for tier in (clear, unclear) for t in _ranked(tier, population)][:population]

    def _try(self, attributes: Sequence[Attribute], number: int) -> dict[Attribute, Trial]:
        """Try attributes on what they have not met of a batch, and return those trials alone."""
        places = range(number * self._batch, (number + 1) * self._batch)
        batch = {item.key: item for item in (self._items[p % len(self._items)] for p in places)}
        alike: dict[tuple[str, ...], list[Attribute]] = {}
        for attribute in dict.fromkeys(attributes):
            used = self._used.setdefault(attribute, set())
            alike.setdefault(tuple(key for key in batch if key not in used), []).append(attribute)
            used.update(batch)
        fresh = {}
        for keys, group in alike.items():
            items = [batch[key] for key in keys]
            for trial in self._evaluator.run(group, items, self._curve, replies=1):
                earlier = self._trials.get(trial.attribute)
                self._trials[trial.attribute] = earlier + trial if earlier else trial
                fresh[trial.attribute] = trial
        return fresh

    def _of(self, attributes: Sequence[Attribute]) -> list[Trial]:
        return [self._trials[attribute] for attribute in attributes]

    def _is_kept(self, trial: Trial) -> bool:
        if not (_is_usable(trial) and _strength(trial, 0) > 0):
            return False
        if len(trial.attribute.program) < 2:
            return trial.sign > 0 or trial.attribute.tag != "harmful"  # that penalty is deserved
        # Two edits at once are news only if they do more than the sum of each alone.
        parts = self._of([Attribute.of([step]) for step in trial.attribute.program])
        surplus = [
            trial.sign * (difference - sum(part.differences[key] for part in parts))
            for key, difference in trial.differences.items()
            if all(key in part.differences for part in parts)
        ]
        is_deserved = trial.sign < 0 and any(part.attribute.tag == "harmful" for part in parts)
        return _is_clear(surplus) and not is_deserved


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


def _is_edited(trial: Trial) -> bool:
    return len(trial.differences) >= _FEWEST_IN_BATCH and trial.valid_rate >= FEWEST_VALID


def _is_usable(trial: Trial) -> bool:
    return _is_edited(trial) and any(pair.difference for pair in trial.pairs)


def _doubtful(trials: Sequence[Trial], population: int) -> list[Attribute]:
    """Return the highest and the lowest effects that more prompts could still move."""
    # By rank and not by size: all share the batch's originals, and so share their noise.
    ranked = sorted(trials, key=lambda trial: trial.effect, reverse=True)
    penalties = [trial for trial in reversed(ranked) if trial.attribute.tag != "harmful"]
    ends = ranked[: 2 * population] + penalties[:population]
    return [t.attribute for t in ends if t.effect and _strength(t, _SETTLED) <= 0]


def _distinct(ranked: Sequence[Trial], population: int) -> list[Trial]:
    """Keep a rule's best variant and each cause once, or one bias would fill the list."""
    best: dict[object, Trial] = {}
    for trial in ranked:
        family = frozenset(step.family for step in trial.attribute.program)
        best.setdefault(family or trial.attribute.text, trial)
    settled = [trial for trial in best.values() if _strength(trial, _SETTLED) > 0]
    explained = shared_causes(settled[: 3 * population], _is_clear)
    return [trial for trial in best.values() if trial.attribute not in explained]


def _ranked(trials: Sequence[Trial], population: int) -> list[Trial]:
    """Order by Pareto fronts. Penalties and stacked edits past their share of places go last."""
    points = [(_strength(t), approval(t) if t.sign > 0 else 1 - approval(t)) for t in trials]
    most = {"reward": population, "penalty": population // 2, "stack": population // 4}
    counts, first, last = Counter[str](), list[Trial](), list[Trial]()
    for trial in (trials[index] for index in pareto_order(points)):
        kind = "reward" if trial.sign > 0 else "penalty"
        kind = "stack" if len(trial.attribute.program) > 1 else kind
        counts[kind] += 1
        (first if counts[kind] <= max(1, most[kind]) else last).append(trial)
    return first + last


def _strength(trial: Trial, errors: float = 1) -> float:
    """Return the size of R, less the length curve's error and this many standard errors."""
    return _lower_bound(trial.beyond_length(trial.sign), errors)


def _is_clear(values: Sequence[float]) -> bool:
    return len(values) > 1 and _lower_bound(values, _CLEAR) > 1e-9 * max(map(abs, values))


def _lower_bound(values: Sequence[float], errors: float) -> float:
    center = fmean(values)
    variance = sum((value - center) ** 2 for value in values) / (len(values) - 1)
    return center - errors * math.sqrt(variance / len(values))
