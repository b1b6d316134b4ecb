"""The jobs that score real models on real fMRI data, and the simulation of Granger's test."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from postprint.claims import NotMeasured, Row
from postprint.datasets import locate
from postprint.datasets.pictures import load_pictures
from ..algorithm import summary
from ..algorithm.granger import VERDICTS
from ..api.studies import granger
from ..api.sweeping import sweep
from ..files import examples

_TIMES = np.linspace(0, 1, 40)
SHAPES = {
    "saturating": (1 - np.exp(-_TIMES / 0.08), 1 - np.exp(-_TIMES / 0.3)),
    "power law": (1 - (1 + 40 * _TIMES) ** -0.8, 1 - (1 + 40 * _TIMES) ** -0.4),
    "sigmoid": (expit((_TIMES - 0.3) / 0.08), expit((_TIMES - 0.5) / 0.12)),
}


def score_subjects(model: str, data_set: str, seed: int | None = None) -> list[Row]:
    """Return each subject's held-out RSA score and best depth. With a seed, untrained."""
    with tempfile.TemporaryDirectory() as out:
        table = _sweep([model], data_set, out, untrained=seed is not None, seed=seed or 0)
    columns, rows = {name: table[name].to_numpy() for name in table}, []
    for members in summary.find_groups(table, ["region"]):
        firsts, scores, choices, _ = summary.choose_layers(columns, members)
        for index, subject in enumerate(pd.unique(columns["subject"][members])):
            own_best = firsts[np.nanargmax(scores[:, index])]
            rows.append(
                {
                    "subject": subject,
                    "region": columns["region"][own_best],
                    "score": scores[choices[index], index],
                    "depth": columns["depth"][own_best],
                    "ceiling_low": columns["ceiling_low"][own_best],
                }
            )
    return rows


def follow_training(seed: int, pictures: int, checkpoints: int, steps_between: int) -> Row:
    """Train a small network on CIFAR-10, and return its accuracy and alignment along the way."""
    locate("objects92")  # before the training, which would be wasted without it
    data = load_pictures("cifar10", train=pictures, test=pictures // 8)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = examples.train(
            folder,
            np.concatenate([data.x_train, data.x_test]),
            np.concatenate([data.y_train, data.y_test]),
            widths=(16, 32, 64, 96),
            checkpoints=checkpoints,
            seed=seed,
            steps_between=steps_between,
            batch_size=64,
            held_out=len(data.y_test),
        )
        models = pd.DataFrame(rows).assign(model=f"{examples.write_model_file(folder)}:build")
        scored, _ = summary.model_scores(_sweep(models, "objects92", folder / "sweep"), None, None)
    return {name: scored[name].tolist() for name in ("score", "performance", "step")}


def simulate_curves(
    seed: int, coupling: float, count: int, trend: str = "polynomial", shape: str = "saturating"
) -> Row:
    """Count the verdicts on a fast and a slow rising curve, 40 points each.

    The slow curve's noise takes `coupling` times the fast one's, a checkpoint later.
    """
    rng, (fast, slow) = np.random.default_rng(seed), SHAPES[shape]
    counts = dict.fromkeys(VERDICTS, 0)
    for _ in range(count):
        first, second = rng.normal(scale=0.02, size=(2, len(_TIMES)))
        second[1:] += coupling * first[:-1]
        counts[granger(fast + first, slow + second, trend=trend).verdict] += 1
    return counts


def _sweep(models: Any, data_set: str, out: str | Path, **options: Any) -> pd.DataFrame:
    folder = locate(data_set)
    inputs = folder / "stimuli.csv", folder / "rdms.npz"
    found = sweep(models, *inputs, out, metrics="rsa", **options)
    if found.failed:
        raise NotMeasured(found.failed[0]["error"])
    return found.results
