"""Pass the stimuli through a model, and pool each layer to one vector for each."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.errors import InputError, PostprintError, check_choice
from postprint.core.progress import progress
from postprint.core.tables import TableLike
from postprint.models.devices import choose_device
from postprint.models.modes import evaluating
from ..files.inputs import as_ids
from ..files.networks import Network, Preprocess, names_features, open_network
from ..files.stimuli import Stimuli, read_stimuli
from ..options import MODALITIES, POOLS
from .features import Features, choose_layers, keep_layers

_GRID = 4

Batch = tuple[list[int], Tensor]  # the stimulus of each input, and the inputs


def extract(
    model: Any,
    stimuli: TableLike | Stimuli | None = None,
    *,
    layers: Sequence[str] | None = None,
    pool: str = "mean",
    preprocess: Preprocess | None = None,
    revision: str | None = None,
    untrained: bool = False,
    modality: str | None = None,
    ids: Iterable[Any] | None = None,
    batch_size: int = 16,
    seed: int = 0,
    device: str = "auto",
) -> Features:
    """Return a model's features for each stimulus, in evaluation mode.

    Args:
        model: A name on the Hugging Face hub, a folder, a `torch.nn.Module`, a `file.py:name`
            that builds one, or an `.npz` file of features. A module is left as it was.
        stimuli: A table with `id`, and `image` or `caption`. An `.npz` file needs none.
        layers: The layers wanted. By default every hidden state, from `layer_0`; or a plain
            module's children. Any name from its `named_modules` will do.
        pool: For pictures: the `mean` over tokens or space, the `cls` token, or `grid4`, the
            means of 4 by 4 cells. Text is averaged over its tokens, and then over captions.
        preprocess: From a picture, as `uint8` of shape `(height, width, 3)`, to its tensor. By
            default the model's own processor; for a plain module, channels first from 0 to 1.
        revision: The hub's branch or commit, a folder's sub-folder, or `file.py:name`'s argument.
        untrained: Use the same architecture with random weights, as a baseline.
        modality: `vision` or `language`, for a model that has both or an `.npz` file.
        ids: The stimuli wanted, if not all, such as `BrainData.stimulus_ids`.
        batch_size: The most inputs in a pass.
        seed: Fixes the random weights.
        device: `auto` (CUDA, MPS, then CPU), `cpu`, `cuda:1` and so on.
    """
    check_choice("pool", pool, POOLS)
    if modality is not None:
        check_choice("modality", modality, MODALITIES)
    check_count("batch_size", batch_size, most=MAX_ITEMS)
    layers = [layers] if isinstance(layers, str) else layers
    if names_features(model):
        if untrained:
            raise InputError(f"{model}: holds features, so it has no untrained copy.")
        saved = keep_layers(Features.load(model), layers)
        return replace(
            saved, modality=modality or saved.modality, revision=revision or saved.revision
        )
    if stimuli is None:
        raise InputError("the model needs stimuli. Give a table with id, and image or caption.")
    shown = read_stimuli(stimuli)
    shown = shown if ids is None else shown.select(as_ids(ids, "ids"))
    chosen, revision = choose_device(device), revision or ""
    network = open_network(
        model,
        revision=revision,
        modality=modality,
        preprocess=preprocess,
        untrained=untrained,
        seed=seed,
    )
    shown.require(network.modality)
    is_text = network.modality == "language"
    counts = np.array([len(each) if is_text else 1 for each in shown.captions], dtype=np.float32)
    reader = _Reader(network, layers, "mean" if is_text else pool)
    sums: dict[str, Any] = {}
    with (
        _running(network, chosen),
        progress("extracting", int(counts.sum()), unit="input") as advance,
    ):
        for rows, batch in _batches(_inputs(network, shown), batch_size):
            for name, values in reader.read(batch.to(chosen)).items():
                if name not in sums:
                    sums[name] = np.zeros((len(counts), values.shape[1]), dtype=np.float32)
                np.add.at(sums[name], rows, values.cpu().numpy() / counts[rows, None])
            advance(len(rows))
    return Features(
        sums,
        shown.ids,
        model=f"{network.name} (untrained)" if untrained else network.name,
        revision=revision,
        modality=network.modality,
        params=sum(each.numel() for each in network.module.parameters()),
        depths=reader.depths,
    )


class _Reader:
    """Runs a batch, and returns the wanted layers, pooled."""

    def __init__(self, network: Network, layers: Sequence[str] | None, pool: str) -> None:
        self._network, self._layers, self._pool = network, layers, pool
        self.depths: dict[str, float] = {}
        if not network.has_hidden_states:
            self._modules = dict(network.module.named_modules())
            known = [name for name in self._modules if name]
            wanted = choose_layers(known, layers, network.name) if layers else None
            self._hooked = wanted or _blocks(network.module) or [""]

    def read(self, batch: Tensor) -> dict[str, Tensor]:
        if batch.is_floating_point():
            weights = (x for x in self._network.module.parameters() if x.is_floating_point())
            batch = batch.to(next(weights, batch).dtype)
        if not self._network.has_hidden_states:
            return self._read_hooks(batch)
        key = "pixel_values" if self._network.modality == "vision" else "input_ids"
        output = self._network.module(**{key: batch}, output_hidden_states=True)
        found = getattr(output, "hidden_states", None) or getattr(
            output, "encoder_hidden_states", ()
        )
        if not found:
            raise InputError(f"{self._network.name}: gives no hidden states. Name another model.")
        states = {f"layer_{index}": state for index, state in enumerate(found)}
        self.depths = {name: at / max(1, len(states) - 1) for at, name in enumerate(states)}
        names = choose_layers(states, self._layers, self._network.name)
        return {name: self._pooled(name, states[name], batch) for name in names}

    def _read_hooks(self, batch: Tensor) -> dict[str, Tensor]:
        pooled: dict[str, Tensor] = {}
        ends: dict[str, int] = {}
        calls = 0

        def count(*_: Any) -> None:
            nonlocal calls
            calls += 1

        def keep(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
            state = output[0] if isinstance(output, tuple | list) else output
            pooled[name], ends[name] = self._pooled(name, state, batch), calls

        with contextlib.ExitStack() as hooks:
            for module in self._modules.values():
                if not list(module.children()):
                    hooks.enter_context(module.register_forward_hook(count))
            for name in self._hooked:
                hook = partial(keep, name or "output")
                hooks.enter_context(self._modules[name].register_forward_hook(hook))
            self._network.module(batch)
        if idle := [name for name in self._layers or () if name not in pooled]:
            raise InputError(f'{self._network.name}: "{idle[0]}" never runs. Name another layer.')
        self.depths = {name: end / max(1, calls) for name, end in ends.items()}
        return pooled

    def _pooled(self, name: str, output: object, batch: Tensor) -> Tensor:
        place, size = f'{self._network.name}, layer "{name}"', len(batch)
        if not (isinstance(output, Tensor) and output.shape[:1] == (size,) and output.ndim <= 4):
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"{place}: expected a tensor with a row for each of {size} inputs, found {found}. "
                "Name other layers."
            )
        state = output.float()
        if state.ndim <= 2:
            return state.reshape(size, -1).clone()  # the next layer may work in place
        if state.ndim == 4 and _has_channels_last(state, batch):
            state = state.permute(0, 3, 1, 2)
        if self._pool == "mean":
            return state.mean(dim=1) if state.ndim == 3 else state.mean(dim=(2, 3))
        if self._pool == "cls":
            if state.ndim == 4 or math.isqrt(state.shape[1]) ** 2 == state.shape[1] > 1:
                raise InputError(f"{place}: is a map, with no cls token. Pool by mean or grid4.")
            return state[:, 0].clone()
        if state.ndim == 3:  # the patches come last, after any class and register tokens
            side = math.isqrt(state.shape[1])
            state = state[:, -(side**2) :].transpose(1, 2).reshape(size, -1, side, side)
        return nn.functional.adaptive_avg_pool2d(state.cpu(), _GRID).flatten(1)


def _has_channels_last(state: Tensor, batch: Tensor) -> bool:
    """A square picture gives a square map, which Swin and its kin put before the channels."""
    is_square = batch.ndim == 4 and batch.shape[2] == batch.shape[3]
    return is_square and state.shape[1] == state.shape[2] != state.shape[3]


def _blocks(module: nn.Module, prefix: str = "") -> list[str]:
    """Return the names of a module's children, and of the members of those that are lists."""
    names = []
    for name, child in module.named_children():
        is_list = isinstance(child, nn.ModuleList | nn.ModuleDict)
        names += _blocks(child, f"{prefix}{name}.") if is_list else [prefix + name]
    return names


