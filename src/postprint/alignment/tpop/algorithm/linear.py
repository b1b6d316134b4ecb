"""What the token reward learns: `theta`, and `V^-1` in a form with one row for each duel.

`V^-1 = I - F' F`, where Sherman-Morrison gives `F` a row for each answer. That is exact, and far
smaller than a square matrix as wide as the model.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.alignment.duels import fit_bradley_terry
from postprint.core.arrays import Floats

State = dict[str, NDArray[Any]]
Features = Sequence[NDArray[Any]]

SHAPE_FEATURES = 7


def start(width: int) -> State:
    """Return the state before any answer."""
    return {"theta": np.zeros(width), "factors": np.zeros((0, width))}


def margin(state: State, difference: Floats) -> float:
    """Return the reward of reply `a` less that of `b`."""
    return float(state["theta"] @ difference)


def learn(state: State, differences: Features, labels: Sequence[float]) -> State:
    """Return the state after the last of these duels."""
    factors, newest = state["factors"], differences[-1]
    solved = newest - (factors @ newest) @ factors
    row = solved / np.sqrt(1 + newest @ solved)
    theta = fit_bradley_terry(np.array(differences), labels)
    return {"theta": theta, "factors": np.vstack([factors, row])}


def forget(state: State, differences: Features, labels: Sequence[float]) -> State:
    """Return the state before the last of these duels."""
    theta = fit_bradley_terry(np.array(differences)[:-1], labels[:-1])
    return {"theta": theta, "factors": state["factors"][:-1]}


def uncertainty(state: State, differences: Floats) -> Floats:
    """Return `sqrt(d' V^-1 d)` for each row."""
    known = np.square(differences @ state["factors"].T).sum(axis=1)
    return np.asarray(np.sqrt(np.maximum(np.square(differences).sum(axis=1) - known, 0)))
