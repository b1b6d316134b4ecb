"""`model.safetensors`: a quantized model's tensors, and how to put them back.

A header entry for each tensor would outweigh a small model. So there is one array of `codes`, one
for each type of the other tensors, and a compressed JSON `layout` that says what lies where.
Floats take two bytes wherever that loses nothing, as in a half-precision model.
"""

import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from postprint.core.artifacts import open_artifact, reported_as_damage, save_artifact
from postprint.core.errors import InputError
from ..algorithm.finishing import narrowest_type
from ..algorithm.quantizers import ActivationQuantizer, Grid, LayerQuantizer, Log2Quantizer
from ..algorithm.tracing import attention
from ..algorithm.tracing.layers import Layer, find_layers, find_tables, joined, quantized_weights

_KIND = "sharpq.model"
_VERSION = 2

Arrays = dict[str, NDArray[Any]]
Bytes = NDArray[np.uint8]


def write_weights(path: Path, model: nn.Module) -> None:
    """Write a quantized model's file."""
    described = _nested({layer.name: _describe(layer) for layer in quantized_weights(model)})
    layers = [Layer(name, model.get_submodule(name)) for name, _ in _flattened(described)]
    pieces: dict[str, list[NDArray[Any]]] = defaultdict(list)
    for layer in _distinct(layers):
        grid = layer.quantizer.grid
        codes = torch.cat([grid.zero_point.flatten(), grid.encode(layer.matrix()).flatten()])
        pieces["codes"].append(pack(codes.to("cpu", torch.uint8).numpy(), grid.bits))
    others = {name: tensor.detach().cpu() for name, tensor in _other_tensors(model)}
    others = {name: tensor.to(narrowest_type(tensor)) for name, tensor in others.items()}
    shapes = _nested(
        {name: [str(x.dtype).removeprefix("torch."), *x.shape] for name, x in others.items()}
    )
    for name, (kind, *_) in _flattened(shapes):
        flat = others[name].flatten()
        pieces[kind].append((flat.view(torch.int16) if kind == "bfloat16" else flat).numpy())
    operands = {
        name: [each.bits, each.zero_point, isinstance(each, Log2Quantizer)]
        for name, each in model.named_modules()
        if isinstance(each, ActivationQuantizer) and ".operands." in name
    }
    layout = {
        "layers": described,
        "operands": _nested(operands),
        "tensors": shapes,
    }
    arrays = {key: np.concatenate(values) for key, values in pieces.items()}
    text = json.dumps(layout, separators=(",", ":")).encode()
    arrays["layout"] = np.frombuffer(zlib.compress(text, 9), np.uint8)
    save_artifact(path, kind=_KIND, format_version=_VERSION, settings={}, arrays=arrays)


def read_weights(path: Path, model: nn.Module) -> None:
    """Turn a float model of the right architecture into the saved one.

    Raises:
        InputError: The file is damaged, or the model is of another architecture.
    """
    with open_artifact(path, kind=_KIND, newest_version=_VERSION) as saved:
        arrays = saved.arrays
        parts = json.loads(zlib.decompress(arrays["layout"].tobytes()))
        layout = {key: dict(_flattened(parts[key])) for key in ("layers", "operands", "tensors")}
    if mismatch := next(_restore_structure(model, layout), None):
        raise InputError(
            f"{path}: saved from another architecture: {mismatch}.\n"
            "Give a float model that is built as the original was."
        )
    with reported_as_damage(path):
        _fill(model, layout, arrays)


def _describe(layer: Layer) -> list[Any]:
    inputs = layer.quantizer.input
    return [layer.weight.shape, layer.quantizer.bits, inputs and [inputs.bits, inputs.zero_point]]


def _nested(entries: dict[str, list[Any]]) -> dict[str, Any]:
    """Turn dotted names into a tree, in which like blocks repeat and so compress well."""
    tree: dict[str, Any] = {}
    for name, entry in entries.items():
        branch = tree
        for part in name.split("."):
            branch = branch.setdefault(part, {})
        branch["."] = entry
    return tree


def _flattened(tree: dict[str, Any], parent: str = "") -> Iterator[tuple[str, list[Any]]]:
    for part, branch in tree.items():
        yield from [(parent, branch)] if part == "." else _flattened(branch, joined(parent, part))


def _distinct(layers: list[Layer]) -> list[Layer]:
    """Return the first of the layers that share each weight."""
    firsts: dict[int, Layer] = {}
    return [each for each in layers if firsts.setdefault(id(each.weight), each) is each]


def _other_tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor of the model's state that is not packed as codes, once."""
    packed = [(each.weight, each.quantizer.zero_point) for each in quantized_weights(model)]
    seen = {id(tensor) for pair in packed for tensor in pair}
    for name, tensor in model.state_dict(keep_vars=True).items():
        is_needed = isinstance(tensor, Tensor) and not name.endswith("num_batches_tracked")
        if is_needed and id(tensor) not in seen:
            seen.add(id(tensor))
            yield name, tensor


