"""A sum of convex curves, each along a direction of its own, fitted by backfitting.

    f(z) = sum over k of h_k(a_k @ z),    h(u) = level + slope * u + sum of bend_t * max(u - t, 0)

No bend is negative. Curves are refitted one at a time to what the others leave, so a pass takes
time in proportion to rows times curves. A prior draws each curve toward a parabola, and those of
single columns toward each other's curvature. It fades as the error does.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Mask
from postprint.core.compilation import inlined, kernel

_UNEVENNESS = 0.1  # the prior variance of the bends: 0 for a parabola, 1 for a single kink
_HIDDEN_BEND = 3.5  # a total bend that noise would hide, in standard errors of a slope
_FREE = 100.0  # a prior variance that holds nothing back
_SMALL_GAIN = 2e-3  # the share of the error that a pass must remove for another to follow


@dataclass(eq=False)
class Curve:
    """One curve, and where the rows lie on it.

    Attributes:
        direction: `a`, scaled so that `a @ z` has a variance of about 1.
        knots: Rising values of `a @ z`, from the least in the rows to the greatest.
        piece: The gap between knots that each row lies in.
        share: How far along that gap it lies.
        basis: The height at each knot for a unit of each coefficient, padded with zeros.
        coefficients: The level, the slope, and the bend at each inner knot, padded likewise.
        moments: The weighted products of the coefficients' effects on the rows.
    """

    direction: Floats
    knots: Floats
    piece: NDArray[np.uint8]
    share: NDArray[np.float32]
    basis: Floats
    coefficients: Floats
    moments: Floats

    @classmethod
    def along(cls, direction: Floats, at: Floats, weight: Floats, pieces: int) -> "Curve":
        """Return a flat curve for rows that lie `at` these values of its direction."""
        ordered = np.sort(at.round(12))
        knots = ordered[np.append(True, ordered[1:] > ordered[:-1])]
        if len(knots) > pieces + 1:
            # Knots are values of the rows, so a curve of whole numbers bends at whole numbers.
            dense = ordered[np.linspace(0, len(at) - 1, pieces + 1).astype(int)]
            wanted = (dense + np.linspace(knots[0], knots[-1], pieces + 1)) / 2
            knots = np.unique(knots[np.searchsorted((knots[1:] + knots[:-1]) / 2, wanted)])
        elif len(knots) == 1:
            knots = np.append(knots, knots + 1)
        piece = (at > knots[1:-1, None]).sum(axis=0, dtype=np.uint8).astype(np.intp)
        share = (at - knots[piece]) / np.diff(knots)[piece]
        basis, count = np.zeros((pieces + 1, pieces + 1)), len(knots)
        basis[:count, 0], basis[:count, 1] = 1.0, knots
        basis[:count, 2:count] = np.maximum(knots[:, None] - knots[1:-1], 0)
        places = piece.astype(np.uint8), share.astype(np.float32)
        curve = cls(direction, knots, *places, basis, np.zeros(pieces + 1), basis)
        curve.weigh(weight)
        return curve

    @property
    def bends(self) -> Floats:
        """The rise in slope at each inner knot."""
        return self.coefficients[2 : len(self.knots)]

    @property
    def slopes(self) -> Floats:
        """The slope in each gap."""
        return np.cumsum(self.coefficients[1 : len(self.knots)])

    @property
    def line(self) -> Floats:
        """What a unit of each coefficient adds to the slope of a straight fit to the rows."""
        (count, total), squares = self.moments[0, :2], self.moments[1, 1]
        spread = max(squares - total**2 / count, 1e-9 * count)
        return np.asarray((self.moments[1] - total / count * self.moments[0]) / spread)

    @property
    def bent_squares(self) -> float:
        """The weighted sum of squares by which the rows' heights leave a straight line."""
        pull = self.moments @ self.coefficients
        straight = pull[:2] @ np.linalg.lstsq(self.moments[:2, :2], pull[:2])[0]
        return float(self.coefficients @ pull - straight)

    def heights(self) -> Floats:
        """Return its value at each row."""
        at_knots = self.basis @ self.coefficients
        return np.asarray(at_knots[self.piece] + np.diff(at_knots)[self.piece] * self.share)

    def weigh(self, weight: Floats) -> None:
        """Take new weights for the rows."""
        count, right = len(self.basis), weight * self.share
        whole, once, twice = (
            np.bincount(self.piece, part, count - 1) for part in (weight, right, right * self.share)
        )
        own = np.append(whole - 2 * once + twice, 0) + np.append(0, twice)
        products = np.diag(own) + np.diag(once - twice, 1) + np.diag(once - twice, -1)
        self.moments = self.basis.T @ products @ self.basis

    def imitate(self, other: "Curve") -> None:
        """Take another curve's shape."""
        heights = (other.basis @ other.coefficients)[: len(other.knots)]
        inside = self.knots.clip(other.knots[0], other.knots[-1])
        outward = np.where(self.knots < inside, *other.slopes[[0, -1]]) * (self.knots - inside)
        heights = np.interp(inside, other.knots, heights) + outward
        slopes = np.diff(heights) / np.diff(self.knots)
        line = [heights[0] - slopes[0] * self.knots[0], slopes[0]]
        self.coefficients[: len(self.knots)] = np.append(line, np.maximum(np.diff(slopes), 0))


