"""What each estimator keeps of the calibration and of the traffic. Neither grows with time."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from ..options import GateOptions
from . import decision_rule

# Exact, since in floating point (1 - 0.7) * 2000 rounds up to 601.
_TAILS = [Fraction(percent, 100) for percent in (90, 80, 70, 60, 50, 42, 35, 29, 24, 20)]
_TAIL_FACTOR, _FEWEST_IN_TAIL = Fraction(3, 4), 5
_LOW_SHARE = 0.49
CEILING = Fraction(99, 100)
# The largest share of benign scores, tied at their maximum, that the ceiling may reject.
MOST_SATURATED = 0.05
_MOST_ATTACKS_KEPT = 2000
# Attacks that thin out the low scores less than this cannot be counted at all.
_LEAST_VISIBLE = 0.1
_GRID_POINTS = 1024


class Safeguards(NamedTuple):
    """What the rank rule adds for traffic that is not a steady mix.

    Attributes:
        alarm: The standard errors by which recent traffic must move to restart the estimates.
        max_room: The most risk that quiet times may save up for later.
        max_drift: The apparent attack share at which none of it is put down to drift any more.
            Attacks that score just above benign items look like drift, and must not hide in it.
            At 0 or less, the rule looks for no drift, up or down.
        calm_odds: The likelihood ratio at which attacks are taken to have ended. Without it, each
            short burst would leave the gate strict for hundreds of items.
    """

    alarm: float = 4.5
    max_room: float = 10.0
    max_drift: float = 0.2
    calm_odds: float = 1e5


@dataclass(frozen=True, eq=False)
class KnownAttacks:
    """Scores of known attacks, which outlast a recalibration.

    Attributes:
        count: How many there were.
        scores: All of them in order, or evenly spaced ones if there were many.
    """

    count: int
    scores: Floats

    def __post_init__(self) -> None:
        if not (0 < self.scores.size <= self.count and (self.scores[1:] >= self.scores[:-1]).all()):
            raise ValueError("its known attacks do not fit together")

    @classmethod
    def summarize(cls, ordered: Floats) -> Self:
        """Start from sorted attack scores."""
        kept = min(ordered.size, _MOST_ATTACKS_KEPT)
        return cls(ordered.size, ordered[np.arange(kept) * ordered.size // kept])

    def shares_up_to(self, edges: Floats) -> Floats:
        """Return the share of attacks in each bin or a lower one."""
        return np.append(np.searchsorted(self.scores, edges, side="right") / self.scores.size, 1.0)


@dataclass(eq=False)
class RankEstimator:
    """Shares of bins that are cut at calibration ranks, so that the scale of scores is irrelevant.

    Attributes:
        n_calibration: How many benign scores there were.
        edges: The highest score of each bin. One more bin lies above them all.
        ceiling: The benign 99th percentile. Rejecting all above it keeps rare attacks out.
        benign: Each bin's share of the calibration.
        traffic: Its share of the stream, with recent items weighing more.
        variance: The sum of those weights squared, shape `(1,)`.
        recent: The lower half's share of the stream over each horizon, then the top tenth's.
        regime: The items since the traffic last changed, the risk that there is room for, and the
            evidence that the attacks have ended.
    """

    CHANGING: ClassVar = ("traffic", "variance", "recent", "regime")

    n_calibration: int
    edges: Floats
    ceiling: float
    benign: Floats
    traffic: Floats
    variance: Floats
    recent: Floats
    regime: Floats

    def __post_init__(self) -> None:
        if not (
            self.benign.shape == self.traffic.shape == (self.edges.size + 1,)
            and self.variance.shape == (1,)
            and self.recent.shape == (2 * len(decision_rule.HORIZONS),)
            and self.regime.shape == (3,)
            and min(self.variance[0], self.recent.min(), self.regime.min()) >= 0
            and (self.edges[1:] > self.edges[:-1]).all()
            and self.benign.min() > 0
            and self.traffic.min() >= 0
            and math.isclose(self.benign.sum(), 1)
        ):
            raise ValueError("its bins do not fit together")
        # The lower half of the benign scores, where attacks are taken to be rare.
        up_to = np.cumsum(self.benign)
        enough = int(np.searchsorted(up_to, _LOW_SHARE - 1e-12)) + 1
        # A large tie at the median would take in most of the upper half, and the attacks there.
        if enough > 1 and up_to[enough - 1] > 0.75 and up_to[enough - 2] >= 0.25:
            enough -= 1
        self._low_bins = min(enough, self.edges.size)
        # The share of calibration scores in each bin or a higher one. The last bin holds none.
        n = self.n_calibration
        from_here = (np.cumsum(self.benign[::-1])[::-1] * (n + 1) - 1).round() / n
        self._top_bin = int(np.argmax(from_here <= decision_rule.TOP_SHARE))
        # Ties can leave next to nothing above them. Attacks then pile up in the tied bin itself.
        is_thin = from_here[self._top_bin] < decision_rule.TOP_SHARE / 2
        if is_thin and self._top_bin > self._low_bins:
            self._top_bin -= 1
        self.safeguards = Safeguards()

    @classmethod
    def calibrate(cls, ordered: Floats) -> Self:
        """Start from sorted benign scores."""
        n, tails = ordered.size, list(_TAILS)
        while tails[-1] * _TAIL_FACTOR * n >= _FEWEST_IN_TAIL:
            tails.append(tails[-1] * _TAIL_FACTOR)
        edges = np.unique(ordered[[*(math.ceil((1 - tail) * n) - 1 for tail in tails), n - 1]])
        counts = np.diff(np.searchsorted(ordered, edges, side="right"), prepend=0, append=n + 1)
        changing = map(np.zeros, (counts.size, 1, 2 * len(decision_rule.HORIZONS), 3))
        ceiling = float(ordered[math.ceil(CEILING * n) - 1])
        if ceiling == ordered[-1] and np.mean(ordered == ceiling) <= MOST_SATURATED:
            ceiling = float(np.nextafter(ceiling, -math.inf))  # nothing can score above saturation
        return cls(n, edges, ceiling, counts / (n + 1), *changing)

    def bind(
        self, settings: GateOptions, attacks: KnownAttacks | None
    ) -> tuple[Any, tuple[Any, ...]]:
        """Return the kernel, and the arguments that follow its `alpha`."""
        forgetting = 1 / settings.window if settings.window else 0.0
        state = (self.edges, self.benign, self.traffic, self.variance, self.recent, self.regime)
        known = self.tabulate_known(attacks, settings.alpha) if attacks else (np.empty((2, 0)), 1.0)
        bins = (self._low_bins, self._top_bin, self.n_calibration)
        rules = (settings.margin, settings.max_risk, forgetting, settings.min_attack_share)
        guards = (self.ceiling, *self.safeguards)
        return decision_rule.decide_by_rank, (*state, *known, *bins, *rules, *guards)

    def tabulate_known(self, attacks: KnownAttacks, alpha: float) -> tuple[Floats, float]:
        """Return two figures for each bin, and how far attacks thin out the low scores.

        With G and Q the shares of attacks and of benign items up to a threshold, an attack share a
        gives the rate a G / (a G + (1 - a) Q). The first row is the highest a at which a threshold
        that admits the bin meets `alpha`, with G overstated by about a standard error. The second
        is how much likelier the bin is for an attack than for a benign item.
        """
        found, benign = attacks.shares_up_to(self.edges), np.cumsum(self.benign)
        error = np.sqrt(found * (1 - found) / attacks.count)
        cautious = np.minimum(found + error + 1 / attacks.count, 1)
        tolerated = alpha * benign / (alpha * benign + (1 - alpha) * cautious)
        tolerated = np.maximum.accumulate(tolerated[::-1])[::-1]
        visible = float(1 - found[self._low_bins - 1] / benign[self._low_bins - 1])
        likelihood = np.diff(found, prepend=0) / self.benign
        return np.array([tolerated, likelihood]), visible if visible >= _LEAST_VISIBLE else 0.0

    def age(self, steps: int) -> int:
        """Return the items that the estimates rest on: those since the traffic last changed."""
        return min(int(self.regime[decision_rule.AGE]), steps)

    def low_shares(self, steps: int) -> tuple[float, float, float]:
        """Return the lowest scores' share of the calibration and of the stream, and `variance`."""
        low = slice(self._low_bins)
        return self.benign[low].sum(), self.traffic[low].sum(), self.variance[0]

    def top_shares(self) -> tuple[float, float]:
        """Return the top tenth's share of the calibration and of the stream."""
        return self.benign[self._top_bin :].sum(), self.traffic[self._top_bin :].sum()

    def has_fallen(self, errors: float) -> bool:
        """Return whether benign scores have fallen, by this many standard errors."""
        low_benign, low, variance = self.low_shares(0)
        shares = (low_benign, low, *self.top_shares())
        return bool(decision_rule.has_fallen(*shares, self.n_calibration, variance, errors))

    def top_share_of(self, attacks: KnownAttacks) -> float:
        """Return the share of known attacks that score in the top tenth."""
        return float(1 - attacks.shares_up_to(self.edges)[self._top_bin - 1])


