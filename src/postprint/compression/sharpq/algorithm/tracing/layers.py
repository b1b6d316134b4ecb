"""Linear layers, convolutions and embedding tables, each as a matrix: a row for each output."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, cast

import torch
from torch import Tensor, nn

from postprint.core.errors import InputError, suggest_name
from ..quantizers import LayerQuantizer

Convolution = nn.Conv1d | nn.Conv2d


@dataclass(frozen=True)
class Layer:
    """A module whose weight can be quantized, with its name in the model."""

    name: str
    module: nn.Module

    @property
    def weight(self) -> Tensor:
        """The weight in the module's own shape."""
        return cast(Tensor, self.module.weight)

    @property
    def quantizer(self) -> LayerQuantizer:
        """What `attach` added."""
        return cast(LayerQuantizer, self.module.quantizer)

    @property
    def is_transposed(self) -> bool:
        """Whether the weight has its outputs last."""
        return _is_transposed(self.module)

    @property
    def is_table(self) -> bool:
        """Whether it is an embedding."""
        return isinstance(self.module, nn.Embedding)

    @property
    def groups(self) -> int:
        """The number of separate matrices that a grouped convolution has."""
        return self.module.groups if isinstance(self.module, Convolution) else 1

    @property
    def kernel_axes(self) -> int:
        """The axes of an input or output that come after its channels."""
        return self.weight.ndim - 2

    @property
    def input_channels(self) -> int:
        """The channels of the input, in all groups."""
        return self.weight.shape[0 if self.is_transposed else 1] * self.groups

    @property
    def outputs(self) -> int:
        """The rows of the matrix."""
        return self.weight.shape[1 if self.is_transposed else 0]

    @property
    def group_size(self) -> int | None:
        """The weights that share a step, or `None` if a whole row does."""
        steps = len(self.quantizer.step)
        return None if steps == self.outputs else self.weight.numel() // steps

    def divides_into(self, group_size: int | None) -> bool:
        """Return whether its rows can be cut into several such groups. A kernel's never are."""
        if not group_size or self.kernel_axes:
            return False
        return self.input_channels > group_size and self.input_channels % group_size == 0

    def matrix(self) -> Tensor:
        """Return the weight as `(outputs, inputs of a group * kernel size)`."""
        weight = self.weight.detach()
        return weight.T.contiguous() if self.is_transposed else weight.flatten(1)

    def as_weight(self, matrix: Tensor) -> Tensor:
        """Undo `matrix`."""
        return matrix.T if self.is_transposed else matrix.reshape(self.weight.shape)

    def set_matrix(self, matrix: Tensor) -> None:
        """Overwrite the weight."""
        self.weight.detach().copy_(self.as_weight(matrix))

    def per_channel(self, values: Tensor) -> Tensor:
        """Shape one value for each input channel so that it lines up with an input."""
        return values.view(-1, *[1] * self.kernel_axes)

    def rescaled(self, matrix: Tensor, divisor: Tensor | None) -> Tensor:
        """Return the matrix that gives the same outputs once inputs are divided by `divisor`."""
        if divisor is None:
            return matrix
        factors = divisor.view(self.groups, 1, -1, 1)
        grouped = matrix.reshape(self.groups, len(matrix) // self.groups, factors.shape[2], -1)
        return (grouped * factors).view(matrix.shape)

    def patches(self, inputs: Tensor) -> Tensor:
        """Return a view of what each output position reads: `(*positions, channels, *kernel)`."""
        module = self.module
        if not isinstance(module, Convolution):
            return inputs
        mode = "constant" if module.padding_mode == "zeros" else module.padding_mode
        windows = nn.functional.pad(inputs, module._reversed_padding_repeated_twice, mode)
        first = inputs.ndim - self.kernel_axes
        shape = zip(module.kernel_size, module.stride, module.dilation, strict=True)
        for axis, (size, stride, dilation) in enumerate(shape, start=first):
            windows = windows.unfold(axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
        return windows.movedim(first - 1, inputs.ndim - 1)

    def sample_rows(
        self, inputs: Tensor, count: int, mask: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        """Return up to `count` patches that are not padding, as `(rows, channels, kernel size)`."""
        patches = self.patches(inputs)[None]
        positions = patches.shape[: -1 - self.kernel_axes]
        is_masked = mask is not None and mask.shape == positions[1:]
        usable = mask[None].cpu() if mask is not None and is_masked else torch.ones(positions)
        places = usable.nonzero()
        if len(places) > count:
            places = places[torch.randperm(len(places), generator=generator)[:count]]
        rows = patches[places.to(patches.device).unbind(1)]
        return rows.reshape(len(rows), self.input_channels, self.weight[0, 0].numel())

    def by_group(self, rows: Tensor) -> Tensor:
        """Arrange sampled rows as `(groups, rows, columns of the matrix)`."""
        return rows.reshape(len(rows), self.groups, -1).transpose(0, 1)

    def attach(self, quantizer: LayerQuantizer) -> None:
        """Give the module its quantizer, through which its inputs then pass."""
        self.module.quantizer = quantizer.to(self.weight.device).eval()
        if quantizer.divisor is not None or quantizer.input is not None:
            self.module.register_forward_pre_hook(_prepare_input)

    def ensure_bias(self) -> None:
        """Give the module a bias of zeros, if it has none."""
        if self.module.bias is None:
            zeros = self.weight.new_zeros(self.outputs)
            self.module.bias = nn.Parameter(zeros, requires_grad=False)


def check_model(model: object, *, place: str = "model") -> None:
    """Refuse what is not a module, such as the `Result` that holds one."""
    if not isinstance(model, nn.Module):
        holds_one = isinstance(getattr(model, "model", None), nn.Module)
        remedy = "Give its .model." if holds_one else "Build or load the model first."
        raise InputError(
            f"{place}: expected a torch.nn.Module, found a {type(model).__name__}. {remedy}"
        )


def working_copy(model: nn.Module, device: torch.device) -> nn.Module:
    """Return a frozen float32 copy in evaluation mode."""
    copied = copy.deepcopy(model).to(device, torch.float32).eval().requires_grad_(False)
    for module in copied.modules():
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False  # nested tensors cannot be rounded
    return copied


def find_layers(model: nn.Module) -> list[Layer]:
    """Return the layers that could be quantized: those that hold their weight as it is used."""
    return [
        Layer(name, module)
        for name, module in model.named_modules()
        if (isinstance(module, nn.Linear | Convolution) or _is_transposed(module))
        and "weight" in dict(module.named_parameters(recurse=False))
    ]


def find_tables(model: nn.Module) -> list[Layer]:
    """Return the embeddings that could be quantized. One with `max_norm` rewrites its rows."""
    return [
        Layer(name, module)
        for name, module in model.named_modules()
        if isinstance(module, nn.Embedding) and module.max_norm is None
        if "weight" in dict(module.named_parameters(recurse=False))
    ]


def quantized_layers(model: nn.Module) -> list[Layer]:
    """Return the layers that have a quantizer."""
    return [layer for layer in find_layers(model) if _has_quantizer(layer)]


def quantized_weights(model: nn.Module) -> list[Layer]:
    """Return the layers, and then the embeddings, that have a quantizer."""
    return [each for each in find_layers(model) + find_tables(model) if _has_quantizer(each)]


def tied_weights(model: nn.Module) -> set[int]:
    """Return the `id` of each parameter that several modules hold."""
    held = Counter(id(each) for module in model.modules() for each in module.parameters(False))
    return {key for key, count in held.items() if count > 1}


def matching_modules(model: nn.Module, patterns: Sequence[str], *, option: str) -> list[str]:
    """Return the names of the modules that match a glob. Each glob must match some."""
    names = [name for name, _ in model.named_modules() if name]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(
                f'{option}: "{pattern}" matches no module. {suggest_name(pattern, names)}'
            )
    return [name for name in names if any(fnmatchcase(name, each) for each in patterns)]


def is_inside(name: str, parents: Iterable[str]) -> bool:
    """Return whether a module is one of `parents`, or lies in one.

    Examples:
        >>> is_inside("layers.1.fc", ["layers.1"]), is_inside("layers.10", ["layers.1"])
        (True, False)
    """
    return any(not parent or f"{name}.".startswith(f"{parent}.") for parent in parents)


def joined(parent: str, name: str) -> str:
    """Return the full name of a child. The model itself has an empty name."""
    return f"{parent}.{name}" if parent else name


def _has_quantizer(layer: Layer) -> bool:
    return isinstance(getattr(layer.module, "quantizer", None), LayerQuantizer)


def _is_transposed(module: nn.Module) -> bool:
    """GPT-2's `Conv1D` is a linear layer that keeps its weight as `(inputs, outputs)`."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def _prepare_input(module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return Layer("", module).quantizer(arguments[0]), *arguments[1:]
