"""What is saved: a distilled set with its recipe, and a network that was trained on one."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import Dataset

from postprint.compression.c2r.algorithm.labeled import Labeled, to_floats
from postprint.compression.c2r.algorithm.networks import Builder, ModelFunction, random_stream
from postprint.compression.c2r.options import MAX_SIDE, MAX_WIDTH, Training
from postprint.core.archives import read_arrays, write_arrays
from postprint.core.arrays import Integers
from postprint.core.artifacts import (
    check_kind_and_version,
    open_artifact,
    reported_as_damage,
    save_artifact,
)
from postprint.core.checks import MAX_SEED, check_count
from postprint.core.errors import InputError, listing
from postprint.core.files import PathLike, check_output, check_output_folder, find_files, together
from postprint.core.images import SUFFIXES, Pixels, write_image
from postprint.core.serialization import to_json

_SET_KIND, MODEL_KIND = "c2r.set", "c2r.model"
_CPU = torch.device("cpu")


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
        return to_floats(self.images[index][None], _CPU)[0], int(self.labels[index])

    def __repr__(self) -> str:
        return (
            f"DistilledSet({len(self)} images of {self.images.shape[1:]}: {listing(self.classes)})"
        )

    def save(self, path: PathLike) -> Path:
        """Write an `.npz` file with `x`, `y`, `classes` and a JSON `header`, atomically."""
        header = to_json({"kind": _SET_KIND, "format_version": 1, "recipe": self.recipe})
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
        from postprint.compression.c2r.display.plots import draw_set

        return draw_set(as_labeled(self), path)


def as_labeled(images: DistilledSet) -> Labeled:
    """Return a set in the form that training takes."""
    return Labeled(images.images, images.labels, images.classes, np.arange(len(images)))


def unpack_set(
    path: PathLike, arrays: Mapping[str, NDArray[Any]]
) -> tuple[Pixels, Integers, tuple[str, ...], dict[str, Any]]:
    """Return the checked fields of a `DistilledSet` from its file's arrays."""
    if "header" not in arrays:
        raise InputError(f"{path}: has no header, so distill did not write it. Check the path.")
    with reported_as_damage(path):
        header = dict(json.loads(arrays["header"].item()))
    check_kind_and_version(path, header, kind=_SET_KIND, newest_version=1)
    with reported_as_damage(path):
        x, y, names, recipe = arrays["x"], arrays["y"], arrays["classes"], dict(header["recipe"])
        if not (x.dtype == np.uint8 and x.ndim == 4 and x.shape[3] in (1, 3) and x.size):
            raise ValueError("x is not a stack of uint8 images")
        if not (names.dtype.kind == "U" and names.shape == (len(set(names.tolist())),)):
            raise ValueError("classes is not a list of different names")
        is_numbered = y.dtype.kind in "ui" and y.shape == x.shape[:1]
        if not (is_numbered and y.min() >= 0 and y.max() < len(names)):
            raise ValueError("y does not give each image a class")
        Training(**recipe["training"])
        if not isinstance(recipe.get("distillation", {}), dict):
            raise ValueError("its distillation settings have no names")
        if "held_out" in recipe:
            check_count("held_out seed", recipe["held_out"]["seed"], least=0, most=MAX_SEED)
    return x, y.astype(np.int64), tuple(names.tolist()), recipe


def plan_export(folder: PathLike, classes: Sequence[str], labels: Integers) -> list[Path]:
    """Return each image's path, unless the folder holds pictures that would mix with them."""
    folder = check_output_folder(folder)
    names = [re.sub(r'^\.|[. ]$|^$|[\\/:*?"<>|\x00-\x1f]', "_", name[:80]) for name in classes]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number}_{name}" for number, name in enumerate(names)]
    files = [Path(names[label], f"distilled-{row:04}.png") for row, label in enumerate(labels)]
    if others := sorted(set(find_files(folder, SUFFIXES)) - set(files)):
        raise InputError(
            f"{folder}: already holds other pictures ({listing(others, limit=2)}). "
            "Name a new folder."
        )
    return [check_output(folder / file) for file in files]


def save_model(path: Path, model: nn.Module, builder: Builder, classes: Sequence[str]) -> Path:
    """Write a trained network's weights, and what is needed to build it again."""
    width = builder.width if builder.model_fn is None else None
    save_artifact(
        path,
        kind=MODEL_KIND,
        format_version=1,
        settings={"shape": builder.shape, "classes": classes, "width": width},
        arrays={name: each.cpu().numpy() for name, each in model.state_dict().items()},
    )
    return path


def load_model(path: PathLike, *, model_fn: ModelFunction | None = None) -> nn.Module:
    """Return a network that `evaluate` saved, on the CPU and in evaluation mode.

    It takes images in [0, 1], shape `(n, channels, height, width)`, and gives a logit for each of
    the set's `classes`.

    Args:
        path: A file in the `save_model` folder.
        model_fn: The one that `evaluate` was given, if any.
    """
    with open_artifact(path, kind=MODEL_KIND, newest_version=1) as saved:
        shape, width = tuple(saved.settings["shape"]), saved.settings["width"]
        classes = len(saved.settings["classes"])
        for size, most in zip(
            (*shape, width or 1), (MAX_SIDE, MAX_SIDE, 3, MAX_WIDTH), strict=True
        ):
            check_count("a size", size, most=most)
    if width is None and model_fn is None:
        raise InputError(f"{path}: holds a network of your own. Pass the same model_fn.")
    with random_stream(_CPU, 0):
        model = Builder(shape, classes, width, _CPU, model_fn, fuse=False).build()
    try:
        model.load_state_dict({name: torch.tensor(x) for name, x in saved.arrays.items()})
    except RuntimeError:
        raise InputError(
            f"{path}: its weights do not fit this network. Pass the model_fn that trained it, or "
            "none if there was none."
        ) from None
    return model.eval()
