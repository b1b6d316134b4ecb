import numpy as np
import pytest
import torch
from PIL import Image

from postprint.compression.c2r.algorithm import pool
from postprint.compression.c2r.algorithm.labeled_images import label_images
from postprint.compression.c2r.algorithm.networks import Builder, random_stream
from postprint.compression.c2r.algorithm.training import train
from postprint.compression.c2r.files.examples import load_digits
from postprint.compression.c2r.options import Training

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def brief(monkeypatch):
    """Pools of two snapshots, after five steps in all."""
    sizes = {"PLAIN_STEPS": 1, "SNAPSHOTS": 2, "STEPS_A_SNAPSHOT": 2, "IMAGES_A_MEAN": 8}
    for name, size in (sizes | {"BATCH_SIZE": 16, "IMAGES_A_BATCH": 6}).items():
        monkeypatch.setattr(pool, name, size)
    return {"ipc": 2, "steps": 4, "width": 4, "pool": 1, "training_steps": 4, "eps": 0.06}


@pytest.fixture(scope="session")
def digits():
    return load_digits()


@pytest.fixture(scope="session")
def three(digits):
    """Twenty each of the digits 0, 1 and 2."""
    rows = np.stack([np.flatnonzero(digits[1] == x)[:20] for x in range(3)], axis=1).ravel()
    return digits[0][rows], digits[1][rows]


@pytest.fixture(scope="session")
def trained(digits):
    """A network, and images that it has not seen."""
    images = label_images(*digits)
    with random_stream(CPU, 0) as generator:
        model = Builder(images.shape, 10, 16, CPU).build()
        train(model, images.part(images.rows[:1000]), Training(steps=100), generator, CPU)
    return model, *images.batch(images.rows[1000:1400], CPU)


@pytest.fixture
def folder(three, tmp_path):
    for number, (image, label) in enumerate(zip(*three, strict=True)):
        path = tmp_path / "data" / ("zero", "one", "two")[label] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return tmp_path / "data"
