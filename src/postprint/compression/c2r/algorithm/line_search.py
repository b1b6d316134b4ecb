"""The perturbation score, and the cheap attack that it rests on."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from postprint.core.errors import InputError
from ..options import check_eps
from .networks import embed, frozen

# The steps alpha * beta^q as multiples of eps, with alpha = eps / 2, beta = 4 and q = 0, 1.
_STEPS = (0.5, 2.0)


class Found(NamedTuple):
    """Each sample's perturbation, and the logits and embedding of the perturbed sample."""

    delta: Tensor
    logits: Tensor
    embeddings: Tensor


def perturbation_score(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
    """Return how close each sample is to being misclassified under attack, shape `(n,)`.

    The score is `max(0, 1 - g(x + delta))`, where `g` is the label's logit minus the largest
    other, and `delta` is what `line_search_pgd` finds. Above 1, the attack has succeeded.

    Args:
        model: Gives logits. It runs in evaluation mode, and is left as it was.
        x: Inputs in [0, 1], shape `(n, ...)`.
        y: Class numbers, shape `(n,)`.
        eps: The most that any value may move, such as `2 / 255`.
    """
    _check_batch(x, y, eps)
    return score(search(model, x, y.long(), eps).logits, y.long())


def line_search_pgd(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float,
    delta: Tensor | None = None,
    *,
    cached_loss: Tensor | None = None,
) -> Tensor:
    """Return a perturbation of `x` for the price of one backward pass and three forward ones.

    Steps of `eps / 2` and `2 eps` along the gradient's sign are projected onto the ball and
    [0, 1]. Each sample keeps the one with the highest cross-entropy, or its starting point.

    Args:
        model: Gives logits. It runs in evaluation mode, and is left as it was.
        x: Inputs in [0, 1], shape `(n, ...)`.
        y: Class numbers, shape `(n,)`.
        eps: The most that any value may move, such as `2 / 255`.
        delta: Where to start, such as an earlier result. By default, zero.
        cached_loss: Each sample's cross-entropy when `delta` was found. A sample whose loss has
            not fallen since keeps its `delta`, with no search.
    """
    _check_batch(x, y, eps)
    for name, given, shape in (("delta", delta, x.shape), ("cached_loss", cached_loss, y.shape)):
        if given is not None and given.shape != shape:
            raise InputError(f"{name}: expected shape {tuple(shape)}, found {tuple(given.shape)}.")
    return search(model, x, y.long(), eps, delta, cached_loss).delta


def search(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float,
    delta: Tensor | None = None,
    cached_loss: Tensor | None = None,
    *,
    embeddings: bool = False,
) -> Found:
    """Run `line_search_pgd` on checked input. Unless asked for, `embeddings` are the logits."""

    def run(points: Tensor) -> tuple[Tensor, Tensor]:
        return embed(model, points) if embeddings else (model(points),) * 2

    x = x.detach()
    start = x.clone() if delta is None else project(x + delta.detach(), x, eps)
    with frozen(model):
        with torch.enable_grad():
            features, logits = run(start.requires_grad_())
            odds = log_odds(logits, y)
            stale = torch.ones_like(y, dtype=torch.bool)
            if cached_loss is not None:
                stale = nn.functional.cross_entropy(logits, y, reduction="none") < cached_loss
            slope = torch.autograd.grad(odds.sum(), start)[0] if stale.any() else None
        best = [each.detach().clone() for each in (start, logits, features, odds)]
        if slope is not None:
            rows = stale.nonzero()[:, 0]
            with torch.no_grad():
                for step in _STEPS:
                    points = project(start[rows] + step * eps * slope[rows].sign(), x[rows], eps)
                    features, logits = run(points)
                    odds = log_odds(logits, y[rows])
                    better = odds > best[3][rows]
                    for kept, tried in zip(best, (points, logits, features, odds), strict=True):
                        kept[rows[better]] = tried[better]
    return Found(best[0] - x, best[1], best[2])


class WarmStarts:
    """One network's latest perturbation of each sample, and the loss that it gave."""

    def __init__(self, eps: float) -> None:
        self._eps = eps
        self._kept: dict[int, tuple[Tensor, Tensor]] = {}

    def attack(self, model: nn.Module, x: Tensor, y: Tensor, keys: list[int]) -> Found:
        """Search from where the samples with these keys were left."""
        unseen = torch.zeros_like(x[0]), x.new_tensor(torch.inf)
        deltas, losses = zip(*(self._kept.get(key, unseen) for key in keys), strict=True)
        found = search(model, x, y, self._eps, torch.stack(deltas), torch.stack(losses))
        loss = nn.functional.cross_entropy(found.logits, y, reduction="none")
        self._kept.update(zip(keys, zip(found.delta, loss, strict=True), strict=True))
        return found


def margin(logits: Tensor, y: Tensor) -> Tensor:
    """Return the label's logit minus the largest other."""
    return _lead_of_others(logits, y).amax(dim=1).neg()


def score(logits: Tensor, y: Tensor) -> Tensor:
    """Return the perturbation score `max(0, 1 - g)`, where `g` is the margin."""
    return (1 - margin(logits, y)).clamp(min=0)


def log_odds(logits: Tensor, y: Tensor) -> Tensor:
    """Return the log odds against the label, of which the cross-entropy is the softplus.

    So both rise together, and their gradients have the same signs. But the cross-entropy of a
    confident network rounds to zero, and would hide the way from an attack.
    """
    return _lead_of_others(logits, y).logsumexp(dim=1)


def project(points: Tensor, x: Tensor, eps: float) -> Tensor:
    """Return the nearest points within `eps` of `x` and in [0, 1]."""
    return points.clamp(x - eps, x + eps).clamp(0, 1)


def _lead_of_others(logits: Tensor, y: Tensor) -> Tensor:
    return (logits - logits.gather(1, y[:, None])).scatter(1, y[:, None], -torch.inf)


def _check_batch(x: Tensor, y: Tensor, eps: float) -> None:
    check_eps(eps)
    if not (isinstance(x, Tensor) and isinstance(y, Tensor) and x.is_floating_point()):
        raise InputError("x, y: expected tensors, with floats in x. Divide uint8 pixels by 255.")
    if not x.numel() or y.shape != x.shape[:1] or y.is_floating_point():
        raise InputError(
            f"y: expected a class number for each row of x, found {y.dtype} of shape "
            f"{tuple(y.shape)} for {tuple(x.shape)}."
        )
    if not (x.min() >= 0 and x.max() <= 1):
        raise InputError(
            f"x: runs from {x.min():g} to {x.max():g}, so it seems already normalized. "
            "Give values in [0, 1], and normalize inside the model."
        )
