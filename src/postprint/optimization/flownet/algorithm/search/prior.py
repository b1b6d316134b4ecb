"""The search's Gaussian process before any result, and the choice of its parameters.

    score(x) = bowl * |x - middle|^2 + sum over columns of curve(x[j]) + smooth(x) + quirk(x)

The curves are a separable model, the smooth part (Matern 5/2) holds interactions and further dips,
and a quirk belongs to one plan alone. A score is `log(1 + cost / knee)`, with the cost counted from
the least. The parts' sizes, each column's relevance, the noise and the knee maximize the evidence.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.spatial
from scipy.linalg.lapack import dpotrf, dpotri

from postprint.core.arrays import Floats
from .results import Results, Scale
from .space import Space

_MOST_TO_TUNE = 120  # plans; the time grows with the cube
_WAVES = np.arange(3, 9)


class Features(NamedTuple):
    """Plans as the process sees them."""

    position: Floats
    curves: Floats
    bowl: Floats

    @classmethod
    def of(cls, space: Space, x: Floats) -> "Features":
        """Describe plans. `curves` has a line for each coordinate, and then the bends."""
        position = space.position(x)
        centered, ordered = 2 * position - 1, position[:, space.ordered]
        parabolas = 3 * centered[:, space.ordered] ** 2 - 1
        # Waves that fade with the square of their frequency are a curve with random bends.
        waves = np.cos((np.pi * ordered[:, None] * _WAVES[:, None]).astype(np.float32))
        waves = waves * (2 / _WAVES[:, None]) ** 2
        curves = np.hstack([1.5 * centered, parabolas, *np.moveaxis(waves, 1, 0)])
        return cls(position, curves, parabolas.sum(axis=1) / np.sqrt(max(ordered.shape[1], 1)))


class Sizes(NamedTuple):
    """The process's parameters. All but `bowl` and `knee` are variances, in scores."""

    smooth: float
    lines: float
    bends: float
    quirk: float
    noise: float
    bowl: float
    knee: float


# Logarithms, with a normal prior of mean `_USUAL` and deviation `_DOUBT`.
_USUAL = Sizes(smooth=-1, lines=-1.5, bends=-2, quirk=-6, noise=-5, bowl=-1.8, knee=0)
_DOUBT = Sizes(smooth=1.5, lines=1.5, bends=1.5, quirk=2.5, noise=2.5, bowl=1, knee=1.5)
_LOWEST = Sizes(smooth=-9, lines=-9, bends=-9, quirk=-16, noise=-16, bowl=-7, knee=-5)
_HIGHEST = Sizes(smooth=6, lines=5, bends=5, quirk=1, noise=1, bowl=2, knee=6)


@dataclass(frozen=True, eq=False)
class Prior:
    """The process before any result.

    Attributes:
        sizes: The size of each part.
        relevance: The inverse square of each coordinate's length scale.
        weights: The variance of each curve's coefficient.
        tilt: How the noise's logarithm changes along each coordinate.
    """

    sizes: Sizes
    relevance: Floats
    weights: Floats
    tilt: Floats

    def noise(self, at: Features) -> Floats:
        """Return the variance of one evaluation at each plan."""
        return np.asarray(self.sizes.noise * np.exp((2 * at.position - 1) @ self.tilt))

    def between(self, one: Features, other: Features) -> Floats:
        """Return the covariance of two sets of plans, without quirks and noise."""
        smooth = _matern(one.position, other.position, self.relevance)[0]
        return np.asarray(
            self.sizes.smooth * smooth + one.curves * self.weights @ other.curves.T + 1
        )

    def variance(self, at: Features) -> Floats:
        """Return the variance at each plan, without its quirk."""
        return np.asarray(self.sizes.smooth + at.curves**2 @ self.weights + 1)


