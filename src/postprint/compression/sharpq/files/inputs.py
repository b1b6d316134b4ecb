"""What MODEL and DATA mean on the command line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from postprint.core import images, user_code
from postprint.core.archives import read_arrays
from postprint.core.decoding import decode, unfence
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import read_input
from postprint.models import hub
from ..algorithm.planning import takes_text
from ..algorithm.tracing.batches import Batch, gather, read_batches
from ..algorithm.tracing.blocks import explaining_failure
from ..algorithm.tracing.layers import find_layers, find_tables
from ..algorithm.tracing.outputs import read_prediction
from . import model_folder

_MOST_TOKENS = 128
_TEXT_BYTES = 2**28


@dataclass(frozen=True)
class Source:
    """A model, and how to turn pictures and text into its inputs.

    Attributes:
        model: In evaluation mode.
        name: The hub name or folder of its processor, if it is a `transformers` model.
        prepare: A factory's own function from a picture to a tensor.
    """

    model: nn.Module
    name: str | None = None
    prepare: Callable[[images.Pixels], Any] | None = None


def open_model(spec: str) -> Source:
    """Load a float model from a hub name, a folder or `file.py:factory`."""
    if not user_code.names_python_file(spec):
        if Path(spec, model_folder.RECORD).exists():
            raise InputError(f"{spec}: holds a quantized model. Name the float one.")
        architecture = hub.saved_architecture(spec)
        return Source(hub.load_model(spec, architecture=architecture, device="cpu"), spec)
    factory = user_code.load_function(spec)
    with user_code.blaming(spec):
        made = factory()
    model, prepare = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(model, nn.Module) or not (prepare is None or callable(prepare)):
        raise InputError(
            f"{spec}: returned a {type(made).__name__}. Return a torch.nn.Module, or a pair of "
            "one and a function that prepares a picture for it."
        )
    return Source(model.eval(), getattr(model, "name_or_path", None) or None, prepare)


def open_quantized(folder: Path, fresh: Source | None) -> Source:
    """Load a saved model. `fresh` gives the architecture of a plain torch one."""
    model = model_folder.load(folder, fresh.model if fresh else None)
    if fresh:
        return Source(model, fresh.name, fresh.prepare)
    return Source(model, str(folder))


def read_data(
    path: Path, source: Source, *, limit: int | None = None, seed: int = 0
) -> list[Batch]:
    """Return a folder of pictures, an `.npz` file or lines of text, as a model's inputs."""
    if path.is_dir():
        return _read_pictures(path, source, limit, seed)
    if path.suffix.lower() in images.SUFFIXES:
        raise InputError(f"{path}: expected a folder of pictures, found one. Name its folder.")
    if path.suffix.lower() != ".npz":
        content = read_input(path, limit=_TEXT_BYTES)
        if not content.startswith(b"PK\x03\x04"):
            return _read_text(content, path, source, limit, seed)
    arrays = read_arrays(path)
    if "x" not in arrays or arrays["x"].dtype.kind not in "buif" or not arrays["x"].ndim:
        raise InputError(
            f'{path}: expected an array "x" of numbers, found {listing(arrays)}. '
            "Save the inputs as x, and any labels as y."
        )
    x, y = arrays["x"], _classes(path, arrays)
    rows = _draw(len(x), limit, seed)
    if x.dtype == np.uint8 and x.ndim > 2:
        prepare = _picture_preparer(source)
        pictures = images.as_pictures(x[rows], place=f'{path}, array "x"')
        items = [prepare(each) for each in pictures]
        return _batched(items, None if y is None else y[rows], source, path)
    values = x[rows].astype(np.float32 if x.dtype.kind == "f" else np.int64)
    batch = Batch((torch.from_numpy(values),), {}, None if y is None else y[rows])
    return list(read_batches([batch], source.model, place=str(path)))


def random_inputs(inputs: Sequence[dict[str, Any]], model: nn.Module, seed: int) -> Batch:
    """Return 16 samples of the recorded shapes: normal floats, any tokens, and otherwise ones."""
    generator, args, kwargs = torch.Generator().manual_seed(seed), [], {}
    for each in inputs:
        values = torch.from_numpy(np.ones((16, *each["shape"]), each["dtype"]))
        if values.is_floating_point():
            values.normal_(generator=generator)
        elif each["name"] == "input_ids" and (tables := find_tables(model)):
            values.random_(max(table.outputs for table in tables), generator=generator)
        if each["name"] is None:
            args.append(values)
        else:
            kwargs[each["name"]] = values
    return Batch(tuple(args), kwargs)


