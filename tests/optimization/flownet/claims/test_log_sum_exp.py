"""The paper's convex baseline."""

import itertools

import numpy as np
import pytest

from postprint.optimization.flownet.algorithm.minimize.milp import Program
from postprint.optimization.flownet.algorithm.standardized import Samples
from postprint.optimization.flownet.claims.baselines.log_sum_exp import train_log_sum_exp


def test_it_learns_and_its_program_equals_enumeration(cost):
    grid = np.array(list(itertools.product(range(11), repeat=3)), dtype=float)
    rows = Samples.standardize(grid, cost(grid), np.ones(len(grid)), whole=np.ones(3, bool))
    model = train_log_sum_exp(rows.thinned(200), rows.thinned(97), iterations=50, seed=0)
    assert np.mean((model.predict(rows.z) - rows.y) ** 2) < 0.03
    box = Program.over(np.zeros(3), np.full(3, 10.0), np.ones(3, bool))
    box = box.with_rows(np.ones((1, 3)), low=17, high=17)
    solution = model.formulate(box, 1 / rows.spread, -rows.origin / rows.spread).solve()
    expected = model.predict(rows.z[grid.sum(axis=1) == 17]).min()
    assert solution.objective == pytest.approx(expected, abs=model.temperature / 40)
