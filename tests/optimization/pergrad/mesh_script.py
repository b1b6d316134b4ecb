"""A batch on four of JAX's host devices, beside NumPy. `test_training.py` runs it."""

import json
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec

from postprint.optimization.pergrad.api import jax_workload  # noqa: F401  # it needs no torch
from postprint.optimization.pergrad.jax import explain, micro_adam_var, value_and_stats

jax.config.update("jax_num_cpu_devices", 4)
rng = np.random.default_rng(0)
WEIGHT, ROWS = rng.normal(size=(3, 2)).astype("f"), rng.normal(size=(16, 5, 3)).astype("f")
MASK = np.arange(16) < 13
GRADIENTS = (ROWS.mT @ np.cos(ROWS @ WEIGHT.astype(float)))[MASK]
OPTIMIZER = micro_adam_var(0.1)


def loss(weight, rows):
    return jax.numpy.sin(rows @ weight).sum()


def measure(weight, rows, mask):
    return value_and_stats(loss)(weight, rows, weights=mask)[1]


def by_hand(weight, rows, mask):
    def own(*arguments):
        return measure(*arguments).psum("data")

    specs = Spec(), Spec("data"), Spec("data")
    return jax.shard_map(own, in_specs=specs, out_specs=Spec())(weight, rows, mask)


def report(kind, function, accumulation):
    def step(weight, batches):
        found, *others = (function(weight, *batch) for batch in batches)
        for other in others:
            found = found.merge(other)
        return found, OPTIMIZER.update(found.mean, OPTIMIZER.init(weight), grad_stats=found)[0]

    mesh = jax.make_mesh((4,), ("data",), axis_types=(kind,))
    with jax.set_mesh(mesh):
        batches = list(zip(np.split(ROWS, accumulation), np.split(MASK, accumulation), strict=True))
        batches = jax.device_put(batches, NamedSharding(mesh, Spec("data")))
        quickly = {"xla_backend_optimization_level": 0}
        found, update = jax.jit(step, compiler_options=quickly)(WEIGHT, batches)
        assert explain(loss, WEIGHT, batches[0][0])[0].rule == "streamed"
    pairs = (found.mean, GRADIENTS.mean(0)), (found.stats["square"], (GRADIENTS**2).mean(0))
    return {
        "count": int(found.count),
        "error": max(abs(np.asarray(ours) - x).max() / abs(x).max() for ours, x in pairs),
        "replicas": [np.asarray(shard.data).tolist() for shard in update.addressable_shards],
    }


WAYS = [
    (AxisType.Auto, measure, 1),
    (AxisType.Explicit, measure, 1),
    (AxisType.Explicit, measure, 4),
    (AxisType.Auto, by_hand, 1),
]
sys.stdout.write(
    json.dumps({"ways": [report(*way) for way in WAYS], "has_torch": "torch" in sys.modules})
)
