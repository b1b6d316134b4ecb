"""Do models with no task in common agree more, the more tasks each has learned?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from postprint.core.arrays import Floats
from postprint.core.checks import MAX_REPEATS, check_count, check_seed
from postprint.core.errors import InputError, check_choice
from postprint.core.files import PathLike
from postprint.core.jobs import map_jobs
from postprint.models.devices import choose_device
from postprint.representation.similarity import METRICS
from postprint.representation.worlds.algorithm.agreement import Agreement
from postprint.representation.worlds.algorithm.questions import calibrate, describe_tasks
from postprint.representation.worlds.algorithm.tasks import Task, Tasks, find_tasks
from postprint.representation.worlds.algorithm.world import World, check_world, fingerprint
from postprint.representation.worlds.api.comparing import similarity
from postprint.representation.worlds.api.studies import check_results, derive_seed, open_study
from postprint.representation.worlds.api.training import train, warn_if_slow
from postprint.representation.worlds.options import FORMATS, SIZES, default_steps

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class Convergence:
    """What `convergence` found. An `interval` is at 95%, over models, and needs two seeds.

    Attributes:
        metric: The measure of similarity.
        groups: For each `tasks_per_model` and `layer`: the mean `value` over models with no task
            in common, with its `interval`; and `same_tasks`, that over seeds of the same tasks.
        gains: Likewise, each group's `value` less that of the fewest tasks.
        models: Each one's `name`, `tasks`, `seed` and `probe_r2`.
        matrices: As `similarity` gives them, in the order of `models`.
    """

    metric: str
    groups: list[dict[str, Any]]
    gains: list[dict[str, Any]]
    models: list[dict[str, Any]]
    matrices: Floats

    def plot(self, path: PathLike) -> None:
        """Draw each layer's agreement against the number of tasks."""
        from postprint.representation.worlds.display.plots import plot_convergence

        plot_convergence(path, self)


def convergence(
    world: World,
    task_counts: Iterable[int] = (1, 2, 3),
    seeds: int = 3,
    *,
    tasks: Tasks = "all",
    metric: str = "cka",
    size: str = "small",
    format: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    out: PathLike | None = None,
    jobs: int = 1,
    cluster: str | None = None,
) -> Convergence:
    """Train models on runs of neighboring tasks, and compare those that share none.

    Each task starts one run of each length, so the defaults train 63 models. No two share a seed.

    Args:
        world: The entities.
        task_counts: How many tasks a model has. At most half of `tasks`.
        seeds: Models for each set of tasks.
        tasks: As in `train`.
        metric: As in `similarity`.
        size: As in `train`.
        format: As in `train`.
        steps: The same for every model, by default as for one task.
        seed: Moves every model's seed.
        device: As in `train`. Each worker chooses its own.
        out: A folder that keeps the models, under `models`. A rerun trains only what is missing,
            also with more seeds or counts.
        jobs: Local worker processes.
        cluster: The address of your Dask scheduler, whose workers must share `out`.
    """
    check_world(world)
    check_choice("metric", metric, METRICS)
    check_choice("size", size, SIZES)
    check_choice("format", format := format or SIZES[size].format, FORMATS)
    steps = default_steps(size, 1, len(world)) if steps is None else steps
    check_count("steps", steps)
    check_count("seeds", seeds, most=MAX_REPEATS)
    check_seed(seed)
    chosen = find_tasks(tasks)
    counts = _check_counts(list(task_counts), len(chosen))
    for task in chosen:
        calibrate(world, task)
    warn_if_slow(format, choose_device(device))

    options: dict[str, Any] = {"size": size, "format": format, "steps": steps}
    settings = {"world": fingerprint(world), "tasks": describe_tasks(world, chosen), "seed": seed}
    plan = {
        f"{'+'.join(task.name for task in run)}-{repeat}": run
        for count in counts
        for run in neighboring(chosen, count)
        for repeat in range(seeds)
    }
    with open_study(out, "worlds.convergence", settings | options, cluster) as folder:
        inputs = [
            {"world": world, "tasks": run, "seed": derive_seed(seed, name)}
            | {"out": folder / "models" / name, "options": options | {"device": device}}
            for name, run in plan.items()
        ]
        results = map_jobs(train_model, inputs, jobs=jobs, cluster=cluster, label="models")
        check_results(results, list(plan))
        matrices = similarity([folder / "models" / name for name in plan], metric)
    models = [{"name": name, **each.value} for name, each in zip(plan, results, strict=True)]
    groups, gains = summarize(matrices, [model["tasks"] for model in models], seed)
    return Convergence(metric, groups, gains, models, matrices)


def neighboring(tasks: Sequence[_Item], count: int) -> list[list[_Item]]:
    """Return the run of `count` tasks that starts at each one, so that all appear equally often.

    Examples:
        >>> ["".join(run) for run in neighboring("abcd", 2)]
        ['ab', 'bc', 'cd', 'da']
    """
    return [[*tasks, *tasks][start : start + count] for start in range(len(tasks))]


def train_model(
    *, world: World, tasks: list[Task], seed: int, out: Path, options: dict[str, Any]
) -> dict[str, Any]:
    """Train one model into its folder, unless it is there."""
    model = train(world, tasks, seed=seed, out=out, **options)
    return {"tasks": model.tasks, "seed": seed, "probe_r2": model.history[-1]["probe_r2"]}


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


def _check_counts(counts: list[int], tasks: int) -> list[int]:
    for count in counts:
        check_count("a task count", count)
    if not counts:
        raise InputError("task counts: none is given. Give some, such as 1,2,3.")
    if 2 * max(counts) > tasks:
        raise InputError(
            f"two models of {max(counts)} tasks each, with none in common, need {2 * max(counts)} "
            f"tasks, and there are {tasks}. Lower --task-counts, or add tasks."
        )
    return sorted(set(map(int, counts)))
