"""A planner's questions, on problems whose true answers are known. Each function is one job."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from postprint import datasets
from postprint.claims import Stopwatch
from postprint.core.arrays import Floats
from postprint.core.tables import TableOptions
from ...algorithm.goals.forecast import find_margin
from ...api.estimator import FlowNetRegressor
from ...files import examples
from ...files.training_table import read_training_table
from ...options import ColumnOptions
from ..baselines.regressors import fit_rivals

_LOGGED_DAYS = 600
_TIERS = ["web", "app", "cache", "queue", "database"]


def restaurant_trial(seed: int) -> dict[str, float]:
    """Log 600 days of random orders, and return each contender's mean cost on the later days."""
    folder = datasets.locate("restaurant_demand")
    days, sold = pd.read_csv(folder / "yaz_data.csv"), pd.read_csv(folder / "yaz_target.csv")
    is_open = days.pop("is_closed") == 0
    days = days[is_open]
    demand = sold.loc[is_open, ["chicken", "koefte", "lamb", "steak"]].sum(axis=1).to_numpy()

    def cost(order: Any, wanted: Any) -> Floats:
        return np.asarray(np.maximum(3 * (wanted - order), order - wanted))

    order = np.random.default_rng(seed).integers(50, 220, _LOGGED_DAYS)
    log = days[:_LOGGED_DAYS].assign(order=order, cost=cost(order, demand[:_LOGGED_DAYS]))
    with tempfile.TemporaryDirectory() as temporary:
        log.to_csv(path := Path(temporary, "log.csv"), index=False)
        known = ColumnOptions(context=list(days))
        rows = read_training_table([path], ["cost"], known, TableOptions())
    model = FlowNetRegressor(context=list(days), random_state=seed).fit(rows.with_context(), rows.y)
    plain = FlowNetRegressor(random_state=seed).fit(rows.x, rows.y).minimize()
    orders = {
        "flownet": [_values(best.x)[0] for best in model.minimize_each(days[_LOGGED_DAYS:])],
        "flownet with no context": _values(plain.x)[0],
    }
    numbers = days.assign(date=pd.to_datetime(days["date"]).astype(np.int64))
    before, later = np.split(pd.get_dummies(numbers).to_numpy(np.float64), [_LOGGED_DAYS])
    choices = np.arange(50.0, 220)
    for name, (predict, _) in fit_rivals(
        np.c_[order, before], log["cost"].to_numpy(), seed
    ).items():
        costs = [predict(np.c_[choices, np.tile(day, (len(choices), 1))]) for day in later]
        orders[name] = choices[np.argmin(costs, axis=1)]
    return {name: cost(np.array(x), demand[_LOGGED_DAYS:]).mean() for name, x in orders.items()}


def year_trial(seed: int) -> dict[str, float]:
    """Return the CPU time to fit two years of the simulated bakery, and to plan a third."""
    days = examples.bakery_days(3 * 365, np.random.default_rng(seed))[0]
    log, given = days[:-365], days[-365:][examples.BAKERY_CONTEXT]
    model = FlowNetRegressor(context=examples.BAKERY_CONTEXT, random_state=seed)
    _compile()
    with Stopwatch() as fitting:
        model.fit(log.drop(columns="cost"), log["cost"])
    with Stopwatch() as planning:
        model.minimize_each(given)
    return {"fit": fitting.seconds, "365 plans": planning.seconds}


def bike_questions_trial(seed: int) -> dict[str, float]:
    """Return the CPU time of the bundled example's fit, and of each further question."""
    table, where = pd.read_csv(examples.BIKE_PLANS), f"sum(*) == {examples.BIKE_FLEET}"
    cost = table.pop(examples.BIKE_TARGET)
    today = dict(zip(table, [11] * 8 + [10] * 4, strict=True))
    questions: dict[str, dict[str, Any]] = {
        "change": {"start": today, "max_change": 20},
        "top": {"top": 5, "differ": 10},
        "sweep": {"sweep": f"{examples.BIKE_FLEET}=100:160"},
    }
    _compile()
    with Stopwatch() as watch:
        model = FlowNetRegressor(random_state=seed).fit(table, cost)
    seconds = {"fit": watch.seconds}
    for name, question in questions.items():
        with Stopwatch() as watch:
            model.minimize(where, **question)
        seconds[name] = watch.seconds
    return seconds


