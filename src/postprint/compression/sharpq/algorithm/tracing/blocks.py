"""How a model divides into blocks, found by running it once."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from postprint.core.errors import InputError, PostprintError
from ...options import SAMPLES_PER_STEP
from .batches import Batch, tensors_in
from .layers import find_layers, is_inside, joined, matching_modules
from .outputs import first_float, read_prediction

_BYTES_PER_BATCH = 1.25 * 2**30


@dataclass
class Trace:
    """What one sample showed.

    Attributes:
        calls: How often each module was called, in order of first use.
        shapes: The shape of the main output of each module that has one.
        activation_bytes: About what a backward pass would hold.
        positions: For each layer that was called, how many rows it multiplied.
        streams: For each layer whose input is also that of a larger module, and so may be a
            residual stream, the outermost such module.
    """

    calls: Counter[str] = field(default_factory=Counter)
    shapes: dict[str, torch.Size] = field(default_factory=dict)
    activation_bytes: int = 0
    positions: Counter[str] = field(default_factory=Counter)
    streams: dict[str, str] = field(default_factory=dict)

    @property
    def batch_size(self) -> int:
        """The samples to pass at once: a step's worth, halved until they fit in memory."""
        size = SAMPLES_PER_STEP
        while size > 1 and size * self.activation_bytes > _BYTES_PER_BATCH:
            size //= 2
        return size

    def is_simple(self, name: str) -> bool:
        """Return whether a module runs once and returns floats, as a block must."""
        return self.calls[name] == 1 and name in self.shapes


@dataclass(frozen=True)
class Block:
    """A module that is reconstructed as a whole.

    Attributes:
        name: Its name in the model.
        layers: Its layers' names, those that are called coming first and in that order.
        channel_axis: Where its output has the channels.
        last_reader: The last block that reads its output. The model's output counts as one more.
        is_stem: It holds only the model's first layer.
    """

    name: str
    layers: tuple[str, ...]
    channel_axis: int
    last_reader: int
    is_stem: bool


def trace(model: nn.Module, sample: Batch, *, place: str) -> Trace:
    """Run one sample, and record what is called.

    Raises:
        InputError: The model fails on it, or its output is not finite.
    """
    found, layers = Trace(), {layer.name: layer for layer in find_layers(model)}

    held = Counter(parent for name in layers for parent in _parents(name))
    entered: dict[str, Any] = {}  # the first input of each running module of several layers

    def enter(name: str, _: object, args: Any) -> None:
        found.calls[name] += 1
        if args and name in layers:
            if parents := [parent for parent, first in entered.items() if first is args[0]]:
                found.streams[name] = parents[0]
        elif args and held[name] > 1:
            entered[name] = args[0]

    def record(name: str, module: nn.Module, _: object, output: Any) -> None:
        entered.pop(name, None)
        if (main := first_float(output)) is not None and main.ndim:
            found.shapes[name] = main.shape
            found.activation_bytes += 0 if any(module.children()) else main.nbytes
            if name in layers:
                found.positions[name] += main.numel() // layers[name].outputs

    with contextlib.ExitStack() as hooks, torch.no_grad():
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(partial(enter, name)))
            hooks.enter_context(module.register_forward_hook(partial(record, name)))
        with explaining_failure(sample, place):
            values = read_prediction(sample.run(model)).values
    if not values.isfinite().all():
        raise InputError(f"model: its output on {place} is not finite. Check its weights.")
    found.activation_bytes += 6 * values.nbytes  # a softmax and its probe
    return found


@contextlib.contextmanager
def explaining_failure(batch: Batch, place: str) -> Iterator[None]:
    """Turn an error of the model on a batch into one that gives the shapes it was passed."""
    try:
        yield
    except PostprintError:
        raise
    except Exception as error:
        shapes = ", ".join(f"{tuple(each.shape)} {each.dtype}" for each in batch.tensors)
        raise InputError(
            f"{place}: the model fails on inputs of {shapes} ({type(error).__name__}: {error}).\n"
            "Give inputs as the model takes them, with the samples on the first axis."
        ) from error


def find_blocks(
    model: nn.Module, sample: Batch, traced: Trace, patterns: Sequence[str] | None
) -> list[Block]:
    """Return the blocks in the order in which they run. Each other layer is a block of its own.

    Args:
        model: In float.
        sample: What `traced` was made from.
        traced: The model's trace.
        patterns: Globs that name the blocks. With none, they are found in containers.
    """
    order = {name: place for place, name in enumerate(traced.calls)}
    layers = {layer.name: layer for layer in find_layers(model)}
    ordered = sorted(layers, key=lambda name: order.get(name, len(order)))
    if patterns is None:
        names = _repeated_children(model, ordered, traced)
    else:
        names = _named_blocks(model, patterns, traced)
    loose = [name for name in ordered if not is_inside(name, names) and traced.is_simple(name)]
    names += [_with_surroundings(name, ordered, traced) for name in loose]
    names.sort(key=order.__getitem__)

    blocks = []
    for name, last_reader in zip(names, _last_readers(model, sample, names), strict=True):
        inside = [each for each in ordered if is_inside(each, [name])]
        called = [layers[each] for each in inside if each in traced.shapes]
        shape = traced.shapes[name]
        axis = 1 if len(shape) > 3 else -1
        if called and len(shape) > 2:
            preferred = (1, -1) if called[-1].kernel_axes else (-1, 1)
            width = called[-1].outputs
            axis = next((each for each in preferred if shape[each] == width), axis)
        blocks.append(Block(name, tuple(inside), axis, last_reader, inside == ordered[:1]))
    return blocks


