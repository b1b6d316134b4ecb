"""How far a set of pictures is from real ones."""

from dataclasses import dataclass

import numpy as np
import torch

from postprint.core.arrays import Floats
from postprint.core.checks import check_seed
from postprint.core.errors import warn
from ..algorithm.distances import frechet_distance, kernel_distance
from ..files.features import Encoder
from ..files.sources import Source, read_features


@dataclass(frozen=True)
class Distances:
    """A set's kernel distance and Fréchet distance from the reference."""

    kd: float
    fd: float


@dataclass(frozen=True)
class Score:
    """How far pictures are from the reference. Lower is better.

    Attributes:
        kd: The kernel distance. It is unbiased, so real pictures score about 0, or a little below.
        fd: The Fréchet distance. With few pictures it is mostly bias.
        fd_floor: The `fd` of `n` real pictures, or `None` if the reference has under `2 n`.
        n: The pictures scored.
        n_reference: The real pictures.
        encoder: `dinov2` or `pixels`.
    """

    kd: float
    fd: float
    fd_floor: float | None
    n: int
    n_reference: int
    encoder: str


def score(
    images: Source,
    reference: Source,
    encoder: str = "dinov2",
    *,
    image_size: int = 112,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Score:
    """Return the distances of pictures from real ones.

    Args:
        images: At least 16: a folder, an `.npz` file with `x` or `features`, an array or a list.
        reference: Real pictures in the same forms, or `cifar10`.
        encoder: `dinov2` or `pixels`.
        image_size: The side that pictures are resized to. `pixels` never enlarges the reference.
        seed: Picks the real pictures that are held out for the floor.
        device: Where the encoder runs.
    """
    check_seed(seed)
    chosen = Encoder(encoder, image_size, device)
    real = read_features(reference, chosen, name="reference", fit=True)
    features = read_features(images, chosen, name="images")
    real_set = ReferenceSet(real, len(features), seed)
    found = real_set.measure(features)
    return Score(found.kd, found.fd, real_set.floor, len(features), len(real), encoder)


class ReferenceSet:
    """Measures sets of `n` pictures against real ones.

    Attributes:
        real: The real pictures' features.
        floor: The Fréchet distance of `n` of them from the rest, or `None` with too few.
    """

    def __init__(self, real: Floats, n: int, seed: int) -> None:
        self.real = self._rest = real
        self.floor: float | None = None
        if len(real) >= 2 * n:
            held_out, self._rest = np.split(np.random.default_rng(seed).permutation(real), [n])
            self.floor = frechet_distance(held_out, self._rest)
        else:
            warn(
                "no_floor",
                f"The Fréchet distance of {n:,} pictures has no floor to be read against: that "
                f"needs {2 * n:,} real ones, and there are {len(real):,}. "
                "Go by the kernel distance.",
            )

    def measure(self, features: Floats) -> Distances:
        """Return both distances. Fréchet's uses the floor's reference, to have the same bias."""
        kd, fd = kernel_distance(features, self.real), frechet_distance(features, self._rest)
        return Distances(kd, fd)
