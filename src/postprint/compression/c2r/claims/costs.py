"""The jobs behind the claims about time, memory and the attacks' bounds."""

import dataclasses
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import nn

from postprint.claims import Row, Stopwatch
from postprint.core.checkpoints import Checkpoints
from ..algorithm.attacks import attack
from ..algorithm.distillation import starting_images
from ..algorithm.labeled_images import LabeledImages
from ..algorithm.line_search import perturbation_score, score
from ..algorithm.networks import Builder, embed, random_stream
from ..algorithm.pool import build_pool
from ..algorithm.training import train
from ..api import distillation
from ..options import DEFAULT_ATTACKS, DistillOptions, Training
from . import experiments
from .experiments import CPU, Data

ITERATIONS, POOL = 500, 4
TIMED_ITERATIONS, TIMED_PEER_ITERATIONS = 30, 3
PEER_IMAGES = 256
SCORED_IMAGES = 500


def time_distillation(data: Data, seed: int) -> Row:
    """Return the CPU seconds of 500 iterations, from one pool network and a few iterations."""
    real = experiments.load_data(data)["real"]
    settings = dataclasses.replace(
        experiments.settings_of(data, seed), pool=1, steps=TIMED_ITERATIONS
    )
    builder = Builder(real.shape, len(real.classes), settings.width, CPU)
    fused, usual = (
        _time_usual_loop(real, dataclasses.replace(builder, fuse=fuse), settings)
        for fuse in (True, False)
    )
    with Stopwatch() as pooling:
        pool = build_pool(real, builder, settings, 0, Checkpoints())
    with Stopwatch() as iterating:
        training = Training(steps=1)
        # A whole run visits each snapshot this often, so one alone fills its queues as far.
        last = pool[-1:]
        distillation.make_set(real, settings, training, CPU, Checkpoints(), None, lambda *_: last)
    return {
        "seed": seed,
        "pool_seconds": pooling.seconds * POOL,
        "iteration_seconds": iterating.seconds * ITERATIONS / TIMED_ITERATIONS,
        "usual_loop_seconds": usual * ITERATIONS,
        "fused_loop_seconds": fused * ITERATIONS,
    }


def _time_usual_loop(real: LabeledImages, builder: Builder, settings: DistillOptions) -> float:
    """Time one iteration of distribution matching as it is usually written, after a warm-up."""
    images, _ = starting_images(real, settings, CPU)
    optimizer = torch.optim.SGD([images.requires_grad_()], lr=1, momentum=0.5)

    def iterate(generator: np.random.Generator) -> None:
        model = builder.build().requires_grad_(False)
        means = [
            # In pieces, which is faster on a CPU than a whole class at once.
            torch.cat([embed(model, x)[0] for x in real.batch(rows, CPU)[0].chunk(4)]).mean(dim=0)
            for rows in real.draw_from_each(PEER_IMAGES, generator)
        ]
        own = embed(model, images)[0].reshape(len(means), settings.ipc, -1).mean(dim=1)
        optimizer.zero_grad()
        torch.autograd.backward((own - torch.stack(means)).square().sum())
        optimizer.step()

    with random_stream(CPU, settings.seed) as generator:
        iterate(generator)
        with Stopwatch() as watch:
            for _ in range(TIMED_PEER_ITERATIONS):
                iterate(generator)
    return watch.seconds / TIMED_PEER_ITERATIONS


def compare_searches(seed: int) -> Row:
    """Score test images by line search and by PGD, and return the times and the agreement."""
    model, x, y, eps = _trained_network(seed)
    perturbation_score(model, x, y, eps)  # a warm-up
    with Stopwatch() as searching:
        cheap = [perturbation_score(model, x, y, eps) for _ in range(3)]
    with random_stream(CPU, seed), torch.no_grad(), Stopwatch() as descending:
        thorough = score(model(attack("pgd", model, x, y, eps)), y)
    return {
        "seed": seed,
        "line_search_seconds": searching.seconds / len(cheap),
        "pgd_seconds": descending.seconds,
        "rank_correlation": float(stats.spearmanr(cheap[0], thorough).statistic),
    }


def measure_overshoot(seed: int) -> list[Row]:
    """Return how far each attack leaves its ball or [0, 1], at two radii."""
    model, x, y, eps = _trained_network(seed)
    rows, x, y = [], x[:50], y[:50]
    for name in DEFAULT_ATTACKS:
        with random_stream(CPU, seed):
            moved, still = (attack(name, model, x, y, radius) for radius in (eps, 0))
        excesses = (moved - x).abs() - eps, -moved, moved - 1, (still - x).abs()
        rows.append({"attack": name, "overshoot": max(float(each.max()) for each in excesses)})
    return rows


def distill_noise(seed: int, count: int) -> int:
    """Distill this many random color images briefly, and return the bytes of their pixels."""
    images = np.random.default_rng(seed).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    options: dict[str, Any] = {"width": 4, "pool": 1, "steps": 5, "seed": seed, "device": "cpu"}
    distillation.distill(images, np.arange(count) % 2, **options)
    return images.nbytes


def _trained_network(seed: int) -> tuple[nn.Module, torch.Tensor, torch.Tensor, float]:
    splits, settings = (
        experiments.load_data("fashion_mnist"),
        experiments.settings_of("fashion_mnist", seed),
    )
    real, test = splits["real"], splits["test"]
    with random_stream(CPU, seed) as generator:
        model = Builder(real.shape, len(real.classes), settings.width, CPU).build()
        train(model, real, Training(steps=experiments.TRAINING_STEPS), generator, CPU)
    return model, *test.batch(test.rows[:SCORED_IMAGES], CPU), settings.eps
