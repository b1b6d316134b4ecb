"""Train a fresh network on a set, plainly or adversarially."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from postprint.core.errors import InputError
from postprint.core.progress import progress
from ..options import Training
from .attacks import attack
from .labeled_images import LabeledImages


def train(
    model: nn.Module,
    images: LabeledImages,
    recipe: Training,
    generator: np.random.Generator,
    device: torch.device,
    eps: float = 0.0,
) -> nn.Module:
    """Train the model in place. With `eps` above 0, every batch is first attacked by PGD."""
    optimizer = torch.optim.SGD(
        model.parameters(), momentum=recipe.momentum, weight_decay=recipe.weight_decay
    )
    waiting = images.rows[:0]
    with progress("training a network", recipe.steps) as advance:
        for step in range(recipe.steps):
            if len(waiting) < recipe.batch_size:
                waiting = np.concatenate([waiting, generator.permutation(images.rows)])
            rows, waiting = np.split(waiting, [recipe.batch_size])
            x, y = images.batch(rows, device)
            x = attack("pgd", model, shift_randomly(x, recipe.shift, generator), y, eps)
            loss = F.cross_entropy(model(x), y)
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * cosine(step / recipe.steps)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            advance(1)
    if not loss.isfinite():
        raise InputError(
            f"training diverged at the rate {recipe.learning_rate:g}. Add normalization layers "
            "to the network, or lower the learning_rate in the set's recipe."
        )
    model.zero_grad()
    return model.eval()


def shift_randomly(x: Tensor, share: float, generator: np.random.Generator) -> Tensor:
    """Move each image by up to this share of its side, repeating the pixels at its edges."""
    for axis in (2, 3):
        side = x.shape[axis]
        reach = int(side * share)
        offsets = generator.integers(-reach, reach + 1, size=(len(x), 1))
        places = torch.from_numpy(np.clip(np.arange(side) + offsets, 0, side - 1)).to(x.device)
        places = places[:, None, :, None] if axis == 2 else places[:, None, None, :]
        x = x.gather(axis, places.expand(x.shape))
    return x


def cosine(share: float) -> float:
    """Return the share of the first rate that is left after this share of the steps."""
    return (1 + math.cos(math.pi * share)) / 2
