"""The folder that a `transformers` model came from: its size, and what lies beside its weights."""

import contextlib
import json
import os
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from postprint.core.errors import InputError
from postprint.core.files import find_files, read_input
from postprint.models import hub
from ..algorithm.tracing.batches import tensors_in

GENERATION = "generation_config.json"
# What transformers loads, in its order of preference.
_LOADED = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
# Float weights in any format, and the state of training. The quantized model stands for them.
_WEIGHT_ENDINGS = "safetensors bin pt pth ckpt h5 keras msgpack ot onnx onnx_data gguf tflite"
_WEIGHTS = [*(f"*.{ending}" for ending in _WEIGHT_ENDINGS.split()), "*.index.json"]
_OURS = ("config.json", "quantization.json", "run.json")


class Original(NamedTuple):
    """The bytes of a model's weights as its user has them, and the files to keep, by path."""

    size: int
    files: dict[str, bytes]


def read_original(model: nn.Module, processor: Any) -> Original:
    """Return a float model's size and files. A processor that is given replaces the folder's."""
    files = _processor_files(processor)
    tensors = tensors_in(list(model.state_dict(keep_vars=True).values()))
    size = sum({id(tensor): tensor.nbytes for tensor in tensors}.values())
    if folder := _find_folder(model):
        found = (sum(path.stat().st_size for path in folder.glob(name)) for name in _LOADED)
        size = next(filter(None, found), size)
        files = {name: (folder / name).read_bytes() for name in _kept_names(folder)} | files
    settings: Any = getattr(model, "generation_config", None)
    if hasattr(settings, "to_json_string") and _differs(settings, files.get(GENERATION)):
        files[GENERATION] = settings.to_json_string().encode()
    return Original(size, files)


def _find_folder(model: nn.Module) -> Path | None:
    name = getattr(model, "name_or_path", None)
    if not name or not isinstance(name, str):
        return None
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    revision = getattr(model.config, "_commit_hash", None)
    try:
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:  # no name on the hub: a folder that has since moved
        return None
    if not isinstance(cached, str):
        return None
    folder = Path(cached).parent
    if not os.environ.get("POSTPRINT_OFFLINE"):
        # Loading fetched only what it needed. Without a connection, that is all there is to keep.
        with contextlib.suppress(Exception), hub.quiet_transformers():
            snapshot_download(name, revision=revision, ignore_patterns=[*_WEIGHTS, "*/*", ".*"])
            parts = [f"{part}/*" for part in _parts(folder)]
            snapshot_download(name, revision=revision, allow_patterns=parts)
    return folder


def _kept_names(folder: Path) -> list[str]:
    """Other sub-folders are left: they hold checkpoints, exports, and perhaps the user's data."""
    names = [
        path.name
        for path in sorted(folder.iterdir())
        if path.is_file() and not path.name.startswith(".") and path.name not in _OURS
        if not any(fnmatch(path.name, pattern) for pattern in _WEIGHTS)
    ]
    for part in _parts(folder):
        names += [(part / path).as_posix() for path in find_files(folder / part, [""])]
    return names


def _parts(folder: Path) -> list[Path]:
    """Return the sub-folders that belong to the model, such as sentence-transformers' pooling."""
    parts, listed = [Path("additional_chat_templates")], folder / "modules.json"
    if listed.is_file():
        with contextlib.suppress(ValueError, TypeError, KeyError):  # another tool's file
            parts += [Path(module["path"]) for module in json.loads(read_input(listed))]
    return [part for part in parts if part.parts and not part.anchor and ".." not in part.parts]


def _differs(settings: Any, saved: bytes | None) -> bool:
    """Return whether generation settings were changed after they were loaded."""
    with hub.quiet_transformers():
        return saved is None or type(settings).from_dict(json.loads(saved)) != settings


def _processor_files(processor: Any) -> dict[str, bytes]:
    if processor is None:
        return {}
    if not hasattr(processor, "save_pretrained"):
        raise InputError(
            f"processor: expected a transformers tokenizer or image processor, found "
            f"{type(processor).__name__}. Leave it out for any other kind."
        )
    with tempfile.TemporaryDirectory() as scratch:
        processor.save_pretrained(scratch)
        paths = find_files(Path(scratch), [""])
        return {path.as_posix(): Path(scratch, path).read_bytes() for path in paths}