def backfit(
    curves: list[Curve], columns: int, errors: Floats, weight: Floats, noise: float, passes: int
) -> None:
    """Refit the curves, and keep `errors`, which is what they leave of each row, up to date.

    Args:
        curves: First one for each column, and then any others.
        columns: The number of those first ones.
        errors: The targets less the curves' sum.
        weight: Each row's weight, as the curves know it.
        noise: The variance of an error of weight 1.
        passes: The most passes over all curves.
    """
    piece, share, basis, moments, coefficients = (
        np.array([getattr(one, name) for one in curves])
        for name in ("piece", "share", "basis", "moments", "coefficients")
    )
    stiffness, goal = _prior(curves, columns, noise, len(errors))
    before = weight @ errors**2
    for done in range(passes):
        _pass(piece, share, basis, moments, stiffness, goal, weight, coefficients, errors)
        if done and abs(before - weight @ errors**2) < _SMALL_GAIN * before:
            break
        before = weight @ errors**2
    for curve, own in zip(curves, coefficients, strict=True):
        curve.coefficients = own


def _prior(curves: list[Curve], columns: int, noise: float, rows: int) -> tuple[Floats, Floats]:
    """Return each curve's penalty `c @ stiffness @ c / 2 - goal @ c` on its coefficients.

    The columns' total bends are taken to be draws from a normal distribution, whose mean and
    variance are those of the present fit (empirical Bayes).
    """
    size, is_column = len(curves[0].basis), np.arange(len(curves)) < columns
    coefficients, blur = np.array([one.coefficients for one in curves]), noise / rows
    stiffness, goal = np.zeros((len(curves), size, size)), np.zeros((len(curves), size))

    parabola = np.zeros((len(curves), size - 2))  # its bends, for a total of 1
    for row, curve in zip(parabola, curves, strict=True):
        widths = curve.knots[2:] - curve.knots[:-2]
        row[: len(widths)] = widths / (widths.sum() or 1.0)
    total, hidden = coefficients[:, 2:].sum(axis=1), _HIDDEN_BEND**2 * blur
    bent = total[is_column & parabola.any(axis=1)]
    usual, variance = (bent.mean(), bent.var() + hidden) if bent.any() else (0.0, _FREE)
    variance = np.where(is_column, variance + usual**2 / 16, _FREE)
    uneven = _UNEVENNESS * (total**2 + hidden)
    # The inverse of the bends' covariance, uneven * diag(parabola) + variance * parabola^2.
    real, whole = parabola > 0, noise / (uneven + variance)
    own = np.where(real, noise / uneven[:, None] / (parabola + ~real), 1.0)
    shared = (noise / uneven - whole)[:, None, None] * (real[:, :, None] & real[:, None, :])
    stiffness[:, 2:, 2:] = own[:, None] * np.eye(size - 2) - shared
    goal[:, 2:] = (whole * usual * is_column)[:, None] * real

    # With few rows, slopes need holding too.
    line = np.array([one.line for one in curves])
    steep = 4 * (np.mean((line * coefficients).sum(axis=1)[:columns] ** 2) + 1 / columns)
    stiffness += noise / steep * line[:, :, None] * line[:, None, :]
    return stiffness + 1e-10 * rows * np.eye(size), goal


