"""Decode positions from representations with ridge regression, beside two controls."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.linear_model import RidgeCV

from postprint.core.arrays import Floats
from postprint.core.checks import check_seed
from postprint.core.errors import InputError
from postprint.core.files import PathLike
from postprint.representation.worlds.algorithm.sampling import stream
from postprint.representation.worlds.algorithm.world import World, check_world, fingerprint
from postprint.representation.worlds.api.model import (
    WorldModel,
    all_representations,
    as_model,
    untrained_copy,
)

FOLDS = 5
# As multiples of the mean eigenvalue, so that the features' scale does not matter.
PENALTIES = np.logspace(-5, 4, 10)


@dataclass(frozen=True, eq=False)
class Probe:
    """How well positions can be read from each layer, for entities that the probe never saw.

    Attributes:
        layers: Each one's `layer`; `r2`, the mean for x and y; `error`, the mean distance on the
            plane; `control_r2`, of an untrained model; `shuffled_r2`, with the positions
            shuffled; and `rank`, the participation ratio.
        layer: The headline layer of our models, or else the best.
        decoded: The positions read from each layer, shape `(layers, n, 2)`.
        world: Whose true positions they are compared with.
    """

    layers: list[dict[str, Any]]
    layer: int
    decoded: Floats
    world: World

    @property
    def r2(self) -> float:
        """The R² at `layer`."""
        return float(self.layers[self.layer]["r2"])

    def plot(self, path: PathLike) -> None:
        """Draw the true positions beside those decoded from `layer`."""
        from postprint.representation.worlds.display.plots import plot_map

        plot_map(path, self)


def probe(
    model_or_array: WorldModel | PathLike | ArrayLike, world: World | None = None, *, seed: int = 0
) -> Probe:
    """Ask whether a map has formed: fit ridge regression to x and y, in five folds of entities.

    Args:
        model_or_array: A model or its folder; or any representations, `(n, width)` or
            `(layers, n, width)`, in the world's order.
        world: Needed for an array. A model has its own.
        seed: Seed of the folds and the shuffle.
    """
    check_seed(seed)
    if isinstance(model_or_array, WorldModel | str | os.PathLike):
        model = as_model(model_or_array)
        if world is not None and fingerprint(world) != fingerprint(model.world):
            raise InputError("the model was trained on another world. Leave the world out.")
        layers, controls = map(all_representations, (model, untrained_copy(model)))
        return probe_layers(layers, controls, model.world, seed, model.headline_layer)
    check_world(world)
    assert world is not None
    array = np.asarray(model_or_array)
    if array.ndim not in (2, 3) or array.shape[-2] != len(world) or not array.size:
        raise InputError(
            f"expected representations of shape ({len(world)}, width), a row for each entity, "
            f"found shape {array.shape}."
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected numbers as representations, found {array.dtype}.")
    return probe_layers(list(array.reshape(-1, *array.shape[-2:])), None, world, seed)


def probe_layers(
    layers: Sequence[Floats],
    controls: Sequence[Floats] | None,
    world: World,
    seed: int,
    headline: int | None = None,
) -> Probe:
    """Probe each layer, and the same layer of an untrained model if there is one."""
    truth, rows, decoded = world.positions, [], []
    shuffled = stream(seed, "shuffle").permutation(truth)
    for layer, features in enumerate(layers):
        if not np.isfinite(features).all():
            raise InputError(f"layer {layer} holds NaN or infinity. Give finite representations.")
        decoded.append(cross_decode(features, truth, seed))
        control = None if controls is None else held_out_r2(controls[layer], truth, seed)
        rows.append(
            {
                "layer": layer,
                "r2": _r2(decoded[-1], truth),
                "error": mean_distance(decoded[-1], truth),
                "control_r2": control,
                "shuffled_r2": held_out_r2(features, shuffled, seed),
                "rank": participation_ratio(features),
            }
        )
    best = int(np.argmax(np.array([row["r2"] for row in rows])))
    return Probe(rows, best if headline is None else headline, np.array(decoded), world)


def decode(features: Floats, positions: Floats, others: Floats) -> Floats:
    """Fit a ridge, with the penalty of least leave-one-out error, and apply it to `others`."""
    features = features.astype(np.float64, copy=False)
    spread = np.square(features - features.mean(axis=0)).sum() / min(features.shape)
    if not np.ptp(features, axis=0).any():
        return np.tile(positions.mean(axis=0), (len(others), 1))
    return np.asarray(RidgeCV(PENALTIES * spread).fit(features, positions).predict(others))


def cross_decode(features: Floats, positions: Floats, seed: int = 0) -> Floats:
    """Return each entity's position, decoded by a ridge that was fitted without it."""
    folds = stream(seed, "folds").permutation(len(positions)) % FOLDS
    decoded = np.empty_like(positions)
    for fold in range(FOLDS):
        held = folds == fold
        decoded[held] = decode(features[~held], positions[~held], features[held])
    return decoded


def held_out_r2(features: Floats, positions: Floats, seed: int = 0) -> float:
    """Return the R² of `cross_decode`."""
    return _r2(cross_decode(features, positions, seed), positions)


def mean_distance(decoded: Floats, truth: Floats) -> float:
    """Return how far decoded positions are from the true ones, on average."""
    return float(np.linalg.norm(decoded - truth, axis=1).mean())


def participation_ratio(features: Floats) -> float:
    """Return how many directions share the variance: `(Σλ)² / Σλ²`, or 0 if there is none."""
    shifted = features.astype(np.float64) - features[0]
    eigenvalues = np.linalg.svd(shifted - shifted.mean(axis=0), compute_uv=False) ** 2
    return float(eigenvalues.sum() ** 2 / (eigenvalues @ eigenvalues)) if eigenvalues.any() else 0.0


def _r2(decoded: Floats, truth: Floats) -> float:
    varies = np.ptp(truth, axis=0) > 0
    errors = np.square(decoded - truth).mean(axis=0)
    return float(np.mean(1 - errors[varies] / truth.var(axis=0)[varies]))
