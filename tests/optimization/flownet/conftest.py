import warnings

import numpy as np
import pandas as pd
import pytest

from postprint.optimization.flownet import FlowNetRegressor


def true_cost(x):
    a, b, c = np.asarray(x, dtype=float).T
    return (a - 7) ** 2 + 2 * (b - 3) ** 2 + 4 * np.abs(a + c - 9) + 0.5 * (c - b) ** 2 + 20


@pytest.fixture(scope="session")
def cost():
    return true_cost


@pytest.fixture(scope="session")
def plans():
    """300 plans of three decisions, each from 0 to 10."""
    x = np.random.default_rng(0).integers(0, 11, (300, 3))
    return pd.DataFrame(x, columns=["a", "b", "c"]).assign(cost=true_cost(x))


@pytest.fixture(scope="session")
def models(plans):
    """One small fitted model of each structure."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            structure: FlowNetRegressor(structure, epochs=60).fit(
                plans[["a", "b", "c"]], plans.cost
            )
            for structure in ("general", "stiff", "mconvex", "quadratic")
        }


@pytest.fixture(scope="session")
def tuning():
    """28 of 40 configurations, with a latency that is a bowl only in ranks and logarithms."""
    cells = [(10**power, workers) for power in range(5) for workers in range(1, 9)]
    table = pd.DataFrame(cells, columns=["size", "workers"]).sample(28, random_state=0)
    bowl = (np.log10(table["size"]) - 2) ** 2 + 0.15 * (table.workers - 5) ** 2
    return table.assign(latency=3 * np.exp(bowl))


@pytest.fixture(scope="session")
def tuned(tuning):
    with warnings.catch_warnings(action="ignore"):
        return FlowNetRegressor(epochs=100).fit(tuning.drop(columns="latency"), tuning.latency)


@pytest.fixture(params=["general", "stiff", "mconvex", "quadratic"])
def model(request, models):
    return models[request.param]


@pytest.fixture
def codes():
    """Return the warning codes of a fit's report or of an optimum."""
    return lambda result: {notice["code"] for notice in result.warnings}


def pytest_collection_modifyitems(items):
    # Results carry their warnings, and the tests read them there.
    for item in items:
        if "flownet" in item.path.parts:
            item.add_marker(pytest.mark.filterwarnings("ignore::postprint.PostprintWarning"))
