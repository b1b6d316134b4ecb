"""The jobs behind the claims about maps, convergence and new cities."""

import numpy as np

from postprint.claims import Row, Stopwatch
from postprint.core.arrays import Floats
from ..algorithm import geometry
from ..algorithm.tasks import Task
from ..api.adapting import Adaptation, adapt
from ..api.model import all_representations
from ..api.probing import probe
from ..api.training import train
from ..api.world import ATLANTIS, ATLANTIS_DEVIATION, World


def _misleading_angle(points: Floats) -> Floats:
    # No real city lies this near to Atlantis, so the old cities' answers stay true.
    is_new = np.linalg.norm(points - ATLANTIS, axis=-1, keepdims=True) < 5 * ATLANTIS_DEVIATION
    return geometry.angle(points + is_new * np.array([1500.0, -500.0]))


PLANTED = Task("angle", 3, _misleading_angle, "number")


def form_map(*, cities: int, tasks: str, steps: int | None, seed: int) -> Row:
    """Train a model on a world of its own, and probe it."""
    with Stopwatch() as watch:
        model = train(World.cities(cities, seed), tasks, steps=steps, seed=seed, device="cpu")
        layers = probe(model, seed=seed).layers
    return {"steps": model.steps, "seconds": watch.seconds, "layers": layers}


def represent(*, cities: int, world_seed: int, tasks: list[str], steps: int, seed: int) -> Row:
    """Train one model of the convergence study."""
    model = train(World.cities(cities, world_seed), tasks, steps=steps, seed=seed, device="cpu")
    layers = [each.round(6) for each in all_representations(model)]
    return {"layers": layers, "probe_r2": model.history[-1]["probe_r2"]}


def add_atlantis(*, cities: int, steps: int, tuning_steps: int, control: bool, seed: int) -> Row:
    """Pretrain on all tasks, run the 28 fine-tunes, and run those of the planted task again."""
    model = train(World.cities(cities, seed), "all", steps=steps, seed=seed, device="cpu")
    world = model.world.with_atlantis(seed=seed)
    options: Row = {"steps": tuning_steps, "seed": seed, "device": "cpu"}
    found = adapt(model, world, "pairs", 1, control=control, **options)
    pairs = [(PLANTED.name, other) for other in model.tasks if other != PLANTED.name]
    misled = adapt(model, world, pairs, 1, define=PLANTED, control=False, **options)
    return {
        "transfer": {row["task"]: row["value"] for row in found.transfer},
        "interference": _interference(found),
        "planted": _interference(misled)[PLANTED.name],
        "integration": found.integration_error,
        "control": found.control,
    }


def _interference(found: Adaptation) -> dict[str, float]:
    return {row["task"]: row["value"] for row in found.task_interference}
