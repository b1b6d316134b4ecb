"""Sign descent and variants of Adam, as PyTorch optimizers."""

import math
from collections.abc import Callable, Iterator
from typing import Any, get_args

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from postprint.core.errors import InputError, check_choice
from ..estimators import Placement, Variant, check_settings, example_statistic, second_moment
from .results import GradStats


class StatsOptimizer(torch.optim.Optimizer):
    """An optimizer that can be handed statistics ahead of a `step()` that takes no arguments."""

    _offered: GradStats | None = None

    def _needed_stats(self) -> set[str]:
        if isinstance(self, MicroAdam):
            return {"square"}
        return {"sign" for group in self.param_groups if group["placement"] == "early"}

    def _offer(self, grad_stats: GradStats | None) -> None:
        """Keep statistics for the next step alone."""
        self._offered = grad_stats

    def _take(self, grad_stats: GradStats | None) -> GradStats | None:
        offered, self._offered = self._offered, None
        return grad_stats or offered


class MicroAdam(StatsOptimizer):
    """Adam whose second moment comes from per-example gradients.

    Both moments are read from `grad_stats`, so clipping `.grad` has no effect.

    Args:
        params: Parameters, or groups of them.
        lr: The learning rate. `micro` and `var` need a higher one than Adam.
        variant: What the second moment averages: the mean of squares (`micro`), the variance
            (`var`), or the unbiased square of the mean (`msq`).
        betas: The decays of the two averages.
        eps: Added to the root of the second moment.
        weight_decay: Decoupled, as in AdamW.
        clip: The most that an element's update can be, before the learning rate. By default 1
            for `msq`, which diverges without it, and unlimited otherwise.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        variant: Variant = "micro",
        *,
        betas: tuple[float, float] = (0.9, 0.95),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        clip: float | None = None,
    ) -> None:
        check_choice("variant", variant, get_args(Variant))
        amounts = {"lr": lr, "eps": eps, "weight_decay": weight_decay}
        limit = None if clip == math.inf else clip
        decays = {"betas[0]": betas[0], "betas[1]": betas[1]}
        check_settings(decays=decays, amounts={**amounts, "clip": limit})
        limit = 1.0 if clip is None and variant == "msq" else limit
        super().__init__(params, {**amounts, "variant": variant, "betas": betas, "clip": limit})

    @torch.no_grad()
    def step(
        self, closure: Callable[[], Any] | None = None, *, grad_stats: GradStats | None = None
    ) -> Any:
        """Update the parameters from `tracker.result()`, unless its gradients overflowed."""
        loss, grad_stats = _evaluate(closure), self._take(grad_stats)
        if isinstance(grad_stats, GradStats) and not grad_stats.is_finite:
            return loss
        for group in self.param_groups:
            seconds = second_moment(grad_stats, group["variant"])
            assert grad_stats is not None
            for name, parameter in _named(group, grad_stats):
                self._update(group, parameter, grad_stats.mean[name], seconds[name])
        return loss

    def _update(
        self, group: dict[str, Any], parameter: Tensor, mean: Tensor, second: Tensor
    ) -> None:
        state, (b1, b2) = self.state[parameter], group["betas"]
        step = state["step"] = state.get("step", 0) + 1
        first = _average(state, "exp_avg", mean, b1) / (1 - b1**step)
        second = _average(state, "exp_avg_sq", second, b2) / (1 - b2**step)
        update = first.div_(second.clamp_(min=0).sqrt_().add_(group["eps"]))
        if group["clip"] is not None:
            update.clamp_(-group["clip"], group["clip"])
        parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


class SignSGD(StatsOptimizer):
    """Sign descent with a moving average.

    Args:
        params: Parameters, or groups of them.
        lr: The learning rate.
        placement: Where the sign is taken: of the moving average of `.grad` (`late`), of `.grad`
            (`middle`), or of each example's gradient (`early`, which needs the `sign` statistic).
        beta: The decay of the average.
    """

    def __init__(
        self, params: ParamsT, lr: float, placement: Placement = "late", *, beta: float = 0.9
    ) -> None:
        check_choice("placement", placement, get_args(Placement))
        check_settings(decays={"beta": beta}, amounts={"lr": lr})
        super().__init__(params, {"lr": lr, "placement": placement, "beta": beta})

    @torch.no_grad()
    def step(
        self, closure: Callable[[], Any] | None = None, *, grad_stats: GradStats | None = None
    ) -> Any:
        """Update the parameters. Only `early` needs `grad_stats`."""
        loss, grad_stats = _evaluate(closure), self._take(grad_stats)
        if isinstance(grad_stats, GradStats) and not grad_stats.is_finite:
            return loss
        for group in self.param_groups:
            placement = group["placement"]
            if placement == "early":
                signs = example_statistic(grad_stats, "sign", "the early sign")
                assert grad_stats is not None
                inputs = {weight: signs[name] for name, weight in _named(group, grad_stats)}
            else:
                inputs = {x: x.grad.to_dense() for x in group["params"] if x.grad is not None}
            for parameter, value in inputs.items():
                value = value.sign() if placement == "middle" else value
                average = _average(self.state[parameter], "exp_avg", value, group["beta"])
                parameter.sub_(
                    average.sign() if placement == "late" else average, alpha=group["lr"]
                )
        return loss


def _evaluate(closure: Callable[[], Any] | None) -> Any:
    with torch.enable_grad():
        return closure() if closure else None


def _average(state: dict[str, Any], key: str, value: Tensor, decay: float) -> Tensor:
    # load_state_dict casts to the parameter's type, which may be narrower than the statistics'.
    before = state[key].to(value.dtype) if key in state else torch.zeros_like(value)
    average: Tensor = before.lerp_(value, 1 - decay)
    state[key] = average
    return average


def _named(group: dict[str, Any], found: GradStats) -> Iterator[tuple[str, Tensor]]:
    """Return the parameters that have a gradient, as other optimizers do, with their names."""
    names = {parameter: name for name, parameter in found.parameters.items()}
    used = [weight for weight in group["params"] if weight.grad is not None]
    if strangers := [weight for weight in used if weight not in names]:
        raise InputError(
            f"grad_stats: it has nothing for a parameter of shape {tuple(strangers[0].shape)}. "
            "Track a module that holds all of the optimizer's parameters."
        )
    return ((names[weight], weight) for weight in used)
