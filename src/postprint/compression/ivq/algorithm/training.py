"""Train a codec's network on random crops, so that an interrupted training can resume."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError
from postprint.core.progress import note, progress
from postprint.models.checkpoints import TrainingCheckpoint
from postprint.models.modes import seeded
from ..options import Design, Recipe
from . import spectra
from .network import Network

_BATCH, _FRAMES, _SIDE = 16, 64, 32
_CENTER_BATCHES = 8


class Batches:
    """Draws from leveled waveforms at the codec's rate, or from pictures, by their size."""

    def __init__(self, design: Design, pieces: Sequence[NDArray[Any]]) -> None:
        self._pieces = pieces
        self._hop = spectra.count_hop(design.sample_rate) if design.sample_rate else 0
        self._crop: tuple[int, ...] = ((_FRAMES + spectra.HOPS_PER_WINDOW - 1) * self._hop,)
        if design.patch:  # whole patches, and enough of them that some have neighbors
            self._crop = (max(_SIDE // design.patch, 4) * design.patch,) * 2
        self._ends = np.cumsum([piece.size for piece in pieces])

    def draw(self, generator: np.random.Generator) -> Tensor:
        """Return features of shape `(batch, height, width, channels)`."""
        chosen = self._ends.searchsorted(generator.integers(self._ends[-1], size=_BATCH), "right")
        places = generator.random((_BATCH, len(self._crop)))
        crops = [self._cut(self._pieces[i], place) for i, place in zip(chosen, places, strict=True)]
        batch = torch.from_numpy(np.stack(crops))
        return spectra.analyze(batch, self._hop)[:, None] if self._hop else batch / 127.5 - 1

    def _cut(self, piece: NDArray[Any], place: NDArray[Any]) -> NDArray[Any]:
        spare = [size - side for size, side in zip(piece.shape, self._crop, strict=False)]
        starts = [int(share * (max(room, 0) + 1)) for share, room in zip(place, spare, strict=True)]
        spans = zip(starts, self._crop, strict=True)
        crop = piece[tuple(slice(start, start + side) for start, side in spans)]
        if min(spare) >= 0:
            return crop
        missing = [(0, max(-room, 0)) for room in spare]
        return (
            np.pad(crop, missing, "wrap") if self._hop else np.pad(crop, [*missing, (0, 0)], "edge")
        )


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
        _fit(network.to(device), recipe, batches, checkpoints or Checkpoints(), name)
    network.zero_grad()
    return network.cpu().eval()


def _fit(network: Network, recipe: Recipe, batches: Batches, store: Checkpoints, name: str) -> None:
    """After the first step, every draw depends on the seed and the step alone."""
    parameters, done = list(network.parameters()), 0
    optimizer = torch.optim.Adam(parameters, fused=True)
    checkpoint = TrainingCheckpoint(store, name, network, optimizer)
    if saved := checkpoint.restore():
        done = int(saved[0]["done"])
        note(f"Resuming an unfinished training, after {done:,} steps.")
    with (
        progress("training", recipe.steps - done) as advance,
        checkpoint.autosaving(lambda: {"done": done}) as step_done,
    ):
        while done < recipe.steps:
            batch = batches.draw(np.random.default_rng([recipe.seed, done]))
            optimizer.zero_grad()
            network(batch.to(network.center.device)).backward()
            if not torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True).isfinite():
                raise InputError(f"training diverged at step {done + 1:,}. Lower `learning_rate`.")
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * _one_cycle(done / recipe.steps)
            optimizer.step()
            done += 1
            advance(1)
            step_done()


def _one_cycle(share: float) -> float:
    """Return the share of the peak rate: a rise from 0.04 over the first 30%, then a fall to 0."""
    if share < 0.3:
        return 0.04 + 0.96 * (1 - math.cos(math.pi * share / 0.3)) / 2
    return (1 + math.cos(math.pi * (share - 0.3) / 0.7)) / 2
