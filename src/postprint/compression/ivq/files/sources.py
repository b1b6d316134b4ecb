"""The recordings and pictures that a codec is given, and what had to be converted in them."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from postprint.core import images
from postprint.core.checks import check_count
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike, find_files, read_input, write_output
from postprint.core.progress import progress
from ..options import MAX_RATE, MIN_RATE, Design
from . import audio

Files = PathLike | Iterable[PathLike]

_CONVERSIONS = {
    "mixed_to_mono": "several channels were mixed to one",
    "resampled": "resampled to the codec's {rate:,} Hz",
    "alpha_dropped": "transparent parts became white",
    "gray_to_color": "gray became color",
}


@dataclass(frozen=True)
class Item:
    """Mono samples at their own `rate`, or a color picture, with the conversions it needs."""

    name: str
    values: NDArray[Any]
    rate: int = 0
    conversions: tuple[str, ...] = ()


def list_files(files: Files, modality: str) -> list[Path]:
    """Return the files that are named, and those of the modality in the folders that are."""
    found: list[Path] = []
    suffixes = audio.SUFFIXES if modality == "audio" else images.SUFFIXES
    for name in [files] if isinstance(files, str | os.PathLike) else files:
        if not isinstance(name, str | os.PathLike):
            raise InputError(f"files: expected paths, found {type(name).__name__}. Save the data.")
        path = Path(name)
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        inside = [path / each for each in find_files(path, suffixes)] if path.is_dir() else [path]
        if not inside:
            raise InputError(
                f"{path}: holds no {modality} files. Add some that end in "
                f"{listing(suffixes, limit=12)}."
            )
        found += inside
    if not found:
        raise InputError("files: the list is empty. Name a folder, or some files.")
    return list(dict.fromkeys(found))


def read_item(path: PathLike, design: Design) -> Item:
    """Read a file for a codec."""
    if design.modality == "audio":
        samples, rate, channels = audio.read_audio(path)
        return _recording(str(path), samples, rate, channels, design)
    pixels, is_gray, has_alpha = images.read_image(path), False, False
    if Path(path).is_file():  # a pipe cannot be read again
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            is_gray, has_alpha = Image.getmodebase(image.mode) == "L", image.has_transparency_data
    return _picture(str(path), pixels, is_gray, has_alpha)


def read_items(paths: Sequence[Path], design: Design, label: str) -> Iterator[Item]:
    """Read files one at a time. At the end, name those that were skipped or converted."""
    skipped: dict[Path, InputError] = {}
    converted = defaultdict(list)
    with progress(label, len(paths), unit="file") as advance:
        for path in paths:
            try:
                item = read_item(path, design)
            except InputError as error:
                skipped[path] = error
            else:
                for code in item.conversions:
                    converted[code].append(item.name)
                yield item
            advance(1)
    if len(skipped) == len(paths):
        among = f"None of {len(paths):,} files could be read. " if len(paths) > 1 else ""
        raise InputError(f"{among}{skipped[paths[0]]}")
    if skipped:
        warn(
            "files_skipped",
            f"Skipped {len(skipped):,} unreadable of {len(paths):,} files: {listing(skipped)}.",
        )
    for code, names in converted.items():
        announce(code, names, design)


def as_item(values: Any, sample_rate: int | None, design: Design) -> Item:
    """Check and convert an array for a codec."""
    array = np.asarray(values)
    if design.modality == "audio":
        if sample_rate is None:
            raise InputError("sample_rate: a recording needs one. Give its rate, in Hz.")
        check_count("sample_rate", sample_rate, least=MIN_RATE, most=MAX_RATE)
        samples = audio.as_mono(array, "array")
        return _recording("array", samples, int(sample_rate), array[0].size, design)
    if sample_rate is not None:
        raise InputError("sample_rate: this codec is for pictures. Leave it out.")
    layered = array[..., None] if array.ndim == 2 else array
    if layered.ndim != 3 or not array.size or layered.shape[2] > 4:
        raise InputError(
            f"array: expected shape (height, width) or (height, width, 1 to 4 channels), found "
            f"{array.shape}. Give one picture, with its channels last."
        )
    height, width, channels = layered.shape
    if height * width > images.MAX_PIXELS:
        raise InputError(f"array: over {images.MAX_PIXELS:,} pixels. Scale it down.")
    has_alpha = channels % 2 == 0
    pixels = images.as_pictures(layered[None, ..., : channels - has_alpha], place="array")[0]
    if has_alpha:
        alpha = images.as_pictures(layered[None, ..., -1:], place="array")[0]
        pixels = 255 - (((255 - pixels) * alpha.astype(np.uint16) + 127) // 255).astype(np.uint8)
    return _picture("array", pixels, channels < 3, has_alpha)


def announce(code: str, names: Sequence[str], design: Design) -> None:
    """Warn of a conversion."""
    warn(code, f"{listing(names, limit=3)}: {_CONVERSIONS[code].format(rate=design.sample_rate)}.")


def _recording(name: str, samples: NDArray[Any], rate: int, channels: int, design: Design) -> Item:
    needs = {"mixed_to_mono": channels > 1, "resampled": rate != design.sample_rate}
    return Item(name, samples, rate, tuple(code for code, needed in needs.items() if needed))


def _picture(name: str, pixels: NDArray[Any], is_gray: bool, has_alpha: bool) -> Item:
    needs = {"gray_to_color": is_gray, "alpha_dropped": has_alpha}
    return Item(name, pixels, 0, tuple(code for code, needed in needs.items() if needed))


def write_example(folder: Path) -> list[Path]:
    """Copy scikit-learn's two photographs, and the file with their credits, for the demo."""
    spec = find_spec("sklearn")  # importing it would take longer than the training
    source = Path(str(spec and spec.origin)).parent / "datasets" / "images"
    names = ("china.jpg", "flower.jpg", "README.txt")
    return [write_output(folder / name, read_input(source / name)) for name in names]
