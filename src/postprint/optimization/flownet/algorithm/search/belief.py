"""What a search's evaluations say of any plan: a Gaussian process that expects a bowl."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dtrtri
from threadpoolctl import ThreadpoolController

from postprint.core.arrays import Floats
from .prior import Evidence, Features, Prior, jitter
from .results import Results, Scale
from .space import Space

_MOST_TO_KNOW = 500  # plans; the time grows with the cube
_SUSPECT = 0.02  # a share of the scores' variance
_LIMITING = threading.Lock()
_thread_pools = cache(ThreadpoolController)  # finding them takes milliseconds


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep BLAS to one thread, which is faster on small matrices and gives repeatable sums.

    The limit is the whole process's, so threads take turns, or one might leave it set.
    """
    with _LIMITING, _thread_pools().limit(limits=1, user_api="blas"):
        yield


@dataclass(frozen=True, eq=False)
class Belief:
    """The process, given some results. Its values are scores, and lower is better."""

    space: Space
    results: Results
    scale: Scale
    prior: Prior
    known: Features
    scores: Floats

    @classmethod
    def fit(cls, space: Space, results: Results, *, straight: bool = False) -> "Belief":
        """Learn from results. With `straight`, no logarithm is taken."""
        scale = Scale.of(results.cost)
        excess = scale.excess(results.cost)
        scatter = ((excess - results.average(excess)[results.plan_of]) ** 2).sum()
        # The mean of a logarithm is not that of the cost. So the scale bends only beyond the
        # noise, and ever farther out, which keeps that bias below the results' own error.
        least_knee = np.sqrt(scatter / max(results.repeats, 1) * len(excess)) / 4
        evidence = Evidence(space, results, scale)
        prior = evidence.best_prior(np.inf if straight else least_knee)
        results = results.thinned(_MOST_TO_KNOW, space)
        bent = np.log1p(scale.excess(evidence.results.cost) / prior.sizes.knee)
        scale = replace(scale, knee=prior.sizes.knee, center=bent.mean(), spread=bent.std() or 1.0)
        bent = np.log1p(scale.excess(results.cost) / scale.knee)
        scores = results.average((bent - scale.center) / scale.spread)
        return cls(space, results, scale, prior, Features.of(space, results.plans), scores)

    def predict(self, at: Features) -> tuple[Floats, Floats, Floats]:
        """Return the mean and variance at untried plans, and the root of what the results explain.

        A plan's own quirk is left out.
        """
        cross = self.prior.between(self.known, at)
        explained = self._whitener @ cross
        variance = self.prior.variance(at) - np.einsum("ij,ij->j", explained, explained)
        mean = self.prior.sizes.bowl * at.bowl + self._dual @ cross
        return mean, np.maximum(variance, 1e-12), explained

    @cached_property
    def tried(self) -> tuple[Floats, Floats]:
        """The mean and variance of the true score of each plan in `results`, quirk included."""
        noise = self._noise
        return self.scores - noise * self._dual, np.maximum(noise - noise**2 * self._precision, 0)

    @property
    def surprises(self) -> Floats:
        """How far each plan's score lies above what the other plans predict of it."""
        return self._dual / self._precision

    @property
    def suspects_noise(self) -> bool:
        """Whether much of the scores is explained by no shape, as with noise."""
        return self.prior.sizes.quirk + self.prior.sizes.noise > _SUSPECT

    @property
    def is_loud(self) -> bool:
        """Whether noise is a good part of the scores."""
        return self.prior.sizes.noise > _SUSPECT

    def mean_cost(self, score: Floats, plan: Floats) -> Floats:
        """Convert a noisy plan's mean scores to mean costs, as for a log-normal variable."""
        [noise] = self.prior.noise(Features.of(self.space, plan[None]))
        return self.scale.cost(score + self.scale.spread * noise / 2)

    @cached_property
    def _noise(self) -> Floats:
        return self.prior.noise(self.known) / self.results.counts

    @cached_property
    def _precision(self) -> Floats:
        return np.asarray((self._whitener**2).sum(axis=0))

    @cached_property
    def _whitener(self) -> Floats:
        covariance = self.prior.between(self.known, self.known)
        covariance += np.diag(self.prior.sizes.quirk + self._noise + jitter(covariance))
        factor = scipy.linalg.cholesky(covariance, lower=True, check_finite=False)
        return np.asarray(dtrtri(factor, lower=True)[0])

    @cached_property
    def _dual(self) -> Floats:
        rest = self.scores - self.prior.sizes.bowl * self.known.bowl
        return np.asarray(self._whitener @ rest @ self._whitener)