def _restore_structure(model: nn.Module, layout: dict[str, Any]) -> Iterator[str]:
    """Give the model empty quantizers, and yield each way in which it differs from the file."""
    layers = {layer.name: layer for layer in find_layers(model) + find_tables(model)}
    tensors = layout["tensors"]
    grids: dict[int, Grid] = {}
    for name, (saved_shape, bits, inputs) in layout["layers"].items():
        if name not in layers:
            yield f'the model has no layer "{name}"'
        layer = layers[name]
        if (shape := list(layer.weight.shape)) != saved_shape:
            yield f'"{name}" has shape {shape} in the model and {saved_shape} in the file'
        # A layer that shares its weight has its steps under another's name.
        _, *steps = tensors.get(joined(name, "quantizer.step"), [None, 0])
        empty, divisor = Grid(torch.ones(steps), torch.zeros(steps), bits), None
        if joined(name, "quantizer.divisor") in tensors:
            divisor = layer.per_channel(torch.ones(layer.input_channels))
        inputs = inputs and ActivationQuantizer(*inputs)
        layer.attach(LayerQuantizer(grids.setdefault(id(layer.weight), empty), divisor, inputs))
        if joined(name, "quantizer.output_range") in tensors:
            layer.quantizer.output_range = torch.zeros(2, layer.outputs)
        if joined(name, "bias") in tensors:
            layer.ensure_bias()
    modules = dict(model.named_modules())
    for name, (bits, zero_point, is_log2) in layout["operands"].items():
        parent, _, operand = name.rpartition(".operands.")
        if parent not in modules:
            yield f'the model has no attention "{parent}"'
        kind = Log2Quantizer if is_log2 else ActivationQuantizer
        attention.operands_of(modules[parent])[operand] = kind(bits, zero_point)
    if layout["operands"]:
        attention.use_quantized_attention(model)
    own = {name: list(tensor.shape) for name, tensor in _other_tensors(model)}
    for name in {**tensors, **own}:
        if name not in own or name not in tensors:
            yield f'only the {"model" if name in own else "file"} has "{name}"'
        if own[name] != (shape := tensors[name][1:]):
            yield f'"{name}" has shape {own[name]} in the model and {shape} in the file'


def _fill(model: nn.Module, layout: dict[str, Any], arrays: Arrays) -> None:
    used: dict[str, int] = defaultdict(int)

    def take(key: str, count: int) -> NDArray[Any]:
        used[key] += count
        return arrays[key][used[key] - count : used[key]]

    own = dict(_other_tensors(model))
    for name, (kind, *shape) in layout["tensors"].items():
        flat = torch.from_numpy(take(kind, math.prod(shape)).copy())
        own[name].copy_((flat.view(torch.bfloat16) if kind == "bfloat16" else flat).view(shape))
    for layer in _distinct([Layer(name, model.get_submodule(name)) for name in layout["layers"]]):
        grid = layer.quantizer.grid
        groups, count = len(grid.step), len(grid.step) + layer.weight.numel()
        packed = take("codes", packed_length(count, grid.bits))
        codes = torch.from_numpy(unpack(packed, grid.bits, count)).to(grid.step)
        grid.zero_point.copy_(codes[:groups, None])
        layer.set_matrix(grid.decode(codes[groups:].view(layer.outputs, -1)))


def packed_length(count: int, bits: int) -> int:
    """Return the bytes that `count` codes take."""
    return (count * bits + 7) // 8


def pack(codes: Bytes, bits: int) -> Bytes:
    """Lay codes of `bits` bits end to end in bytes, the lowest bit first.

    Examples:
        >>> pack(np.array([1, 2, 3, 0, 3], dtype=np.uint8), 2).tolist()
        [57, 3]
    """
    # Eight codes fill `bits` bytes exactly, and fit in one 64-bit word.
    words = np.zeros((len(codes) + 7) // 8, dtype="<u8")
    for place in range(8):
        column = codes[place::8].astype("<u8")
        words[: len(column)] |= column << np.uint64(place * bits)
    return words.view(np.uint8).reshape(-1, 8)[:, :bits].ravel()[: packed_length(len(codes), bits)]


def unpack(packed: Bytes, bits: int, count: int) -> Bytes:
    """Return the first `count` codes."""
    groups = (count + 7) // 8
    padded = np.zeros((groups, 8), dtype=np.uint8)
    padded[:, :bits] = np.pad(packed, (0, groups * bits - len(packed))).reshape(groups, bits)
    words, codes = padded.view("<u8")[:, 0], np.empty((groups, 8), dtype=np.uint8)
    for place in range(8):
        codes[:, place] = (words >> np.uint64(place * bits)) & np.uint64(2**bits - 1)
    return codes.ravel()[:count]
