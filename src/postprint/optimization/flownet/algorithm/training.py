"""Fitting one network by Adam, with each row's spanning tree kept from visit to visit."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from postprint.core.arrays import Floats, Integers
from postprint.core.compilation import kernel
from ..options import Graph
from .flows import Flows
from .network import Network
from .network_simplex import Indices
from .standardized import Samples
from .threads import stop_if_asked

LEARNING_RATES = {"general": 0.1, "stiff": 0.03, "mconvex": 0.06}
_WARM_UP_STEPS = 30
_FREEZE_AFTER = 0.6  # the share of steps after which `mconvex` is rounded
_CHECKS = 100  # looks at the held-out rows: one an epoch, by default
_WATCHED_ROWS = 500
_LOG_LIMIT = 25.0  # keeps costs and capacities finite and positive at any learning rate


@dataclass(frozen=True)
class History:
    """The learning curve. Losses are in standard units; `validation` is NaN with no such rows."""

    epoch: Floats
    training: Floats
    validation: Floats

    @classmethod
    def empty(cls) -> "History":
        """Return the curve of a network that was not trained here."""
        return cls(*np.zeros((3, 0)))

    def to_array(self) -> Floats:
        """Return the three curves as rows, for saving."""
        return np.array([self.epoch, self.training, self.validation])


def count_steps(rows: int, batch_size: int, epochs: int | None) -> int:
    """Return the steps for `epochs`, or by default for 100 of them, within 2,000 to 12,000."""
    per_epoch = math.ceil(rows / batch_size)
    return epochs * per_epoch if epochs else min(max(100 * per_epoch, 2_000), 12_000)


class Learner:
    """A network's parameters as one vector, with costs and capacities as logarithms."""

    def __init__(self, start: Network, structure: Graph) -> None:
        self._start = start
        self._solver = start.solver()
        self._bounded = bounded = int(np.isfinite(start.capacity).sum())  # slack arcs come last
        supplied = start.matrix.any(axis=1, keepdims=True) & (structure == "general")
        # Each part: its start, and its share of the learning rate.
        parts = {
            "log_cost": (np.log(start.cost), 1.0),
            "log_capacity": (np.log(start.capacity[:bounded]), 1.0),
            "matrix": (start.matrix, 0.1 * supplied),
            "offset": (start.offset, 0.3),
            "slope": (start.slope, 0.1),
            "intercept": (np.array([start.intercept]), 0.3),
        }
        self.values = np.concatenate([part.ravel() for part, _ in parts.values()])
        self.gradient, self._rates, self._mean, self._square = np.zeros((4, len(self.values)))
        self._steps = 0
        self._value, self._gradient, self._rate = {}, {}, {}
        first = 0
        for name, (part, rate) in parts.items():
            span = slice(first, first := first + part.size)
            self._value[name] = self.values[span].reshape(part.shape)
            self._gradient[name] = self.gradient[span].reshape(part.shape)
            self._rate[name] = self._rates[span].reshape(part.shape)
            self._rate[name][...] = rate
        self._cost, self._capacity = start.cost.copy(), start.capacity.copy()

    def cold_trees(self, rows: int) -> Indices:
        """Return the trees of rows not yet seen."""
        return self._solver.cold_trees(rows)

    def predict(self, z: Floats, trees: Indices) -> tuple[Floats, Flows]:
        """Return predictions in standard units and their flows, updating `trees`."""
        value = self._value
        supply = z @ value["matrix"].T + value["offset"]
        flows = self._solver.solve(self._cost, self._capacity, supply, trees)
        return flows.value + z @ value["slope"] + value["intercept"], flows

    def backward(self, z: Floats, flows: Flows, pull: Floats) -> None:
        """Set `gradient` to that of `pull @ predictions`. The optimal flows give it for free."""
        gradient, bounded = self._gradient, self._bounded
        savings = self._solver.capacity_gradient(self._cost, flows, pull)
        gradient["log_cost"][:] = (pull @ flows.flow) * self._cost
        gradient["log_capacity"][:] = savings[:bounded] * self._capacity[:bounded]
        gradient["matrix"][:] = (flows.potential.T * pull) @ z
        gradient["offset"][:] = pull @ flows.potential
        gradient["slope"][:] = pull @ z
        gradient["intercept"][:] = pull.sum()

    def step(self, samples: Samples, rows: Integers, trees: Indices, rate: float) -> Floats:
        """Take one Adam step on some rows, and return their predictions before it."""
        z, batch_trees = samples.z[rows], trees[rows]
        predicted, flows = self.predict(z, batch_trees)
        trees[rows] = batch_trees
        threshold = samples.threshold[rows]
        error = np.minimum(np.maximum(predicted - samples.y[rows], -threshold), threshold)
        self.descend(z, flows, error * samples.weight[rows], rate)
        return predicted

    def descend(self, z: Floats, flows: Flows, pull: Floats, rate: float) -> None:
        """Take one Adam step down `pull @ predictions`."""
        self.backward(z, flows, pull)
        self._steps += 1
        adam(self.values, self.gradient, self._mean, self._square, self._rates, rate, self._steps)
        self.refresh()

    def refresh(self) -> None:
        """Bring costs and capacities up to date with `values`."""
        logarithms = self.values[: len(self._cost) + self._bounded]
        np.minimum(np.maximum(logarithms, -_LOG_LIMIT), _LOG_LIMIT, out=logarithms)
        np.exp(self._value["log_cost"], out=self._cost)
        np.exp(self._value["log_capacity"], out=self._capacity[: self._bounded])

    def freeze_rounded(self) -> None:
        """Round supplies and capacities, and leave only the other parameters to train."""
        rounded = self.network().rounded()
        with np.errstate(divide="ignore"):
            self._value["log_capacity"][:] = np.log(rounded.capacity[: self._bounded])
        self._value["offset"][:] = rounded.offset
        self._rate["log_capacity"][:] = self._rate["offset"][:] = 0
        self.refresh()

    def network(self) -> Network:
        """Return a copy of the present network."""
        return replace(
            self._start,
            cost=self._cost.copy(),
            capacity=self._capacity.copy(),
            matrix=self._value["matrix"].copy(),
            offset=self._value["offset"].copy(),
            slope=self._value["slope"].copy(),
            intercept=float(self._value["intercept"][0]),
        )


