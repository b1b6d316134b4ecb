"""Labeled images as uint8 pixels, from which only a batch at a time becomes floats."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from postprint.core.arrays import Integers
from postprint.core.errors import InputError, listing, warn
from postprint.core.images import Pixels, check_pictures
from postprint.core.serialization import hash_of
from ..options import MAX_SIDE, MIN_SIDE

_ROWS_AT_ONCE = 256
_DARK_LEVEL = 16


@dataclass(frozen=True, eq=False)
class LabeledImages:
    """Some rows of a stack of images. A part shares its pixels with the whole.

    Attributes:
        pixels: Shape `(n, height, width, channels)`.
        labels: Each image's place in `classes`, shape `(n,)`.
        classes: The classes' names.
        rows: The images that belong to this part.
    """

    pixels: Pixels
    labels: Integers
    classes: tuple[str, ...]
    rows: Integers

    @property
    def shape(self) -> tuple[int, ...]:
        """One image's height, width and channels."""
        return self.pixels.shape[1:]

    @functools.cached_property
    def members(self) -> list[Integers]:
        """Each class's rows."""
        labels = self.labels[self.rows]
        return [self.rows[labels == label] for label in range(len(self.classes))]

    def batch(self, rows: Integers, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return these rows' images, as `to_floats` does, and their labels."""
        return to_floats(self.pixels[rows], device), torch.from_numpy(self.labels[rows]).to(device)

    def draw_from_each(self, count: int, generator: np.random.Generator) -> Integers:
        """Return rows of shape `(classes, count)`. Rows repeat only if a class is too small."""
        drawn = (generator.choice(x, min(count, len(x)), replace=False) for x in self.members)
        return np.stack([np.resize(rows, count) for rows in drawn])

    def draw_balanced(self, count: int, generator: np.random.Generator) -> Integers:
        """Return rows in which every class is equally likely, whatever its size."""
        groups = [
            self.members[label] for label in generator.integers(len(self.classes), size=count)
        ]
        return np.array([rows[generator.integers(len(rows))] for rows in groups])

    def hold_out(self, seed: int) -> tuple["LabeledImages", "LabeledImages"]:
        """Return nine tenths of each class, and the rest. A class of one image keeps it."""
        generator = np.random.default_rng(seed)
        parts = [generator.permutation(x)[: max(len(x) // 10, len(x) > 1)] for x in self.members]
        held = np.sort(np.concatenate(parts))
        return self.part(np.setdiff1d(self.rows, held)), self.part(held)

    def sample(self, limit: int | None, seed: int) -> "LabeledImages":
        """Return at most `limit` of the images, drawn at random."""
        return self.part(np.sort(np.random.default_rng(seed).permutation(self.rows)[:limit]))

    def part(self, rows: Integers) -> "LabeledImages":
        """Return these rows of the stack."""
        return dataclasses.replace(self, rows=rows)

    def relabeled(self, classes: Sequence[str], place: str) -> "LabeledImages":
        """Return the same images, numbered by the `classes` that a network learns."""
        numbers = {name: number for number, name in enumerate(classes)}
        if unseen := [name for name in self.classes if name not in numbers]:
            raise InputError(
                f"{place}: has classes that the training set lacks: {listing(unseen)}. Remove "
                f"them, or use the training set's names: {listing(classes)}."
            )
        labels = np.array([numbers[name] for name in self.classes])[self.labels]
        return LabeledImages(self.pixels, labels, tuple(classes), self.rows)

    def fingerprint(self) -> str:
        """Return a hash of the images and their labels."""
        groups = np.split(self.rows, range(_ROWS_AT_ONCE, len(self.rows), _ROWS_AT_ONCE))
        parts = (x for rows in groups for x in (self.pixels[rows], self.labels[rows].astype("<i8")))
        return hash_of(str((self.shape, self.classes)), parts, length=24)

    def check_trainable(self, place: str) -> None:
        """Raise an `InputError` unless a classifier can be trained on these images."""
        if len(self.classes) < 2:
            raise InputError(
                f'{place}: has only the class "{self.classes[0]}". Give at least two classes.'
            )
        if not MIN_SIDE <= min(self.shape[:2]) <= max(self.shape[:2]) <= MAX_SIDE:
            raise InputError(
                f"{place}: expected sides of {MIN_SIDE} to {MAX_SIDE} pixels, found "
                f"{self.shape[0]} x {self.shape[1]}. Resize the images."
            )


def label_images(
    images: Any,
    labels: Any,
    names: Any = None,
    *,
    places: tuple[str, str] = ("images", "labels"),
) -> LabeledImages:
    """Check images and labels. Classes are the labels that occur, in sorted order.

    Args:
        images: As `as_pixels` takes them.
        labels: Whole numbers or text, one for each image.
        names: The name of each number from 0, if the labels are numbers.
        places: What to call the images and the labels in an error.
    """
    pixels, values, place = as_pixels(images, places[0]), _as_array(labels, places[1]), places[1]
    if values.shape not in ((len(pixels),), (len(pixels), 1)):
        raise InputError(
            f"{place}: expected one label for each of {len(pixels):,} images, found shape "
            f"{values.shape}. Give class numbers or names, not one-hot rows."
        )
    if values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    elif values.dtype.kind == "O" and all(isinstance(each, str) for each in values.flat):
        values = values.astype(str)
    if values.dtype.kind not in "buiUS":
        raise InputError(
            f"{place}: expected whole numbers or names, found {values.dtype} with fractions or "
            "gaps. Give every image a class."
        )
    found, numbers = np.unique(values.ravel(), return_inverse=True)
    if names is not None and values.dtype.kind in "ui":
        names = np.ravel(names)
        if found[0] < 0 or found[-1] >= len(names) or len(set(names.tolist())) < len(names):
            raise InputError(
                f"{place}: labels run from {found[0]} to {found[-1]}, and need a name each, but "
                f"the classes are {listing(names)}. Number them from 0."
            )
        found = names[found]
    classes = tuple(
        x.decode(errors="replace") if type(x) is bytes else str(x) for x in found.tolist()
    )
    return LabeledImages(pixels, numbers.astype(np.int64), classes, np.arange(len(pixels)))


def as_pixels(images: Any, place: str) -> Pixels:
    """Return images as uint8, shape `(n, height, width, channels)`. Gray stays one channel.

    Args:
        images: Whole numbers from 0 to 255, or fractions from 0 to 1. The one or three channels
            come last, or else first, or there is no such axis. uint8 is not copied.
        place: What to call them in an error.
    """
    array = check_pictures(_as_array(images, place), place=place)
    if array.dtype.kind in "ui":
        if 0 < (brightest := int(array.max())) <= _DARK_LEVEL:
            warn(
                "dark_images",
                f"{place}: whole numbers are read as levels up to 255, but the brightest is "
                f"{brightest}. If that is white, divide by it.",
            )
        return array.astype(np.uint8, copy=False)
    pixels = np.empty(array.shape, np.uint8)
    for start in range(0, len(array), _ROWS_AT_ONCE):
        pixels[start : start + _ROWS_AT_ONCE] = np.rint(
            array[start : start + _ROWS_AT_ONCE] * 255.0
        )
    return pixels


def to_floats(pixels: Pixels, device: torch.device) -> Tensor:
    """Return uint8 images in [0, 1], shape `(n, channels, height, width)`."""
    return torch.from_numpy(pixels.transpose(0, 3, 1, 2).copy()).to(device) / 255


def to_pixels(images: Tensor) -> Pixels:
    """Undo `to_floats`, rounding to the nearest level."""
    return (images.detach() * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def _as_array(values: Any, place: str) -> np.ndarray[Any, Any]:
    try:
        return np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(
            f"{place}: not one array of numbers or names. Give every item the same size."
        ) from None
