"""Finds where the examples lie in each layer's output, or that they do not stay apart.

Shapes cannot tell, since a sequence may be just as long as the batch. So a random signal is sent
back from the loss twice, the second time with each example's part multiplied by a code of its own.
A backward pass is linear, and the codes are signed powers of two, which round nothing. An element
that belongs to one example therefore comes back multiplied by that example's code, and an element
that several examples reach does not.
"""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from postprint.core.errors import InputError
from .graph import Edge, Graph
from .layouts import Layout, layouts_for
from .losses import Loss
from .terms import widen

_CODES = [sign * 2.0**power for power in (0, 1, -1, 2, -2, 3, -3, -4) for sign in (1, -1)]
NO_EXAMPLE = 3.0  # the code of an element that no example moves
_BROADCASTS = re.compile(r"(Add|Sub|Mul|Div|Where|Expand|Repeat|Baddbmm|ScaledDotProduct)")


@dataclass(frozen=True)
class Broadcast:
    """A node that hands a tensor, which all examples share, to each of them.

    Attributes:
        operand: The shared tensor.
        result: The node's output.
        layout: That of the result.
    """

    operand: Edge
    result: Edge
    layout: Layout


@dataclass
class Plan:
    """How each site's gradient is divided among the examples.

    Attributes:
        batch_axis: The examples' axis in the model's input.
        layouts: For each site that holds examples, where they lie.
        shared: For each other site, such as a position embedding, where it meets them.
        is_final: Whether this holds for later batches. Behind weights that start at zero,
            nothing shows until they have moved.
        is_checked: Whether, on some batch, its gradients were seen to add up to autograd's.
    """

    batch_axis: int
    layouts: dict[Edge, Layout] = field(default_factory=dict)
    shared: dict[Edge, list[Broadcast]] = field(default_factory=dict)
    is_final: bool = True
    is_checked: bool = False

    def fits(self, graph: Graph, examples: int) -> bool:
        """Return whether another graph of the same structure has sizes that suit this plan."""
        met = [(x.result, x.layout) for broadcasts in self.shared.values() for x in broadcasts]
        pairs = [*self.layouts.items(), *met]
        return all(layout.fits(graph.shape(edge), examples) for edge, layout in pairs)


class _Echo:
    """What reached a tensor from the plain signal, and from the coded one."""

    def __init__(
        self, plain: Tensor, coded: Tensor, tolerance: float, floor: float = 1e-30
    ) -> None:
        self.plain, self.coded = widen(plain), widen(coded)
        self.is_finite = math.isfinite(self.plain.sum() + self.coded.sum())
        if not self.is_finite:
            unknown = ~(self.plain.isfinite() & self.coded.isfinite())
            self.plain, self.coded = (x.masked_fill(unknown, 0) for x in (self.plain, self.coded))
        self.size = _largest(self.coded)
        self._slack = tolerance * self.size + floor

    def shows(self, codes: Tensor) -> bool:
        """Return whether each element was multiplied by its code."""
        return (
            _largest(self.coded.addcmul(self.plain, codes.to(self.plain), value=-1)) <= self._slack
        )

    def read_codes(self, other: Tensor) -> Tensor:
        """Return each element's nearest code, or 0 if unsure. `other` is from another signal."""
        ratios = self.coded / self.plain
        codes = ratios.abs().log2_().round_().clamp_(-4, 3).exp2_().copysign_(ratios)
        codes.masked_fill_(self.plain.abs() <= self._slack / 32, 0)
        is_still = (self.plain == 0) & (other == 0)
        # Among millions of elements, a few cancel to zero twice by chance.
        if self.is_finite and is_still.sum() > 1e-4 * is_still.numel():
            codes.masked_fill_(is_still, NO_EXAMPLE)
        return codes


