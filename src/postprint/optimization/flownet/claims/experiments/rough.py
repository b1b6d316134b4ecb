"""Costs that are not convex, each of six columns from 0 to 40, with their exact optima."""

from collections.abc import Callable

import numpy as np

from postprint.core.arrays import Floats
from .cases import Case

ROUGH = ("price_break", "pallets", "dips", "cones")
_COLUMNS, _ROWS, _MOST = 6, 300, 40


def draw_rough(name: str, seed: int) -> Case:
    """Return one of `ROUGH`."""
    rng = np.random.default_rng(seed)
    if name == "price_break":
        return _orders(rng, lambda x, price: price * x * np.where(x >= 20, 0.7, 1.0))
    if name == "pallets":
        sizes = rng.integers(5, 9, _COLUMNS)
        return _orders(rng, lambda x, price: price * sizes * np.ceil(x / sizes))
    return _two_dips(rng, smooth=name == "dips")


def _orders(rng: np.random.Generator, bill: Callable[[Floats, Floats], Floats]) -> Case:
    """Order six items for random demand. What passes 100 units in all needs a second store."""
    price, usual = rng.uniform(2, 5, _COLUMNS), rng.uniform(10, 26, _COLUMNS)
    orders = np.arange(_MOST + 1.0)[:, None]
    surplus = orders - rng.poisson(usual, (500, 1, _COLUMNS))
    own = bill(orders, price) + np.maximum(0.5 * surplus, -2.5 * price * surplus).mean(axis=0)

    def store(total: Floats) -> Floats:
        return np.asarray(0.5 * np.maximum(total - 100, 0))

    def cost(plans: Floats) -> Floats:
        items = own[plans.astype(int), np.arange(_COLUMNS)].sum(axis=1)
        return np.asarray(items + store(plans.sum(axis=1)))

    least = np.zeros(1)  # by the total ordered so far
    for column in own.T:
        padded = [np.pad(least, (q, _MOST - q), constant_values=np.inf) for q in range(_MOST + 1)]
        least = (np.array(padded) + column[:, None]).min(axis=0)
    x = rng.integers(0, _MOST + 1, (_ROWS, _COLUMNS)).astype(np.float64)
    return Case(x, cost(x), cost, float((least + store(np.arange(len(least) + 0.0))).min()))


def _two_dips(rng: np.random.Generator, *, smooth: bool) -> Case:
    """Two ways to run a site, at 100 and at 115: tilted bowls, or else cones with edges."""
    side = rng.choice([-1, 1], _COLUMNS)
    centers = 20 + np.array([[1], [-1]]) * side * rng.integers(7, 14, (2, _COLUMNS))
    axes = np.linalg.qr(rng.normal(size=(2, _COLUMNS, _COLUMNS)))[0]
    steepness = rng.uniform(0.5, 1.5, (2, _COLUMNS, 1))

    def cost(plans: Floats) -> Floats:
        away = plans - centers[:, None]
        rises = (0.2 * (away @ axes) ** 2 if smooth else 3 * np.abs(away)) @ steepness
        return np.asarray((rises[..., 0] + [[100], [115]]).min(axis=0))

    x = rng.integers(0, _MOST + 1, (_ROWS, _COLUMNS)).astype(np.float64)
    return Case(x, cost(x), cost, 100.0)
