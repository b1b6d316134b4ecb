"""The tensors whose elements a loss adds up, and what each element was computed from."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import math
import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.autograd import grad

from .graph import Edge, Graph

_SUMS = re.compile(r"(Sum|Mean|Nansum)Backward")
_COPIES = re.compile(r"(Neg|ToCopy|Clone|Alias|View|UnsafeView|Squeeze|Unsqueeze)Backward")
# Linear where the result is one number. On vectors, a sum joins its arguments' elements.
_ADDS = re.compile(r"(Add|Sub|Rsub|Where|MaskedFill|NanToNum|Select)Backward")
_SCALES = re.compile(r"(Mul|Div)Backward")
# Each takes a function of its arguments' elements and sums it, in one node.
_CRITERIA = re.compile(
    r"(NllLoss(2D)?|MseLoss|BinaryCrossEntropy(WithLogits)?|SmoothL1Loss|HuberLoss|SoftMarginLoss"
    r"|Multi(label)?MarginLoss|Dot)Backward"
)
# Each hands its arguments on, for the sake of a hook.
_RELAYS = ("_DDPSinkBackward", "BackwardHookFunctionBackward")


class Loss:
    """A loss as a weighted sum of elements. It has examples if each element is of just one.

    Attributes:
        summands: The tensors that are added up. Those in one tuple meet element by element, as
            the two sides of a squared error do.
        subtotals: The sums over some axes that lie on the way.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.summands: list[tuple[Edge, ...]] = []
        self.subtotals: list[Edge] = []
        waiting = list(graph.roots)
        for edge in waiting:  # which grows meanwhile
            name, children = graph.names[edge[0]], graph.children[edge[0]]
            is_scalar = math.prod(graph.shape(edge)) == 1
            if parts := self._linear_parts(edge, is_scalar=is_scalar):
                waiting += [part for part in dict.fromkeys(parts) if part not in waiting]
                if _SUMS.match(name) and not is_scalar:
                    self.subtotals.append(edge)
            elif is_scalar and _CRITERIA.match(name) and edge not in graph.sites:
                self.summands.append(children)
            else:
                self.summands.append((edge,))
        self.edges = [edge for summand in self.summands for edge in summand]

    def _linear_parts(self, edge: Edge, *, is_scalar: bool) -> Sequence[Edge]:
        graph, (place, slot) = self._graph, edge
        name, children = graph.names[place], graph.children[place]
        if edge in graph.sites:
            return ()
        if name in _RELAYS:
            child, output = graph.nodes[place].next_functions[slot]
            return [(graph.places[child], output)]
        if _SUMS.match(name) or _COPIES.match(name) or (is_scalar and _ADDS.match(name)):
            return children
        if self._lists_scalars(edge):
            return children
        is_scaled = _SCALES.match(name) and len(children) == 1
        if is_scaled and (is_scalar or self._lists_scalars(children[0])):
            is_divisor = name.startswith("Div") and graph.nodes[place].next_functions[0][0] is None
            return () if is_divisor else children
        return ()

    def _lists_scalars(self, edge: Edge) -> bool:
        graph = self._graph
        return graph.names[edge[0]].startswith(("Stack", "Cat")) and all(
            math.prod(graph.shape(child)) == 1 for child in graph.children[edge[0]]
        )

    def push(
        self, origins: Sequence[Edge], changes: Sequence[Mapping[Edge, Tensor]]
    ) -> list[list[Tensor]] | None:
        """Return how each summand moves under each change of the origins, if autograd can tell.

        A backward pass is linear in its signal, so its own backward pass runs forward.
        """
        graph = self._graph
        likes = [graph.like(summand[0]) for summand in self.summands]
        seeds = [
            torch.zeros(x.shape, dtype=x.dtype, device=x.device, requires_grad=True) for x in likes
        ]
        # Unequal weights, lest the two sides of a difference cancel.
        with torch.enable_grad():
            signals = [
                (seed * 2.0**-side).to(graph.like(edge).dtype)
                for seed, summand in zip(seeds, self.summands, strict=True)
                for side, edge in enumerate(summand)
            ]
        try:
            pulled = graph.pull(self.edges, origins, signals, create_graph=True)
            reached = dict(zip(origins, pulled, strict=True))
            moves = []
            for change in changes:
                ends = {x: end for x in change if (end := reached[x]) is not None}
                steps = [change[x].reshape(end.shape).to(end) for x, end in ends.items()]
                found = grad(
                    [*ends.values()], seeds, steps, retain_graph=True, materialize_grads=True
                )
                moves.append([move.detach() for move in found])
        except RuntimeError:  # such as CTC, which has no second derivative
            return None
        return moves
