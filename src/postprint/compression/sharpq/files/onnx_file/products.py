"""Linear layers and embeddings, from their packed codes."""

import math
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from ...algorithm.tracing.layers import Layer
from ..weights_file import pack
from .graph import RUNTIME_DOMAIN, Graph, attribute, codes_of
from .weights import Codes, store_signed

_INTEGER_ARITHMETIC = 4  # MatMulNBits then rounds each block of its input to 8 bits as it runs


class _Blocks(NamedTuple):
    """A matrix as MatMulNBits takes it: `(rows, per_row, bytes)`. A tied embedding shares it."""

    name: str
    bits: int
    size: int
    per_row: int


def layer_of(graph: Graph, node: NodeProto) -> Layer | None:
    """Return the linear layer whose own product a MatMul or Gemm is, if there is one."""
    transpose = graph.producer(node.input[1], "Transpose")
    layer = graph.layer(transpose.input[0] if transpose else node.input[1])
    is_flipped = transpose is not None and attribute(transpose, "perm", [1, 0]) == [1, 0]
    is_scaled = attribute(node, "alpha", 1) != 1 or attribute(node, "beta", 1) != 1
    if layer is None or layer.kernel_axes or is_scaled or attribute(node, "transA"):
        return None
    has_outputs_first = is_flipped != bool(attribute(node, "transB"))
    return layer if has_outputs_first != layer.is_transposed else None


def lower_product(
    graph: Graph, node: NodeProto, layer: Layer, *, in_blocks: bool, is_tied: bool
) -> None:
    """Put a linear layer in integers.

    Args:
        graph: Changed in place.
        node: The layer's MatMul or Gemm.
        layer: From `layer_of`.
        in_blocks: Use MatMulNBits even for whole rows of over 4 bits. It is the more exact, and
            as fast for one token at a time, but three times slower for many.
        is_tied: An embedding may read the weight, as blocks, and the file should hold it once.
    """
    inputs, rounding, bias = node.input[0], graph.rounding(node.input[0]), node.input[2:]
    if rounding.step and not (layer.group_size or is_tied):
        values, steps = Codes.of(layer).signed(np.ones(layer.outputs))
        operands = codes_of(inputs), store_signed(graph, values.T, 1)
        sums = graph.add("MatMulInteger", *operands, graph.constant(rounding.zero_point, np.uint8))
        scales = graph.constant(rounding.step * steps, np.float32)
        output = graph.add("Mul", graph.add("Cast", sums, to=TensorProto.FLOAT), scales)
    elif in_blocks or is_tied or layer.group_size or layer.quantizer.bits <= 4:
        output = _multiply_blocks(graph, inputs, layer)
    else:
        output = _multiply_rows(graph, inputs, layer)
    graph.add("Add" if bias else "Identity", output, *bias, output=node.output[0])
    graph.replace(node)


def lower_lookup(graph: Graph, node: NodeProto) -> None:
    """Have a Gather from a quantized table unpack only the rows that it reads."""
    layer = graph.layer(node.input[0])
    if layer is None or layer.kernel_axes or layer.is_transposed or attribute(node, "axis"):
        return
    codes, floats = Codes.of(layer), TensorProto.FLOAT
    blocks, (_, width) = _store_blocks(graph, layer, codes), codes.codes.shape

    def integers(*values: int) -> str:
        return graph.constant(values, np.int64)

    rows = graph.add("Reshape", node.input[1], integers(-1))
    found = graph.add("Gather", blocks.name, rows)
    if blocks.bits == 4:
        found = graph.add("Unsqueeze", found, integers(-1))
        low = graph.add("BitwiseAnd", found, graph.constant(15, np.uint8))
        high = graph.add("BitShift", found, graph.constant(4, np.uint8), direction="RIGHT")
        found = graph.add("Concat", low, high, axis=-1)
    found = graph.add(
        "Reshape", graph.add("Cast", found, to=floats), integers(0, codes.steps.shape[1], -1)
    )
    zero_points = graph.add("Gather", graph.codes(codes.zero_points[..., None], floats), rows)
    steps = graph.add("Gather", graph.floats(codes.steps[..., None]), rows)
    found = graph.add("Mul", graph.add("Sub", found, zero_points), steps)
    if blocks.per_row * blocks.size > width:
        found = graph.add("Slice", found, integers(0), integers(width), integers(2))
    shape = graph.add("Concat", graph.add("Shape", node.input[1]), integers(width), axis=0)
    graph.add("Reshape", found, shape, output=node.output[0])
    graph.replace(node)


def _multiply_rows(graph: Graph, inputs: str, layer: Layer) -> str:
    """Round each token to 8 bits on a scale of its own: one for all would be set by outliers."""
    values, steps = Codes.of(layer).signed(np.ones(layer.outputs))
    last = graph.constant([-1], np.int64, name="last_axis")
    least = graph.constant(1e-20, np.float32, name="least_peak")
    grid = (
        graph.constant(1 / 127, np.float32, name="token_step"),
        graph.constant(128, np.uint8, name="token_zero_point"),
    )
    peaks = graph.add("Max", graph.add("ReduceMax", graph.add("Abs", inputs), last), least)
    codes = graph.add("QuantizeLinear", graph.add("Div", inputs, peaks), *grid)
    operands = codes, store_signed(graph, values.T, 1), grid[0], graph.constant(steps, np.float32)
    product = graph.add("MatMulIntegerToFloat", *operands, grid[1], domain=RUNTIME_DOMAIN)
    return graph.add("Mul", product, peaks)


def _multiply_blocks(graph: Graph, inputs: str, layer: Layer) -> str:
    codes = Codes.of(layer)
    blocks, (rows, columns) = _store_blocks(graph, layer, codes), codes.codes.shape
    steps, zero_points = graph.floats(codes.steps), codes.zero_points
    if not layer.group_size:  # the file holds a row's step once
        steps = graph.add("Expand", steps, graph.constant([rows, blocks.per_row], np.int64))
        zero_points = zero_points.repeat(8 // blocks.bits, 1)
    if blocks.bits == 4:
        even = np.pad(zero_points, [(0, 0), (0, zero_points.shape[1] % 2)])
        zero_points = pack(even.ravel(), 4).reshape(rows, -1)
    shape = graph.constant([rows, math.ceil(blocks.per_row * blocks.bits / 8)], np.int64)
    is_centered = (codes.zero_points == 2 ** (blocks.bits - 1)).all()  # the faster default
    offsets = (
        [] if is_centered else [graph.add("Expand", graph.constant(zero_points, np.uint8), shape)]
    )
    return graph.add(
        "MatMulNBits",
        *(inputs, blocks.name, steps, *offsets),
        domain=RUNTIME_DOMAIN,
        K=columns,
        N=rows,
        bits=blocks.bits,
        block_size=blocks.size,
        accuracy_level=_INTEGER_ARITHMETIC,
    )


def _store_blocks(graph: Graph, layer: Layer, codes: Codes) -> _Blocks:
    rows, columns = codes.codes.shape
    size = layer.group_size or next((x for x in (128, 64, 32) if columns % x == 0), 16)
    bits, padded = (
        4 if layer.quantizer.bits <= 4 else 8,
        np.pad(codes.codes, [(0, 0), (0, -columns % size)]),
    )
    count = padded.shape[1] // size
    packed = (pack(padded.ravel(), 4) if bits == 4 else padded).reshape(rows, count, -1)
    return _Blocks(graph.constant(packed, np.uint8, name=f"{layer.name}.blocks"), bits, size, count)
