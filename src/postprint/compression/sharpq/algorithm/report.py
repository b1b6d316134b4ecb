"""What a run tells of the model that it made."""

from typing import TypedDict

from torch import nn

from .quantizers import ActivationQuantizer
from .tracing.attention import is_attention
from .tracing.layers import find_layers, find_tables, joined, quantized_weights


class LayerReport(TypedDict):
    """A quantized layer or embedding. `act_bits` is `None` if no input of it is rounded."""

    name: str
    weights: int
    weight_bits: int
    act_bits: int | None
    group_size: int | None
    rectified: bool


class FloatReport(TypedDict):
    """A layer, a parameter or an attention that was not quantized."""

    name: str
    weights: int
    reason: str


class BlockReport(TypedDict):
    """The norm of a block's error over that of its float output, on one calibration batch."""

    name: str
    layers: int
    error_before: float
    error_after: float
    seconds: float


class Scores(TypedDict):
    """What `evaluate` returns. A figure that cannot be had is `None`."""

    samples: int
    agreement: float | None
    agreement_interval: list[float] | None
    kl: float | None
    cosine: float | None
    relative_error: float | None
    spread_error: float | None
    accuracy: float | None
    accuracy_float: float | None
    verdict: str | None


class Report(Scores):
    """A dict of what was quantized and what it cost.

    Attributes:
        method: As given or chosen.
        weight_bits: As given or chosen.
        act_bits: As given or chosen.
        group_size: As given or chosen; `None` for a step for each output channel.
        layers: Each quantized layer or embedding: `name`, `weights`, `weight_bits`, `act_bits`,
            `group_size`, `rectified`.
        left_in_float: Each other matrix, table or attention: `name`, `weights`, `reason`.
        blocks: Each block: `name`, `layers`, `error_before`, `error_after`, `seconds`.
        bytes_original: The size of the original's weight files, or with none, of its tensors.
        bytes_packed: The size of `model.safetensors`.
        ratio: The first over the second.
        calibration_samples: The samples that were learned from.
        evaluated_on: `evaluation`, `held_out` or `calibration`, which is also said of evaluation
            data that repeats it. The keys of `evaluate` hold the scores there.
        seconds: The time that the run took, since it was last resumed.
        seconds_estimated: The time that was announced for a whole run.
    """

    method: str
    weight_bits: int
    act_bits: int | None
    group_size: int | None
    layers: list[LayerReport]
    left_in_float: list[FloatReport]
    blocks: list[BlockReport]
    bytes_original: int
    bytes_packed: int
    ratio: float
    calibration_samples: int
    evaluated_on: str
    seconds: float
    seconds_estimated: float | None


def list_layers(model: nn.Module) -> list[LayerReport]:
    """Describe each quantized layer."""
    return [
        LayerReport(
            name=layer.name,
            weights=layer.weight.numel(),
            weight_bits=layer.quantizer.bits,
            act_bits=layer.quantizer.input.bits if layer.quantizer.input else None,
            group_size=layer.group_size,
            rectified=layer.quantizer.divisor is not None,
        )
        for layer in quantized_weights(model)
    ]


def list_floats(model: nn.Module, *, with_attention: bool) -> list[FloatReport]:
    """Describe each parameter of two or more axes that is not quantized, and each attention."""
    seen = {id(layer.weight) for layer in quantized_weights(model)}
    skipped = {layer.name for layer in find_layers(model) + find_tables(model)}
    found = []
    for parent, module in model.named_modules():
        for key, parameter in module.named_parameters(recurse=False):
            if parameter.ndim > 1 and id(parameter) not in seen:
                seen.add(id(parameter))
                name = parent if key == "weight" else joined(parent, key)
                reason = "skipped" if name in skipped else f"held by {type(module).__name__}"
                found.append(FloatReport(name=name, weights=parameter.numel(), reason=reason))
        if with_attention and is_attention(module):
            operands = getattr(module, "operands", nn.ModuleDict()).children()
            if not any(isinstance(each, ActivationQuantizer) for each in operands):
                found.append(FloatReport(name=parent, weights=0, reason="attention products"))
    return found
