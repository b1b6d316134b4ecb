"""The three sets of models that the claims share, and tables of them."""

from collections.abc import Mapping, Sequence

import numpy as np

from postprint.claims import Row, Run
from postprint.core.statistics import Estimate, estimate_mean
from ..algorithm.convergence import Agreement, compare_layers, neighboring
from ..algorithm.sampling import derive_seed
from ..algorithm.tasks import BUILT_IN
from ..options import ALL_CITIES, SIZES, default_steps
from . import experiments

CITIES = SIZES["small"].cities
TUNING_STEPS = SIZES["small"].tuning.steps
SEEDS = {"maps": 3, "convergence": 3, "adaptation": 4}
CONTROLS = 3
QUICK_STEPS = 250


def maps(run: Run, *, whole: bool = False) -> tuple[list[Row], str]:
    """Return the probes of a few models, and the setting."""
    if whole:
        run.require_full()
    cities, tasks = ALL_CITIES if whole else CITIES, run.pick(quick="distance,compass", full="all")
    steps = default_steps("small", run.pick(quick=2, full=len(BUILT_IN)), cities)
    seeds = run.seeds(quick=SEEDS["maps"], full=SEEDS["maps"])
    jobs = [{"cities": cities, "tasks": tasks, "steps": steps, "seed": seed} for seed in seeds]
    named = run.pick(quick="distance and compass", full="seven tasks")
    setting = f"the small model; {cities:,} cities; {named}; {steps:,} steps; {len(seeds)} seeds"
    return run.map(experiments.form_map, jobs, timed=True), setting


def layer_means(rows: Sequence[Row]) -> list[Row]:
    """Return each layer's probe, as a mean over the models."""
    return [
        {key: float(np.mean([each[key] for each in layers])) for key in layers[0]}
        for layers in zip(*(row["layers"] for row in rows), strict=True)
    ]


class Population:
    """The models of the convergence study, compared by the paper's CKA."""

    def __init__(self, run: Run) -> None:
        names = list(BUILT_IN)
        sets = run.pick(
            quick=[x for count in (1, 2) for x in neighboring(names, count)[:6:2]],
            full=[x for count in (1, 2, 3) for x in neighboring(names, count)],
        )
        seeds = run.seeds(quick=2, full=SEEDS["convergence"], purpose="convergence")
        steps = run.pick(quick=QUICK_STEPS, full=default_steps("small", 1, CITIES))
        shared = {"cities": CITIES, "world_seed": seeds[0], "steps": steps}
        jobs = [shared | {"tasks": x, "seed": derive_seed(y, *x)} for x in sets for y in seeds]
        self.task_sets = [tasks for tasks in sets for _ in seeds]
        self.rows = run.map(experiments.represent, jobs)
        layers = [list(np.array(row["layers"])) for row in self.rows]
        self.matrices = compare_layers(layers, "cka_biased")
        self.agreement = Agreement(self.task_sets, run.seed)
        named = run.pick(quick=f" ({', '.join(map('+'.join, sets))})", full="")
        self.setting = (
            f"{len(jobs)} small models of one world of {CITIES} cities, {steps:,} steps each: "
            f"{len(sets)} sets of tasks{named}, {len(seeds)} seeds; "
            "the interval resamples models"
        )

    def gain(self, layer: int, without: Sequence[str] = ()) -> Estimate:
        """Return how much more two-task models agree than single-task ones."""
        pairs = (self.agreement.disjoint(count, without) for count in (2, 1))
        return self.agreement.estimate(self.matrices[layer], *pairs)

    def groups(self, without: Sequence[str] = ()) -> list[Row]:
        """Return the agreement at each layer and each number of tasks that has disjoint sets."""
        rows = []
        for layer, matrix in enumerate(self.matrices):
            for count in sorted(set(map(len, self.task_sets))):
                value, (low, high), n = self.agreement.estimate(
                    matrix, self.agreement.disjoint(count, without)
                )
                row = {"layer": layer, "tasks": count, "cka": value, "low": low, "high": high}
                rows += [row | {"models": n}] if n else []
        return rows

    def single_tasks(self) -> list[Row]:
        """Return each task's probe, and its agreement with itself and with the other tasks."""
        rows = []
        for name in dict.fromkeys(tasks[0] for tasks in self.task_sets if len(tasks) == 1):
            own = np.array([tasks == [name] for tasks in self.task_sets])
            r2 = np.array([row["probe_r2"] for row in self.rows])[own].mean()
            same, other = (
                self.matrices[0][pairs & own[:, None]].mean()
                for pairs in (self.agreement.repeated(1), self.agreement.disjoint(1))
            )
            rows.append({"task": name, "probe_r2": r2, "same_task": same, "other_tasks": other})
        return rows


def adaptations(run: Run) -> tuple[list[Row], str]:
    """Return the fine-tunes of each pretrained model, and the setting."""
    run.require_full()
    seeds = run.seeds(quick=0, full=SEEDS["adaptation"], purpose="adaptation")
    steps = default_steps("small", len(BUILT_IN), CITIES)
    shared = {"cities": CITIES, "steps": steps, "tuning_steps": TUNING_STEPS}
    jobs = [shared | {"control": at < CONTROLS, "seed": seed} for at, seed in enumerate(seeds)]
    setting = (
        f"{len(seeds)} small seven-task models, each with its own {CITIES} cities and 20 new ones; "
        "7 single-task and 21 two-task fine-tunes of each; the interval is over the models"
    )
    return run.map(experiments.add_atlantis, jobs), setting


def by_task(rows: Sequence[Row], key: str) -> dict[str, list[float]]:
    """Return each task's figure in each model."""
    return {task: [row[key][task] for row in rows] for task in rows[0][key]}


def task_table(samples: Mapping[str, Sequence[float]], name: str) -> list[Row]:
    """Return each task's mean and interval."""
    estimates = {task: estimate_mean(values) for task, values in samples.items()}
    return [
        {"task": task, name: value, "low": low, "high": high}
        for task, (value, (low, high), _) in estimates.items()
    ]


def integration_errors(row: Row) -> Row:
    """Return one model's mean errors: before tuning, after the pairs, and of old cities."""
    pairs = [each for each in row["integration"] if len(each["tasks"]) == 2]
    return {
        "before": row["integration"][0]["value"],
        "with_distance": np.mean([x["value"] for x in pairs if "distance" in x["tasks"]]),
        "without_distance": np.mean([x["value"] for x in pairs if "distance" not in x["tasks"]]),
        "old_cities": np.mean([each["old"] for each in pairs]),
    }
