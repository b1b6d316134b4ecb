"""One fine-tune that teaches a model new entities, and what it is measured by."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.jobs import stored_as
from postprint.representation.worlds.algorithm.evaluation import score_tasks
from postprint.representation.worlds.algorithm.fitting import Fitter, own_threads
from postprint.representation.worlds.algorithm.sampling import Examples, draw, stream
from postprint.representation.worlds.algorithm.tasks import Task
from postprint.representation.worlds.algorithm.tokenization import Rows
from postprint.representation.worlds.algorithm.world import World
from postprint.representation.worlds.api.model import WorldModel, grown_copy
from postprint.representation.worlds.api.probing import cross_decode, decode, mean_distance
from postprint.representation.worlds.api.training import train
from postprint.representation.worlds.options import SIZES, Tuning

EVALUATED = 500  # examples of each task


@stored_as("postprint.representation.worlds.tuning:fine_tune")
def fine_tune(
    *,
    file: Path,
    world: World,
    tasks: Sequence[Task],
    tuned: Sequence[str],
    steps: int,
    seed: int,
    device: str,
) -> dict[str, Any]:
    """Tune a copy of a saved model on some of its tasks, and score it on all. This is a job.

    With no task to tune on, it measures the model as it is, on old entities too. One seed gives
    the same new embeddings and the same test examples, whatever is tuned on.
    """
    pretrained = WorldModel.load(file, device=device)
    model, old = grown_copy(pretrained, world, seed), len(pretrained.world)

    def measure(count: int, first_new: int | None) -> dict[str, Any]:
        rng, n = stream(seed, "evaluate"), EVALUATED * len(tasks)
        positions = world.positions[:count]
        groups = draw(positions, tasks, n, rng, split="evaluation", first_new=first_new)
        scores = score_tasks(model._network, model._format, groups)
        return {name: dataclasses.asdict(score) for name, score in scores.items()}

    with own_threads(model._network):
        if tuned:
            tuning = SIZES[model.size].tuning
            groups = tuning_examples(world, old, tasks, tuned, tuning, seed)
            rows = Rows.join([model._format.encode(group) for group in groups])
            of_one_task = tuning.new + tuning.old + tuning.eliciting * len(tasks)
            _fit(model, rows, round(steps * len(rows) / of_one_task), seed)
        found = {"new": measure(len(world), old), **integration(model, old)}
        return found if tuned else found | {"old": measure(old, None)}


def tuning_examples(
    world: World, old: int, tasks: Sequence[Task], tuned: Sequence[str], tuning: Tuning, seed: int
) -> list[Examples]:
    """Return a fine-tune's data. A task's examples are the same alone and in a pair."""
    groups = draw(world.positions[:old], tasks, tuning.old, stream(seed, "old"))
    count = tuning.eliciting * len(tasks)
    groups += draw(world.positions, tasks, count, stream(seed, "eliciting"), first_new=old)
    for task in tasks:
        if task.name in tuned:
            rng = stream(seed, "new", task.name)
            groups += draw(world.positions, [task], tuning.new, rng, first_new=old)
    return groups


def pretrain_control(
    *, world: World, old: int, tasks: Sequence[Task], options: dict[str, Any]
) -> dict[str, Any]:
    """Measure a model that had the new entities from the start. This is a job."""
    return integration(train(world, tasks, **options), old)


def integration(model: WorldModel, old: int) -> dict[str, Any]:
    """Return where a probe that was fitted on the old entities puts the new, and its errors."""
    features, truth = model.representations(), model.world.positions
    decoded = decode(features[:old], truth[:old], features[old:])
    return {
        "decoded": decoded,
        "error": mean_distance(decoded, truth[old:]),
        "old_error": mean_distance(cross_decode(features[:old], truth[:old]), truth[:old]),
    }


def _fit(model: WorldModel, rows: Rows, steps: int, seed: int) -> None:
    schedule, rng = SIZES[model.size].tuning.schedule, stream(seed, "order")
    fitter, order = Fitter(model._network, schedule, steps), np.empty(0, dtype=np.int64)
    for _ in range(steps):
        if len(order) < schedule.batch_size:
            order = np.concatenate([order, rng.permutation(len(rows))])
        fitter.step(rows[order[: schedule.batch_size]])
        order = order[schedule.batch_size :]
