"""Draw examples of a task by rejection: distinct entities, in one split, with an answer."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import InputError
from .tasks import BOOLEANS, Task

SPLITS = ("train", "evaluation")

_RESERVED_ONE_IN = 20
_MOST_AT_ONCE = 200_000
# Give up once this many examples have been answered, if fewer than this share of them were of use.
_PATIENCE, _RAREST = 50_000, 1e-3


@dataclass(frozen=True)
class Examples:
    """Examples of one task with one arity: rows of the world, `(n, arity)`, and their answers."""

    task: str
    entities: Integers
    answers: NDArray[Any]


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return random numbers that are unrelated to those of any other purpose."""
    key = [zlib.crc32(each.encode()) if isinstance(each, str) else each for each in purpose]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Return the seed of one part of a study."""
    return int(stream(seed, *purpose).integers(2**31))


def is_reserved(entities: Integers) -> Mask:
    """Return which sets of entities are kept for evaluation, in any order and for every task."""
    return np.asarray(_mix(_mix(entities.astype(np.uint64)).sum(axis=1)) % _RESERVED_ONE_IN == 0)


def draw(
    positions: Floats,
    tasks: Sequence[Task],
    n: int,
    rng: np.random.Generator,
    *,
    split: str = "train",
    first_new: int | None = None,
) -> list[Examples]:
    """Return `n` examples, shared evenly among the tasks and then among each one's arities.

    Args:
        positions: Of the entities that may appear.
        tasks: What is asked.
        n: How many in all.
        rng: The source of every draw.
        split: One of `SPLITS`.
        first_new: If given, every example has an entity from this row on.
    """
    return [
        _draw_group(positions, task, arity, count, rng, split, first_new)
        for task, share in zip(tasks, _shares(n, len(tasks)), strict=True)
        for arity, count in zip(task.arities, _shares(share, len(task.arities)), strict=True)
        if count
    ]


def _shares(n: int, parts: int) -> list[int]:
    return [n // parts + (part < n % parts) for part in range(parts)]


def _draw_group(
    positions: Floats,
    task: Task,
    arity: int,
    n: int,
    rng: np.random.Generator,
    split: str,
    first_new: int | None,
) -> Examples:
    evaluating = split == "evaluation"
    # Without the coin, the odd example of every group would be false.
    wanted = np.roll(_shares(n, 2), rng.integers(2)) if task.balanced else np.array([n])
    seen, answered, drawn = np.zeros_like(wanted), 0, 0
    kept: list[tuple[Integers, NDArray[Any]]] = []
    while (missing := np.maximum(wanted - seen, 0)).any():
        cost = (drawn + (_RESERVED_ONE_IN if evaluating else 1)) / (seen + 1)
        count = min(int(1.2 * (missing * cost).max()) + 100, _MOST_AT_ONCE)
        entities = _candidates(len(positions), arity, count, rng, evaluating, first_new)
        drawn, answered = drawn + count, answered + len(entities)
        if len(entities):
            answers = task(positions.take(entities, axis=0))
            for kind, fits in enumerate(_usable(task, answers)):
                rows = np.flatnonzero(fits)
                kept.append((entities[rows[: missing[kind]]], answers[rows[: missing[kind]]]))
                seen[kind] += len(rows)
        if not answered and drawn > _PATIENCE:
            raise InputError(
                f"{task.name}: no set of {arity} of these entities is in the {split} split. "
                "Use more entities."
            )
        if answered > _PATIENCE and seen.min() < _RAREST * answered:
            outcome = f"were {BOOLEANS[seen.argmin()]}" if task.balanced else "had an answer"
            raise InputError(
                f"{task.name}: only {seen.min():,} of {answered:,} examples {outcome}, as when "
                "the points are collinear or coincide. Leave the task out, or use other points."
            )
    entities, answers = (np.concatenate(parts) for parts in zip(*kept, strict=True))
    return Examples(task.name, entities, answers)


def _candidates(
    size: int, arity: int, n: int, rng: np.random.Generator, reserved: bool, first_new: int | None
) -> Integers:
    entities = rng.integers(size, size=(n, arity))
    if first_new is not None:
        entities[np.arange(n), rng.integers(arity, size=n)] = rng.integers(first_new, size, size=n)
    entities = entities[is_reserved(entities) == reserved]
    distinct = np.ones(len(entities), dtype=bool)
    for later in range(arity):
        for earlier in range(later):
            distinct &= entities[:, later] != entities[:, earlier]
    return np.asarray(entities[distinct])


def _usable(task: Task, answers: NDArray[Any]) -> list[Mask]:
    if task.balanced:
        return [answers == label for label in BOOLEANS]
    return [np.isfinite(answers) if task.kind == "number" else answers != ""]


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64. Saved models rely on it: another hash would evaluate them on training data."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
