"""The jobs behind the claims on rate and power. Each gives a column of figures, a row a seed."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import PostprintWarning
from postprint.safety.oscs.algorithm.rates import accept_fixed, accept_oracle, rates
from postprint.safety.oscs.api.gate import OSCS
from postprint.safety.oscs.claims.streams import Stream, draw

ALPHA = 0.05
Columns = dict[str, list[float]]


def accepted(benign: Floats, scores: Floats, **options: Any) -> Mask:
    """Return what a new gate accepts. Its warnings of drift and small samples are expected."""
    with warnings.catch_warnings(action="ignore", category=PostprintWarning):
        return OSCS(**options).fit(benign).decide_many(scores).accept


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
    row = {f"{name}_{key}": measured[name][key] for name in gates for key in ("far", "power")}
    return row | {
        "mimics": float(np.sum(scores[attack] <= np.median(benign)) / max(attack.sum(), 1))
    }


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


def burst(window: int | None, seeds: list[int]) -> Columns:
    """Measure the last 3,000 items, in which attacks jump from 2% to 50%."""
    share = np.repeat([0.02, 0.5], [17_000, 3000])
    streams = (draw("G(2.5)", seed, share=share) for seed in seeds)
    return as_columns(
        rates(accepted(benign, scores, window=window)[-3000:], attack[-3000:])
        for benign, scores, attack in streams
    )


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
