"""Checks that the first axis of each module's output really is that of the examples."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from postprint.core.errors import InputError
from .layers import Call

Refuse = Callable[[InputError], None]

_STRAYED = "reaches examples other than those of its first axis"
# For each model and each way it was called, the modules that may fold positions into the batch.
_PASSED: weakref.WeakKeyDictionary[nn.Module, dict[Any, set[str]]] = weakref.WeakKeyDictionary()


class _Site:
    """A tensor's place in the graph, without its values. A model's result has no name."""

    def __init__(self, tensor: Tensor, name: str | None = None) -> None:
        self.name, self.edge = name, get_gradient_edge(tensor)
        self.shape, self.dtype, self.device = tensor.shape, tensor.dtype, tensor.device

    def on_signal(self, action: Callable[[Tensor], None]) -> Any:
        """Have a function called with this tensor's gradient, and return the hook's handle."""
        place = self.edge.output_nr  # a hook that held the edge would keep the graph alive

        def hook(signals: Sequence[Tensor | None]) -> None:
            if (signal := signals[place]) is not None:
                action(signal)

        return self.edge.node.register_prehook(hook)


class Probe:
    """Sends a signal back from each half of the examples, to see that the other half gets none.

    Shapes alone cannot tell, since a sequence may be just as long as the batch. Signals start at
    the model's results, and then at each module's output that they did not reach.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._sites: list[_Site] = []

    def watch(self, name: str, output: Tensor) -> None:
        """Include a module's output in the next run."""
        self._sites.append(_Site(output, name))

    def forget(self) -> None:
        """Let go of the graph."""
        self._sites = []

    def run(self, results: Sequence[Tensor], examples: int, refuse: Refuse) -> set[str]:
        """Return the modules seen to keep examples apart. `.grad` is not touched.

        Args:
            results: What the model returned.
            examples: The size of the batch.
            refuse: Takes the error, once the user's own backward pass goes where a signal
                strayed. It may never, as with a recurrent state that the loss ignores.
        """
        sites, self._sites = self._sites, []
        key = (self._model.training, examples == 1, frozenset(site.name for site in sites))
        passed = _PASSED.setdefault(self._model, {})
        if key in passed or not sites:
            return passed.get(key, set())
        starts = [*map(_Site, results), *reversed(sites)]
        try:
            apart, is_final = self._survey(starts, examples, refuse)
        except RuntimeError:  # a reentrant checkpoint allows no such pass
            return {site.name for site in sites if site.name and examples == 1}
        if is_final:
            passed[key] = apart
        return apart

    def _survey(
        self, sites: Sequence[_Site], examples: int, refuse: Refuse
    ) -> tuple[set[str], bool]:
        """Also return whether the finding holds for later batches."""
        visited: set[_Site] = set()
        cleared: set[_Site] = set()
        is_final = True
        for start in sites:
            if start in visited or start.shape[:1] != (examples,):
                continue
            felt, strays = self._send(start, sites, examples)
            visited.update(felt)
            if strays:
                error = _wrong_axis(strays[0], _STRAYED)
                start.on_signal(functools.partial(_report, refuse, error))
            else:
                cleared.update(felt)
            # Behind weights that start at zero, nothing shows until they have moved.
            is_final &= not strays and all(felt.values())
        doubtful = {site.name for site in sites if site not in cleared}
        return {site.name for site in sites if site.name and site.name not in doubtful}, is_final

    def _send(
        self, start: _Site, sites: Sequence[_Site], examples: int
    ) -> tuple[dict[_Site, bool], list[str]]:
        """Return whether each site on the way felt anything, and the modules where it strayed."""
        felt: dict[_Site, bool] = {}
        strays: list[str] = []

        def inspect(site: _Site, silent: slice, signal: Tensor) -> None:
            moved = signal.abs() > 0
            felt[site] = felt.get(site, False) or bool(moved.any())
            splits = signal.ndim and len(signal) % examples == 0
            if site.name and splits and moved.unflatten(0, (examples, -1))[silent].any():
                strays.append(site.name)

        parameters = [weight for weight in self._model.parameters() if weight.requires_grad]
        for silent in (slice(0, None, 2), slice(1, None, 2)):
            signal = torch.randn(start.shape, generator=torch.Generator(), device="cpu")
            signal[silent] = 0
            signal = signal.to(start.device, start.dtype)
            with contextlib.ExitStack() as hooks:
                for site in sites:
                    hooks.enter_context(site.on_signal(functools.partial(inspect, site, silent)))
                torch.autograd.grad(
                    [start.edge], parameters, [signal], retain_graph=True, allow_unused=True
                )
        return felt, strays


def check_shape(name: str, call: Call, signal: Tensor, *, may_fold: bool) -> None:
    """Refuse an output whose first axis cannot be the examples, or them and their positions."""
    folds = may_fold and call.rows > 0 and call.rows % call.examples == 0
    if not (call.rows in (1, call.examples) or folds):
        raise _wrong_axis(name, f"has shape {tuple(signal.shape)} in a batch of {call.examples}")


def _report(refuse: Refuse, error: InputError, signal: Tensor) -> None:
    refuse(error)


def _wrong_axis(name: str, problem: str) -> InputError:
    return InputError(
        f"{name}: its output {problem}. Examples must stay apart, along the first axis, from the "
        "model's first argument on: use batch_first=True and a recurrent layer's output, not its "
        "state. Give what examples share a first axis of size 1, as in embedding(positions[None])."
    )
