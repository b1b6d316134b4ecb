"""Teach a model new entities through one or two tasks, and see which tasks do harm."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from postprint.core.arrays import Floats
from postprint.core.checks import MAX_REPEATS, check_count, check_seed
from postprint.core.errors import InputError, check_choice, listing, warn
from postprint.core.files import PathLike
from postprint.core.jobs import JobResult, Pool, open_pool
from postprint.core.jobs.store import JobStore
from postprint.core.serialization import digest, hash_of
from postprint.models.checkpoints import to_arrays
from postprint.models.devices import choose_device
from ..algorithm.adaptation import Row, TaskSet, screen
from ..algorithm.questions import describe_tasks
from ..algorithm.sampling import derive_seed, draw, stream
from ..options import SIZES
from .model import WorldModel, as_model, definitions
from .studies import check_results, fine_tune, open_study, pretrain_control
from .task_lookup import Tasks, find_tasks
from .training import warn_if_slow
from .world import World, check_world, fingerprint


@dataclass(frozen=True, eq=False, kw_only=True)
class Adaptation:
    """What `adapt` found. Each `value` is a mean over seeds, with a 95% `interval`.

    A normalized improvement (NI) is 0 for no gain on the new entities, and 1 if they are answered
    as well as the old. It is NaN for a task that the model answers no better on the old.

    Attributes:
        improvement: For the `tasks` of each fine-tune, the mean NI of every task, as `values`.
        transfer: For each `task` tuned on alone, the mean NI of the others.
        interference: For each pair of `tasks`, the mean over the others of its NI less that of
            the better of the two alone.
        task_interference: For each `task` with two or more pairs, their mean interference. Pairs
            with a worse task that is divergent are left out.
        divergent: The tasks for which that whole interval is below 0.
        integration_error: For the `tasks` of each fine-tune, how far a probe that was fitted on
            old entities misplaces the new, and as `old`, held-out old ones. The first row, with no
            tasks, is before tuning.
        control: That `value` and `old` for a model that was pretrained with the new entities.
        unparseable: The largest share of a task's answers that could not be parsed.
        decoded: The new entities' positions for each row of `integration_error`, by the first seed.
        world: The old entities, and then the new.
    """

    improvement: list[Row]
    transfer: list[Row]
    interference: list[Row]
    task_interference: list[Row]
    divergent: list[str]
    integration_error: list[Row]
    control: Row | None
    unparseable: float
    decoded: Floats
    world: World

    def plot(self, path: PathLike) -> None:
        """Draw the matrix of NI, and where the best and the worst fine-tune put the entities."""
        from ..display.plots import plot_adaptation

        positions = self.world.positions
        plot_adaptation(path, self.improvement, self.integration_error, positions, self.decoded)


def adapt(
    model: WorldModel | PathLike,
    new_world: World,
    task_sets: str | Iterable[str | Sequence[str]] = "singles",
    seeds: int = 3,
    *,
    define: Tasks | None = None,
    control: bool = True,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    out: PathLike | None = None,
    jobs: int = 1,
    cluster: str | None = None,
) -> Adaptation:
    """Fine-tune copies of a model on new entities, and score those on all of its tasks.

    Args:
        model: One that has learned several tasks, or its folder. It is not changed.
        new_world: The model's world, from `with_atlantis` or `with_entities`.
        task_sets: What each fine-tune learns from: `singles`, `pairs` (all of them), or a list of
            names and pairs of names. A pair's tasks are also tuned on alone, to compare it with.
        seeds: Fine-tunes for each set. Intervals, and so `divergent`, need two.
        define: Code for the model's tasks, as in `train`: for those of your own in a loaded
            model, or in the place of any.
        control: Also pretrain a model like this one with the new entities.
        steps: Of a fine-tune on one task: by default 300, or 28,545 for `paper`. A pair has more
            data, and as many epochs.
        seed: Moves every fine-tune's seed.
        device: As in `train`. Each worker chooses its own.
        out: A folder that keeps each result. A rerun does only what is missing or has changed.
        jobs: Local worker processes.
        cluster: The address of your Dask scheduler, whose workers must share `out`.
    """
    model = as_model(model, device)
    old = _count_old(model.world, new_world)
    tasks = definitions(model, () if define is None else find_tasks(define))
    sets = _find_sets(task_sets, model.tasks)
    steps = SIZES[model.size].tuning.steps if steps is None else steps
    check_count("steps", steps)
    check_count("seeds", seeds, most=MAX_REPEATS)
    check_seed(seed)
    trial = stream(0, "trial")  # what no job could draw is refused before any starts
    draw(new_world.positions, tasks, 16 * len(tasks), trial, split="evaluation", first_new=old)
    warn_if_slow(model.format, choose_device(device))

    data = digest(fingerprint(new_world), describe_tasks(new_world.positions, tasks, old))
    weights = hash_of(*to_arrays(model._network.state_dict()).values())
    identity = digest(weights, fingerprint(model.world))
    plan = [
        {"tuned": tuned, "steps": steps, "seed": derive_seed(seed, "tuning", repeat)}
        for tuned in [(), *sets]
        for repeat in range(seeds)
    ]
    # No settings: each result's key holds its own, so that a change redoes only what it touches.
    with (
        open_study(out, "worlds.adaptation", {}, cluster) as folder,
        open_pool(jobs=jobs, cluster=cluster) as pool,
    ):
        file = model.save(folder / f"{identity}.safetensors")
        shared = {"world": new_world, "tasks": tasks}
        inputs = shared | {"file": file, "device": device}
        values = _run_missing(pool, plan, inputs, folder, {"model": identity, "data": data})
        pretrained = None
        if control:
            options = {name: getattr(model, name) for name in ("size", "format", "steps", "seed")}
            options |= {"device": device, "out": folder / f"control-{digest(data, options)}"}
            job = shared | {"old": old, "options": options}
            results = pool.map(pretrain_control, [job], label="control")
            check_results(results, ["the control"])
            pretrained = results[0].value
    runs = {x: values[at * seeds : (at + 1) * seeds] for at, x in enumerate([(), *sets])}
    found = Adaptation(**screen(runs, pretrained), world=new_world)
    if unknown := [name for name, x in found.improvement[0]["values"].items() if math.isnan(x)]:
        warn(
            "no_gap",
            f"{listing(unknown)}: the model answers no better for old entities than for those it "
            "has never seen, so there is no improvement to measure. Train it for longer.",
        )
    return found


def _run_missing(pool: Pool, plan: Sequence[Row], shared: Row, folder: Path, key: Row) -> list[Row]:
    """Return each fine-tune's result. A task's code has no JSON form, so `key` stands for it."""
    store = JobStore(folder / "jobs", fine_tune)
    saved = [store.load(job | key, alone=False) for job in plan]
    missing = [job for job, found in zip(plan, saved, strict=True) if found is None]

    def keep(index: int, result: JobResult) -> None:
        if result.error is None:
            store.save(missing[index] | key, result.value, alone=False)

    results = pool.map(fine_tune, [x | shared for x in missing], label="fine-tunes", on_result=keep)
    check_results(results, ["+".join(job["tuned"]) or "the untuned model" for job in missing])
    fresh = iter(results)
    return [(found or next(fresh)).value for found in saved]


def _count_old(world: World, new_world: World) -> int:
    check_world(new_world)
    if len(new_world) <= len(world) or fingerprint(new_world, len(world)) != fingerprint(world):
        raise InputError(
            "the new world must be the model's own with some entities added. "
            "Make it with model.world.with_atlantis() or model.world.with_entities(table)."
        )
    return len(world)


def _find_sets(given: str | Iterable[str | Sequence[str]], known: Sequence[str]) -> list[TaskSet]:
    if isinstance(given, str):
        check_choice("task_sets", given, ("singles", "pairs"))
        given = [*known, *(itertools.combinations(known, 2) if given == "pairs" else ())]
    found: set[TaskSet] = set()
    for each in given:
        names = [each] if isinstance(each, str) else list(each)
        for name in names:
            check_choice("tasks", name, known)
        if len(set(names)) != len(names) or len(names) not in (1, 2):
            raise InputError(f"task_sets: expected one task or two different ones, found {names}.")
        found |= {tuple(sorted(names, key=known.index)), *((name,) for name in names)}
    if not found:
        raise InputError('task_sets: none is given. Use "singles", "pairs" or a list of tasks.')
    return sorted(found, key=lambda names: (len(names), [known.index(name) for name in names]))
