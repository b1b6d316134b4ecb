"""Do models with no task in common agree? Mean similarities, with intervals over the models.

Pairs that share a model are not independent, so pairs are never resampled.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from scipy import stats

from postprint.core.arrays import Floats, Mask
from postprint.core.statistics import CONFIDENCE, UNBOUNDED, Estimate
from postprint.representation.similarity import compare
from .sampling import stream

_RESAMPLES = 2000
_Item = TypeVar("_Item")


def neighboring(tasks: Sequence[_Item], count: int) -> list[list[_Item]]:
    """Return the run of `count` tasks that starts at each one, so that all appear equally often.

    Examples:
        >>> ["".join(run) for run in neighboring("abcd", 2)]
        ['ab', 'bc', 'cd', 'da']
    """
    return [[*tasks, *tasks][start : start + count] for start in range(len(tasks))]


def compare_layers(representations: Sequence[Sequence[Floats]], metric: str) -> Floats:
    """Return `similarity`'s matrices from each model's representations at each layer."""
    return np.array([compare(layer, layer, metric) for layer in zip(*representations, strict=True)])


def summarize(
    matrices: Floats, task_sets: Sequence[Sequence[str]], seed: int
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return the `groups` and `gains` of `Convergence`."""
    agreement, counts = Agreement(task_sets, seed), sorted(set(map(len, task_sets)))
    groups, gains = [], []
    for count in counts:
        pairs = agreement.disjoint(count)
        for layer, matrix in enumerate(matrices):
            row: dict[str, Any] = {"tasks_per_model": count, "layer": layer}
            value, interval, _ = agreement.estimate(matrix, pairs)
            same = agreement.estimate(matrix, agreement.repeated(count)).value
            groups.append(row | {"value": value, "interval": interval, "same_tasks": same})
            if count > counts[0]:
                gain = agreement.estimate(matrix, pairs, agreement.disjoint(counts[0]))
                gains.append(row | {"value": gain.value, "interval": gain.interval})
    return groups, gains


class Agreement:
    """Which pairs of models to average over, given each model's tasks."""

    def __init__(self, task_sets: Sequence[Sequence[str]], seed: int = 0) -> None:
        self._sets = [frozenset(each) for each in task_sets]
        self._same: Mask = np.array([[a == b for b in self._sets] for a in self._sets])
        self._apart: Mask = np.array([[not a & b for b in self._sets] for a in self._sets])
        self._seed = seed

    def disjoint(self, count: int, without: Sequence[str] = ()) -> Mask:
        """Return the pairs of models that have `count` tasks each and none in common."""
        return self._apart & self._among(count, without)

    def repeated(self, count: int) -> Mask:
        """Return the pairs of models that differ only in their seed."""
        return self._same & self._among(count, ()) & ~np.eye(len(self._sets), dtype=bool)

    def estimate(self, matrix: Floats, pairs: Mask, less: Mask | None = None) -> Estimate:
        """Return the mean similarity of some pairs, perhaps less that of others.

        The models of each set of tasks are resampled among themselves, so the interval speaks of
        these sets, and needs two seeds. Few seeds make a bootstrap too narrow, which the factor
        `sqrt(seeds / (seeds - 1))` and Student's t correct.
        """
        used = (pairs if less is None else pairs | less).any(axis=1)
        groups = [np.flatnonzero(row) for row in np.unique(self._same[used], axis=0)]
        weights, rng = np.ones((1 + _RESAMPLES, len(matrix))), stream(self._seed, "bootstrap")
        for group in groups:
            chances = np.full(len(group), 1 / len(group))
            weights[1:, group] = rng.multinomial(len(group), chances, size=_RESAMPLES)
        means = _means(matrix, pairs, weights)
        means -= 0 if less is None else _means(matrix, less, weights)
        value, seeds, n = float(means[0]), min(map(len, groups), default=0), int(used.sum())
        if seeds < 2 or not math.isfinite(value):
            return Estimate(value, UNBOUNDED, n)
        error = np.nanstd(means[1:]) * math.sqrt(seeds / (seeds - 1))
        margin = float(error * stats.t.ppf((1 + CONFIDENCE) / 2, n - len(groups)))
        return Estimate(value, (value - margin, value + margin), n)

    def _among(self, count: int, without: Sequence[str]) -> Mask:
        chosen = np.array([len(each) == count and each.isdisjoint(without) for each in self._sets])
        return np.outer(chosen, chosen)


def _means(matrix: Floats, pairs: Mask, weights: Floats) -> Floats:
    totals = ((weights @ np.where(pairs, matrix, 0.0)) * weights).sum(axis=1)
    with np.errstate(invalid="ignore"):
        return np.asarray(totals / ((weights @ pairs) * weights).sum(axis=1))
