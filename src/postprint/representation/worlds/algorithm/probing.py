"""Decode positions from representations with ridge regression, beside two controls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeCV

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from .sampling import stream

FOLDS = 5
# As multiples of the mean eigenvalue, so that the features' scale does not matter.
PENALTIES = np.logspace(-5, 4, 10)


def score_layers(
    layers: Sequence[Floats], controls: Sequence[Floats] | None, truth: Floats, seed: int
) -> tuple[list[dict[str, Any]], Floats]:
    """Return each layer's scores and decoded positions. `controls` are an untrained model's."""
    rows, decoded = [], []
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
    return rows, np.array(decoded)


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
