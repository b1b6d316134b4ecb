"""Pytrees: which of the user's leaves are trained, a batch's size, and its statistics."""

# JAX leaves psum without annotations.
# mypy: allow-untyped-calls

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from postprint.core.errors import InputError, listing
from ..estimators import Estimators


class Weights:
    """The floating-point arrays of a pytree that, like an equinox model, may hold other things.

    Attributes:
        names: Their paths.
        arrays: Their values.
        skeleton: Equal for two pytrees that differ in those values alone.
    """

    def __init__(self, params: Any) -> None:
        paths, self._structure = jax.tree.flatten_with_path(params)
        self._leaves = [leaf for _, leaf in paths]
        self._places = [index for index, leaf in enumerate(self._leaves) if _is_inexact(leaf)]
        self.names = [_name(paths[index][0]) or "params" for index in self._places]
        self.arrays = [jnp.asarray(self._leaves[index]) for index in self._places]
        others = [None if _is_inexact(leaf) else id(leaf) for leaf in self._leaves]
        self.skeleton = self._structure, tuple(others)
        if not self.arrays:
            raise InputError("params: holds no floating-point arrays. Make each with jnp.asarray.")
        for name, array in zip(self.names, self.arrays, strict=True):
            if jnp.iscomplexobj(array):
                raise InputError(f'params: "{name}" is complex. Keep its two parts as real arrays.')

    def fill(self, arrays: Sequence[Array]) -> Any:
        """Return the pytree with these arrays in place of its own."""
        return self._build(arrays, self._leaves)

    def shape_like(self, arrays: Sequence[Array]) -> Any:
        """Return the pytree with these arrays, and `None` for its other leaves."""
        return self._build(arrays, [None] * len(self._leaves))

    def _build(self, arrays: Sequence[Array], others: Sequence[Any]) -> Any:
        placed = dict(zip(self._places, arrays, strict=True))
        leaves = [placed.get(index, other) for index, other in enumerate(others)]
        return jax.tree.unflatten(self._structure, leaves)


def count_examples(batch: Any) -> int:
    """Return the leading size that all arrays of a batch share."""
    shapes = {
        _name(path) or "batch": getattr(leaf, "shape", ())
        for path, leaf in jax.tree.leaves_with_path(batch)
    }
    sizes = {shape[0] if shape else 0 for shape in shapes.values()}
    if len(sizes) != 1 or 0 in sizes:
        found = listing(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise InputError(
            f"batch: its arrays need one leading size of at least 1, but {found or 'it has none'}. "
            "Pass what all examples share as a further argument."
        )
    return int(sizes.pop())


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_inexact(leaf: Any) -> bool:
    is_array = isinstance(leaf, Array | np.ndarray | np.generic)
    return is_array and bool(jnp.issubdtype(leaf.dtype, jnp.inexact))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class GradStats(Estimators):
    """Means over a batch's per-example gradients. It is a pytree, so it can leave `jit`.

    Attributes:
        mean: The mean gradient, shaped like the parameters, in at least single precision.
        stats: For each statistic's name, its means, shaped likewise.
        count: The number of examples, without padding.
        norms: The length of each example's whole gradient, or `None`. Padding has 0.
        level: `example` or `token`.
    """

    def psum(self, axis_name: Hashable) -> Self:
        """Return the statistics of all devices along an axis. `norms` stay each device's own."""
        count = jax.lax.psum(self.count, axis_name)
        share = self.count / jnp.maximum(count, 1)
        shares = jax.tree.map(lambda leaf: leaf * share, (self.mean, self.stats))
        mean, stats = jax.lax.psum(shares, axis_name)
        return dataclasses.replace(self, mean=mean, stats=stats, count=count)

    @staticmethod
    def _map(function: Callable[..., Any], *trees: Any) -> Any:
        return jax.tree.map(function, *trees)

    @staticmethod
    def _leaves(tree: Any) -> list[Any]:
        return jax.tree.leaves(tree)

    @staticmethod
    def _where(condition: Any, value: Any, otherwise: float) -> Any:
        return jnp.where(condition, value, otherwise)

    @staticmethod
    def _join(vectors: list[Any]) -> Any:
        return jnp.concatenate(vectors)
