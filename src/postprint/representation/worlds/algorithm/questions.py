"""What a model must keep of a task in order to be asked it: all but the task's code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from postprint.core.serialization import hash_of
from .sampling import draw, stream
from .tasks import MAX_LABELS, Task, as_labels

_SAMPLE, _SAMPLE_IF_LABELED = 20_000, 400


@dataclass(frozen=True)
class Question:
    """A task's form in one world.

    Attributes:
        name: The task's.
        arities: The fewest and the most entities.
        labels: A category's answers. A number has none.
        low: The start of a number's range: 0, or its 0.1th percentile if that is negative.
        cap: Its end, the 99.9th percentile.
    """

    name: str
    arities: tuple[int, int]
    labels: tuple[str, ...] = ()
    low: float = 0.0
    cap: float = 1.0


def calibrate(positions: Floats, task: Task) -> Question:
    """Find a task's range or labels from a fixed sample, which also shows that it can be drawn."""
    count = _SAMPLE_IF_LABELED if task.labels else _SAMPLE
    groups = draw(positions, [task], count, stream(0, "calibration"))
    answers = np.concatenate([group.answers for group in groups])
    arities = (task.arities[0], task.arities[-1])
    if task.kind == "number":
        low, cap = np.quantile(answers, [0.001, 0.999]).tolist()
        if cap - low < 1e-6:  # the areas in a collinear world are rounding errors
            raise InputError(
                f"{task.name}: nearly every answer is {round(cap, 6):g}, as when the points are "
                "collinear or coincide. Leave the task out, or use other points."
            )
        return Question(task.name, arities, (), min(low, 0.0), cap)
    labels = (as_labels(np.asarray(task.labels)) if task.labels else np.unique(answers)).tolist()
    if not 2 <= len(labels) <= MAX_LABELS:
        raise InputError(
            f"{task.name}: a category needs from 2 to {MAX_LABELS} answers, found "
            f'{len(labels):,}. Change the task, or give it the kind "number".'
        )
    if odd := [label for label in labels if not re.fullmatch(r"[!-~]{1,24}", label)]:
        raise InputError(
            f'{task.name}: "{odd[0]}" cannot be an answer. '
            "Use up to 24 ASCII characters, with no spaces."
        )
    return Question(task.name, arities, tuple(labels))


def describe_tasks(
    positions: Floats, tasks: Sequence[Task], first_new: int | None = None
) -> list[str]:
    """Return each task's name with a digest of its answers, so that a rerun sees changed code."""
    described = []
    for task in tasks:
        groups = draw(positions, [task], 200, stream(0, "digest"), first_new=first_new)
        answers = np.concatenate([group.answers for group in groups]).tolist()
        text = " ".join(each if isinstance(each, str) else f"{each:.5g}" for each in answers)
        described.append(f"{task.name}:{hash_of(text, length=8)}")
    return described