def train(
    start: Network,
    structure: Graph,
    samples: Samples,
    held_out: Samples,
    *,
    steps: int,
    batch_size: int,
    learning_rate: float | None,
    rng: np.random.Generator,
    advance: Callable[[int], object] = lambda count: None,
    learner: Learner | None = None,
) -> tuple[Network, History]:
    """Return the rounded network that did best on `held_out`, or the last if that is empty."""
    learner = learner or Learner(start, structure)
    peak = learning_rate or LEARNING_RATES[structure]
    watched = held_out.thinned(_WATCHED_ROWS)
    trees, watched_trees = learner.cold_trees(len(samples)), learner.cold_trees(len(watched))
    freeze_at = int(_FREEZE_AFTER * steps) if structure == "mconvex" else None
    best, best_loss, curve = start, np.inf, []
    draws = batches(len(samples), batch_size, rng)

    stops = np.unique(np.ceil(np.linspace(0, steps, _CHECKS + 1))).astype(int).tolist()
    for first, stop in pairwise(stops):
        seen, predicted = [], []
        for step in range(first, stop):
            if step == freeze_at:
                learner.freeze_rounded()
                best_loss = np.inf  # no earlier network is M-convex
            seen.append(next(draws))
            predicted.append(learner.step(samples, seen[-1], trees, peak * schedule(step, steps)))
        training_loss = samples.take(np.concatenate(seen)).losses(np.concatenate(predicted)).mean()
        loss = np.nan
        if len(watched):
            loss = watched.losses(learner.predict(watched.z, watched_trees)[0]).mean()
        if not loss > best_loss:
            best, best_loss = learner.network(), loss
        curve.append((stop / math.ceil(len(samples) / batch_size), training_loss, loss))
        advance(stop - first)
        stop_if_asked()
    return best.rounded(), History(*np.array(curve).T)


def batches(rows: int, batch_size: int, rng: np.random.Generator) -> Iterator[Integers]:
    """Yield the rows of each step, for ever."""
    while True:
        # Even batches: Adam would give a last batch of two rows a full-sized step.
        yield from np.array_split(rng.permutation(rows), math.ceil(rows / batch_size))


def schedule(step: int, steps: int) -> float:
    """Return the share of the peak rate: a linear warm-up, under a cosine that falls to 1%."""
    cosine = 0.01 + 0.99 * (1 + math.cos(math.pi * step / steps)) / 2
    return cosine * min(1.0, (step + 1) / _WARM_UP_STEPS)


@kernel
def adam(
    values: Floats,
    gradient: Floats,
    mean: Floats,
    square: Floats,
    rates: Floats,
    rate: float,
    step: int,
) -> None:
    """Move `values` by one step of Adam, and update its two running averages."""
    rate *= math.sqrt(1 - 0.99**step) / (1 - 0.9**step)
    for index in range(values.size):
        # The tiny terms keep an idle parameter's averages out of the slow, subnormal range.
        mean[index] = 0.9 * mean[index] + 0.1 * gradient[index] + 1e-100
        square[index] = 0.99 * square[index] + 0.01 * gradient[index] ** 2 + 1e-100
        values[index] -= rate * rates[index] * mean[index] / (math.sqrt(square[index]) + 1e-7)
