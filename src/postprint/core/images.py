"""Pictures in and out: single files, folders with a sub-folder for each class, and `.npz` files.

A picture is a `uint8` array of shape `(height, width, 3)`, upright as a viewer would show it.
"""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from postprint.core.archives import read_arrays
from postprint.core.arrays import Integers
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike, find_files, open_input, write_output
from postprint.core.progress import progress

Pixels = NDArray[np.uint8]

# Only these decoders are offered a file: others, such as EPS, start outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".webp",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".avif",
)
MAX_PIXELS = 150_000_000


@dataclass(frozen=True)
class ImageSet:
    """Pictures, with their classes if the source has any.

    Attributes:
        items: What `prepare` made of each picture.
        labels: Each picture's place in `classes`, or `None`.
        classes: The sub-folders' names, sorted; or an `.npz` file's `classes`, or its numbers.
    """

    items: list[Any]
    labels: Integers | None
    classes: tuple[str, ...]


def read_image(path: PathLike) -> Pixels:
    """Return one picture. Gray becomes color, and transparent parts become white.

    Raises:
        InputError: The file is missing, damaged, too large or no picture.
    """
    with open_input(path) as stream, warnings.catch_warnings(action="ignore"):
        try:
            with Image.open(stream, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                return _as_color(ImageOps.exif_transpose(image))
        except Image.DecompressionBombError:
            raise InputError(f"{path}: over {MAX_PIXELS:,} pixels. Scale it down.") from None
        except Exception as error:  # each decoder has errors of its own
            raise InputError(
                f"{path}: damaged, or not a picture. Save it again as PNG or JPEG."
            ) from error


def read_images(
    source: PathLike,
    *,
    prepare: Callable[[Pixels], Any] = np.asarray,
    limit: int | None = None,
    seed: int = 0,
) -> ImageSet:
    """Return the pictures of a folder, or of an `.npz` file with `x` and perhaps `y`.

    A folder's unreadable files are skipped, with a warning that counts them.

    Args:
        source: The folder or file. Sub-folders are classes, if every picture is in one.
        prepare: Applied to each picture as it is read, so that large ones are not all held.
        limit: The most pictures to return. They are drawn at random and keep their order.
        seed: Fixes that draw.
    """
    source = Path(source)
    if source.is_dir():
        return _read_folder(source, prepare, limit, seed)
    arrays = read_arrays(source)
    if "x" not in arrays:
        raise InputError(
            f'{source}: has no array "x", only {listing(arrays)}. Name the pictures x.'
        )
    pictures = as_pictures(arrays["x"], place=f'{source}, array "x"')
    labels, classes = _read_labels(source, arrays, len(pictures))
    rows = np.sort(_draw(len(pictures), seed)[:limit])
    items = [prepare(pictures[row]) for row in rows]
    return ImageSet(items, None if labels is None else labels[rows], classes)


def as_pictures(values: Any, *, place: str) -> Pixels:
    """Return what `check_pictures` accepts as `uint8`, shape `(n, height, width, 3)`."""
    array = check_pictures(values, place=place)
    levels = array if array.dtype.kind in "ui" else np.rint(array * 255.0)
    pixels = levels.astype(np.uint8, copy=False)
    return pixels if pixels.shape[3] == 3 else np.repeat(pixels, 3, axis=3)


def check_pictures(values: Any, *, place: str) -> NDArray[Any]:
    """Return a stack of pictures with its channels last, and its numbers as they are.

    Args:
        values: Whole numbers from 0 to 255, or fractions from 0 to 1. The one or three channels
            come last, or else first, or there is no such axis.
        place: What to call it in an error.
    """
    array = np.asarray(values)
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[3] not in (1, 3) and array.shape[1] in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] not in (1, 3) or not array.size:
        raise InputError(
            f"{place}: expected images, shape (n, height, width) or with 1 or 3 channels, "
            f"found shape {np.shape(values)}."
        )
    if array.dtype.kind not in "buif":
        raise InputError(f"{place}: expected numbers, found {array.dtype}.")
    top = 255 if array.dtype.kind in "ui" else 1
    if not (array.min() >= 0 and array.max() <= top):
        raise InputError(
            f"{place}: expected whole numbers from 0 to 255 or fractions from 0 to 1, found "
            f"{array.dtype} from {array.min():g} to {array.max():g}, which seems already "
            "normalized or on another scale. Rescale them to uint8."
        )
    return array


def write_image(path: PathLike, pixels: Pixels) -> Path:
    """Write a picture as PNG, atomically."""
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, format="PNG")
    return write_output(path, content.getvalue())


def _as_color(image: Image.Image) -> Pixels:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these, not scale them
        top = 1.0 if image.mode == "F" else 65_535.0
        return np.asarray(as_pictures(np.asarray(image)[None] / top, place="picture")[0])
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def _draw(count: int, seed: int) -> Integers:
    return np.random.default_rng(seed).permutation(count)


def _read_folder(
    folder: Path, prepare: Callable[[Pixels], Any], limit: int | None, seed: int
) -> ImageSet:
    files = find_files(folder, SUFFIXES)
    if not files:
        raise InputError(f"{folder}: holds no pictures. Add files ending in {listing(SUFFIXES)}.")
    wanted = len(files) if limit is None else min(limit, len(files))
    items: dict[int, Any] = {}
    skipped = []
    with progress("reading pictures", wanted, unit="picture") as advance:
        for index in _draw(len(files), seed):
            if len(items) == wanted:
                break
            try:
                pixels = read_image(folder / files[index])
            except InputError:
                skipped.append(files[index])
                continue
            items[int(index)] = prepare(pixels)
            advance(1)
    if skipped and not items:
        raise InputError(f"{folder}: no picture could be read. Save them again as PNG or JPEG.")
    if skipped:
        warn(
            "images_skipped",
            f"{folder}: skipped {len(skipped):,} unreadable or oversized of {len(files):,} files: "
            f"{listing(sorted(skipped), limit=3)}.",
        )
    rows = sorted(items)
    labels, classes = _label_by_folder(folder, files)
    return ImageSet([items[row] for row in rows], None if labels is None else labels[rows], classes)


def _label_by_folder(
    folder: Path, files: Sequence[Path]
) -> tuple[Integers | None, tuple[str, ...]]:
    loose = [file for file in files if len(file.parts) == 1]
    if loose:
        if len(loose) < len(files):
            warn(
                "labels_ignored",
                f"{folder}: {listing(loose, limit=3)} lies in no sub-folder, so sub-folders are "
                "not read as classes. Move it, if they are.",
            )
        return None, ()
    classes, labels = np.unique([file.parts[0] for file in files], return_inverse=True)
    return labels.astype(np.int64), tuple(classes.tolist())


def _read_labels(
    source: Path, arrays: dict[str, NDArray[Any]], count: int
) -> tuple[Integers | None, tuple[str, ...]]:
    if "y" not in arrays:
        return None, ()
    labels = arrays["y"]
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f'{source}, array "y": expected one label for each of {count:,} pictures, '
            f"found shape {labels.shape}."
        )
    names, places = np.unique(labels.ravel(), return_inverse=True)
    if "classes" in arrays and labels.dtype.kind in "ui":
        names, places = arrays["classes"].ravel(), labels.ravel()
        if places.min() < 0 or places.max() >= len(names):
            raise InputError(
                f'{source}, array "y": labels run from {places.min()} to {places.max()}, but '
                f'"classes" has {len(names)} names. Number them from 0.'
            )
    return places.astype(np.int64), tuple(str(name) for name in names)
