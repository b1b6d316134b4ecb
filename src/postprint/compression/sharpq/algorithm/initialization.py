"""The start that every method shares: choose what to quantize, rectify it, and round to nearest."""

from collections.abc import Sequence

import torch
from torch import nn

from postprint.core.errors import InputError, warn
from postprint.core.progress import progress
from ..options import QuantizeOptions
from .quantizers import Grid, LayerQuantizer, fit_activations, fit_grid, fit_log2
from .rectification import Observations, fit_quantizer, observe, rescaling_is_exact, start_quantizer
from .tracing import attention
from .tracing.batches import Batch, count_covering
from .tracing.blocks import Trace
from .tracing.layers import (
    Layer,
    find_layers,
    find_tables,
    is_inside,
    matching_modules,
    quantized_layers,
    tied_weights,
)

_OBSERVED_SAMPLES, _OBSERVED_BATCHES = 256, 32
_EDGE_BITS = 8
# Nothing is learned for a table, so it is spared the fewest bits. A short one, such as that of
# positions, weighs little and touches every token.
_LEAST_TABLE_BITS = 4
_SHORT_TABLE = 2048


def choose_layers(model: nn.Module, skip: Sequence[str]) -> tuple[list[Layer], list[Layer]]:
    """Return the layers to quantize, and the embeddings that share no layer's weight.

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
    skipped, tables = set(), find_tables(model)
    for pattern in skip:
        parents = matching_modules(model, [pattern], option="skip")
        weights = {id(each.weight) for each in layers + tables if is_inside(each.name, parents)}
        if not weights:
            raise InputError(f'skip: "{pattern}" holds no layer to quantize. Leave it out.')
        skipped |= weights
    chosen = [layer for layer in layers if id(layer.weight) not in skipped]
    if not chosen:
        raise InputError("skip: it leaves no layer to quantize. Use narrower patterns.")
    taken = skipped | {id(layer.weight) for layer in layers}
    return chosen, list({id(x.weight): x for x in tables if id(x.weight) not in taken}.values())


def observed_batches(batches: Sequence[Batch]) -> Sequence[Batch]:
    """Return the first batches, which are enough to choose ranges from."""
    return batches[: min(count_covering(batches, _OBSERVED_SAMPLES), _OBSERVED_BATCHES)]


def round_to_nearest(
    model: nn.Module, batches: Sequence[Batch], traced: Trace, options: QuantizeOptions
) -> None:
    """Give a float model its quantizers, and move its weights to their grids."""
    (layers, tables), sample = choose_layers(model, options.skip), batches[0][:2]
    operands = attention.expose_operands(model, sample) if options.act_bits else []
    skipped = matching_modules(model, options.skip, option="skip")
    operands = [name for name in operands if not is_inside(name, skipped)]
    seen = Observations()
    if options.act_bits or options.har:
        observed = observed_batches(batches)
        seen = observe(model, layers, operands, observed, probe=options.har, seed=options.seed)

    names = {layer.name for layer in find_layers(model)}
    called = [name for name in traced.calls if name in names]
    edges, tied = called[:1] + called[-1:], tied_weights(model)
    # At 8 bits a CNN's residual stream is served in integers, which a division would undo. Only
    # what comes straight from the stem can be divided, since the stem's own weights then do it.
    served = [x for x in layers if options.act_bits == 8 and x.kernel_axes]
    served = [layer for layer in served if layer.name in traced.streams]
    after_stem = _readers_of_stem(served, called, traced)
    fixed = tied | {id(layer.weight) for layer in served if layer not in after_stem}

    def start(layer: Layer, *, rectify: bool) -> LayerQuantizer:
        bits = options.weight_bits, options.act_bits
        group_size = options.group_size if layer.divides_into(options.group_size) else None
        if layer.name in edges:
            bits, group_size = (_EDGE_BITS, options.act_bits and _EDGE_BITS), None
        is_free = rectify and id(layer.weight) not in fixed
        sensitivity = seen.sensitivities.get(layer.name) if is_free else None
        return start_quantizer(layer, seen.sampled(layer.name), sensitivity, bits, group_size)

    quantizers = {}
    with progress("choosing grids", len(layers), unit="layer") as advance:
        for layer in layers:
            quantizers[layer.name] = start(layer, rectify=options.har)
            advance(1)
    if not any(id(layer.weight) in tied for layer in after_stem):
        quantizers |= _sharing_divisor(after_stem, quantizers, seen)
    divisors = {name: each.divisor for name, each in quantizers.items() if each.divisor is not None}
    if divisors and not rescaling_is_exact(model, divisors, sample):
        warn(
            "har_skipped",
            "Rescaling the layers' inputs would change this model, which uses some weight in a "
            "way of its own, so nothing was rectified. Skip that layer to rectify the others.",
        )
        quantizers = {layer.name: start(layer, rectify=False) for layer in layers}

    quantizers |= {table.name: _table_quantizer(table, options) for table in tables}
    _attach(layers + tables, quantizers)
    for name in operands:
        values = seen.sampled(name)
        if values is not None and options.act_bits:
            is_log2 = options.softmax_quantizer == "log2" and name.endswith(".probability")
            fit = fit_log2 if is_log2 else fit_activations
            model.set_submodule(name, fit(values, options.act_bits).eval())


def _readers_of_stem(layers: Sequence[Layer], called: Sequence[str], traced: Trace) -> list[Layer]:
    """Return the first unit's convolution and its shortcut's. With no shortcut there are none."""
    unit = traced.streams.get(called[1]) if len(called) > 1 else None
    readers = [layer for layer in layers if traced.streams[layer.name] == unit]
    return readers if len(readers) > 1 else []


def _sharing_divisor(
    layers: Sequence[Layer], quantizers: dict[str, LayerQuantizer], seen: Observations
) -> dict[str, LayerQuantizer]:
    """Give layers that read one tensor the geometric mean of their rectifications."""
    divisors = [x for layer in layers if (x := quantizers[layer.name].divisor) is not None]
    if not divisors:
        return {}
    shared = torch.stack(divisors).log().mean(0).exp()
    return {
        x.name: fit_quantizer(x, seen.sampled(x.name), shared.clone(), (quantizers[x.name].bits, 8))
        for x in layers
    }


def _table_quantizer(table: Layer, options: QuantizeOptions) -> LayerQuantizer:
    bits, group_size = max(options.weight_bits, _LEAST_TABLE_BITS), options.group_size
    if table.outputs <= _SHORT_TABLE:
        bits, group_size = _EDGE_BITS, None
    grid = fit_grid(table.matrix(), bits, group_size if table.divides_into(group_size) else None)
    return LayerQuantizer(grid, None, None)


def _attach(layers: Sequence[Layer], quantizers: dict[str, LayerQuantizer]) -> None:
    """Layers that share a weight share the finest of their grids, and it is rounded once."""
    grids: dict[int, Grid] = {}
    for layer in sorted(layers, key=lambda layer: -quantizers[layer.name].bits):
        own = quantizers[layer.name]
        if id(layer.weight) not in grids:
            grids[id(layer.weight)] = own.grid
            layer.set_matrix(own.grid.nearest(layer.rescaled(layer.matrix(), own.divisor)))
        layer.attach(LayerQuantizer(grids[id(layer.weight)], own.divisor, own.input))
