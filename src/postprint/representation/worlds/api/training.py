"""`train`; and `generate`, which gives the same examples to a trainer of your own."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import torch

from postprint.core.checkpoints import Checkpoints
from postprint.core.checks import check_count, check_seed
from postprint.core.errors import InputError, check_choice, warn
from postprint.core.files import PathLike
from postprint.core.progress import note
from postprint.core.runs import open_run
from postprint.models.checkpoints import TRAINING_KIND
from postprint.models.devices import choose_device
from ..algorithm import networks
from ..algorithm.probing import held_out_r2
from ..algorithm.questions import calibrate, describe_tasks
from ..algorithm.sampling import SPLITS, draw, stream
from ..algorithm.tasks import Task
from ..algorithm.tokenization import make_format
from ..algorithm.training import CHECKPOINT_FILE, Fitter, draw_chunk, own_threads, pretrain
from ..options import MODEL_FILE, SIZES, default_steps
from .model import WorldModel
from .task_lookup import Tasks, find_tasks
from .world import World, check_world, fingerprint

MOST_ROWS = 10_000_000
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
    questions = [calibrate(world.positions, task) for task in chosen]
    spelling = make_format(format or recipe.format, world.tokens, questions)
    # What the evaluation could not draw is refused now, not after the training.
    draw(world.positions, chosen, 16 * len(chosen), stream(0, "trial"), split="evaluation")
    warn_if_slow(spelling.name, place)
    model = WorldModel(
        world=world,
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
        settings = {"world": fingerprint(world), "tasks": describe_tasks(world.positions, chosen)}
        settings |= {name: getattr(model, name) for name in _SETTINGS}
        folder = stack.enter_context(open_run(out, kind="worlds.training", settings=settings))
        if (folder / MODEL_FILE).exists():
            return _load_finished(folder, model, device)
        _fit(model, chosen, Checkpoints(folder, TRAINING_KIND))
        model.save(folder / MODEL_FILE)
        (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    return model


def generate(
    world: World,
    tasks: Tasks,
    n: int,
    *,
    format: str = "compact",
    split: str = "train",
    seed: int = 0,
) -> list[dict[str, str]]:
    """Return `n` shuffled examples as `task`, `prompt` and `completion`, as TRL's trainers take.

    Args:
        world: The entities, which appear by their `tokens`.
        tasks: As in `train`. Each gets an equal share.
        n: How many examples. They are drawn independently, so some may repeat.
        format: `compact` or `text`.
        split: `train` or `evaluation`, which share no set of entities.
        seed: Seed of the draw.
    """
    check_world(world)
    check_choice("split", split, SPLITS)
    check_count("n", n, most=MOST_ROWS)
    check_seed(seed)
    chosen, rng = find_tasks(tasks), stream(seed, "generate", split)
    spelling = make_format(
        format, world.tokens, [calibrate(world.positions, task) for task in chosen]
    )
    rows = [
        {"task": group.task, "prompt": prompt, "completion": completion}
        for group in draw(world.positions, chosen, n, rng, split=split)
        for prompt, completion in spelling.spell(group)
    ]
    return [rows[row] for row in rng.permutation(n)]


def warn_if_slow(format: str, device: torch.device) -> None:
    """Warn that the paper's format will learn nothing in the time that a CPU allows."""
    if format == "text" and device.type == "cpu":
        warn(
            "text_on_cpu",
            "In the text format a map takes tens of thousands of steps to form, which is hours "
            "on a CPU. Use a GPU, or the compact format.",
        )


def _fit(model: WorldModel, tasks: Sequence[Task], store: Checkpoints) -> None:
    size, positions = SIZES[model.size], model.world.positions
    model.history, model.seconds = pretrain(
        Fitter(model._network, size.schedule, model.steps),
        lambda index: draw_chunk(model._format, positions, tasks, size, model.seed, index),
        lambda: held_out_r2(model.representations(), positions),
        store,
    )


def _load_finished(folder: Path, wanted: WorldModel, device: str) -> WorldModel:
    found = WorldModel.load(folder / MODEL_FILE, device=device)
    same = all(getattr(found, name) == getattr(wanted, name) for name in (*_SETTINGS, "tasks"))
    if not (same and fingerprint(found.world) == fingerprint(wanted.world)):
        raise InputError(f"{folder}: holds another model, which would be lost. Name a new folder.")
    note(f"{folder}: already trained.")
    found._definitions = wanted._definitions
    return found
