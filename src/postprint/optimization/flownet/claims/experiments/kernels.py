"""The flow solver beside OR-Tools. Some highspy releases clash with it, so none is imported."""

import numpy as np

from postprint.claims import Stopwatch
from postprint.core.tables import read_table
from ...algorithm.standardized import Samples
from ...algorithm.structures import initial_network
from ...algorithm.training import count_steps, train
from ...files import examples

_COST_UNITS = 1e9  # OR-Tools takes whole numbers


def time_kernels(seed: int, rows: int = 1_500, epochs: int | None = None) -> dict[str, float]:
    """Return CPU microseconds a row on the bike network, and the largest difference in value."""
    from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

    table = read_table(examples.BIKE_PLANS)
    cells = np.column_stack([table.numbers(name) for name in table.columns])[:rows]
    x, rng = cells[:, :-1], np.random.default_rng(seed)
    samples = Samples.standardize(x, cells[:, -1], np.ones(len(x)), whole=x[0] < np.inf)
    start = initial_network("general", samples, hidden=(8,), parallel_arcs=4, rng=rng)
    none, steps = samples.take(np.zeros(0, np.int64)), count_steps(len(x), 32, epochs)
    for count in (1, steps):  # the first pass loads the kernels
        with Stopwatch() as training:
            network, history = train(
                start,
                "general",
                samples,
                none,
                steps=count,
                batch_size=32,
                learning_rate=None,
                rng=rng,
            )

    supply = np.rint((samples.z @ network.matrix.T + network.offset) * network.resolution)
    supply[:, 0] -= supply.sum(axis=1)
    cost = np.maximum(np.rint(network.cost * _COST_UNITS / network.resolution), 1)
    capacity = np.minimum(
        np.rint(network.capacity * network.resolution), np.abs(supply).sum(1).max()
    )
    with Stopwatch() as cold:
        solver = network.solver()
        chunks = np.array_split(supply, len(x) // 256 + 1)
        ours = np.concatenate([solver.solve(cost, capacity, chunk).value for chunk in chunks])
    with Stopwatch() as peer:  # it builds its graph once, as we do
        other, theirs = SimpleMinCostFlow(), []
        other.add_arcs_with_capacity_and_unit_cost(
            network.tail, network.head, capacity.astype(np.int64), cost.astype(np.int64)
        )
        for row in supply.astype(np.int64):
            other.set_nodes_supplies(np.arange(network.nodes), row)
            theirs.append(other.optimal_cost() if other.solve() == other.OPTIMAL else np.nan)
    return {
        "or_tools": 1e6 * peer.seconds / len(x),
        "cold": 1e6 * cold.seconds / len(x),
        "training_step": 1e6 * training.seconds / (history.epoch[-1] * len(x)),
        "difference": float(np.max(np.abs(ours / np.array(theirs) - 1))),
    }
