"""Convolutions that ONNX Runtime turns into QLinearConv.

It does that only where the input, the weight and the bias come from a DequantizeLinear, and the
output goes straight to a QuantizeLinear. So whatever scales a channel between a convolution and the
next rounding is folded into the weight's steps: a BatchNorm, and the next layer's rectification.

Below 8 bits one more rounding would flip codes further on. There, an output that the model does not
round is left exact, by the slower ConvInteger.
"""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from ...algorithm.tracing.layers import Layer
from .graph import ROUND, Array, Graph, Rounding, attribute, codes_of
from .weights import Codes, store_signed

_LARGEST_BIAS = 2**30  # in steps, with room left in 32 bits for the sum of products


def share_roundings(graph: Graph) -> None:
    """Round a residual stream once, for all that read it, so that its sums are in integers too.

    Below 8 bits, or if its readers divide it differently, the stream stays in float.
    """
    for value in dict.fromkeys(marker.input[0] for marker in graph.find(ROUND)):
        readers = [node for node in graph.readers(value) if node.op_type != "Shape"]
        markers = [node for node in readers if node.op_type == ROUND]
        roundings = [graph.rounding(marker.output[0]) for marker in markers]
        users = [node for marker in markers for node in graph.readers(marker.output[0])]
        divisors = [x.divisor for x in roundings] + [None for x in readers if x.op_type == "Add"]
        if (
            len(readers) > 1
            and readers[0].op_type == ROUND
            and all(node.op_type in (ROUND, "Add") for node in readers)
            and all(node.op_type == "Conv" for node in users)
            and all(x.step and x.bits == 8 for x in roundings)
            and all(np.array_equal(x, divisors[0]) for x in divisors)  # type: ignore[arg-type]
            and graph.producer(value, "Relu", "MaxPool", "Add")
        ):
            shared = graph.round(value, max(roundings, key=lambda each: each.step or 0))
            replaced = {value, *(marker.output[0] for marker in markers)}
            graph.replace(*markers)
            for node in readers + users:
                node.input[:] = [shared if name in replaced else name for name in node.input]


