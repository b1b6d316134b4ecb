"""Train fresh networks on a set, and find which test images they get right under attack."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from postprint.core.arrays import Mask
from postprint.core.checkpoints import Checkpoints
from postprint.core.progress import progress
from postprint.core.statistics import estimate_mean, estimate_proportion
from postprint.models.checkpoints import Tensors, keep_tensors
from ..options import ATTACKS, DEFAULT_EPS, AttackProtocol, Training
from .attacks import attack
from .labeled_images import LabeledImages
from .networks import Builder, chunk_size, random_stream
from .training import train


def attack_networks(
    images: LabeledImages,
    test: LabeledImages,
    builder: Builder,
    training: Training,
    protocol: AttackProtocol,
    checkpoints: Checkpoints,
) -> tuple[list[nn.Module], dict[str, Mask]]:
    """Return the networks, and what each got right clean and under each attack."""
    device, found, networks = builder.device, list[Tensors](), []
    eps = DEFAULT_EPS if protocol.eps is None else protocol.eps

    def run(model: torch.nn.Module, number: int, name: str) -> Tensors:
        # An attack's draws do not depend on which others run.
        with random_stream(device, protocol.seed, 4, number, ("clean", *ATTACKS).index(name)):
            return {name: find_correct(model, test, device, name, eps)}

    def fit(model: torch.nn.Module, generator: np.random.Generator) -> Tensors:
        radius = eps if protocol.adversarial_training else 0
        return train(model, images, training, generator, device, radius).state_dict()

    with progress("evaluating", protocol.seeds, unit="network") as advance:
        for number in range(protocol.seeds):
            with random_stream(device, protocol.seed, 3, number) as generator:
                model = builder.build()
                weights = keep_tensors(
                    checkpoints, f"{number}", functools.partial(fit, model, generator)
                )
            model.eval().load_state_dict(weights)
            networks.append(model)
            found.append({})
            for name in ("clean", *protocol.attacks):
                compute = functools.partial(run, model, number, name)
                found[-1] |= keep_tensors(checkpoints, f"{number}-{name}", compute)
            advance(1)
    return networks, {name: np.stack([row[name].numpy() for row in found]) for name in found[0]}


def accuracy(right: Mask) -> dict[str, Any]:
    """Return the mean accuracy, with an interval for the choice of test images and of seeds.

    Wilson's margins for the images and Student's for the networks are added in quadrature.
    """
    networks, count = right.shape
    value, (_, high), _ = estimate_mean(right.mean(axis=1))
    spread = high - value if networks > 1 else 0
    center, (low, high), _ = estimate_proportion(round(value * count), count)
    low, high = value - math.hypot(center - low, spread), value + math.hypot(high - center, spread)
    return {"value": value, "interval": [max(low, 0.0), min(high, 1.0)]}


def find_correct(
    model: nn.Module,
    test: LabeledImages,
    device: torch.device,
    name: str = "clean",
    eps: float = 0.0,
) -> Tensor:
    """Return which images the model gets right both as they are and under the named attack."""
    size, parts = chunk_size(test.shape, device), []
    with progress(name, len(test.rows), unit="image") as advance, torch.no_grad():
        for start in range(0, len(test.rows), size):
            x, y = test.batch(test.rows[start : start + size], device)
            right = model(x).argmax(dim=1) == y
            if name != "clean" and eps > 0 and right.any():
                attacked = attack(name, model, x[right], y[right], eps)
                right[right.clone()] = model(attacked).argmax(dim=1) == y[right]
            parts.append(right.cpu())
            advance(len(x))
    return torch.cat(parts)
