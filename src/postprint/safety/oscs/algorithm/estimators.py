"""What each estimator keeps of the calibration and of the traffic. Neither grows with time."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from ..options import GateOptions
from . import decision_rule

# Exact, since in floating point (1 - 0.7) * 2000 rounds up to 601.
_TAILS = [Fraction(percent, 100) for percent in (90, 80, 70, 60, 50, 42, 35, 29, 24, 20)]
_TAIL_FACTOR, _FEWEST_IN_TAIL = Fraction(3, 4), 5
_LOW_SHARE = 0.49
_GRID_POINTS = 1024


@dataclass(eq=False)
class RankEstimator:
    """Shares of bins that are cut at calibration ranks, so that the scale of scores is irrelevant.

    Attributes:
        n_calibration: How many benign scores there were.
        edges: The highest score of each bin. One more bin lies above them all.
        benign: Each bin's share of the calibration.
        traffic: Its share of the stream, with recent items weighing more.
        variance: The sum of those weights squared, shape `(1,)`.
    """

    n_calibration: int
    edges: Floats
    benign: Floats
    traffic: Floats
    variance: Floats

    def __post_init__(self) -> None:
        if not (
            self.benign.shape == self.traffic.shape == (self.edges.size + 1,)
            and self.variance.shape == (1,)
            and self.variance[0] >= 0
            and (self.edges[1:] > self.edges[:-1]).all()
            and self.benign.min() > 0
            and self.traffic.min() >= 0
            and math.isclose(self.benign.sum(), 1)
        ):
            raise ValueError("its bins do not fit together")
        # The lower half of the benign scores, where attacks are taken to be rare.
        enough = int(np.searchsorted(np.cumsum(self.benign), _LOW_SHARE - 1e-12)) + 1
        self._low_bins = min(enough, self.edges.size)

    @classmethod
    def calibrate(cls, ordered: Floats) -> Self:
        """Start from sorted benign scores."""
        n, tails = ordered.size, list(_TAILS)
        while tails[-1] * _TAIL_FACTOR * n >= _FEWEST_IN_TAIL:
            tails.append(tails[-1] * _TAIL_FACTOR)
        edges = np.unique(ordered[[*(math.ceil((1 - tail) * n) - 1 for tail in tails), n - 1]])
        counts = np.diff(np.searchsorted(ordered, edges, side="right"), prepend=0, append=n + 1)
        return cls(n, edges, counts / (n + 1), np.zeros(counts.size), np.zeros(1))

    def bind(self, settings: GateOptions) -> tuple[Any, tuple[Any, ...]]:
        """Return the kernel, and the arguments that follow its `alpha`."""
        forgetting = 1 / settings.window if settings.window else 0.0
        state = (self.edges, self.benign, self.traffic, self.variance, self._low_bins)
        rules = (settings.margin, settings.max_risk, forgetting, settings.min_attack_share)
        return decision_rule.decide_by_rank, (*state, self.n_calibration, *rules)

    def low_shares(self, steps: int) -> tuple[float, float, float]:
        """Return the lowest scores' share of the calibration and of the stream, and `variance`."""
        low = slice(self._low_bins)
        return self.benign[low].sum(), self.traffic[low].sum(), self.variance[0]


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

    def bind(self, settings: GateOptions) -> tuple[Any, tuple[Any, ...]]:
        """Return the kernel, and the arguments that follow its `alpha`."""
        grid = (self.start, self.spacing, self.bandwidth, self.benign, self.traffic)
        return decision_rule.decide_by_density, (*grid, self.calm_edge, self.calm_count)

    def low_shares(self, steps: int) -> tuple[float, float, float]:
        """Return the lowest scores' share of the calibration and of the stream, and 1 / `steps`."""
        return decision_rule.CALM_SHARE, self.calm_count[0] / steps, 1 / steps


Estimator = RankEstimator | DensityEstimator
ESTIMATORS: dict[str, type[Estimator]] = {"rank": RankEstimator, "paper": DensityEstimator}
