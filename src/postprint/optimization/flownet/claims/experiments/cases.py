"""Tables whose true costs are known, on which the whole default answer is scored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import scipy.stats

from postprint import datasets
from postprint.core.arrays import Floats
from ...algorithm.survey.scales import PlanScale

CONFIGURATIONS = {
    "Apache_AllMeasurements": "Performance-",
    "HSMGP_num": "AverageTimePerIteration-",
    **dict.fromkeys(["SS-A", "SS-E", "SS-K"], "Latency-"),
    **dict.fromkeys(["SS-O", "SS-Q", "SS-T"], "Performance-"),
}
SIMULATIONS = ("newsvendor", "queues", "stock")


@dataclass(frozen=True, eq=False)
class Case:
    """Rows to learn from, the true mean cost of any plan, and the least such cost."""

    x: Floats
    observed: Floats
    cost: Callable[[Floats], Floats]
    least: float


def draw_case(name: str, seed: int) -> Case:
    """Return one of `CONFIGURATIONS` or `SIMULATIONS`."""
    rng = np.random.default_rng(seed)
    if name in CONFIGURATIONS:
        return measured(*configurations(name), rng)
    return {"newsvendor": newsvendor, "queues": queues, "stock": stock}[name](rng)


def measured(x: Floats, cost: Floats, rng: np.random.Generator) -> Case:
    """Show 100 rows of a table. A plan that it lacks costs what the nearest row by rank does."""
    scale, shown = PlanScale.of(x), rng.choice(len(x), 100, replace=False)
    ranks = scale.position(x)

    def look_up(plans: Floats) -> Floats:
        rows = [np.abs(ranks - one).sum(axis=1).argmin() for one in scale.position(plans)]
        return np.array(cost.take(rows), dtype=np.float64)

    return Case(x[shown], cost[shown], look_up, float(cost.min()))


def newsvendor(rng: np.random.Generator) -> Case:
    """Order for 2,000 days of log-normal demand. A unit short costs 9, and one left over 1."""
    levels = np.arange(400.0)
    chance = np.diff(scipy.stats.lognorm.cdf(np.arange(401) - 0.5, 0.45, scale=np.exp(3)))

    def day(order: Floats, demand: Floats) -> Floats:
        return np.asarray(9 * np.maximum(demand - order, 0) + np.maximum(order - demand, 0))

    def cost(plans: Floats) -> Floats:
        return np.asarray(day(plans, levels) @ chance)

    x = rng.integers(15, 61, (2_000, 1)).astype(np.float64)
    observed = day(x[:, 0], np.rint(rng.lognormal(3, 0.45, len(x))))
    return Case(x, observed, cost, float(cost(levels[15:61, None]).min()))


def queues(rng: np.random.Generator) -> Case:
    """Staff six M/M/c queues, from 300 exact costs of wages and waiting."""
    load, price = rng.uniform(3, 14, (6, 1)), rng.uniform(20, 60, (6, 1))
    servers = np.floor(load) + 1 + np.arange(13)
    blocked = scipy.stats.poisson.pmf(servers, load) / scipy.stats.poisson.cdf(servers, load)
    delayed = blocked / (1 - load / servers * (1 - blocked))  # Erlang's C, from his B
    costs = 20 * servers + price * delayed * load / (servers - load)

    def cost(plans: Floats) -> Floats:
        return np.asarray(costs[np.arange(6), (plans - servers[:, 0]).astype(int)].sum(axis=1))

    x = servers[:, 0] + rng.integers(0, 13, (300, 6))
    return Case(x, cost(x), cost, float(costs.min(axis=1).sum()))


def stock(rng: np.random.Generator) -> Case:
    """Stock three shops for 300 days of Poisson demand. A unit costs 2, and a lost sale 15."""
    rate, levels = rng.uniform(8, 22, 3), np.arange(100.0)
    short = np.maximum(levels[:, None] - levels[:31], 0)
    costs = 2 * levels[:31] + 15 * scipy.stats.poisson.pmf(levels, rate[:, None]) @ short

    def cost(plans: Floats) -> Floats:
        return np.asarray(costs[np.arange(3), plans.astype(int)].sum(axis=1))

    x = rng.integers(0, 31, (300, 3)).astype(np.float64)
    observed = (2 * x + 15 * np.maximum(rng.poisson(rate, x.shape) - x, 0)).sum(axis=1)
    return Case(x, observed, cost, float(costs.min(axis=1).sum()))


@cache
def configurations(name: str) -> tuple[Floats, Floats]:
    """Return a table's distinct settings, and the mean cost of each."""
    table = pd.read_csv(datasets.locate("software_configurations") / f"{name}.csv")
    settings = [column for column in table if column[-1] not in "+-"]
    means = table.groupby(settings, as_index=False)[CONFIGURATIONS[name]].mean().to_numpy(float)
    return means[:, :-1], means[:, -1]
