"""An ONNX graph with markers in it, and the few edits that replacing them takes."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import NodeProto, helper, numpy_helper

from ...algorithm.tracing.layers import Layer

DOMAIN, WEIGHT, ROUND = "sharpq", "Weight", "Round"
RUNTIME_DOMAIN = "com.microsoft"

Array = NDArray[Any]


class Rounding(NamedTuple):
    """What is done to an activation. With no `step` it is only divided."""

    divisor: Array | None = None
    step: float | None = None
    zero_point: int = 0
    bits: int = 8


class Graph:
    """A copy of a traced model. A marker's `index` is its place in `layers` or `roundings`."""

    def __init__(
        self, model: onnx.ModelProto, layers: Sequence[Layer], roundings: Sequence[Rounding]
    ) -> None:
        self._model, self._layers, self._roundings = copy.deepcopy(model), layers, list(roundings)
        self.nodes = list(self._model.graph.node)
        self._constants = {each.name: each for each in self._model.graph.initializer}
        self._outputs = {each.name for each in self._model.graph.output}
        self._pending: list[NodeProto] = []
        self._numbers = itertools.count()

    def find(self, *kinds: str) -> list[NodeProto]:
        """Return the nodes of these kinds, in order."""
        return [node for node in self.nodes if node.op_type in kinds]

    def producer(self, value: str, *kinds: str) -> NodeProto | None:
        """Return the node that makes a value, if it is of one of these kinds."""
        return next((node for node in self.find(*kinds) if value in node.output), None)

    def readers(self, value: str) -> list[NodeProto]:
        """Return the nodes that read a value."""
        return [node for node in self.nodes if value in node.input]

    def only_reader(self, value: str, *kinds: str) -> NodeProto | None:
        """Return the node of one of these kinds that alone sees a value, if there is one."""
        readers = self.readers(value)
        is_alone = len(readers) == 1 and value not in self._outputs
        return readers[0] if is_alone and readers[0].op_type in kinds else None

    def layer(self, value: str) -> Layer | None:
        """Return the layer whose quantized weight a value is, if it is one."""
        marker = self.producer(value, WEIGHT)
        return None if marker is None else self._layers[attribute(marker, "index")]

    def rounding(self, value: str) -> Rounding:
        """Return the rounding that a value has just been through, which may be none at all."""
        marker = self.producer(value, ROUND)
        return Rounding() if marker is None else self._roundings[attribute(marker, "index")]

    def round(self, value: str, rounding: Rounding, *, output: str | None = None) -> str:
        """Add a marker for a rounding."""
        self._roundings.append(rounding)
        return self.add(ROUND, value, output=output, index=len(self._roundings) - 1)

    def array(self, value: str) -> Array | None:
        """Return a constant's values, or `None` if the value is computed."""
        return numpy_helper.to_array(self._constants[value]) if value in self._constants else None

    def constant(self, values: ArrayLike, dtype: Any, *, name: str | None = None) -> str:
        """Store an array. One that is named is stored only once."""
        name = name or f"sharpq_{next(self._numbers)}"
        if name not in self._constants:
            self._constants[name] = numpy_helper.from_array(np.asarray(values).astype(dtype), name)
        return name

    def codes(self, values: Array, to: int) -> str:
        """Store whole numbers from 0 to 255, in 4 bits if they fit, and cast them on loading."""
        stored = self.constant(values, ml_dtypes.uint4 if values.max() < 16 else np.uint8)
        return self.add("Cast", stored, to=to)

    def floats(self, values: Array) -> str:
        """Store floats, in two bytes if that loses nothing."""
        for dtype in (ml_dtypes.bfloat16, np.float16):
            with np.errstate(over="ignore"):
                if np.array_equal(values.astype(dtype).astype(np.float32), values):
                    return self.add("Cast", self.constant(values, dtype), to=onnx.TensorProto.FLOAT)
        return self.constant(values, np.float32)

    def add(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Make a node, which waits for `replace`, and return its output."""
        output = output or f"sharpq_{next(self._numbers)}"
        self._pending.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def replace(self, node: NodeProto, *others: NodeProto) -> None:
        """Put the nodes that wait where one stands, and remove any others with it."""
        gone = {id(each) for each in others}
        self.nodes = [
            new
            for old in self.nodes
            if id(old) not in gone
            for new in (self._pending if old is node else [old])
        ]
        self._pending = []

    def prune(self) -> set[str]:
        """Remove the nodes that no output depends on, and return the values that are still read."""
        needed, kept = set(self._outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed |= _reads(node)
        self.nodes = kept[::-1]
        return needed

    def finish(self) -> onnx.ModelProto:
        """Return the model, without the exporter's notes, which hold file paths."""
        needed, traced = self.prune(), self._model.graph
        graph = helper.make_graph(
            self.nodes,
            traced.name,
            traced.input,
            traced.output,
            [tensor for name, tensor in self._constants.items() if name in needed],
            value_info=[each for each in traced.value_info if each.name in needed],
        )
        for part in (*graph.node, *graph.input, *graph.output, *graph.value_info):
            part.ClearField("metadata_props")
        opsets = [each for each in self._model.opset_import if each.domain != DOMAIN]
        if any(node.domain == RUNTIME_DOMAIN for node in self.nodes):
            opsets.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """Return the value of a node's attribute."""
    found = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(found, default)


def codes_of(value: str) -> str:
    """Return the name that a rounded activation has as whole numbers."""
    return f"{value}_codes"


def _reads(node: NodeProto) -> set[str]:
    """Return a node's inputs, with those of the branches of an `If` or the body of a loop."""
    inner = (_reads(each) for part in node.attribute for each in part.g.node)
    return set(node.input).union(*inner)
