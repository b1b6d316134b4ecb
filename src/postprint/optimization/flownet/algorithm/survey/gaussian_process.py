"""A Gaussian process: the model with no fixed shape that the network is checked against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.optimize
from scipy.spatial.distance import cdist

from postprint.core.arrays import Floats
from ..standardized import WIDE

_JITTER = 1e-6  # as a share of the variance: it keeps the covariance invertible


@dataclass(frozen=True, eq=False)
class Points:
    """Places at which a process is observed or asked.

    Attributes:
        position: Coordinates of about 0 to 1, shape `(points, columns)`.
        trend: Features on which the process depends linearly, shape `(points, features)`. Their
            coefficients have a standard normal prior.
    """

    position: Floats
    trend: Floats


@dataclass(frozen=True, eq=False)
class Kernel:
    """`amplitude * Matern52(distance) + trend @ trend.T`, with `noise` on each observation.

    Attributes:
        relevance: The inverse square of each column's length scale.
        amplitude: The variance of the smooth part.
        noise: The variance of an observation whose `noisiness` is 1.
        roughness: The variance of a part that each point has to itself, and keeps.
    """

    relevance: Floats
    amplitude: float
    noise: float
    roughness: float = 0.0

    @classmethod
    def fit(
        cls, points: Points, values: Floats, noisiness: Floats, *, noisy: bool = False
    ) -> "Kernel":
        """Maximize the marginal likelihood, under weak log-normal priors.

        They expect what the trend leaves to be mostly smooth, or with `noisy` mostly noise.
        """
        columns = points.position.shape[1]
        rest = values - points.trend @ np.linalg.lstsq(points.trend, values)[0]
        unit = max(float(rest.var()), 1e-8)
        values, linear = values / np.sqrt(unit), points.trend @ points.trend.T / unit
        squares = _Squares(points.position)
        # Distances grow with the number of columns, so length scales should too.
        center = np.append(
            np.full(columns, np.log(2.25 / columns)), [-2.5, 0.0] if noisy else [0.0, -4.0]
        )
        center[-1] -= np.log(np.median(noisiness))
        width = np.append(np.full(columns, 1.0), [1.5, 2.5])

        def objective(logarithms: Floats) -> tuple[float, Floats]:
            relevance, (amplitude, noise) = np.split(np.exp(logarithms), [columns])
            smooth, slope = _matern(squares.over_columns(relevance))
            covariance = amplitude * smooth + linear + np.diag(noise * noisiness + _JITTER)
            factor = scipy.linalg.cholesky(covariance, lower=True, check_finite=False)
            inverse = _inverse(factor)
            dual = inverse @ values
            pull = (inverse - np.outer(dual, dual)) / 2
            gradient = np.append(
                amplitude * relevance * squares.over_pairs(pull * slope),
                [amplitude * np.vdot(pull, smooth), noise * (pull.diagonal() @ noisiness)],
            )
            off = (logarithms - center) / width
            loss = values @ dual / 2 + np.log(factor.diagonal()).sum() + off @ off / 2
            return float(loss), gradient + off / width

        found = scipy.optimize.minimize(
            objective,
            center + np.eye(columns + 2)[-1] * (0 if noisy else 2),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-12, 16)] * (columns + 2),
            options={"maxiter": 30, "ftol": 1e-3},
        )
        relevance, (amplitude, noise) = np.split(np.exp(found.x), [columns])
        return cls(relevance, float(unit * amplitude), float(unit * (noise + _JITTER)))

    def between(self, one: Points, other: Points) -> Floats:
        """Return the prior covariance of two sets of points, without noise."""
        scale = np.sqrt(self.relevance)
        distances = cdist(one.position * scale, other.position * scale, "sqeuclidean")
        own = self.amplitude * _matern(distances)[0] + self.roughness * (distances == 0)
        return np.asarray(own + one.trend @ other.trend.T)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The process, given `values` at `points`."""

    kernel: Kernel
    points: Points
    values: Floats
    noisiness: Floats

    def mean(self, points: Points) -> Floats:
        """Return the expected value at each point."""
        return np.asarray(self.kernel.between(points, self.points) @ self._dual)

    def marginals(self, points: Points) -> tuple[Floats, Floats]:
        """Return the mean and the variance at each point."""
        cross = self.kernel.between(self.points, points)
        explained = (self._whitened(cross) ** 2).sum(axis=0)
        prior = self.kernel.amplitude + self.kernel.roughness + (points.trend**2).sum(axis=1)
        return self._dual @ cross, np.maximum(prior - explained, 0.0)

    def covariance(self, points: Points) -> Floats:
        """Return the joint covariance of some points."""
        explained = self._whitened(self.kernel.between(self.points, points))
        return np.asarray(self.kernel.between(points, points) - explained.T @ explained)

    def left_out(self) -> tuple[Floats, Floats]:
        """Return the mean and variance of each observation, as the others predict it."""
        precision = _inverse(self._factor).diagonal()
        return self.values - self._dual / precision, 1 / precision

    @cached_property
    def _factor(self) -> Floats:
        covariance = self.kernel.between(self.points, self.points)
        noise = self.kernel.noise * self.noisiness + 1e-12 * covariance.diagonal().max()
        return np.asarray(scipy.linalg.cholesky(covariance + np.diag(noise), lower=True))

    @cached_property
    def _dual(self) -> Floats:
        return np.asarray(scipy.linalg.cho_solve((self._factor, True), self.values))

    def _whitened(self, cross: Floats) -> Floats:
        return np.asarray(scipy.linalg.solve_triangular(self._factor, cross, lower=True))


class _Squares:
    """The squared difference of each pair of points in each column. Wide ones are not stored."""

    def __init__(self, position: Floats) -> None:
        self._x, self._all = position - position.mean(axis=0), None
        if position.shape[1] <= WIDE:
            self._all = ((position[:, None] - position) ** 2).reshape(-1, position.shape[1])

    def over_columns(self, weights: Floats) -> Floats:
        if self._all is not None:
            return np.asarray(self._all @ weights).reshape(len(self._x), -1)
        products = (self._x * weights) @ self._x.T
        own = products.diagonal()
        return np.asarray(np.maximum(own + own[:, None] - 2 * products, 0))

    def over_pairs(self, weights: Floats) -> Floats:
        if self._all is not None:
            return np.asarray(weights.ravel() @ self._all)
        return np.asarray(
            2 * (weights.sum(axis=1) @ self._x**2 - (weights @ self._x * self._x).sum(0))
        )


def _matern(squared_distance: Floats) -> tuple[Floats, Floats]:
    """Return the Matern 5/2 correlation, and its derivative in the squared distance."""
    reach = np.sqrt(5 * squared_distance)
    decay = np.exp(-reach)
    return (1 + reach + reach**2 / 3) * decay, -5 / 6 * (1 + reach) * decay


def _inverse(factor: Floats) -> Floats:
    half = scipy.linalg.lapack.dpotri(factor, lower=True)[0]
    return np.asarray(half + np.tril(half, -1).T)
