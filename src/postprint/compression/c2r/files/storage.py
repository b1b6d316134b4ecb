"""What is saved: a distilled set with its recipe, a network trained on one, and unfinished work."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from postprint import __version__
from postprint.core.arrays import Integers
from postprint.core.artifacts import (
    check_kind_and_version,
    open_artifact,
    reported_as_damage,
    save_artifact,
)
from postprint.core.cache import cache_folder
from postprint.core.checkpoints import Checkpoints
from postprint.core.checks import MAX_SEED, check_count
from postprint.core.errors import InputError, listing
from postprint.core.files import PathLike, check_output, check_output_folder, find_files
from postprint.core.images import SUFFIXES, Pixels
from postprint.core.progress import note
from postprint.core.serialization import digest
from postprint.models.checkpoints import to_arrays, to_tensors
from ..algorithm.networks import Builder, ModelFunction, random_stream
from ..options import MAX_SIDE, MAX_WIDTH, Training

SET_KIND, MODEL_KIND = "c2r.set", "c2r.model"
_CHECKPOINT_KIND = "c2r.checkpoint"
_CPU = torch.device("cpu")


def open_checkpoints(*inputs: Any) -> Checkpoints:
    """Return the store, in the cache, of the work that these inputs fix."""
    folder = cache_folder("c2r", digest(__version__, inputs))
    if folder.is_dir():
        note("Resuming unfinished work.")
    return Checkpoints(folder, _CHECKPOINT_KIND)


def unpack_set(
    path: PathLike, arrays: Mapping[str, NDArray[Any]]
) -> tuple[Pixels, Integers, tuple[str, ...], dict[str, Any]]:
    """Return the checked fields of a `DistilledSet` from its file's arrays."""
    if "header" not in arrays:
        raise InputError(f"{path}: has no header, so distill did not write it. Check the path.")
    with reported_as_damage(path):
        header = dict(json.loads(arrays["header"].item()))
    check_kind_and_version(path, header, kind=SET_KIND, newest_version=1)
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
        arrays=to_arrays(model.state_dict()),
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
        model.load_state_dict(to_tensors(saved.arrays))
    except RuntimeError:
        raise InputError(
            f"{path}: its weights do not fit this network. Pass the model_fn that trained it, or "
            "none if there was none."
        ) from None
    return model.eval()
