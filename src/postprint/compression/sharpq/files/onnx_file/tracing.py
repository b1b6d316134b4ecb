"""Have torch export a quantized model, with a marker for each quantized weight and rounding."""

# torch annotates only some of its functions.
# mypy: allow-untyped-calls

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.utils import _pytree as pytree

from postprint.core.errors import InputError
from postprint.models.hub import quiet_transformers
from ...algorithm.quantizers import ActivationQuantizer, LayerQuantizer
from ...algorithm.tracing.batches import Batch, tensors_in
from ...algorithm.tracing.blocks import without_caches
from ...algorithm.tracing.layers import Layer, find_tables, quantized_weights, tied_weights
from ...algorithm.tracing.outputs import main_output
from .graph import DOMAIN, ROUND, WEIGHT, Rounding

_OPSET = 21  # the first with 4-bit integers


class Traced(NamedTuple):
    """The marked graph, and what the `index` of each kind of marker refers to.

    Attributes:
        tied: The layers whose weight another module holds too.
        generates: Whether the model writes text. Such models have the largest outliers.
    """

    model: onnx.ModelProto
    layers: list[Layer]
    roundings: list[Rounding]
    tied: set[Layer]
    generates: bool


def trace_model(model: nn.Module, sample: Batch) -> Traced:
    """Return the marked graph. It takes any number of samples, and sequences of any length.

    Raises:
        InputError: The model has a part that torch cannot export.
    """
    layers, marked = quantized_weights(model), copy.deepcopy(model).cpu().eval()
    sample = sample.prepared_for(marked)
    output_name, _ = main_output(sample.run(marked))
    roundings = _mark(marked, layers)
    names = [f"input_{number}" for number in range(len(tensors_in(sample.args)))]
    names += [key for key, value in sample.kwargs.items() if isinstance(value, Tensor)]
    # With one sample, the exporter would take the batch size for a constant.
    tensors = tuple(torch.cat([each, each]) for each in sample.tensors)
    try:
        with _silenced(), without_caches(marked):
            program = torch.onnx.export(
                _Flattened(marked, sample).eval(),
                tensors,
                input_names=names,
                output_names=[output_name],
                dynamic_shapes=(tuple(map(_free_axes, tensors)),),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise InputError(
            f"torch cannot export the model to ONNX ({cause}).\nUse the saved folder with `load`."
        ) from error
    assert program is not None
    proto = program.model_proto
    _name_axes(proto.graph)
    shared = tied_weights(model)
    tied = {layer for layer in layers if id(layer.weight) in shared}
    return Traced(proto, layers, roundings, tied, hasattr(model, "generate"))


class _Flattened(nn.Module):
    """A model that takes only tensors, in order, and returns only its main one."""

    def __init__(self, model: nn.Module, sample: Batch) -> None:
        super().__init__()
        self.model, self._sample = model, sample

    def forward(self, *tensors: Tensor) -> Any:
        remaining = iter(tensors)
        args, kwargs = pytree.tree_map_only(
            Tensor, lambda _: next(remaining), (self._sample.args, self._sample.kwargs)
        )
        return main_output(self.model(*args, **kwargs))[1]


class _Marker(nn.Module):
    def __init__(self, kind: str, index: int) -> None:
        super().__init__()
        self._kind, self._index = kind, index

    def forward(self, values: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():
            return values
        # A weight's marker does not read it, so that its floats stay out of the graph.
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{self._kind}",
            [] if self._kind == WEIGHT else [values],
            {"index": self._index},
            dtype=torch.float32,
            shape=values.shape,
            version=1,
        )


def _mark(model: nn.Module, layers: Sequence[Layer]) -> list[Rounding]:
    indices = {layer.name: index for index, layer in enumerate(layers)}
    owners = {id(model.get_submodule(name).weight): index for name, index in indices.items()}
    for table in find_tables(model):  # one that shares a layer's weight has no quantizer
        if id(table.weight) in owners:
            indices.setdefault(table.name, owners[id(table.weight)])
    roundings: list[Rounding] = []
    for name, module in list(model.named_modules()):
        is_operand = isinstance(module, ActivationQuantizer) and ".operands." in name
        if is_operand or isinstance(module, LayerQuantizer):
            model.set_submodule(name, _Marker(ROUND, len(roundings)))
            roundings.append(_rounding(module))
    for name, index in indices.items():
        module = model.get_submodule(name)
        parametrize.register_parametrization(module, "weight", _Marker(WEIGHT, index))
    return roundings


def _rounding(module: Any) -> Rounding:
    divisor = None
    if isinstance(module, LayerQuantizer):
        divisor, module = None if module.divisor is None else module.divisor.numpy(), module.input
    if module is None:
        return Rounding(divisor)
    return Rounding(divisor, float(module.step), module.zero_point, module.bits)


def _free_axes(tensor: Tensor) -> dict[int, Any]:
    """Pictures keep their size. Of a sequence's axes, torch fixes those that the model does."""
    others = range(1, tensor.ndim) if tensor.ndim < 4 else ()
    return {0: torch.export.Dim.DYNAMIC} | dict.fromkeys(others, torch.export.Dim.AUTO)


def _name_axes(graph: onnx.GraphProto) -> None:
    names: dict[str, str] = {}
    for value in graph.input:
        for place, axis in enumerate(value.type.tensor_type.shape.dim):
            if axis.dim_param:
                lengths = sum(name != "samples" for name in names.values())
                length = f"length_{lengths + 1}" if lengths else "length"
                names.setdefault(axis.dim_param, length if place else "samples")
    for value in (*graph.input, *graph.output, *graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in names:
                axis.dim_param = names[axis.dim_param]


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        stack.enter_context(quiet_transformers())
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