class Probe:
    """One test of the idea that a graph has so many examples, along an axis of the model's input.

    Args:
        graph: It is left as it was, and so is `.grad`.
        loss: Its summands.
        inputs: The model's input that holds the examples, if one does.
        examples: Their number.
        batch_axis: Their axis there.
    """

    def __init__(
        self, graph: Graph, loss: Loss, inputs: Tensor | None, examples: int, batch_axis: int
    ) -> None:
        self._graph, self._loss, self._inputs = graph, loss, inputs
        self._examples, self._axis = examples, batch_axis
        self._generator = torch.Generator().manual_seed(0)  # the user's is left alone
        order = torch.randperm(examples, generator=self._generator, device="cpu")
        self._codes = torch.tensor(_CODES, device="cpu")[order % len(_CODES)]
        self._layers = {edge: site.call for edge, site in graph.sites.items() if site.call}
        likes = [like for node in graph.nodes for like in node._input_metadata]
        self._tolerance = _tolerance(likes)
        self._has_float16 = any(like.dtype == torch.float16 for like in likes)
        self.summand_codes: list[Tensor] = []

    def run(self, most_guesses: int | None = None) -> Plan:
        """Return the plan, or raise an `InputError` that says where examples mix."""
        if self._examples == 1:
            return Plan(self._axis, shared={edge: [] for edge in self._layers})
        errors = []
        for guess in itertools.islice(self._guesses(), most_guesses):
            try:
                plan = self._verify(guess)
            except InputError as error:
                errors.append(error)
                continue
            self._refuse_unknown_folds(guess)
            return plan
        raise errors[0]

    def _refuse_unknown_folds(self, guess: Mapping[Edge, Layout]) -> None:
        """Rows that never meet, and that nothing ties to the input, could be in any order."""
        codes = self.summand_codes
        for edge, layout in guess.items():
            other = Layout(layout.axis, "turns" if layout.order == "blocks" else "blocks")
            if layout.order == "whole" or other not in self._options(edge):
                continue
            try:
                plan = self._verify({**guess, edge: other})
            except InputError:
                continue
            if plan.is_final:
                raise InputError(
                    f"model: it gives a tensor of shape {self._graph.shape(edge)} for "
                    f"{self._examples} examples, and nothing shows which rows are whose. Give "
                    "its result an axis of examples, as in logits.view(batch, length, -1)."
                )
        self.summand_codes = codes

    def _options(self, edge: Edge) -> list[Layout]:
        if anchor := self._anchor(edge):
            return [anchor]
        site = self._graph.sites[edge]
        return layouts_for(site.shape, site.axes, self._examples, self._axis)

    def _anchor(self, edge: Edge) -> Layout | None:
        """Return the layout of a layer that reads the model's input, perhaps transposed."""
        call, whole = self._layers.get(edge), self._inputs
        part = call.inputs if call and call.layer else None
        if whole is None or part is None or whole.is_sparse or part.is_sparse:
            return None
        if part.untyped_storage().data_ptr() == whole.untyped_storage().data_ptr():
            step = whole.stride(self._axis)
            for axis in self._graph.sites[edge].axes[: part.ndim]:
                size, stride = part.size(axis), part.stride(axis)
                layout = Layout(axis, "whole" if size == self._examples else "blocks")
                is_even = size * stride == self._examples * step
                if is_even and layout.fits(self._graph.shape(edge), self._examples):
                    return layout
        return None

    def _guesses(self) -> Iterator[dict[Edge, Layout]]:
        """Yield layouts for the sites nearest the loss. The first is nearly always right."""
        options = {edge: found for edge in self._graph.sites if (found := self._options(edge))}
        reached = set(self._graph.below(self._loss.edges, stop=options))
        nearest = [edge for edge in options if edge in reached]
        first = {edge: options[edge][0] for edge in nearest}
        yield first
        # With no layer to tie it to the input, another axis could pass for that of the examples.
        is_anchored = any(map(self._anchor, self._layers))
        for edge in nearest[::-1][:2]:
            for layout in options[edge][:4]:
                if is_anchored or layout.axis <= first[edge].axis:
                    if layout != first[edge]:
                        yield first | {edge: layout}
                    if len(nearest) > 1:  # the others may be shared, or lie otherwise
                        yield {edge: layout}

    def _verify(self, guess: Mapping[Edge, Layout]) -> Plan:
        plan = Plan(self._axis)
        self.summand_codes = self._code_summands(guess, plan)
        apart = []
        for edge, echo in self._listen(list(self._layers)).items():
            if layout := self._match(edge, echo, self._options(edge), plan):
                plan.layouts[edge] = layout
            else:
                apart.append(edge)
        if apart:
            self._find_broadcasts(apart, plan)
        return plan

    def _code_summands(self, guess: Mapping[Edge, Layout], plan: Plan) -> list[Tensor]:
        """Return the code of each element that the loss adds up, by following the examples."""
        shapes = {edge: self._graph.shape(edge) for edge in guess}
        plain = {edge: self._noise(shape) for edge, shape in shapes.items()}
        coded = {x: plain[x] * guess[x].spread(self._codes, shapes[x]) for x in guess}
        other = {edge: self._noise(shape) for edge, shape in shapes.items()}
        moves = self._loss.push(list(guess), [plain, coded, other]) if guess else None
        if moves is None:
            return [self._assume_codes(summand[0]) for summand in self._loss.summands]
        codes = []
        for first, second, third in zip(*moves, strict=True):
            echo = _Echo(first, second, self._tolerance)
            codes.append(echo.read_codes(third))
            if not echo.shows(codes[-1]):
                raise _couples()
            plan.is_final &= echo.is_finite and echo.size > 0
        return codes

    def _assume_codes(self, edge: Edge) -> Tensor:
        shape = self._graph.like(edge).shape
        layouts = layouts_for(shape, range(len(shape)), self._examples, self._axis)
        if not layouts:
            raise _couples()
        return layouts[0].spread(self._codes, shape)

    def _listen(self, ends: Sequence[Edge]) -> dict[Edge, _Echo | None]:
        """Return the echoes. In float16 the signal is as loud as it can be, as a scaler's is."""
        for gain in (256, 16) if self._has_float16 else ():
            echoes = self._send(ends, gain)
            if all(echo.is_finite for echo in echoes.values() if echo):
                return echoes
        return self._send(ends, 1)

    def _send(self, ends: Sequence[Edge], gain: int) -> dict[Edge, _Echo | None]:
        floor = 2.0**-18 if self._has_float16 else 1e-30  # some steps of its smallest numbers
        plain, coded = [], []
        for summand, codes in zip(self._loss.summands, self.summand_codes, strict=True):
            for like in map(self._graph.like, summand):
                noise = self._noise(like.shape).mul_(gain).to(like.device, like.dtype)
                plain.append(noise * (codes != 0).to(like.device))
                coded.append(noise * codes.to(noise))
        first, second = (self._graph.pull(self._loss.edges, ends, x) for x in (plain, coded))
        echoes: dict[Edge, _Echo | None] = dict.fromkeys(ends)
        for end, one, other in zip(ends, first, second, strict=True):
            if one is not None and other is not None:
                shape = self._graph.shape(end)
                echoes[end] = _Echo(
                    one.reshape(shape), other.reshape(shape), self._tolerance, floor
                )
        return echoes

    def _match(
        self, edge: Edge, echo: _Echo | None, layouts: Sequence[Layout], plan: Plan
    ) -> Layout | None:
        for layout in layouts:
            if echo is None or echo.shows(layout.spread(self._codes, self._graph.shape(edge))):
                plan.is_final &= echo is None or (echo.is_finite and echo.size > 0)
                return layout
        return None

    def _find_broadcasts(self, apart: Sequence[Edge], plan: Plan) -> None:
        """Follow each site that holds no examples to the nodes that hand it to all of them."""
        graph = self._graph
        ends = {*graph.above(plan.layouts), *graph.above(self._loss.edges)}
        if mixed := [edge for edge in apart if edge in ends or self._anchor(edge)]:
            raise self._mixes(mixed[-1])
        echoes = self._listen(graph.above(apart, stop=ends))
        for site in reversed(apart):
            plan.shared[site], waiting = [], [site]
            for operand in waiting:  # which grows meanwhile
                for result in (x for user in graph.users[operand] for x in graph.outputs(user)):
                    axes = _broadcast_axes(graph, operand, result)
                    layouts = layouts_for(graph.shape(result), axes, self._examples, self._axis)
                    if layout := self._match(result, echoes[result], layouts, plan):
                        plan.shared[site].append(Broadcast(operand, result, layout))
                    elif result in ends or graph.names[result[0]].startswith(("Sum", "Mean")):
                        raise self._mixes(site)
                    elif result not in waiting:
                        waiting.append(result)

    def _noise(self, shape: Sequence[int]) -> Tensor:
        """Return random numbers that, like their sums, stay within the range of float16."""
        noise = torch.randn(tuple(shape), generator=self._generator, device="cpu")
        return noise.div_(max((1, *shape[-1:])) ** 0.25)

    def _mixes(self, edge: Edge) -> InputError:
        return InputError(
            f"{self._layers[edge].name}: its output, of shape {self._graph.shape(edge)}, does not "
            f"keep the {self._examples} examples apart: a later step mixes them, or they are not "
            f"along axis {self._axis} of the model's input. If the input is sequence-first, pass "
            "batch_axis=1. Otherwise remove the step that mixes them, or freeze this layer."
        )


