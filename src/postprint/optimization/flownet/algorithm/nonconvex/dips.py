"""Finding separate dips, and fitting the least of a few networks to them.

The least of a few quadratics is quick to fit, and tells which rows belong to which dip. A network
then learns each dip's own shape.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from postprint.core.arrays import Floats, Integers
from ...options import FitOptions, Graph
from ..network import Network
from ..standardized import Samples
from ..structures import initial_network
from ..training import Learner, batches, schedule

MOST_DIPS = 3
_MOST_ROWS = 1_000
_STARTS, _ROUNDS = 10, 12
_ANOTHER_DIP = 0.5  # the share of the error that it may leave
_RATE = 0.08
_SETTLING = 0.4  # the share of steps for which rows keep to their first dip


@dataclass(frozen=True, eq=False)
class Split:
    """Each row's dip, and the mean squared error to expect of their quadratics on new rows."""

    labels: Integers
    error: float


def find_dips(samples: Samples, rng: np.random.Generator) -> Split | None:
    """Return the best split into two dips or more, if the rows are enough for any."""
    rows, best = samples.thinned(_MOST_ROWS), None
    good = rows.z[np.argsort(rows.y)[: max(len(rows) // 6, MOST_DIPS)]]
    for count in range(2, MOST_DIPS + 1):
        starts = [_nearest_centers(rows.z, good, count, rng) for _ in range(_STARTS)]
        splits = [split for start in starts if (split := refine(rows, start, cross=False))]
        split = min(splits, key=lambda one: one.error, default=None)
        split = split and (refine(rows, split.labels) or split)
        if split is None or (best and split.error > _ANOTHER_DIP * best.error):
            break
        best = split
    if best is None or len(rows) == len(samples):
        return best
    fitted = _quadratics(rows, best.labels, _terms(rows.z, cross=False))
    return refine(samples, (_terms(samples.z, cross=False) @ fitted).argmin(axis=1))


def refine(samples: Samples, labels: Integers, *, cross: bool = True) -> Split | None:
    """Fit a quadratic to each dip, and give each row to the lowest, until that settles.

    Products of columns are fitted only with `cross`, and if each dip has the rows for them. The
    result is `None` if a dip starts with too few rows.
    """
    count, columns = labels.max() + 1, samples.z.shape[1]
    cross &= np.bincount(labels).min() >= (columns + 1) * (columns + 2)
    terms = _terms(samples.z, cross=cross)
    splits = []
    for _ in range(_ROUNDS):
        if count < 2 or np.bincount(labels, minlength=count).min() < terms.shape[1] + 5:
            break
        fitted = terms @ _quadratics(samples, labels, terms)
        error = np.average((fitted.min(axis=1) - samples.y) ** 2, weights=samples.weight)
        splits.append(Split(labels, error / (1 - count * terms.shape[1] / len(samples)) ** 2))
        if np.array_equal(labels := fitted.argmin(axis=1), splits[-1].labels):
            break
    return min(splits, key=lambda split: split.error, default=None)


def fit_dips(
    graph: Graph,
    samples: Samples,
    labels: Integers,
    options: FitOptions,
    steps: int,
    advance: Callable[[int], object],
) -> list[Network]:
    """Return a network for each dip. A row pulls on its own, and on any that passes below it."""
    rng, starts, shifts = np.random.default_rng(options.seed), [], []
    for dip in range(labels.max() + 1):
        own = samples.take(labels == dip)
        shifts.append(shift := np.average(own.z, axis=0, weights=own.weight + 1e-12))
        own = replace(own, z=own.z - shift, origin=own.origin + shift * own.spread)
        starts.append(
            initial_network(
                graph, own, hidden=options.hidden, parallel_arcs=options.parallel_arcs, rng=rng
            )
        )
    if graph == "quadratic":
        return [start.rounded() for start in starts]
    learners = [Learner(start, graph) for start in starts]
    trees = np.array([learner.cold_trees(len(samples)) for learner in learners])
    draws = batches(len(samples), options.batch_size * len(learners), rng)
    for step in range(steps):
        rows = next(draws)
        batch, warm = samples.take(rows), np.ascontiguousarray(trees[:, rows])
        found = [one.predict(batch.z - shifts[k], warm[k]) for k, one in enumerate(learners)]
        trees[:, rows], errors = warm, np.array([values for values, _ in found]) - batch.y
        owner = labels[rows] if step < _SETTLING * steps else errors.argmin(axis=0)
        for dip, learner in enumerate(learners):
            error = np.where(owner == dip, errors[dip], np.minimum(errors[dip], 0))
            pull = batch.weight * np.clip(error, -batch.threshold, batch.threshold)
            rate = (options.learning_rate or _RATE) * schedule(step, steps)
            learner.descend(batch.z - shifts[dip], found[dip][1], pull, rate)
    advance(steps)
    return [learner.network().rounded() for learner in learners]


def _nearest_centers(z: Floats, good: Floats, count: int, rng: np.random.Generator) -> Integers:
    """Cluster the good rows, and give every row to the nearest cluster."""
    centers = good[rng.choice(len(good), count, replace=False)]
    for _ in range(3):
        nearest = ((good[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
        for dip in np.unique(nearest):
            centers[dip] = good[nearest == dip].mean(axis=0)
    return np.asarray(((z[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1))


def _terms(z: Floats, *, cross: bool) -> Floats:
    left, right = np.triu_indices(z.shape[1]) if cross else np.diag_indices(z.shape[1])
    return np.column_stack([np.ones(len(z)), z, z[:, left] * z[:, right]])


def _quadratics(samples: Samples, labels: Integers, terms: Floats) -> Floats:
    fitted = []
    for dip in range(labels.max() + 1):
        rows = labels == dip
        weighted = terms[rows].T * samples.weight[rows]
        gram = weighted @ terms[rows] + 1e-3 * np.eye(terms.shape[1])
        fitted.append(np.linalg.solve(gram, weighted @ samples.y[rows]))
    return np.array(fitted).T