def lower_convolution(graph: Graph, node: NodeProto) -> None:
    """Put a convolution in integers, if its input is rounded."""
    layer, (_, input_step, _, input_bits) = (
        graph.layer(node.input[1]),
        graph.rounding(node.input[0]),
    )
    if layer is None or input_step is None:
        return
    bias = graph.array(node.input[2]) if len(node.input) > 2 else np.zeros(layer.outputs)
    if bias is None:
        return
    scale, shift, folded = _batch_norm(graph, node.output[0], layer.outputs)
    normalized = [node, *folded][-1].output[0]
    relu = graph.only_reader(normalized, "Relu")
    output = relu.output[0] if relu else normalized
    pool = graph.only_reader(output, "MaxPool")
    following = graph.only_reader(pool.output[0] if pool else output, ROUND)
    rounding = graph.rounding(following.output[0]) if following else Rounding()
    restoring = None
    if following and _can_take_over(rounding, layer.weight.ndim, is_positive=bool(relu)):
        if rounding.divisor is not None:
            scale, shift = scale / rounding.divisor.ravel(), shift / rounding.divisor.ravel()
        rounding = rounding._replace(divisor=None)
        if pool:  # which commutes with rounding, and so can be in integers too
            graph.round(following.input[0], rounding, output=following.output[0])
            graph.replace(following)
        else:
            output, folded = following.output[0], [*folded, following]
    elif layer.quantizer.output_range is not None:
        ends = layer.quantizer.output_range.cpu().numpy() * scale + shift
        if _stays_in_integers(graph, output):
            rounding = _spanning(0 if relu else ends.min(), ends.max())
        else:  # each channel is stretched over all the codes, so that a wide one spoils no other
            lows, sizes = restoring = _channel_grids(graph, ends, output, is_positive=bool(relu))
            scale, shift, rounding = scale / sizes, (shift - lows) / sizes, Rounding(step=1.0)
    else:
        _convolve_exactly(
            graph, node, layer, (input_step * scale, bias * scale + shift), normalized
        )
        graph.replace(node, *folded)
        return

    bias = bias * scale + shift
    values, steps = Codes.of(layer).signed(scale, np.abs(bias) / (input_step * _LARGEST_BIAS))
    # The bias is rounded to the product of the two steps, which few bits would make too coarse.
    spare = int(127 // np.abs(values).max().clip(1, 127)) if input_bits < 8 else 1
    factor = spare if (np.abs(bias) * spare < input_step * steps * _LARGEST_BIAS).all() else 1
    weight, steps = (
        store_signed(graph, values.reshape(layer.weight.shape), 0, factor),
        steps / factor,
    )
    whole_bias = graph.constant(np.rint(bias / (input_step * steps)), np.int32)
    inputs = [
        node.input[0],
        _dequantized(graph, weight, steps, np.int8),
        _dequantized(graph, whole_bias, input_step * steps, np.int32),
    ]
    # A rounding whose lowest value is zero does the work of the ReLU.
    exact = graph.add("Conv", *inputs, **_options(node))
    if restoring is None:
        graph.round(exact, rounding, output=output)
    else:
        _rescale(graph, graph.round(exact, rounding), layer, restoring[::-1], output)
    graph.replace(node, *folded, *([relu] if relu else []))


def _convolve_exactly(
    graph: Graph, node: NodeProto, layer: Layer, affine: tuple[Array, Array], output: str
) -> None:
    (scale, shift), zero_point = affine, graph.rounding(node.input[0]).zero_point
    values, steps = Codes.of(layer).signed(scale)
    weight = store_signed(graph, values.reshape(layer.weight.shape), 0)
    inputs = codes_of(node.input[0]), weight, graph.constant(zero_point, np.uint8)
    sums = graph.add(
        "Cast", graph.add("ConvInteger", *inputs, **_options(node)), to=TensorProto.FLOAT
    )
    _rescale(graph, sums, layer, (steps, shift), output)


def _rescale(
    graph: Graph, value: str, layer: Layer, affine: tuple[Array, Array], output: str
) -> None:
    shape = (-1, *[1] * layer.kernel_axes)
    scale, shift = (graph.constant(each.reshape(shape), np.float32) for each in affine)
    graph.add("Add", graph.add("Mul", value, scale), shift, output=output)


def _stays_in_integers(graph: Graph, value: str) -> bool:
    """Return whether a value goes only to sums, and to roundings that treat its channels alike."""
    readers = [node for node in graph.readers(value) if node.op_type != "Shape"]
    return bool(readers) and all(
        node.op_type in ("Add", ROUND) and graph.rounding(node.output[0]).divisor is None
        for node in readers
    )


def _channel_grids(
    graph: Graph, ends: Array, value: str, *, is_positive: bool
) -> tuple[Array, Array]:
    """Return each channel's lowest value and step, with room for what calibration did not show."""
    spans = np.ptp(ends, axis=0)
    margins = np.maximum(spans, np.median(spans)) / 2
    least, most = 0.0 if is_positive else -np.inf, np.inf
    if clip := graph.only_reader(value, "Clip"):  # ReLU6 hides whatever lies outside it
        limits = [graph.array(name) for name in clip.input[1:]]
        if len(limits) == 2 and limits[0] is not None and limits[1] is not None:
            least, most = max(least, float(limits[0])), float(limits[1])
    lows, highs = np.clip([ends.min(0) - margins, ends.max(0) + margins], least, most)
    return lows, np.maximum(highs - lows, 1e-6) / 255


def _options(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _batch_norm(graph: Graph, value: str, channels: int) -> tuple[Array, Array, list[NodeProto]]:
    """Return the scale and shift of a BatchNorm that alone reads a value, and that node."""
    node = graph.only_reader(value, "BatchNormalization")
    parts = [x for name in (node.input[1:] if node else ()) if (x := graph.array(name)) is not None]
    if node is None or len(parts) < 4:
        return np.ones(channels), np.zeros(channels), []
    gain, offset, mean, variance = (each.astype(float) for each in parts)
    scale = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    return scale, offset - mean * scale, [node]


def _can_take_over(rounding: Rounding, axes: int, *, is_positive: bool) -> bool:
    """Return whether the next layer's rounding can be that of the output."""
    by_channel = rounding.divisor is None or rounding.divisor.ndim == axes - 1
    return bool(rounding.step) and by_channel and not (is_positive and rounding.zero_point)


def _spanning(low: float, high: float) -> Rounding:
    step = max((max(high, 0) - min(low, 0)) / 255, 1e-12)
    return Rounding(step=step, zero_point=round(-min(low, 0) / step))


def _dequantized(graph: Graph, values: str, steps: Array, dtype: type) -> str:
    zeros = graph.constant(np.zeros(len(steps)), dtype, name=f"{dtype.__name__}_{len(steps)}")
    return graph.add("DequantizeLinear", values, graph.constant(steps, np.float32), zeros, axis=0)
