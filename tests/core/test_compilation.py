import math

import numpy as np
import pytest

from postprint.core.compilation import vectorized_kernel


def total_if_finite(values):
    total = 0.0
    for value in values:
        total += value
    return total if math.isfinite(total) else -1.0


def test_a_vectorized_kernel_sums_rightly_and_still_sees_nan():
    total = vectorized_kernel(total_if_finite)
    values = np.random.default_rng(0).random(1001)
    assert total(values) == pytest.approx(math.fsum(values), rel=1e-13)
    values[500] = np.nan
    assert total(values) == -1.0
