import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def quiet_and_single_threaded(recwarn):
    """Most tables here are too short not to draw a warning; `codes` shows which."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def codes(recwarn):
    """Return the codes of the warnings so far."""
    return lambda: {getattr(each.message, "code", None) for each in recwarn}


@pytest.fixture
def tiny():
    """Options for a network that trains in a blink."""
    return {"lookback": 14, "d_model": 8, "layers": 1, "epochs": 2, "device": "cpu"}


@pytest.fixture
def sales():
    """Three daily series with a weekly cycle, in unlike units."""
    days, random = pd.date_range("2024-01-01", periods=200), np.random.default_rng(0)
    values = np.sin(2 * np.pi * days.day_of_week.to_numpy() / 7)[:, None]
    values = values + 0.1 * random.normal(size=(200, 3)).cumsum(axis=0)
    table = pd.DataFrame(values * [10, 1, 300] + [50, 0, 9_000], columns=["bread", "jam", "milk"])
    return table.round(4).assign(date=days)[["date", "bread", "jam", "milk"]]
