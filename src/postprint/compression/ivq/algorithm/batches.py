"""Random crops of the training material, as the network takes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from postprint.compression.ivq.algorithm import spectra
from postprint.compression.ivq.options import Design

_BATCH, _FRAMES, _SIDE = 16, 64, 32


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
