"""A batch that is sharded over a mesh: each device measures its own part, and they are summed."""

# JAX leaves these without annotations.
# mypy: allow-untyped-calls

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from .trees import GradStats

# From `(params, shared)`, a batch and its mask, to the mean loss, each example's aux and the stats.
Measure = Callable[[Any, Any, Any], tuple[Array, Any, GradStats]]


def batch_sharding(batch: Any) -> NamedSharding | None:
    """Return how the examples are split along a mesh's explicit axes, if they are.

    Along automatic axes the compiler splits the work, and inside `shard_map` the caller has.
    """
    for leaf in jax.tree.leaves(batch):
        if isinstance(leaf, Array) and leaf.ndim:
            sharding = jax.typeof(leaf).sharding
            if sharding.spec[0] is not None:
                mesh = sharding.mesh if isinstance(leaf, jax.core.Tracer) else leaf.sharding.mesh  # type: ignore[attr-defined]
                return NamedSharding(mesh, PartitionSpec(sharding.spec[0]))
    return None


def gathered(tree: Any, sharding: NamedSharding) -> Any:
    """Return arrays whole on every device of a sharding's mesh."""
    return jax.sharding.reshard(tree, NamedSharding(sharding.mesh, PartitionSpec()))


def across(sharding: NamedSharding, measure: Measure) -> Measure:
    """Return `measure` for a sharded batch. All but `norms` and the aux come back replicated."""
    split, whole = sharding.spec, PartitionSpec()

    def measure_all(common: Any, batch: Any, mask: Any) -> tuple[Array, Any, GradStats]:
        leaves, structure = jax.tree.flatten(common)
        arrays = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, Array)}

        def on_device(arrays: dict[int, Array], batch: Any, mask: Any) -> Any:
            filled = [arrays.get(place, leaf) for place, leaf in enumerate(leaves)]
            value, aux, own = measure(jax.tree.unflatten(structure, filled), batch, mask)
            found = dataclasses.replace(own.psum(split[0]), norms=None)
            value = jax.lax.psum(value * own.count, split[0]) / (found.count + (found.count == 0))
            return (value, found), (aux, own.norms)

        (value, found), (aux, norms) = jax.shard_map(
            on_device, mesh=sharding.mesh, in_specs=(whole, split, split), out_specs=(whole, split)
        )(
            gathered(arrays, sharding),
            *jax.sharding.reshard((batch, mask), sharding),
        )
        return value, aux, dataclasses.replace(found, norms=norms)

    return measure_all
