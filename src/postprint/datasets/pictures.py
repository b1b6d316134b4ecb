"""The public sets of labeled pictures, decoded."""

import io
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, Literal

import numpy as np
from PIL import Image

from postprint.core.archives import read_arrays
from postprint.core.arrays import Integers
from postprint.core.images import Pixels
from postprint.datasets.lookup import locate
from postprint.datasets.sets import DATA_SETS


@dataclass(frozen=True)
class Pictures:
    """Pictures of shape `(n, height, width, channels)`, and their places in `classes`.

    Rows cycle through the ten classes, so any multiple of ten from the start is balanced.
    """

    x_train: Pixels
    y_train: Integers
    x_test: Pixels
    y_test: Integers
    classes: tuple[str, ...]


def load_pictures(
    name: Literal["fashion_mnist", "cifar10"], *, train: int | None = None, test: int | None = None
) -> Pictures:
    """Return the first `train` training and `test` test pictures of a set; by default all.

    Raises:
        MissingDataError: There is no copy of the set.
    """
    arrays = read_arrays(locate(name) / DATA_SETS[name].files[0].name)
    return Pictures(
        *_split(arrays, "train", train),
        *_split(arrays, "test", test),
        tuple(arrays["classes"].tolist()),
    )


def _split(arrays: dict[str, Any], split: str, count: int | None) -> tuple[Pixels, Integers]:
    labels = arrays[f"y_{split}"][:count].astype(np.int64)
    if f"x_{split}" in arrays:
        return arrays[f"x_{split}"][:count, ..., None], labels
    spans = islice(pairwise(arrays[f"{split}_offsets"]), count)
    files = (io.BytesIO(arrays[f"{split}_jpeg"][start:end]) for start, end in spans)
    return np.stack([np.asarray(Image.open(file, formats=["JPEG"])) for file in files]), labels
