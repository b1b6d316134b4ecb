"""What the neural reward learns: a ReLU network on a text's embedding, and a diagonal `V`.

A duel's features are its path, shape `(n_tokens, 2, width)`: both replies' embeddings after each
token. The reward is fitted to the last pair, and `V` grows with every pair.

`r(x) = output . relu(hidden [x, 1])`, so the gradient for `hidden` is an outer product. That gives
every candidate's gradient norm from three matrix products, with no backward pass.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.alignment.duels import win_probability
from .linear import Features, State

Array = NDArray[Any]

HIDDEN_UNITS, EPOCHS = 1024, 100
_LEARNING_RATE, _BATCH, _LAMBDA = 5e-4, 8, 1.0


def start(width: int, seed: int) -> State:
    """Return the state before any answer.

    Each unit has a twin of the opposite sign, so the reward starts at 0 and not as a random taste.
    """
    rng, half = np.random.default_rng(seed), HIDDEN_UNITS // 2
    hidden = rng.standard_normal((half, width + 1), dtype=np.float32) * (2 / width) ** 0.5
    hidden[:, -1] = 0
    output = rng.standard_normal(half, dtype=np.float32) * (2 / HIDDEN_UNITS) ** 0.5
    weights = {"hidden": np.vstack([hidden, hidden]), "output": np.r_[output, -output]}
    return weights | {f"v_{name}": np.full_like(array, _LAMBDA) for name, array in weights.items()}


def rewards(state: State, embeddings: Array) -> Array:
    """Return the reward of each embedding, which is the last axis."""
    hidden = state["hidden"]
    flat = embeddings.reshape(-1, embeddings.shape[-1])
    values = np.maximum(flat @ hidden[:, :-1].T + hidden[:, -1], 0) @ state["output"]
    return np.asarray(values.reshape(embeddings.shape[:-1]))


def margin(state: State, path: Array) -> float:
    """Return the reward of reply `a` less that of `b`."""
    first, second = rewards(state, path[-1])
    return float(first - second)


def learn(state: State, paths: Features, labels: Sequence[float], seed: int) -> State:
    """Return the state after the last of these duels."""
    return state | grown(state, paths[-1]) | _train(paths[-1].shape[-1], paths, labels, seed)


def forget(state: State, paths: Features, labels: Sequence[float], seed: int) -> State:
    """Return the state before the last of these duels. `V` is restored up to rounding."""
    earlier = state | _train(paths[-1].shape[-1], paths[:-1], labels[:-1], seed)
    shrunk = grown(earlier, paths[-1], sign=-1)
    return earlier | {name: np.maximum(array, _LAMBDA) for name, array in shrunk.items()}


def uncertainty(state: State, embeddings: Array, other: Array) -> Array:
    """Return `|g(x) - g(other)|` under `V^-1`, for each row `x`."""
    terms, output = _squared_gaps(state, embeddings, other[None])
    inverse = 1 / state["v_hidden"]
    total = sum((left * (right @ inverse.T)).sum(axis=1) for left, right in terms)
    return np.asarray(np.sqrt(np.maximum(total + output @ (1 / state["v_output"]), 0)))


def grown(state: State, path: Array, *, sign: int = 1) -> State:
    """Return `V` with the squared gradient difference of each pair on a path added."""
    terms, output = _squared_gaps(state, path[:, 0], path[:, 1])
    left, right = (np.concatenate(side) for side in zip(*terms, strict=True))
    return {
        "v_hidden": state["v_hidden"] + (sign * left.T) @ right,
        "v_output": state["v_output"] + sign * output.sum(axis=0),
    }


def _squared_gaps(
    state: State, first: Array, second: Array
) -> tuple[list[tuple[Array, Array]], Array]:
    """Return each row's squared gradient difference: three outer products to sum, and a vector.

    `a x' - b y'` is taken as `(a - b) x' + b (x - y)'`, which loses no digits when `x` is near `y`.
    """
    x, y = (np.pad(array, ((0, 0), (0, 1)), constant_values=1) for array in (first, second))
    units_x, units_y = (np.maximum(array @ state["hidden"].T, 0) for array in (x, y))
    a, b = (state["output"] * (units > 0) for units in (units_x, units_y))
    gap, shift, b = a - b, x - y, np.broadcast_to(b, a.shape)
    terms = [(gap**2, x**2), (2 * gap * b, x * shift), (b**2, shift**2)]
    return terms, (units_x - units_y) ** 2


def _train(width: int, paths: Features, labels: Sequence[float], seed: int) -> State:
    """Fit from the first weights, so that the network depends on the answers alone."""
    import torch

    first, rng = start(width, seed), np.random.default_rng(seed)
    weights = {name: first[name] for name in ("hidden", "output")}
    if not paths:
        return weights
    pairs = np.pad([path[-1] for path in paths], ((0, 0), (0, 0), (0, 1)), constant_values=1)
    wins = np.asarray(labels)
    with torch.inference_mode(False):
        tensors = [torch.from_numpy(array) for array in weights.values()]  # these share the memory
        decay = 1 / (len(paths) + 50)
        optimizer = torch.optim.AdamW(tensors, _LEARNING_RATE, weight_decay=decay, fused=True)
        for _ in range(EPOCHS):
            order = rng.permutation(len(paths))
            for batch in np.split(order, range(_BATCH, len(order), _BATCH)):
                gradients = loss_gradients(weights, pairs[batch], wins[batch])
                for tensor, gradient in zip(tensors, gradients, strict=True):
                    tensor.grad = torch.from_numpy(gradient)
                optimizer.step()
    return weights


def loss_gradients(state: State, pairs: Array, labels: Array) -> tuple[Array, Array]:
    """Return the gradients of the mean Bradley-Terry loss. Each embedding has a 1 appended."""
    inputs = pairs.reshape(-1, pairs.shape[-1])
    units = np.maximum(inputs @ state["hidden"].T, 0)
    values = units @ state["output"]
    errors = (win_probability(values[::2] - values[1::2]) - labels) / len(labels)
    slopes = np.outer(errors, [1, -1]).ravel().astype(np.float32)
    return ((units > 0) * state["output"] * slopes[:, None]).T @ inputs, slopes @ units
