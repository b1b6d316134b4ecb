"""Distill a set: start from random real images, and move their pixels down the objective."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, listing, warn
from postprint.core.progress import progress
from postprint.models.checkpoints import Tensors, to_arrays, to_tensors
from ..options import DistillOptions
from .labeled_images import LabeledImages
from .networks import Builder, random_stream
from .objectives import Objective
from .pool import Snapshot, build_pool
from .training import cosine

STEPS_A_POOL = 500
LEARNING_RATE = 0.64
_NOISE_OF_REPEATS = 0.03


def distill_images(
    real: LabeledImages,
    builder: Builder,
    options: DistillOptions,
    checkpoints: Checkpoints,
    get_pool: Callable[..., list[Snapshot]] = build_pool,
) -> tuple[Tensor, Tensor]:
    """Return the synthetic images and their labels. `get_pool` lets sets share their pools."""
    images, labels = starting_images(real, options, builder.device)
    if options.method != "random":
        _Descent(images, labels, options, checkpoints).run(
            lambda generation: get_pool(real, builder, options, generation, checkpoints)
        )
    return images, labels


def starting_images(
    real: LabeledImages, options: DistillOptions, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return random real images, class by class, and their labels. Repeats get noise."""
    generator = np.random.default_rng([options.seed, 0])
    rows = real.draw_from_each(options.ipc, generator).ravel()
    images, labels = real.batch(rows, device)
    sizes = zip(real.classes, map(len, real.members), strict=True)
    if small := [f"{name} ({size})" for name, size in sizes if size < options.ipc]:
        warn(
            "small_classes",
            f"Some classes have fewer than {options.ipc:,} images to start from: "
            f"{listing(small)}. Theirs are repeated, with noise.",
        )
        repeats = np.setdiff1d(np.arange(len(rows)), np.unique(rows, return_index=True)[1])
        noise = generator.normal(0, _NOISE_OF_REPEATS, (len(repeats), *images.shape[1:]))
        images[repeats] += torch.from_numpy(noise).float().to(device)
    return images.clamp(0, 1), labels


class _Descent:
    """Adam on the pixels, in place. A resumed descent ends exactly where an unbroken one does."""

    def __init__(
        self, images: Tensor, labels: Tensor, options: DistillOptions, checkpoints: Checkpoints
    ) -> None:
        self._images, self._options, self._checkpoints = images, options, checkpoints
        self._labels, self._done = labels, 0
        self._optimizer = torch.optim.Adam([images.requires_grad_()])

    def run(self, get_pool: Callable[[int], list[Snapshot]]) -> None:
        steps, saved = self._options.steps, self._resume()
        with progress("distilling", steps - self._done) as advance:
            while self._done < steps:
                self._run_on(get_pool(self._done // STEPS_A_POOL), saved, advance)

    def _run_on(
        self, pool: list[Snapshot], saved: Tensors, advance: Callable[[int], object]
    ) -> None:
        """Take the steps that are left to one pool."""
        objective, age = Objective(self._labels, self._options, pool), self._done % STEPS_A_POOL
        if age:
            objective.recall(saved)
        with self._checkpoints.autosaving(lambda: self._save(objective)) as step_done:
            for _ in range(min(STEPS_A_POOL - age, self._options.steps - self._done)):
                self._step(objective, self._done)
                self._done += 1
                advance(1)
                step_done()

    def _step(self, objective: Objective, step: int) -> None:
        with random_stream(self._images.device, self._options.seed, 2, step) as generator:
            loss = objective(self._images, generator)
            (self._images.grad,) = torch.autograd.grad(loss, self._images)
        if not self._images.grad.isfinite().all():
            raise InputError(
                f"distillation diverged at step {step + 1:,}. If the network is your own, add "
                "normalization layers to it."
            )
        # Long runs at a high rate end in noise, and small images do so sooner. Sides of 16 and 32
        # were tuned, so others take the nearer one's rate.
        steps, side = self._options.steps, min(max(min(self._images.shape[2:]), 16), 32)
        first_rate = LEARNING_RATE * (side / 32) ** 2 / steps**0.5
        self._optimizer.param_groups[0]["lr"] = first_rate * cosine(step / steps)
        self._optimizer.step()
        self._images.detach().clamp_(0, 1)

    def _save(self, objective: Objective) -> None:
        state = {"images": self._images, "done": torch.tensor(self._done)}
        state |= self._optimizer.state[self._images] | objective.memory()
        self._checkpoints.save("images", to_arrays(state))

    def _resume(self) -> Tensors:
        if not (found := self._checkpoints.load("images")):
            return {}
        saved = to_tensors(found.arrays)
        self._done = int(saved["done"])
        self._images.detach().copy_(saved["images"])
        adam = {name: saved[name] for name in ("step", "exp_avg", "exp_avg_sq")}
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": {0: adam}})
        return saved
