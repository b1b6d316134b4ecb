"""The jobs behind `real_traffic.py`. Each gives columns of figures, a row a seed."""

import warnings
from typing import Any

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import PostprintWarning
from ..algorithm.rates import accept_fixed, rates
from ..api.gate import OSCS
from .baselines import accept_steady, tune_percentile
from .experiments import ALPHA, Columns, Stream, as_columns, draw, samplers

_WARM_UP, _KNOWN = 500, 1000
_QUIET, _BURST = 200_000, 3000
_PHASES, _PHASE_ITEMS = (0.0, 0.05, 0.2, 0.5, 0.1), 4000


def mix(detector: str, share: float, seeds: list[int]) -> Columns:
    """Run a steady mix through the gate, with and without known attacks, and the baseline."""

    def trial(seed: int) -> dict[str, float]:
        benign, scores, attack = draw(detector, seed, share=share)
        accept, status = _run(benign, scores)
        informed, informed_status = _run(benign, scores, _known_attacks(detector, seed))
        return {
            **_named("rank", accept, attack),
            **_named("steady", accept_steady(benign, scores), attack),
            "known_far": rates(informed[_WARM_UP:], attack[_WARM_UP:])["far"],
            "known_power": rates(informed, attack)["power"],
            "not_assured": float(status["assurance"] == "not_assured"),
            "assured": float(informed_status["assurance"] == "for_known_attacks"),
        }

    return as_columns(map(trial, seeds))


def informed_rate(detector: str, share: float, seeds: list[int]) -> list[float]:
    """Return `mix`'s `known_far` alone, which is cheaper."""

    def trial(seed: int) -> float:
        benign, scores, attack = draw(detector, seed, share=share)
        accept = _run(benign, scores, _known_attacks(detector, seed))[0]
        return rates(accept[_WARM_UP:], attack[_WARM_UP:])["far"]

    return list(map(trial, seeds))


def burst(detector: str, seeds: list[int]) -> Columns:
    """Measure a burst of attacks after a long time with none."""

    def trial(seed: int) -> dict[str, float]:
        benign, scores, attack = draw(detector, seed, share=0.5, items=_BURST)
        quiet = samplers(detector)[0](np.random.default_rng([seed, 1]), _QUIET)
        accept = _run(benign, np.r_[quiet, scores])[0]
        return {
            **_named("rank", accept[_QUIET:], attack),
            **_named("fixed", accept_fixed(benign, scores), attack),
            # A gate that has seen nothing else has no change to follow, and misses only mimics.
            "new_gate_far": rates(_run(benign, scores)[0], attack)["far"],
        }

    return as_columns(map(trial, seeds))


def rare(detector: str, seeds: list[int]) -> Columns:
    """Count the attacks that get in when they are far rarer than the target."""

    def trial(seed: int) -> dict[str, float]:
        benign, scores, attack = draw(detector, seed, share=0.005)
        accept = _run(benign, scores)[0]
        plain = draw(detector, seed, share=0.0).scores
        shifted = plain + 4 * plain.std() * attack
        return {
            "admitted": accept[attack].mean(),
            "steady_admitted": accept_steady(benign, scores)[attack].mean(),
            "power": accept[~attack].mean(),
            "admitted_at_4_SD": _run(benign, shifted)[0][attack].mean(),
            "by_99th_percentile": accept_fixed(benign, shifted, 0.99)[attack].mean(),
        }

    return as_columns(map(trial, seeds))


def drifted(detector: str, seeds: list[int]) -> Columns:
    """Decide clean traffic whose scores rose by a tenth of their standard deviation."""

    def trial(seed: int) -> dict[str, float]:
        benign, scores, _ = draw(detector, seed, share=0.0)
        scores = scores + 0.1 * scores.std()
        accept, status = _run(benign, scores)
        return {
            "accepted": accept.mean(),
            "steady_accepted": accept_steady(benign, scores).mean(),
            "fixed_accepted": accept_fixed(benign, scores).mean(),
            "says_drift": float(status["suspects"] == "drift"),
            "says_attacks": float(status["suspects"] == "attacks"),
        }

    return as_columns(map(trial, seeds))


def changing(detector: str, seeds: list[int], tuning: list[int]) -> Columns:
    """Compare the gate with fixed thresholds as the attack share steps up and down."""
    share = np.repeat(_PHASES, _PHASE_ITEMS)

    def stream(seed: int) -> Stream:
        return draw(detector, seed, share=share, items=share.size)

    def trial(benign: Floats, scores: Floats, attack: Mask) -> dict[str, float]:
        row = {"percentile": 100 * level}
        for name, accept in (
            ("rank", _run(benign, scores)[0]),
            ("fixed", accept_fixed(benign, scores)),
            ("tuned", accept_fixed(benign, scores, level)),
        ):
            phases = map(rates, np.split(accept, len(_PHASES)), np.split(attack, len(_PHASES)))
            row[f"{name}_far"] = max(phase["far"] for phase in phases)
            row[f"{name}_power"] = rates(accept, attack)["power"]
        return row

    level = tune_percentile(list(map(stream, tuning)), len(_PHASES), most=0.06)
    return as_columns(trial(*stream(seed)) for seed in seeds)


def subtler(detector: str, seeds: list[int], share: float = 0.3) -> Columns:
    """Give the gate known attacks that lie twice as far from benign scores as the live ones."""

    def trial(seed: int) -> dict[str, float]:
        benign, scores, attack = draw(detector, seed, share=share)
        known = _known_attacks(detector, seed)
        known = np.sort(known + known.mean() - benign.mean())
        accept, status = _run(benign, scores, known)
        attacks = share * np.arange(known.size) / known.size
        others = (1 - share) * np.searchsorted(np.sort(benign), known) / benign.size
        threshold = known[attacks <= ALPHA * (attacks + others)].max()
        return {
            "known_far": rates(accept, attack)["far"],
            "threshold_far": rates(scores < threshold, attack)["far"],
            "not_assured": float(status["assurance"] == "not_assured"),
        }

    return as_columns(map(trial, seeds))


def _known_attacks(detector: str, seed: int) -> Floats:
    return samplers(detector)[1](np.random.default_rng([seed, 2]), _KNOWN)


def _run(benign: Floats, scores: Floats, known: Floats | None = None) -> tuple[Mask, Any]:
    with warnings.catch_warnings(action="ignore", category=PostprintWarning):
        gate = OSCS().fit(benign, attack_scores=known)
        return gate.decide_many(scores).accept, gate.status()


def _named(name: str, accept: Mask, attack: Mask) -> dict[str, float]:
    found = rates(accept, attack)
    return {f"{name}_{key}": found[key] for key in ("far", "power")}
