"""Trials on the digits, with a trained network or an exact score, and on a model of CIFAR-10."""

import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from postprint.claims import Stopwatch
from postprint.core.arrays import Floats
from ..algorithm.distances import frechet_distance, kernel_distance
from ..algorithm.schedules import CLASSES
from ..algorithm.wrapping import with_settings, wrap
from ..api.comparison import tune
from ..api.sampling import Sampler, denoise, picture_seeds
from ..files.digits import Velocity, digits_pipeline, read_digits, trained_perceptron
from ..files.features import Encoder
from ..files.pipelines import load_pipeline
from ..options import GuidanceOptions

SAMPLES, TRAINING_STEPS = 1500, 2500
MODEL = "google/ddpm-cifar10-32"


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
        velocity = trained_perceptron(seed, TRAINING_STEPS)
        real = np.asarray(read_digits()[0].double())
    else:
        velocity = Mixture()
        real = velocity.draw(10 * SAMPLES, seed)
    pipe, seeds, found = digits_pipeline(velocity, family), picture_seeds(seed, SAMPLES), {}
    for arm, settings in (("plain", GuidanceOptions(0)), ("difa", GuidanceOptions())):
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
        wrapped = denoise(pipe.unet, with_settings(pipe.scheduler, GuidanceOptions(0)), 5, seeds)
        counts[family] = int((wrapped != denoise(pipe.unet, pipe.scheduler, 5, seeds)).sum())
    return counts


def features(family: str, steps: int, seeds: list[int]) -> list[Any]:
    """Return DINOv2's features of each seed's picture: first plain, then refined."""
    sampler, encoder = Sampler(load_pipeline(MODEL, family), steps, len(seeds)), Encoder("dinov2")
    [arms] = sampler.draw(seeds, (0, 0.75))
    return [np.round(encoder.encode(arm), 5).tolist() for arm in arms]


def costs(seed: int, pictures: int) -> dict[str, dict[str, float]]:
    """Return the stock pipeline's network calls, and its CPU seconds inside and outside them."""
    pipe = load_pipeline(MODEL, "dpm++", "cpu")
    pipe.set_progress_bar_config(disable=True)
    stamps: list[float] = []
    pipe.unet.register_forward_pre_hook(lambda *_: stamps.append(time.process_time()))
    pipe.unet.register_forward_hook(lambda *_: stamps.append(time.process_time()))
    arms, found = [("plain", pipe.scheduler), ("difa", wrap(pipe.scheduler))], {}
    for arm, scheduler in arms[:: 1 if seed % 2 else -1]:  # whichever is first warms the other up
        pipe.scheduler = scheduler
        stamps.clear()
        generator = torch.Generator().manual_seed(seed)
        with Stopwatch() as watch:
            pipe(batch_size=pictures, num_inference_steps=5, generator=generator)
        inside = sum(stamps[1::2]) - sum(stamps[::2])
        found[arm] = {
            "calls": len(stamps) // 2,
            "inside": inside,
            "outside": watch.seconds - inside,
        }
    return found
