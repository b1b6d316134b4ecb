"""What a quantized model still needs before it is saved and served."""

import contextlib
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from .quantizers import shortened
from .tracing.batches import Batch, count_covering
from .tracing.layers import Layer, quantized_layers

RANGE_SAMPLES = 32


def narrowest_type(values: Tensor) -> torch.dtype:
    """Return a type of two bytes that holds these floats exactly, or else their own.

    A half-precision model computes here in float32, and this is how its type is known again.
    """
    for kind in (torch.bfloat16, torch.float16) if values.dtype == torch.float32 else ():
        if torch.equal(values.to(kind).float(), values):
            return kind
    return values.dtype


def round_to_storage(model: nn.Module, original: nn.Module) -> None:
    """Round what was learned to the type that it is saved in, so that saving changes nothing."""
    for layer in quantized_layers(model):
        if isinstance(bias := layer.module.bias, Tensor):
            twin = Layer(layer.name, original.get_submodule(layer.name))
            bias.detach().copy_(bias.to(narrowest_type(twin.weight)))
        grid = layer.quantizer.grid
        if layer.group_size and not torch.equal(shortened(grid.step), grid.step):
            codes = grid.encode(layer.matrix())
            grid.step.copy_(shortened(grid.step))
            layer.set_matrix(grid.decode(codes))


@torch.no_grad()
def record_output_ranges(model: nn.Module, batches: Sequence[Batch]) -> None:
    """Give each convolution that has a quantized input the range of its output."""
    layers = [x for x in quantized_layers(model) if x.kernel_axes and x.quantizer.input]

    def widen(layer: Layer, _: object, __: object, output: Tensor) -> None:
        others = [x for x in range(output.ndim) if x != output.ndim - 1 - layer.kernel_axes]
        low, high = output.amin(others), output.amax(others)
        if (before := layer.quantizer.output_range) is not None:
            low, high = low.minimum(before[0]), high.maximum(before[1])
        layer.quantizer.output_range = shortened(torch.stack([low, high]))

    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.module.register_forward_hook(partial(widen, layer)))
        for batch in batches[: count_covering(batches, RANGE_SAMPLES)] if layers else ():
            batch.run(model)
