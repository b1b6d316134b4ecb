"""Cached activations, and running a model from the middle with them.

A model's `forward` cannot be cut. So it runs from the start, with each finished block replaced by
its cached output, and only the glue between them is computed again.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from postprint.core.errors import InputError
from .batches import Batch
from .blocks import Block, standing_in

MEMORY_BYTES = 2**30

Reader = Callable[[], Tensor]


class Cached:
    """Nested tensors in the cache. Their space is freed when this object is."""

    def __init__(self, tree: Any, store: Callable[[Tensor], Reader]) -> None:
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


class ActivationCache:
    """Keeps tensors in memory, and gives those past `MEMORY_BYTES` to `spill`, if there is one."""

    def __init__(self, spill: Callable[[Tensor], Reader] | None = None) -> None:
        self._spill, self._held = spill, 0

    def keep(self, tree: Any) -> Cached:
        """Copy the tensors of nested tuples, lists and dicts to the cache."""
        return Cached(tree, self._store)

    def _store(self, tensor: Tensor) -> Reader:
        if (
            self._spill
            and self._held + tensor.nbytes > MEMORY_BYTES
            and tensor.dtype == torch.float32
        ):
            return self._spill(tensor)
        copy = tensor.to("cpu", copy=True)
        self._held += copy.nbytes
        weakref.finalize(copy, self._release, copy.nbytes)
        return copy.clone

    def _release(self, size: int) -> None:
        self._held -= size


class _Leaf:
    def __init__(self, tensor: Tensor, store: Callable[[Tensor], Reader]) -> None:
        self.shape, self.dtype, self.device = tensor.shape, tensor.dtype, tensor.device
        self.read: Reader | None = store(tensor.detach())

    def take(self) -> Tensor:
        if self.read is None:
            return torch.full(self.shape, torch.nan, dtype=self.dtype, device=self.device)
        return self.read().to(self.device)


class Replay:
    """The outputs of the finished blocks of one model, for each calibration batch."""

    def __init__(self, model: nn.Module, batches: Sequence[Batch], cache: ActivationCache) -> None:
        self._model, self._batches, self._cache = model, batches, cache
        self._finished: list[tuple[Block, list[Cached]]] = []

    def inputs_of(self, block: Block) -> list[Cached]:
        """Return the `(args, kwargs)` of the next block, and free what no later one reads."""
        runs = [partial(self.run, self._model, index) for index in range(len(self._batches))]
        inputs = [self._cache.keep(intercept(self._model, block.name, run)) for run in runs]
        for earlier, outputs in self._finished:
            if earlier.last_reader <= len(self._finished):
                for output in outputs:
                    output.forget()
        return inputs

    def finish(self, block: Block, outputs: list[Cached]) -> None:
        """Record the next block's outputs."""
        self._finished.append((block, outputs))

    def run(self, model: nn.Module, index: int, given: dict[str, Any] | None = None) -> Any:
        """Return a model's output on a batch, with the `given` outputs for further blocks."""
        sources = {block.name: outputs[index].take for block, outputs in self._finished}
        sources |= {
            name: partial(lambda value: value, each) for name, each in (given or {}).items()
        }
        forwards = {name: partial(_ignoring_arguments, each) for name, each in sources.items()}
        with standing_in(model, forwards):
            return self._batches[index].run(model)


def intercept(model: nn.Module, name: str, run: Callable[[], object]) -> Any:
    """Return the `(args, kwargs)` with which `run` first calls a module, and stop it there."""

    def stop(_: nn.Module, args: Any, kwargs: Any) -> None:
        raise _Reached(args, kwargs)

    with model.get_submodule(name).register_forward_pre_hook(stop, prepend=True, with_kwargs=True):
        try:
            run()
        except _Reached as reached:
            return reached.args
    raise InputError(
        f'model: "{name}" runs for some inputs and not for others. Name the modules that '
        "always run in `blocks`."
    )


def call(module: nn.Module, inputs: Cached) -> Any:
    """Run a module on cached `(args, kwargs)`."""
    args, kwargs = inputs.take()
    return module(*args, **kwargs)


class _Reached(BaseException):
    """Not an `Exception`, which the model's own code might catch."""


def _ignoring_arguments(source: Callable[[], Any], /, *_: object, **__: object) -> Any:
    return source()
