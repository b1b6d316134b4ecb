"""Choose among models, or blend them, by their errors on the validation rows.

The best model on a few validation windows is often not the best on the next ones. So a model's
weight in a series is

    prior * loss ** -(1.5 * sqrt(horizons)),

where `horizons` counts the whole horizons in the validation rows. Little evidence gives an even
blend, and much gives the winner.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from .predictors import JointRidge, Neural, Predictor, Repeat, Ridge
from .windows import Windows

# Others have 1. These were set on tables of many kinds, and matter only where evidence is thin.
_PRIORS = {
    "naive": 0.4,
    "seasonal_naive": 0.4,
    "joint_ridge": 0.4,
    "ets": 1.5,
    "seasonal_ridge": 2,
    "pretrained": 3,
}
TRACKED_ROWS = 4
_FAR_WORSE = 2.5
_LEAST_WEIGHT = 0.05


@dataclass(frozen=True)
class Blend:
    """A weighted mean of models, for each series.

    A member loses weight while it is biased over the last few rows, as most are when a series
    has moved to a new level.

    Attributes:
        members: The models, by name.
        weights: `(members, series)`.
        needs: The rows of a series that each member needs. With fewer, the others share its weight.
        usual_error: Each series' validation MAE over as many steps as are tracked.
    """

    members: dict[str, Predictor]
    weights: Floats
    needs: Integers
    usual_error: Floats

    @property
    def context(self) -> int:
        """The most rows that a member reads."""
        return max(member.context for member in self.members.values()) + TRACKED_ROWS

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`."""
        weights = self.weights_at(windows, origins)
        members = zip(weights, self.members.values(), strict=True)
        return np.asarray(sum(own * member.predict(windows, origins) for own, member in members))

    def weights_at(self, windows: Windows, origins: Integers) -> Floats:
        """Return the weights that apply at each origin, `(members, origins, series, 1)`."""
        able = self.weights * (origins[:, None, None] - windows.starts >= self.needs)
        weights = np.where(able.any(axis=1, keepdims=True), able, self.weights)
        weights /= (1 + (self._biases(windows, origins) / 3) ** 2) ** 2
        weights /= weights.sum(axis=1, keepdims=True)
        return np.asarray(np.moveaxis(weights, 1, 0)[..., None])

    def _biases(self, windows: Windows, origins: Integers) -> Floats:
        """Return each member's mean error on the rows before each origin, in usual errors."""
        rows, members = min(TRACKED_ROWS, windows.horizon), self.members.values()
        whole = [x.context for x in members if isinstance(x, Repeat | Ridge | JointRidge | Neural)]
        is_tracked = origins - rows >= max(whole, default=1)
        biases = np.zeros((len(origins), *self.weights.shape))
        if len(members) > 1 and len(earlier := origins[is_tracked] - rows):
            targets = windows.targets(earlier)[..., :rows]
            for index, member in enumerate(members):
                errors = member.predict(windows, earlier)[..., :rows] - targets
                biases[is_tracked, index] = np.nansum(errors, axis=-1) / rows
        return np.asarray(biases / (self.usual_error + 1e-9))


def choose_weights(
    names: Sequence[str], errors: Floats, is_squared: Mask, allowed: Mask, horizons: float
) -> Floats:
    """Return weights `(models, series)`.

    Args:
        names: The models.
        errors: `(models, origins, series, horizon)`, with NaN where a value is missing.
        is_squared: The series whose loss is the root mean square, and not the mean absolute error.
        allowed: The models that may serve each series, `(models, series)`.
        horizons: The whole horizons that the origins span.
    """
    counts, powers = np.count_nonzero(~np.isnan(errors[0]), axis=2), np.where(is_squared, 2, 1)
    sums = np.array([np.nansum(np.abs(x) ** powers[:, None], axis=2) for x in errors])
    means = sums.sum(axis=1) / counts.sum(axis=0).clip(1) + 1e-18
    # Absolute errors are averaged over origins as logarithms, so that one bad week decides nothing.
    logs = 1.1 * np.log(sums / counts.clip(1) + 0.1 * means.min(axis=0)) * (counts > 0)
    typical = logs.sum(axis=1) / np.count_nonzero(counts, axis=0).clip(1)
    losses = np.where(is_squared, np.log(means) / 2, typical)
    behind = losses - np.where(allowed, losses, np.inf).min(axis=0)
    # A series' own evidence is pooled with the table's, which alone serves one that has none.
    overall = behind[:, counts.any(axis=0)].clip(-1, 1).mean(axis=1, keepdims=True)
    own = max(horizons / (horizons + 10), 0.5)
    is_usable = allowed & (behind < np.log(_FAR_WORSE))
    pooled = np.where(is_usable, own * behind + (1 - own) * overall, np.inf)
    priors = np.array([[_PRIORS.get(name, 1.0)] for name in names])
    weights = priors * np.exp(-1.5 * horizons**0.5 * (pooled - pooled.min(axis=0)))
    weights *= weights >= _LEAST_WEIGHT * weights.sum(axis=0)
    return np.asarray(weights / weights.sum(axis=0))
