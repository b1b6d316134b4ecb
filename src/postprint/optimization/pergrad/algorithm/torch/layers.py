"""Each kind of module's terms, from its input and the gradient at its output."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils import _pytree as pytree

from .terms import Formed, Lookup, Outer, Term, widen

# It takes the module, its input, the gradient at its output and the number of examples.
Layer = Callable[[Any, Tensor, Tensor, int], dict[str, Term]]


def own_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    """Return the trainable parameters that a module's own `forward` is taken to use."""
    # Attention reads the weights of its output layer without calling it.
    is_whole = isinstance(module, nn.MultiheadAttention)
    handed_down = {each for child in module.children() for each in child.parameters()}
    return {
        name: each
        for name, each in module.named_parameters(recurse=is_whole)
        if each.requires_grad and (is_whole or each not in handed_down)
    }


def known_layer(module: nn.Module) -> Layer | None:
    """Return the function that factors a module's gradients, unless its `forward` is its own."""
    if not own_parameters(module).keys() <= {"weight", "bias"}:
        return None
    forward = type(module).forward
    if (forward.__module__, forward.__qualname__) == (
        "transformers.pytorch_utils",
        "Conv1D.forward",
    ):
        return _transposed_linear
    return _LAYERS.get(forward)


def _linear(module: Any, inputs: Tensor, signal: Tensor, examples: int) -> dict[str, Term]:
    left, right = (x.reshape(examples, 1, -1, x.shape[-1]) for x in (signal, inputs))
    return {"weight": Outer(left, right), "bias": Formed(left[:, 0])}


def _transposed_linear(
    module: Any, inputs: Tensor, signal: Tensor, examples: int
) -> dict[str, Term]:
    left, right = (x.reshape(examples, 1, -1, x.shape[-1]) for x in (inputs, signal))
    return {"weight": Outer(left, right), "bias": Formed(right[:, 0])}


def _convolution(module: Any, inputs: Tensor, signal: Tensor, examples: int) -> dict[str, Term]:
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
    ids, rows = inputs.reshape(examples, -1).long(), signal.reshape(examples, -1, signal.shape[-1])
    if module.padding_idx is not None:
        rows = rows.masked_fill((ids == module.padding_idx)[..., None], 0)
    return {"weight": Lookup(ids, rows, module.num_embeddings)}


def _layer_norm(module: Any, inputs: Tensor, signal: Tensor, examples: int) -> dict[str, Term]:
    if isinstance(module, nn.RMSNorm):
        normalized = functional.rms_norm(inputs, module.normalized_shape, eps=module.eps)
    else:
        normalized = functional.layer_norm(inputs, module.normalized_shape, eps=module.eps)
    shape = (examples, -1, math.prod(module.normalized_shape))
    scale = (normalized * signal).reshape(shape)
    return {"weight": Formed(scale), "bias": Formed(signal.reshape(shape))}


def _group_norm(module: Any, inputs: Tensor, signal: Tensor, examples: int) -> dict[str, Term]:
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


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a module, kept until the gradient of its output arrives.

    Attributes:
        module: What was called.
        arguments: Its positional and named arguments, detached.
        examples: The size of the batch.
        rows: The leading size of its output: 1 if all examples share it, or a multiple of
            `examples` if positions were folded into that axis.
    """

    module: nn.Module
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    examples: int
    rows: int

    def terms(self, output: int, signal: Tensor) -> dict[str, Term]:
        """Return each parameter's term, given the gradient of the output at that index."""
        if layer := known_layer(self.module):
            inputs = pytree.tree_leaves(self.arguments)[0]
            inputs = inputs.to(signal.dtype) if inputs.is_floating_point() else inputs
            inputs = inputs.expand(len(signal), *inputs.shape[1:])
            return layer(self.module, inputs, signal, self.examples)
        gradients = self._differentiate(output, signal.unflatten(0, (self.examples, -1)))
        return {
            name: Formed(widen(each).reshape(self.examples, 1, -1), has_positions=False)
            for name, each in gradients.items()
        }

    @torch.enable_grad()
    def _differentiate(self, output: int, signals: Tensor) -> dict[str, Tensor]:
        """Run the module again on each example alone, and pull that example's signal back."""
        leaves, structure = pytree.tree_flatten(self.arguments)
        shared = self.arguments[1].get("attn_mask")  # it may happen to be as long as the batch
        if not isinstance(self.module, nn.MultiheadAttention) or getattr(shared, "ndim", 0) != 2:
            shared = None
        split = {
            place: leaf.unflatten(0, (self.examples, -1))
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, Tensor) and leaf.shape[:1] == (self.rows,) and self.rows > 1
            if leaf is not shared
        }
        weights = {name: each.detach() for name, each in own_parameters(self.module).items()}

        def pull_back(own: dict[int, Tensor], signal: Tensor) -> Any:
            chosen = [own.get(place, leaf) for place, leaf in enumerate(leaves)]

            def run(weights: dict[str, Tensor]) -> Any:
                copies = pytree.tree_map_only(Tensor, Tensor.clone, chosen)  # it may work in place
                positional, named = pytree.tree_unflatten(copies, structure)
                result = torch.func.functional_call(self.module, weights, positional, named)
                return widen(pytree.tree_leaves(result)[output])

            return torch.func.vjp(run, weights)[1](signal)[0]

        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "There is a performance drop")
                return dict(torch.func.vmap(pull_back)(split, signals))
        except RuntimeError as error:
            if "randomness" in str(error):
                raise
        # Recurrent layers, and code that branches on values, cannot be vectorized.
        singles = [
            pull_back({place: leaf[index] for place, leaf in split.items()}, signal)
            for index, signal in enumerate(signals)
        ]
        return {name: torch.stack([each[name] for each in singles]) for name in weights}
