"""A layer's codes, in the forms that ONNX Runtime's kernels take."""

from typing import NamedTuple, Self

import numpy as np
from onnx import TensorProto

from ...algorithm.tracing.layers import Layer
from .graph import Array, Graph


class Codes(NamedTuple):
    """A quantized matrix. `steps` and `zero_points` have a column for each group of a row."""

    codes: Array
    steps: Array
    zero_points: Array

    @classmethod
    def of(cls, layer: Layer) -> Self:
        """Read them from a layer."""
        grid = layer.quantizer.grid
        parts = grid.encode(layer.matrix()).byte(), grid.step, grid.zero_point.byte()
        return cls(*(each.cpu().numpy().reshape(layer.outputs, -1) for each in parts))

    def signed(self, scales: Array, least_steps: Array | float = 0) -> tuple[Array, Array]:
        """Return each row times its scale, as values of int8 and a positive step.

        This is exact, unless a row needs a coarser step to fit those or to reach `least_steps`.
        """
        values = (self.codes.astype(np.float32) - self.zero_points) * np.sign(scales)[:, None]
        exact, peaks = self.steps[:, 0] * np.abs(scales.astype(float)), np.abs(values).max(1)
        # One code beyond the range is clipped, which costs less than rounding its row again.
        steps = np.maximum(np.where(peaks > 128, exact * peaks / 127, exact), least_steps)
        steps = steps.clip(min=1e-20)
        return np.rint(values * (exact / steps)[:, None]).clip(-128, 127), steps


def store_signed(graph: Graph, values: Array, axis: int, factor: int = 1) -> str:
    """Return `factor * values` as int8, with outputs on `axis`. The file has 4 bits if they do."""
    lows = values.min(tuple(x for x in range(values.ndim) if x != axis), keepdims=True)
    if (values - lows).max() > 15:
        return graph.constant(factor * values, np.int8)
    wide = TensorProto.INT32
    shifts = graph.add("Cast", graph.constant(lows, np.int8), to=wide)
    shifted = graph.add("Add", graph.codes(values - lows, wide), shifts)
    scaled = graph.add("Mul", shifted, graph.constant(factor, np.int32))
    return graph.add("Cast", scaled, to=TensorProto.INT8)


def store_as_floats(graph: Graph, layer: Layer, output: str) -> None:
    """Store a weight that has no integer kernel. The runtime unpacks it once, on loading."""
    codes, steps, zero_points = Codes.of(layer)
    grouped = graph.codes(codes.reshape(steps.size, -1), TensorProto.FLOAT)
    centered = graph.add("Sub", grouped, graph.codes(zero_points.reshape(-1, 1), TensorProto.FLOAT))
    values = graph.add("Mul", centered, graph.floats(steps.reshape(-1, 1)))
    if layer.is_transposed:
        matrix = graph.add("Reshape", values, graph.constant(codes.shape, np.int64))
        graph.add("Transpose", matrix, output=output)
    else:
        graph.add("Reshape", values, graph.constant(layer.weight.shape, np.int64), output=output)