class Evidence:
    """The marginal likelihood of some results, under log-normal priors on the parameters."""

    def __init__(self, space: Space, results: Results, scale: Scale) -> None:
        self.exact, self.noisy = results.repeats > 0 and not results.noisy, results.noisy
        results = results.thinned(_MOST_TO_TUNE, space)
        if self.exact:  # a repeat tells nothing new
            results = Results(results.plans, np.arange(len(results.plans)), results.means)
        self.results, self.owners = results, space.owners
        self.at, self.excess = Features.of(space, results.plans), scale.excess(results.cost)
        self.decisions = int(self.owners.max(initial=0)) + 1
        # Two switches differ between any two values of a category, so each counts half.
        self.shares = np.where(np.bincount(self.owners)[self.owners] > 1, 0.5, 1.0)
        bent = np.tile(self.owners[space.ordered], 1 + len(_WAVES))
        self.curve_owners = np.append(self.owners, bent)
        self.is_line = np.arange(len(self.curve_owners)) < len(self.owners)

    def best_prior(self, least_knee: float) -> Prior:
        """Return the likeliest parameters."""
        usual, lowest, highest = _USUAL, _LOWEST, _HIGHEST
        if self.noisy:
            usual = usual._replace(noise=-3)
        elif self.exact:
            usual, lowest, highest = (s._replace(noise=-40) for s in (usual, lowest, highest))
        else:  # only a repeat can tell a quirk from noise
            usual, lowest, highest = (s._replace(quirk=-40) for s in (usual, lowest, highest))
        knee = float(np.log(np.clip(least_knee, 1e-9, 1e4)))
        usual, lowest, highest = (
            s._replace(knee=max(s.knee, knee)) for s in (usual, lowest, highest)
        )
        ones = np.ones(self.decisions)
        tilts = np.ones(len(self.owners) if self.noisy else 0)
        center = np.concatenate([usual, 0 * ones, 0 * tilts])
        width = np.concatenate([_DOUBT, ones, 1.7 * tilts / np.sqrt(len(tilts) or 1)])
        low = np.concatenate([lowest, -7 * ones, -3 * tilts])
        high = np.concatenate([highest, 7 * ones, 3 * tilts])

        def objective(standard: Floats) -> tuple[float, Floats]:
            loss, gradient = self._loss(center + width * standard)
            return loss + float(standard @ standard) / 2, gradient * width + standard

        found = scipy.optimize.fmin_l_bfgs_b(
            objective,
            np.zeros(len(center)),
            bounds=list(zip((low - center) / width, (high - center) / width, strict=True)),
            factr=2e-5 / np.finfo(float).eps,
            maxiter=25,
        )[0]
        return self._prior(center + width * found)

    def _prior(self, logarithms: Floats) -> Prior:
        first, last = len(Sizes._fields), len(Sizes._fields) + self.decisions
        sizes = Sizes(*np.exp(logarithms[:first]).tolist())
        tilt = logarithms[last:] if len(logarithms) > last else np.zeros(len(self.owners))
        # Distances grow with the number of decisions, so each must count for less.
        relevance = np.exp(logarithms[first:last]) / self.decisions
        weights = np.where(self.is_line, sizes.lines, sizes.bends) * relevance[self.curve_owners]
        return Prior(sizes, 6 * self.shares * relevance[self.owners], weights, tilt)

    def _scored(self, knee: float) -> tuple[Floats, Floats, float]:
        """Return the plans' scores, the scatter within plans, and minus the log of the Jacobian."""
        bent = np.log1p(self.excess / knee)
        centered = bent - bent.sum() / len(bent)
        spread = np.sqrt(centered @ centered / len(bent)) or 1.0
        means = self.results.average(centered / spread)
        within = centered / spread - means[self.results.plan_of]
        return (
            means,
            self.results.average(within**2) * self.results.counts,
            bent.sum() + len(bent) * np.log(knee * spread),
        )

    def _loss(self, logarithms: Floats) -> tuple[float, Floats]:
        prior, at, results = self._prior(logarithms), self.at, self.results
        sizes, count = prior.sizes, len(results.plans)
        smooth, slope = _matern(at.position, at.position, prior.relevance, with_slope=True)
        covariance = sizes.smooth * smooth + at.curves * prior.weights @ at.curves.T + 1
        noise = prior.noise(at)
        covariance.flat[:: count + 1] += sizes.quirk + noise / results.counts + jitter(covariance)
        factor = dpotrf(covariance, lower=True)[0]
        half = dpotri(factor, lower=True)[0]
        inverse = half + half.T
        inverse.flat[:: count + 1] /= 2
        scores, within, jacobian = self._scored(sizes.knee)
        rest = scores - sizes.bowl * at.bowl
        dual = inverse @ rest
        loss = rest @ dual / 2 + np.log(factor.diagonal()).sum() + jacobian
        loss += (within / noise + (results.counts - 1) * np.log(noise)).sum() / 2

        pull = (inverse - np.outer(dual, dual)) / 2  # the loss's derivative in the covariance
        by_curve = prior.weights * np.einsum("ij,ij->j", pull @ at.curves, at.curves)
        slope *= pull
        by_coordinate = slope.sum(axis=1) @ at.position**2
        by_coordinate -= np.einsum("ij,ij->j", slope @ at.position, at.position)
        by_coordinate *= 2 * sizes.smooth * prior.relevance
        nudged = self._scored(sizes.knee * (1 + 1e-5))
        by_knee = dual @ (nudged[0] - scores) + ((nudged[1] - within) / noise).sum() / 2
        by_noise = noise * pull.diagonal() / results.counts
        by_noise += (results.counts - 1 - within / noise) / 2
        by_size = Sizes(
            smooth=sizes.smooth * np.vdot(pull, smooth),
            lines=by_curve[self.is_line].sum(),
            bends=by_curve[~self.is_line].sum(),
            quirk=sizes.quirk * pull.trace(),
            noise=by_noise.sum(),
            bowl=-sizes.bowl * (dual @ at.bowl),
            knee=(by_knee + nudged[2] - jacobian) / 1e-5,
        )
        by_decision = np.bincount(self.owners, by_coordinate, self.decisions)
        by_decision += np.bincount(self.curve_owners, by_curve, self.decisions)
        gradient = np.concatenate([by_size, by_decision, by_noise @ (2 * at.position - 1)])
        # The optimizer's tolerance is relative, and this offset makes it about absolute.
        return float(loss) + 100, gradient[: len(logarithms)]


def jitter(covariance: Floats) -> float:
    """Return what keeps a covariance invertible, if it is added to the diagonal."""
    return 1e-8 + 1e-11 * float(covariance.diagonal().max())


def _matern(
    one: Floats, other: Floats, relevance: Floats, *, with_slope: bool = False
) -> tuple[Floats, Floats]:
    """Return the Matern 5/2 correlation and, if asked, its derivative in the squared distance."""
    stretch = np.sqrt(5 * relevance)
    reach = scipy.spatial.distance.cdist(one * stretch, other * stretch)
    decay = np.exp(-reach)
    near = (1 + reach) * decay
    return near + reach * reach * decay / 3, -5 / 6 * near if with_slope else near
