"""The instruments behind the claims, at toy size."""

import math

import numpy as np
import pytest

from postprint.optimization.finitesum.api import benchmark
from postprint.optimization.finitesum.api.peers import Fitted
from postprint.optimization.finitesum.claims import experiments, tables, timings


def search(gap):
    found = benchmark.Search("toy", lambda n: Fitted(None, None, n), gap)
    while found.push(30):
        pass
    found.narrow()
    return found.timing


@pytest.mark.parametrize("needed", [1, 4, 17, 300])
@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_the_search_gives_a_solver_just_the_passes_that_it_needs(needed, power):
    found = search(lambda fitted: 1e-6 ** ((fitted.n_iter_ / (needed - 0.5)) ** power))
    assert found.reached
    assert needed <= found.epochs <= math.ceil(1.06 * needed)


def test_the_search_gives_up_on_a_solver_that_stalls():
    found = search(lambda _: 0.1)
    assert (found.reached, found.gap) == (False, 0.1)


def test_the_planted_condition_number_is_real():
    x, _, l2 = experiments.planted_ridge(20, 100, seed=0)
    assert np.linalg.eigvalsh(x.T @ x / 20)[0] == pytest.approx(l2)
    assert 0.8 < experiments.scaling_trial([10, 40], [20], seed=0) < 1.2


def test_the_trials_of_the_proof():
    assert experiments.delay_trial("markov", [0, 1], steps=500)["runs over tau"] == 0
    rows = experiments.certificate_trial("squared", 20, seed=0, steps=500)
    assert [row["holds"] and row["over bound"] < 1 for row in rows] == [True] * 18
    assert min(row["pace"] for row in rows) > 1
    assert 0.3 < experiments.sigmoid_trial("sag", "markov", seed=0, steps=500) < 1


def test_heavy_rows_do_not_stop_the_solver():
    assert experiments.optimum_trial("weighted, sparse", seed=0, rows=200)["ours"] < 1e-8


@pytest.mark.public_data("flights")
def test_the_flights_have_their_known_shape_and_stay_sparse():
    assert tables.flights()[0].shape == (60_000, 4_177)
    large = timings.sparse_memory_trial(rows=500)
    assert large["allocated MB"] < large["dense MB"] / 50
