"""Trials with a published model of CIFAR-10."""

import time
from typing import Any

import numpy as np
import torch

from postprint.claims import Stopwatch
from postprint.diffusion.difa.algorithm.wrapping import wrap
from postprint.diffusion.difa.api.sampling import Sampler
from postprint.diffusion.difa.files.features import Encoder
from postprint.diffusion.difa.files.pipelines import load_pipeline

MODEL = "google/ddpm-cifar10-32"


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
