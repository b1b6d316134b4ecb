import itertools

import numpy as np
import pytest

from postprint.optimization.flownet.algorithm.standardized import Samples
from postprint.optimization.flownet.algorithm.structures import build_graph, initial_network
from postprint.optimization.flownet.algorithm.training import Learner


def untrained(structure, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 20, (60, 4)).astype(float)
    samples = Samples.standardize(x, rng.normal(size=60), np.ones(60), whole=np.ones(4, bool))
    return initial_network(structure, samples, hidden=(5, 3), parallel_arcs=2, rng=rng), samples


def test_graphs_have_the_documented_sizes():
    general, mconvex = build_graph("general", 12, (8,), 4), build_graph("mconvex", 100, (8,), 4)
    assert (general.nodes, len(general.tail), len(mconvex.tail)) == (33, 640, 12_580)


@pytest.mark.parametrize("structure", ["general", "mconvex", "quadratic"])
@pytest.mark.parametrize("seed", range(3))
def test_any_parameters_give_a_convex_function(structure, seed):
    network = untrained(structure, seed)[0]
    one, other = np.random.default_rng(seed).normal(10, 30, (2, 300, 4))
    chord = (network.evaluate(one) + network.evaluate(other)) / 2
    assert np.all(network.evaluate((one + other) / 2) <= chord + 1e-9)


def test_gradients_match_finite_differences():
    network, samples = untrained("general", 0)
    learner, z = Learner(network, "general"), samples.z[:8]
    pull = np.random.default_rng(0).normal(size=8)
    learner.backward(z, learner.predict(z, learner.cold_trees(8))[1], pull)

    def moved(index, step):
        learner.values[index] += step
        learner.refresh()
        value = pull @ learner.predict(z, learner.cold_trees(8))[0]
        learner.values[index] -= step
        return value

    slopes = [(moved(i, 1e-7) - moved(i, -1e-7)) / 2e-7 for i in range(len(learner.values))]
    assert np.count_nonzero(learner.gradient) > 100
    np.testing.assert_allclose(learner.gradient, slopes, atol=1e-6)


def exchange_violation(network):
    """The largest breach of the M-natural exchange axiom, over some pairs of whole points."""
    units, worst = np.vstack([np.eye(3), np.zeros(3)]), -np.inf
    for x, y in np.random.default_rng(0).integers(-2, 13, (150, 2, 3)):
        for i in np.flatnonzero(x > y):
            moves = units[i] - units[[*np.flatnonzero(x < y), 3]]
            after = network.evaluate(x - moves) + network.evaluate(y + moves)
            worst = max(worst, after.min() - network.evaluate(np.array([x, y], float)).sum())
    return worst


def test_mconvex_satisfies_the_exchange_axiom_and_general_does_not(models):
    assert exchange_violation(models["mconvex"].network_) < 1e-9
    assert exchange_violation(models["general"].network_) > 0.1


def test_fitted_networks_have_whole_supplies_and_capacities(model):
    network = model.network_
    x = np.array(list(itertools.product([0, 3, 10], repeat=3)))
    supply = ((x - network.origin) / network.spread) @ network.matrix.T + network.offset
    for values in (supply, network.capacity[np.isfinite(network.capacity)]):
        scaled = values * network.resolution
        np.testing.assert_allclose(scaled, np.rint(scaled), atol=1e-8)


def test_log_volume_is_half_the_log_determinant(model):
    matrix = model.network_.integer_matrix
    assert model.report_.log_volume == pytest.approx(np.linalg.slogdet(matrix.T @ matrix)[1] / 2)
    assert (model.report_.log_volume == 0) == (model.structure_ == "mconvex")
