"""Each pass beside the textbook's loop, on the same indices."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, special

from postprint.optimization.finitesum.algorithm.iterates import Iterate
from postprint.optimization.finitesum.algorithm.problem import Problem

STEPS = np.linspace(0.01, 0.03, 8)


def plain_loop(x, y, weights, classes, order, *, scales, l1, waits, only_own):
    """Keep every row's whole gradient. The intercept is the last column."""
    x, l2, step = np.column_stack([x, np.ones(len(x))]), 0.1, STEPS
    coef, penalized = np.zeros((classes if classes > 2 else 1, 8)), np.arange(8) < 7

    def gradient(i):
        scores = coef @ x[i]
        if classes > 2:
            return weights[i] * np.outer(special.softmax(scores) - np.eye(classes)[int(y[i])], x[i])
        return weights[i] * np.outer((special.expit(scores) if classes else scores) - y[i], x[i])

    table = np.array([gradient(i) for i in range(len(x))])
    for i in order:
        fresh = gradient(i)
        moved = coef - step * (scales[i] * (fresh - table[i]) + waits * table.mean(axis=0))
        reach = step * waits * penalized
        moved = np.sign(moved) * np.maximum(np.abs(moved) - reach * l1, 0) / (1 + reach * l2)
        coef, table[i] = np.where((x[i] != 0) | (not only_own), moved, coef), fresh
    return coef


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize(
    ("method", "l1", "uneven"), [("saga", 0, False), ("saga", 0.05, True), ("sag", 0, False)]
)
def test_two_passes_match_a_numpy_loop(rows, is_sparse, classes, method, l1, uneven):
    (x, y), rng = rows, np.random.default_rng(1)
    y = np.floor(y) % classes if classes else y
    weights, order = rng.dirichlet(np.ones(120)) * 120, rng.integers(120, size=240)
    chances = rng.dirichlet(np.full(120, 20)) if uneven else np.full(120, 1 / 120)
    matrix = sparse.csr_array(x) if is_sparse else x
    problem = Problem.of(matrix, y, weights, classes=classes, fit_intercept=True)
    iterate = Iterate.of(replace(problem, targets=y, l1=float(l1), l2=0.1), method)
    iterate.draw_with(chances if uneven else None)
    iterate.set_steps(STEPS)
    iterate.move_to(np.zeros((problem.outputs, 8)))
    for block in np.split(order, 2):
        iterate.run(block)
        if method == "sag":
            iterate.measure()  # which must leave its table alone

    only_own = is_sparse and method == "saga"
    waits = 1 / np.append(np.maximum(chances @ (x != 0), 1e-9), 1) if only_own else 1
    scales = 1 / (120 * chances) if method == "saga" else np.full(120, 1 / 120)
    x = x if is_sparse else x - weights @ x / 120
    how = {"waits": waits, "only_own": only_own}
    expected = plain_loop(x, y, weights, classes, order, scales=scales, l1=l1, **how)
    found = np.column_stack([iterate.coef, iterate.bias[0]])
    np.testing.assert_allclose(found, expected, atol=1e-12)