@kernel
def _pass(
    piece: NDArray[np.uint8],
    share: NDArray[np.float32],
    basis: Floats,
    moments: Floats,
    stiffness: Floats,
    goal: Floats,
    weight: Floats,
    coefficients: Floats,
    errors: Floats,
) -> None:
    size = goal.shape[1]
    at_knots, pull, old, trial = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    gram, factor, free = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size, np.bool_)
    for k in range(len(goal)):
        for i in range(size):
            at_knots[i], old[i] = 0.0, coefficients[k, i]
        for row in range(errors.size):
            both = weight[row] * errors[row]
            at_knots[piece[k, row]] += both - both * share[k, row]
            at_knots[piece[k, row] + 1] += both * share[k, row]
        for i in range(size):
            pull[i] = goal[k, i]
            for j in range(size):
                pull[i] += basis[k, j, i] * at_knots[j] + moments[k, i, j] * old[j]
                gram[i, j] = moments[k, i, j] + stiffness[k, i, j]
        _least_squares(gram, pull, coefficients[k], free, factor, trial)
        for i in range(size):
            at_knots[i] = 0.0
            for j in range(size):
                at_knots[i] += basis[k, i, j] * (coefficients[k, j] - old[j])
        for row in range(errors.size):
            left = at_knots[piece[k, row]]
            errors[row] -= left + share[k, row] * (at_knots[piece[k, row] + 1] - left)


@inlined
def _least_squares(
    gram: Floats, pull: Floats, x: Floats, free: Mask, factor: Floats, trial: Floats
) -> None:
    """Minimize `x @ gram @ x / 2 - pull @ x` for `x[2:] >= 0`, from `x` (Lawson and Hanson)."""
    size = x.size
    for i in range(size):
        free[i] = i < 2 or x[i] > 0
    for _ in range(3 * size):
        _solve_free(gram, pull, free, factor, trial)
        step, blocked = 1.0, -1
        for i in range(2, size):
            if trial[i] < 0 and x[i] < step * (x[i] - trial[i]):
                step, blocked = x[i] / (x[i] - trial[i]), i
        for i in range(size):
            x[i] += step * (trial[i] - x[i])
        if blocked >= 0:
            x[blocked], free[blocked] = 0.0, False
            continue
        best, most = -1, 1e-12
        for i in range(2, size):
            slope = pull[i]
            for j in range(size):
                slope -= gram[i, j] * x[j]
            if not free[i] and slope > 0 and slope * slope > most * gram[i, i]:
                best, most = i, slope * slope / gram[i, i]
        if best < 0:
            return
        free[best] = True


@inlined
def _solve_free(gram: Floats, pull: Floats, free: Mask, factor: Floats, x: Floats) -> None:
    """Solve `gram @ x = pull` in the `free` places, by Cholesky's method. The others are 0."""
    for i in range(x.size):
        x[i] = 0.0
        for j in range(i + 1):
            factor[i, j] = 0.0
            if free[i] and free[j]:
                rest = gram[i, j]
                for k in range(j):
                    rest -= factor[i, k] * factor[j, k]
                factor[i, j] = (
                    rest / factor[j, j] if j < i else max(rest, 1e-14 * gram[i, i]) ** 0.5
                )
        if free[i]:
            rest = pull[i]
            for k in range(i):
                rest -= factor[i, k] * x[k]
            x[i] = rest / factor[i, i]
    for i in range(x.size - 1, -1, -1):
        if free[i]:
            for k in range(i + 1, x.size):
                x[i] -= factor[k, i] * x[k]
            x[i] /= factor[i, i]
