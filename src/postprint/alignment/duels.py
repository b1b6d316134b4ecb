"""Comparisons of two replies, and the linear reward that explains their outcomes. NumPy only."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, check_choice

LABELS = {"a": 1.0, "b": 0.0, "tie": 0.5}

_TOLERANCE = 1e-10
_SMALLEST_STEP = 1e-9


@dataclass(frozen=True)
class Duel:
    """Two replies to one prompt, in random order, for someone to choose between.

    Attributes:
        id: What `tell` takes with the winner.
        prompt: A text, or a list of `{role, content}` messages.
        a: One reply.
        b: The other.
    """

    id: str
    prompt: str | list[Any]
    a: str
    b: str


def label_of(winner: str) -> float:
    """Return the share of the win that goes to `a`, for a winner of `a`, `b` or `tie`."""
    check_choice("winner", winner, LABELS)
    return LABELS[winner]


def win_probability(margins: ArrayLike) -> Floats:
    """Return the chance that `a` wins, given its reward less that of `b`."""
    return np.asarray(np.exp(-np.logaddexp(0.0, -np.asarray(margins, dtype=float))))


def prequential_accuracy(margins: ArrayLike, labels: ArrayLike) -> float | None:
    """Return how often the winner was foreseen, by margins taken before each label was learned.

    Ties are left out, and a margin of 0 counts as half. With no duel left, it is `None`.

    Examples:
        >>> prequential_accuracy([0.0, 2.0, -1.0], [1.0, 1.0, 0.5])
        0.75
    """
    sides = np.sign(np.asarray(labels, dtype=float) - 0.5)
    agreement = (np.sign(np.asarray(margins, dtype=float)) * sides)[sides != 0]
    return float((agreement.mean() + 1) / 2) if agreement.size else None


def bradley_terry_hessian(differences: Floats, theta: Floats, weights: ArrayLike = 1.0) -> Floats:
    """Return the Hessian of the loss that `fit_bradley_terry` minimizes, at `theta`."""
    chances = win_probability(differences @ theta)
    curvature = np.asarray(weights, dtype=float) * chances * (1 - chances)
    return np.asarray(np.eye(len(theta)) + (differences.T * curvature) @ differences)


def fit_bradley_terry(
    differences: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike = 1.0,
    start: ArrayLike | None = None,
    steps: int = 100,
) -> Floats:
    """Return the `theta` under which `P(a beats b) = sigmoid(theta . d)` fits best.

    Damped Newton steps minimize the weighted sum of cross-entropies plus `|theta|^2 / 2`. With
    fewer duels than features, each step solves the dual system, which has a row for each duel.

    Args:
        differences: The features of `a` less those of `b`, shape `(n_duels, n_features)`.
        labels: 1 where `a` won, 0 where `b` did, and 0.5 for a tie.
        weights: One number from 0 up, or one for each duel.
        start: An earlier fit to go on from.
        steps: The most Newton steps. It stops sooner once it has converged.

    Examples:
        >>> fit_bradley_terry([[1.0, 0.0], [0.0, 1.0]], [1.0, 0.5]).round(3).tolist()
        [0.401, 0.0]
    """
    rows, wins, counts = _checked(differences, labels, weights)
    theta = np.zeros(rows.shape[1]) if start is None else np.array(start, dtype=float)
    gram = rows @ rows.T if len(rows) < len(theta) else None

    def loss(point: Floats) -> float:
        margins = rows @ point
        return float(counts @ (np.logaddexp(0.0, margins) - wins * margins) + point @ point / 2)

    current = loss(theta)
    for _ in range(steps):
        chances = win_probability(rows @ theta)
        gradient = theta + (counts * (chances - wins)) @ rows
        if gram is None:
            step = np.linalg.solve(bradley_terry_hessian(rows, theta, counts), gradient)
        else:  # Woodbury's identity
            curvature = counts * chances * (1 - chances)
            system = np.eye(len(rows)) + curvature[:, None] * gram
            step = gradient - np.linalg.solve(system, curvature * (rows @ gradient)) @ rows
        decrease, size = float(gradient @ step), 1.0
        if decrease <= _TOLERANCE * (1 + current):  # a line search would only see rounding
            return np.asarray(theta - step)
        while (trial := loss(theta - size * step)) > current - size * decrease / 4:
            if (size := size / 2) < _SMALLEST_STEP:
                return theta
        theta, current = theta - size * step, trial
    return theta


def _checked(
    differences: ArrayLike, labels: ArrayLike, weights: ArrayLike
) -> tuple[Floats, Floats, Floats]:
    rows, wins, counts = (np.asarray(x, dtype=float) for x in (differences, labels, weights))
    if rows.ndim != 2 or wins.shape != rows.shape[:1] or counts.shape not in ((), wins.shape):
        raise InputError(
            "expected a row of differences, a label and a weight for each duel, found shapes "
            f"{rows.shape}, {wins.shape} and {counts.shape}."
        )
    in_range = ((wins >= 0) & (wins <= 1) & (counts >= 0) & np.isfinite(counts)).all()
    if not (in_range and np.isfinite(rows).all()):
        raise InputError("expected finite differences, labels from 0 to 1, and weights from 0 up.")
    return rows, wins, np.broadcast_to(counts, wins.shape)
