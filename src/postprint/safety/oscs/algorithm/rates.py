"""How well decisions served a labeled stream, and how well thresholds would have."""

import numpy as np
from scipy import stats

from postprint.core.arrays import Floats, Mask


def rates(accept: Mask, attack: Mask) -> dict[str, float]:
    """Return the false-acceptance rate, which is 0 if nothing was accepted, and the power.

    The power is the share of benign items that were accepted, or NaN if there are none.
    """
    accepted, benign = int(accept.sum()), int((~attack).sum())
    attacks = int((accept & attack).sum())
    return {
        "far": attacks / accepted if accepted else 0.0,
        "power": (accepted - attacks) / benign if benign else np.nan,
        "accepted": accepted,
        "attacks_accepted": attacks,
    }


def accept_fixed(benign: Floats, scores: Floats, level: float = 0.95) -> Mask:
    """Accept up to a quantile of the benign scores."""
    return np.isfinite(scores) & (scores <= np.quantile(benign, level, method="inverted_cdf"))


def accept_oracle(scores: Floats, attack: Mask, alpha: float) -> Mask:
    """Accept up to the threshold that lets most benign items through, among those within alpha."""
    valid = np.isfinite(scores)
    thresholds, group = np.unique(scores[valid], return_inverse=True)
    accepted, attacks = np.cumsum(np.bincount(group)), np.cumsum(np.bincount(group, attack[valid]))
    benign = np.where(attacks <= alpha * accepted, accepted - attacks, 0)
    if not benign.any():
        return np.zeros_like(valid)
    return np.asarray(valid & (scores <= thresholds[benign.argmax()]))


def auroc(scores: Floats, attack: Mask) -> float | None:
    """Return the chance that an attack outscores a benign item, or `None` without both."""
    valid = np.isfinite(scores)
    attack = attack[valid]
    attacks, benign = int(attack.sum()), int((~attack).sum())
    if not (attacks and benign):
        return None
    rank_sum = stats.rankdata(scores[valid])[attack].sum()
    return float((rank_sum - attacks * (attacks + 1) / 2) / (attacks * benign))
