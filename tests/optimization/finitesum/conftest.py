import numpy as np
import pytest


@pytest.fixture
def rows():
    """Return half-empty rows with a column of zeros, and amounts that depend on them."""
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(120, 7)) + 0.5) * (rng.random((120, 7)) < 0.5)
    x[:, 3] = 0
    return x, x @ [2, -1, 0, 0, 1, 0, 0.1] + 3 + rng.normal(size=120)
