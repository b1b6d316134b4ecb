"""What `distill` returns."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from postprint.core.archives import read_arrays, write_arrays
from postprint.core.arrays import Integers
from postprint.core.errors import listing
from postprint.core.files import PathLike, check_output, together
from postprint.core.images import Pixels, write_image
from postprint.core.serialization import to_json
from ..algorithm.labeled_images import LabeledImages, to_floats
from ..display import draw_set
from ..files.storage import SET_KIND, plan_export, unpack_set


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DistilledSet(Dataset[tuple[Tensor, int]]):
    """A few images of each class, and how to train on them.

    As a torch `Dataset`, it yields an image in [0, 1], shape `(channels, height, width)`, and its
    label.

    Attributes:
        images: uint8, shape `(n, height, width, channels)`, exactly as the file holds them.
        labels: Each image's place in `classes`.
        classes: The classes' names.
        recipe: The `distillation` settings, and the `training` that `evaluate` follows.
    """

    images: Pixels
    labels: Integers
    classes: tuple[str, ...]
    recipe: dict[str, Any]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return to_floats(self.images[index][None], torch.device("cpu"))[0], int(self.labels[index])

    def __repr__(self) -> str:
        return (
            f"DistilledSet({len(self)} images of {self.images.shape[1:]}: {listing(self.classes)})"
        )

    def save(self, path: PathLike) -> Path:
        """Write an `.npz` file with `x`, `y`, `classes` and a JSON `header`, atomically."""
        header = to_json({"kind": SET_KIND, "format_version": 1, "recipe": self.recipe})
        return write_arrays(
            check_output(path),
            {"x": self.images, "y": self.labels, "classes": self.classes, "header": header},
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Return the set that `save` wrote.

        Raises:
            InputError: The file is damaged, newer, or of another kind.
        """
        return cls(*unpack_set(path, read_arrays(path)))

    def export_images(self, folder: PathLike) -> list[Path]:
        """Write the images as PNG files, in a sub-folder for each class."""
        paths = plan_export(folder, self.classes, self.labels)
        images = self.images[..., 0] if self.images.shape[3] == 1 else self.images
        with together():
            return [write_image(path, image) for path, image in zip(paths, images, strict=True)]

    def plot(self, path: PathLike) -> Path:
        """Draw the images, a row for each class, as a `.png`, `.svg` or `.pdf`."""
        return draw_set(as_labeled(self), path)


def as_labeled(images: DistilledSet) -> LabeledImages:
    """Return a set in the form that training takes."""
    return LabeledImages(images.images, images.labels, images.classes, np.arange(len(images)))
