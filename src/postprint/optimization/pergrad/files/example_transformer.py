"""A small character Transformer on the text of Python's own help topics.

`build` is what `postprint pergrad` calls. Put your own model and data in its place.
"""

import re
from collections.abc import Callable, Iterator
from pydoc_data.topics import topics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

HEAD_WIDTH = 16


def build(seed: int = 0) -> tuple[Callable[..., jax.Array], Any, Iterator[Any]]:
    """Return one example's loss, the parameters and the batches."""
    rng = np.random.default_rng(seed)
    text = " ".join(topics[name] for name in sorted(topics))
    text = re.sub(r"([-=*~]{3,}|\s)+", " ", text)  # without line breaks and the rules of tables
    characters = np.frombuffer(text.encode("ascii", "ignore"), np.uint8) - ord(" ")
    params = initialize(rng, vocabulary=95, width=32, length=16, layers=1)
    return loss, params, draw_batches(rng, characters.astype(np.int32), size=32, length=16)


def draw_batches(rng: np.random.Generator, ids: Any, size: int, length: int) -> Iterator[Any]:
    """Yield random windows. The first 8 batches, which `compare` holds out, are from the end."""
    windows = np.lib.stride_tricks.sliding_window_view(ids, length + 1)
    cut = len(ids) * 9 // 10
    for _ in range(8):
        yield windows[rng.integers(cut, len(windows), size)]
    while True:
        yield windows[rng.integers(cut - length, size=size)]


def initialize(
    rng: np.random.Generator, *, vocabulary: int, width: int, length: int, layers: int
) -> dict[str, Any]:
    """Return random parameters."""

    def matrix(rows: int, columns: int, fan_in: int) -> Any:
        return rng.standard_normal((rows, columns), np.float32) / fan_in**0.5

    def block() -> dict[str, Any]:
        return {
            "attention_scale": np.ones(width, np.float32),
            "qkv": matrix(width, 3 * width, width),
            "mix": matrix(width, width, width),
            "mlp_scale": np.ones(width, np.float32),
            "up": matrix(width, 4 * width, width),
            "up_bias": np.zeros(4 * width, np.float32),
            "down": matrix(4 * width, width, 4 * width),
        }

    return {
        "tokens": matrix(vocabulary, width, width),
        "positions": matrix(length, width, width),
        "blocks": [block() for _ in range(layers)],
        "head": matrix(width, vocabulary, width),
    }


def loss(params: dict[str, Any], window: jax.Array) -> jax.Array:
    """Return the mean cross-entropy of each next token in one window."""
    hidden = params["tokens"][window[:-1]] + params["positions"]
    for block in params["blocks"]:
        hidden += _attend(_normalize(hidden) * block["attention_scale"], block)
        inner = (_normalize(hidden) * block["mlp_scale"]) @ block["up"] + block["up_bias"]
        hidden += jax.nn.gelu(inner) @ block["down"]
    scores = jax.nn.log_softmax(_normalize(hidden) @ params["head"])
    return -jnp.take_along_axis(scores, window[1:, None], axis=1).mean()


def _attend(hidden: jax.Array, block: dict[str, Any]) -> Any:
    length, width = hidden.shape
    heads = (hidden @ block["qkv"]).reshape(length, -1, HEAD_WIDTH).swapaxes(0, 1)
    queries, keys, values = jnp.split(heads, 3)
    scores = jnp.where(np.tri(length, dtype=bool), queries @ keys.mT / HEAD_WIDTH**0.5, -1e9)
    return (jax.nn.softmax(scores) @ values).swapaxes(0, 1).reshape(length, width) @ block["mix"]


def _normalize(hidden: jax.Array) -> jax.Array:
    return hidden * jax.lax.rsqrt(jnp.mean(hidden * hidden, axis=-1, keepdims=True) + 1e-6)
