"""The problems that the claims are measured on."""

import functools

import numpy as np
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.preprocessing import OneHotEncoder, normalize, scale

from postprint import datasets
from postprint.core.arrays import Floats
from postprint.core.tables import read_table
from postprint.optimization.finitesum.algorithm.markov import Markov
from postprint.optimization.finitesum.algorithm.orders import Sampling
from postprint.optimization.finitesum.algorithm.problem import Matrix
from postprint.optimization.finitesum.api.task import Task

L2 = 0.05  # of the certificate problem


def tumors(rows: int, seed: int) -> tuple[Floats, Floats]:
    """Return some standardized breast-cancer rows at unit norm, and their classes."""
    x, y = _all_tumors()
    chosen = np.random.default_rng(seed).permutation(len(y))[:rows]
    return x[chosen], y[chosen]


@functools.cache
def sampling_named(order: str, n: int) -> Sampling:
    """Return a sampling. `markov` jumps anywhere half the time, and otherwise to a neighbor."""
    if order != "markov":
        return order
    ring = np.roll(np.eye(n), 1, axis=1)
    return Markov(0.5 / n + (ring + ring.T) / 4)


def planted_ridge(n: int, kappa: float, seed: int) -> tuple[Floats, Floats, float]:
    """Return rows, targets and `l2` of a ridge problem whose condition number is really kappa.

    The targets lie along a faint column, whose curvature is only twice `l2`.
    """
    draws = np.random.default_rng(seed).normal(size=(n, 3))
    x = np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(n)
    targets = x[:, -1].copy()
    x[:, :-1] /= np.linalg.norm(x[:, :-1], axis=1).max()
    l2 = 2 / kappa  # L is about 2: one from the longest row, and one from the intercept
    x[:, -1] *= np.sqrt(l2)
    return x, targets, l2


def speed_task(name: str, seed: int, *, rows: int | None = None) -> Task:
    """Return `digits`, `gaussian`, `flights` or `flights_elastic_net`: C = 1, no intercept."""
    if name == "digits":
        pixels, digits = load_digits(return_X_y=True)
        x, y = pixels / 16, digits > 4
    elif name == "gaussian":
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(20_000, 100))
        y = x @ rng.normal(size=100) / 10 + rng.logistic(size=len(x)) > 0
    else:
        x, y = flights()
    if rows:
        chosen = np.random.default_rng(seed).permutation(len(y))[:rows]
        x, y = x[chosen], y[chosen]
    l1_ratio = 0.5 if name.endswith("elastic_net") else 0.0
    return Task(x=x, y=y, l1=l1_ratio / len(y), l2=(1 - l1_ratio) / len(y), fit_intercept=False)


@functools.cache
def flights() -> tuple[Matrix, Floats]:
    """Return the flights, one-hot coded as 60,000 x 4,177, and whether each was late."""
    table = read_table(datasets.locate("flights") / "flights.csv.gz")
    names = ("date", "hour", "carrier", "tailnum", "origin", "dest")
    x = OneHotEncoder().fit_transform(np.transpose([table.text(name) for name in names]))
    return sparse.csr_array(x), table.numbers("late")


@functools.cache
def _all_tumors() -> tuple[Floats, Floats]:
    x, y = load_breast_cancer(return_X_y=True)
    return normalize(scale(x)), y.astype(np.float64)
