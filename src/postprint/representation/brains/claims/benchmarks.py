"""The jobs that measure speed, memory and the machinery of sweeps, on generated data."""

import importlib
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from postprint.claims import Row, Stopwatch, run_isolated
from postprint.core.arrays import Floats
from postprint.core.files import write_output
from postprint.datasets import locate
from postprint.models.modes import seeded
from postprint.representation import similarity
from ..algorithm import encoding
from ..api.alignment import align
from ..api.data import BrainData
from ..api.features import Features
from ..api.sweeping import sweep
from ..files import example_model, examples

# Its first use ends the worker's process at once, as the out-of-memory killer would.
_FATAL_MODEL = """
import os
from pathlib import Path

from torch import nn


def build():
    mark = Path(__file__).with_name("killed")
    if not mark.exists():
        mark.touch()
        os._exit(1)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())
"""


def compare_with_rsatoolbox(seed: int) -> list[float]:
    """Return how far our RSA scores and ceilings on objects92 are from rsatoolbox's."""
    data, inference, rdm = map(_toolbox, ("data", "inference", "rdm"))

    brain = BrainData.load(locate("objects92") / "rdms.npz")
    rng, ids = np.random.default_rng(seed), brain.stimulus_ids
    layers = {str(width): rng.normal(size=(len(ids), width)) for width in (8, 64, 512)}
    ours = align(Features(layers, ids), brain, "rsa")
    subjects = rdm.RDMs(np.stack([x.arrays["rdms"].mean(axis=0) for x in brain.recordings]))
    sets = [data.Dataset(layer - layer.mean(axis=0)) for layer in layers.values()]
    models = rdm.concat([rdm.calc_rdm(each, method="correlation") for each in sets])
    theirs = rdm.compare(models, subjects, method="spearman").ravel()
    bounds = np.array(inference.boot_noise_ceiling(subjects, method="spearman"))
    gaps = [*(ours["score"] - theirs), *(ours[["ceiling_low", "ceiling_high"]].iloc[0] - bounds)]
    return [abs(float(gap)) for gap in gaps]


def time_cka(seed: int, stimuli: int) -> Row:
    """Time 6 layers against 20 regions, at once and pair by pair."""
    rng = np.random.default_rng(seed)
    layers, regions = rng.normal(size=(6, stimuli, 768)), rng.normal(size=(20, stimuli, 300))
    return _race(
        ours=lambda: similarity.compare(list(layers), list(regions)),
        peer=lambda: np.array([[_one_cka(x, y) for y in regions] for x in layers]),
    )


def time_rsa(seed: int, stimuli: int) -> Row:
    """Time 6 layers against 20 regions, from responses to Spearman's correlations."""
    data, rdm = map(_toolbox, ("data", "rdm"))

    rng = np.random.default_rng(seed)
    layers, regions = rng.normal(size=(6, stimuli, 768)), rng.normal(size=(20, stimuli, 300))

    def rdms(arrays: Floats) -> Any:
        sets = [data.Dataset(each - each.mean(axis=0)) for each in arrays]
        vectors = [rdm.calc_rdm(each, method="correlation").dissimilarities for each in sets]
        return rdm.RDMs(np.vstack(vectors))

    return _race(
        ours=lambda: similarity.compare(list(layers), list(regions), "rsa"),
        peer=lambda: rdm.compare(rdms(layers), rdms(regions), method="spearman"),
    )


def time_encoding(seed: int, stimuli: int, width: int, voxels: int) -> Row:
    """Time five outer folds of ridge with a penalty for each voxel, in single precision."""
    from himalaya.kernel_ridge import KernelRidgeCV

    layer, responses = _plant(np.random.default_rng(seed), stimuli, width, voxels)

    def with_himalaya() -> Floats:
        predictions, folds = np.empty_like(responses), list(encoding.split_folds(stimuli, seed))
        for train, test in folds:
            scaled = (layer - layer[train].mean(axis=0)) / layer[train].std(axis=0)
            model = KernelRidgeCV(alphas=encoding.PENALTIES * width, cv=5, warn=False)
            model.fit(scaled[train], responses[train] - responses[train].mean(axis=0))
            predictions[test] = model.predict(scaled[test])
        held_out = [test for _, test in folds]
        return encoding.correlate(*encoding.level_folds(predictions, responses, held_out))

    everything = [np.arange(stimuli)]
    return _race(
        ours=lambda: encoding.Encoder(layer, seed).score(responses, everything),
        peer=with_himalaya,
    )


