"""`track`: the statistics of the backward passes in a block.

`marking.py` notes each layer's output in autograd's graph. When a backward pass starts,
`planning.py` and `probe.py` find the examples in that graph, or refuse. `backward.py` then pairs
each layer's input with the gradient of its output, and `rules.py` sums the statistics.
"""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge

from postprint.core.checks import check_number
from postprint.core.errors import InputError, check_choice
from ...options import Level
from ..estimators import not_finite
from ..statistics import POWERS, Leaf, Stat, resolve
from . import marking, planning, ranks
from .backward import Backward
from .graph import Graph
from .probe import Plan
from .results import GradStats, RunningMeans
from .rules import Reducer
from .terms import widen


@contextlib.contextmanager
def track(
    model: nn.Module,
    stats: Sequence[str | Stat] = ("square",),
    level: Level = "example",
    loss_reduction: Literal["mean", "sum"] = "mean",
    norms: bool = False,
    *,
    loss_scale: float = 1.0,
    batch_axis: int | None = None,
    process_group: Any = None,
) -> Iterator["Tracker"]:
    """Measure per-example gradients during the forward and backward passes of a block.

    Each backward pass is one batch, and several are accumulated. `.grad` is as it would be
    without this, and the hooks are gone when the block ends, however it ends. Under
    `DistributedDataParallel`, the end of the block pools all ranks, so each must run it.

    Args:
        model: Its trainable parameters are measured.
        stats: `square`, `abs`, `sign`, or `Stat`s of your own.
        level: With `token`, a statistic is applied to each position's part of the gradient,
            and summed over the example.
        loss_reduction: Whether a batch's loss is the `mean` or the `sum` of its examples'.
        norms: Also give the length of each example's gradient.
        loss_scale: What you multiply that loss by before `backward`, such as `1 / 4` when you
            accumulate four batches, or `scaler.get_scale()`.
        batch_axis: The examples' axis in the model's first input. It is needed where the model
            does not show it, as when it treats all positions of a sequence apart.
        process_group: The ranks to pool, if you average gradients over them yourself.

    Examples:
        >>> model = nn.Linear(2, 1, bias=False)
        >>> with track(model) as tracker:
        ...     model(torch.tensor([[1.0, 2.0], [3.0, 2.0]])).mean().backward()
        >>> tracker.result().variance()
        {'weight': tensor([[2., 0.]])}
    """
    check_choice("loss_reduction", loss_reduction, ("mean", "sum"))
    check_number("loss_scale", float(loss_scale), above=0)
    if batch_axis is not None and (not isinstance(batch_axis, int) or batch_axis < 0):
        raise InputError(f"batch_axis: expected 0, 1 or a later axis, found {batch_axis!r}.")
    ranks.refuse_sharding(model)
    options = _Options(level, loss_reduction, norms, float(loss_scale), batch_axis, process_group)
    tracker = Tracker(model, stats, options)
    with contextlib.ExitStack() as hooks:
        tracker._attach(hooks)
        yield tracker
    if tracker._group is not None:
        tracker._settle()  # now, so that one rank alone may ask for the result


@dataclass(frozen=True)
class _Options:
    level: Level
    loss_reduction: str
    norms: bool
    loss_scale: float
    batch_axis: int | None
    process_group: Any


# All trackers of one model share its plans.
_PLANS: weakref.WeakKeyDictionary[nn.Module, dict[Hashable, Plan]] = weakref.WeakKeyDictionary()


@dataclass(eq=False)
class _Batch:
    """What is kept of one backward pass. Its checks stay on the device until the result."""

    plan: Plan
    start: int  # the index of its first example among all that were tracked
    examples: int
    factor: float  # from an example's part of the gradient to the gradient of its own loss
    witnesses: list[Tensor]  # by example, to name those that are not finite
    sums: list[Tensor] = field(default_factory=list)  # of each gradient, to see if it is finite
    misfits: dict[str, Tensor] = field(default_factory=dict)
    squares: Any = 0

    def note_gradient(self, gradient: Tensor) -> None:
        self.sums.append(gradient.sum())

    def condense(self) -> None:
        """Keep one number for each example. The last batch, often the only one, is spared this."""
        self.witnesses = [widen(x).reshape(len(x), -1).sum(1) for x in self.witnesses]


