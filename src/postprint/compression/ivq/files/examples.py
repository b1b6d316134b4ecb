"""The demo's files: the two photographs that come with scikit-learn."""

from importlib.util import find_spec
from pathlib import Path

from postprint.core.files import read_input, write_output


def write_example(folder: Path) -> list[Path]:
    """Copy the photographs, and the file with their credits, into `folder`."""
    spec = find_spec("sklearn")  # importing it would take longer than the training
    source = Path(str(spec and spec.origin)).parent / "datasets" / "images"
    names = ("china.jpg", "flower.jpg", "README.txt")
    return [write_output(folder / name, read_input(source / name)) for name in names]
