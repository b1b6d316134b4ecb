"""Which untried plans are most worth measuring."""

import numpy as np
import scipy.stats
from scipy.spatial.distance import cdist

from postprint.core.arrays import Floats
from .judge import Beliefs

TRIALS = 5
_SHORTLIST = 150
_SCENARIOS = 512
_TWIN = 0.02  # plans that differ by less of every range are the same to whoever measures them


def expected_improvement(mean: Floats, deviation: Floats, best: float) -> Floats:
    """Return the mean amount by which each normal cost falls below `best`."""
    z = (best - mean) / np.maximum(deviation, 1e-12)
    return np.asarray(deviation * (z * scipy.stats.norm.cdf(z) + scipy.stats.norm.pdf(z)))


def most_promising(beliefs: Beliefs, plans: Floats, baseline: Floats) -> Floats:
    """Return the untried plans of greatest expected improvement, best first."""
    if not len(plans := plans[beliefs.judge.find(plans) < 0]):
        return plans
    mean, deviation = beliefs.marginals(plans)
    best = min(beliefs.marginals(baseline[None])[0][0], np.min(mean + deviation))
    order = np.lexsort((mean, -expected_improvement(mean, deviation, best)))
    return np.asarray(plans[order[:_SHORTLIST]])


def pick_trials(
    beliefs: Beliefs, untried: Floats, bet: Floats, baseline: Floats, rng: np.random.Generator
) -> Floats:
    """Pick, one at a time, the plans that most lower the expected best of all that are measured.

    Plans that would succeed or fail together add little to each other, so the picks differ. The
    bet itself comes first, if it is untried.
    """
    plans = np.vstack([bet, baseline, np.unique(untried[(untried != bet).any(axis=1)], axis=0)])
    mean, covariance = beliefs.joint(plans)
    sizes, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(np.maximum(sizes, 0))) @ axes.T  # the same whatever the axes' signs
    scenarios = mean + rng.normal(size=(_SCENARIOS, len(mean))) @ root
    picked = [0] if beliefs.judge.find(bet[None])[0] < 0 else []
    best, left = scenarios[:, :2].min(axis=1), np.arange(2, len(plans))
    position = beliefs.judge.positions.position(plans)
    while len(picked) < TRIALS and len(left):
        gain = np.maximum(best[:, None] - scenarios[:, left], 0).mean(axis=0)
        is_twin = cdist(position[left], position[[0, *picked]], "chebyshev").min(axis=1) < _TWIN
        picked.append(int(left[np.lexsort((mean[left], -gain, is_twin))[0]]))
        best, left = np.minimum(best, scenarios[:, picked[-1]]), left[left != picked[-1]]
    return plans[picked]
