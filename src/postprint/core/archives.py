"""Arrays in NumPy's `.npz` files, with no pickle and with a clear error for a bad file."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from postprint.core.errors import InputError
from postprint.core.files import PathLike, open_input, write_output

MAX_UNPACKED_BYTES = 16 * 2**30


def read_arrays(path: PathLike) -> dict[str, NDArray[Any]]:
    """Return every array of an `.npz` file by its name.

    Raises:
        InputError: The file is missing, damaged, too large, or holds Python objects.
    """
    path = Path(path)
    with open_input(path) as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
                if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                    raise MemoryError
                arrays = {
                    member.filename.removesuffix(".npy"): np.lib.format.read_array(
                        archive.open(member), allow_pickle=False
                    )
                    for member in members
                }
        except MemoryError:
            raise InputError(
                f"{path}: its arrays do not fit in memory, or pass the limit of "
                f"{MAX_UNPACKED_BYTES // 2**30} GB. Save fewer rows."
            ) from None
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            RuntimeError,
            ValueError,
        ) as error:
            cause = "it holds Python objects" if "allow_pickle" in str(error) else "it is damaged"
            raise InputError(
                f"{path}: not a readable .npz file ({cause}, or in another format). "
                "Save arrays of numbers with numpy.savez."
            ) from None
    if not arrays:
        raise InputError(f"{path}: holds no arrays. Save them with numpy.savez.")
    return arrays


def write_arrays(path: PathLike, arrays: Mapping[str, ArrayLike]) -> Path:
    """Write arrays as an `.npz` file, atomically."""
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    return write_output(path, content.getvalue())
