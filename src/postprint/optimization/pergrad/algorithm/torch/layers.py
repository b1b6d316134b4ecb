"""Each kind of module's terms, from its input and the gradient at its output."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import math
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .terms import Formed, Lookup, Outer, Term

# It takes the module, its input, the gradient at its output and the number of examples. Both
# tensors have a first axis of examples, and then the shape that they have in a batch of one.
Layer = Callable[[Any, Tensor, Tensor, int], dict[str, Term]]


def own_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    """Return the trainable parameters that a module's own `forward` is taken to use."""
    # Attention reads the weights of its output layer without calling it.
    is_whole = isinstance(module, nn.MultiheadAttention)
    if not (is_whole or module._parameters):
        return {}
    handed_down = {each for child in module.children() for each in child.parameters()}
    named = module.named_parameters() if is_whole else module._parameters.items()
    names = {weight: name for name, weight in reversed(list(named)) if weight is not None}
    return {
        name: weight
        for weight, name in names.items()
        if weight.requires_grad and (is_whole or weight not in handed_down)
    }


def known_layer(module: nn.Module, parameters: Collection[str]) -> Layer | None:
    """Return the function that factors a module's gradients, unless its `forward` is its own."""
    if not {"weight", "bias"}.issuperset(parameters):
        return None
    forward = type(module).forward
    if (forward.__module__, forward.__qualname__) == (
        "transformers.pytorch_utils",
        "Conv1D.forward",
    ):
        return _transposed_linear
    return _LAYERS.get(forward)


def example_axes(module: Any, axes: int) -> range:
    """Return which of the axes of a known layer's output it does not work along."""
    if isinstance(module, nn.modules.conv._ConvNd):
        return range(axes - len(module.kernel_size) - 1)
    if isinstance(module, nn.GroupNorm):
        return range(1)
    return range(axes - len(getattr(module, "normalized_shape", [1])))


def is_sequence_layer(module: nn.Module) -> bool:
    """Return whether a module is torch's own attention or recurrent layer."""
    kinds = (nn.MultiheadAttention, nn.RNN, nn.GRU, nn.LSTM)
    return any(type(module).forward is kind.forward for kind in kinds)


def sequence_batch_axis(module: Any, output: int) -> int:
    """Return the batch's axis in such a layer's sequence, or after that in its other outputs."""
    if output == 0:
        return 0 if module.batch_first else 1
    return 1 if isinstance(module, nn.RNNBase) else 0


def sequence_first_size(module: nn.Module, inputs: Tensor | None) -> int | None:
    """Return the size of the batch, if a module is one of torch's that take it second."""
    if isinstance(module, nn.RNNBase | nn.MultiheadAttention) and not module.batch_first:
        return inputs.size(1) if inputs is not None and inputs.ndim == 3 else None
    return None


def is_linear_bag(module: Any) -> bool:
    """Return whether a module is an `EmbeddingBag` that sums or averages."""
    return type(module).forward is nn.EmbeddingBag.forward and module.mode != "max"


def bag(
    module: Any,
    signal: Tensor,
    owners: Tensor,
    examples: int,
    input: Tensor,  # from here on, the arguments of its `forward`
    offsets: Tensor | None = None,
    per_sample_weights: Tensor | None = None,
) -> dict[str, Term]:
    """Return the term of an `EmbeddingBag`, given each bag's signal and example."""
    ids, places = input.flatten().long(), torch.arange(input.numel(), device=input.device)
    if offsets is None or input.ndim == 2:
        bags = places // input.size(1)
    else:
        bags = torch.searchsorted(offsets.long(), places, right=True) - 1
    padding = -1 if module.padding_idx is None else module.padding_idx
    weights = ((ids != padding) & (bags < len(signal))).to(signal.dtype)
    bags = bags.clamp(max=len(signal) - 1)
    if module.mode == "mean":
        weights /= weights.new_zeros(len(signal)).index_add_(0, bags, weights).clamp(min=1)[bags]
    if per_sample_weights is not None:
        weights *= per_sample_weights.flatten()
    rows = signal[bags] * weights[:, None]
    return {"weight": Lookup(ids, rows, owners[bags], examples, module.num_embeddings)}


