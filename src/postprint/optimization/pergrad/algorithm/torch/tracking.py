"""Hooks that keep each layer's input and output gradient until its parameters' gradients are in."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils.module_tracker import ModuleTracker

from postprint.core.checks import check_number
from postprint.core.errors import InputError, check_choice
from ...options import Level
from ..estimators import not_finite
from ..statistics import Leaf, Stat, resolve
from .axes import Probe, check_shape
from .layers import Call, own_parameters
from .results import GradStats, RunningMeans
from .rules import Reducer
from .terms import Term, widen


@contextlib.contextmanager
def track(
    model: nn.Module,
    stats: Sequence[str | Stat] = ("square",),
    level: Level = "example",
    loss_reduction: Literal["mean", "sum"] = "mean",
    norms: bool = False,
    *,
    loss_scale: float = 1.0,
) -> Iterator["Tracker"]:
    """Measure per-example gradients during the forward and backward passes of a block.

    Examples lie along the first axis. Several batches in one block are accumulated. `.grad` is
    as it would be without this, and the hooks are gone when the block ends, however it ends.

    Args:
        model: Its trainable parameters are measured.
        stats: `square`, `abs`, `sign`, or `Stat`s of your own.
        level: With `token`, a statistic is applied to each position's part of the gradient,
            and summed over the example.
        loss_reduction: Whether a batch's loss is the `mean` or the `sum` of its examples'.
        norms: Also give the length of each example's gradient.
        loss_scale: What you multiply that loss by before `backward`, such as `1 / 4` when you
            accumulate four batches, or a `GradScaler`'s scale.

    Examples:
        >>> model = nn.Linear(2, 1, bias=False)
        >>> with track(model) as tracker:
        ...     model(torch.tensor([[1.0, 2.0], [3.0, 2.0]])).mean().backward()
        >>> tracker.result().variance()
        {'weight': tensor([[2., 0.]])}
    """
    check_choice("loss_reduction", loss_reduction, ("mean", "sum"))
    check_number("loss_scale", float(loss_scale), above=0)

    def factor(examples: int) -> float:
        return (examples if loss_reduction == "mean" else 1) / loss_scale

    tracker = Tracker(model, stats, level, norms, factor)
    with contextlib.ExitStack() as hooks:
        tracker._attach(hooks)
        yield tracker


@dataclass(eq=False)
class _Batch:
    """The calls that one backward pass will differentiate."""

    examples: int
    start: int = 0  # the index of its first example among all that were tracked
    may_fold: set[str] = field(default_factory=set)
    reduced: set[str] = field(default_factory=set)
    squares: Any = 0
    # Summation in another order, and TF32 or half precision, let two gradients differ this much.
    tolerance: float = 1e-4


class Tracker:
    """What `track` yields."""

    def __init__(
        self,
        model: nn.Module,
        stats: Sequence[str | Stat],
        level: Level,
        norms: bool,
        factor: Callable[[int], float],
    ) -> None:
        self._model, self._level, self._norms, self._factor = model, level, norms, factor
        self._stats = resolve(stats, level, torch)
        self._parameters = {n: each for n, each in model.named_parameters() if each.requires_grad}
        if not self._parameters:
            raise InputError("model: it has no trainable parameters. Set requires_grad on some.")
        self._names = {module: name or "the model" for name, module in model.named_modules()}
        self._open: _Batch | None = None
        self._batches: list[_Batch] = []
        self._pending: dict[Tensor, list[tuple[_Batch, Term]]] = defaultdict(list)
        self._gradients = RunningMeans()
        self._means = {name: RunningMeans() for name in self._stats}
        self._plans: dict[str, Leaf] = {}
        self._is_active = True
        self._probe = Probe(model)
        self._error: InputError | None = None

    def result(self) -> GradStats:
        """Return the statistics of all the examples so far.

        Raises:
            InputError: They cannot be exact for this model, or a gradient is not finite.
        """
        self._raise_any_error()
        count = self._count

        def complete(means: RunningMeans) -> dict[str, Tensor]:
            return {name: means.over(count, name, each) for name, each in self._parameters.items()}

        stats = {name: complete(means) for name, means in self._means.items()}
        for name, fn in self._stats.items():
            if fn.at_zero:
                stats[name] = {key: each + fn.at_zero for key, each in stats[name].items()}
        norms = torch.cat([each.squares for each in self._batches]).sqrt() if self._norms else None
        return GradStats(
            complete(self._gradients), stats, count, norms, self._level, self._parameters
        )

    def explain(self) -> list[Leaf]:
        """Return how each parameter was treated in the last batch that used it."""
        self._raise_any_error()
        return [
            self._plans.get(name, Leaf(name, "direct", "example", 0)) for name in self._parameters
        ]

    @property
    def _count(self) -> int:
        return self._batches[-1].start + self._batches[-1].examples if self._batches else 0

    def _raise_any_error(self) -> None:
        if self._error:
            raise self._error
        if not self._batches:
            raise InputError("track: no gradient was seen. Put forward and backward in the block.")
        if not all(batch.reduced for batch in self._batches):
            raise InputError(
                "track: a backward pass reached no parameter. Take gradients with respect to "
                "inputs outside the block."
            )

    def _attach(self, hooks: contextlib.ExitStack) -> None:
        hooks.callback(setattr, self, "_is_active", False)  # hooks on outputs outlive the block
        hooks.callback(self._probe.forget)
        hooks.callback(self._pending.clear)
        add = hooks.enter_context
        add(self._model.register_forward_pre_hook(self._before_model, with_kwargs=True))
        for module in self._names:
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                add(module.register_forward_pre_hook(self._refuse_batch_statistics))
            if own_parameters(module):
                # First, so that it sees the module's own output whatever other hooks return.
                add(
                    module.register_forward_hook(self._after_module, with_kwargs=True, prepend=True)
                )
        add(self._model.register_forward_hook(self._after_model))
        for name, parameter in self._parameters.items():
            hook = functools.partial(self._on_gradient, name)
            add(parameter.register_hook(hook))

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._is_active = False
        try:
            yield
        finally:
            self._is_active = True

    @property
    def _is_recording(self) -> bool:
        return self._is_active and torch.is_grad_enabled()

    def _batch(self, examples: int) -> _Batch:
        """Return the open batch, or a new one if its backward pass is over."""
        # A checkpoint runs its modules again inside the backward pass.
        if self._open is None or (self._open in self._batches and not ModuleTracker().is_bw):
            self._open = _Batch(examples)
        return self._open

    def _before_model(self, model: nn.Module, *arguments: Any) -> None:
        inputs = [x for x in pytree.tree_leaves(arguments) if isinstance(x, Tensor) and x.ndim]
        if self._is_recording and inputs and self._batch(len(inputs[0])).examples != len(inputs[0]):
            self._open = _Batch(len(inputs[0]))

    def _refuse_batch_statistics(self, module: Any, inputs: Any) -> None:
        if torch.is_grad_enabled() and (module.training or module.running_mean is None):
            raise InputError(
                f"{self._names[module]}: BatchNorm in training mode mixes the examples, so none "
                "has a gradient of its own. Call eval() on it, or use GroupNorm or LayerNorm."
            )

    def _after_module(self, module: nn.Module, positional: Any, named: Any, result: Any) -> Any:
        if not self._is_recording:
            return None
        arguments = pytree.tree_map_only(Tensor, Tensor.detach, (positional, named))
        outputs, structure = pytree.tree_flatten(result)
        for index, output in enumerate(outputs):
            if not (isinstance(output, Tensor) and output.requires_grad):
                continue
            rows = len(output) if output.ndim else 0
            batch = self._batch(rows)
            # A copy keeps its hook through in-place changes, which a view does not, and gets no
            # gradient from the module's other outputs.
            if rows == 1 < batch.examples:
                output = output.expand(batch.examples, *output.shape[1:]).clone()
            elif output._base is not None or output.is_leaf or len(outputs) > 1:
                output = output.clone()
            call = Call(module, arguments, batch.examples, rows)
            output.register_hook(functools.partial(self._on_signal, batch, call, index))
            if not ModuleTracker().is_bw:
                self._probe.watch(self._names[module], output)
            outputs[index] = output
        return pytree.tree_unflatten(outputs, structure)

    def _after_model(self, model: nn.Module, inputs: Any, result: Any) -> None:
        if self._is_recording and self._open:
            self._check_axes(self._open, result)

    def _check_axes(self, batch: _Batch, result: Any = None) -> None:
        leaves = pytree.tree_leaves(result)
        results = [x for x in leaves if isinstance(x, Tensor) and x.requires_grad]
        with self._paused():
            batch.may_fold |= self._probe.run(results, batch.examples, self._refuse)

    def _on_signal(self, batch: _Batch, call: Call, output: int, signal: Tensor | None) -> None:
        if not self._is_active or signal is None:
            return
        if batch not in self._batches:
            self._check_axes(batch)  # of parts that were called without the model
        self._defer_errors(self._keep_terms, batch, call, output, signal)

    def _on_gradient(self, name: str, gradient: Tensor | None) -> None:
        if self._is_active and gradient is not None:
            self._defer_errors(self._reduce, name, gradient)

    def _refuse(self, error: InputError) -> None:
        if self._is_active:
            self._error = self._error or error

    def _defer_errors(self, work: Callable[..., None], *arguments: Any) -> None:
        """Keep an error for `result`, so that the backward pass ends and `.grad` is whole."""
        device = arguments[-1].device.type
        with self._paused(), torch.no_grad(), torch.autocast(device, enabled=False):
            try:
                if self._error is None:
                    work(*arguments)
            except InputError as error:
                self._error = error

    def _keep_terms(self, batch: _Batch, call: Call, output: int, signal: Tensor) -> None:
        if batch not in self._batches:
            batch.start = self._count
            self._batches.append(batch)
        owner = self._names[call.module]
        check_shape(owner, call, signal, may_fold=owner in batch.may_fold)
        precision = max(torch.finfo(signal.dtype).eps, 1e-3 if signal.is_cuda else 0)
        batch.tolerance = max(batch.tolerance, 4 * precision)
        try:
            terms = call.terms(output, widen(signal) * self._factor(batch.examples))
        except RuntimeError as error:
            raise InputError(
                f"{owner}: it cannot be run again on single examples "
                f"({str(error).partition('.')[0]}). Turn off any dropout inside it, or freeze "
                "its own parameters."
            ) from error
        for name, parameter in own_parameters(call.module).items():
            self._pending[parameter].append((batch, terms[name]))

    def _reduce(self, name: str, gradient: Tensor) -> None:
        pending = self._pending.pop(self._parameters[name], [])
        if not pending:
            raise _used_outside(name)
        batch = pending[0][0]
        if name in batch.reduced or any(other is not batch for other, _ in pending):
            raise InputError(
                f"{name}: its gradient came in several parts. Follow each batch's forward pass "
                "with one backward pass, and checkpoint with use_reentrant=False."
            )
        batch.reduced.add(name)
        # The product is also a copy, which later changes to `.grad` cannot reach.
        gradient = widen(gradient.to_dense()) * (self._factor(batch.examples) / batch.examples)
        terms = [term for _, term in pending]
        reducer = Reducer(terms, gradient, batch.examples, self._stats, self._level)
        if not reducer.adds_up(batch.tolerance):
            if gradient.isfinite().all():
                raise _used_outside(name)
            places = (~reducer.squared_norms().isfinite()).nonzero().flatten()
            raise not_finite((places + batch.start).tolist())
        sums, squares = reducer.reduce(norms=self._norms)
        self._gradients.add(name, gradient, batch.start, batch.examples)
        for stat, total in sums.items():
            self._means[stat].add(name, total.div_(batch.examples), batch.start, batch.examples)
        if squares is not None:
            batch.squares = batch.squares + squares
        self._plans[name] = reducer.plan(name)


def _used_outside(name: str) -> InputError:
    return InputError(
        f"{name}: its per-example gradients do not add up to its gradient, so it is used outside "
        "its module's forward, or that ran before the block. Use it only by calling a module "
        "that owns it, and put a penalty on weights into the optimizer's weight_decay."
    )
