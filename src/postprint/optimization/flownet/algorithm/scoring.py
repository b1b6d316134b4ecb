"""How well a fitted model predicts rows that it had not seen."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from postprint.core.arrays import Floats, Mask
from .checking.judge import Evidence
from .survey.first_look import Survey
from .survey.outliers import find_slips

_REFERENCE_ROWS = 20_000


@dataclass(frozen=True)
class Scores:
    """Errors on the held-out rows, slips aside; with `log_target`, of the logarithm.

    Attributes:
        rmse: The root mean squared error.
        nmse: The mean squared error over the variance: 0 is perfect, 1 no better than a constant.
        r2: `1 - nmse`.
    """

    rmse: float
    nmse: float
    r2: float


def score(cost: Floats, predicted: Floats, weight: Floats) -> Scores | None:
    """Score the rows that have a prediction and a weight, if there are any."""
    rows = ~np.isnan(predicted) & (weight > 0)
    if not rows.any():
        return None
    error = float(np.average((predicted - cost)[rows] ** 2, weights=weight[rows]))
    varied = rows if np.ptp(cost[rows]) else np.ones_like(rows)
    nmse = error / float(np.cov(cost[varied], aweights=weight[varied] + 1e-300, ddof=0))
    return Scores(error**0.5, nmse, 1 - nmse)


def boosted_trees(x: Floats, cost: Floats, weight: Floats, folds: list[Mask], seed: int) -> Floats:
    """Return each held-out row's cost by boosted trees, which assume no shape; NaN elsewhere."""
    predicted = np.full(len(x), np.nan)
    for held_out in filter(np.any, folds):
        rows = np.flatnonzero(~held_out & (weight > 0))
        rows = rows[:: len(rows) // _REFERENCE_ROWS + 1]
        trees = HistGradientBoostingRegressor(
            max_iter=100 if len(folds) == 1 else 40,
            learning_rate=0.1 if len(folds) == 1 else 0.25,
            early_stopping=False,
            min_samples_leaf=min(20, 2 + len(rows) // 20),
            random_state=seed,
        )
        trees.fit(x[rows], cost[rows], sample_weight=weight[rows] if np.ptp(weight[rows]) else None)
        predicted[held_out] = trees.predict(x[held_out])
    return predicted


def gather_evidence(
    x: Floats,
    cost: Floats,
    weight: Floats,
    predicted: Floats,
    held_out: Mask,
    survey: Survey,
    *,
    heed_all: bool,
) -> Evidence:
    """Return what the judge needs to know of each row.

    A row that the network was trained on has its error enlarged by as much as held-out rows show
    such errors to flatter it.
    """
    slips = np.zeros(len(x), dtype=bool) if heed_all else find_slips(x, cost, predicted)
    squares = survey.focus * (survey.scale.score(predicted) - survey.scale.score(cost)) ** 2
    honest, flattered = squares[held_out & ~slips], squares[~held_out & ~slips]
    flattery = 2.0
    if len(honest) and flattered.any():
        flattery = max(1.0, float(np.sqrt(honest.mean() / flattered.mean())))
    if survey.noisy:  # to enlarge the noise would make each prediction oppose its own row's luck
        flattery = 1.0
    unseen = np.where(held_out | slips, predicted, cost + flattery * (predicted - cost))
    return Evidence(unseen, weight, slips, survey.noisy)
