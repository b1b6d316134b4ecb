"""Activations that do not fit in memory, as temporary files in the cache."""

import contextlib
import functools
import itertools
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from postprint.core.cache import cache_folder
from postprint.core.errors import InputError, UnavailableError
from postprint.core.runs import hold_lock
from ..algorithm.tracing.activation_cache import Reader


@contextlib.contextmanager
def disk_spill() -> Iterator[Callable[[Tensor], Reader]]:
    """Yield a function that keeps a tensor on disk until its reader is freed, or the block ends."""
    parent = cache_folder("sharpq")  # the system's temporary folder is often memory itself
    cleanup, numbers = contextlib.ExitStack(), itertools.count()
    folder = functools.cache(lambda: cleanup.enter_context(_scratch_folder(parent)))

    def spill(tensor: Tensor) -> Reader:
        try:
            np.save(path := folder() / f"{next(numbers)}.npy", tensor.cpu().numpy())
        except OSError as error:
            raise UnavailableError(
                f"{parent}: activations could not be written ({error.strerror or error}).\n"
                "Free some space, set POSTPRINT_CACHE to a larger disk, or use fewer samples."
            ) from error

        def read() -> Tensor:
            return torch.from_numpy(np.load(path))

        weakref.finalize(read, path.unlink, missing_ok=True)
        return read

    with cleanup:
        yield spill


@contextlib.contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder, after removing those that killed runs left: no process locks them."""
    parent.mkdir(parents=True, exist_ok=True)
    for folder in {file.parent for file in parent.glob("activations-*/*.npy")}:
        with contextlib.suppress(InputError), hold_lock(folder):
            shutil.rmtree(folder, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory(prefix="activations-", dir=parent) as name,
        hold_lock(Path(name)),
    ):
        yield Path(name)
