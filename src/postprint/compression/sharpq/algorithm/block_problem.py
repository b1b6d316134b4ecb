"""One module's reconstruction problem: its cached inputs, and the outputs that it should give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from postprint.compression.sharpq.algorithm.tracing.activation_cache import Kept, Shelf
from postprint.compression.sharpq.algorithm.tracing.batches import Batch
from postprint.compression.sharpq.algorithm.tracing.outputs import (
    Prediction,
    first_float,
    read_prediction,
)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What is cached for one module. Each list has an entry for each calibration batch.

    Attributes:
        module: The quantized module.
        original: The same module in float.
        inputs: Its `(args, kwargs)` from the quantized blocks before it.
        float_inputs: Those in the float model.
        targets: Its outputs in the float model.
        channel_axis: Where an output has its channels.
        remainder: Gives the model's output on a batch, in float from this module's output on.
        frozen: The `id` of each weight that other modules share, and so must not change.
    """

    module: nn.Module
    original: nn.Module
    batches: Sequence[Batch]
    inputs: Sequence[Kept]
    float_inputs: Sequence[Kept]
    targets: Sequence[Kept]
    channel_axis: int
    remainder: Callable[[int, Any], Any]
    frozen: set[int]
    shelf: Shelf

    def as_positions(self, values: Tensor) -> Tensor:
        """Arrange an output as `(samples, positions, channels)`."""
        moved = (values if values.ndim > 1 else values[:, None]).movedim(self.channel_axis, -1)
        return moved.reshape(len(moved), -1, moved.shape[-1])

    def target(self, index: int) -> Tensor:
        """Return the float output on a batch, by position."""
        return self.as_positions(main_value(self.targets[index].take()))

    def has_one_shape(self) -> bool:
        """Return whether all samples have the same positions."""
        return len({self.target(index).shape[1:] for index in range(len(self.batches))}) == 1

    def error(self, index: int, output: Any) -> Tensor:
        """Return the output less its target, by position, and zero at padding."""
        error = self.as_positions(main_value(output)) - self.target(index)
        mask = self.batches[index].mask
        is_padded = mask is not None and mask.shape == error.shape[:2]
        return error * mask[..., None].to(error) if mask is not None and is_padded else error

    def predict(self, index: int, output: Any) -> Prediction:
        """Pass an output through the rest of the float model."""
        return read_prediction(self.remainder(index, output), self.batches[index].mask)

    def gradient(self, index: int, output: Any, direct: Callable[[Prediction], Tensor]) -> Tensor:
        """Back-propagate `direct(prediction)` to this module's output, by position."""
        main = main_value(output)
        leaf = main.detach().requires_grad_()
        # A copy, since the model may go on to change it in place.
        output = pytree.tree_map(lambda each: leaf.clone() if each is main else each, output)
        prediction = self.predict(index, output)
        if not prediction.values.requires_grad:  # the prediction does not depend on this module
            return self.as_positions(torch.zeros_like(main))
        (gradient,) = torch.autograd.grad(prediction.values, leaf, direct(prediction))
        return self.as_positions(gradient.nan_to_num(0, 0, 0))


def main_value(output: Any) -> Tensor:
    """Return the tensor that a block is judged by."""
    value = first_float(output)
    assert value is not None  # or the module would not have become a block
    return value
