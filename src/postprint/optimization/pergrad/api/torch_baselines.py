"""The mean squared per-example gradient as other PyTorch tools give it, for `bench`."""

# mypy: allow-untyped-calls, disable-error-code="import-untyped, import-not-found"

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

Loss = Callable[[Any, Any], Tensor]
Run = Callable[[], list[Tensor] | None]


def trained(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return the trainable parameters by name."""
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def with_vmap(model: nn.Module, loss: Loss, batch: Any) -> Run:
    """Use `torch.func.vmap` over `torch.func.grad`."""

    class Single(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, example: Any) -> Tensor:
            return loss(self.model, pytree.tree_map(lambda x: x[None], example))

    single = Single()
    weights = {name: tensor.detach() for name, tensor in trained(single).items()}
    gradient = torch.func.grad(lambda own, x: torch.func.functional_call(single, own, (x,)))

    def run() -> list[Tensor]:
        gradients = torch.func.vmap(gradient, (None, 0))(weights, batch)
        for name, tensor in trained(single).items():
            tensor.grad = gradients[name].mean(0)
        return [_mean_square(tensor) for tensor in gradients.values()]

    return run


def with_opacus(model: nn.Module, loss: Loss, batch: Any) -> Run:
    """Use Opacus's `GradSampleModule`."""
    from opacus import GradSampleModule

    wrapped = GradSampleModule(model)
    for module in model.modules():  # its hooks work only in training mode
        module.training = bool(list(module.parameters(recurse=False)))

    def run() -> list[Tensor]:
        wrapped.zero_grad(set_to_none=True)
        loss(model, batch).backward()
        return [_mean_square(vars(tensor)["grad_sample"]) for tensor in trained(model).values()]

    return run


def with_backpack(model: nn.Module, loss: Loss, batch: Any) -> Run:
    """Use BackPACK's `SumGradSquared`."""
    from backpack import backpack, extend, extensions

    extend(model)
    examples = len(pytree.tree_leaves(batch)[0])

    def run() -> list[Tensor]:
        model.zero_grad()
        value = loss(model, batch)
        with backpack(extensions.SumGradSquared()):
            value.backward()
        return [vars(tensor)["sum_grad_squared"] * examples for tensor in trained(model).values()]

    return run


def _mean_square(gradients: Tensor) -> Tensor:
    return gradients.square_().mean(0)  # in place, which spares the peer a large allocation
