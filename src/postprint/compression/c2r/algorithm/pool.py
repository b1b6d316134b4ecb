"""Briefly trained networks, each with its view of the real images cached.

Embedding real images is what makes distribution matching slow. Here it is done once a snapshot.
"""

import copy
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from postprint.core.arrays import Integers
from postprint.core.checkpoints import Checkpoints
from postprint.core.progress import progress
from postprint.models.checkpoints import Tensors, keep_tensors
from ..options import DistillOptions
from .contrastive import ContrastiveRobustnessLoss
from .labeled_images import LabeledImages
from .line_search import WarmStarts, score, search
from .networks import Builder, chunk_size, embed, random_stream, unfused

PLAIN_STEPS, SNAPSHOTS, STEPS_A_SNAPSHOT = 20, 4, 10
BATCH_SIZE, IMAGES_A_MEAN, IMAGES_A_BATCH = 64, 100, 32
# GUARD's step is 3 on normalized inputs and its weight 100. Our pixels are a quarter as wide.
_GUARD_STEP, _GUARD_WEIGHT = 3 / 4, 100 / 4
_CACHED = ("means", "clean", "adversarial", "scores")


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A frozen network, and real images as it sees them.

    Attributes:
        model: The network.
        means: Each class's mean embedding, shape `(classes, dimensions)`.
        clean: The embeddings of other images, shape `(classes, 32, dimensions)`.
        adversarial: Those images' embeddings under attack, if the method attacks.
        scores: Their perturbation scores, shape `(classes, 32)`.
    """

    model: nn.Module
    means: Tensor
    clean: Tensor
    adversarial: Tensor
    scores: Tensor


def build_pool(
    real: LabeledImages,
    builder: Builder,
    options: DistillOptions,
    generation: int,
    checkpoints: Checkpoints,
) -> list[Snapshot]:
    """Return the snapshots of `options.pool` networks. Methods share first weights and batches."""
    snapshots = []
    with progress("training the pool", options.pool, unit="network") as advance:
        for member in range(options.pool):
            with random_stream(builder.device, options.seed, 1, generation, member) as generator:
                model = builder.build()
                compute = functools.partial(_record, model, real, builder, options, generator)
                tensors = keep_tensors(checkpoints, f"pool-{generation}-{member}", compute)
            for index in range(SNAPSHOTS):
                twin = copy.deepcopy(model).eval().requires_grad_(False)
                twin.load_state_dict({x: tensors[f"{index}/model/{x}"] for x in twin.state_dict()})
                cached = (tensors[f"{index}/{name}"].to(builder.device) for name in _CACHED)
                snapshots.append(Snapshot(twin, *cached))
            advance(1)
    return snapshots


def _record(
    model: nn.Module,
    real: LabeledImages,
    builder: Builder,
    options: DistillOptions,
    generator: np.random.Generator,
) -> Tensors:
    tensors: Tensors = {}
    for index in _train(model, real, builder.device, options, generator):
        tensors |= {f"{index}/model/{name}": x.clone() for name, x in model.state_dict().items()}
        cached = _cache(model.eval(), real, builder.device, options, generator)
        tensors |= {f"{index}/{name}": x for name, x in zip(_CACHED, cached, strict=True)}
    model.zero_grad()
    return tensors


def _train(
    model: nn.Module,
    real: LabeledImages,
    device: torch.device,
    options: DistillOptions,
    generator: np.random.Generator,
) -> Iterator[int]:
    """Train the model, and pause at each snapshot with its number."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    warm_starts, contrastive = WarmStarts(options.eps), ContrastiveRobustnessLoss()
    for step in range(-PLAIN_STEPS, SNAPSHOTS * STEPS_A_SNAPSHOT):
        rows = real.draw_balanced(BATCH_SIZE, generator)
        x, y = real.batch(rows, device)
        model.train()
        if step >= 0 and options.method == "c2r":
            found = warm_starts.attack(model, x, y, rows.tolist())
            scores = score(found.logits, y)
            embeddings, logits = embed(model, torch.cat([x, x + found.delta]))
            priority = scores if options.curriculum else torch.rand_like(scores)
            loss = (1 - options.robust_weight) * F.cross_entropy(logits[: len(x)], y)
            loss = loss + options.robust_weight * contrastive(*embeddings.chunk(2), y, priority)
        elif step >= 0 and options.method == "guard":
            loss = guard_loss(model, x, y)
        else:
            loss = F.cross_entropy(model(x), y)
        optimizer.param_groups[0]["lr"] = 0.05 if step >= 0 else 0.03
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if step >= 0 and (step + 1) % STEPS_A_SNAPSHOT == 0:
            yield step // STEPS_A_SNAPSHOT


def guard_loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    """Return the cross-entropy plus GUARD's penalty on how its input gradient changes."""

    def loss_and_slope(points: Tensor) -> tuple[Tensor, Tensor]:
        points = points.detach().requires_grad_()
        with unfused(model):
            loss = F.cross_entropy(model(points), y)
        return loss, torch.autograd.grad(loss, points, create_graph=True)[0].flatten(1)

    loss, slope = loss_and_slope(x)
    _, moved = loss_and_slope(x + _GUARD_STEP * F.normalize(slope, dim=1).view(x.shape))
    change: Tensor = torch.linalg.vector_norm(moved - slope, dim=1)
    return loss + _GUARD_WEIGHT * change.mean()


@torch.no_grad()
def _cache(
    model: nn.Module,
    real: LabeledImages,
    device: torch.device,
    options: DistillOptions,
    generator: np.random.Generator,
) -> list[Tensor]:
    size = chunk_size(real.shape, device)

    def batches(rows: Integers) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, rows.size, size):
            yield real.batch(rows.ravel()[start : start + size], device)

    def by_class(parts: list[Tensor]) -> Tensor:
        return torch.cat(parts).reshape(len(real.classes), -1, *parts[0].shape[1:])

    many = batches(real.draw_from_each(IMAGES_A_MEAN, generator))
    means = by_class([embed(model, x)[0] for x, _ in many]).mean(dim=1)
    clean, adversarial, scores = [], [], []
    for x, y in batches(real.draw_from_each(IMAGES_A_BATCH, generator)):
        embeddings, logits = embed(model, x)
        clean.append(embeddings)
        if options.attacks_real_images:
            _, logits, embeddings = search(model, x, y, options.eps, embeddings=True)
        adversarial.append(embeddings)
        scores.append(score(logits, y))
    return [means, *map(by_class, (clean, adversarial, scores))]
