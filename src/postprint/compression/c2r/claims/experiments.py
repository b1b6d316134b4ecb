"""The job behind the claims about accuracy: distill several ways from one seed, and attack."""

import dataclasses
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image

from postprint.claims import Row
from postprint.core.checkpoints import Checkpoints
from postprint.core.images import Pixels
from postprint.datasets.pictures import load_pictures
from ..algorithm.evaluation import find_correct
from ..algorithm.labeled_images import LabeledImages, label_images
from ..algorithm.networks import Builder, random_stream
from ..algorithm.pool import Snapshot, build_pool
from ..algorithm.training import train
from ..api.distillation import make_set
from ..api.distilled_set import DistilledSet, as_labeled
from ..options import READINGS, DistillOptions, Training

Data = Literal["fashion_mnist", "cifar10"]

CPU = torch.device("cpu")
STEPS, TRAINING_STEPS, REAL_IMAGES = 120, 150, 8_000
# The slower attacks see only this many of each network's test images.
FEW_IMAGES, AUTOATTACK_IMAGES = 100, 20


class Scale(NamedTuple):
    """How a data set is used. Each of `networks` is scored on its own share of `test_images`."""

    title: str
    side: int
    levels: int
    width: int
    pool: int
    networks: int
    test_images: int


SCALES: dict[Data, Scale] = {
    "fashion_mnist": Scale("Fashion-MNIST", 16, 8, 16, 4, 3, 2_000),
    "cifar10": Scale("CIFAR-10", 32, 2, 32, 2, 1, 1_000),
}
# What each arm changes in the settings.
ARMS: dict[str, Row] = {
    **{method: {"method": method} for method in ("c2r", "dm", "rome", "guard", "random")},
    **{reading: {"reading": reading} for reading in READINGS},
    "random anchors": {"curriculum": False},
}


def scale_of(data: Data, quick: bool) -> Scale:
    """Return how a data set is used. A quick check has fewer networks and test images."""
    return SCALES[data]._replace(pool=2, networks=2, test_images=1_000) if quick else SCALES[data]


def load_data(data: Data) -> dict[str, LabeledImages]:
    """Return the `real` images to distill, `validation` images beside them, and `test` images."""
    return _load_data(data, SCALES[data], REAL_IMAGES)


@functools.lru_cache(maxsize=1)  # resizing takes as long as a short job
def _load_data(data: Data, scale: Scale, real: int) -> dict[str, LabeledImages]:
    pictures = load_pictures(data, train=real + scale.test_images, test=scale.test_images)

    def resized(pixels: Pixels) -> Pixels:
        if pixels.shape[1] == scale.side:
            return pixels
        return np.array([Image.fromarray(x[..., 0]).resize((scale.side,) * 2) for x in pixels])

    whole = label_images(resized(pictures.x_train), pictures.y_train)
    return {
        "real": whole.part(whole.rows[:real]),
        "validation": whole.part(whole.rows[real:]),
        "test": label_images(resized(pictures.x_test), pictures.y_test),
    }


def settings_of(data: Data, seed: int, quick: bool = False) -> DistillOptions:
    """Return the settings that every arm starts from."""
    scale = scale_of(data, quick)
    return DistillOptions(
        eps=scale.levels / 255, steps=STEPS, width=scale.width, pool=scale.pool, seed=seed
    )


def trial(data: Data, seed: int, tasks: dict[str, Row], quick: bool = False) -> dict[str, Row]:
    """Return each task's accuracies, in percent. A task is the arguments of `_Trial.score`."""
    shared = _Trial(data, seed, [task["arm"] for task in tasks.values()], quick)
    return {name: shared.score(**task) for name, task in tasks.items()}


class _Trial:
    """Arms share their starting images, first weights and batches, and pools where they can."""

    def __init__(self, data: Data, seed: int, arms: Sequence[str], quick: bool = False) -> None:
        self._scale, self._settings = scale_of(data, quick), settings_of(data, seed, quick)
        self._splits = load_data(data)
        self._arms = [dataclasses.replace(self._settings, **ARMS[arm]) for arm in arms]
        self._training = Training(steps=TRAINING_STEPS, width=self._scale.width)
        self._pools: dict[tuple[str, bool], list[Snapshot]] = {}
        self._sets: dict[DistillOptions, LabeledImages] = {}

    def score(
        self,
        arm: str,
        split: str = "test",
        attacks: Sequence[str] = (),
        few: int = FEW_IMAGES,
        networks: int | None = None,
        adversarial_training: bool = False,
    ) -> Row:
        """Return `clean` and `pgd` on a whole split, and `attacks` on `few` images a network."""
        images, test = self._distill(ARMS[arm]), self._splits[split]
        builder = Builder(images.shape, len(images.classes), self._scale.width, CPU)
        eps, networks = self._settings.eps, networks or self._scale.networks
        rows = []
        for number, share in enumerate(
            np.array_split(test.rows[: self._scale.test_images], networks)
        ):
            with random_stream(CPU, self._settings.seed, 3, number) as generator:
                radius = eps if adversarial_training else 0
                model = train(builder.build(), images, self._training, generator, CPU, radius)
                right = {
                    name: find_correct(model, test.part(share), CPU, name, eps)
                    for name in ("clean", "pgd")
                }
                for name in attacks:
                    right[f"few {name}"] = (
                        right[name][:few]
                        if name in right
                        else find_correct(model, test.part(share[:few]), CPU, name, eps)
                    )
            rows.append({name: 100 * float(x.double().mean()) for name, x in right.items()})
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def _distill(self, changes: Row) -> LabeledImages:
        settings = dataclasses.replace(self._settings, **changes)
        if settings not in self._sets:
            real = self._splits["real"]
            made = make_set(real, settings, self._training, CPU, Checkpoints(), None, self._pool)
            with tempfile.TemporaryDirectory() as folder:
                saved = DistilledSet.load(made.save(Path(folder, "set.npz")))
            self._sets[settings] = as_labeled(saved)
        return self._sets[settings]

    def _pool(
        self,
        real: LabeledImages,
        builder: Builder,
        settings: DistillOptions,
        generation: int,
        kept: Checkpoints,
    ) -> list[Snapshot]:
        if _pool_key(settings) not in self._pools:
            # Kin differ only in whether they also cache the real images' adversaries.
            kin = [arm for arm in self._arms if _pool_key(arm) == _pool_key(settings)]
            fullest = max([settings, *kin], key=lambda arm: arm.attacks_real_images)
            self._pools[_pool_key(settings)] = build_pool(real, builder, fullest, generation, kept)
        return self._pools[_pool_key(settings)]


def _pool_key(settings: DistillOptions) -> tuple[str, bool]:
    return "dm" if settings.method == "rome" else settings.method, settings.curriculum
