"""Benchmark problems with a known true cost, for the demo and the claims."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from postprint import datasets
from postprint.core.arrays import Floats, Integers
from postprint.core.compilation import kernel
from postprint.core.files import together
from postprint.core.tables import write_table
from ..algorithm.flows import min_cost_flow

BIKE_PLANS = Path(__file__).parents[1] / "data" / "bike_plans.csv"
BIKE_TARGET = "failed_trips"
BIKE_FLEET = 128
BIKE_INTRO = (
    "No table was given, so this is the bundled example: 1,500 ways to place bikes overnight at "
    "San Francisco's 12 busiest stations. Each was costed by replaying 257,124 real trips of 2014 "
    "(Bay Area Bike Share, CC0) and counting the failures in a day."
)
BAKERY_LOG, BAKERY_WEEK = (BIKE_PLANS.with_name(f"bakery_{x}.csv") for x in ("log", "next_week"))
BAKERY_CONTEXT = ["date", "weather", "degrees"]
BAKERY_INTRO = (
    "This is a simulated bakery: two years of what it baked, and what waste and lost sales cost."
)


@dataclass(frozen=True)
class Problem:
    """Find the cheapest whole `x` between `low` and `high` that sums to `total`.

    Attributes:
        low: Each column's least value.
        high: Each column's greatest value.
        total: The required sum.
        rows: How many rows a model gets to learn from.
        cost: The true cost of each row of an array of plans.
    """

    low: Integers
    high: Integers
    total: int
    rows: int
    cost: Callable[[Floats], Floats]

    def draw(self, rows: int, rng: np.random.Generator) -> Floats:
        """Return plans drawn uniformly from the box."""
        return rng.integers(self.low, self.high + 1, (rows, len(self.low))).astype(np.float64)


def quadratic(columns: int, rng: np.random.Generator) -> Problem:
    """A convex quadratic with random axes."""
    axes = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    curvature, vertex = rng.uniform(1, 15, columns), rng.uniform(-15, 15, columns)
    reach = np.full(columns, 50)

    def cost(x: Floats) -> Floats:
        return np.asarray(((x - vertex) @ axes) ** 2 @ curvature)

    return Problem(-reach, reach, int(rng.integers(-30, 31)), 125 * columns, cost)


def assignment(rng: np.random.Generator) -> Problem:
    """Size 12 pools, which then serve 40 groups of jobs at least cost."""
    pools, groups = 12, 40
    demand = rng.integers(1, 12, groups)
    eligible = np.concatenate([rng.choice(pools, 4, replace=False) for _ in range(groups)])
    pool_nodes, group_nodes = 1 + np.arange(pools), 1 + pools + np.arange(groups)
    # Node 0 takes idle servers and covers unmet demand.
    tail = np.concatenate([pool_nodes[eligible], pool_nodes, np.zeros(groups)])
    head = np.concatenate([np.repeat(group_nodes, 4), np.zeros(pools), group_nodes])
    prices = np.concatenate(
        [rng.uniform(1, 10, 4 * groups), rng.uniform(1, 4, pools), rng.uniform(12, 25, groups)]
    )

    def cost(x: Floats) -> Floats:
        supply = np.column_stack([demand.sum() - x.sum(axis=1), x, np.tile(-demand, (len(x), 1))])
        return min_cost_flow(tail, head, prices, np.full(len(tail), np.inf), supply).value

    total = round(0.9 * demand.sum())
    return Problem(np.zeros(pools, np.int64), np.full(pools, 40), total, 1_500, cost)


class Inventory:
    """Stock 8 parts for 6 products with random demand, in a store of limited volume."""

    def __init__(self, rng: np.random.Generator) -> None:
        parts, products = 8, 6
        used = rng.random((products, parts)) < 0.45
        self._recipe = used * rng.integers(1, 3, (products, parts))
        self._orders = rng.uniform(1.5, 4, products)
        self._holding, self._shortage = rng.uniform(0.5, 2, parts), rng.uniform(2, 6, parts)
        self._volume = rng.integers(1, 4, parts)
        self._scenarios = self._demand((200,), rng)
        total = round(self._scenarios.sum(axis=1).mean())
        self.problem = Problem(
            np.zeros(parts, np.int64), np.full(parts, 30), total, 1_000, self.cost
        )

    def cost(self, x: Floats) -> Floats:
        """Return each plan's mean cost over the same 200 scenarios."""
        chunks = np.array_split(x, len(x) // 500 + 1)
        return np.concatenate([self._mean_cost(chunk, self._scenarios) for chunk in chunks])

    def noisy_cost(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Return each plan's mean cost over five of those scenarios, drawn for it alone."""
        return self._mean_cost(x, self._scenarios[rng.integers(200, size=(len(x), 5))])

    def _demand(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return np.asarray(rng.poisson(self._orders, (*shape, 6)) @ self._recipe, dtype=np.float64)

    def _mean_cost(self, x: Floats, demand: Floats) -> Floats:
        spare, short = np.maximum(x[:, None] - demand, 0), np.maximum(demand - x[:, None], 0)
        by_scenario = spare @ self._holding + short @ self._shortage + 4 * short.max(axis=2)
        overflow = np.maximum((x - 14) @ self._volume, 0)
        return np.asarray(by_scenario.mean(axis=1) + 1.5 * overflow)


def write_stock_example(folder: Path, seed: int) -> tuple[Path, Path]:
    """Write the demo's two tables: plans with their costs, and a few plans without."""
    rng = np.random.default_rng(seed)
    problem = Inventory(rng).problem
    parts = ["bolts", "gears", "belts", "valves", "seals", "pumps", "hoses", "filters"]
    plans, candidates = problem.draw(problem.rows, rng), problem.draw(3, rng)
    tables = [dict(zip(parts, x.T.astype(np.int64), strict=True)) for x in (plans, candidates)]
    with together():
        return (
            write_table(folder / "plans.csv", {**tables[0], "cost": problem.cost(plans).round(2)}),
            write_table(folder / "candidates.csv", tables[1]),
        )


def bakery_days(days: int, rng: np.random.Generator) -> tuple[pd.DataFrame, Floats]:
    """Return a bakery's log, and each day's demand for its three goods.

    The baker allows for the weekend, but not for the weather.
    """
    dates = pd.date_range("2024-01-01", periods=days)
    degrees = (
        12 - 9 * np.cos(2 * np.pi * dates.day_of_year.to_numpy() / 365) + rng.normal(0, 3, days)
    )
    weather = rng.choice(["sun", "cloud", "rain"], days)
    weekend = np.outer(dates.day_of_week >= 5, [20, 35, 12])
    usual = weekend + np.array([50, 70, 25])
    rate = (
        usual + np.outer(weather == "rain", [-8, -18, -5]) + np.outer(degrees - 12, [0, 0.8, -0.7])
    )
    demand, baked = (
        rng.poisson(rate),
        usual + rng.integers([-25, -35, -18], [26, 36, 19], (days, 3)),
    )
    log = pd.DataFrame({"date": dates.date, "weather": weather, "degrees": degrees.round(1)})
    log[["loaves", "rolls", "pies"]] = baked
    return log.assign(cost=bakery_cost(baked, demand).round(2)), demand.astype(np.float64)


def bakery_cost(baked: Floats | Integers, demand: Floats | Integers) -> Floats:
    """Return each day's cost of waste and of lost sales."""
    spare, short = np.maximum(baked - demand, 0), np.maximum(demand - baked, 0)
    return np.asarray(spare @ [1.0, 0.3, 1.5] + short @ [2.5, 0.8, 3.0])


class BikeReplay:
    """Place bikes at San Francisco's 12 busiest stations, and replay the weekdays of 2014.

    A trip fails if it finds its first station empty, and then never arrives; or if it finds its
    last station full, and then the bike leaves the count. Other stations never fail.
    """

    def __init__(self) -> None:
        folder = datasets.locate("bike_trips")
        stations = pd.read_csv(folder / "sf_stations.csv").head(12)
        trips = pd.read_csv(folder / "sf_trips_2014.csv.xz")
        column = pd.Index(stations["station_id"])
        events = pd.DataFrame(
            {
                "day": np.tile(trips["day"], 2),
                "minute": np.append(trips["start_minute"], trips["end_minute"]),
                "arrival": np.repeat([0, 1], len(trips)),
                "trip": np.tile(np.arange(len(trips)), 2),
                "station": column.get_indexer(
                    np.append(trips["start_station"], trips["end_station"])
                ),
            }
        )
        events = events[events["station"] >= 0].sort_values(["day", "minute", "arrival", "trip"])
        self._events = np.ascontiguousarray(events[["station", "arrival", "trip"]], dtype=np.int64)
        self._day_start = np.append(np.unique(events["day"], return_index=True)[1], len(events))
        self._docks = stations["dock_count"].to_numpy(dtype=np.int64, copy=True)
        self.days = len(self._day_start) - 1
        self.problem = Problem(np.zeros(12, np.int64), self._docks, BIKE_FLEET, 1_500, self.cost)

    def cost(self, x: Floats, days: Integers | None = None) -> Floats:
        """Return each plan's mean failures a day, over all days or those numbered in `days`."""
        days = np.arange(self.days) if days is None else days
        plans = np.ascontiguousarray(x, dtype=np.int64)
        return _replay(plans, self._docks, self._events, self._day_start, days) / len(days)


@cache
def bike_replay() -> BikeReplay:
    """Return the replay, read once in a process."""
    return BikeReplay()


def make_problem(name: str, rng: np.random.Generator) -> Problem:
    """Return `quad8`, `quad16`, `assign`, `inventory` or `bike`. The last needs the trips."""
    makers: dict[str, Callable[[], Problem]] = {
        "quad8": lambda: quadratic(8, rng),
        "quad16": lambda: quadratic(16, rng),
        "assign": lambda: assignment(rng),
        "inventory": lambda: Inventory(rng).problem,
        "bike": lambda: bike_replay().problem,
    }
    return makers[name]()


@kernel
def _replay(
    plans: Integers, docks: Integers, events: Integers, day_start: Integers, days: Integers
) -> Floats:
    failures = np.zeros(len(plans))
    cancelled = np.zeros(events[:, 2].max() + 1, dtype=np.bool_)
    for row in range(len(plans)):
        for day in days:
            stock = plans[row].copy()
            for event in range(day_start[day], day_start[day + 1]):
                station, arrival, trip = events[event, 0], events[event, 1], events[event, 2]
                if not arrival:
                    cancelled[trip] = failed = stock[station] <= 0
                    stock[station] -= not failed
                elif cancelled[trip]:
                    continue
                else:
                    failed = stock[station] >= docks[station]
                    stock[station] += not failed
                failures[row] += failed
    return failures
