"""A Markov chain over the components: a token that is passed from site to site."""

import functools

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from postprint.core.arrays import Floats, Integers
from postprint.core.compilation import kernel
from postprint.core.errors import InputError
from .inputs import reported_as_input

MAX_STATES = 5_000  # hitting times need the inverse of a dense matrix


class Markov:
    """Visit components along a Markov chain, which starts at a random state.

    Args:
        transitions: `transitions[i, j]` is the chance that `j` follows `i`. Every state must be
            able to reach every other. The chain may be periodic, and need not be uniform.

    Examples:
        >>> round(Markov([[0.5, 0.5], [0.25, 0.75]]).hitting_time, 6)
        4.0
    """

    def __init__(self, transitions: ArrayLike) -> None:
        with reported_as_input():
            _check_shape(np.shape(transitions))
            if sparse.issparse(transitions):
                transitions = sparse.csr_array(transitions).toarray()
            matrix = np.array(transitions, dtype=np.float64)
        _check_stochastic(matrix)
        _check_irreducible(matrix)
        self.transitions: Floats = matrix / matrix.sum(axis=1, keepdims=True)

    def __len__(self) -> int:
        return len(self.transitions)

    def __repr__(self) -> str:
        return f"<Markov chain of {len(self):,} states>"

    @functools.cached_property
    def hitting_time(self) -> float:
        """The largest expected number of steps from one state to another, or back to itself."""
        # With J all 1/n, Z = inv(I - P + J) is a fundamental matrix whose columns average to
        # the stationary distribution, and the time from i to j is (Z[j, j] - Z[i, j]) / pi[j].
        fundamental = np.linalg.inv(np.eye(len(self)) - self.transitions + 1 / len(self))
        stationary = fundamental.mean(axis=0)
        if stationary.min() < 1e-13:
            raise InputError(
                f"chain: state {stationary.argmin()} (from 0) is visited too rarely to bound its "
                "delay. Make it easier to reach."
            )
        farthest = np.diag(fundamental) - fundamental.min(axis=0)
        return float((np.maximum(farthest, 1) / stationary).max())

    def _walk(self, state: int, draws: Floats) -> Integers:
        """Return the states that follow `state`, one for each uniform draw."""
        return _follow(self._cumulative, state, draws)

    @functools.cached_property
    def _cumulative(self) -> Floats:
        sums = self.transitions.cumsum(axis=1)
        return np.asarray(sums / sums[:, -1:])  # each row ends at exactly 1, above every draw


@kernel
def _follow(cumulative: Floats, state: int, draws: Floats) -> Integers:
    states = np.empty(len(draws), np.int64)
    for k in range(len(draws)):
        low, high = 0, len(cumulative) - 1
        while low < high:  # to the first sum above the draw
            middle = (low + high) // 2
            low, high = (
                (low, middle) if draws[k] < cumulative[state, middle] else (middle + 1, high)
            )
        states[k] = state = low
    return states


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise InputError(f"chain: expected a square matrix, found shape {shape}.")
    if shape[0] > MAX_STATES:
        raise InputError(
            f"chain: {shape[0]:,} states are over the limit of {MAX_STATES:,}. "
            "Walk it yourself, and pass the visited indices as the sampling."
        )


def _check_stochastic(matrix: Floats) -> None:
    if (bad := np.argwhere(~(matrix >= 0))).size:
        start, end = bad[0]
        raise InputError(
            f"chain: state {start} (from 0) moves to state {end} with probability "
            f"{matrix[start, end]:g}. Use numbers from 0 to 1."
        )
    totals = matrix.sum(axis=1)
    if (off := np.flatnonzero(np.abs(totals - 1) > 1e-5)).size:
        raise InputError(
            f"chain: the probabilities of leaving state {off[0]} (from 0) sum to "
            f"{totals[off[0]]:g}, not 1. Divide each row by its sum."
        )


def _check_irreducible(matrix: Floats) -> None:
    graph = sparse.csr_array(matrix)
    for edges, fault in ((graph, "be reached from"), (graph.T, "reach")):
        reached = breadth_first_order(edges, 0, return_predecessors=False)
        if (cut_off := np.setdiff1d(np.arange(len(matrix)), reached)).size:
            raise InputError(
                f"chain: state {cut_off[0]} (from 0) cannot {fault} state 0, so the chain is not "
                "irreducible and some component would be starved. Add a move that joins them."
            )