@contextlib.contextmanager
def hearing_faint_terms(graph: Graph) -> Iterator[None]:
    """Let signals pass a factor near zero as if it were 1.

    A loss's weight that is warmed up, or a gate, starts there and later grows. The graph's
    structure stays the same, so what the factor hides has to be heard now.
    """

    def lift(slot: int, gradients: Sequence[Any], signals: Sequence[Any]) -> Any:
        faint, signal = gradients[slot], signals[0]
        if faint is None or signal is None or faint.shape != signal.shape:
            return None
        return (*gradients[:slot], signal.to(faint.dtype), *gradients[slot + 1 :])

    in_loss = {place for place, _ in graph.below(graph.roots, stop=graph.sites)}
    with contextlib.ExitStack() as hooks:
        for place, node in enumerate(graph.nodes):
            if graph.names[place] == "MulBackward0":
                # Inside the model, the scale of attention and the like are left as they are.
                least = 0.05 if place in in_loss else 1e-3
                for slot, saved in enumerate((node._raw_saved_other, node._raw_saved_self)):
                    factor = saved.data  # as packed, so that no checkpoint runs again
                    if isinstance(factor, Tensor) and factor.numel() == 1 and abs(factor) < least:
                        hooks.enter_context(node.register_hook(functools.partial(lift, slot)))
        yield


