"""Distill a set: start from random real images, and move their pixels down the objective."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from postprint.compression.c2r.algorithm.checkpoints import Checkpoints, Tensors
from postprint.compression.c2r.algorithm.labeled import Labeled, label_images, to_pixels
from postprint.compression.c2r.algorithm.networks import Builder, ModelFunction, random_stream
from postprint.compression.c2r.algorithm.objectives import Objective
from postprint.compression.c2r.algorithm.pool import Snapshot, build_pool
from postprint.compression.c2r.algorithm.training import cosine
from postprint.compression.c2r.files.storage import DistilledSet
from postprint.compression.c2r.options import (
    DEFAULT_EPS,
    DEFAULT_READING,
    MAX_DISTILLED,
    Settings,
    Training,
    default_eta,
    default_training_steps,
)
from postprint.core.errors import InputError, listing, warn
from postprint.core.progress import progress
from postprint.models.devices import choose_device

STEPS_A_POOL = 500
LEARNING_RATE = 0.64
CHECKPOINT_SECONDS = 60
_NOISE_OF_REPEATS = 0.03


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
    settings = Settings(
        method=method,
        ipc=ipc,
        eps=eps,
        eta=default_eta(ipc) if eta is None else eta,
        steps=steps,
        width=width,
        pool=pool,
        curriculum=curriculum,
        reading=reading,
        seed=seed,
    )
    real = label_images(images, labels)
    real.check_trainable("images")
    training, chosen = plan_training(real, settings, training_steps), choose_device(device)
    checkpoints = Checkpoints()
    if model_fn is None:
        checkpoints = Checkpoints.of(real.fingerprint(), settings, chosen.type)
    distilled = make_set(real, settings, training, chosen, checkpoints, model_fn)
    checkpoints.clear()
    return distilled


def plan_training(real: Labeled, settings: Settings, steps: int | None) -> Training:
    """Return the recipe's training, unless the set would be too large."""
    count = len(real.classes) * settings.ipc
    if count > MAX_DISTILLED:
        raise InputError(
            f"ipc: {settings.ipc:,} images of {len(real.classes):,} classes pass the limit of "
            f"{MAX_DISTILLED:,}. Ask for fewer, and check that the labels are classes."
        )
    steps = default_training_steps(count) if steps is None else steps
    return Training(steps=steps, width=settings.width)


def make_set(
    real: Labeled,
    settings: Settings,
    training: Training,
    device: torch.device,
    checkpoints: Checkpoints,
    model_fn: ModelFunction | None = None,
    get_pool: Callable[..., list[Snapshot]] = build_pool,
) -> DistilledSet:
    """Return what `distill` does, for checked input. `get_pool` lets sets share their pools."""
    builder = Builder(real.shape, len(real.classes), settings.width, device, model_fn)
    images, labels = starting_images(real, settings, device)
    if settings.method != "random":
        _Descent(images, labels, settings, checkpoints).run(
            lambda generation: get_pool(real, builder, settings, generation, checkpoints)
        )
    recipe = {
        "distillation": {**dataclasses.asdict(settings), "own_network": model_fn is not None},
        "training": dataclasses.asdict(training),
    }
    return DistilledSet(to_pixels(images), labels.cpu().numpy(), real.classes, recipe)


def starting_images(
    real: Labeled, settings: Settings, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return random real images, class by class, and their labels. Repeats get noise."""
    generator = np.random.default_rng([settings.seed, 0])
    rows = real.draw_from_each(settings.ipc, generator).ravel()
    images, labels = real.batch(rows, device)
    sizes = zip(real.classes, map(len, real.members), strict=True)
    if small := [f"{name} ({size})" for name, size in sizes if size < settings.ipc]:
        warn(
            "small_classes",
            f"Some classes have fewer than {settings.ipc:,} images to start from: "
            f"{listing(small)}. Theirs are repeated, with noise.",
        )
        repeats = np.setdiff1d(np.arange(len(rows)), np.unique(rows, return_index=True)[1])
        noise = generator.normal(0, _NOISE_OF_REPEATS, (len(repeats), *images.shape[1:]))
        images[repeats] += torch.from_numpy(noise).float().to(device)
    return images.clamp(0, 1), labels


class _Descent:
    """Adam on the pixels, in place. A resumed descent ends exactly where an unbroken one does."""

    def __init__(
        self, images: Tensor, labels: Tensor, settings: Settings, checkpoints: Checkpoints
    ) -> None:
        self._images, self._settings, self._checkpoints = images, settings, checkpoints
        self._labels = labels
        self._optimizer = torch.optim.Adam([images.requires_grad_()])

    def run(self, get_pool: Callable[[int], list[Snapshot]]) -> None:
        steps, state, saved_at = self._settings.steps, self._resume(), time.monotonic()
        first = int(state.get("done", 0))
        objective = None
        try:
            with progress("distilling", steps - first) as advance:
                for step in range(first, steps):
                    generation, age = divmod(step, STEPS_A_POOL)
                    if objective is None or age == 0:
                        objective = None  # so that two pools are never held
                        objective = Objective(self._labels, self._settings, get_pool(generation))
                        if age:
                            objective.recall(state)
                    self._step(objective, step)
                    # A copy, since an interrupt can leave the next step half taken.
                    state = self._copy_state(step + 1) | objective.memory()
                    advance(1)
                    if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                        self._checkpoints.save("images", state)
                        saved_at = time.monotonic()
        except KeyboardInterrupt:
            if state:
                self._checkpoints.save("images", state)
            raise
        self._checkpoints.save("images", state)  # scoring the result can take long too

    def _step(self, objective: Objective, step: int) -> None:
        with random_stream(self._images.device, self._settings.seed, 2, step) as generator:
            loss = objective(self._images, generator)
            (self._images.grad,) = torch.autograd.grad(loss, self._images)
        if not self._images.grad.isfinite().all():
            raise InputError(
                f"distillation diverged at step {step + 1:,}. If the network is your own, add "
                "normalization layers to it."
            )
        # Long runs at a high rate end in noise, and small images do so sooner. Sides of 16 and 32
        # were tuned, so others take the nearer one's rate.
        steps, side = self._settings.steps, min(max(min(self._images.shape[2:]), 16), 32)
        first_rate = LEARNING_RATE * (side / 32) ** 2 / steps**0.5
        self._optimizer.param_groups[0]["lr"] = first_rate * cosine(step / steps)
        self._optimizer.step()
        self._images.detach().clamp_(0, 1)

    def _copy_state(self, done: int) -> Tensors:
        state = {"images": self._images, "done": torch.tensor(done)}
        state |= self._optimizer.state[self._images]
        return {name: each.detach().clone() for name, each in state.items()}

    def _resume(self) -> Tensors:
        saved = self._checkpoints.load("images")
        if saved is None:
            return {}
        self._images.detach().copy_(saved["images"])
        adam = {name: saved[name].clone() for name in ("step", "exp_avg", "exp_avg_sq")}
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": {0: adam}})
        return saved
