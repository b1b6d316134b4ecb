"""The rows on which speed is measured."""

import functools
import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, scale

from postprint import datasets
from postprint.core.arrays import Floats
from postprint.core.tables import decompress, read_table
from ..algorithm.reductions import Matrix
from ..api.task import Task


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


def model_task(table: str, model: str, seed: int, rows: int | None = None) -> Task:
    """Return `logistic` or `l1_logistic` at C = 1, `ridge` at alpha = 1, or a `lasso`.

    The lasso's penalty is a hundredth of the one that would hold every coefficient at zero. Text
    has no intercept in a classifier, since liblinear could only approximate it.
    """
    x, classes, amounts = _text(table) if table in ("queries", "solutions") else _dense(table, seed)
    x, classes, amounts = x[:rows], classes[:rows], amounts[:rows]
    n, fit_intercept = len(classes), not sparse.issparse(x)
    if model == "logistic":
        return Task(x=x, y=classes, l2=1 / n, fit_intercept=fit_intercept)
    if model == "l1_logistic":
        return Task(x=x, y=classes, l1=1 / n, l2=0.0, fit_intercept=fit_intercept)
    if model == "ridge":
        return Task(x=x, y=amounts, loss="squared", l2=1 / n)
    top = np.abs((amounts - amounts.mean()) @ x).max() / n
    return Task(x=x, y=amounts, loss="squared", l1=top / 100, l2=0.0)


@functools.lru_cache(maxsize=1)
def _dense(table: str, seed: int) -> tuple[Floats, NDArray[Any], Floats]:
    """Return rows, two classes and amounts. A name that starts with `raw` keeps its units."""
    rng = np.random.default_rng(seed)
    if table.endswith("pictures"):
        with np.load(datasets.locate("fashion_mnist") / "fashion_mnist.npz") as saved:
            middles, kinds = saved["x_train"].reshape(-1, 28, 28)[:, 4:24, 4:24], saved["y_train"]
        x = middles.reshape(len(kinds), -1).astype(np.float64)
        classes = np.isin(kinds, [0, 2, 6])  # T-shirts, pullovers and shirts
        return x if table.startswith("raw") else scale(x), classes, classes.astype(np.float64)
    x = rng.normal(size=(20_000, 200))
    if table.endswith("correlated"):  # twenty factors explain four fifths of the variance
        x = scale(x + 2 * rng.normal(size=(len(x), 20)) @ rng.normal(size=(20, 200)) / 20**0.5)
    signal = x @ (rng.normal(size=200) * (rng.random(200) < 0.25))
    amounts = 2 * signal / signal.std() + rng.logistic(size=len(x))
    if table.startswith("raw"):
        x = (x + rng.uniform(0, 3, 200)) * 10 ** rng.uniform(-1, 3, 200)
    return x, amounts > 0, amounts


@functools.cache
def _text(table: str) -> tuple[Matrix, NDArray[Any], Floats]:
    """Return the TF-IDF of words and pairs of words, and a class, also as an amount."""
    if table == "queries":
        # The class is whether a query mentions a card, which the model is not shown.
        queries = read_table(datasets.locate("banking77") / "banking77.csv.gz").text("text")
        texts = [re.sub(r"(?i)card", "", query) for query in queries]
        classes = np.array([text != query for text, query in zip(texts, queries, strict=True)])
    else:
        path = datasets.locate("gsm8k") / "gsm8k_solutions.jsonl.gz"
        problems = [json.loads(line) for line in decompress(path.read_bytes(), path).splitlines()]
        texts = [text for problem in problems for text in problem["candidates"]]
        classes = np.array([reward > 0 for problem in problems for reward in problem["rewards"]])
    x = sparse.csr_array(TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts))
    return x, classes, classes.astype(np.float64)
