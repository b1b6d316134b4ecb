"""Per-example statistics inside transformers' `Trainer`."""

# transformers and torch annotate only some of their methods.
# mypy: allow-untyped-calls

import contextlib
import dataclasses
import inspect
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from transformers.trainer_callback import CallbackHandler, TrainerCallback

from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.errors import InputError
from ..algorithm.estimators import warn_if_noisy
from ..algorithm.statistics import POWERS
from ..algorithm.torch.optimizers import StatsOptimizer
from ..algorithm.torch.results import GradStats
from ..algorithm.torch.tracking import Tracker, track


class GradientNoiseCallback(TrainerCallback):
    """Logs the gradient's noise scale and each layer's signal-to-noise ratio in a `Trainer`.

    The keys are `grad_noise_scale` and `grad_snr/LAYER`. Each is a ratio of sums over the steps
    since the last log. The noise scale is left out if no signal shows. The callback also hands
    each step's statistics to a `MicroAdam` or `SignSGD`, clipped as `max_grad_norm` clips `.grad`.

    Args:
        every: Measure one step in so many. An optimizer that needs statistics gets all steps'.
        batch_axis: The examples' axis in the tensors that the data collator gives.

    Attributes:
        grad_stats: Those of the last step that was measured, over all its batches and ranks, and
            before clipping.
    """

    def __init__(self, *, every: int = 1, batch_axis: int = 0) -> None:
        check_count("every", every, most=MAX_ITEMS)
        self._every, self._batch_axis = every, batch_axis
        self.grad_stats: GradStats | None = None
        self._block = contextlib.ExitStack()
        self._tracker: Tracker | None = None
        self._sums: dict[str, Any] = defaultdict(int)  # each layer's noise and signal
        self._examples, self._has_warned = 0, False
        self._last_sizes: list[int] = []  # of the batches just before

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Refuse a run whose gradients the hooks cannot see whole."""
        if args.deepspeed or args.fsdp or args.n_gpu > 1:
            raise InputError(
                "GradientNoiseCallback: it cannot follow DeepSpeed, FSDP or DataParallel. Start "
                "one process for each GPU with torchrun, which uses DistributedDataParallel."
            )
        self._sums.clear()
        self._examples, self._last_sizes = 0, []
        # TensorBoard's callback and the like come before the user's, and would miss our keys. A
        # callback is not told of the list that holds it, so that is read from the caller.
        caller = getattr(inspect.currentframe(), "f_back", None)
        if caller and isinstance(handler := caller.f_locals.get("self"), CallbackHandler):
            handler.callbacks.insert(0, handler.callbacks.pop(handler.callbacks.index(self)))

    def on_step_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Start tracking."""
        self._abandon()
        ours = _our_optimizer(others["optimizer"])
        needed = ours._needed_stats() if ours else set()
        if state.global_step % self._every and not needed:
            return
        self.grad_stats = None  # it is as large as the model, twice
        scaler = getattr(others["optimizer"], "scaler", None)
        # However the Trainer weighs them, its batches' losses add up to the step's mean loss.
        tracking = track(
            others["model"],
            sorted({"square", *needed}),
            loss_reduction="sum",
            loss_scale=(scaler.get_scale() if scaler else 1) / _full_step(args),
            batch_axis=self._batch_axis,
            process_group=torch.distributed.group.WORLD if args.world_size > 1 else None,
        )
        self._tracker = self._block.enter_context(tracking)
        self._tracker._may_overflow = scaler is not None

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Take the step's statistics."""
        tracker, self._tracker = self._tracker, None
        if tracker is None:
            self._last_sizes = []
            return
        self._block.close()
        found = tracker.result()
        self._last_sizes = [*self._last_sizes, *(x.examples for x in tracker._batches)][-2:]
        if args.train_batch_size > 1 and self._last_sizes == [1, 1]:  # one may end an epoch
            raise InputError(
                f"GradientNoiseCallback: the model is given one row for each batch of "
                f"{args.train_batch_size}, so its examples cannot be told apart. Use a data "
                "collator that pads them, and not one that packs or flattens them."
            )
        if (share := found.count / (_full_step(args) * args.world_size)) != 1:  # at an epoch's end
            found = _scaled(found, share)
        self.grad_stats = found
        if found.is_finite and found.count > 1:
            self._add(found)
        if ours := _our_optimizer(others["optimizer"]):
            if args.max_grad_norm:
                length = torch.nn.utils.get_total_norm(list(found.mean.values()))
                found = _scaled(found, (args.max_grad_norm / (length + 1e-6)).clamp(max=1))
            ours._offer(found)
        elif found.count < 2 and _full_step(args) < 2:
            found.variance()  # which says what to do

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Take back statistics that a skipped step did not use."""
        if ours := _our_optimizer(others["optimizer"]):
            ours._offer(None)

    def on_log(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Add the figures to a log of the training loss."""
        logs = others["logs"]
        if not self._sums or logs.keys().isdisjoint(("loss", "train_loss")):
            return
        pairs = torch.stack([pair.cpu() for pair in self._sums.values()]).double()
        figures = {
            f"grad_snr/{layer}": signal / noise
            for layer, (noise, signal) in zip(self._sums, pairs.tolist(), strict=True)
            if noise > 0
        }
        noise, signal = pairs.sum(0).tolist()
        self._has_warned = self._has_warned or warn_if_noisy(noise, signal, self._examples)
        if signal > 0:
            figures = {"grad_noise_scale": noise / signal, **figures}
        logs.update(figures)
        state.log_history[-1].update(figures)
        self._sums.clear()
        self._examples = 0

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Remove the hooks of a step that was cut short."""
        self._abandon()

    def _abandon(self) -> None:
        self._tracker = None
        self._block.__exit__(GeneratorExit, GeneratorExit(), None)  # so that no ranks are awaited

    def _add(self, found: GradStats) -> None:
        for name, variance in found.variance().items():
            noise: Tensor = variance.sum()
            signal = found.mean[name].square().sum() - noise / found.count
            self._sums[name.rpartition(".")[0] or name] += torch.stack([noise, signal])
        self._examples += found.count


def _full_step(args: Any) -> int:
    """Return the number of examples that one process usually has in a step."""
    return int(args.train_batch_size * args.gradient_accumulation_steps)


def _our_optimizer(optimizer: Any) -> StatsOptimizer | None:
    while not isinstance(optimizer, StatsOptimizer | None):
        optimizer = getattr(optimizer, "optimizer", None)  # accelerate wraps it
    return optimizer


def _scaled(found: GradStats, factor: Any) -> GradStats:
    def times(tree: dict[str, Tensor], power: int) -> dict[str, Tensor]:
        return {name: tensor * factor**power for name, tensor in tree.items()}

    stats = {name: times(tree, POWERS[name]) for name, tree in found.stats.items()}
    return dataclasses.replace(found, mean=times(found.mean, 1), stats=stats)
