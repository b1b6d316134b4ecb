"""The start that every method shares: choose what to quantize, rectify it, and round to nearest."""

from collections.abc import Sequence

from torch import nn

from postprint.core.errors import InputError, warn
from postprint.core.progress import progress
from ..options import QuantizeOptions
from .quantizers import Grid, LayerQuantizer, fit_activations, fit_log2
from .rectification import observe, rescaling_is_exact, start_quantizer
from .tracing import attention
from .tracing.batches import Batch, count_covering
from .tracing.blocks import Trace
from .tracing.layers import (
    Layer,
    find_layers,
    is_inside,
    matching_modules,
    quantized_layers,
    tied_weights,
)

_OBSERVED_SAMPLES = 256
_EDGE_BITS = 8


def choose_layers(model: nn.Module, skip: Sequence[str]) -> list[Layer]:
    """Return the layers to quantize.

    Raises:
        InputError: There are none, or a pattern of `skip` matches none.
    """
    if quantized_layers(model):
        raise InputError("model: it is quantized already. Start from the float model.")
    layers = find_layers(model)
    if not layers:
        raise InputError(
            f"model: {type(model).__name__} has no Linear, Conv1d or Conv2d layer to quantize."
        )
    skipped = set()
    for pattern in skip:
        parents = matching_modules(model, [pattern], option="skip")
        weights = {id(layer.weight) for layer in layers if is_inside(layer.name, parents)}
        if not weights:
            raise InputError(f'skip: "{pattern}" holds no layer to quantize. Leave it out.')
        skipped |= weights
    chosen = [layer for layer in layers if id(layer.weight) not in skipped]
    if not chosen:
        raise InputError("skip: it leaves no layer to quantize. Use narrower patterns.")
    return chosen


def round_to_nearest(
    model: nn.Module, batches: Sequence[Batch], traced: Trace, options: QuantizeOptions
) -> None:
    """Give a float model its quantizers, and move its weights to their grids."""
    layers, sample = choose_layers(model, options.skip), batches[0][:2]
    operands = attention.expose_operands(model, sample) if options.act_bits else []
    skipped = matching_modules(model, options.skip, option="skip")
    operands = [name for name in operands if not is_inside(name, skipped)]
    observed = batches[: count_covering(batches, _OBSERVED_SAMPLES)]
    seen = observe(model, layers, operands, observed, probe=options.har, seed=options.seed)

    names = {layer.name for layer in find_layers(model)}
    called = [name for name in traced.calls if name in names]
    edges, tied = called[:1] + called[-1:], tied_weights(model)

    def start(layer: Layer, *, rectify: bool) -> LayerQuantizer:
        bits = options.weight_bits, options.act_bits
        if layer.name in edges:
            bits = _EDGE_BITS, options.act_bits and _EDGE_BITS
        is_free = rectify and id(layer.weight) not in tied
        sensitivity = seen.sensitivities.get(layer.name) if is_free else None
        return start_quantizer(layer, seen.sampled(layer.name), sensitivity, bits)

    quantizers = {}
    with progress("choosing grids", len(layers), unit="layer") as advance:
        for layer in layers:
            quantizers[layer.name] = start(layer, rectify=options.har)
            advance(1)
    divisors = {name: each.divisor for name, each in quantizers.items() if each.divisor is not None}
    if divisors and not rescaling_is_exact(model, divisors, sample):
        warn(
            "har_skipped",
            "Rescaling the layers' inputs would change this model, which uses some weight in a "
            "way of its own, so nothing was rectified. Skip that layer to rectify the others.",
        )
        quantizers = {layer.name: start(layer, rectify=False) for layer in layers}

    _attach(layers, quantizers)
    for name in operands:
        values = seen.sampled(name)
        if values is not None and options.act_bits:
            is_log2 = options.softmax_quantizer == "log2" and name.endswith(".probability")
            fit = fit_log2 if is_log2 else fit_activations
            model.set_submodule(name, fit(values, options.act_bits).eval())


def _attach(layers: Sequence[Layer], quantizers: dict[str, LayerQuantizer]) -> None:
    """Layers that share a weight share the finest of their grids, and it is rounded once."""
    grids: dict[int, Grid] = {}
    for layer in sorted(layers, key=lambda layer: -quantizers[layer.name].bits):
        own = quantizers[layer.name]
        if id(layer.weight) not in grids:
            grids[id(layer.weight)] = own.grid
            layer.set_matrix(own.grid.nearest(layer.rescaled(layer.matrix(), own.divisor)))
        layer.attach(LayerQuantizer(grids[id(layer.weight)], own.divisor, own.input))