class Tracker:
    """What `track` yields."""

    def __init__(self, model: nn.Module, stats: Sequence[str | Stat], options: _Options) -> None:
        self._options, self._stats = options, resolve(stats, options.level, torch)
        self._parameters = {name: x for name, x in model.named_parameters() if x.requires_grad}
        if not self._parameters:
            raise InputError("model: it has no trainable parameters. Set requires_grad on some.")
        self._names: dict[Tensor, str] = {x: name for name, x in self._parameters.items()}
        self._device = next(iter(self._names)).device.type
        self._known = _PLANS.setdefault(model, {})
        self._marker = marking.Marker(model)
        self._batch_size: int | None = None  # of the next batch, if the caller knows it
        self._batches: list[_Batch] = []
        self._gradients = RunningMeans()
        self._means = {name: RunningMeans() for name in self._stats}
        self._plans: dict[str, Leaf] = {}
        self._may_overflow = options.loss_scale > 1
        self._error: InputError | None = None
        self._outcome: GradStats | InputError | None = None

    def result(self) -> GradStats:
        """Return the statistics of all the examples so far, on all ranks.

        With a `loss_scale` above 1, or in float16, an overflow is no error: the result's
        `is_finite` is false, and the optimizers skip that step.

        Raises:
            InputError: They cannot be exact for this model, or a gradient is not finite.
        """
        outcome = self._settle()
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    def explain(self) -> list[Leaf]:
        """Return how each parameter was treated in the last batch that used it."""
        self.result()
        return [
            self._plans.get(name, Leaf(name, "direct", "example", 0)) for name in self._parameters
        ]

    @property
    def _count(self) -> int:
        return self._batches[-1].start + self._batches[-1].examples if self._batches else 0

    @property
    def _group(self) -> Any:
        return self._options.process_group or self._marker.group

    def _settle(self) -> GradStats | InputError:
        if self._outcome is None:
            self._outcome = _caught(self._own_result)
            if self._group is not None:
                self._outcome = _caught(functools.partial(ranks.pool, self._outcome, self._group))
        return self._outcome

    def _own_result(self) -> GradStats:
        if self._error:
            raise self._error
        if not self._batches:
            raise InputError("track: no gradient was seen. Put forward and backward in the block.")
        if not all(batch.sums for batch in self._batches):
            raise InputError("track: a backward pass was cut short, or reached no parameter.")
        count = self._count

        def complete(means: RunningMeans) -> dict[str, Tensor]:
            return {name: means.over(count, name, x) for name, x in self._parameters.items()}

        mean = complete(self._gradients)
        stats = {name: complete(means) for name, means in self._means.items()}
        for name, fn in self._stats.items():
            if fn.at_zero:
                stats[name] = {key: x + fn.at_zero for key, x in stats[name].items()}
        norms = None
        if self._options.norms:
            norms = torch.cat([batch.squares for batch in self._batches]).sqrt()
        is_finite = self._check(norms)
        return GradStats(
            mean, stats, count, norms, self._options.level, self._parameters, is_finite
        )

    def _check(self, norms: Tensor | None) -> bool:
        """Read all the checks in one wait for the device, and return whether all is finite."""
        misfits = [pair for batch in self._batches for pair in batch.misfits.items()]
        sums = [total for batch in self._batches for total in batch.sums]
        device = sums[0].device
        is_finite = torch.stack([total.to(device) for total in sums]).isfinite().all()
        flags = torch.stack([is_finite, *(flag.to(device) for _, flag in misfits)]).tolist()
        if flags[0] and any(flags[1:]):
            self._known.clear()  # so that the next batch is checked in full too
            raise planning.used_outside(misfits[flags[1:].index(True)][0])
        for batch in self._batches:
            batch.plan.is_checked |= flags[0]  # an overflow shows nothing
        if flags[0] or self._may_overflow:
            return bool(flags[0])
        self._batches[-1].condense()
        lines = [(batch.start, line) for batch in self._batches for line in batch.witnesses]
        raise not_finite(
            sorted(
                {
                    start + place
                    for start, line in (lines if norms is None else [(0, norms)])
                    for place in (~line.isfinite()).nonzero().flatten().tolist()
                }
            )
        )

    def _attach(self, hooks: contextlib.ExitStack) -> None:
        self._marker.attach(hooks)
        hooks.enter_context(marking.watching_backward(self._watch))

    def _watch(
        self, outputs: Sequence[Any], inputs: Sequence[Any], creates_graph: bool
    ) -> Callable[[contextlib.ExitStack], None] | None:
        # torch has its own message for the others.
        outputs = [x for x in outputs if isinstance(x, GradientEdge) or x.requires_grad]
        if inputs and not any(isinstance(x, GradientEdge) or x in self._names for x in inputs):
            # A gradient of the data, as for an attack, is no batch. A penalty on it would use the
            # weights outside their layers, and is refused for want of the marks taken here.
            if creates_graph:
                Graph(outputs, self._marker)
            return None
        return self._guard(self._prepare, outputs) if outputs else None

    def _guard(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Keep an error for `result`, so that the backward pass ends and `.grad` is whole."""
        if marking.pause.is_on or self._error:
            return None
        marking.pause.is_on, retained = True, marking.retained_gradients()
        try:
            if torch.is_grad_enabled() or torch.is_autocast_enabled(self._device):
                with torch.no_grad(), torch.autocast(self._device, enabled=False):
                    return work(*arguments)
            # The usual case in a hook, where entering those would take longer than some work.
            return work(*arguments)
        except InputError as error:
            self._error, self._outcome = error, None
            return None
        finally:
            marking.pause.is_on = False
            for activation, gradient in retained:
                activation.grad = gradient

    def _prepare(self, outputs: Sequence[Any]) -> Callable[[contextlib.ExitStack], None] | None:
        """Find the examples of a backward pass, and return the function that hooks it."""
        graph, options = Graph(outputs, self._marker), self._options
        reached = [parameter for parameter in self._names if parameter in graph.leaves]
        if not reached:  # another model's pass
            return None
        self._outcome = None
        plan, examples = planning.find_plan(
            graph, self._known, self._names, options.batch_axis, self._batch_size
        )
        factor = (examples if options.loss_reduction == "mean" else 1) / options.loss_scale
        # Scaling the results instead spares a pass over every signal.
        is_late = self._stats.keys() <= POWERS.keys()
        backward = Backward(graph, plan, examples, 1.0 if is_late else factor)
        batch = _Batch(plan, self._count, examples, factor, backward.witnesses)
        if self._batches:
            self._batches[-1].condense()
        self._batches.append(batch)

        def attach(hooks: contextlib.ExitStack) -> None:
            backward.attach(hooks, self._guard)
            for parameter in reached:
                hook = functools.partial(self._guard, self._reduce, backward, batch, parameter)
                hooks.enter_context(parameter.register_hook(hook))

        return attach

    def _reduce(self, backward: Backward, batch: _Batch, parameter: Tensor, gradient: Any) -> None:
        if gradient is None:
            return
        name, examples = self._names[parameter], batch.examples
        terms, is_plain = backward.take_terms(parameter)
        if not terms:
            raise planning.used_outside(name)
        self._may_overflow |= backward.has_float16
        # The product is also a copy, which later changes to `.grad` cannot reach.
        gradient = widen(gradient.to_dense()) * (batch.factor / examples)
        batch.note_gradient(gradient)
        rest = batch.factor / backward.factor
        reducer = Reducer(terms, gradient, examples, self._stats, self._options.level, rest)
        # On a CPU, torch's own gradient of a norm layer is summed in half precision, and drifts.
        is_rough = backward.precision > 1e-4 and reducer.rule == "direct" and not gradient.is_cuda
        if not is_plain or not (batch.plan.is_checked or is_rough):
            # Summation in another order, and TF32 or half precision, let two gradients differ.
            tolerance = 0.05 if is_rough else max(1e-4, 4 * backward.precision)
            underflow = 2**-22 * backward.factor if backward.has_float16 else 0
            batch.misfits[name] = reducer.misfit(tolerance, underflow)
        means, squares = reducer.reduce(norms=self._options.norms)
        self._gradients.add(name, gradient, batch.start, examples)
        for stat, mean in means.items():
            self._means[stat].add(name, mean, batch.start, examples)
        if squares is not None:
            batch.squares = batch.squares + squares
        self._plans[name] = reducer.plan(name)


def _caught(work: Callable[[], GradStats]) -> GradStats | InputError:
    try:
        return work()
    except InputError as error:
        return error
