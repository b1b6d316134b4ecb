"""Trials on the digits: with a trained network, and with an exact score."""

import numpy as np
import torch
from torch import Tensor

from postprint.core.arrays import Floats
from postprint.diffusion.difa.algorithm.distances import frechet_distance, kernel_distance
from postprint.diffusion.difa.algorithm.guidance import Settings
from postprint.diffusion.difa.algorithm.schedules import CLASSES
from postprint.diffusion.difa.algorithm.wrapping import with_settings
from postprint.diffusion.difa.api.comparison import tune
from postprint.diffusion.difa.api.sampling import Sampler, denoise, picture_seeds
from postprint.diffusion.difa.files.digits import (
    Velocity,
    digits_pipeline,
    read_digits,
    trained_perceptron,
)

SAMPLES, TRAINING_STEPS = 1500, 2500


class Mixture:
    """One Gaussian for each class of digit. Calling it gives the exact `Velocity`."""

    def __init__(self) -> None:
        digits, classes = read_digits()
        groups = [digits[classes == label].double() for label in range(10)]
        self.shares = classes.bincount() / len(classes)
        self.means = torch.stack([group.mean(dim=0) for group in groups])
        covariances = torch.stack([group.T.cov() + 1e-3 * torch.eye(64) for group in groups])
        self.variances, self.axes = torch.linalg.eigh(covariances)

    def __call__(self, noisy: Tensor, angle: Tensor) -> Tensor:
        """Return the velocity. All rows are at one angle."""
        cos, sin = angle[0].double().cos(), angle[0].double().sin()
        offsets = (noisy.double() - cos * self.means[:, None]) @ self.axes  # (class, row, axis)
        variances = self.variances[:, None]
        totals = cos**2 * variances + sin**2
        evidence = -(offsets**2 / totals + totals.log()).sum(dim=2) / 2
        weights = (evidence + self.shares.log()[:, None]).softmax(dim=0)
        guesses = self.means[:, None] + (offsets * cos * variances / totals) @ self.axes.mT
        clean = (weights[..., None] * guesses).sum(dim=0)
        velocity: Tensor = (cos * noisy - clean) / sin
        return velocity.float()

    def draw(self, n: int, seed: int) -> Floats:
        """Return true samples, each class in its share."""
        generator, parts = torch.Generator().manual_seed(seed), []
        for label, share in enumerate(self.shares.tolist()):
            noise = torch.randn(round(n * share), 64, generator=generator, dtype=torch.float64)
            spread = (noise * self.variances[label].sqrt()) @ self.axes[label].T
            parts.append(self.means[label] + spread)
        return np.asarray(torch.cat(parts))


def distances(model: str, family: str, steps: int, seed: int) -> dict[str, float]:
    """Return the distances of `network`'s or `mixture`'s samples, plain and refined."""
    velocity: Velocity
    if model == "network":
        velocity, real = (
            trained_perceptron(seed, TRAINING_STEPS),
            np.asarray(read_digits()[0].double()),
        )
    else:
        velocity = Mixture()
        real = velocity.draw(10 * SAMPLES, seed)
    pipe, seeds, found = digits_pipeline(velocity, family), picture_seeds(seed, SAMPLES), {}
    for arm, settings in (("plain", Settings(0)), ("difa", Settings())):
        samples = denoise(pipe.unet, with_settings(pipe.scheduler, settings), steps, seeds)
        rows = np.asarray(samples.flatten(1).double())
        found[f"{arm}_fd"] = frechet_distance(rows, real)
        if model == "network" and (family, steps) == ("dpm++", 5):  # the one claim that needs it
            found[f"{arm}_kd"] = kernel_distance(rows, real)
    return found


def tuned_strength(family: str, steps: int, planted: float | None, seed: int) -> float:
    """Return `tune`'s choice against the digits, or against samples at a `planted` strength."""
    pipe = digits_pipeline(trained_perceptron(seed, TRAINING_STEPS), family)
    if planted is None:
        reference = np.asarray(read_digits()[0].reshape(-1, 8, 8) + 1) / 2
    else:
        reference = next(
            Sampler(pipe, steps, SAMPLES).draw(picture_seeds(seed + 1, SAMPLES), [planted])
        )[0]
    n = SAMPLES // 3
    return tune(
        pipe, reference, steps=steps, n=n, batch_size=n, encoder="pixels", seed=seed
    ).best_strength


def changed_values(seed: int) -> dict[str, int]:
    """Count, for each scheduler, the sampled values that wrapping at strength 0 changes."""
    mixture, seeds, counts = Mixture(), picture_seeds(seed, 16), {}
    for family in CLASSES:
        pipe = digits_pipeline(mixture, family)
        wrapped = denoise(pipe.unet, with_settings(pipe.scheduler, Settings(0)), 5, seeds)
        counts[family] = int((wrapped != denoise(pipe.unet, pipe.scheduler, 5, seeds)).sum())
    return counts
