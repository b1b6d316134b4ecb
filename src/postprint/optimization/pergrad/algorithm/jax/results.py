"""The statistics of a batch, as a pytree."""

# JAX leaves psum without annotations.
# mypy: allow-untyped-calls

import dataclasses
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp

from postprint.optimization.pergrad.algorithm.estimators import Estimators
from postprint.optimization.pergrad.algorithm.statistics import Stat

__all__ = ["GradStats", "Stat"]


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
    def _join(vectors: list[Any]) -> Any:
        return jnp.concatenate(vectors)
