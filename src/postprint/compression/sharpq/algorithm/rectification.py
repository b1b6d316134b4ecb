"""Hessian-aware rectification (HAR): move range between a layer's inputs and its weight columns.

Dividing input channel `j` by `r_j` and multiplying column `j` by `r_j` changes nothing in float,
but decides which of the two bears the rounding error. The Fisher matrix says which matters more.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from postprint.core.errors import InputError
from .quantizers import LayerQuantizer, fit_activations, fit_grid
from .tracing.batches import Batch, count_covering
from .tracing.layers import Layer, joined
from .tracing.outputs import is_same, probe_direction, read_prediction

_ROWS = 512
_OPERAND_VALUES = 2**16
_PROBED_SAMPLES, _PROBED_BATCHES = 64, 8
_JUDGED_OUTPUTS = 128
_HEADROOM = 1.5
# Learning removes much of the error of rounding a weight, and none of that of rounding an input.
_WEIGHT_ERROR_LEFT = 0.5
# Each candidate `r` is a product of powers of a channel's energy, squared peak and curvature.
_POWERS = torch.tensor(
    [
        [1 / 4, 0, -1 / 4],
        [1 / 4, 0, 0],
        [1 / 2, 0, 0],
        [0, 1 / 4, 0],
        [0, 3 / 8, 0],
        [0, 3 / 8, -1 / 8],
    ]
)
_DAMPINGS = torch.tensor([[0.01], [0.1], [0.01]])  # a peak rests on few values


@dataclass
class Observations:
    """What the float model showed on a few inputs, by module name.

    Attributes:
        inputs: Sampled patches of a layer, or values of an attention operand, batch by batch.
        sensitivities: For each output channel of a layer, the sum of squared probe gradients.
    """

    inputs: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    sensitivities: dict[str, Tensor] = field(default_factory=dict)

    def sampled(self, name: str) -> Tensor | None:
        """Return a module's sampled inputs, or `None` if it was never called."""
        if name not in self.inputs:
            return None
        values = torch.cat(self.inputs[name])
        if not values.isfinite().all():
            raise InputError(
                f'calibration: the input of "{name}" is not finite. Check how the data is scaled.'
            )
        return values if len(values) else None


def observe(
    model: nn.Module,
    layers: Sequence[Layer],
    operands: Sequence[str],
    batches: Sequence[Batch],
    *,
    probe: bool,
    seed: int,
) -> Observations:
    """Sample the inputs of layers and attention products, and with `probe` their sensitivities."""
    found, total = Observations(), sum(map(len, batches))
    # Apart, so that every method starts from the same sampled inputs.
    sampler, prober = torch.Generator().manual_seed(seed), torch.Generator().manual_seed(seed + 1)
    anchor = torch.zeros(())
    probed = min(count_covering(batches, _PROBED_SAMPLES), _PROBED_BATCHES) if probe else 0

    def add_gradient(layer: Layer, gradient: Tensor) -> None:
        squares = gradient.square().movedim(-1 - layer.kernel_axes, 0)
        summed = squares.reshape(len(squares), -1).sum(1).nan_to_num(0, 0)
        found.sensitivities[layer.name] = found.sensitivities.get(layer.name, 0) + summed

    def watch_layer(batch: Batch, layer: Layer, _: object, args: Any, output: Tensor) -> Tensor:
        if args:
            count = math.ceil(_ROWS * len(batch) / total)
            rows = layer.sample_rows(args[0].detach(), count, batch.mask, sampler)
            found.inputs[layer.name].append(rows)
        if anchor.requires_grad and (output := output + anchor).requires_grad:
            output.register_hook(partial(add_gradient, layer))  # type: ignore[no-untyped-call]
        return output

    def watch_operand(batch: Batch, name: str, _: object, args: Any) -> None:
        values, mask = args[0].detach().transpose(1, 2), batch.mask
        if mask is not None and values.shape[:2] == mask.shape:
            values = values[mask.to(values.device)]
        count = math.ceil(_OPERAND_VALUES * len(batch) / total)
        places = torch.randint(values.numel(), (count,), generator=sampler)
        found.inputs[name].append(values.flatten()[places.to(values.device)])

    for number, batch in enumerate(batches):
        anchor.requires_grad_(number < probed)
        with contextlib.ExitStack() as hooks:
            for layer in layers:
                watch = partial(watch_layer, batch, layer)
                hooks.enter_context(layer.module.register_forward_hook(watch))
            for name in operands:
                sample = partial(watch_operand, batch, name)
                hooks.enter_context(model.get_submodule(name).register_forward_pre_hook(sample))
            prediction = read_prediction(batch.run(model), batch.mask)
        if prediction.values.requires_grad:
            torch.autograd.grad(prediction.values, anchor, probe_direction(prediction, prober))
    return found


