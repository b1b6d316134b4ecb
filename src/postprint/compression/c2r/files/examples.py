"""The demo's files: some of scikit-learn's handwritten digits, as class folders."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from postprint.core.arrays import Integers
from postprint.core.images import Pixels, write_image

_IMAGES_A_CLASS = 100
_DIGITS = (1, 3, 5, 8, 9)  # the most alike


def load_digits() -> tuple[Pixels, Integers]:
    """Return all the digits as uint8, shape `(n, 8, 8)`, and their labels."""
    spec = find_spec("sklearn")  # importing it would take longer than the distillation
    source = Path(str(spec and spec.origin)).parent / "datasets" / "data" / "digits.csv.gz"
    table = np.loadtxt(source, delimiter=",")
    images = np.rint(table[:, :-1] * 255 / 16).astype(np.uint8).reshape(-1, 8, 8)
    return images, table[:, -1].astype(np.int64)


def write_example(folder: Path) -> Path:
    """Write the digits as PNG files, in a sub-folder for each."""
    images, labels = load_digits()
    for digit in _DIGITS:
        for number, image in enumerate(images[labels == digit][:_IMAGES_A_CLASS]):
            write_image(folder / str(digit) / f"{number:03}.png", image)
    return folder
