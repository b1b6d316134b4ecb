import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from postprint import InputError
from postprint.optimization.finitesum import Markov, delay_bound
from postprint.optimization.finitesum.algorithm.orders import Order, longest_delay

RING = np.roll(np.eye(4), 1, axis=1)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30))
def test_the_longest_delay_is_the_oldest_age_at_any_step(visits):
    stored, oldest = [0] * 4, 0
    for k, i in enumerate(visits):
        oldest, stored[i] = max(oldest, k - min(stored)), k
    assert longest_delay(np.array(visits), 4) == oldest


@pytest.mark.parametrize("sampling", ["cyclic", "shuffle", [0, 1, 0, 2, 0, 3, 3]])
def test_the_bound_of_a_sure_order_is_reached_and_never_passed(sampling):
    visits = Order.of(sampling, np.ones(4)).draw(2000, np.random.default_rng(0))
    assert longest_delay(visits, 4) == delay_bound(4, 2000, sampling=sampling)


def test_bounds_of_random_orders():
    assert Order.of("iid", np.ones(50)).delay_bound(20_000, 0.05, bernstein=True) == 2242
    expected = math.ceil(4 * math.e) * math.ceil(math.log(4 * 100 / 0.05))
    assert delay_bound(4, 100, sampling=Markov(sparse.csr_array(RING))) == expected


@pytest.mark.parametrize("seed", range(3))
def test_hitting_times_solve_their_own_equations(seed):
    chain = np.random.default_rng(seed).dirichlet(np.full(5, 0.4), size=5)
    times = [np.linalg.solve(np.eye(5) - chain * (np.arange(5) != j), np.ones(5)) for j in range(5)]
    assert Markov(chain).hitting_time == pytest.approx(np.max(times))


def test_a_walk_follows_its_chain_across_blocks():
    chain = 0.3 * np.eye(4) + 0.7 * RING
    blocks = Order.of(Markov(chain), np.ones(4)).blocks(np.random.default_rng(0))
    visits, counts = np.concatenate([next(blocks) for _ in range(2000)]), np.zeros((4, 4))
    np.add.at(counts, (visits[:-1], visits[1:]), 1)
    np.testing.assert_allclose(counts / counts.sum(axis=1)[:, None], chain, rtol=0.1)


def test_importance_draws_half_evenly_and_half_by_smoothness():
    visits = Order.of("importance", np.array([1.0, 9])).draw(20_000, np.random.default_rng(0))
    assert visits.mean() == pytest.approx(0.25 + 0.45, abs=0.01)


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ([[1, 0], [0.5, 0.5]], "state 1 .* cannot be reached from state 0"),
        ([[0.5, 0.5], [0, 1]], "state 1 .* cannot reach state 0"),
        ([[0.5, 0.5], [0.5, 0.4]], "state 1 .* sum to 0.9"),
        ([[1.5, -0.5], [0.5, 0.5]], "state 0 .* probability -0.5"),
        ([[1, np.nan], [0.5, 0.5]], "probability nan"),
        ([[0.5, 0.5]], "square"),
    ],
)
def test_a_bad_chain_names_the_state(chain, message):
    with pytest.raises(InputError, match=message):
        Markov(chain)
