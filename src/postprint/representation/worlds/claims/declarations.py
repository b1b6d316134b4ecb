"""What worlds claims, and how each figure follows from the jobs."""

from typing import Any

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    NotMeasured,
    Run,
    exact,
    mean,
    paired_difference,
    paired_ratio,
    worst,
)
from postprint.core import extras
from ..options import ALL_CITIES
from . import benchmarks, models
from .experiments import PLANTED

claims = ClaimSet()

_GAIN = "linear CKA of models with no task in common, two tasks less one"
_CONVERGED = "0.50, 0.88 and 0.85 for one, two and three tasks"
_INTERFERENCE = "mean NI of its pairs, less the better single task's"


@claims.add(
    kind="paper",
    statement="A map forms inside a model that never sees a coordinate.",
    metric="held-out R² of a linear probe, at layer 0",
    baseline="an untrained model; shuffled positions",
    bar=">= 0.95",
    paper="near 1",
)
def map_forms(run: Run) -> Measurement:
    """Train on 200 cities."""
    rows, setting = models.maps(run)
    r2 = [row["layers"][0]["r2"] for row in rows]
    return mean(r2, setting=setting, details=models.layer_means(rows))


@claims.add(
    kind="paper",
    statement="It forms for all 5,075 cities.",
    metric="held-out R² at the best layer",
    baseline="an untrained model; shuffled positions",
    bar=">= 0.9",
    paper="near 1",
)
def map_of_all_cities(run: Run) -> Measurement:
    """Train on every city."""
    rows, setting = models.maps(run, whole=True)
    r2 = [max(layer["r2"] for layer in row["layers"]) for row in rows]
    return mean(r2, setting=setting, details=models.layer_means(rows))


@claims.add(
    kind="harness",
    statement="The probe finds no map in untrained models, or for shuffled positions.",
    metric="highest R² of either control, over all layers and models",
    bar="<= 0.05",
)
def controls_find_nothing(run: Run) -> Measurement:
    """Read the controls of the two claims above."""
    rows = models.maps(run)[0] + (models.maps(run, whole=True)[0] if run.preset == "full" else [])
    r2 = [x[key] for row in rows for x in row["layers"] for key in ("control_r2", "shuffled_r2")]
    return exact(max(r2), n=len(r2), setting="the models of the claims above")


@claims.add(
    kind="ours",
    statement="The map of 200 cities takes under a minute.",
    metric="CPU seconds to train and probe",
    bar="<= 60",
)
def map_in_a_minute(run: Run) -> Measurement:
    """Time the models of `map_forms`."""
    rows, setting = models.maps(run)
    return mean([row["seconds"] for row in rows], setting=setting)


@claims.add(
    kind="ours",
    statement=f"That of all {ALL_CITIES:,} takes under three.",
    metric="CPU seconds to train and probe",
    bar="<= 180",
)
def all_cities_in_three_minutes(run: Run) -> Measurement:
    """Time the models of `map_of_all_cities`."""
    rows, setting = models.maps(run, whole=True)
    return mean([row["seconds"] for row in rows], setting=setting)


@claims.add(
    kind="paper",
    statement="The task shapes the map's geometry.",
    metric="linear CKA of single-task models at layer 0, same task less other tasks",
    baseline="the same task with another seed",
    bar="> 0",
)
def tasks_shape_geometry(run: Run) -> Measurement:
    """Compare the single-task models."""
    study = models.Population(run)
    pairs = study.agreement.repeated(1), study.agreement.disjoint(1)
    found = study.agreement.estimate(study.matrices[0], *pairs)
    return Measurement(*found, study.setting, study.single_tasks())


@claims.add(
    kind="paper",
    statement="Models with more tasks agree more, at the embedding.",
    metric=_GAIN,
    baseline="single-task models",
    bar="> 0",
    paper=_CONVERGED,
)
def more_tasks_converge(run: Run) -> Measurement:
    """Confirm on fresh seeds what a pilot saw."""
    study = models.Population(run)
    chosen = "layer 0 was chosen after a pilot, in which it alone converged; these seeds are fresh"
    return Measurement(*study.gain(0), f"{study.setting}; {chosen}", study.groups())


@claims.add(
    kind="paper",
    statement="They do so without the two boolean tasks, which are slow to be learned.",
    metric=_GAIN,
    baseline="single-task models",
    bar="> 0",
    paper="it leaves out crossing",
)
def converge_without_booleans(run: Run) -> Measurement:
    """Leave out every model that has inside or crossing."""
    study, without = models.Population(run), ("inside", "crossing")
    setting = "layer 0 of the models above that have neither inside nor crossing"
    return Measurement(*study.gain(0, without), setting, study.groups(without))


@claims.add(
    kind="paper",
    statement="They do so at every layer.",
    metric=_GAIN,
    baseline="single-task models",
    bar="> 0",
    paper="at layers 3 to 6 of 6",
)
def converge_at_every_layer(run: Run) -> Measurement:
    """Hold each layer to the bar."""
    study = models.Population(run)
    cases = {f"layer {x}": Measurement(*study.gain(x)) for x in range(len(study.matrices))}
    setting = "the models above; no loss reaches the last layer at an entity's position"
    return worst(cases, setting=setting)


