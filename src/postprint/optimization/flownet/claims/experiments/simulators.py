"""Functions to search, each with its true mean cost and the least such cost."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.stats

from postprint.core.arrays import Floats
from ...files import examples
from . import cases
from .rough import ROUGH, draw_rough

EXACT = ("queues", "parts", *ROUGH)
NOISY = ("newsvendor", "shops", "noisy_parts", "noisy_queues")


@dataclass(frozen=True, eq=False)
class Simulator:
    """A function of whole numbers between `low` and `high`, or of `levels` if it has any.

    Attributes:
        low: Each column's least value.
        high: Each column's greatest.
        cost: The true mean cost of each row of plans.
        least: The least such cost.
        noisy_cost: One random result for each row; `None` if there is no noise.
        levels: Each column's values.
        where: A rule on the columns, which are named `x0`, `x1` and so on.
    """

    low: Floats
    high: Floats
    cost: Callable[[Floats], Floats]
    least: float
    noisy_cost: Callable[[Floats, np.random.Generator], Floats] | None = None
    levels: list[Floats] = field(default_factory=list)
    where: tuple[str, ...] = ()


def draw_simulator(name: str, seed: int) -> Simulator:
    """Return one of `EXACT`, `NOISY` or the configuration tables, or else `bike`."""
    rng = np.random.default_rng(seed)
    if name in cases.CONFIGURATIONS:
        return table(*cases.configurations(name))
    if name in ("parts", "noisy_parts"):
        return _parts(rng, noisy=name == "noisy_parts")
    if name in ("newsvendor", "shops", "bike"):
        return {"newsvendor": _newsvendor, "shops": _shops, "bike": _bike}[name](rng)
    case = draw_rough(name, seed) if name in ROUGH else cases.queues(rng)

    def within_a_twentieth(x: Floats, rng: np.random.Generator) -> Floats:
        return case.cost(x) * rng.normal(1, 0.05, len(x))

    noisy_cost = within_a_twentieth if name == "noisy_queues" else None
    return Simulator(case.x.min(axis=0), case.x.max(axis=0), case.cost, case.least, noisy_cost)


def table(x: Floats, cost: Floats) -> Simulator:
    """Look plans up in a table. One that it lacks costs what the nearest row by rank does."""
    case = cases.measured(x, cost, np.random.default_rng(0))
    levels = [np.unique(column) for column in x.T]
    return Simulator(x.min(axis=0), x.max(axis=0), case.cost, case.least, levels=levels)


def _newsvendor(rng: np.random.Generator) -> Simulator:
    def day(x: Floats, rng: np.random.Generator) -> Floats:
        short = np.rint(rng.lognormal(3, 0.45, len(x))) - x[:, 0]
        return np.maximum(9 * short, -short)

    case = cases.newsvendor(rng)
    return Simulator(np.array([15.0]), np.array([60.0]), case.cost, case.least, day)


def _shops(rng: np.random.Generator) -> Simulator:
    """Stock three shops for a day of Poisson demand. A unit costs 2, and a lost sale 15."""
    rate, levels = rng.uniform(8, 22, 3), np.arange(100.0)
    short = np.maximum(levels[:, None] - levels[:31], 0)
    costs = 2 * levels[:31] + 15 * scipy.stats.poisson.pmf(levels, rate[:, None]) @ short

    def cost(x: Floats) -> Floats:
        return np.asarray(costs[np.arange(3), x.astype(int)].sum(axis=1))

    def day(x: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray((2 * x + 15 * np.maximum(rng.poisson(rate, x.shape) - x, 0)).sum(axis=1))

    return Simulator(np.zeros(3), np.full(3, 30.0), cost, float(costs.min(axis=1).sum()), day)


def _parts(rng: np.random.Generator, *, noisy: bool) -> Simulator:
    """The demo's stock of 8 parts. Its cost is convex, so a descent finds the least."""
    inventory, plan = examples.Inventory(rng), np.full(8, 10.0)
    singles = np.vstack([np.eye(8), -np.eye(8)])
    for moves in (singles, np.array(list(itertools.product([-1.0, 0.0, 1.0], repeat=8)))):
        while True:
            near = np.clip(plan + np.vstack([np.zeros(8), moves]), 0, 30)
            costs = inventory.cost(near)
            if costs.min() >= costs[0] - 1e-9:
                break
            plan = near[costs.argmin()]
    noisy_cost = inventory.noisy_cost if noisy else None
    return Simulator(np.zeros(8), np.full(8, 30.0), inventory.cost, float(costs[0]), noisy_cost)


def _bike(rng: np.random.Generator) -> Simulator:
    """Place the fleet, and replay five random days. The least cost is not known."""
    replay = examples.bike_replay()

    def five_days(x: Floats, rng: np.random.Generator) -> Floats:
        return replay.cost(x, rng.integers(replay.days, size=5))

    docks, fleet = replay.problem.high.astype(np.float64), f"sum(*) == {examples.BIKE_FLEET}"
    return Simulator(0 * docks, docks, replay.cost, np.nan, five_days, where=(fleet,))
