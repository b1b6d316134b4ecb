"""What a tracked block changes: forward hooks that mark the graph, and a look at each loss."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils import checkpoint

from postprint.core.errors import InputError
from . import layers, ranks
from .calls import Call, flatten
from .graph import Entry, Site, mark


class _Pause(threading.local):
    """While one tracker runs passes of its own, no tracker takes them for the user's."""

    is_on = False


pause = _Pause()


class Marker:
    """Marks the outputs of a model's layers in autograd's graph. No value or shape is changed.

    Attributes:
        group: The process group of a `DistributedDataParallel` that ran them, if one did.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._entry: Entry | None = None
        self.group: Any = None

    def attach(self, hooks: contextlib.ExitStack) -> None:
        """Hook the model, until the stack is closed."""
        add, model = hooks.enter_context, self._model
        add(model.register_forward_pre_hook(self._before_model, with_kwargs=True))
        for path, module in model.named_modules():
            name = path or "the model"
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                add(module.register_forward_pre_hook(functools.partial(_refuse_batch_norm, name)))
            if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
                add(module.register_forward_pre_hook(self._before_sequences, with_kwargs=True))
            if parameters := layers.own_parameters(module):
                # First, so that it sees the module's own output whatever other hooks return.
                hook = functools.partial(self._after_module, name, parameters)
                add(module.register_forward_hook(hook, with_kwargs=True, prepend=True))
        add(model.register_forward_hook(self._after_model, always_call=True))

    @property
    def _is_recording(self) -> bool:
        return torch.is_grad_enabled() and not pause.is_on

    def _before_model(self, model: nn.Module, *arguments: Any) -> None:
        if self._is_recording:
            self._entry = Entry(_tensors(arguments), model=model)

    def _before_sequences(self, module: Any, *arguments: Any) -> None:
        for inputs in _tensors(arguments)[:1]:
            if self._entry and (size := layers.sequence_first_size(module, inputs)):
                self._entry.sequence_first.add(size)
            elif self._entry and module.batch_first and inputs.ndim == 3:
                self._entry.batch_first.add(inputs.shape[:2])

    def _after_model(self, model: nn.Module, inputs: Any, result: Any) -> None:
        entry, self._entry = self._entry, None
        for tensor in _tensors(result) if entry else ():
            if tensor.grad_fn:
                mark(tensor, self, Site(tensor.shape, entry))

    def _after_module(
        self,
        name: str,
        parameters: Any,
        module: nn.Module,
        positional: Any,
        named: Any,
        result: Any,
    ) -> Any:
        if not self._is_recording:
            return None
        self.group = self.group or ranks.running_group()
        call = Call(name, module, parameters, (positional, named))
        outputs, structure = flatten(result)
        for index, output in enumerate(outputs):
            if not (isinstance(output, Tensor) and output.requires_grad):
                continue
            marked, base = output, output._base
            # An in-place change takes a view out of the graph, but leaves its base or a copy. A
            # copy also gets no gradient from the module's other outputs, and bears no other mark.
            if call.layer and base is not None and base.is_contiguous() and output.is_contiguous():
                marked = base
            elif base is not None or not call.layer:
                marked = outputs[index] = output.clone()
            mark(marked, self, Site(output.shape, self._entry, call, index))
        if isinstance(result, Tensor):
            return outputs[0]
        return pytree.tree_unflatten(outputs, structure)


# It is given a pass's outputs, the inputs that the pass is limited to and whether it makes a graph.
# It may return a function that hooks the pass, until a stack is closed.
Watcher = Callable[
    [Sequence[Any], Sequence[Any], bool], Callable[[contextlib.ExitStack], None] | None
]
# torch has no hook that sees a loss before its graph is used up, so autograd's entry is wrapped
# while any block is open. Blocks may end in any order, as in threads or after an interruption.
_WATCHERS: list[Watcher] = []
_WRAPS = contextlib.ExitStack()
_LOCK = threading.RLock()
_RETAINED: list[weakref.ref[Tensor]] = []


@contextlib.contextmanager
def watching_backward(watcher: Watcher) -> Iterator[None]:
    """Show a watcher each backward pass of a block, before it starts."""
    with _LOCK:
        if not _WATCHERS:
            # `backward` and `grad` both end here, even if they were imported before the block.
            _wrap(torch.autograd, "_engine_run_backward", _watched)
            _wrap(checkpoint.CheckpointFunction, "apply", _visible_checkpoint)
            _wrap(Tensor, "retain_grad", _note_retained)
            _WRAPS.callback(_RETAINED.clear)
        _WATCHERS.append(watcher)
    try:
        yield
    finally:
        with _LOCK:
            _WATCHERS.remove(watcher)
            if not _WATCHERS:
                _WRAPS.close()


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    if name in vars(owner):
        _WRAPS.callback(setattr, owner, name, vars(owner)[name])
    else:
        _WRAPS.callback(delattr, owner, name)

    @functools.wraps(original)
    def wrapped(*positional: Any, **named: Any) -> Any:
        return wrapper(original, *positional, **named)

    setattr(owner, name, wrapped)


def _watched(run: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    if pause.is_on:
        return run(*arguments, **named)
    outputs, _, _, creates_graph, inputs, *_ = arguments
    # All look before any hooks the graph, or one's probe would set off another's hooks.
    attachers = [watcher(outputs, inputs, creates_graph) for watcher in list(_WATCHERS)]
    with contextlib.ExitStack() as hooks:
        for attach in filter(None, attachers):
            attach(hooks)
        return run(*arguments, **named)


def _note_retained(retain_grad: Callable[[Tensor], None], tensor: Tensor) -> None:
    retain_grad(tensor)
    if not tensor.is_leaf:
        _RETAINED[:] = [*(x for x in _RETAINED if x() is not None), weakref.ref(tensor)]


def retained_gradients() -> list[tuple[Tensor, Tensor | None]]:
    """Return the activations that keep a `.grad`, with it. Any backward pass adds to theirs."""
    return [(x, x.grad) for reference in _RETAINED if (x := reference()) is not None]


def _visible_checkpoint(reentrant: Any, function: Any, preserve: bool, *arguments: Any) -> Any:
    """A reentrant checkpoint hides its layers from the graph. The other kind does not."""
    if not any(isinstance(x, Tensor) and x.requires_grad for x in arguments):
        return reentrant(function, preserve, *arguments)  # which then gives no gradients
    return checkpoint.checkpoint(
        function, *arguments, use_reentrant=False, preserve_rng_state=preserve
    )


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in flatten(tree)[0] if isinstance(leaf, Tensor) and leaf.ndim]


def _refuse_batch_norm(name: str, module: Any, inputs: Any) -> None:
    if torch.is_grad_enabled() and (module.training or module.running_mean is None):
        raise InputError(
            f"{name}: BatchNorm in training mode mixes the examples, so none has a gradient of "
            "its own. Call eval() on it, or use GroupNorm or LayerNorm."
        )
