"""A PyTorch model as the commands see it, and a causal language model as one."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from postprint.core import extras
from postprint.core.errors import InputError
from postprint.models import hub
from ..algorithm.statistics import Leaf
from ..algorithm.torch.optimizers import MicroAdam, SignSGD
from ..algorithm.torch.results import GradStats
from ..algorithm.torch.terms import widen
from ..algorithm.torch.tracking import Tracker, track
from ..options import OPTIMIZERS, Level
from . import torch_baselines
from .workloads import Variant


class TorchWorkload:
    """A `Workload` from a module and its loss.

    Args:
        model: It is moved to `device`, and so is each batch.
        loss: `loss(model, batch)`, the mean over the batch; or a criterion such as
            `nn.CrossEntropyLoss()`, for batches of `(inputs, targets)`.
        device: Where to run.
    """

    def __init__(self, model: nn.Module, loss: Callable[..., Any], device: torch.device) -> None:
        if getattr(loss, "reduction", "mean") != "mean":
            raise InputError('loss: expected the mean over a batch. Give it reduction="mean".')
        self._model, self._function, self._device = model.to(device), loss, device
        self.on_cpu = device.type == "cpu"

    def explain(self, batch: Any, level: Level) -> list[Leaf]:
        """Return each parameter's plan."""
        return self._track(self._model, [batch], stats=["square"], level=level).explain()

    def measure(self, batches: Iterable[Any], level: Level) -> GradStats:
        """Return mean squares and norms over all the batches, in dicts by parameter name."""
        return self._track(self._model, batches, level=level, norms=True).result()

    def to_numpy(self, array: Any) -> Any:
        """Return a tensor as NumPy's array."""
        return widen(array).numpy(force=True)

    def gradient_bytes(self, batch: Any) -> int:
        """Return the size of all the batch's per-example gradients together."""
        return _count(batch) * sum(
            weight.nbytes for weight in torch_baselines.trained(self._model).values()
        )

    def single_gradients(self, batch: Any) -> Iterator[Sequence[Tensor]]:
        """Yield each example's gradient by plain differentiation, with dropout off."""
        parameters = list(torch_baselines.trained(self._model.eval()).values())
        for index in range(_count(batch)):
            one = pytree.tree_map_only(Tensor, lambda x, i=index: x[i : i + 1], batch)  # type: ignore[misc]
            loss = self._loss(self._model, one)
            yield torch.autograd.grad(loss, parameters, materialize_grads=True)

    def variants(self) -> dict[str, Callable[[Any], Variant]]:
        """Return, by name, the functions that prepare each variant for a batch."""

        def plain(model: nn.Module, loss: torch_baselines.Loss, batch: Any) -> torch_baselines.Run:
            def run() -> None:
                model.zero_grad()
                loss(model, batch).backward()

            return run

        def ours(
            model: nn.Module, loss: torch_baselines.Loss, batch: Any, level: Level
        ) -> torch_baselines.Run:
            def run() -> list[Tensor] | None:
                squares = self._track(model, [batch], level=level).result().stats["square"]
                return list(squares.values()) if level == "example" else None

            return run

        ways: dict[str, Callable[..., torch_baselines.Run]] = {
            "plain": plain,
            "pergrad": functools.partial(ours, level="example"),
            "pergrad_token": functools.partial(ours, level="token"),
            "vmap": torch_baselines.with_vmap,
        }
        for name, way in {
            "opacus": torch_baselines.with_opacus,
            "backpack": torch_baselines.with_backpack,
        }.items():
            if extras.is_importable(name):
                ways[name] = way
        return {name: functools.partial(self._prepare, way) for name, way in ways.items()}

    def train(
        self, optimizer: str, steps: Iterable[tuple[Any, float]], held_out: Sequence[Any], seed: int
    ) -> float:
        """Train a copy on each batch at its learning rate, and return its held-out loss."""
        model = copy.deepcopy(self._model)
        stepper, stats = _optimizer(optimizer, model), OPTIMIZERS[optimizer]
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            for batch, rate in steps:
                stepper.param_groups[0]["lr"] = rate
                model.zero_grad()
                if not stats:
                    self._loss(model, batch).backward()
                    stepper.step()
                    continue
                tracker = self._track(model, [batch], stats=stats)
                if not all(x.grad is None or x.grad.isfinite().all() for x in model.parameters()):
                    return float("nan")
                stepper.step(grad_stats=tracker.result())
        with torch.no_grad():
            losses = [float(self._loss(model.eval(), batch)) for batch in held_out]
        return float(np.average(losses, weights=[_count(batch) for batch in held_out]))

    def _loss(self, model: nn.Module, batch: Any) -> Tensor:
        batch = pytree.tree_map_only(Tensor, lambda x: x.to(self._device), batch)
        if isinstance(self._function, nn.Module):
            inputs, targets = batch
            value = self._function(model(inputs), targets)
        else:
            value = self._function(model, batch)
        if not isinstance(value, Tensor) or value.ndim:
            found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise InputError(f"loss: expected a scalar tensor, found {found}. Return the mean.")
        return value

    def _track(self, model: nn.Module, batches: Iterable[Any], **options: Any) -> Tracker:
        with track(model, **options) as tracker:
            for batch in batches:
                model.zero_grad()
                sizes = _leading_sizes(batch)
                tracker._batch_size = sizes.pop() if len(sizes) == 1 else None
                self._loss(model, batch).backward()
        return tracker

    def _prepare(self, way: Callable[..., torch_baselines.Run], batch: Any) -> Variant:
        # Peers leave hooks on their model. Without dropout, all variants have one answer.
        run = way(copy.deepcopy(self._model).eval(), self._loss, batch)

        def finished() -> list[Tensor] | None:
            squares = run()
            if not self.on_cpu:
                torch.accelerator.synchronize()
            return squares

        return Variant(finished)


def _optimizer(name: str, model: nn.Module) -> Any:
    kind: Any = name.rpartition("_")[2]
    if name == "adam":
        return torch.optim.Adam(model.parameters(), betas=(0.9, 0.95))
    if name.startswith("sign_"):
        return SignSGD(model.parameters(), 0.0, kind)
    return MicroAdam(model.parameters(), 0.0, "micro" if name == "micro_adam" else kind)


def _leading_sizes(batch: Any) -> set[int]:
    return {len(x) for x in pytree.tree_leaves(batch) if isinstance(x, Tensor) and x.ndim}


def _count(batch: Any) -> int:
    sizes = _leading_sizes(batch)
    if len(sizes) != 1:
        raise InputError(
            f"batch: its tensors need one leading size, found {sorted(sizes)}. "
            "Give a tensor, or a tuple or dict of them."
        )
    return sizes.pop()


def load_language_model(name: str, length: int, device: torch.device) -> Any:
    """Return a causal language model that can read windows of this length."""
    model = hub.load_model(name, architecture="AutoModelForCausalLM", device=device)
    if length > (most := getattr(model.config, "max_position_embeddings", length)):
        raise InputError(f"length: {name} reads at most {most} tokens, found {length}.")
    return model


def next_token_loss(model: Any, ids: Tensor) -> Tensor:
    """Return the mean cross-entropy of each token after the first."""
    logits = model(input_ids=ids[:, :-1], use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, 1:].flatten())
