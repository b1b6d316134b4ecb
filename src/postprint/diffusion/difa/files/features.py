"""Pictures as vectors: DINOv2's features, or the pixels themselves."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, check_choice
from postprint.core.images import Pixels
from postprint.models.hub import load_model

DINOV2 = "facebook/dinov2-small"

_PATCH, _LARGEST = 14, 1024
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Encoder:
    """Turns pictures of any size into vectors of one length.

    Attributes:
        name: `dinov2` or `pixels`.
        model: What a file of features calls it.
        size: The side of the square that pictures are resized to.
    """

    def __init__(self, name: str, size: int = 112, device: str | torch.device = "auto") -> None:
        check_choice("encoder", name, ("dinov2", "pixels"))
        least = _PATCH if name == "dinov2" else 1
        if size not in range(least, _LARGEST + 1):
            raise InputError(f"image_size: expected {least} to {_LARGEST:,}, found {size!r}.")
        self.name, self.size = name, int(size)
        self.model = DINOV2 if name == "dinov2" else name
        self._device = device

    @property
    def dimension(self) -> int:
        """The length of a vector."""
        return int(self._network.config.hidden_size) if self.name == "dinov2" else 3 * self.size**2

    def encode(self, pictures: Pixels) -> Floats:
        """Return a vector for each of a stack of pictures, shape `(n, dimension)`."""
        count = 16 if self.name == "dinov2" else 256
        batches = (pictures[start : start + count] for start in range(0, len(pictures), count))
        with torch.inference_mode():
            vectors = torch.cat([self._embed(self._resize(batch)) for batch in batches])
        return np.asarray(vectors.double())

    @functools.cached_property
    def _network(self) -> Any:
        return load_model(DINOV2, device=self._device).float()

    def _resize(self, pictures: Pixels) -> Tensor:
        values = torch.from_numpy(pictures.astype(np.float32)).permute(0, 3, 1, 2) / 255
        if values.shape[2:] == (self.size, self.size):
            return values
        shrinks = max(values.shape[2:]) > self.size  # without a filter, fine detail would alias
        return functional.interpolate(
            values, (self.size, self.size), mode="bicubic", align_corners=False, antialias=shrinks
        ).clamp(0, 1)

    def _embed(self, values: Tensor) -> Tensor:
        if self.name == "pixels":
            return 2 * values.flatten(1) - 1
        mean, deviation = torch.tensor(_IMAGENET)[..., None, None]
        normalized = ((values - mean) / deviation).to(self._network.device)
        pooled: Tensor = self._network(pixel_values=normalized).pooler_output
        return pooled.cpu()
