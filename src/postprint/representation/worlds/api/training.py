"""Pretraining, in chunks that each depend on the seed alone, so that a run can resume exactly."""

import contextlib
import datetime
import math
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from postprint.core.checkpoints import Checkpoints
from postprint.core.checks import check_count, check_seed
from postprint.core.errors import InputError, check_choice, warn
from postprint.core.files import PathLike
from postprint.core.progress import note, progress
from postprint.core.runs import open_run
from postprint.models.checkpoints import TRAINING_KIND, TrainingCheckpoint
from postprint.models.devices import choose_device
from postprint.representation.worlds.algorithm import networks
from postprint.representation.worlds.algorithm.fitting import Fitter, own_threads
from postprint.representation.worlds.algorithm.questions import calibrate, describe_tasks
from postprint.representation.worlds.algorithm.sampling import draw, stream
from postprint.representation.worlds.algorithm.tasks import Task, Tasks, find_tasks
from postprint.representation.worlds.algorithm.tokenization import Format, Rows, make_format
from postprint.representation.worlds.algorithm.world import World, check_world, fingerprint
from postprint.representation.worlds.api.model import WorldModel
from postprint.representation.worlds.api.probing import held_out_r2
from postprint.representation.worlds.options import MODEL_FILE, SIZES, Size, default_steps

CHUNK = 100  # steps
SECONDS_BETWEEN_CHECKPOINTS = 2.0
CHECKPOINT_FILE = "checkpoint.safetensors"

_POSITION = ("done", "history", "seconds")
_SETTINGS = ("size", "format", "steps", "seed")


def train(
    world: World,
    tasks: Tasks = "all",
    *,
    size: str = "small",
    format: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    out: PathLike | None = None,
) -> WorldModel:
    """Train an autoregressive Transformer on questions about a world. It never sees a coordinate.

    Args:
        world: The entities.
        tasks: `all` for the paper's seven; or names, `Task`s and `file.py:name`s.
        size: `small`, which takes seconds on a CPU, or `paper`, which needs a GPU.
        format: `compact` or `text`. By default `small` reads the first, and `paper` the second.
        steps: Batches of 128. For `small`, by default 1,000 and 400 more for each task past
            two, and as many again for each 3,000 entities. For `paper`, 328,125.
        seed: Seed of the first weights and of the examples.
        device: As `--device`.
        out: A folder for checkpoints and the model. A rerun resumes, or loads the finished model.
    """
    check_world(world)
    check_choice("size", size, SIZES)
    check_seed(seed)
    chosen, recipe, place = find_tasks(tasks), SIZES[size], choose_device(device)
    steps = default_steps(size, len(chosen), len(world)) if steps is None else steps
    check_count("steps", steps)
    questions = [calibrate(world, task) for task in chosen]
    spelling = make_format(format or recipe.format, world, questions)
    # What the evaluation could not draw is refused now, not after the training.
    draw(world.positions, chosen, 16 * len(chosen), stream(0, "trial"), split="evaluation")
    warn_if_slow(spelling.name, place)
    model = WorldModel(
        size=size,
        seed=int(seed),
        steps=int(steps),
        _shape=recipe.shape,
        _format=spelling,
        _network=networks.build(size, recipe.shape, spelling, seed).to(place),
        _definitions={task.name: task for task in chosen},
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(own_threads(model._network))
        if out is None:
            _fit(model, chosen, Checkpoints())
            return model
        settings = {"world": fingerprint(world), "tasks": describe_tasks(world, chosen)}
        settings |= {name: getattr(model, name) for name in _SETTINGS}
        folder = stack.enter_context(open_run(out, kind="worlds.training", settings=settings))
        if (folder / MODEL_FILE).exists():
            return _load_finished(folder, model, device)
        _fit(model, chosen, Checkpoints(folder, TRAINING_KIND))
        model.save(folder / MODEL_FILE)
        (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    return model


def warn_if_slow(format: str, device: torch.device) -> None:
    """Warn that the paper's format will learn nothing in the time that a CPU allows."""
    if format == "text" and device.type == "cpu":
        warn(
            "text_on_cpu",
            "In the text format a map takes tens of thousands of steps to form, which is hours "
            "on a CPU. Use a GPU, or the compact format.",
        )


def draw_chunk(format: Format, tasks: Sequence[Task], size: Size, seed: int, index: int) -> Rows:
    """Return the shuffled examples of one chunk of steps.

    A fixed data set is a fixed list of chunks, which each epoch visits in a new order.
    """
    count, source = CHUNK * size.schedule.batch_size, index
    if size.rows_per_task:
        chunks = math.ceil(size.rows_per_task * len(tasks) / count)
        source = int(stream(seed, "epoch", index // chunks).permutation(chunks)[index % chunks])
    groups = draw(format.world.positions, tasks, count, stream(seed, "examples", source))
    rows = Rows.join([format.encode(group) for group in groups])
    return rows[stream(seed, "order", index).permutation(count)]


def _fit(model: WorldModel, tasks: Sequence[Task], store: Checkpoints) -> None:
    size = SIZES[model.size]
    fitter, batch = Fitter(model._network, size.schedule, model.steps), size.schedule.batch_size
    checkpoint = TrainingCheckpoint(store, CHECKPOINT_FILE, fitter.network, fitter.optimizer)
    if saved := checkpoint.restore():
        fitter.done, model.history, model.seconds = (saved[0][key] for key in _POSITION)
        note(f"Resuming at step {fitter.done:,} of {model.steps:,}.")
    first, chunks = math.ceil(fitter.done / CHUNK), math.ceil(model.steps / CHUNK)
    started = time.process_time() - model.seconds

    def position() -> dict[str, object]:
        return dict(zip(_POSITION, (fitter.done, model.history, model.seconds), strict=True))

    with (
        progress("training", model.steps - fitter.done) as advance,
        checkpoint.autosaving(position, seconds=SECONDS_BETWEEN_CHECKPOINTS) as chunk_done,
    ):
        for index in range(first, chunks):
            rows, losses = draw_chunk(model._format, tasks, size, model.seed, index), []
            if index == first and model.size == "paper":
                _estimate_time(fitter, rows[:batch])
            for step in range(min(CHUNK, model.steps - fitter.done)):
                losses.append(fitter.step(rows[step * batch : (step + 1) * batch]))
                advance(1)
            if (index + 1) % max(chunks // 10, 1) == 0 or index + 1 == chunks:
                r2 = held_out_r2(model.representations(), model.world.positions)
                loss = torch.stack(losses).mean().item()
                model.history.append({"step": fitter.done, "loss": loss, "probe_r2": r2})
            model.seconds = time.process_time() - started
            chunk_done()


def _estimate_time(fitter: Fitter, batch: Rows) -> None:
    for _ in range(2):  # the first pass pays for setting up
        started = time.monotonic()
        fitter.differentiate(batch).item()
    left = fitter.steps - fitter.done
    duration = datetime.timedelta(seconds=round(left * (time.monotonic() - started)))
    note(f"{left:,} steps will take about {duration} on {fitter.network.device}.")


def _load_finished(folder: Path, wanted: WorldModel, device: str) -> WorldModel:
    found = WorldModel.load(folder / MODEL_FILE, device=device)
    same = all(getattr(found, name) == getattr(wanted, name) for name in (*_SETTINGS, "tasks"))
    if not (same and fingerprint(found.world) == fingerprint(wanted.world)):
        raise InputError(f"{folder}: holds another model, which would be lost. Name a new folder.")
    note(f"{folder}: already trained.")
    found._definitions = wanted._definitions
    return found
