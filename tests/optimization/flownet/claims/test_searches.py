"""The instruments behind the search's claims, at toy size."""

import numpy as np
import pytest

from postprint.optimization.flownet.claims.experiments import searches, simulators


@pytest.mark.parametrize("name", ["newsvendor", "shops", "noisy_queues"])
def test_a_noisy_simulator_has_its_true_mean(name):
    simulator, rng = simulators.draw_simulator(name, 0), np.random.default_rng(0)
    x = rng.integers(simulator.low, simulator.high + 1, (5_000, len(simulator.low))).astype(float)
    errors = simulator.noisy_cost(x, rng) - simulator.cost(x)
    assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(len(x))
    assert simulator.least <= simulator.cost(x).min() <= 1.1 * simulator.least


@pytest.mark.public_data("bike_trips")
def test_the_searchers_run_under_a_rule():
    pytest.importorskip("optuna")
    row = searches.search_trial("bike", 0, 12, [searches.OURS, searches.TPE])
    assert len(row["cost"]) == 3
    assert all(90 < cost < 180 for cost in row["cost"].values())
