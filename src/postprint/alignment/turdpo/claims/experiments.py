"""A log-linear policy over each problem's solutions, trained through `turdpo_loss`.

Against a uniform reference, a reply's log-ratio is its score less a constant of the problem, which
cancels within a pair.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import optimize
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

from postprint.alignment.preferences import Pair
from ..algorithm import calibration
from ..algorithm.calibration import Array
from ..algorithm.loss import turdpo_loss
from ..options import LossOptions
from . import problems

FLIPS = (0, 20, 40)
LOSSES = {
    "dpo": LossOptions(gamma=0, weighting=False),
    "paper": LossOptions(shaping="paper"),
    "target": LossOptions(),
    "weighting": LossOptions(gamma=0),
}
_COMPONENTS, _PENALTY = 64, 30.0

Row = dict[str, float | str]


def on_gsm8k(seed: int) -> list[Row]:
    """Score every loss on one split of the public pairs."""
    return compare(*problems.gsm8k(), seed)


def compare(pairs: Sequence[Pair], signals: Array, seed: int) -> list[Row]:
    """Return the policy's clean held-out scores, for each loss, share of flips and feature set."""
    training, test, draws = problems.split(pairs, seed)
    features = _features(pairs, signals, training.tolist(), seed)
    arms = [(loss, "all", features) for loss in LOSSES]
    arms += [(loss, "text", features[..., :-3]) for loss in ("dpo", "target")]
    rows: list[Row] = []
    for flips in FLIPS:
        flipped = (draws < flips / 100)[:, None, None]
        for loss, kind, seen in arms:
            noisy = (np.where(flipped, x[training, ::-1], x[training]) for x in (seen, signals))
            margins = (seen[test, 0] - seen[test, 1]) @ fit_policy(*noisy, terms=LOSSES[loss])
            scores = calibration.accuracy(margins), calibration.calibration_error(margins)
            labels: Row = {"loss": loss, "features": kind, "flips": flips}
            rows.append({**labels, "accuracy": scores[0], "ece": scores[1]})
    return rows


def fit_policy(features: Array, signals: Array, *, terms: LossOptions) -> Array:
    """Return the coefficients that minimize the summed loss and an L2 penalty, with beta 1."""
    weights = calibration.pair_weights(signals, terms)
    reward = calibration.fit_reward(signals, weights, terms)
    offsets = calibration.pair_offsets(signals, reward, terms)
    replies, offset, weight = map(torch.tensor, (features, offsets, weights))

    def objective(point: Array) -> tuple[float, Array]:
        coefficients = torch.tensor(point, requires_grad=True)
        chosen, rejected = (replies @ coefficients).unbind(dim=1)
        loss = len(replies) * turdpo_loss(chosen, rejected, offset, weight, beta=1.0)
        loss = loss + _PENALTY / 2 * coefficients.square().sum()
        return loss.item(), torch.autograd.grad(loss, coefficients)[0].numpy()

    start = np.zeros(features.shape[-1])
    return np.asarray(optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x)


def _features(pairs: Sequence[Pair], signals: Array, training: list[int], seed: int) -> Array:
    """Return text components, log length and the signals, all fitted on training replies alone."""
    texts = [text for pair in pairs for text in (pair.chosen, pair.rejected)]
    known = list(dict.fromkeys(x for i in training for x in (pairs[i].chosen, pairs[i].rejected)))
    words = TfidfVectorizer().fit(known)
    count = min(_COMPONENTS, len(words.vocabulary_) - 1, len(known) - 1)
    components = TruncatedSVD(count, random_state=seed).fit(words.transform(known))
    columns = components.transform(words.transform(texts)), np.log([len(text) for text in texts])
    features = np.column_stack([*columns, signals.reshape(-1, 3)]).reshape(len(pairs), 2, -1)
    return np.asarray(features / features[training].std(axis=(0, 1)))  # a mean would cancel
