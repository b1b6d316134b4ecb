"""Train a codec's network, so that an interrupted training can resume."""

import math

import numpy as np
import torch

from postprint.compression.ivq.algorithm.batches import Batches
from postprint.compression.ivq.algorithm.network import Network
from postprint.compression.ivq.options import Design, Recipe
from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError
from postprint.core.progress import note, progress
from postprint.models.checkpoints import TrainingCheckpoint
from postprint.models.modes import seeded

_CENTER_BATCHES = 8


def train_network(
    design: Design,
    recipe: Recipe,
    batches: Batches,
    device: torch.device | str = "cpu",
    checkpoints: Checkpoints | None = None,
    name: str = "",
) -> Network:
    """Return a trained network, on the CPU. The caller's random state is left as it was."""
    with seeded(recipe.seed), torch.enable_grad():
        network, generator = Network(design, recipe.options), np.random.default_rng(recipe.seed)
        sample = torch.cat([batches.draw(generator) for _ in range(_CENTER_BATCHES)])
        network.center.copy_(sample.mean(dim=(0, 1, 2)))
        _Training(network.to(device), recipe).run(
            batches, device, checkpoints or Checkpoints(), name
        )
    network.zero_grad()
    return network.cpu().eval()


class _Training:
    """After the first step, every draw depends on the seed and the step alone."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self._network, self._recipe = network, recipe
        self._parameters = list(network.parameters())
        self._optimizer = torch.optim.Adam(self._parameters, fused=True)

    def run(
        self, batches: Batches, device: torch.device | str, store: Checkpoints, name: str
    ) -> None:
        checkpoint = TrainingCheckpoint(store, name, self._network, self._optimizer)
        steps, done = self._recipe.steps, 0
        if saved := checkpoint.restore():
            done = int(saved[0]["done"])
            note(f"Resuming an unfinished training, after {done:,} steps.")
        with (
            progress("training", steps - done) as advance,
            checkpoint.autosaving(lambda: {"done": done}) as step_done,
        ):
            while done < steps:
                batch = batches.draw(np.random.default_rng([self._recipe.seed, done]))
                self._step(batch.to(device), done)
                done += 1
                advance(1)
                step_done()

    def _step(self, batch: torch.Tensor, step: int) -> None:
        self._optimizer.zero_grad()
        self._network(batch).backward()
        if not torch.nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True).isfinite():
            raise InputError(f"training diverged at step {step + 1:,}. Lower --learning-rate.")
        rate = self._recipe.learning_rate * _one_cycle(step / self._recipe.steps)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()


def _one_cycle(share: float) -> float:
    """Return the share of the peak rate: a rise from 0.04 over the first 30%, then a fall to 0."""
    if share < 0.3:
        return 0.04 + 0.96 * (1 - math.cos(math.pi * share / 0.3)) / 2
    return (1 + math.cos(math.pi * (share - 0.3) / 0.7)) / 2
