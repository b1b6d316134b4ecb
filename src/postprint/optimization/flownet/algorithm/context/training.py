"""Learning a network together with the shift, the level and the tilt that a context gives it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from postprint.core.arrays import Floats, Integers
from ...options import FitOptions, Graph
from ..flows import Flows
from ..network import Network
from ..network_simplex import Indices
from ..standardized import Samples
from ..structures import initial_network
from ..training import LEARNING_RATES, History, Learner, adam, train
from .model import ShiftedNetwork

_MOST_RANK = 8
_RATE = 0.03
_LEVEL_PENALTY = 10.0


class ShiftLearner(Learner):
    """A `Learner` whose rows are moved by `features @ (gate * into) @ out_of`.

    A squared penalty on each of the three factors favors a shift of low rank that uses few
    features. A log of some hundred days can then show that Saturdays need more of everything,
    where it could not estimate each feature's effect on each decision. The tilt shares that
    gate, and stays 0 unless `tilted`.
    """

    def __init__(
        self,
        start: Network,
        structure: Graph,
        features: Floats,
        penalty: float,
        rng: np.random.Generator,
        *,
        tilted: bool,
    ) -> None:
        super().__init__(start, structure)
        count, decisions = features.shape[1], len(start.origin)
        rank = min(decisions, _MOST_RANK)
        out_of = rng.normal(0, 0.5 / np.sqrt(decisions), (rank, decisions))
        out_of[0] = 1 / np.sqrt(decisions)
        lean = np.zeros((count, decisions))
        parts = [np.ones((count, 1)), np.zeros((count, rank)), out_of, lean, np.zeros(count)]
        self._own = np.concatenate([part.ravel() for part in parts])
        self._own_gradient, *self._moments = np.zeros((3, len(self._own)))
        cuts = np.cumsum([part.size for part in parts])[:-1]
        self._parts, self._slopes = (
            [view.reshape(part.shape) for view, part in zip(np.split(v, cuts), parts, strict=True)]
            for v in (self._own, self._own_gradient)
        )
        self._penalty = np.full(len(self._own), penalty / len(features))
        self._penalty[-count:] *= _LEVEL_PENALTY
        self._own_rates = np.full(len(self._own), _RATE / LEARNING_RATES[structure])
        self._own_rates[cuts[2] : cuts[3]] *= tilted
        self._features = self._batch = features
        self._tilted = tilted

    @property
    def shift(self) -> Floats:
        """In standard units, shape `(features, decisions)`."""
        gate, into, out_of, *_ = self._parts
        return np.asarray((gate * into) @ out_of)

    @property
    def level(self) -> Floats:
        """In standard units."""
        return np.asarray(self._parts[-1])

    @property
    def tilt(self) -> Floats:
        """In standard units, shaped like the shift."""
        return np.asarray(self._parts[0] * self._parts[3])

    def step(self, samples: Samples, rows: Integers, trees: Indices, rate: float) -> Floats:
        """Take one Adam step on some rows, and return their predictions before it."""
        self._batch, batch, batch_trees = self._features[rows], samples.take(rows), trees[rows]
        z, level = batch.z - self._batch @ self.shift, self._batch @ self.level
        if self._tilted:
            level += ((self._batch @ self.tilt) * z).sum(axis=1)
        batch = replace(batch, z=z, y=batch.y - level)
        predicted = super().step(batch, np.arange(len(rows)), batch_trees, rate)
        trees[rows] = batch_trees
        mean, square = self._moments
        adam(self._own, self._own_gradient, mean, square, self._own_rates, rate, self._steps)
        return np.asarray(predicted + level)

    def backward(self, z: Floats, flows: Flows, pull: Floats) -> None:
        """Set both gradients. A flow's potentials give its slope along each decision."""
        super().backward(z, flows, pull)
        gate, into, out_of, lean, _ = self._parts
        slopes = flows.potential @ self._value["matrix"] + self._value["slope"]
        if self._tilted:
            slopes += self._batch @ self.tilt
        by_shift = -(self._batch.T * pull) @ slopes
        by_product = by_shift @ out_of.T
        self._slopes[0][:] = (by_product * into).sum(axis=1, keepdims=True)
        self._slopes[1][:] = by_product * gate
        self._slopes[2][:] = (gate * into).T @ by_shift
        self._slopes[4][:] = pull @ self._batch
        if self._tilted:
            by_tilt = (self._batch.T * pull) @ z
            self._slopes[0] += (by_tilt * lean).sum(axis=1, keepdims=True)
            self._slopes[3][:] = by_tilt * gate
        self._own_gradient += pull.size * self._penalty * self._own


def fit_shifted(
    structure: Graph,
    samples: Samples,
    features: Floats,
    options: FitOptions,
    *,
    penalty: float,
    steps: int,
    tilted: bool,
    advance: Callable[[int], object] = lambda count: None,
) -> tuple[ShiftedNetwork, History]:
    """Fit one structure under one penalty."""
    rng = np.random.default_rng(options.seed)
    start = initial_network(
        structure, samples, hidden=options.hidden, parallel_arcs=options.parallel_arcs, rng=rng
    )
    learner = ShiftLearner(start, structure, features, penalty, rng, tilted=tilted)
    network, history = train(
        start,
        structure,
        samples,
        samples.take(np.arange(0)),
        steps=steps,
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
        rng=rng,
        advance=advance,
        learner=learner,
    )
    shift, level = learner.shift * samples.spread, learner.level * samples.scale
    tilt = learner.tilt * samples.scale / samples.spread
    return ShiftedNetwork(network, shift, level, tilt, structure == "mconvex"), history
