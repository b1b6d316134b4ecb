"""Simulated streams, and the jobs on them. Each job gives columns of figures, a row a seed."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import PostprintWarning
from ..algorithm.rates import accept_fixed, accept_oracle, rates
from ..api.gate import OSCS
from ..files.score_files import shipped_scores

ALPHA = 0.05
Columns = dict[str, list[float]]


Sampler = Callable[[np.random.Generator, int], Floats]

# Benign scores. An attack's score has the same shape, shifted up to reach a given AUROC.
_SHAPES: dict[str, Sampler] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.gamma(2, size=n),
    "heavy-tailed": lambda rng, n: rng.standard_t(3, size=n),
    "bimodal": lambda rng, n: rng.normal(size=n) + 4 * (rng.random(n) < 0.3),
    "logistic": lambda rng, n: rng.logistic(size=n),
    "Laplace": lambda rng, n: rng.laplace(size=n),
    "Gumbel": lambda rng, n: rng.gumbel(size=n),
    "log-normal": lambda rng, n: rng.lognormal(sigma=0.5, size=n),
    "beta": lambda rng, n: 10 * rng.beta(2, 5, size=n),
}
# No constant of the gate was chosen on these. Keep it so: tune on the others.
HELD_OUT = ("logistic", "Laplace", "Gumbel", "log-normal", "beta")
HELD_OUT_DESCRIBED = "log-normal has sigma 0.5, and beta is beta(2, 5)"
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
    if detector == "middling":  # attacks that pass for drift: above most benign scores, never far
        return _SHAPES["normal"], lambda rng, n: rng.normal(1, 0.5, n)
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


def accepted(benign: Floats, scores: Floats, known: Floats | None = None, **options: Any) -> Mask:
    """Return what a new gate accepts. Its warnings of drift and small samples are expected."""
    with warnings.catch_warnings(action="ignore", category=PostprintWarning):
        return OSCS(**options).fit(benign, attack_scores=known).decide_many(scores).accept


def as_columns(rows: Iterable[Mapping[str, float]]) -> Columns:
    """Turn a row for each seed into a list for each figure."""
    rows = list(rows)
    return {key: [row[key] for row in rows] for key in rows[0]}


def compare(stream: Stream, *, paper: bool = False) -> dict[str, float]:
    """Return the rate and power of the gate and its baselines on one stream."""
    benign, scores, attack = stream
    gates = {
        "rank": accepted(benign, scores),
        "fixed": accept_fixed(benign, scores),
        "oracle": accept_oracle(scores, attack, ALPHA),
    }
    if paper:
        gates["paper"] = accepted(benign, scores, estimator="paper")
    measured = {name: rates(accept, attack) for name, accept in gates.items()}
    return {f"{name}_{key}": measured[name][key] for name in gates for key in ("far", "power")}


def steady(detector: str, share: float, n: int, paper: bool, seeds: list[int]) -> Columns:
    """Compare the gates on streams with a constant share of attacks."""
    return as_columns(compare(draw(detector, s, share=share, n=n), paper=paper) for s in seeds)


def rescaled(seeds: list[int]) -> Columns:
    """Decide G(2) as it is, and after exp(2s)."""

    def trial(benign: Floats, scores: Floats, attack: Mask) -> dict[str, float]:
        row = {}
        for name in ("rank", "paper"):
            before = accepted(benign, scores, estimator=name)
            after = accepted(np.exp(2 * benign), np.exp(2 * scores), estimator=name)
            row[f"{name}_changed"] = float((before != after).sum())
            row[f"{name}_far"] = rates(after, attack)["far"]
        return row

    return as_columns(trial(*draw("G(2)", seed)) for seed in seeds)


def strained(
    seeds: list[int],
    detector: str = "G(2.5)",
    share: float = 0.2,
    items: int = 20_000,
    drift: float = 0.0,
    rounded: bool = False,
    **options: Any,
) -> Columns:
    """Measure a gate with these options, on scores whose benign part drifted, or rounded ones."""

    def trial(benign: Floats, scores: Floats, attack: Mask) -> dict[str, float]:
        scores = scores + drift * ~attack
        if rounded:
            benign, scores = benign.round(), scores.round()
        return rates(accepted(benign, scores, **options), attack)

    return as_columns(trial(*draw(detector, seed, share=share, items=items)) for seed in seeds)