def _read_pictures(folder: Path, source: Source, limit: int | None, seed: int) -> list[Batch]:
    prepare = _picture_preparer(source)
    found = images.read_images(folder, prepare=prepare, limit=limit, seed=seed)
    labels = None
    if found.labels is not None:
        (sample,) = _batched(found.items[:1], None, source, folder)
        with explaining_failure(sample, str(folder)), torch.no_grad():
            count = read_prediction(sample.run(source.model)).values.shape[-1]
        if numbers := _class_numbers(found.classes, source.model, count):
            labels = torch.tensor(numbers)[found.labels]
        else:
            warn(
                "labels_ignored",
                f"{folder}: its sub-folders ({listing(found.classes, limit=3)}) are not the "
                f"model's {count:,} classes, so accuracy is not measured. Name them by the "
                "model's labels, or by number from 0.",
            )
    return _batched(found.items, labels, source, folder)


def _class_numbers(names: Sequence[str], model: nn.Module, count: int) -> list[int] | None:
    """Match sub-folders to the model's labels, or else to numbers, or else by sorted order."""
    labels = getattr(getattr(model, "config", None), "id2label", None) or {}
    synonyms = {part: number for number, text in labels.items() for part in text.split(",")}
    known = {
        _folded(text): number
        for text, number in [*synonyms.items(), *((text, key) for key, text in labels.items())]
    }
    if all(_folded(name) in known for name in names):
        return [known[_folded(name)] for name in names]
    if all(name.isdecimal() and int(name) < count for name in names):
        return [int(name) for name in names]
    return list(range(count)) if len(names) == count else None


def _picture_preparer(source: Source) -> Callable[[images.Pixels], Any]:
    if source.prepare:
        return source.prepare
    if source.name:
        processor = hub.load_image_processor(source.name)

        def process(pixels: images.Pixels) -> Tensor:
            options = {"return_tensors": "pt", "input_data_format": "channels_last"}
            return torch.as_tensor(processor(images=pixels, **options)["pixel_values"][0])

        return process
    is_gray = [layer.input_channels for layer in find_layers(source.model)[:1]] == [1]

    def scale(pixels: images.Pixels) -> Tensor:
        values = torch.tensor(pixels).permute(2, 0, 1) / 255
        return values.mean(0, keepdim=True) if is_gray else values

    return scale


def _batched(items: list[Any], labels: Tensor | None, source: Source, path: Path) -> list[Batch]:
    samples = [
        Batch((torch.as_tensor(item)[None],), {}, None if labels is None else labels[row, None])
        for row, item in enumerate(items)
    ]
    return list(read_batches(gather(samples, 32), source.model, place=str(path)))


def _classes(path: Path, arrays: dict[str, NDArray[Any]]) -> Tensor | None:
    if "y" not in arrays:
        return None
    y, count = arrays["y"], len(arrays["x"])
    if y.dtype.kind in "buif" and y.shape in ((count,), (count, 1)) and (y % 1 == 0).all():
        return torch.from_numpy(y.ravel().astype(np.int64))
    warn(
        "labels_ignored",
        f'{path}: "y" is not one class number for each of {count:,} samples, so accuracy is not '
        "measured.",
    )
    return None


def _read_text(
    content: bytes, path: Path, source: Source, limit: int | None, seed: int
) -> list[Batch]:
    if source.name is None or not takes_text(source.model):
        raise InputError(
            f"{path}: read as text, which this model does not take. "
            "Name a folder of pictures, or an .npz file."
        )
    lines = [line.strip() for line in unfence(decode(content, path)).splitlines() if line.strip()]
    if not lines:
        raise InputError(f"{path}: holds no text. Write one sample on each line.")
    tokenizer = hub.load_tokenizer(source.name)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    texts = [lines[row] for row in _draw(len(lines), limit, seed)]
    most = min(_MOST_TOKENS, tokenizer.model_max_length)
    encoded = tokenizer(texts, padding=True, truncation=True, max_length=most, return_tensors="pt")
    return [Batch((), dict(encoded))]


def _draw(count: int, limit: int | None, seed: int) -> NDArray[np.int64]:
    return np.sort(np.random.default_rng(seed).permutation(count)[:limit])


def _folded(name: str) -> str:
    return name.replace("_", " ").strip().casefold()
