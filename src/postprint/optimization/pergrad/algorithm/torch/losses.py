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
_SCALES = re.compile(r"(Mul|Div|Dot|Mv|Mm)Backward")  # linear in one argument at a time
_REARRANGES = re.compile(r"(Slice|Index|IndexSelect|Stack|Cat|Unbind|T|Transpose|Expand)Backward")
# Each takes a function of its arguments' elements and sums it, in one node.
_CRITERIA = re.compile(
    r"(NllLoss(2D)?|MseLoss|BinaryCrossEntropy(WithLogits)?|SmoothL1Loss|HuberLoss|SoftMarginLoss"
    r"|Multi(label)?MarginLoss|Dot)Backward"
)
# Each hands its arguments on, for the sake of a hook.
_RELAYS = ("_DDPSinkBackward", "BackwardHookFunctionBackward")


class Loss:
    """A loss as a weighted sum of elements. It has examples if each element is of just one.

    Args:
        graph: That of the backward pass.
        is_deep: Whether to look through linear steps on vectors too, such as weights that are
            applied after the mean over examples. That also looks behind masks, and parts the
            views that an example's loss joins, so it is the second choice.

    Attributes:
        summands: The tensors that are added up. Those in one tuple meet element by element, as
            the two sides of a squared error do.
    """

    def __init__(self, graph: Graph, *, is_deep: bool = False) -> None:
        self._graph, self._is_deep = graph, is_deep
        self.summands: list[tuple[Edge, ...]] = []
        waiting = self._moving(graph.roots)
        for edge in waiting:  # which grows meanwhile
            if edge in graph.sites:
                self.summands.append((edge,))
            elif parts := self._linear_parts(edge):
                waiting += [part for part in dict.fromkeys(parts) if part not in waiting]
            else:
                self.summands.append(tuple(self._summed_arguments(edge)) or (edge,))
        self.edges = [edge for summand in self.summands for edge in summand]

    def balances_load(self, shallow: "Loss") -> bool:
        """Return whether the weights that this looks past may be experts' loads.

        Those are counted over the batch, but look like constants, since counts have no gradient.
        """
        names = self._graph.names
        added = (names[place] for place, _ in set(self.edges) - set(shallow.edges))
        return "TopkBackward0" in names or "SoftmaxBackward0" in added

    def _moving(self, edges: Sequence[Edge]) -> list[Edge]:
        return [edge for edge in edges if edge in self._graph.moving]

    def _linear_parts(self, edge: Edge) -> Sequence[Edge]:
        graph, (place, slot) = self._graph, edge
        node, name = graph.nodes[place], graph.names[place]
        children = self._moving(graph.children[place])
        if name in _RELAYS:
            child, output = node.next_functions[slot]
            return self._moving([(graph.places[child], output)])
        if _SUMS.match(name) or _COPIES.match(name) or self._lists_scalars(edge):
            return children
        is_open = self._is_deep or math.prod(graph.shape(edge)) == 1
        if _SCALES.match(name) and len(children) == 1:
            first, _ = node.next_functions[0]
            is_divisor = name.startswith("Div") and first is not graph.nodes[children[0][0]]
            is_linear = not is_divisor and (is_open or self._lists_scalars(children[0]))
        elif name == "CopySlices":
            is_linear = self._is_deep and self._is_linear_write(edge)
        else:
            is_linear = bool(
                (is_open and _ADDS.match(name)) or (self._is_deep and _REARRANGES.match(name))
            )
        return children if is_linear else ()

    def _is_linear_write(self, edge: Edge) -> bool:
        """`losses[0] = ...` hides its operation. It is linear if its gradient is constant."""
        graph, like = self._graph, self._graph.like(edge)
        with torch.enable_grad():
            signal = torch.ones(like.shape, dtype=like.dtype, device=like.device)
            gradients = graph.nodes[edge[0]](signal)
        gradients = gradients if isinstance(gradients, tuple) else (gradients,)
        return not any(x is not None and x.requires_grad for x in gradients)

    def _summed_arguments(self, edge: Edge) -> Sequence[Edge]:
        """Return the arguments of a node that sums a function of their elements, if it does."""
        graph, place, power = self._graph, edge[0], 1
        if math.prod(graph.shape(edge)) != 1:
            return ()
        if graph.names[place] == "PowBackward0":
            power, place = graph.nodes[place]._saved_exponent, graph.children[place][0][0]
        if graph.names[place] == "LinalgVectorNormBackward0":
            is_sum = graph.nodes[place]._saved_ord == power
        else:
            is_sum = place == edge[0] and bool(_CRITERIA.match(graph.names[place]))
        return self._moving(graph.children[place]) if is_sum else ()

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
