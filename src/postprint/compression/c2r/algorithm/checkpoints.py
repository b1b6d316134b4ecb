"""Finished parts of long work, kept in the cache until the whole is done."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from postprint import __version__
from postprint.core.artifacts import open_artifact, save_artifact
from postprint.core.cache import cache_folder
from postprint.core.errors import InputError, PostprintError, warn
from postprint.core.progress import note
from postprint.core.serialization import digest

Tensors = dict[str, Tensor]

_KIND = "c2r.checkpoint"


class Checkpoints:
    """Named groups of tensors. With no folder, nothing is kept.

    No lock is needed: equal work writes equal files, and each write is atomic.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    @classmethod
    def of(cls, *inputs: Any) -> Self:
        """Return the checkpoints of the work that these inputs fix."""
        folder = cache_folder("c2r", _key(inputs))
        if folder.is_dir():
            note("Resuming unfinished work.")
        return cls(folder)

    def within(self, *inputs: Any) -> Self:
        """Return the checkpoints of one part of the work, which are cleared with these."""
        return type(self)(self._folder and self._folder / _key(inputs))

    def load(self, name: str) -> Tensors | None:
        """Return what was saved, on the CPU, or `None` if it is missing or damaged."""
        if self._folder is None:
            return None
        try:
            with open_artifact(self._folder / name, kind=_KIND, newest_version=1) as saved:
                return {key: torch.tensor(array) for key, array in saved.arrays.items()}
        except InputError:
            return None

    def save(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        """Keep the tensors. If the cache cannot be written, warn and carry on."""
        if self._folder is None:
            return
        arrays = {key: each.detach().cpu().numpy() for key, each in tensors.items()}
        try:
            path = self._folder / name
            save_artifact(path, kind=_KIND, format_version=1, settings={}, arrays=arrays)
        except PostprintError:
            self._folder = None
            warn(
                "no_checkpoint",
                "The cache cannot be written, so interrupted work would start again. "
                "Set POSTPRINT_CACHE to a folder with room.",
            )

    def keep(self, name: str, compute: Callable[[], Tensors]) -> Tensors:
        """Return what was saved under this name, or else compute and save it."""
        tensors = self.load(name)
        if tensors is None:
            tensors = compute()
            self.save(name, tensors)
        return tensors

    def clear(self) -> None:
        """Remove them all."""
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)


def _key(inputs: Any) -> str:
    return digest(__version__, inputs)