@claims.add(
    kind="paper",
    statement="New cities that are taught by distance transfer worst to the other tasks.",
    metric="mean NI on the other six tasks, distance less another task",
    baseline="each other task",
    bar="< 0",
    paper="0.06 against 0.47",
)
def distance_transfers_worst(run: Run) -> Measurement:
    """Compare the single-task fine-tunes."""
    rows, setting = models.adaptations(run)
    transfer = models.by_task(rows, "transfer")
    cases = {
        task: paired_difference(transfer["distance"], values)
        for task, values in transfer.items()
        if task != "distance"
    }
    return worst(cases, setting=setting, details=models.task_table(transfer, "transfer"))


@claims.add(
    kind="paper",
    statement="Pairs of tasks with distance place the new cities worse on the map.",
    metric="integration error, pairs with distance / pairs without",
    baseline="the 15 pairs without it",
    bar="> 1",
    paper="495 against 179",
)
def distance_harms_integration(run: Run) -> Measurement:
    """Compare the two-task fine-tunes."""
    rows, setting = models.adaptations(run)
    errors = [models.integration_errors(row) for row in rows]
    sides = ([each[key] for each in errors] for key in ("with_distance", "without_distance"))
    return paired_ratio(*sides, setting=setting, details=errors)


@claims.add(
    kind="paper",
    statement="Distance is divergent: adding it to another task does harm.",
    metric=_INTERFERENCE,
    baseline="each task alone",
    bar="< 0",
    paper="below 0",
)
def distance_is_divergent(run: Run) -> Measurement:
    """Apply the screen to distance."""
    rows, setting = models.adaptations(run)
    found = models.by_task(rows, "interference")
    return mean(
        found["distance"], setting=setting, details=models.task_table(found, "interference")
    )


@claims.add(
    kind="harness",
    statement="The screen detects a planted harmful task.",
    metric=_INTERFERENCE,
    baseline="each task alone",
    bar="< 0",
)
def planted_task_is_divergent(run: Run) -> Measurement:
    """Apply the screen to a task that lies about the new cities."""
    rows, setting = models.adaptations(run)
    planted = [row["planted"] for row in rows]
    lie = f"in fine-tuning, {PLANTED.name} answers as if Atlantis lay near Australia"
    return mean(planted, setting=f"{setting}; {lie}")


@claims.add(
    kind="harness",
    statement="It does not flag the same task with true answers.",
    metric="the upper end of the interval of its interference",
    bar=">= 0",
)
def true_task_is_not_divergent(run: Run) -> Measurement:
    """Apply the screen's rule to the task that the planted one imitates."""
    rows, setting = models.adaptations(run)
    found = {PLANTED.name: models.by_task(rows, "interference")[PLANTED.name]}
    details = models.task_table(found, "interference")
    return exact(details[0]["high"], n=len(rows), setting=setting, details=details)


@claims.add(
    kind="paper",
    statement="Cities that were there in pretraining are placed better than those added later.",
    metric="integration error, the best fine-tune / pretrained with them",
    baseline="a model pretrained with Atlantis",
    bar="> 1",
)
def pretraining_places_better(run: Run) -> Measurement:
    """Compare with the control."""
    rows, _ = models.adaptations(run)
    details: list[dict[str, Any]] = [
        {"best_fine_tune": np.min([each["value"] for each in row["integration"][1:]])}
        | {"control": row["control"]["value"], "control_old_cities": row["control"]["old"]}
        for row in rows
        if row["control"]
    ]
    sides = ([each[key] for each in details] for key in ("best_fine_tune", "control"))
    return paired_ratio(*sides, setting=f"{len(details)} of the models above", details=details)


def _against_trainer(run: Run, side: str, how: str) -> Measurement:
    if not extras.is_importable("accelerate"):
        raise NotMeasured("transformers.Trainer needs accelerate: pip install accelerate")
    run.require("accelerate")
    steps = run.pick(quick=40, full=200)
    jobs = [{"steps": steps, "seed": seed} for seed in run.seeds(quick=6, full=10)]
    rows = run.map(benchmarks.time_training, jobs, timed=True)
    keys = [f"{name}_{what}" for what in ("seconds", "loss") for name in (side, "ours")]
    return paired_ratio(
        *([row[key] for row in rows] for key in keys[:2]),
        setting=f"{steps} steps on seven tasks, with the same weights, ready batches and fused "
        f"AdamW; setting up is not timed; {how}",
        details=[{key: row[key] for key in keys} for row in rows],
    )


@claims.add(
    kind="speed",
    statement="Training is twice as fast as the same network, in plain torch, under Trainer.",
    metric="Trainer's CPU time / ours",
    baseline="transformers.Trainer, with padded rows and torch's attention",
    bar=">= 2",
)
def faster_than_trainer(run: Run) -> Measurement:
    """Give Trainer the usual forward pass."""
    return _against_trainer(run, "trainer", "both form logits only for answers")


@claims.add(
    kind="speed",
    statement="It is no slower when Trainer is given our forward pass too.",
    metric="Trainer's CPU time / ours",
    baseline="transformers.Trainer, with our packed rows and attention",
    bar=">= 1",
)
def loop_is_no_slower(run: Run) -> Measurement:
    """Compare the loops alone."""
    return _against_trainer(run, "trainer_packed", "only the loops differ")


claims.not_measured(
    "at_paper_scale",
    kind="paper",
    statement="Convergence and divergence appear in the paper's model, which reads characters.",
    reason="Needs a GPU: each of its models sees 42 million examples.",
    paper=_CONVERGED,
)
