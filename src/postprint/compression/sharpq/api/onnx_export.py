"""ONNX with standard QuantizeLinear and DequantizeLinear nodes, checked in ONNX Runtime."""

# torch annotates only some of its functions.
# mypy: allow-untyped-calls

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import onnxruntime  # type: ignore[import-untyped]
import torch
from onnxscript import ir
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.utils import _pytree as pytree

from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike, check_output, write_output
from postprint.models.hub import quiet_transformers
from ..algorithm.evaluation import score
from ..algorithm.quantizers import ActivationQuantizer, Log2Quantizer
from ..algorithm.tracing.batches import Batch, read_batches, split, tensors_in
from ..algorithm.tracing.blocks import trace, without_caches
from ..algorithm.tracing.layers import Layer, check_model, quantized_layers
from ..algorithm.tracing.outputs import main_output

_MOST_BYTES = 2 * 10**9
_OPSET = 21  # the first with 4-bit integers


def export(model: nn.Module, path: PathLike, data: Any) -> dict[str, Any]:
    """Write a quantized model as ONNX, and compare the two on data.

    Weights of up to 4 bits are stored in 4, and others in 8. The graph takes any number of
    samples, of the shape that `data` has, and has one output.

    Args:
        model: From `quantize` or `load`.
        path: The `.onnx` file to write.
        data: A few inputs, as for `evaluate`.

    Returns:
        A dict of `bytes`, `inputs` (their names in the graph), and the `samples`, `agreement`,
        `kl` and `relative_error` of ONNX Runtime's outputs against torch's.

    Raises:
        InputError: The model is not quantized, or has a part that ONNX cannot express.
    """
    path = check_output(path, suffixes=(".onnx",))
    check_model(model)
    if not quantized_layers(model):
        raise InputError("model: it is not quantized. Give one from quantize or load.")
    if any(isinstance(module, Log2Quantizer) for module in model.modules()):
        raise InputError("ONNX has no log2 quantizer. Quantize the model with the uniform one.")
    batches = list(read_batches(data, model, place="data"))
    size = trace(model, batches[0][:1], place="data").batch_size
    graph, names = _build_graph(model, batches[0][:1])
    _narrow_weights(graph)
    stored = [each.const_value for each in graph.graph.initializers.values()]
    if sum(each.nbytes for each in stored if each is not None) > _MOST_BYTES:
        raise InputError("The model is too large for an ONNX file, which holds 2 GB. Use `load`.")
    content = ir.to_proto(graph).SerializeToString()
    session = _open_session(content)

    def predict(batch: Batch) -> Any:
        tensors = batch.prepared_for(model).tensors
        feed = {name: each.cpu().numpy() for name, each in zip(names, tensors, strict=True)}
        (output,) = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
        return {session.get_outputs()[0].name: torch.from_numpy(output)}

    scores = score(split(batches, size), predict, lambda batch: batch.run(model))
    write_output(path, content)
    if (scores["relative_error"] or 0) > 0.05:
        warn(
            "export_differs",
            f"ONNX Runtime's outputs differ from torch's by {scores['relative_error']:.0%}. In a "
            "deep model with few activation bits, one value that rounds the other way changes "
            "those after it. Measure the accuracy of the ONNX file itself.",
        )
    compared = {key: value for key, value in scores.items() if "accuracy" not in key}
    return {"bytes": len(content), "inputs": names, **compared}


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


class _StoredWeight(nn.Module):
    """Stands for a layer's weight: its codes, and a DequantizeLinear."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        grid = layer.quantizer.grid
        codes = layer.as_weight(grid.encode(layer.matrix()))
        self._axis = 1 if layer.is_transposed else 0
        self.codes = nn.Buffer(codes.to(torch.uint8).contiguous())
        self.step = nn.Buffer(grid.step.flatten())
        self.zero_point = nn.Buffer(grid.zero_point.flatten().to(torch.uint8))

    def forward(self, weight: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():
            return weight
        inputs = self.codes, self.step, self.zero_point
        return _node("DequantizeLinear", inputs, torch.float32, axis=self._axis)


class _RoundedActivation(nn.Module):
    """Stands for an activation quantizer: a clip to its own width, and an 8-bit pair of nodes."""

    def __init__(self, quantizer: ActivationQuantizer) -> None:
        super().__init__()
        self._limits = [float(each * quantizer.step) for each in quantizer.limits]
        self._is_narrow = quantizer.bits < 8
        self.step = nn.Buffer(quantizer.step)
        self.zero_point = nn.Buffer(torch.tensor(quantizer.zero_point, dtype=torch.uint8))

    def forward(self, values: Tensor) -> Tensor:
        if self._is_narrow:
            values = values.clamp(*self._limits)
        codes = _node("QuantizeLinear", (values, self.step, self.zero_point), torch.uint8)
        return _node("DequantizeLinear", (codes, self.step, self.zero_point), torch.float32)


def _node(kind: str, inputs: tuple[Tensor, ...], dtype: torch.dtype, **attributes: int) -> Tensor:
    shape = inputs[0].shape
    return torch.onnx.ops.symbolic(
        kind, inputs, dict(attributes), dtype=dtype, shape=shape, version=_OPSET
    )


def _build_graph(model: nn.Module, sample: Batch) -> tuple[ir.Model, list[str]]:
    model = copy.deepcopy(model).cpu().eval()
    sample = sample.prepared_for(model)
    output_name, _ = main_output(sample.run(model))
    for layer in quantized_layers(model):
        parametrize.register_parametrization(layer.module, "weight", _StoredWeight(layer))
    for name, module in list(model.named_modules()):
        if isinstance(module, ActivationQuantizer):
            model.set_submodule(name, _RoundedActivation(module))
    names = [f"input_{number}" for number in range(len(tensors_in(sample.args)))]
    names += [key for key, value in sample.kwargs.items() if isinstance(value, Tensor)]
    # With one sample, the exporter would take the batch size for a constant.
    tensors = tuple(torch.cat([each, each]) for each in sample.tensors)
    try:
        with _silenced(), without_caches(model):
            program = torch.onnx.export(
                _Flattened(model, sample).eval(),
                tensors,
                input_names=names,
                output_names=[output_name],
                dynamic_shapes=(tuple({0: "samples"} for _ in tensors),),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise InputError(
            f"torch cannot export the model to ONNX ({cause}).\nUse the saved folder with `load`."
        ) from error
    assert program is not None
    return program.model, names


def _narrow_weights(model: ir.Model) -> None:
    """Store in 4 bits the codes that fit, and drop the exporter's notes, which hold file paths."""
    graph = model.graph
    for node in graph.all_nodes():
        node.metadata_props.clear()
        if node.op_type != "DequantizeLinear":
            continue
        stored = {place: node.inputs[place] for place in (0, 2)}
        arrays = {
            place: value.const_value.numpy()
            for place, value in stored.items()
            if value is not None and value.const_value is not None
        }
        if len(arrays) == 2 and max(each.max() for each in arrays.values()) < 16:
            for place, array in arrays.items():
                tensor = ir.tensor(array.astype(ml_dtypes.uint4))
                value = ir.val(f"{node.name}_{place}", const_value=tensor)
                graph.register_initializer(value)
                node.replace_input_with(place, value)
    for name, value in list(graph.initializers.items()):
        value.metadata_props.clear()
        if not value.uses():
            del graph.initializers[name]
    graph.metadata_props.clear()
    model.ir_version = 10


def _open_session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        stack.enter_context(quiet_transformers())
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