def _inputs(network: Network, stimuli: Stimuli) -> Iterator[tuple[int, Tensor]]:
    if network.modality == "vision":
        for row, pixels in enumerate(stimuli.pictures()):
            yield row, torch.as_tensor(network.prepare(pixels))
        return
    tokens = [
        (row, network.prepare(x)) for row, texts in enumerate(stimuli.captions) for x in texts
    ]
    # Captions of one length go together, so that no padding can reach a mean.
    for row, ids in sorted(tokens, key=lambda pair: -len(pair[1])):
        yield row, torch.tensor(ids)


def _batches(inputs: Iterable[tuple[int, Tensor]], size: int) -> Iterator[Batch]:
    """Stack neighbors of one shape."""
    rows: list[int] = []
    tensors: list[Tensor] = []
    for row, tensor in inputs:
        if tensors and (len(tensors) == size or tensor.shape != tensors[0].shape):
            yield rows, torch.stack(tensors)
            rows, tensors = [], []
        rows.append(row)
        tensors.append(tensor)
    if tensors:
        yield rows, torch.stack(tensors)


@contextlib.contextmanager
def _running(network: Network, device: torch.device) -> Iterator[None]:
    """Lend the module to a device in evaluation mode, and explain a pass that fails."""
    module = network.module
    home = next(module.parameters(), torch.empty(0)).device
    module.to(device)
    try:
        with evaluating(module), torch.no_grad():
            yield
    except PostprintError:
        raise
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"{network.name}: failed on the stimuli ({cause}).\n"
            "Check that its preprocessing gives the size that it expects."
        ) from error
    finally:
        module.to(home)
