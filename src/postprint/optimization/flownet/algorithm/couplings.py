"""The `coupled` structure: a convex curve for each column, and for each sum that matters.

With 20 rows a column, a dense network has more parameters than rows. But most wide costs are a
part for each decision, plus a few parts that depend on a difference or a total. Those show in the
products of columns that the errors follow, and are added in rounds (projection pursuit). Each
curve is one node with arcs to the root, so the result is an ordinary flow network.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.linalg

from postprint.core.arrays import Floats
from .curves import Curve, backfit
from .network import Network
from .standardized import Samples
from .threads import stop_if_asked

_MOST_CELLS = 10_000_000
_ROUNDS, _PASSES = 30, 12
_FOR_A_SUM = 6.0  # a further charge for over two columns, whose weights are fitted too
_BEYOND_EDGE = 1.5  # a dense sum must be this clear while small ones are still being found
_ROWS_A_COUPLING = 8
_SEED = 5.0  # the least squared t statistic of a pair from which a sum is grown
_TO_ENTER, _TO_STAY = 0.75, 0.9  # shares of the squared t statistic that chance would reach
_ALIKE = 0.75  # the share of its pairs' evidence that one sum must explain
_SAME_UNITS = 8.0  # columns whose spreads differ by less are added up as they stand
_EXACT = 1e-5  # a share of the variance that is not worth a further round
_MOST_WEIGHT = 100.0
_NEGLIGIBLE = 1e-9  # costs must be positive


def fit_coupled(samples: Samples, *, couple: bool = True) -> Network:
    """Return the network for these rows. Unless it may `couple` columns, it is separable."""
    pursuit = _Pursuit(samples.thinned(_MOST_CELLS // samples.z.shape[1]))
    pursuit.settle(3)
    pursuit.reweigh()
    pursuit.settle(2)
    if couple:
        rounds = pursuit.grow(_ROUNDS)
        # Sums found early, under much error, can be blends of true ones. Now those stand out.
        while rounds > 2 and (again := pursuit.without_blends()):
            rounds = again.grow(rounds)
            if again.criterion > pursuit.criterion:
                break
            pursuit = again
    pursuit.reweigh()
    pursuit.settle(4)
    return _as_network(pursuit.curves, samples).rounded()


class _Pursuit:
    """The curves so far, and the errors that they leave."""

    def __init__(self, samples: Samples) -> None:
        self._samples, self._weight = samples, samples.weight / samples.weight.mean()
        self._z, (rows, self.columns) = np.asfortranarray(samples.z), samples.z.shape
        self._pieces = int(np.clip(0.8 * rows / self.columns, 6, 30))
        self._errors = samples.y.copy()
        self._weight = self._weight * self._huber()
        self.curves = [self._curve(direction) for direction in np.eye(self.columns)]
        self._factor_plane()

    @property
    def noise(self) -> float:
        """The variance to expect of an error, allowing for what the curves have absorbed."""
        used = sum(1 + min(int(np.count_nonzero(one.bends)), 3) for one in self.curves)
        spare = max(1 - used / len(self._errors), 0.25)
        return float(np.mean(self._weight * self._errors**2) / spare + 1e-12)

    @property
    def criterion(self) -> float:
        """The error, with a charge for each coupling. Less is better."""
        charges = sum(_by_chance(one.direction) for one in self.curves[self.columns :])
        return float(len(self._errors) * np.log(self._weight @ self._errors**2 + 1e-12) + charges)

    def grow(self, rounds: int) -> int:
        """Add couplings for as long as the error falls, and return the rounds left."""
        idle = 0
        while rounds and idle < 2 and self.noise > _EXACT:
            stop_if_asked()
            before, rounds = self.noise, rounds - 1
            if not self.extend() and len(self.curves) == self.columns:
                break
            self.settle(1)
            self.turn()
            self.prune()
            self.settle(1)
            idle = idle + 1 if self.noise > 0.97 * before else 0
        return rounds

    def without_blends(self) -> "_Pursuit | None":
        """Return a copy with only the strong, plain sums, unless it has no others."""
        others = self.curves[self.columns :]
        strengths = [one.bent_squares for one in others]
        least = 0.1 * float(np.dot(strengths, strengths)) / (sum(strengths) + 1e-300)
        plain = [
            _is_plain(one.direction) and strength > least
            for one, strength in zip(others, strengths, strict=True)
        ]
        if all(plain):
            return None
        again = copy.copy(self)
        again.curves = [replace(one, coefficients=one.coefficients.copy()) for one in self.curves]
        again._errors = self._errors.copy()
        again._keep(plain)
        again.settle(2)
        return again

    def settle(self, times: int) -> None:
        """Refit all curves, each time under a prior that suits the error left."""
        for _ in range(times):
            # One column at a time would take very long over columns that follow each other.
            pull = self._weight * self._errors
            step = scipy.linalg.cho_solve(self._plane, np.append(pull @ self._z, pull.sum()))
            self._errors -= self._z @ step[:-1] + step[-1]
            for curve, change in zip(self.curves, step[:-1], strict=False):
                curve.coefficients[1] += change
            self.curves[0].coefficients[0] += step[-1]
            backfit(self.curves, self.columns, self._errors, self._weight, self.noise, _PASSES)

    def reweigh(self) -> None:
        """Trust cheap rows more, as far as their errors are smaller. Rows near the plan are."""
        fitted = self._samples.y - self._errors
        height = (fitted - fitted.min()) ** 2
        design = np.column_stack([np.ones(len(height)), height / (height.mean() + 1e-300)])
        squares = np.minimum(self._errors**2, np.quantile(self._errors**2, 0.99)) + 1e-300
        variance = np.ones(len(height))
        for _ in range(4):
            sizes = np.linalg.lstsq(design / variance[:, None], squares / squares.mean() / variance)
            variance = np.maximum(design @ np.maximum(sizes[0], 0), 1 / _MOST_WEIGHT)
        weight = self._samples.weight * self._huber() / variance
        self._weight = weight / weight.mean()
        for curve in self.curves:
            curve.weigh(self._weight)
        self._factor_plane()

    def extend(self) -> bool:
        """Add a curve for each sum that the errors follow, and return whether there was one."""
        pull = self._weight * self._errors
        z = np.subtract(self._z, self._weight @ self._z / len(pull), dtype=np.float32)
        weighted = z * pull[:, None].astype(np.float32)
        # Each product's t statistic, by its own spread: rows differ much in their weight.
        products = (weighted.T @ z).astype(np.float64)
        z *= weighted
        evidence = products / np.sqrt(z.T @ z + 1e-30)
        np.fill_diagonal(evidence, 0)
        room = min(len(pull) // _ROWS_A_COUPLING, 4 * self.columns) + self.columns
        known = {np.sign(one.direction).tobytes() for one in self.curves[self.columns :]}
        count = len(self.curves)
        for direction in _directions(evidence, self._samples.spread):
            if len(self.curves) < room and np.sign(direction).tobytes() not in known:
                self.curves.append(self._curve(direction))
        return len(self.curves) > count

    def turn(self) -> None:
        """Move each sum of over two columns by a Gauss-Newton step. Columns may join or leave."""
        noise = self.noise
        sums = [one for one in self.curves if np.count_nonzero(one.direction) > 2]
        rates = np.array([one.slopes[one.piece] for one in sums]).reshape(-1, len(self._errors))
        usuals = rates @ self._weight / len(self._errors)  # that much is the columns' own affair
        rates -= usuals[:, None]
        pulls = (rates * (self._weight * self._errors)) @ self._z
        for curve, slopes, usual, pull in zip(sums, rates, usuals, pulls, strict=True):
            used = curve.direction != 0
            firmness = self._weight @ slopes**2 + 1e-300
            goal = curve.direction + pull / firmness
            odds = 2 * np.log(self.columns / used.sum())
            kept = goal**2 * firmness / noise > np.where(used, odds, 1.5 * odds + 2)
            change = goal * kept - curve.direction
            if kept.sum() < 2 or change @ change * firmness <= noise * kept.sum() / 2:
                continue
            change *= min(1.0, np.linalg.norm(curve.direction) / np.linalg.norm(change) / 1.5)
            moved = self._z[:, change != 0] @ change[change != 0]
            effect = self._weight * slopes * moved
            size = effect @ self._errors / (effect @ (slopes * moved) + 1e-300)
            if size < 0.5:  # columns that follow each other make the step overshoot
                change, moved = change * max(size, 0), moved * max(size, 0)
            turned = self._curve(curve.direction + change, rescale=False)
            turned.imitate(curve)
            self._errors += curve.heights() - turned.heights() + usual * moved
            for column in np.flatnonzero(change):
                self.curves[column].coefficients[1] -= usual * change[column]
            self.curves[self.curves.index(curve)] = turned

    def prune(self) -> None:
        """Drop the couplings that chance explains."""
        noise, wanted = self.noise, []
        for curve in self.curves[self.columns :]:
            shares = curve.direction**2 / (curve.direction @ curve.direction)
            evidence = curve.bent_squares * (1 - shares @ shares) / noise
            wanted.append(bool(evidence > _TO_STAY * _by_chance(curve.direction)))
        self._keep(wanted)

    def _keep(self, wanted: list[bool]) -> None:
        others, self.curves = self.curves[self.columns :], self.curves[: self.columns]
        for curve, is_wanted in zip(others, wanted, strict=True):
            if is_wanted:
                self.curves.append(curve)
            else:
                self._errors += curve.heights()

    def _curve(self, direction: Floats, *, rescale: bool = True) -> Curve:
        used = np.flatnonzero(direction)
        direction = direction / np.linalg.norm(direction) if rescale else direction
        at = self._z[:, used] @ direction[used]
        return Curve.along(direction, at, self._weight, self._pieces)

    def _huber(self) -> Floats:
        return np.minimum(self._samples.threshold / np.maximum(np.abs(self._errors), 1e-150), 1)

    def _factor_plane(self) -> None:
        plane = np.column_stack([self._z, np.ones(len(self._z))]) * np.sqrt(self._weight)[:, None]
        # The ridge keeps the step short along what the rows hardly vary in.
        self._plane = scipy.linalg.cho_factor(plane.T @ plane + np.eye(plane.shape[1]))


def _directions(evidence: Floats, spread: Floats) -> Iterator[Floats]:
    """Yield the sums for which the t statistics of products speak: small, total and dense ones."""
    columns, left = len(evidence), evidence.copy()
    if columns < 2:
        return

    def in_units(signs: Floats) -> Floats:
        own = spread[signs != 0]
        return signs * spread if own.max() < _SAME_UNITS * own.min() else signs

    total = left.sum() / 2 / np.sqrt(columns * (columns - 1) / 2)
    if total > 3:
        yield in_units(np.ones(columns))
        left -= (1 - np.eye(columns)) * left.sum() / (columns * (columns - 1))
    first, second = np.triu_indices(columns, 1)
    pairs = np.argsort(-np.abs(left[first, second]))[: 2 * columns]
    grown = [
        _grown(left, first[pair], second[pair], signed=signed)
        for pair in pairs[left[first[pairs], second[pairs]] ** 2 > _SEED]
        for signed in ((True, False) if left[first[pair], second[pair]] > 0 else (True,))
    ]
    found = sorted((one for one in grown if one[0] > 0), key=lambda one: -one[0])
    for _, signs in found:
        used = np.flatnonzero(signs)
        explained = (signs[used] @ left[np.ix_(used, used)] @ signs[used]) ** 2
        if explained / (2 * len(used) * (len(used) - 1)) > _TO_ENTER * _by_chance(signs):
            yield in_units(signs)
            left[np.ix_(used, used)] = 0
    # Chance spreads the eigenvalues over a half circle of this radius.
    edge = 2 * np.sqrt(columns) * max(left.std(), 0.9)
    sizes, vectors = scipy.linalg.eigh(left, subset_by_index=[max(columns - 4, 0), columns - 1])
    for vector in vectors.T[sizes > edge * (_BEYOND_EDGE if found else 1.0)]:
        yield vector * np.sign(vector[np.abs(vector).argmax()])


def _grown(evidence: Floats, first: int, second: int, *, signed: bool) -> tuple[float, Floats]:
    """Grow a pair into the sum that most exceeds chance, and return by how much it does."""
    signs, columns = np.zeros(len(evidence)), len(evidence)
    signs[first], signs[second] = 1, np.sign(evidence[first, second])
    links = evidence[first] + signs[second] * evidence[second]
    total, squares = abs(evidence[first, second]), evidence[first, second] ** 2
    best, lead, last, is_mixed = signs, -np.inf, 2, bool(signs[second] < 0)
    for size in range(2, columns + 1):
        pairs = size * (size - 1) / 2
        explained = total**2 / pairs
        if explained < _ALIKE * (squares - 1.5 * (pairs - 1)) or size > last + 4:
            break
        if (excess := explained - _TO_ENTER * _chance_of(columns, size, is_mixed)) > lead:
            best, lead, last = signs.copy(), excess, size
        column = ((np.abs(links) if signed else links) * (signs == 0)).argmax()
        if signs[column] or not links[column]:
            break
        total, squares = total + abs(links[column]), squares + evidence[column] ** 2 @ signs**2
        signs[column] = np.sign(links[column])
        links, is_mixed = links + signs[column] * evidence[column], is_mixed or links[column] < 0
    return lead, best


def _by_chance(direction: Floats) -> float:
    """Return about the largest squared t statistic that noise gives any sum like this one."""
    is_mixed = bool(direction.min() < 0 < direction.max())
    return _chance_of(len(direction), int(np.count_nonzero(direction)), is_mixed)


def _chance_of(columns: int, size: int, is_mixed: bool) -> float:
    choices = math.lgamma(columns + 1) - math.lgamma(size + 1) - math.lgamma(columns - size + 1)
    signs = (size - 1) * math.log(2) if is_mixed else 0.0
    return float(2 * (choices + signs) + _FOR_A_SUM * (size > 2))


def _is_plain(direction: Floats) -> bool:
    sizes = direction[direction != 0]
    return bool(len(sizes) == 2 or np.abs(sizes.mean()) > 2 * sizes.std())


def _as_network(curves: list[Curve], samples: Samples) -> Network:
    """Write each straight piece of a curve as an arc to the root, and the rest as linear terms."""
    columns = samples.z.shape[1]
    resolution, ends = 1024 * max(1.0, samples.spread.max()), np.abs(samples.z).max(axis=0)
    rows, offset, arcs, slack = [np.zeros(columns)], [0.0], [], []
    slope, intercept = np.zeros(columns), 0.0
    for node, curve in enumerate(curves, start=1):
        knots, bends, (level, rise) = curve.knots[1:-1], curve.bends, curve.coefficients[:2]
        if node > columns:
            # Random rows keep a sum near its middle, but a plan may not. It goes on bending there.
            low, high, reach = *curve.knots[[0, -1]], np.abs(curve.direction) @ ends
            steps = (high - low) / 8 * (2.0 ** np.arange(5) - 1)
            more = bends.sum() / 8 * np.array([0.5, 1.5, 3, 6, 12])
            below, above = low - steps > -reach, high + steps < reach
            knots = np.concatenate([(low - steps)[below][::-1], knots, (high + steps)[above]])
            bends = np.concatenate([more[below][::-1], bends, more[above]])
            level, rise = level + more[below] @ (low - steps)[below], rise - more[below].sum()
        knots, bends = knots[bends > _NEGLIGIBLE], bends[bends > _NEGLIGIBLE]
        if not len(knots):
            knots, bends = curve.knots[:1], np.zeros(1)
        # A scale at which rounding leaves the largest term, and any equal to it, as it is.
        largest = np.abs(curve.direction * resolution / samples.spread).max()
        unit = max(np.rint(largest), 1.0) / largest
        # The flow starts at the middle bend, so no large terms have to cancel.
        slopes = np.append(0.0, np.cumsum(bends))
        middle = int(np.searchsorted(slopes[1:], slopes[-1] / 2))
        tilt = slopes[middle : middle + 2].mean()
        prices, widths = np.abs(slopes - tilt) / unit + _NEGLIGIBLE, np.diff(knots) * unit
        for gap, width in enumerate(widths):
            arcs.append((*((node, 0) if gap >= middle else (0, node)), prices[gap + 1], width))
        slack += [(node, 0, prices[-1], np.inf), (0, node, prices[0], np.inf)]
        rows.append(unit * curve.direction)
        offset.append(-unit * knots[middle])
        slope += (rise + tilt) * curve.direction
        intercept += level + bends @ np.maximum(knots[middle] - knots, 0) - tilt * knots[middle]
    tail, head, cost, capacity = np.array(arcs + slack).T.copy()
    return Network(
        tail=tail.astype(np.int64),
        head=head.astype(np.int64),
        cost=cost,
        capacity=capacity,
        matrix=np.array(rows),
        offset=np.array(offset),
        slope=slope,
        intercept=float(intercept),
        origin=samples.origin,
        spread=samples.spread,
        center=samples.center,
        scale=samples.scale,
        resolution=float(resolution),
    )
