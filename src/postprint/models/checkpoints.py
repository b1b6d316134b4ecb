"""Tensors and a training's state in a checkpoint store, so that a training can resume."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray

from postprint.core.checkpoints import Checkpoints

Tensors = dict[str, torch.Tensor]

TRAINING_KIND = "training.checkpoint"


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, NDArray[Any]]:
    """Return tensors as a store takes them."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def to_tensors(arrays: Mapping[str, NDArray[Any]]) -> Tensors:
    """Return a store's arrays as tensors, on the CPU."""
    return {name: torch.tensor(array) for name, array in arrays.items()}


def keep_tensors(store: Checkpoints, name: str, compute: Callable[[], Tensors]) -> Tensors:
    """Return what was saved under this name, or else compute and save it."""
    if saved := store.load(name):
        return to_tensors(saved.arrays)
    tensors = compute()
    if store:
        store.save(name, to_arrays(tensors))
    return tensors


class TrainingCheckpoint:
    """Keeps a network, its optimizer and how far training has come.

    Args:
        store: A store of the kind `TRAINING_KIND`.
        name: This training's name there.
        network: What is trained.
        optimizer: Its state is kept; its rates and other settings are not.
    """

    def __init__(
        self,
        store: Checkpoints,
        name: str,
        network: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
    ) -> None:
        self._store, self._name, self._network, self._optimizer = store, name, network, optimizer

    def autosaving(
        self, position: Callable[[], Mapping[str, Any]], *, seconds: float = 60, **more: Tensors
    ) -> contextlib.AbstractContextManager[Callable[[], None]]:
        """Save by the clock, at Ctrl-C and at the end, as `Checkpoints.autosaving` does.

        Args:
            position: Returns how far training has come, in a form that JSON can hold.
            seconds: How long after a save the next is due.
            **more: Other groups of tensors, which the caller updates in place.
        """
        return self._store.autosaving(lambda: self._save(position(), more), seconds=seconds)

    def restore(self) -> tuple[dict[str, Any], dict[str, Tensors]] | None:
        """Load the network and the optimizer, and return `position` and `more`, if any is saved."""
        if not (saved := self._store.load(self._name)):
            return None
        groups: dict[str, Tensors] = {}
        for key, tensor in to_tensors(saved.arrays).items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor
        self._network.load_state_dict(groups.pop("network"))
        state = {int(group): groups.pop(group) for group in list(groups) if group.isdigit()}
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
        return saved.settings, groups

    def _save(self, position: Mapping[str, Any], more: Mapping[str, Tensors]) -> None:
        groups = {"network": self._network.state_dict(), **more}
        groups |= self._optimizer.state_dict()["state"]
        tensors = {
            f"{group}/{name}": tensor
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        self._store.save(self._name, to_arrays(tensors), position)
