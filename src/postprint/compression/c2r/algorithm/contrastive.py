"""The contrastive robustness loss, with its curriculum and its class-balanced queues."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from postprint.core.checks import MAX_ITEMS, check_count, check_number
from postprint.core.errors import InputError

TEMPERATURE = 0.1
_PROJECTED_DIMENSIONS = 32


class ContrastiveRobustnessLoss(nn.Module):
    """Pull each class's clean and attacked embeddings together, and push the classes apart.

    With cosine similarity `c`, anchor `i` costs the mean over its positives `a` of
    `-log(exp(c_ia / t) / sum_b exp(c_ib / t))`. Positives are its own adversary and the other
    samples of its class, clean or attacked. `b` runs over those, the other classes' samples, and
    the most similar of the other classes' queued adversaries.

    Each call in training mode adds its adversaries to the queues, so give each network a loss of
    its own.

    Args:
        temperature: `t` above.
        queue_size: Adversaries kept for each class. With 0 there are no queues.
        negatives: How many of them an anchor is compared with. A random projection picks them.

    Attributes:
        queues: Each class's queued embeddings, oldest first.
    """

    def __init__(
        self, temperature: float = TEMPERATURE, *, queue_size: int = 64, negatives: int = 64
    ) -> None:
        super().__init__()
        self.temperature = check_number("temperature", temperature, above=0)
        self.queue_size = check_count("queue_size", queue_size, least=0, most=MAX_ITEMS)
        self.negatives = check_count("negatives", negatives)
        self.queues: dict[int, Tensor] = {}

    def forward(
        self, clean: Tensor, adversarial: Tensor, labels: Tensor, scores: Tensor | None = None
    ) -> Tensor:
        """Return the mean cost of the anchors.

        Args:
            clean: Embeddings, shape `(n, dimensions)`.
            adversarial: The same samples' embeddings under attack.
            labels: Class numbers, shape `(n,)`.
            scores: Perturbation scores. If given, only the higher-scoring half of the clean
                samples are anchors: this is the curriculum.
        """
        shapes = [tuple(each.shape) for each in (clean, adversarial, labels)]
        rows = shapes[0][:1]
        if not (clean.ndim == 2 and clean.numel() and shapes[1:] == [shapes[0], rows]):
            raise InputError(
                "clean, adversarial, labels: expected shapes (n, dimensions), (n, dimensions) "
                f"and (n,), found {shapes}."
            )
        if scores is not None and scores.shape != rows:
            raise InputError(f"scores: expected shape {rows}, found {tuple(scores.shape)}.")
        everyone = F.normalize(torch.cat([clean, adversarial]), dim=1)
        places = torch.arange(len(everyone), device=clean.device)
        chosen = places[: len(clean)] if scores is None else hardest_half(scores)
        anchors, is_self = everyone[chosen], chosen[:, None] == places
        positive = (labels[chosen, None] == labels.repeat(2)) & ~is_self
        similarity = (anchors @ everyone.T).masked_fill(is_self, -torch.inf)
        queued = self._queued_similarity(anchors, labels[chosen])
        loss = contrast(
            torch.cat([similarity, queued], dim=1) / self.temperature,
            F.pad(positive, (0, queued.shape[1])),
        )
        if self.training and self.queue_size:
            self._enqueue(everyone[len(clean) :].detach(), labels)
        return loss

    def _queued_similarity(self, anchors: Tensor, labels: Tensor) -> Tensor:
        if not self.queues:
            return anchors[:, :0]
        stored = torch.cat(list(self.queues.values()))
        owners = torch.cat(
            [labels.new_full((len(queue),), label) for label, queue in self.queues.items()]
        )
        own_class = labels[:, None] == owners
        generator = torch.Generator().manual_seed(0)
        projection = torch.randn(stored.shape[1], _PROJECTED_DIMENSIONS, generator=generator)
        left, right = (F.normalize(x.detach() @ projection.to(x), dim=1) for x in (anchors, stored))
        rough = (left @ right.T).masked_fill(own_class, -torch.inf)
        nearest = rough.topk(min(self.negatives, len(stored)), dim=1).indices
        similarity = torch.einsum("ad,akd->ak", anchors, stored[nearest])
        return similarity.masked_fill(own_class.gather(1, nearest), -torch.inf)

    def _enqueue(self, embeddings: Tensor, labels: Tensor) -> None:
        for label in sorted(set(labels.tolist())):
            queue = [self.queues.get(label, embeddings[:0]), embeddings[labels == label]]
            self.queues[label] = torch.cat(queue)[-self.queue_size :]


def contrast(logits: Tensor, positive: Tensor) -> Tensor:
    """Return the mean over rows of the mean negative log-softmax at each row's positives."""
    costs = -logits.log_softmax(dim=1).masked_fill(~positive, 0)
    return (costs.sum(dim=1) / positive.sum(dim=1)).mean()


def hardest_half(scores: Tensor) -> Tensor:
    """Return the places of the higher-scoring half along the last axis, highest first."""
    order = scores.argsort(dim=-1, descending=True, stable=True)
    return order[..., : (scores.shape[-1] + 1) // 2]
