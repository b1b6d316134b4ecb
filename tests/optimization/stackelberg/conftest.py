import numpy as np
import pandas as pd
import pytest

from postprint.optimization.stackelberg import Game, Hypotheses
from postprint.optimization.stackelberg.files import examples


@pytest.fixture(scope="session")
def seasons():
    return pd.DataFrame(
        {"context": ["a", "b", "c", "d"], "month": [1, 2, 3, 4], "sky": ["dry", "wet"] * 2}
    )


@pytest.fixture(scope="session")
def payoffs(seasons):
    return pd.DataFrame(examples.park_payoffs(np.random.default_rng(7), list(seasons["context"])))


@pytest.fixture(scope="session")
def park(payoffs, seasons):
    game = Game.from_table(payoffs, 2)
    return game, Hypotheses.stumps(seasons, game.types)