def _linear(module: Any, inputs: Tensor, signal: Tensor, examples: int) -> dict[str, Term]:
    left, right = (x.reshape(examples, 1, -1, x.shape[-1]) for x in (signal, inputs))
    return {"weight": Outer(left, right), "bias": Formed(left[:, 0])}


def _transposed_linear(
    module: Any, inputs: Tensor, signal: Tensor, examples: int
) -> dict[str, Term]:
    left, right = (x.reshape(examples, 1, -1, x.shape[-1]) for x in (inputs, signal))
    return {"weight": Outer(left, right), "bias": Formed(right[:, 0])}


def _convolution(module: Any, inputs: Tensor, signal: Tensor, examples: int) -> dict[str, Term]:
    inputs, signal = (x.flatten(0, -len(module.kernel_size) - 2) for x in (inputs, signal))
    mode = "constant" if module.padding_mode == "zeros" else module.padding_mode
    patches = functional.pad(inputs, module._reversed_padding_repeated_twice, mode)
    sizes = zip(module.kernel_size, module.stride, module.dilation, strict=True)
    for axis, (kernel, stride, dilation) in enumerate(sizes, start=2):
        patches = patches.unfold(axis, (kernel - 1) * dilation + 1, stride)[..., ::dilation]
    patches = patches.movedim(1, signal.ndim - 1)  # examples, positions, channels, kernel
    left = _channels_last(signal, examples)
    right = patches.reshape(*left.shape[:2], -1)
    grouped = (x.unflatten(2, (module.groups, -1)).transpose(1, 2) for x in (left, right))
    return {"weight": Outer(*grouped), "bias": Formed(left)}


def _embedding(module: Any, inputs: Tensor, signal: Tensor, examples: int) -> dict[str, Term]:
    ids, rows = inputs.flatten().long(), signal.reshape(-1, signal.shape[-1])
    if module.padding_idx is not None:
        rows = rows.masked_fill((ids == module.padding_idx)[..., None], 0)
    owners = torch.arange(examples, device=ids.device).repeat_interleave(len(ids) // examples)
    return {"weight": Lookup(ids, rows, owners, examples, module.num_embeddings)}


def _layer_norm(module: Any, inputs: Tensor, signal: Tensor, examples: int) -> dict[str, Term]:
    if isinstance(module, nn.RMSNorm):
        normalized = functional.rms_norm(inputs, module.normalized_shape, eps=module.eps)
    else:
        normalized = functional.layer_norm(inputs, module.normalized_shape, eps=module.eps)
    shape = (examples, -1, math.prod(module.normalized_shape))
    scale = (normalized * signal).reshape(shape)
    return {"weight": Formed(scale), "bias": Formed(signal.reshape(shape))}


def _group_norm(module: Any, inputs: Tensor, signal: Tensor, examples: int) -> dict[str, Term]:
    inputs, signal = inputs.flatten(0, 1), signal.flatten(0, 1)
    normalized = functional.group_norm(inputs, module.num_groups, eps=module.eps)
    scale = _channels_last(normalized * signal, examples)
    return {"weight": Formed(scale), "bias": Formed(_channels_last(signal, examples))}


def _channels_last(tensor: Tensor, examples: int) -> Tensor:
    return tensor.movedim(1, -1).reshape(examples, -1, tensor.shape[1])


_LAYERS: dict[Any, Layer] = {
    nn.Linear.forward: _linear,
    nn.Conv1d.forward: _convolution,
    nn.Conv2d.forward: _convolution,
    nn.Conv3d.forward: _convolution,
    nn.Embedding.forward: _embedding,
    nn.LayerNorm.forward: _layer_norm,
    nn.RMSNorm.forward: _layer_norm,
    nn.GroupNorm.forward: _group_norm,
}