def measure_memory(metric: str, seed: int, stimuli: int, voxels: int, width: int) -> Row:
    """Return the peak memory of a fresh process that generates a study and aligns it."""
    sizes = {"stimuli": stimuli, "voxels": voxels, "width": width}
    found = run_isolated(align_generated, {"metric": metric, "seed": seed, **sizes})
    peak = {"peak_gb": found.peak_bytes / 1e9, "cpu_seconds": found.seconds}
    return {"metric": metric, **peak, "score": found.value}


def align_generated(metric: str, seed: int, stimuli: int, voxels: int, width: int) -> float:
    """Align one layer with one subject's four regions. The raw responses stay in memory."""
    layer, responses = _plant(np.random.default_rng(seed), stimuli, width, voxels)
    regions = dict(zip("abcd", np.array_split(responses, 4, axis=1), strict=True))
    ids = [str(index) for index in range(stimuli)]
    brain = BrainData.from_arrays(regions, ids, sessions=np.arange(stimuli) // 250)
    return float(align(Features({"layer": layer}, ids), brain, metric)["score"].mean())


def sweep_many(seed: int, count: int) -> list[Row]:
    """Sweep tiny models on two workers, with a fatal and a broken one; mend that; sweep again."""
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as scratch, seeded(seed):
        folder = Path(scratch)
        stimuli, ids = examples.write_stimuli(folder, 12, rng)
        brain = BrainData.concat(
            BrainData.from_arrays(rng.normal(size=(len(ids), 10)), ids, subject=name)
            for name in examples.SUBJECTS
        )
        code, fatal = (
            examples.write_model_file(folder),
            write_output(folder / "fatal.py", _FATAL_MODEL),
        )
        rows = [{"model": f"{code}:build", "revision": str(index)} for index in range(count - 1)]
        for row in rows:
            broken = examples.write_checkpoint(
                folder, row["revision"], example_model.network((8, 8))
            )
        rows.insert(count // 2, {"model": f"{fatal}:build", "revision": ""})
        whole = broken.read_bytes()

        passes = []
        for name, content, jobs in (("one broken", whole[:40], 2), ("mended", whole, 1)):
            write_output(broken, content)
            found = sweep(
                pd.DataFrame(rows), stimuli, brain, folder / "out", jobs=jobs, device="cpu"
            )
            counts = {"done": found.done, "skipped": found.skipped, "failed": len(found.failed)}
            scored = len(found.results.drop_duplicates(["model", "revision"]))
            killed = (folder / "killed").exists()
            passes.append({"pass": name, **counts, "in_table": scored, "worker_killed": killed})
            if not killed:  # the next pass runs in this process, which that model would end
                break
    return passes


def _toolbox(name: str) -> Any:
    """Return a part of rsatoolbox, whose annotations are too few to check against."""
    return importlib.import_module(f"rsatoolbox.{name}")


def _race(*, ours: Callable[[], Any], peer: Callable[[], Any]) -> Row:
    """Return each side's CPU seconds, as the better of two turns, and its mean score."""
    row: Row = {}
    for name, work in [("ours", ours), ("peer", peer)] * 2:
        with warnings.catch_warnings(action="ignore"), Stopwatch() as watch:
            row[f"{name}_score"] = float(np.mean(work()))
        row[f"{name}_seconds"] = min(watch.seconds, row.get(f"{name}_seconds", np.inf))
    return row


def _one_cka(first: Floats, second: Floats) -> float:
    """Return unbiased CKA as a function of one pair does, in place and with no waste."""
    grams = [each @ each.T for each in (first, second)]
    for gram in grams:
        np.fill_diagonal(gram, 0.0)
        means = gram.sum(axis=1) / (len(gram) - 2)
        gram -= means
        gram -= (means - means.sum() / (len(gram) - 1))[:, None]
        np.fill_diagonal(gram, 0.0)
    return float(np.vdot(*grams) / (np.linalg.norm(grams[0]) * np.linalg.norm(grams[1])))


def _plant(rng: np.random.Generator, stimuli: int, width: int, voxels: int) -> tuple[Any, Any]:
    """Return noisy features and responses that share 32 hidden causes."""
    causes = rng.standard_normal((stimuli, 32), dtype=np.float32) / 32**0.5
    pair = []
    for size, strength in ((width, 1.0), (voxels, 0.4)):
        values = rng.standard_normal((stimuli, size), dtype=np.float32)
        values += causes @ (strength * rng.standard_normal((32, size), dtype=np.float32))
        pair.append(values)
    return pair[0], pair[1]