def _tolerance(likes: Sequence[Any]) -> float:
    """Return how far an echo may be off, as a share of its largest element.

    Half precision anywhere on the way underflows, and a GPU sums in another order each time.
    """
    if any(like.dtype in (torch.float16, torch.bfloat16) for like in likes):
        return 0.02
    return 1e-5 if all(like.device.type == "cpu" for like in likes) else 2e-3


def _largest(tensor: Tensor) -> float:
    return max(abs(float(end)) for end in tensor.aminmax()) if tensor.numel() else 0.0


def _broadcast_axes(graph: Graph, argument: Edge, output: Edge) -> list[int]:
    """Return the axes of a node's output along which it repeats an argument."""
    if not _BROADCASTS.match(graph.names[output[0]]):
        return []
    operand, result = graph.shape(argument), graph.shape(output)
    padded = [1] * (len(result) - len(operand)) + list(operand)
    if len(padded) > len(result) or any(
        x not in (1, y) for x, y in zip(padded, result, strict=True)
    ):
        return []
    return [axis for axis, size in enumerate(padded) if size == 1]


def _couples() -> InputError:
    return InputError(
        "loss: it is not a sum of separate examples' losses, so no example has a gradient of its "
        "own. Contrastive and load-balancing losses compare examples, and so does the root or "
        "ratio of a batch's sums. Give each example a loss of its own, and take their mean last; "
        "to contrast, detach the other examples. If the input is sequence-first, pass batch_axis=1."
    )
