"""A synthetic study: drawn shapes, a network trained on them, and betas with a layer planted."""

# nibabel annotates only some of its functions.
# mypy: allow-untyped-calls

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import nn

from postprint.core.arrays import Integers
from postprint.core.files import atomic_path, write_output
from postprint.core.images import Pixels, write_image
from postprint.core.tables import write_table
from postprint.models.modes import seeded
from ..algorithm.alignment import Activations
from . import example_model

PLANTED_LAYER = "block2"
LAST_REVISION = "step76"
SUBJECTS = ("sub01", "sub02", "sub03")

_SHAPES = ("disc", "square", "ring", "cross")
_LABELS: dict[str, Any] = {
    "value": [1, 2, 3],
    "region": ["planted", "neighbor", "control"],
    "network": ["visual", "visual", "other"],
}
_SESSIONS = 2


def write_example(folder: Path, seed: int, extract: Callable[..., Activations]) -> list[Path]:
    """Write the study, and return its files, apart from the pictures and checkpoints.

    `extract` reads the layer that is planted.
    """
    rng = np.random.default_rng(seed)
    stimuli, ids = write_stimuli(folder, 40, rng)
    code = write_model_file(folder)
    models = train(folder, *draw_shapes(640, rng), widths=(8, 16, 24), checkpoints=20, seed=seed)
    features = extract(f"{code}:build", stimuli, revision=LAST_REVISION, device="cpu")
    layer = features.layers[PLANTED_LAYER]
    signal = layer - layer.mean(axis=0)

    atlas = np.zeros((14, 10, 3), dtype=np.int16)
    for value in _LABELS["value"]:
        atlas[4 * value - 3 : 4 * value + 1, 2:8] = value
    shown = np.concatenate([rng.permutation(len(ids)) for _ in range(_SESSIONS)])
    trials: dict[str, Any] = {
        "stimulus": [ids[x] for x in shown],
        "session": np.arange(len(shown)) // len(ids) + 1,
    }
    files = [
        stimuli,
        code,
        write_table(folder / "models.csv", {key: [x[key] for x in models] for key in models[0]}),
        write_table(folder / "trials.csv", trials),
        write_table(folder / "labels.csv", _LABELS),
        _write_volume(folder / "atlas.nii.gz", atlas),
    ]
    for subject in SUBJECTS:
        betas = rng.normal(size=(*atlas.shape, len(shown))).astype(np.float32)
        planted = signal @ rng.normal(size=(signal.shape[1], (atlas == 1).sum()))
        betas[atlas == 1] += (planted / planted.std())[shown].T
        files.append(_write_volume(folder / f"{subject}_betas.nii.gz", betas))
    return files


def write_stimuli(folder: Path, count: int, rng: np.random.Generator) -> tuple[Path, list[str]]:
    """Write pictures of shapes and their table. Return the table and the ids, which are sorted."""
    pictures, kinds = draw_shapes(count, rng)
    ids = [f"s{index:03}" for index in range(count)]
    images = [f"images/{name}.png" for name in ids]
    for image, pixels in zip(images, pictures, strict=True):
        write_image(folder / image, pixels)
    columns = {"id": ids, "image": images, "caption": [f"a {_SHAPES[kind]}" for kind in kinds]}
    return write_table(folder / "stimuli.csv", columns), ids


def write_model_file(folder: Path) -> Path:
    """Write `model.py`, whose `build` loads the checkpoints beside it."""
    return write_output(folder / "model.py", Path(example_model.__file__).read_bytes())


def write_checkpoint(folder: Path, revision: str, model: nn.Module) -> Path:
    """Write weights where `model.py:build` finds them."""
    content = safetensors.torch.save(model.state_dict())
    return write_output(folder / "checkpoints" / f"{revision}.safetensors", content)


def draw_shapes(count: int, rng: np.random.Generator) -> tuple[Pixels, Integers]:
    """Return pictures of one colored shape each, and which shape that is."""
    kinds, size = np.arange(count) % len(_SHAPES), example_model.SIZE
    centers, radii = rng.uniform(12, 20, (2, count, 1, 1)), rng.uniform(7, 11, (count, 1, 1))
    down, across = np.abs(np.indices((size, size))[:, None] - centers) / radii
    distance, square = np.hypot(down, across), np.maximum(down, across) < 1
    outlines = [distance < 1, square, abs(distance - 0.8) < 0.2, square & (down * across < 0.1)]
    inside = np.stack(outlines)[kinds, np.arange(count), ..., None]
    ink, paper = rng.uniform(110, 255, (count, 1, 1, 3)), rng.uniform(0, 70, (count, 1, 1, 3))
    return np.where(inside, ink, paper).astype(np.uint8), kinds


def train(
    folder: Path,
    pictures: Pixels,
    labels: Integers,
    *,
    widths: Sequence[int],
    checkpoints: int,
    seed: int,
    steps_between: int = 4,
    batch_size: int = 32,
    held_out: int = 128,
) -> list[dict[str, Any]]:
    """Train a classifier, saving checkpoints. Return their rows of a table of models.

    Performance is the accuracy on the last `held_out` pictures, which are not trained on.
    """
    x, y = torch.tensor(pictures).permute(0, 3, 1, 2) / 127.5 - 1, torch.tensor(labels)
    rng, rows = np.random.default_rng(seed), []
    with seeded(seed):
        body = example_model.network(widths)
        head = nn.Linear(widths[-1], int(y.max()) + 1)
    model = nn.Sequential(body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for step in range(0, checkpoints * steps_between, steps_between):
        for _ in range(steps_between if step else 0):
            batch = rng.choice(len(x) - held_out, batch_size, replace=False)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            correct = int((model(x[-held_out:]).argmax(dim=1) == y[-held_out:]).sum())
        write_checkpoint(folder, revision := f"step{step}", body)
        row = {"model": "model.py:build", "revision": revision, "step": step}
        rows.append(row | {"performance": correct / held_out})
    return rows


def _write_volume(path: Path, values: NDArray[Any]) -> Path:
    with atomic_path(path) as temporary:
        nibabel.save(nibabel.Nifti1Image(values, np.diag([2.0, 2.0, 2.0, 1.0])), temporary)
    return path
