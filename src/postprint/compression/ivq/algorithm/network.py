"""The codec's network: a convolutional encoder, a quantizer, and the encoder's mirror."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from postprint.core.checks import check_count
from ..options import LATENT_WIDTH, Design
from . import spectra
from .bottlenecks import Bottleneck

_QUANTIZER_WEIGHT = 0.25
_MAX_WIDTH = 1_024


class Network(nn.Module):
    """Maps `(batch, height, width, channels)` to a grid of codes, and back.

    A spectrogram is a picture one row high, with a channel for each frequency. A `width`
    replaces the one that goes with the design's size.

    Attributes:
        stride: The rows and columns of input that one latent vector stands for.
        reach: How many latent vectors away the encoder, or the decoder, can see.
        center: Each channel's mean, which the encoder's input loses and the decoder's output
            gains. With an offset, every step shifts all latent vectors off their tables.
    """

    center: Tensor

    def __init__(
        self, design: Design, options: dict[str, Any] | None = None, width: int | None = None
    ) -> None:
        super().__init__()
        if design.sample_rate:
            channels, small, kernel = spectra.count_bins(design.sample_rate), 64, (1, 3)
        else:
            channels, small, kernel = 3, 48, (3, 3)
        self.stride = (design.patch, design.patch) if design.patch else (1, 2)
        usual, self.reach = (small, 1) if design.size == "small" else (128, 3)
        width = usual if width is None else width
        check_count("width", width, most=_MAX_WIDTH)
        self.register_buffer("center", torch.zeros(channels))
        self.encoder = nn.Sequential(
            nn.Conv2d(channels, width, self.stride, self.stride),
            *(_Block(width, kernel) for _ in range(self.reach)),
            nn.Conv2d(width, LATENT_WIDTH, 1),
        )
        self.decoder = nn.Sequential(
            nn.Conv2d(LATENT_WIDTH, width, 1),
            *(_Block(width, kernel) for _ in range(self.reach)),
            nn.ConvTranspose2d(width, channels, self.stride, self.stride),
        )
        # Built last, so that one seed gives every quantizer the same encoder and decoder.
        self.bottleneck = Bottleneck(design, options or {})

    def forward(self, features: Tensor) -> Tensor:
        """Return the training loss of a batch."""
        features = features - self.center
        latents = run_channels_last(self.encoder, features)
        quantized, _, loss = self.bottleneck(latents.flatten(0, 2))
        restored = run_channels_last(self.decoder, quantized.reshape(latents.shape))
        total: Tensor = functional.mse_loss(restored, features) + _QUANTIZER_WEIGHT * loss
        return total


def run_channels_last(convolutions: nn.Module, features: Tensor) -> Tensor:
    """Apply the encoder or the decoder to `(batch, height, width, channels)`."""
    output: Tensor = convolutions(features.permute(0, 3, 1, 2))
    return output.permute(0, 2, 3, 1)


class _Block(nn.Module):
    def __init__(self, width: int, kernel: tuple[int, int]) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(width, width, kernel, padding=(kernel[0] // 2, 1))

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.convolution(functional.gelu(x))
        return x + change
