"""DiFA for samplers outside diffusers."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from postprint.core.errors import InputError
from ..options import GuidanceOptions
from .guidance import Guidance, log_snr_of, widen


class Refiner:
    """Refines the clean predictions of a sampler of your own, one step after another.

    It starts afresh when the noise rises or the shape changes. The arguments are those of `wrap`;
    with `layout="auto"`, three axes are a batch, channels and time.

    Examples:
        >>> refiner = Refiner()
        >>> first, second = torch.tensor([[1.0, 0.0, -1.0]]), torch.tensor([[1.0, -1.0, 0.0]])
        >>> torch.equal(refiner(first, log_snr=-2.0), first)
        True
        >>> refiner(second, log_snr=0.0)
        tensor([[ 0.8125, -1.1875,  0.3750]])
    """

    def __init__(
        self,
        strength: float = 0.75,
        window: int = 3,
        structure: float = 0.0,
        layout: str = "auto",
        channel_dim: int = 1,
    ) -> None:
        self._guidance = Guidance(GuidanceOptions(strength, window, structure, layout, channel_dim))
        self._last = -math.inf

    def __call__(self, x0: Tensor, log_snr: float | Tensor) -> Tensor:
        """Return the prediction for your solver to use in place of `x0`.

        Args:
            x0: The network's prediction of the clean sample, with the batch first.
            log_snr: `2 ln(a / s)`, if the network was given `a * x0 + s * eps`.
        """
        level = _one_level("log_snr", log_snr)
        level = min(max(level, log_snr_of(0, 1)), log_snr_of(1, 0))
        if level < self._last:
            self.reset()
        self._last = level
        if not self._guidance.settings.strength:
            return x0
        clean = widen(x0)
        change = self._guidance.correct(clean, level)
        return x0 if change is None else (clean + change).to(x0.dtype)

    def reset(self) -> None:
        """Forget the predictions so far."""
        self._guidance.reset()


def wrap_denoiser(
    fn: Callable[..., Tensor],
    strength: float = 0.75,
    *,
    window: int = 3,
    structure: float = 0.0,
    layout: str = "auto",
    channel_dim: int = 1,
) -> Callable[..., Tensor]:
    """Return a k-diffusion style denoiser with DiFA. It starts afresh when sigma rises.

    Args:
        fn: Called as `fn(x, sigma, **options)` with `x = x0 + sigma * eps`, it predicts `x0`.
        strength: As in `wrap`.
        window: As in `wrap`.
        structure: As in `wrap`.
        layout: As in `Refiner`.
        channel_dim: As in `wrap`.
    """
    refiner = Refiner(strength, window, structure, layout, channel_dim)

    def denoise(x: Tensor, sigma: float | Tensor, *arguments: Any, **options: Any) -> Tensor:
        level = log_snr_of(1.0, _one_level("sigma", sigma))
        return refiner(fn(x, sigma, *arguments, **options), level)

    return denoise


def _one_level(name: str, level: float | Tensor) -> float:
    values = level.flatten().tolist() if torch.is_tensor(level) else [float(level)]
    if len(set(values)) != 1 or math.isnan(values[0]):
        raise InputError(
            f"{name}: expected one number for the whole batch, found {values[:4]}. "
            "Batch together only samples that are at the same step."
        )
    return float(values[0])
