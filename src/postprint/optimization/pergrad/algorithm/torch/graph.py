"""Autograd's graph below a loss, and the places in it that the forward hooks marked."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import grad
from torch.autograd.graph import GradientEdge, get_gradient_edge

from .calls import Call

Edge = tuple[int, int]  # a node's place in `Graph.nodes`, and which of its outputs
# What nodes keep that decides whether they mix examples.
_SETTINGS = ("_saved_dim", "_saved_dims", "_saved_dim0", "_saved_dim1", "_saved_ord")


@dataclass(eq=False)
class Entry:
    """One call of the whole model.

    Attributes:
        inputs: Its tensor arguments that have an axis.
        sequence_first: The batch sizes seen by its layers that have `batch_first=False`.
        batch_first: The batch sizes and lengths seen by those that have `batch_first=True`.
        model: What was called, unless its parts were called alone.
    """

    inputs: list[Tensor]
    sequence_first: set[int] = field(default_factory=set)
    batch_first: set[tuple[int, ...]] = field(default_factory=set)
    model: nn.Module | None = None


@dataclass(frozen=True, eq=False)
class Site:
    """An output of a module that has parameters, or with no `call`, a result of the model.

    Attributes:
        shape: The output's.
        entry: The call of the model that made it, unless a part was called alone.
        call: The call of the module.
        output: Its place among the module's outputs.
    """

    shape: torch.Size
    entry: Entry | None
    call: Call | None = None
    output: int = 0

    @property
    def axes(self) -> range:
        """The axes that examples may lie along."""
        return (
            self.call.example_axes(self.shape, self.output) if self.call else range(len(self.shape))
        )


def mark(tensor: Tensor, tag: Hashable, site: Site) -> None:
    """Note a site in the graph itself, so that it goes when the graph goes."""
    node: Any = tensor.grad_fn
    node.metadata.setdefault(tag, {}).setdefault(tensor.output_nr, site)


class Graph:
    """The nodes that a backward pass will visit. It takes their marks, so each is used once.

    Attributes:
        nodes: In an order that is the same for two graphs of one structure.
        names: Each node's kind, such as `AddBackward0`.
        children: For each node, the edges of its differentiable arguments.
        roots: Where the pass starts.
        sites: The marked edges, in the order in which the forward pass made them.
        leaves: The place of each tensor that collects a gradient.
    """

    def __init__(self, outputs: Sequence[Any], tag: Hashable) -> None:
        starts = [get_gradient_edge(x) if isinstance(x, Tensor) else x for x in outputs]
        self.nodes: list[Any] = list(dict.fromkeys(start.node for start in starts))
        self.places = places = {node: place for place, node in enumerate(self.nodes)}
        self.roots: list[Edge] = [(places[start.node], start.output_nr) for start in starts]
        self.children: list[tuple[Edge, ...]] = []
        self.leaves: dict[Tensor, int] = {}
        sites: dict[Edge, Site] = {}
        for place, node in enumerate(self.nodes):  # which grows meanwhile
            edges = []
            for child, slot in node.next_functions:
                if child is not None:
                    if child not in places:
                        places[child] = len(self.nodes)
                        self.nodes.append(child)
                    edges.append((places[child], slot))
            self.children.append(tuple(edges))
            if marks := node.metadata.pop(tag, None):
                sites.update(((place, slot), site) for slot, site in marks.items())
            elif not edges and hasattr(node, "variable"):
                self.leaves[node.variable] = place
        self.names: list[str] = [node.name().rpartition(":")[2] for node in self.nodes]
        made = sorted(sites, key=lambda edge: self.nodes[edge[0]]._sequence_nr())
        self.sites = {edge: sites[edge] for edge in made}

    def structure(self) -> Hashable:
        """Return what two batches of one model and loss share, whatever their sizes."""
        kinds: Iterable[tuple[Any, Any]] = ((node, type(node)) for node in self.nodes)
        settings = tuple(getattr(node, name) for node, kind in kinds for name in _settings(kind))
        sites = tuple(
            (edge, site.call and id(site.call.module), *(size > 1 for size in site.shape))
            for edge, site in self.sites.items()
        )
        return tuple(self.names), tuple(self.children), settings, sites

    def edge(self, edge: Edge) -> GradientEdge:
        """Return an edge as autograd takes it."""
        return GradientEdge(self.nodes[edge[0]], edge[1])

    def like(self, edge: Edge) -> Any:
        """Return the `shape`, `dtype` and `device` of the gradient along an edge."""
        return self.nodes[edge[0]]._input_metadata[edge[1]]

    def shape(self, edge: Edge) -> tuple[int, ...]:
        """Return the shape of a tensor, which for a site is the one that its module gave it."""
        return tuple((self.sites.get(edge) or self.like(edge)).shape)

    def pull(
        self,
        starts: Sequence[Edge],
        ends: Sequence[Edge],
        signals: Sequence[Tensor],
        *,
        create_graph: bool = False,
    ) -> Sequence[Tensor | None]:
        """Send signals back from some edges, and return what reaches others. `.grad` stays."""
        return grad(
            [self.edge(start) for start in starts],
            [self.edge(end) for end in ends],
            list(signals),
            retain_graph=True,
            create_graph=create_graph,
            allow_unused=True,
        )

    @functools.cached_property
    def users(self) -> dict[Edge, list[int]]:
        """For each edge, the nodes that take it as an argument."""
        users = defaultdict(list)
        for place, edges in enumerate(self.children):
            for edge in dict.fromkeys(edges):
                users[edge].append(place)
        return users

    @functools.cached_property
    def moving(self) -> set[Edge]:
        """What the model's layers move. The rest is constant here, even if it has a gradient."""
        return set(self.above(self.sites))

    def outputs(self, place: int) -> list[Edge]:
        """Return a node's edges."""
        return [(place, slot) for slot in range(len(self.nodes[place]._input_metadata))]

    def below(self, edges: Iterable[Edge], stop: Collection[Edge] = ()) -> list[Edge]:
        """Return these edges and all that they were computed from, looking past none in `stop`."""
        return _reach(edges, lambda edge: () if edge in stop else self.children[edge[0]])

    def above(self, edges: Iterable[Edge], stop: Collection[Edge] = ()) -> list[Edge]:
        """Return these edges and all that was computed from them, looking past none in `stop`."""

        def onward(edge: Edge) -> list[Edge]:
            return [] if edge in stop else [x for y in self.users[edge] for x in self.outputs(y)]

        return _reach(edges, onward)


@functools.cache
def _settings(kind: Any) -> list[str]:
    if kind.__name__ == "PowBackward0":  # the other kinds' exponents are tensors
        return ["_saved_exponent"]
    return [name for name in _SETTINGS if hasattr(kind, name)]


def _reach(edges: Iterable[Edge], onward: Callable[[Edge], Iterable[Edge]]) -> list[Edge]:
    found = list(dict.fromkeys(edges))
    seen = set(found)
    for edge in found:  # which grows meanwhile
        for other in onward(edge):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found
