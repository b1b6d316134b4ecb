"""The six attacks of the evaluation. Each stays within `eps` of every pixel, and in [0, 1].

Random draws come from torch's global state, which the caller seeds.
"""

import logging
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from postprint.core.errors import warn
from .line_search import log_odds, margin, project
from .networks import frozen

STEPS = 10
_VMI_NEIGHBORS, _VMI_REACH = 5, 1.5
_JITTER_SCALE, _JITTER_NOISE = 10, 0.1

# Each point's loss, given a batch of points.
_Loss = Callable[[Tensor], Tensor]


def attack(name: str, model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
    """Return the attacked images."""
    if eps == 0:
        return x
    with frozen(model), torch.enable_grad():
        return project(_ATTACKS[name](model, x, y, eps).detach(), x, eps)


def warn_of_few_classes(classes: int) -> None:
    """Say how AutoAttack is cut down for this many classes, if it is."""
    if classes < 10:
        dropped = (
            ", and its targeted DLR attack, which needs four, is left out" if classes < 4 else ""
        )
        warn(
            "autoattack_reduced",
            f"With {classes} classes, AutoAttack's targets are cut to {classes - 1}{dropped}.",
        )


def _fgsm(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
    return x + eps * _slope(lambda points: log_odds(model(points), y), x).sign()


def _pgd(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
    return _ascend(lambda points: log_odds(model(points), y), x, eps)


def _cw(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
    return _ascend(lambda points: -margin(model(points), y), x, eps)


def _vmi(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
    def loss(points: Tensor) -> Tensor:
        return F.softplus(log_odds(model(points), y))

    points, momentum, variance = x, torch.zeros_like(x), torch.zeros_like(x)
    for step in range(STEPS):
        slope = _slope(loss, points)
        momentum += F.normalize((slope + variance).flatten(1), p=1, eps=1e-30).view(x.shape)
        if step + 1 < STEPS:
            nearby = (points + _noise(x, _VMI_REACH * eps) for _ in range(_VMI_NEIGHBORS))
            variance = torch.stack([_slope(loss, near) for near in nearby]).mean(dim=0) - slope
        points = project(points + eps / 4 * momentum.sign(), x, eps)
    return points


def _jitter(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
    def loss(points: Tensor) -> Tensor:
        logits = model(points)
        scaled = _JITTER_SCALE * F.normalize(logits, p=torch.inf, dim=1)
        noisy = scaled.softmax(dim=1) + _JITTER_NOISE * torch.randn_like(logits)
        error: Tensor = (noisy - F.one_hot(y, logits.shape[1])).square().mean(dim=1)
        size = (points - x).flatten(1).abs().amax(dim=1)
        return error / torch.where((logits.argmax(dim=1) != y) & (size > 0), size, 1)

    return _ascend(loss, x, eps)


def _autoattack(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
    from pyautoattack import AutoAttack

    seed = int(torch.randint(2**31, ()))
    suite = AutoAttack(model, norm="Linf", eps=eps, version="standard", device=x.device, seed=seed)
    with torch.no_grad():
        classes = model(x[:1]).shape[1]
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = min(9, classes - 1)
    if classes < 4:
        suite.attacks_to_run.remove("apgd-t")
    # Its advice is about single batches, and names a file that is not installed.
    suite.logger = logging.Logger("auto-attack", logging.ERROR)
    suite.apgd.logger = suite.apgd_targeted.logger = suite.logger
    attacked: Tensor = suite.run_standard_evaluation(x, y, batch_size=len(x))[0]
    return attacked


def _ascend(loss: _Loss, x: Tensor, eps: float) -> Tensor:
    points = project(x + _noise(x, eps), x, eps)
    for _ in range(STEPS):
        points = project(points + eps / 4 * _slope(loss, points).sign(), x, eps)
    return points


def _slope(loss: _Loss, points: Tensor) -> Tensor:
    points = points.detach().requires_grad_()
    return torch.autograd.grad(loss(points).sum(), points)[0].contiguous()


def _noise(x: Tensor, reach: float) -> Tensor:
    return torch.empty_like(x).uniform_(-reach, reach)


_ATTACKS = {
    "fgsm": _fgsm,
    "pgd": _pgd,
    "cw": _cw,
    "vmi": _vmi,
    "jitter": _jitter,
    "autoattack": _autoattack,
}
