"""One call of a module, and its parameters' terms once the gradient of its output arrives."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import grad
from torch.autograd.graph import GradientEdge
from torch.utils import _pytree as pytree

from . import layers
from .layouts import Layout
from .terms import Formed, Term, widen

_ONE_RESULT = pytree.tree_structure(0)
_ONE_ARGUMENT = pytree.tree_structure(((0,), {}))


def flatten(tree: Any) -> tuple[list[Any], Any]:
    """Flatten a module's result or its `(positional, named)`, the usual ones without a search."""
    match tree:
        case Tensor():
            return [tree], _ONE_RESULT
        case [tuple([Tensor() as inputs]), dict() as named] if not named:
            return [inputs], _ONE_ARGUMENT
    return pytree.tree_flatten(tree)


class Call:
    """What a forward hook keeps.

    Attributes:
        name: The module's, for messages.
        module: What was called.
        parameters: Its own trainable ones.
        layer: The function that factors their gradients, if the module is of a known kind.
        inputs: Its first tensor argument, detached.
        input_edges: Where its arguments join the graph.
    """

    def __init__(
        self, name: str, module: nn.Module, parameters: dict[str, nn.Parameter], arguments: Any
    ) -> None:
        self.name, self.module, self.parameters = name, module, parameters
        self.layer = layers.known_layer(module, parameters)
        leaves, self._structure = flatten(arguments)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        self.input_edges = [GradientEdge(x.grad_fn, x.output_nr) for x in tensors if x.grad_fn]
        self._leaves = [leaf.detach() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self.inputs = next((leaf for leaf in self._leaves if isinstance(leaf, Tensor)), None)
        device = self._device = next(iter(parameters.values())).device
        self._autocast = (
            torch.get_autocast_dtype(device.type),
            torch.is_autocast_enabled(device.type),
        )

    def example_axes(self, shape: Sequence[int], output: int) -> range:
        """Return the axes of an output that examples may lie along."""
        if self.layer or isinstance(self.module, nn.EmbeddingBag):
            return layers.example_axes(self.module, len(shape))
        if layers.is_sequence_layer(self.module) and getattr(self.inputs, "ndim", 0) == 3:
            axis = layers.sequence_batch_axis(self.module, output)
            return range(axis, axis + 1)
        return range(len(shape))

    def sequence_first_size(self) -> int | None:
        """Return the size of the batch, if this is a layer with `batch_first=False`."""
        return layers.sequence_first_size(self.module, self.inputs)

    def terms(
        self,
        edge: GradientEdge,
        output: int,
        signal: Tensor,
        layout: Layout,
        examples: int,
        factor: float,
    ) -> dict[str, Term]:
        """Return each parameter's term, times a factor, for an output that holds the examples."""
        if self.layer:
            assert self.inputs is not None
            inputs, signals = (layout.split(x, examples) for x in (self.inputs, signal))
            return self._factor(inputs, _times(signals, factor))
        if layers.is_linear_bag(self.module):
            owners = layout.spread(torch.arange(examples, device=signal.device), signal.shape[:1])
            positional, named = pytree.tree_unflatten(self._leaves, self._structure)
            rows = _times(signal, factor)
            return layers.bag(self.module, rows, owners, examples, *positional, **named)
        gradients = self._run_again(output, layout.split(widen(signal), examples), layout)
        if gradients is None:
            parts = only_each(signal, layout, examples)
            gradients = pull_each(edge, [*self.parameters.values()], parts, self.input_edges)
        return self._formed(gradients, factor)

    def shared_terms(self, edge: GradientEdge, signals: Tensor, factor: float) -> dict[str, Term]:
        """Return the same for an output that examples share, given each one's gradient of it."""
        if self.layer:
            assert self.inputs is not None
            inputs = self.inputs.expand(len(signals), *self.inputs.shape)
            return self._factor(inputs, _times(signals, factor))
        gradients = pull_all(edge, [*self.parameters.values()], signals, self.input_edges)
        return self._formed(gradients, factor)

    def _factor(self, inputs: Tensor, signals: Tensor) -> dict[str, Term]:
        assert self.layer is not None
        inputs = inputs.to(signals.dtype) if inputs.is_floating_point() else inputs
        return self.layer(self.module, inputs, signals, len(signals))

    def _formed(self, gradients: Sequence[Tensor], factor: float) -> dict[str, Term]:
        # The factor comes last, since half precision needs the loss's scale on the way.
        return {
            name: Formed(_times(rows, factor).reshape(len(rows), 1, -1), has_positions=False)
            for name, rows in zip(self.parameters, gradients, strict=True)
        }

    @torch.enable_grad()
    def _run_again(self, output: int, signals: Tensor, layout: Layout) -> list[Tensor] | None:
        """Run the module on each example alone, unless it draws random numbers or fails so."""
        split = self._split_arguments(signals, layout)
        if not split:
            return None
        weights = {name: weight.detach() for name, weight in self.parameters.items()}

        def pull_back(own: dict[int, Tensor], signal: Tensor) -> Any:
            chosen = [own.get(place, leaf) for place, leaf in enumerate(self._leaves)]

            def run(weights: dict[str, Tensor]) -> Any:
                copies = pytree.tree_map_only(Tensor, Tensor.clone, chosen)  # it may work in place
                positional, named = pytree.tree_unflatten(copies, self._structure)
                with torch.autocast(self._device.type, *self._autocast, cache_enabled=False):
                    result = torch.func.functional_call(self.module, weights, positional, named)
                return widen(pytree.tree_leaves(result)[output])

            gradients = torch.func.vjp(run, weights)[1](signal)[0]
            return [gradients[name] for name in weights]

        with _restoring_generators(self._device) as has_drawn:
            try:
                with _quiet_vmap():
                    return list(torch.func.vmap(pull_back)(split, signals))
            except Exception as error:  # the user's code fails in its own way
                if "randomness" in str(error):
                    return None
            # Recurrent layers, and code that branches on values, cannot be vectorized.
            singles = []
            for index, signal in enumerate(signals):
                try:
                    singles.append(pull_back({at: x[index] for at, x in split.items()}, signal))
                except Exception:
                    return None
                if has_drawn():
                    return None
        return [torch.stack(rows) for rows in zip(*singles, strict=True)]

    def _split_arguments(self, signals: Tensor, layout: Layout) -> dict[int, Tensor]:
        """Return, by their places, the arguments that hold examples, each with an axis for them."""
        module, examples = self.module, len(signals)
        positional, named = pytree.tree_unflatten(self._leaves, self._structure)
        if isinstance(module, nn.EmbeddingBag) or (
            isinstance(module, nn.RNNBase) and getattr(self.inputs, "ndim", 0) != 3  # packed
        ):
            return {}
        mask = positional[5] if len(positional) > 5 else named.get("attn_mask")
        split = {}
        for place, leaf in enumerate(self._leaves):
            if not isinstance(leaf, Tensor):
                continue
            axis = layout.axis
            if isinstance(module, nn.RNNBase):
                axis = 0 if leaf is self.inputs and module.batch_first else 1
            elif isinstance(module, nn.MultiheadAttention):
                if leaf is mask and leaf.ndim == 2:  # it may happen to be as long as the batch
                    continue
                axis = 0 if module.batch_first or leaf is mask or leaf.ndim == 2 else 1
            is_stock = isinstance(module, nn.RNNBase | nn.MultiheadAttention)
            sizes = (examples, examples * signals.size(layout.axis + 1))
            if leaf.ndim > axis and (is_stock or leaf.size(axis) in sizes):
                if leaf.size(axis) % examples:
                    return {}
                split[place] = Layout(axis, layout.order).split(leaf, examples)
        return split


def _times(tensor: Tensor, factor: float) -> Tensor:
    return widen(tensor) if factor == 1 else widen(tensor) * factor


def only_each(signal: Tensor, layout: Layout, examples: int) -> Iterator[Tensor]:
    """Yield a signal once for each example, with zeros for all the others."""
    owners = layout.spread(torch.arange(examples, device=signal.device), signal.shape)
    return (signal.where(owners == index, 0) for index in range(examples))


def pull_each(
    start: GradientEdge, ends: Sequence[Any], signals: Any, cut: Sequence[GradientEdge] = ()
) -> list[Tensor]:
    """Send signals back through the graph, one by one, and stack what reaches each end.

    Nothing passes the edges in `cut`, behind which another use of an end has its own term.
    """
    with _cutting(cut):
        singles = [_pull(start, ends, signal) for signal in signals]
    return [torch.stack(rows) for rows in zip(*singles, strict=True)]


def pull_all(
    start: GradientEdge, ends: Sequence[Any], signals: Tensor, cut: Sequence[GradientEdge] = ()
) -> list[Tensor]:
    """Do as `pull_each`, in one pass if the nodes on the way allow it."""
    if len(signals) > 1:
        with contextlib.suppress(RuntimeError), _cutting(cut), _quiet_vmap():
            return list(torch.func.vmap(lambda signal: _pull(start, ends, signal))(signals))
    return pull_each(start, ends, signals, cut)


def _pull(start: GradientEdge, ends: Sequence[Any], signal: Tensor) -> list[Tensor]:
    like = start.node._input_metadata[start.output_nr]
    found = grad([start], ends, [signal.reshape(like.shape)], retain_graph=True, allow_unused=True)
    return [
        torch.zeros_like(end) if gradient is None else gradient.to_dense()
        for end, gradient in zip(ends, found, strict=True)
    ]


@contextlib.contextmanager
def _cutting(edges: Sequence[GradientEdge]) -> Iterator[None]:
    def silence(slot: int) -> Callable[[Any], Any]:
        return lambda signals: tuple(
            torch.zeros_like(signal) if place == slot and signal is not None else signal
            for place, signal in enumerate(signals)
        )

    with contextlib.ExitStack() as hooks:
        for edge in edges:
            hooks.enter_context(edge.node.register_prehook(silence(edge.output_nr)))
        yield


@contextlib.contextmanager
def _quiet_vmap() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        yield


@contextlib.contextmanager
def _restoring_generators(device: torch.device) -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether random numbers were drawn since the block began."""
    devices = [] if device.type == "cpu" else [device]

    def states() -> list[Tensor]:
        others = [torch.get_device_module(x).get_rng_state(x) for x in devices]
        return [torch.get_rng_state(), *others]

    before = states()
    with torch.random.fork_rng(devices, device_type=device.type):
        yield lambda: not all(map(torch.equal, before, states()))