def start_quantizer(
    layer: Layer,
    rows: Tensor | None,
    sensitivity: Tensor | None,
    bits: tuple[int, int | None],
    group_size: int | None = None,
) -> LayerQuantizer:
    """Return the quantizer whose rounding will cost the least in the layer's outputs.

    The cost is `sum_o sensitivity_o Var(error_o)`, of the error that learning will leave: a bias
    takes away the mean, for one.

    Args:
        layer: In float.
        rows: Its sampled inputs. With none, only the weight is quantized.
        sensitivity: The weight of each output's squared error. With none, nothing is rectified.
        bits: Those of the weight, and of the input.
        group_size: The weights that share a step. With none, a row does.
    """
    if rows is None or sensitivity is None or not sensitivity.any() or not rows.any():
        return fit_quantizer(layer, rows, None, bits, group_size)
    # So few rows miss the peaks of some channels, which would then be clipped.
    if bits[1] == 8 and len(rows) < min(layer.input_channels, _ROWS):
        return fit_quantizer(layer, rows, None, bits, group_size)
    judged, weights = _judged_outputs(layer, sensitivity)
    matrix = layer.matrix()[judged]
    exact = _outputs(layer, rows, matrix)

    def loss(divisor: Tensor | None) -> float:
        inputs, rescaled = _divided(rows, divisor), layer.rescaled(matrix, divisor)
        inputs = inputs if bits[1] is None else fit_activations(inputs, bits[1])(inputs)
        rounded = fit_grid(rescaled, bits[0], group_size).nearest(rescaled)
        learned = rescaled.lerp(rounded, _WEIGHT_ERROR_LEFT)
        return float((_outputs(layer, inputs, learned) - exact).var(1, correction=0) @ weights)

    best = min(_divisors(layer, rows, sensitivity), key=loss)
    return fit_quantizer(layer, rows, best, bits, group_size)


def fit_quantizer(
    layer: Layer,
    rows: Tensor | None,
    divisor: Tensor | None,
    bits: tuple[int, int | None],
    group_size: int | None = None,
) -> LayerQuantizer:
    """Like `start_quantizer`, for a rectification that is already chosen."""
    (weight_bits, act_bits), quantizer = bits, None
    if rows is not None and act_bits is not None:
        quantizer = fit_activations(_divided(rows, divisor), act_bits)
        if act_bits == 8 and len(rows) < _ROWS:  # half a bit costs little, and a clipped peak much
            quantizer.step *= _HEADROOM
    grid = fit_grid(layer.rescaled(layer.matrix(), divisor), weight_bits, group_size)
    return LayerQuantizer(grid, divisor, quantizer)


def rescaling_is_exact(model: nn.Module, divisors: Mapping[str, Tensor], sample: Batch) -> bool:
    """Check that rectification changes nothing, as it would if a weight were also read directly."""
    expected, weights = sample.run(model), {}
    with contextlib.ExitStack() as hooks:
        for name, divisor in divisors.items():
            layer = Layer(name, model.get_submodule(name))
            rescaled = layer.rescaled(layer.matrix(), divisor)
            weights[joined(name, "weight")] = layer.as_weight(rescaled)
            divide = partial(lambda by, _, args: (args[0] / by, *args[1:]), divisor)
            hooks.enter_context(layer.module.register_forward_pre_hook(divide))
        moved = sample.prepared_for(model)
        found = torch.func.functional_call(model, weights, moved.args, moved.kwargs)
    return is_same(found, expected)


def _judged_outputs(layer: Layer, sensitivity: Tensor) -> tuple[Tensor, Tensor]:
    """Return outputs that stand for all, drawn in proportion to sensitivity, and their weights."""
    if layer.groups > 1 or layer.outputs <= _JUDGED_OUTPUTS:
        return torch.arange(layer.outputs, device=sensitivity.device), sensitivity
    totals = (sensitivity / sensitivity.max()).cumsum(0)
    marks = (torch.arange(_JUDGED_OUTPUTS).to(totals) + 0.5) * (totals[-1] / _JUDGED_OUTPUTS)
    outputs, counts = torch.unique(torch.searchsorted(totals, marks), return_counts=True)
    return outputs, counts.to(sensitivity)


def _divisors(layer: Layer, rows: Tensor, sensitivity: Tensor) -> Iterator[Tensor | None]:
    yield None
    if layer.input_channels == 1:
        return
    squares = (rows / rows.abs().max()).square_()
    # After a ReLU a channel is mostly zero, and its energy says little of the range that it needs.
    fourths = squares.square()
    peak = (fourths * squares).sum((0, 2)) / fourths.sum((0, 2)).clamp(min=1e-30)
    weighted = layer.matrix().square() * (sensitivity / sensitivity.max())[:, None]
    by_group = weighted.view(layer.groups, -1, weighted.shape[1]).sum(1)
    curvature = by_group.view(layer.input_channels, -1).sum(1)
    measures = torch.stack([squares.mean((0, 2)), peak, curvature])
    damped = measures + _DAMPINGS.to(rows) * measures.mean(1, keepdim=True)
    for exponents in _POWERS.to(rows) @ damped.clamp(min=1e-30).log():
        yield layer.per_channel((exponents - exponents.mean()).exp())


def _divided(rows: Tensor, divisor: Tensor | None) -> Tensor:
    return rows if divisor is None else rows / divisor.view(-1, 1)


def _outputs(layer: Layer, rows: Tensor, matrix: Tensor) -> Tensor:
    """Return `(output channels, rows)`."""
    grouped = matrix.view(layer.groups, -1, matrix.shape[1])
    return (grouped @ layer.by_group(rows).mT).flatten(0, 1)