@dataclass(eq=False)
class DensityEstimator:
    """The paper's kernel density estimates, on a grid.

    Attributes:
        n_calibration: How many benign scores there were.
        start: The grid's lowest score.
        spacing: The distance between its points.
        bandwidth: The kernel's standard deviation, in grid steps.
        benign: The calibration's mass at each point.
        traffic: The stream's, with recent items weighing more.
        calm_edge: The highest score whose p-value is above 0.95.
        calm_count: How many items scored at most that, shape `(1,)`.
    """

    CHANGING: ClassVar = ("traffic", "calm_count")

    n_calibration: int
    start: float
    spacing: float
    bandwidth: float
    benign: Floats
    traffic: Floats
    calm_edge: float
    calm_count: Floats

    def __post_init__(self) -> None:
        if not (
            self.benign.shape == self.traffic.shape == (_GRID_POINTS,)
            and self.calm_count.shape == (1,)
            and min(self.spacing, self.bandwidth) > 0
            and min(self.benign.min(), self.traffic.min(), self.calm_count[0]) >= 0
        ):
            raise ValueError("its grid does not fit together")

    @classmethod
    def calibrate(cls, ordered: Floats) -> Self:
        """Start from sorted benign scores."""
        n, lowest = ordered.size, float(ordered[0])
        extent = float(ordered[-1]) - lowest
        start, spacing = lowest - 2 * extent, 5 * extent / (_GRID_POINTS - 1)
        if not (math.isfinite(start) and 0 < spacing < math.inf):
            raise InputError(
                f"benign scores: a range of {extent:g} cannot be laid on a grid. Rescale them, "
                'or use the estimator "rank".'
            )
        positions = (ordered - start) / spacing
        # A few far outliers could make the kernel so narrow that it fell between grid points.
        bandwidth = max(1.06 * float(positions.std()) * n**-0.2, 0.1)
        benign = decision_rule.smooth(positions, bandwidth, _GRID_POINTS)
        # (1 + k) / (n + 1) > 0.95 once k calibration scores are at least as high as the item's.
        calm_edge = float(ordered[n - 19 * (n + 1) // 20])
        traffic = np.zeros(_GRID_POINTS)
        return cls(n, start, spacing, bandwidth, benign, traffic, calm_edge, np.zeros(1))

    def bind(
        self, settings: GateOptions, attacks: KnownAttacks | None
    ) -> tuple[Any, tuple[Any, ...]]:
        """Return the kernel, and the arguments that follow its `alpha`."""
        grid = (self.start, self.spacing, self.bandwidth, self.benign, self.traffic)
        return decision_rule.decide_by_density, (*grid, self.calm_edge, self.calm_count)

    def age(self, steps: int) -> int:
        """Return the items that the estimates rest on, which is all of them."""
        return steps

    def low_shares(self, steps: int) -> tuple[float, float, float]:
        """Return the lowest scores' share of the calibration and of the stream, and 1 / `steps`."""
        return decision_rule.CALM_SHARE, self.calm_count[0] / steps, 1 / steps


Estimator = RankEstimator | DensityEstimator
ESTIMATORS: dict[str, type[Estimator]] = {"rank": RankEstimator, "paper": DensityEstimator}
