"""A diffusion model of scikit-learn's 8 by 8 digits. It trains in seconds, with no download."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import diffusers
import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from postprint.core.archives import read_arrays, write_arrays
from postprint.core.cache import cache_folder
from postprint.core.errors import InputError, UnavailableError
from postprint.core.progress import progress
from postprint.models.modes import seeded
from ..algorithm.schedules import CLASSES, Scheduler, is_flow

# From `cos(angle) * x0 + sin(angle) * eps` and the angle, each a row, to `cos * eps - sin * x0`.
Velocity = Callable[[Tensor, Tensor], Tensor]

_WIDTH, _FREQUENCIES, _BATCH = 192, 16, 128
_OPTIONS: dict[str, dict[str, Any]] = {
    "ddim": {"timestep_spacing": "trailing", "clip_sample": False},
    "ddpm": {"timestep_spacing": "trailing", "clip_sample": False},
    "heun": {"use_karras_sigmas": True},
}


def read_digits() -> tuple[Tensor, Tensor]:
    """Return the 1,797 digits as rows of 64 values from -1 to 1, and their classes."""
    values, classes = load_digits(return_X_y=True)
    return torch.tensor(values / 8 - 1, dtype=torch.float32), torch.tensor(classes)


def write_digits(path: Path) -> Path:
    """Write the digits as pictures, in an `.npz` file that can serve as a reference."""
    pictures = ((read_digits()[0] + 1) * 127.5).round().byte().reshape(-1, 8, 8)
    return write_arrays(path, {"x": pictures})


class Perceptron(nn.Module):
    """A `Velocity` with two residual blocks."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(64 + 2 * _FREQUENCIES, _WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(_WIDTH),
                nn.Linear(_WIDTH, _WIDTH),
                nn.SiLU(),
                nn.Linear(_WIDTH, _WIDTH),
            )
            for _ in range(2)
        )
        self.last = nn.Linear(_WIDTH, 64)

    def forward(self, noisy: Tensor, angle: Tensor) -> Tensor:
        """Return the velocity."""
        phases = angle * torch.arange(1, _FREQUENCIES + 1)
        hidden = self.first(torch.cat([noisy, phases.sin(), phases.cos()], dim=1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        velocity: Tensor = self.last(hidden)
        return velocity


def trained_perceptron(seed: int, steps: int = 2500) -> Perceptron:
    """Return the network for a seed, from the cache if it has been trained before."""
    path = cache_folder("difa", f"digits-{seed}-{steps}.npz")
    with seeded(seed):
        network = Perceptron()
        with contextlib.suppress(InputError, RuntimeError):  # not there yet, or damaged
            network.load_state_dict({key: torch.tensor(x) for key, x in read_arrays(path).items()})
            return network
        _train(network, steps)
    with contextlib.suppress(UnavailableError):  # a read-only cache costs only time
        write_arrays(path, network.state_dict())
    return network


def _train(network: Perceptron, steps: int) -> None:
    digits, _ = read_digits()
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    rate = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=steps)
    with progress("training the digits model", steps) as advance:
        for _step in range(steps):
            clean = digits[torch.randint(len(digits), (_BATCH,))]
            noise, angle = torch.randn_like(clean), torch.rand(_BATCH, 1) * math.pi / 2
            guess = network(angle.cos() * clean + angle.sin() * noise, angle)
            loss = nn.functional.mse_loss(guess, angle.cos() * noise - angle.sin() * clean)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            rate.step()
            advance(1)


class _Network:
    """Lets a `Velocity` be called as diffusers calls a `UNet2DModel`."""

    config = SimpleNamespace(in_channels=1, sample_size=8)
    device, dtype = torch.device("cpu"), torch.float32

    def __init__(self, velocity: Velocity, scheduler: Scheduler) -> None:
        self._velocity, self._flow = velocity, is_flow(scheduler)
        self._times = np.arange(scheduler.config.num_train_timesteps)
        if not self._flow:
            self._log_sigmas = np.asarray(-scheduler.alphas_cumprod.double().logit() / 2)

    def __call__(self, sample: Tensor, timestep: Tensor) -> SimpleNamespace:
        noisy, time = sample.flatten(1), float(timestep)
        if self._flow:
            share = time / len(self._times)
            noisy, angle = noisy / math.hypot(share, 1 - share), math.atan2(share, 1 - share)
        else:
            angle = math.atan(math.exp(np.interp(time, self._times, self._log_sigmas)))
        output = self._velocity(noisy, torch.full((len(noisy), 1), angle))
        if self._flow:  # its output is eps - x0
            cos, sin = math.cos(angle), math.sin(angle)
            output = (sin - cos) * noisy + (sin + cos) * output
        return SimpleNamespace(sample=output.reshape(sample.shape))


@dataclass(frozen=True)
class DigitsPipeline:
    """As much of a diffusers pipeline as `Sampler` needs."""

    unet: _Network
    scheduler: Scheduler
    device = _Network.device


def digits_pipeline(velocity: Velocity, family: str) -> DigitsPipeline:
    """Return a pipeline with a scheduler of any family, flow matching included."""
    options = {} if family == "flow" else {"prediction_type": "v_prediction"}
    scheduler = getattr(diffusers, CLASSES[family])(**options, **_OPTIONS.get(family, {}))
    return DigitsPipeline(_Network(velocity, scheduler), scheduler)
