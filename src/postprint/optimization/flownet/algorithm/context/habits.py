"""How a log's decisions followed its context.

Whatever drove both the decisions and the cost must be among the features. Otherwise the model takes
the cost of a busy day for an effect of the large order that was placed for it.
"""

import numpy as np
from sklearn.linear_model import RidgeCV

from postprint.core.arrays import Floats
from ..observations import Cells
from .features import Encoder

_FOLLOWS = 0.05  # the least share of a decision's variance that counts as a habit
_MOST_PRODUCTS = 12
_MOST_ROWS = 5_000
_SHORTLIST = 20
_ROBUST_SCORE = 3.0  # a product must not owe its place to a row or two


def find_habit(x: Floats, features: Floats) -> Floats:
    """Return how the table's decisions follow the features, as when more is ordered on Saturdays.

    The shift starts from there, since whoever decided probably knew something.
    """
    ridge = RidgeCV(np.logspace(-2, 4, 7), alpha_per_target=True).fit(features, x - x.mean(axis=0))
    follows = -np.atleast_1d(ridge.best_score_) < (1 - _FOLLOWS) * x.var(axis=0)
    return np.asarray(np.atleast_2d(ridge.coef_).T * follows)


def find_features(x: Floats, cells: Cells) -> Encoder:
    """Return the context's features, and the products of them that the decisions clearly followed.

    If more was ordered for hot days, but only at the beach, heat times beach is such a product.
    """
    encoder, rows = Encoder.of(cells), slice(None, None, len(x) // _MOST_ROWS + 1)
    for _ in range(_MOST_PRODUCTS):
        features = encoder.encode(cells)
        if (pair := _best_product(x[rows], features[rows])) is None:
            break
        encoder = encoder.extended(features, *pair)
    return encoder


def _best_product(x: Floats, features: Floats) -> tuple[int, int] | None:
    basis, sizes, _ = np.linalg.svd(np.column_stack([np.ones(len(x)), features]), False)
    basis = basis[:, sizes > 1e-8 * sizes[0]]
    x = x - x.mean(axis=0)
    left = x - basis @ (basis.T @ x)
    left = left[:, left.std(axis=0) > 1e-6 * x.std(axis=0)]
    if (spare := len(x) - basis.shape[1]) < _SHORTLIST or not left.size:
        return None
    left = left / np.linalg.norm(left, axis=0)
    ones, others = np.triu_indices(features.shape[1])
    rough = np.max([np.abs((features.T * column) @ features) for column in left.T], axis=0)
    rough /= np.sqrt((features**2).T @ features**2) + 1e-12
    best = np.argsort(-rough[ones, others], kind="stable")[:_SHORTLIST]
    products = features[:, ones[best]] * features[:, others[best]]
    new = products - basis @ (basis.T @ products)
    length = np.linalg.norm(new, axis=0)
    new /= np.where(length > 1e-6 * np.linalg.norm(products, axis=0), length, np.inf)
    correlation = np.abs(new.T @ left)
    is_robust = correlation > _ROBUST_SCORE * np.sqrt((new**2).T @ left**2)
    scores = (np.sqrt(spare) * correlation * is_robust).max(axis=1)
    # The best of so many products that mean nothing seldom scores this much.
    if scores.max() < np.sqrt(2 * np.log(len(ones) * left.shape[1])) + 0.5:
        return None
    winner = best[scores.argmax()]
    return int(ones[winner]), int(others[winner])
