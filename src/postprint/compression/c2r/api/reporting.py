"""Distill most of a source, and score the saved set on the rest, beside random images."""

import dataclasses
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from postprint.compression.c2r.algorithm.checkpoints import Checkpoints
from postprint.compression.c2r.api.distillation import make_set, plan_training
from postprint.compression.c2r.api.evaluation import Protocol, score_set
from postprint.compression.c2r.files.sources import Source, conform, warn_of_overlap
from postprint.compression.c2r.files.storage import DistilledSet, as_labeled, plan_export
from postprint.compression.c2r.options import Settings
from postprint.core.errors import InputError, PostprintWarning, warn
from postprint.core.files import together

_SHARED = ("method", "ipc", "eps", "adversarial_training", "baselines", "n_test", "seeds", "files")


def distill_and_report(
    source: Source,
    settings: Settings,
    protocol: Protocol,
    device: torch.device,
    *,
    place: str,
    out: Path,
    training_steps: int | None,
    most_test_images: int,
    export_images: Path | None,
    plot: Path | None,
) -> dict[str, Any]:
    """Write the set and its pictures, and return its evaluation with `random` as a baseline."""
    started, (real, test), origin = time.perf_counter(), source, {}
    real.check_trainable(place)
    if test is None:
        origin = {"held_out": {"data": real.fingerprint(), "seed": settings.seed}}
        real, test = real.hold_out(settings.seed)
        if not len(test.rows):
            raise InputError(f"{place}: every class has one image, so none is left to test on.")
    test = conform(test, real, f"{place}, test split").sample(most_test_images, settings.seed)
    warn_of_overlap(test, real, place)
    training = plan_training(real, settings, training_steps)
    if export_images:
        plan_export(export_images, real.classes, np.arange(len(real.classes)).repeat(settings.ipc))

    checkpoints = Checkpoints.of(real.fingerprint(), settings, device.type)
    made = make_set(real, settings, training, device, checkpoints)
    made = dataclasses.replace(made, recipe=made.recipe | origin)
    with together():
        files = [made.save(out)]
        if export_images:
            made.export_images(export_images)
            files.append(export_images)
        if plot:
            files.append(made.plot(plot))
    saved = DistilledSet.load(out) if out.is_file() else made  # a pipe cannot be read back

    def score(images: DistilledSet) -> dict[str, Any]:
        labeled = as_labeled(images)
        return score_set(labeled, images.recipe, test, protocol, device, checkpoints=checkpoints)

    report = score(saved)
    if settings.method != "random":
        plain = dataclasses.replace(settings, method="random")
        with warnings.catch_warnings(action="ignore", category=PostprintWarning):  # said once
            other = score(make_set(real, plain, training, device, Checkpoints()))
        report["baselines"] = {"random": {x: other[x] for x in other if x not in _SHARED}}
        if (lead := other["worst_case"]["value"] - report["worst_case"]["value"]) > 0:
            warn(
                "baseline_wins",
                f"Random images were more robust on this test, by {100 * lead:.1f} points in the "
                "worst case. If more --seeds agree, use --method random.",
            )
    checkpoints.clear()
    return report | {"seconds": time.perf_counter() - started, "files": files}
