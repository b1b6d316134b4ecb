"""A quantized model's folder: its weights, its report, and the original's other files."""

import copy
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import nn

from postprint.core.artifacts import open_record, save_record
from postprint.core.errors import InputError
from postprint.core.files import PathLike, check_output, check_output_folder, together, write_output
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.runs import check_run
from postprint.core.voice import if_flags
from postprint.models import hub
from ..algorithm.report import BlockReport, FloatReport, LayerReport, Report
from ..algorithm.tracing.batches import Batch
from ..algorithm.tracing.layers import check_model, quantized_layers, working_copy
from .original import GENERATION
from .weights_file import read_weights, write_weights

WEIGHTS, RECORD, CONFIGURATION = "model.safetensors", "quantization.json", "config.json"
_KIND = "sharpq.quantization"
_VERSION = 2
_SINCE_VERSION_2 = (
    *("agreement_interval", "cosine", "spread_error", "verdict"),
    *("group_size", "seconds_estimated"),
)
_LISTS = {"layers": LayerReport, "left_in_float": FloatReport, "blocks": BlockReport}


class Record(NamedTuple):
    """`quantization.json`: the report, and the `name`, `shape` and `dtype` of each input."""

    report: Report
    inputs: list[dict[str, Any]]


def load(path: PathLike, model: nn.Module | None = None) -> nn.Module:
    """Open a saved model, on the CPU. Nothing in the folder is ever run as code.

    Args:
        path: The folder that `Result.save` or `postprint sharpq quantize` wrote.
        model: An instance of the original architecture, with any weights. It is not changed.
            A `transformers` model needs none.

    Raises:
        InputError: The folder is damaged, or the model is missing or of another architecture.
    """
    folder = Path(path)
    read_record(folder)
    if model is None and not (folder / CONFIGURATION).exists():
        raise InputError(
            f"{folder}: holds a plain torch model, whose code is not saved. "
            + if_flags(
                "Give --model file.py:factory.", otherwise="Give a fresh instance as `model`."
            )
        )
    if model is None:
        model = hub.build_model(folder)
    check_model(model)
    if quantized_layers(model):
        raise InputError("model: it is quantized already. Give a float model.")
    loaded = working_copy(model, torch.device("cpu"))
    read_weights(folder / WEIGHTS, loaded)
    _restore_generation(loaded, folder)
    return loaded.eval()


def save(folder: Path, model: nn.Module, record: Record, beside: Mapping[str, bytes]) -> None:
    """Write a model's folder, with the original's files `beside` it. They change together."""
    with together():
        for name, content in beside.items():
            write_output(folder / name, content)
        write_weights(folder / WEIGHTS, model)
        if type(model).__module__.startswith("transformers."):
            configuration: Any = copy.deepcopy(model.config)
            configuration.architectures, configuration.dtype = [type(model).__name__], "float32"
            write_output(folder / CONFIGURATION, configuration.to_json_string())
        save_record(folder / RECORD, kind=_KIND, format_version=_VERSION, content=record._asdict())


def read_record(folder: Path) -> Record:
    """Return the record of a saved model."""
    check_run(folder)
    path = folder / RECORD
    if not path.exists():
        raise InputError(
            f"{folder}: expected the folder of a quantized model, which has {RECORD}. "
            "Check the path, or run `postprint sharpq quantize` again to finish it."
        )
    with open_record(path, kind=_KIND, newest_version=_VERSION) as header:
        report = _picked(header["report"], Report.__annotations__)
        for key, kind in _LISTS.items():
            report[key] = [_picked(each, kind.__annotations__) for each in report[key]]
        inputs = [_picked(each, ("name", "shape", "dtype")) for each in header["inputs"]]
        return Record(cast(Report, report), inputs)


def check_destination(path: PathLike, *, marker: str, beside: Iterable[str]) -> Path:
    """Refuse a folder that cannot be written, or has a model but no `marker` of our own."""
    folder = check_output_folder(path)
    taken = [name for name in (WEIGHTS, CONFIGURATION) if (folder / name).exists()]
    if taken and not (folder / marker).exists():
        refuse_unless_forced(folder, f"its {taken[0]} would be overwritten", what="folder")
    check_output(folder / WEIGHTS, kind="sharpq.model")
    for name in (CONFIGURATION, RECORD, *beside):
        check_output(folder / name)
    return folder


def packed_size(model: nn.Module) -> int:
    """Return the size that a model's weights file has."""
    with tempfile.TemporaryDirectory() as folder:
        write_weights(Path(folder, WEIGHTS), model)
        return Path(folder, WEIGHTS).stat().st_size


def describe_inputs(sample: Batch) -> list[dict[str, Any]]:
    """Return what a record keeps of the model's tensor arguments. Positional ones have no name."""
    arguments = [(None, value) for value in sample.args] + list(sample.kwargs.items())
    return [
        {
            "name": name,
            "shape": list(value.shape[1:]),
            "dtype": "float32" if value.is_floating_point() else value.cpu().numpy().dtype.name,
        }
        for name, value in arguments
        if isinstance(value, torch.Tensor)
    ]


def _restore_generation(model: Any, folder: Path) -> None:
    own = getattr(model, "generation_config", None)
    if own is not None and (folder / GENERATION).exists():
        with hub.quiet_transformers():
            model.generation_config = type(own).from_dict(hub.read_settings(folder, GENERATION))


def _picked(entry: Any, keys: Iterable[str]) -> dict[str, Any]:
    return {key: entry.get(key) if key in _SINCE_VERSION_2 else entry[key] for key in keys}
