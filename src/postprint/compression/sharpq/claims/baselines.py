"""ONNX Runtime's own quantizers, on the float graph of the same model."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from onnxruntime import quantization  # type: ignore[import-untyped]
from torch import Tensor, nn

from ..algorithm.tracing.batches import Batch
from ..files.onnx_file.lowering import to_floats
from ..files.onnx_file.tracing import trace_model


def float_graph(model: nn.Module, sample: Batch) -> bytes:
    """Return torch's export of a float model."""
    content: bytes = to_floats(trace_model(model, sample)).SerializeToString()
    return content


def quantize_static(graph: bytes, calibration: Tensor, ranges: str) -> bytes:
    """Return W8A8 with a step for each channel. `ranges` is `MinMax` or `Percentile`."""
    feeds = iter([{"input_0": each.numpy()} for each in calibration[:, None]])
    with _files(graph) as (source, target):
        quantization.quant_pre_process(source, source, skip_symbolic_shape=True)
        quantization.quantize_static(
            source,
            target,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            calibrate_method=quantization.CalibrationMethod[ranges],
        )
        return target.read_bytes()


def quantize_dynamic(graph: bytes) -> bytes:
    """Return 8-bit weights and embeddings, with activations rounded as the model runs."""
    with _files(graph) as (source, target):
        quantization.quantize_dynamic(source, target, per_channel=True)
        return target.read_bytes()


@contextlib.contextmanager
def _files(graph: bytes) -> Iterator[tuple[Path, Path]]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        Path(folder, "float.onnx").write_bytes(graph)
        logging.disable(logging.WARNING)  # it logs its advice to the root logger
        try:
            yield Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        finally:
            logging.disable(logging.NOTSET)
