"""Running a model from the middle.

A model's `forward` cannot be cut. So it runs from the start, with each finished block replaced by
its cached output, and only the glue between them is computed again.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import nn

from postprint.compression.sharpq.algorithm.tracing.activation_cache import Kept, Shelf
from postprint.compression.sharpq.algorithm.tracing.batches import Batch
from postprint.compression.sharpq.algorithm.tracing.blocks import Block, standing_in
from postprint.core.errors import InputError


class Replay:
    """The outputs of the finished blocks of one model, for each calibration batch."""

    def __init__(self, model: nn.Module, batches: Sequence[Batch], shelf: Shelf) -> None:
        self._model, self._batches, self._shelf = model, batches, shelf
        self._finished: list[tuple[Block, list[Kept]]] = []

    def inputs_of(self, block: Block) -> list[Kept]:
        """Return the `(args, kwargs)` of the next block, and free what no later one reads."""
        runs = [partial(self.run, self._model, index) for index in range(len(self._batches))]
        inputs = [self._shelf.keep(intercept(self._model, block.name, run)) for run in runs]
        for earlier, outputs in self._finished:
            if earlier.last_reader <= len(self._finished):
                for output in outputs:
                    output.forget()
        return inputs

    def finish(self, block: Block, outputs: list[Kept]) -> None:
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
        f'model: "{name}" runs for some inputs and not for others. Give blocks= the modules '
        "that always run."
    )


def call(module: nn.Module, inputs: Kept) -> Any:
    """Run a module on cached `(args, kwargs)`."""
    args, kwargs = inputs.take()
    return module(*args, **kwargs)


class _Reached(BaseException):
    """Not an `Exception`, which the model's own code might catch."""


def _ignoring_arguments(source: Callable[[], Any], /, *_: object, **__: object) -> Any:
    return source()