def enumeration_errors(seed: int) -> dict[str, float]:
    """Return how far each question's proven optima are from the best of all plans, predicted."""
    rng = np.random.default_rng(seed)
    grid = np.array(list(itertools.product(range(10), repeat=3)), dtype=np.float64)
    x, center, today = rng.permutation(grid)[:200], rng.uniform(2, 7, 3), rng.integers(0, 5, 3)
    cost = 10 + (np.abs(x - center) ** 1.5).sum(axis=1) + np.abs(x[:, 0] - x[:, 1])
    model = FlowNetRegressor("general", epochs=60, random_state=seed).fit(x, cost)
    start = dict(zip(model.report_.features, today, strict=True))
    best = model.minimize("sum(*) <= 12", start=start, top=4, differ=3, sweep="12=6:18:3")
    values, allowed = model.predict(grid), grid.sum(axis=1) <= 12

    def error(found: Any, among: Any) -> float:
        return float(abs(found["model_optimum"]["predicted"] - values[among].min()) / values.std())

    def distance(plan: Any) -> Floats:
        return np.asarray(np.abs(grid - _values(plan)).sum(axis=1))

    apart = np.cumprod([allowed, *(distance(one["x"]) >= 3 for one in best.top)], axis=0) > 0
    limited = [one for one in best.gains if one is not best.gains[-1]]
    return {
        "change": max(error(x, allowed & (distance(start) <= x["value"])) for x in limited),
        "top": max(map(error, best.top, apart)),
        "sweep": max(error(one, grid.sum(axis=1) <= one["value"]) for one in best.sweep),
    }


def tiers_trial(seed: int, questions: int, noise: float) -> dict[str, list[tuple[bool, float]]]:
    """Size five M/M/c tiers from 300 rows, for several prices and limits on latency, with one fit.

    Returns whether each contender's plans breach the limit, and their price over the least, in %.
    """
    rng = np.random.default_rng(seed)
    load, service = rng.uniform(3, 10, (5, 1)), rng.uniform(15, 45, (5, 1))
    servers = np.floor(load + 0.2) + 1 + np.arange(12)
    blocked = scipy.stats.poisson.pmf(servers, load) / scipy.stats.poisson.cdf(servers, load)
    delayed = blocked / (1 - load / servers * (1 - blocked))
    steps = np.array(list(itertools.product(range(12), repeat=5)))
    grid = servers[:, 0] + steps
    latency = (service * (1 + delayed / (servers - load)))[np.arange(5), steps].sum(axis=1)
    shown = rng.choice(len(grid), 300, replace=False)
    x, y = grid[shown], latency[shown] * rng.lognormal(0, noise, len(shown))
    model = FlowNetRegressor(random_state=seed)
    model.fit(pd.DataFrame(x, columns=_TIERS), pd.Series(y, name="latency"))
    rivals = {
        name: (np.exp(predict(grid)), np.exp(unseen))
        for name, (predict, unseen) in fit_rivals(x, np.log(y), seed).items()
    }

    found: dict[str, list[tuple[bool, float]]] = {}
    for limit in np.quantile(y, np.linspace(0.15, 0.6, questions)).round(1).tolist():
        prices = rng.integers(2, 9, 5)
        bill = " + ".join(f"{price}*{name}" for price, name in zip(prices, _TIERS, strict=True))
        best, price = model.minimize(f"latency <= {limit}", objective=bill), grid @ prices
        passing = np.isin(np.arange(len(grid)), shown[y <= limit])
        allowed = {
            "flownet": (grid == _values(best.x)).all(axis=1),
            "cheapest passing row": passing,
        }
        for name, (predicted, unseen) in rivals.items():
            allowed[name] = passing | (
                predicted <= limit - find_margin(y, unseen, limit, noisy=False)
            )
        for name, among in allowed.items():
            plan = np.flatnonzero(among)[price[among].argmin()]
            excess = 100 * (price[plan] / price[latency <= limit].min() - 1)
            found.setdefault(name, []).append((bool(latency[plan] > limit), float(excess)))
    return found


def _values(plan: Any) -> Floats:
    return np.array(list(plan.values()), dtype=np.float64)


def _compile() -> None:
    """Load the kernels, which no timing should pay for."""
    x = np.random.default_rng(0).integers(0, 9, (30, 2))
    FlowNetRegressor("stiff", epochs=1).fit(x, (x**2).sum(axis=1)).minimize()