@contextlib.contextmanager
def standing_in(model: nn.Module, forwards: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Call these functions in place of the named modules."""
    modules = [model.get_submodule(name) for name in forwards]
    own = [vars(module).get("forward") for module in modules]
    try:
        for module, forward in zip(modules, forwards.values(), strict=True):
            vars(module)["forward"] = forward
        yield
    finally:
        for module, original in zip(modules, own, strict=True):
            vars(module).pop("forward", None)
            if original is not None:
                vars(module)["forward"] = original


@contextlib.contextmanager
def without_caches(model: nn.Module) -> Iterator[None]:
    """Turn off the key-value cache of language models, which would grow with every step."""
    configurations: list[Any] = [getattr(module, "config", None) for module in model.modules()]
    caching = [each for each in configurations if getattr(each, "use_cache", False)]
    try:
        for configuration in caching:
            configuration.use_cache = False
        yield
    finally:
        for configuration in caching:
            configuration.use_cache = True


def _repeated_children(model: nn.Module, layers: Sequence[str], traced: Trace) -> list[str]:
    """Return the innermost modules of several layers that a container holds with their like."""
    found = []
    for parent, container in model.named_modules():
        if isinstance(container, nn.ModuleList | nn.Sequential):
            kinds = Counter(type(child) for child in container)
            for key, child in container.named_children():
                name = joined(parent, key)
                is_repeated = kinds[type(child)] > 1 or len(kinds) == 1
                if is_repeated and traced.is_simple(name) and _count_inside(name, layers) > 1:
                    found.append(name)
    return [name for name in found if _count_inside(name, found) == 1]


def _named_blocks(model: nn.Module, patterns: Sequence[str], traced: Trace) -> list[str]:
    matches = matching_modules(model, patterns, option="blocks")
    outermost = [name for name in matches if not is_inside(name, set(matches) - {name})]
    for name in outermost:
        if not traced.is_simple(name):
            raise InputError(
                f'blocks: "{name}" is called {traced.calls[name]} times in a pass, and a block '
                "must be called once and return floats. Name its parent or its children."
            )
    return outermost


def _with_surroundings(name: str, layers: Sequence[str], traced: Trace) -> str:
    """Widen a lone layer to the largest module with no other, which takes in its norm and ReLU."""
    alone = [each for each in _parents(name) if _count_inside(each, layers) == 1]
    return [each for each in alone if traced.is_simple(each)][-1]


def _parents(name: str) -> list[str]:
    """Return a module's name, and those of the modules that hold it, from the inside out."""
    return [name.rsplit(".", depth)[0] for depth in range(name.count(".") + 1)]


def _count_inside(parent: str, names: Sequence[str]) -> int:
    return sum(is_inside(name, [parent]) for name in names)


def _last_readers(model: nn.Module, sample: Batch, names: Sequence[str]) -> list[int]:
    """Spoil each block's output in turn, with the others replayed, and see whose input changes."""
    outputs: dict[str, Any] = {}
    with contextlib.ExitStack() as hooks:
        for name in names:
            keep = partial(lambda name, _, __, output: outputs.update({name: _copy(output)}), name)
            hooks.enter_context(model.get_submodule(name).register_forward_hook(keep))
        sample.run(model)

    def readings(spoiled: str | None) -> list[list[Tensor]]:
        seen = []

        def replay(name: str, /, *args: Any, **kwargs: Any) -> Any:
            seen.append(tensors_in(_copy((args, kwargs))))
            return _copy(outputs[name], spoil=name == spoiled)

        with standing_in(model, {name: partial(replay, name) for name in names}):
            seen.append(tensors_in(sample.run(model)))
        return seen

    expected, readers = readings(None), []
    for index, name in enumerate(names):
        try:
            pairs = enumerate(zip(expected, readings(name), strict=True))
            changed = [place for place, pair in pairs if not all(map(torch.equal, *pair))]
        except Exception:  # the model's own code choked on the value, so it does read it
            changed = [len(names)]
        readers.append(max(changed, default=index))
    return readers


def _copy(tree: Any, *, spoil: bool = False) -> Any:
    def copy(tensor: Tensor) -> Tensor:
        return tensor * torch.nan if spoil and tensor.is_floating_point() else tensor.clone()

    return pytree.tree_map_only(Tensor, copy, tree)
