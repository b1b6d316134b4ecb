"""Replace a traced graph's markers: by integer arithmetic, or by floats to compare its speed."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto

from .convolutions import lower_convolution, share_roundings
from .graph import ROUND, WEIGHT, Graph, codes_of
from .products import layer_of, lower_lookup, lower_product
from .tracing import Traced
from .weights import store_as_floats


class Lowered(NamedTuple):
    """The integer model, with its counts of quantized linear layers: all, and those in integers."""

    model: onnx.ModelProto
    linear_layers: int
    integer_linear_layers: int


def to_integers(traced: Traced) -> Lowered:
    """Return the model to be served."""
    graph = Graph(traced.model, traced.layers, traced.roundings)
    read = {graph.layer(marker.output[0]) for marker in graph.find(WEIGHT)}
    linear = {layer for layer in read if layer and not (layer.kernel_axes or layer.is_table)}
    share_roundings(graph)
    for node in graph.find("Conv"):
        lower_convolution(graph, node)
    lowered = set()
    for node in graph.find("MatMul", "Gemm"):
        if layer := layer_of(graph, node):
            is_tied = layer in traced.tied
            lower_product(graph, node, layer, in_blocks=traced.generates, is_tied=is_tied)
            lowered.add(layer)
    for node in graph.find("Gather"):
        lower_lookup(graph, node)
    for marker in graph.find(ROUND):
        _lower_rounding(graph, marker)
    graph.prune()
    for marker in graph.find(WEIGHT):
        if layer := graph.layer(marker.output[0]):
            store_as_floats(graph, layer, marker.output[0])
            graph.replace(marker)
    return Lowered(graph.finish(), len(linear), len(linear & lowered))


def to_floats(traced: Traced) -> onnx.ModelProto:
    """Return the same graph with float weights and no rounding: what the original costs to run."""
    graph = Graph(traced.model, traced.layers, traced.roundings)
    for marker in graph.find(WEIGHT):
        if layer := graph.layer(marker.output[0]):
            divisor = layer.quantizer.divisor
            matrix = layer.rescaled(layer.matrix(), None if divisor is None else 1 / divisor)
            graph.constant(layer.as_weight(matrix).cpu().numpy(), np.float32, name=marker.output[0])
            graph.replace(marker)
    for marker in graph.find(ROUND):
        graph.add("Identity", marker.input[0], output=marker.output[0])
        graph.replace(marker)
    return graph.finish()


def _lower_rounding(graph: Graph, marker: NodeProto) -> None:
    (value,), (output,) = marker.input, marker.output
    divisor, step, zero_point, bits = graph.rounding(output)
    if divisor is not None:
        value = graph.add("Div", value, graph.constant(divisor, np.float32))
    if step is None:
        graph.add("Identity", value, output=output)
    else:
        grid = graph.constant(step, np.float32), graph.constant(zero_point, np.uint8)
        codes = graph.add(
            "QuantizeLinear", value, *grid, output=None if bits < 8 else codes_of(output)
        )
        if bits < 8:
            codes = graph.add(
                "Clip", codes, "", graph.constant(2**bits - 1, np.uint8), output=codes_of(output)
            )
        graph.add("DequantizeLinear", codes, *grid, output=output)
    graph.replace(marker)
