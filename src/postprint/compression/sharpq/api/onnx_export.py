"""`export`: write a quantized model as ONNX, and measure it in ONNX Runtime."""

from collections import Counter
from typing import Any

from torch import nn

from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike, check_output, write_output
from postprint.core.progress import note
from postprint.models.modes import evaluating
from ..algorithm.evaluation import score
from ..algorithm.quantizers import Log2Quantizer
from ..algorithm.tracing.batches import read_batches, split
from ..algorithm.tracing.blocks import trace
from ..algorithm.tracing.layers import check_model, quantized_layers, quantized_weights
from ..files.onnx_file.lowering import to_floats, to_integers
from ..files.onnx_file.runtime import Session, count_kernels, latencies
from ..files.onnx_file.tracing import trace_model

_MOST_BYTES = 2 * 10**9


def export(model: nn.Module, path: PathLike, data: Any) -> dict[str, Any]:
    """Write a quantized model as ONNX that runs in integers, and measure it on data.

    Weights of up to 4 bits are stored in 4, and others in 8. The graph takes any number of
    samples, and sequences of any length if the model does. It has one output.

    Args:
        model: From `quantize` or `load`.
        path: The `.onnx` file to write.
        data: A few inputs, as for `evaluate`. They are only measured on: the file does not
            depend on their values.

    Returns:
        A dict of `bytes`; `inputs`, their names in the graph, and their `shapes`; the counts of
        `convolutions` and `linear_layers`, and of the `integer_convolutions` and
        `integer_linear_layers` among them; `latency_ms` for one sample, and `latency_float_ms`
        for the same graph in float, which is `None` if that is over 2 GB; and the figures of
        `evaluate` for ONNX Runtime's outputs against torch's.

    Raises:
        InputError: The model is not quantized, or has a part that ONNX cannot express.
    """
    path = check_output(path, suffixes=(".onnx",))
    _check_exportable(model)
    batches = list(read_batches(data, model, place="data"))
    sample = max((batch[:1] for batch in batches), key=lambda each: each.tensors[0].numel())
    with evaluating(model):
        seen = trace(model, sample, place="data")
        note("Tracing the model. One with dozens of transformer layers takes a few minutes.")
        traced = trace_model(model, sample)
        lowered = to_integers(traced)
        content = lowered.model.SerializeToString()
        session = Session(content)
        scores = score(split(batches, seen.batch_size), session.predict, lambda x: x.run(model))
    convolutions = sum(node.op_type == "Conv" for node in traced.model.graph.node)
    kernels = count_kernels(content) if convolutions else Counter()
    sessions = [session]
    if sum(each.nbytes for each in model.state_dict().values()) < _MOST_BYTES:
        sessions.append(Session(to_floats(traced).SerializeToString()))
    latency, *others = latencies(sessions, sample)
    write_output(path, content)
    if scores["verdict"] == "poor":
        warn(
            "export_differs",
            "ONNX Runtime's outputs are far from torch's. In a deep model with few activation "
            "bits, one value that rounds the other way changes those after it. Measure the "
            "accuracy of the ONNX file itself, on real inputs.",
        )
    return {
        "bytes": len(content),
        "inputs": list(session.shapes),
        "shapes": session.shapes,
        "convolutions": convolutions,
        "integer_convolutions": kernels["QLinearConv"] + kernels["ConvInteger"],
        "linear_layers": lowered.linear_layers,
        "integer_linear_layers": lowered.integer_linear_layers,
        "latency_ms": latency,
        "latency_float_ms": others[0] if others else None,
        **{key: x for key, x in scores.items() if "accuracy" not in key and key != "verdict"},
    }


def _check_exportable(model: nn.Module) -> None:
    check_model(model)
    if not quantized_layers(model):
        raise InputError("model: it is not quantized. Give one from quantize or load.")
    if any(isinstance(module, Log2Quantizer) for module in model.modules()):
        raise InputError("ONNX has no log2 quantizer. Quantize the model with the uniform one.")
    widths = {id(x.weight): 4 if x.quantizer.bits <= 4 else 8 for x in quantized_weights(model)}
    tensors = {id(each): each for each in (*model.parameters(), *model.buffers())}
    if sum(x.numel() * widths.get(key, 32) / 8 for key, x in tensors.items()) > _MOST_BYTES:
        raise InputError("The model is too large for an ONNX file, which holds 2 GB. Use `load`.")
