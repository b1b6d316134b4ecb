"""One backward pass: hooks that turn each layer's signal into its parameters' statistics."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .calls import only_each, pull_all, pull_each
from .graph import Edge, Graph
from .layers import is_sequence_layer
from .probe import Broadcast, Plan
from .terms import Term, widen

# The gradient of their first argument is the signal itself, summed where it was broadcast.
_HAND_ON = ("AddBackward0", "ExpandBackward0", "RepeatBackward0")


class Backward:
    """Collects the terms of each parameter until its gradient is in. Nothing waits for the host.

    Attributes:
        examples: The size of the batch.
        factor: What each term is multiplied by.
        precision: That of the coarsest signal so far.
        has_float16: Whether a signal was in the precision that needs a `GradScaler`.
        witnesses: The first layers' inputs and signals by example, which any NaN has reached.
    """

    def __init__(self, graph: Graph, plan: Plan, examples: int, factor: float) -> None:
        self._graph, self._plan = graph, plan
        self.examples, self.factor = examples, factor
        self.precision, self.has_float16 = 0.0, False
        self.witnesses: list[Tensor] = []
        self._pending: dict[Tensor, list[Term]] = defaultdict(list)
        self._derived: set[Tensor] = set()
        self._shares: dict[Edge, Tensor] = {}

    def attach(self, hooks: contextlib.ExitStack, guard: Callable[..., None]) -> None:
        """Hook the graph's nodes. `guard(work, *arguments, signal)` runs each piece of work."""

        def on_signal(edge: Edge, work: Callable[..., None], *arguments: Any) -> None:
            def hook(signals: Sequence[Tensor | None]) -> None:
                if signals[edge[1]] is not None:
                    guard(work, *arguments, signals[edge[1]])

            hooks.enter_context(self._graph.nodes[edge[0]].register_prehook(hook))

        for edge, broadcasts in self._plan.shared.items():
            for broadcast in broadcasts:
                on_signal(broadcast.result, self._share_out, edge, broadcast)
        for edge in (*self._plan.layouts, *self._plan.shared):
            on_signal(edge, self._keep_terms, edge)

    def take_terms(self, parameter: Tensor) -> tuple[list[Term], bool]:
        """Return a parameter's terms, and whether all are from modules of a known kind."""
        return self._pending.pop(parameter, []), parameter not in self._derived

    def _keep_terms(self, edge: Edge, signal: Tensor) -> None:
        site = self._graph.sites.pop(edge)  # so that the layer's input can be freed
        call, start = site.call, self._graph.edge(edge)
        assert call is not None
        self.precision = max(self.precision, torch.finfo(signal.dtype).eps, 1e-3 * signal.is_cuda)
        self.has_float16 |= signal.dtype == torch.float16
        signal = signal.reshape(site.shape)
        if layout := self._plan.layouts.get(edge):
            terms = call.terms(start, site.output, signal, layout, self.examples, self.factor)
            if not call.input_edges:
                tensors = [signal, call.inputs] if call.layer else [signal]
                self.witnesses += [layout.split(x, self.examples) for x in tensors if x is not None]
        else:
            signals = self._shares.pop(edge) if self.examples > 1 else signal
            terms = call.shared_terms(start, signals.reshape(-1, *site.shape), self.factor)
        if not (call.layer or is_sequence_layer(call.module)):
            self._derived.update(call.parameters.values())
        for name, parameter in call.parameters.items():
            self._pending[parameter].append(terms[name])

    def _share_out(self, site: Edge, broadcast: Broadcast, signal: Tensor) -> None:
        """Keep each example's gradient of a shared site, before autograd sums over them."""
        graph, layout = self._graph, broadcast.layout
        place, operand = broadcast.result[0], broadcast.operand
        if graph.names[place] in _HAND_ON and getattr(graph.nodes[place], "_saved_alpha", 1) == 1:
            shape = graph.shape(operand)
            padded = (self.examples, *[1] * (signal.ndim - len(shape)), *shape)
            shares = layout.split(widen(signal), self.examples).sum_to_size(padded)
        else:
            others = [graph.edge(edge) for edge in graph.children[place] if edge != operand]
            parts = only_each(signal, layout, self.examples)
            [shares] = pull_each(graph.edge(broadcast.result), [graph.edge(operand)], parts, others)
        if operand != site:
            [shares] = pull_all(graph.edge(operand), [graph.edge(site)], shares)
        shares = widen(shares).reshape(self.examples, -1)
        self._shares[site] = self._shares[site] + shares if site in self._shares else shares
