"""Training the example Transformer, and how noisy the input of each sign is."""

# mypy: disable-error-code="import-untyped"

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..algorithm.jax.transform import value_and_stats
from ..api.comparison import Trial
from ..api.sources import from_factory
from ..files import example_transformer

_BETA = 0.9  # that of sign_sgd
_ADAM = optax.adam(0.01, b2=0.95)


def train(optimizer: str, rate: float, steps: int, seed: int) -> float | None:
    """Return the held-out loss, or `None` if training diverged."""
    return _trial(seed, steps).loss(optimizer, rate)


def ratios_before_sign(batches: int, seed: int) -> dict[str, float]:
    """Return, for each placement, the signal-to-noise ratio of what enters the sign.

    The parameters are held still after a third of `batches` steps of Adam. An element's ratio is
    its mean over its standard deviation, counted as negative if it points against the true
    gradient, which other batches estimate. The median element is reported.
    """
    _, params, stream = example_transformer.build(seed)
    stream, state = itertools.islice(stream, 8, None), _ADAM.init(params)
    for batch in itertools.islice(stream, batches // 3):
        params, state, _ = _step(params, state, batch)
    rows = np.stack([_step(params, state, x)[2] for x in itertools.islice(stream, 2 * batches)])
    truth = rows[:batches, 0].mean(axis=0)
    means, squares = rows[batches:, :, truth != 0].swapaxes(0, 1)

    def ratio(first: Any, second: Any) -> float:
        signal, power = first.mean(axis=0, dtype=float), second.mean(axis=0, dtype=float)
        noise = np.sqrt(np.maximum(power - signal**2, 1e-30))
        return float(np.median(signal * np.sign(truth[truth != 0]) / noise))

    moving = itertools.accumulate(means, lambda old, new: _BETA * old + (1 - _BETA) * new)
    averages = np.stack(list(moving))[batches // 10 :]
    return {
        "early": ratio(means, squares),
        "middle": ratio(means, means**2),
        "late": ratio(averages, averages**2),
    }


@functools.lru_cache(maxsize=8)
def _trial(seed: int, steps: int) -> Trial:
    return Trial(from_factory(example_transformer.build, "the example"), seed, steps)


@jax.jit
def _step(params: Any, state: Any, batch: Any) -> Any:
    """Return Adam's next parameters and state, and a flat row for the mean and the square."""
    _, found = value_and_stats(example_transformer.loss)(params, batch)
    updates, state = _ADAM.update(found.mean, state)
    trees = [found.mean, found.stats["square"]]
    rows = [jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)]) for tree in trees]
    return optax.apply_updates(params, updates), state, jnp.stack(rows)
