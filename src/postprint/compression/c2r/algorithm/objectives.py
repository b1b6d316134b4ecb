"""What the pixels minimize: `(1 - eta) (4 M + R) + eta` times the method's robust term.

`M` is the distance between synthetic and real class means, and `R` the cross-entropy, on real
images, of a ridge classifier that is fitted to the synthetic ones.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from postprint.models.checkpoints import Tensors
from ..options import DistillOptions
from .contrastive import TEMPERATURE, ContrastiveRobustnessLoss, contrast, hardest_half
from .line_search import score, search
from .networks import embed
from .pool import Snapshot

# The ridge term alone buys clean accuracy at the cost of robustness, so matching weighs more.
_MATCHING_WEIGHT = 4
_RIDGE, _LOGIT_SCALE = 0.1, 5
# Noise keeps the images from leaning on faint patterns that only these snapshots respond to.
_NOISE = 0.05
_TINY = 1e-8


class Objective:
    """The loss of synthetic images, which lie class by class, as a pool's snapshots see them."""

    def __init__(self, labels: Tensor, options: DistillOptions, pool: list[Snapshot]) -> None:
        self._labels, self._options, self._pool = labels, options, pool
        self._delta: Tensor | None = None
        self._losses = {snapshot: ContrastiveRobustnessLoss() for snapshot in pool}

    def memory(self) -> Tensors:
        """Return what `self_attack` carries between steps."""
        queues = {
            f"queue/{place}/{label}": queue
            for place, loss in enumerate(self._losses.values())
            for label, queue in loss.queues.items()
        }
        return queues if self._delta is None else {**queues, "delta": self._delta}

    def recall(self, saved: Tensors) -> None:
        """Carry on from a `memory`."""
        device = self._labels.device
        self._delta = saved["delta"].to(device) if "delta" in saved else None
        for place, loss in enumerate(self._losses.values()):
            names = {x: f"queue/{place}/{x}" for x in range(len(self._pool[0].means))}
            loss.queues = {x: saved[name].to(device) for x, name in names.items() if name in saved}

    def __call__(self, images: Tensor, generator: np.random.Generator) -> Tensor:
        """Return the loss on a random snapshot. Noise and random anchors use torch's state."""
        snapshot = self._pool[generator.integers(len(self._pool))]
        images = images + _NOISE * torch.randn_like(images)
        embeddings = embed(snapshot.model, images)[0]
        center = snapshot.means.mean(dim=0)
        weights = fit_ridge(embeddings - center, self._labels, len(snapshot.means))
        real, real_labels = _flatten(snapshot.clean)
        loss = _MATCHING_WEIGHT * mismatch(embeddings, snapshot.means)
        loss = loss + F.cross_entropy(_LOGIT_SCALE * (real - center) @ weights, real_labels)
        options = self._options
        if options.method == "rome":
            # The attack's mean shift, added to the clean means, which rest on more images.
            shift = (snapshot.adversarial - snapshot.clean).mean(dim=1)
            robust = _MATCHING_WEIGHT * mismatch(embeddings, snapshot.means + shift)
        elif options.method != "c2r" or options.reading == "networks_only":
            return loss
        elif options.reading == "self_attack":
            robust = self._among_themselves(images, embeddings, snapshot)
        else:
            robust = self._against_real(embeddings, snapshot, weights)
        return (1 - options.robust_weight) * loss + options.robust_weight * robust

    def _among_themselves(self, images: Tensor, embeddings: Tensor, snapshot: Snapshot) -> Tensor:
        model, labels = snapshot.model, self._labels
        found = search(model, images.clamp(0, 1), labels, self._options.eps, self._delta)
        self._delta = found.delta
        attacked = embed(model, images + found.delta)[0]
        priority = self._priority(score(found.logits, labels))
        return self._losses[snapshot].forward(embeddings, attacked, labels, priority)

    def _against_real(self, embeddings: Tensor, snapshot: Snapshot, weights: Tensor) -> Tensor:
        hardest = hardest_half(self._priority(snapshot.scores))[..., None]
        real, labels = _flatten(snapshot.adversarial.take_along_dim(hardest, dim=1))
        if self._options.reading == "synthetic_anchors":
            clean, _ = _flatten(snapshot.clean.take_along_dim(hardest, dim=1))
            return _contrast(embeddings, self._labels, torch.cat([real, clean]), labels.repeat(2))
        if self._options.reading == "fitted_classifier":
            center = snapshot.means.mean(dim=0)
            real, embeddings = (real - center) @ weights, (embeddings - center) @ weights
        return _contrast(real, labels, embeddings, self._labels)

    def _priority(self, scores: Tensor) -> Tensor:
        return scores if self._options.curriculum else torch.rand_like(scores)


def mismatch(embeddings: Tensor, means: Tensor) -> Tensor:
    """Return the mean squared distance of each class's mean from `means`, over their variance."""
    own = embeddings.reshape(len(means), -1, means.shape[1]).mean(dim=1)
    return (own - means).square().sum(dim=1).mean() / (means.var(dim=0).sum() + _TINY)


def fit_ridge(rows: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Return a ridge classifier's weights, solving in the smaller of the rows' two dimensions."""
    count, dimensions = rows.shape
    targets = F.one_hot(labels, classes).to(rows.dtype) - 1 / classes
    penalty = _RIDGE * rows.square().sum() / dimensions + _TINY
    ridge = penalty * torch.eye(min(count, dimensions), device=rows.device)
    weights: Tensor
    if count < dimensions:
        weights = rows.T @ torch.linalg.solve(rows @ rows.T + ridge, targets)
    else:
        weights = torch.linalg.solve(rows.T @ rows + ridge, rows.T @ targets)
    return weights


def _contrast(anchors: Tensor, labels: Tensor, candidates: Tensor, their_labels: Tensor) -> Tensor:
    similarity = F.normalize(anchors, dim=1) @ F.normalize(candidates, dim=1).T
    return contrast(similarity / TEMPERATURE, labels[:, None] == their_labels)


def _flatten(by_class: Tensor) -> tuple[Tensor, Tensor]:
    classes, count, _ = by_class.shape
    labels = torch.arange(classes, device=by_class.device).repeat_interleave(count)
    return by_class.flatten(0, 1), labels
