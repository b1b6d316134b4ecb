"""Features from what users have: a folder, an `.npz` file, an array or a list of pictures."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from postprint.core.archives import read_arrays
from postprint.core.arrays import Floats
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.core.images import SUFFIXES, Pixels, as_pictures, read_images
from postprint.core.progress import progress
from ..algorithm.guidance import widen
from .features import Encoder

Source = PathLike | ArrayLike | Sequence[Image.Image]

FEWEST, MOST = 16, 5000
CIFAR10 = Path(__file__).parents[1] / "data" / "cifar10_dinov2_small_112.npz"


def read_features(source: Source, encoder: Encoder, *, name: str, fit: bool = False) -> Floats:
    """Return a vector for each picture, or for a fixed draw of `MOST` of them.

    Args:
        source: A folder; an `.npz` file with `x` or `features`; `cifar10`; or pictures in memory.
        encoder: What makes the vectors, or made those in the file.
        name: What to call pictures in memory in an error.
        fit: Lower a pixel encoder's size to that of the first picture, if that is smaller.
    """
    unfitted = fit and encoder.name == "pixels"

    def encode(picture: Pixels) -> Floats:
        nonlocal unfitted
        if unfitted:
            encoder.size, unfitted = min(encoder.size, *picture.shape[:2]), False
        return encoder.encode(picture[None])

    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        features = _read_path(Path(source), encoder, encode)
    else:
        features = _encode_each(source, encode, name)
    if len(features) < FEWEST:
        raise InputError(
            f"{name}: found {len(features)} pictures, and a score needs {FEWEST}. Add more."
        )
    if len(features) > MOST:
        warn("images_limited", f"{name}: only {MOST:,} pictures are used, drawn at random.")
    return features[:MOST]


def _read_path(path: Path, encoder: Encoder, encode: Callable[[Pixels], Floats]) -> Floats:
    if path.is_dir():
        return np.concatenate(read_images(path, prepare=encode, limit=MOST + 1).items)
    if path.suffix.lower() in SUFFIXES:
        raise InputError(f"{path}: a score needs {FEWEST} pictures, not one. Name their folder.")
    if not path.exists() and str(path) != "cifar10":
        raise InputError(f"{path}: no such folder or file. Name a folder, an .npz file or cifar10.")
    arrays = read_arrays(path if path.exists() else CIFAR10)
    if "features" in arrays:
        return _stored_features(path, arrays, encoder)
    if "x" not in arrays:
        raise InputError(
            f'{path}: has no array "x" or "features", only {listing(arrays)}. Name the pictures x.'
        )
    return _encode_each(arrays["x"], encode, f'{path}, array "x"')


def _encode_each(pictures: Any, encode: Callable[[Pixels], Floats], place: str) -> Floats:
    if not isinstance(pictures, Sequence):
        stack = _as_array(pictures)
        # One color picture would pass for a stack of gray ones, each a row of it.
        if stack.ndim == 3 and stack.shape[2] <= 4 < stack.shape[1]:
            raise InputError(
                f"{place}: shape {stack.shape} is one picture, and a score needs {FEWEST}. "
                "Give a list of them, or shape (n, height, width, 3)."
            )
        pictures = as_pictures(stack, place=place)
    rows, vectors = _choose(len(pictures)), []
    with progress("encoding", len(rows), unit="picture") as advance:
        for row in rows:
            picture = _as_array(pictures[row])
            vectors.append(encode(as_pictures([picture], place=f"{place}, picture {row}")[0]))
            advance(1)
    return np.concatenate(vectors) if vectors else np.empty((0, 0))


def _as_array(values: Any) -> NDArray[Any]:
    if isinstance(values, Image.Image):
        values = values.convert("RGB")
    elif torch.is_tensor(values):  # NumPy has no bfloat16
        values = (widen(values) if values.is_floating_point() else values).detach().cpu()
    return np.asarray(values)


def _choose(count: int) -> list[int]:
    """Return the rows to read. One more than the limit shows that it was passed."""
    return sorted(np.random.default_rng(0).permutation(count)[: MOST + 1].tolist())


def _stored_features(path: Path, arrays: dict[str, NDArray[Any]], encoder: Encoder) -> Floats:
    if any(key not in arrays or arrays[key].size != 1 for key in ("model", "size")):
        raise InputError(
            f"{path}: does not say how its features were made. Save them with their settings, "
            f'as in numpy.savez(path, features=..., model="{encoder.model}", size={encoder.size}).'
        )
    model, size = arrays["model"].astype(str).item(), arrays["size"].item()
    if (model, size) != (encoder.model, encoder.size):
        raise InputError(
            f"{path}: its features are from {model} at size {size}, not {encoder.model} at "
            f"{encoder.size}. Set `encoder` and `image_size` to match, or give the pictures."
        )
    features = arrays["features"]
    if features.shape[1:] != (encoder.dimension,) or features.dtype.kind != "f":
        raise InputError(
            f'{path}, array "features": expected floats of shape (n, {encoder.dimension}), found '
            f"{features.dtype} of shape {features.shape}. Compute them again."
        )
    if not np.isfinite(features).all():
        raise InputError(f'{path}, array "features": holds NaN or infinity. Drop those rows.')
    return features[_choose(len(features))].astype(np.float64)
