"""The two studies' jobs, their folder to resume from, and how a failed job is reported."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from postprint.core.errors import InputError, PostprintError, UnavailableError
from postprint.core.files import PathLike
from postprint.core.jobs import JobResult, stored_as
from postprint.core.runs import open_run
from ..algorithm.adaptation import integration, tuning_examples
from ..algorithm.evaluation import score_tasks
from ..algorithm.sampling import draw, stream
from ..algorithm.tasks import Task
from ..algorithm.tokenization import Rows
from ..algorithm.training import Fitter, own_threads, tune
from ..options import SIZES
from .model import WorldModel, grown_copy
from .training import train
from .world import World

EVALUATED = 500  # examples of each task


class StudyError(PostprintError):
    """Some of a study's jobs failed."""

    exit_status = 1


@contextlib.contextmanager
def open_study(
    out: PathLike | None, kind: str, settings: Mapping[str, Any], cluster: str | None
) -> Iterator[Path]:
    """Yield the study's folder, which without `out` lasts only as long as the block."""
    if out is not None:
        with open_run(out, kind=kind, settings=settings) as folder:
            yield folder.absolute()
    elif cluster is not None:
        raise InputError("a cluster's workers need a folder that they all share. Give `out`.")
    else:
        with tempfile.TemporaryDirectory() as temporary:
            yield Path(temporary)


def check_results(results: Sequence[JobResult], names: Sequence[str]) -> None:
    """Raise the first failure, once every other job has ended."""
    failed = [(name, each) for name, each in zip(names, results, strict=True) if each.error]
    if failed:
        name, first = failed[0]
        raise (UnavailableError if first.unavailable else StudyError)(
            f"{len(failed)} of {len(results)} jobs failed, the first being {name}: {first.error}\n"
            "With `out` the others are kept, and a rerun does only what is missing."
        )


def train_model(
    *, world: World, tasks: list[Task], seed: int, out: Path, options: dict[str, Any]
) -> dict[str, Any]:
    """Train one model into its folder, unless it is there. This is a job."""
    model = train(world, tasks, seed=seed, out=out, **options)
    return {"tasks": model.tasks, "seed": seed, "probe_r2": model.history[-1]["probe_r2"]}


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
            groups = tuning_examples(world.positions, old, tasks, tuned, tuning, seed)
            rows = Rows.join([model._format.encode(group) for group in groups])
            of_one_task = tuning.new + tuning.old + tuning.eliciting * len(tasks)
            tuned_steps = round(steps * len(rows) / of_one_task)
            tune(Fitter(model._network, tuning.schedule, tuned_steps), rows, seed)
        placed = integration(model.representations(), world.positions, old)
        found = {"new": measure(len(world), old), **placed}
        return found if tuned else found | {"old": measure(old, None)}


def pretrain_control(
    *, world: World, old: int, tasks: Sequence[Task], options: dict[str, Any]
) -> dict[str, Any]:
    """Measure a model that had the new entities from the start. This is a job."""
    return integration(train(world, tasks, **options).representations(), world.positions, old)
