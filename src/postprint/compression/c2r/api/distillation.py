"""Distill a set from arrays; or from files, and then score it beside random images."""

import dataclasses
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, PostprintWarning, warn
from postprint.core.files import together
from postprint.models.devices import choose_device
from ..algorithm.distillation import distill_images
from ..algorithm.labeled_images import LabeledImages, label_images, to_pixels
from ..algorithm.networks import Builder, ModelFunction
from ..algorithm.pool import Snapshot, build_pool
from ..files.sources import check_apart, conform, read_source, warn_of_overlap
from ..files.storage import open_checkpoints, plan_export
from ..options import (
    DEFAULT_EPS,
    DEFAULT_READING,
    MAX_DISTILLED,
    AttackProtocol,
    DistillOptions,
    RunOptions,
    Training,
    default_training_steps,
)
from .distilled_set import DistilledSet, as_labeled
from .evaluation import score_set

_SHARED = ("method", "ipc", "eps", "adversarial_training", "baselines", "n_test", "seeds", "files")


def distill(
    images: Any,
    labels: Any,
    *,
    ipc: int = 10,
    method: str = "c2r",
    eps: float = DEFAULT_EPS,
    eta: float | None = None,
    steps: int = 500,
    width: int = 32,
    pool: int = 4,
    curriculum: bool = True,
    reading: str = DEFAULT_READING,
    training_steps: int | None = None,
    model_fn: ModelFunction | None = None,
    seed: int = 0,
    device: str = "auto",
) -> DistilledSet:
    """Return a few synthetic images of each class that train a robust classifier.

    All the given images are used, so keep others to `evaluate` on. The same call resumes after an
    interrupt, unless it has a `model_fn`.

    Args:
        images: An array or tensor: uint8, or floats in [0, 1]. The shape is `(n, height, width)`,
            or has 1 or 3 channels last or first.
        labels: A whole number or a name for each image.
        ipc: Images per class.
        method: `c2r`, or one of the baselines `dm`, `rome`, `guard` and `random`.
        eps: The most that an attack may move a pixel, on the scale from 0 to 1.
        eta: The weight of the robust term, from 0 to 1. By default 0.4, or 0.6 from 50 images per
            class.
        steps: Updates of the images.
        width: The ConvNet's channels.
        pool: Networks whose snapshots embed the images. They are renewed every 500 steps.
        curriculum: Take the hardest samples as anchors. Otherwise they are drawn at random.
        reading: How the contrastive loss reaches the pixels. The method's page lists the ways.
        training_steps: How long the recipe trains a network on the set. By default 300 batches,
            or 30 epochs if that is more.
        model_fn: Returns a new network to use in place of the ConvNet. That takes images in
            [0, 1], shape `(n, channels, height, width)`, and ends in a `torch.nn.Linear`.
        seed: Fixes the starting images and every later draw.
        device: Where to work.
    """
    options = DistillOptions(
        method=method,
        ipc=ipc,
        eps=eps,
        eta=eta,
        steps=steps,
        width=width,
        pool=pool,
        curriculum=curriculum,
        reading=reading,
        seed=seed,
    )
    real = label_images(images, labels)
    real.check_trainable("images")
    training, chosen = _plan_training(real, options, training_steps), choose_device(device)
    inputs = real.fingerprint(), options, chosen.type
    with Checkpoints() if model_fn else open_checkpoints(*inputs) as checkpoints:
        return make_set(real, options, training, chosen, checkpoints, model_fn)


def distill_files(
    data: Path, out: Path, options: DistillOptions, protocol: AttackProtocol, run: RunOptions
) -> dict[str, Any]:
    """Write the set and its pictures, and return its evaluation with `random` as a baseline."""
    check_apart(data, [run.export_images, run.plot])
    chosen, place, origin = choose_device(run.device), str(data), {}
    real, test = read_source(data, (run.image_size, run.image_size) if run.image_size else None)
    started = time.perf_counter()
    real.check_trainable(place)
    if test is None:
        origin = {"held_out": {"data": real.fingerprint(), "seed": options.seed}}
        real, test = real.hold_out(options.seed)
        if not len(test.rows):
            raise InputError(f"{place}: every class has one image, so none is left to test on.")
    test = conform(test, real, f"{place}, test split").sample(run.n, options.seed)
    warn_of_overlap(test, real, place)
    training = _plan_training(real, options, run.training_steps)
    if run.export_images:
        plan_export(
            run.export_images, real.classes, np.arange(len(real.classes)).repeat(options.ipc)
        )

    with open_checkpoints(real.fingerprint(), options, chosen.type) as checkpoints:
        made = make_set(real, options, training, chosen, checkpoints)
        made = dataclasses.replace(made, recipe=made.recipe | origin)
        with together():
            files = [made.save(out)]
            if run.export_images:
                made.export_images(run.export_images)
                files.append(run.export_images)
            if run.plot:
                files.append(made.plot(run.plot))

        def score(small: DistilledSet) -> dict[str, Any]:
            images = as_labeled(small)
            return score_set(images, small.recipe, test, protocol, chosen, checkpoints=checkpoints)

        report = score(DistilledSet.load(out) if out.is_file() else made)  # a pipe cannot be reread
        if options.method != "random":
            plain = dataclasses.replace(options, method="random")
            with warnings.catch_warnings(action="ignore", category=PostprintWarning):  # said once
                other = score(make_set(real, plain, training, chosen, Checkpoints()))
            report["baselines"] = {"random": {x: other[x] for x in other if x not in _SHARED}}
            if (lead := other["worst_case"]["value"] - report["worst_case"]["value"]) > 0:
                warn(
                    "baseline_wins",
                    f"Random images were more robust on this test, by {100 * lead:.1f} points in "
                    'the worst case. If more `seeds` agree, use `method="random"`.',
                )
    return report | {"seconds": time.perf_counter() - started, "files": files}


def _plan_training(real: LabeledImages, options: DistillOptions, steps: int | None) -> Training:
    """Return the recipe's training, unless the set would be too large."""
    count = len(real.classes) * options.ipc
    if count > MAX_DISTILLED:
        raise InputError(
            f"ipc: {options.ipc:,} images of {len(real.classes):,} classes pass the limit of "
            f"{MAX_DISTILLED:,}. Ask for fewer, and check that the labels are classes."
        )
    steps = default_training_steps(count) if steps is None else steps
    return Training(steps=steps, width=options.width)


def make_set(
    real: LabeledImages,
    options: DistillOptions,
    training: Training,
    device: torch.device,
    checkpoints: Checkpoints,
    model_fn: ModelFunction | None = None,
    get_pool: Callable[..., list[Snapshot]] = build_pool,
) -> DistilledSet:
    """Return what `distill` does, for checked input. `get_pool` lets sets share their pools."""
    builder = Builder(real.shape, len(real.classes), options.width, device, model_fn)
    images, labels = distill_images(real, builder, options, checkpoints, get_pool)
    recipe = {
        "distillation": {**dataclasses.asdict(options), "own_network": model_fn is not None},
        "training": dataclasses.asdict(training),
    }
    return DistilledSet(to_pixels(images), labels.cpu().numpy(), real.classes, recipe)
