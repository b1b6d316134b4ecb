"""Where activations wait between uses: in memory up to a limit, and on disk beyond it."""

import contextlib
import itertools
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from postprint.core.cache import cache_folder
from postprint.core.errors import InputError, UnavailableError
from postprint.core.runs import hold_lock

MEMORY_BYTES = 2**30

_Reader = Callable[[], Tensor]


class Kept:
    """Nested tensors on the shelf. Their space is freed when this object is."""

    def __init__(self, tree: Any, store: Callable[[Tensor], _Reader]) -> None:
        leaves, self._layout = pytree.tree_flatten(tree)
        self._leaves = [_Leaf(each, store) if isinstance(each, Tensor) else each for each in leaves]

    def take(self) -> Any:
        """Return a copy, which the caller may overwrite."""
        leaves = [each.take() if isinstance(each, _Leaf) else each for each in self._leaves]
        return pytree.tree_unflatten(leaves, self._layout)

    def forget(self) -> None:
        """Free the floats. From now on NaN stands for them, so that a use cannot go unseen."""
        for leaf in self._leaves:
            if isinstance(leaf, _Leaf) and leaf.dtype.is_floating_point:
                leaf.read = None


class Shelf(contextlib.AbstractContextManager["Shelf"]):
    """Keeps tensors until the `with` block ends."""

    def __init__(self) -> None:
        self._held = 0
        self._folder: Path | None = None
        self._cleanup = contextlib.ExitStack()
        self._numbers = itertools.count()

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def keep(self, tree: Any) -> Kept:
        """Copy the tensors of nested tuples, lists and dicts to the shelf."""
        return Kept(tree, self._store)

    def _store(self, tensor: Tensor) -> _Reader:
        if self._held + tensor.nbytes > MEMORY_BYTES and tensor.dtype == torch.float32:
            return self._spill(tensor)
        copy = tensor.to("cpu", copy=True)
        self._held += copy.nbytes
        weakref.finalize(copy, self._release, copy.nbytes)
        return copy.clone

    def _release(self, size: int) -> None:
        self._held -= size

    def _spill(self, tensor: Tensor) -> _Reader:
        parent = cache_folder("sharpq")  # the system's temporary folder is often memory itself
        try:
            if self._folder is None:
                self._folder = self._cleanup.enter_context(_scratch_folder(parent))
            path = self._folder / f"{next(self._numbers)}.npy"
            np.save(path, tensor.cpu().numpy())
        except OSError as error:
            raise UnavailableError(
                f"{parent}: activations could not be written ({error.strerror or error}).\n"
                "Free some space, set POSTPRINT_CACHE to a larger disk, or use fewer samples."
            ) from error

        def read() -> Tensor:
            return torch.from_numpy(np.load(path))

        weakref.finalize(read, path.unlink, missing_ok=True)
        return read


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


class _Leaf:
    def __init__(self, tensor: Tensor, store: Callable[[Tensor], _Reader]) -> None:
        self.shape, self.dtype, self.device = tensor.shape, tensor.dtype, tensor.device
        self.read: _Reader | None = store(tensor.detach())

    def take(self) -> Tensor:
        if self.read is None:
            return torch.full(self.shape, torch.nan, dtype=self.dtype, device=self.device)
        return self.read().to(self.device)
