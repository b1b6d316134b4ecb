"""Read labeled images from class folders or an `.npz` file, at one size."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from postprint.core.archives import read_arrays
from postprint.core.errors import InputError, listing, warn
from postprint.core.images import Pixels, read_images
from ..algorithm.labeled_images import LabeledImages, label_images
from ..options import MIN_SIDE
from .storage import unpack_set

DEFAULT_SIDE = 32
_TRAIN_FOLDERS = ("train", "training")
_TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")

# Height and width.
Size = tuple[int, int]


class Source(NamedTuple):
    """A file's or a folder's images. `test` is its test split, if it has one."""

    train: LabeledImages
    test: LabeledImages | None


def read_source(path: Path, size: Size | None = None) -> Source:
    """Return the images, cropped about their centers and resized.

    Args:
        path: Class folders, perhaps under `train` and `test`; or an `.npz` file.
        size: By default their own, if they share one that is small. Otherwise 32 a side.
    """
    if not path.is_dir():
        return _from_arrays(path, read_arrays(path), size)
    train_folder, test_folder = _find_splits(path)
    train = _read_folder(train_folder, size)
    return Source(train, _read_folder(test_folder, _size_of(train)) if test_folder else None)


def read_test_source(path: Path, like: LabeledImages) -> Source:
    """Return images at a set's size. Of a folder that has a test split, only that is read."""
    test_folder = _find_splits(path)[1] if path.is_dir() else None
    return read_source(test_folder or path, _size_of(like))


def read_set(path: Path) -> tuple[LabeledImages, dict[str, Any] | None]:
    """Return what `distill` saved, with its recipe, or else any labeled images to train on."""
    if path.is_dir():
        return _read_folder(_find_splits(path)[0], None), None
    arrays = read_arrays(path)
    if "header" not in arrays:
        return _from_arrays(path, arrays, None).train, None
    pixels, labels, classes, recipe = unpack_set(path, arrays)
    return LabeledImages(pixels, labels, classes, np.arange(len(pixels))), recipe


def check_apart(source: Path, outputs: Sequence[Path | None]) -> None:
    """Refuse to write pictures into a folder of data, where a rerun would read them as data."""
    for output in filter(None, outputs):
        if output.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{output}: lies in the input {source}. Choose a place outside it.")


def conform(test: LabeledImages, like: LabeledImages, place: str) -> LabeledImages:
    """Return test images with the size, channels and class numbers of a training set."""
    test = test.relabeled(like.classes, place)
    if test.shape == like.shape:
        return test
    warn(
        "images_converted",
        f"{place}: converted from shape {test.shape} to the training set's, {like.shape}.",
    )
    return dataclasses.replace(test, pixels=_stack(test.pixels, _size_of(like), like.shape[2]))


def warn_of_overlap(test: LabeledImages, seen: LabeledImages, place: str) -> None:
    """Warn if over a tenth of the test images are copies of training images."""
    known = {hash(seen.pixels[row].tobytes()) for row in seen.rows}
    copies = sum(hash(test.pixels[row].tobytes()) in known for row in test.rows)
    if copies > len(test.rows) / 10:
        warn(
            "test_overlap",
            f"{place}: {copies:,} of {len(test.rows):,} test images are also training images, so "
            "the accuracy may be too high. Test on other images.",
        )


def _from_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], size: Size | None) -> Source:
    def read(suffix: str, size: Size | None) -> LabeledImages | None:
        x, y = f"x{suffix}", f"y{suffix}"
        if x not in arrays and y not in arrays:
            return None
        if x not in arrays or y not in arrays:
            raise InputError(f'{path}: has only one of "{x}" and "{y}". Save both.')
        places = f'{path}, array "{x}"', f'{path}, array "{y}"'
        found = label_images(arrays[x], arrays[y], arrays.get("classes"), places=places)
        size = size or _default_size([_size_of(found)])
        if size == _size_of(found):
            return found
        return dataclasses.replace(found, pixels=_stack(found.pixels, size, found.shape[2]))

    train = read("_train", size) or read("", size)
    test = read("_test", _size_of(train) if train else size)
    if train is not None:
        return Source(train, test)
    if test is not None:
        return Source(test, None)
    raise InputError(
        f"{path}: has the arrays {listing(arrays)}. Name them x and y, or x_train, y_train, "
        "x_test and y_test."
    )


def _sub_folders(folder: Path) -> list[Path]:
    shown = (child for child in folder.iterdir() if not child.name.startswith((".", "__MACOSX")))
    return sorted(child for child in shown if child.is_dir())


def _find_splits(folder: Path) -> tuple[Path, Path | None]:
    children = {child.name.lower(): child for child in _sub_folders(folder)}
    train, test = (
        next((children[name] for name in names if name in children), None)
        for names in (_TRAIN_FOLDERS, _TEST_FOLDERS)
    )
    if train and set(children) <= {*_TRAIN_FOLDERS, *_TEST_FOLDERS}:
        return train, test
    # A class may be named "train". But splits must not be learned as if they were classes.
    nested = [name for name, child in children.items() if _sub_folders(child)]
    if any("train" in x for x in nested) and any("test" in x or "val" in x for x in children):
        raise InputError(
            f"{folder}: its sub-folders ({listing(x.name for x in children.values())}) seem to be "
            "splits, not classes. Keep only two, named train and test, or give the training "
            "split's own folder."
        )
    return folder, None


def _read_folder(folder: Path, size: Size | None) -> LabeledImages:
    sizes: set[Size] = set()

    def prepare(pixels: Pixels) -> Pixels:
        own = pixels.shape[0], pixels.shape[1]
        sizes.add(own)
        is_gray = bool((pixels == pixels[..., :1]).all())
        return _fit(pixels, size or _default_size([own]), 1 if is_gray else 3)

    found = read_images(folder, prepare=prepare)
    if found.labels is None:
        raise InputError(
            f"{folder}: has pictures outside any sub-folder. Put each class's pictures in a "
            "sub-folder with its name."
        )
    size = size or _default_size(list(sizes))
    if len(sizes) > 1:
        warn(
            "images_converted",
            f"{folder}: pictures of {len(sizes):,} sizes were cropped about their centers and "
            f"resized to {size[0]} x {size[1]}.",
        )
    pixels = _stack(found.items, size, max(item.shape[2] for item in found.items))
    images = label_images(pixels, found.labels, found.classes)
    if lost := [x.name for x in _sub_folders(folder) if x.name not in images.classes]:
        warn("classes_skipped", f"{folder}: no picture of {listing(lost)} could be read.")
    return images


def _default_size(sizes: Sequence[Size]) -> Size:
    is_small = len(sizes) == 1 and MIN_SIDE <= min(sizes[0]) <= max(sizes[0]) <= DEFAULT_SIDE
    return sizes[0] if is_small else (DEFAULT_SIDE, DEFAULT_SIDE)


def _size_of(images: LabeledImages) -> Size:
    return images.shape[0], images.shape[1]


def _stack(images: Sequence[Pixels] | Pixels, size: Size, channels: int) -> Pixels:
    stack = np.empty((len(images), *size, channels), np.uint8)
    for row, pixels in enumerate(images):
        stack[row] = _fit(pixels, size, channels)
    return stack


def _fit(pixels: Pixels, size: Size, channels: int) -> Pixels:
    if pixels.shape == (*size, channels):
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image = ImageOps.fit(image.convert("L" if channels == 1 else "RGB"), size[::-1])
    return np.asarray(image).reshape(*size, channels)
