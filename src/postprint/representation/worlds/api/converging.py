"""How alike models are; and whether they agree more, the more tasks each has learned."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from postprint.core.arrays import Floats
from postprint.core.checks import MAX_REPEATS, check_count, check_seed
from postprint.core.errors import InputError, check_choice
from postprint.core.files import PathLike
from postprint.core.jobs import map_jobs
from postprint.models.devices import choose_device
from postprint.representation.similarity import METRICS
from ..algorithm.convergence import compare_layers, neighboring, summarize
from ..algorithm.questions import calibrate, describe_tasks
from ..algorithm.sampling import derive_seed
from ..options import FORMATS, SIZES, default_steps
from .model import WorldModel, all_representations, as_model
from .studies import check_results, open_study, train_model
from .task_lookup import Tasks, find_tasks
from .training import warn_if_slow
from .world import World, check_world, fingerprint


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
        from ..display.plots import plot_convergence

        plot_convergence(path, self.groups, self.metric)


def similarity(models: Iterable[WorldModel | PathLike], metric: str = "cka") -> Floats:
    """Return the similarity of every two models at each layer, shape `(layers, models, models)`.

    Args:
        models: Two or more of one world and one size, or their folders.
        metric: `cka` (linear and unbiased), `cka_biased` (the paper's), `cka_rbf`, `rsa`, or
            `neighbors` (the overlap of the 10 nearest). A layer that is constant scores NaN.
    """
    check_choice("metric", metric, METRICS)
    given = [models] if isinstance(models, str | os.PathLike | WorldModel) else list(models)
    if len(given) < 2:
        raise InputError(f"expected two or more models to compare, found {len(given)}.")
    names = [f"model {n}" if isinstance(x, WorldModel) else x for n, x in enumerate(given, start=1)]
    loaded = [as_model(each) for each in given]
    for name, model in zip(names, loaded, strict=True):
        if fingerprint(model.world) != fingerprint(loaded[0].world):
            raise InputError(
                f"{name}: was trained on another world than {names[0]}. "
                "Train both on the same table, or on the same draw of cities."
            )
        if model.layers != loaded[0].layers:
            raise InputError(
                f"{name}: has other layers than {names[0]}. Compare models of one size."
            )
    return compare_layers([all_representations(model) for model in loaded], metric)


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
        calibrate(world.positions, task)
    warn_if_slow(format, choose_device(device))

    options: dict[str, Any] = {"size": size, "format": format, "steps": steps}
    settings = {
        "world": fingerprint(world),
        "tasks": describe_tasks(world.positions, chosen),
        "seed": seed,
    }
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


def _check_counts(counts: list[int], tasks: int) -> list[int]:
    for count in counts:
        check_count("task_counts", count)
    if not counts:
        raise InputError("task_counts: none is given. Give some, such as 1,2,3.")
    if 2 * max(counts) > tasks:
        raise InputError(
            f"two models of {max(counts)} tasks each, with none in common, need {2 * max(counts)} "
            f"tasks, and there are {tasks}. Lower `task_counts`, or add tasks."
        )
    return sorted(set(map(int, counts)))
