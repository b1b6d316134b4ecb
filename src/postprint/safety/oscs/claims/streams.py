"""The detectors that claims simulate, and streams drawn from them."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.safety.oscs.files.examples import shipped_scores

Sampler = Callable[[np.random.Generator, int], Floats]

# Benign scores. An attack's score has the same shape, shifted up to reach a given AUROC.
_SHAPES: dict[str, Sampler] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.gamma(2, size=n),
    "heavy-tailed": lambda rng, n: rng.standard_t(3, size=n),
    "bimodal": lambda rng, n: rng.normal(size=n) + 4 * (rng.random(n) < 0.3),
}
SHAPES_DESCRIBED = (
    "skewed is gamma(2), heavy-tailed is t(3), bimodal is N(0,1) with 30% moved up by 4; "
    "attacks are shifted to the AUROC in the name"
)


class Stream(NamedTuple):
    """Fresh calibration scores, a stream of scores, and which of those are attacks."""

    benign: Floats
    scores: Floats
    attack: Mask


@functools.cache
def samplers(detector: str) -> tuple[Sampler, Sampler]:
    """Return how to draw benign and attack scores for `G(2)`, `skewed 0.9` or `char4 token`."""
    if detector.startswith("G("):
        shape, shift = _SHAPES["normal"], float(detector[2:-1])
    else:
        name, detail = detector.split()
        if name not in _SHAPES:
            scores = shipped_scores()
            return resampler(scores[name, "benign"]), resampler(scores[name, detail])
        # The AUROC is the chance that one draw exceeds another by less than the shift. This
        # integral defines the detector, so it does not move with the seed.
        shape, rng = _SHAPES[name], np.random.default_rng(0)
        gaps = shape(rng, 10**6) - shape(rng, 10**6)
        shift = math.ceil(100 * np.quantile(gaps, float(detail))) / 100
    return shape, lambda rng, n: shape(rng, n) + shift


def resampler(scores: Floats) -> Sampler:
    """Return a way to draw from real scores, with replacement."""
    return lambda rng, n: rng.choice(scores, n)


def draw(
    detector: str | tuple[Sampler, Sampler],
    seed: int,
    *,
    share: float | Floats = 0.2,
    items: int = 20_000,
    n: int = 2000,
) -> Stream:
    """Draw `n` calibration scores, and a stream whose items are attacks with chance `share`."""
    benign, malicious = samplers(detector) if isinstance(detector, str) else detector
    rng = np.random.default_rng(seed)
    attack = rng.random(items) < share
    scores = np.where(attack, malicious(rng, items), benign(rng, items))
    return Stream(benign(rng, n), scores, attack)
