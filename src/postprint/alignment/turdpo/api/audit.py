"""What `postprint turdpo annotate` says of a file: how its signals and its labels agree."""

import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from postprint.alignment.preferences import Pair, Preferences
from postprint.alignment.turdpo.algorithm.calibration import (
    Array,
    Calibrator,
    Terms,
    check_agreement,
)
from postprint.alignment.turdpo.algorithm.extractors import Extractor
from postprint.alignment.turdpo.algorithm.graphs import ReasoningGraph
from postprint.alignment.turdpo.api.annotation import given_weights
from postprint.core.errors import PostprintWarning

_LEVELS = {"min": 0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1}


@dataclass(frozen=True)
class Suspect:
    """A pair whose rejected reply has the higher reward: its row in the output, from 1."""

    pair: int
    place: str
    margin: float


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The `--json` of `annotate`. The suspects are in order, the most contradicted first."""

    pairs: int
    dropped: dict[str, int]
    fallbacks: int
    signal_agreement: float
    weight_quantiles: dict[str, float]
    suspect_pairs: list[Suspect]


def audit(preferences: Preferences, signals: Array, fallbacks: int) -> Audit:
    """Hold the labels against the uncalibrated reward, which has seen none of them."""
    pairs, margins = preferences.pairs, Calibrator().margins(signals)
    weights = Terms().weights(signals) * given_weights(pairs)
    order = np.argsort(margins, kind="stable").tolist()
    return Audit(
        pairs=len(pairs),
        dropped=preferences.dropped,
        fallbacks=fallbacks,
        signal_agreement=check_agreement(signals),
        weight_quantiles={name: float(np.quantile(weights, q)) for name, q in _LEVELS.items()},
        suspect_pairs=[Suspect(i + 1, pairs[i].place, margins[i]) for i in order if margins[i] < 0],
    )


def graphs_of(pair: Pair, extractor: Extractor) -> dict[str, ReasoningGraph]:
    """Return the first graph of each of a pair's replies."""
    replies = [(pair.prompt, pair.chosen), (pair.prompt, pair.rejected)]
    with warnings.catch_warnings(action="ignore", category=PostprintWarning):  # given already
        chosen, rejected = extractor.extract(replies)
    return {"chosen": chosen[0], "rejected": rejected[0]}


def describe(
    found: Audit, pairs: Sequence[Pair], shown: Sequence[int], extractor: Extractor
) -> str:
    """Return the summary, with the graphs of the pairs whose numbers are in `shown`."""
    weights = found.weight_quantiles
    lines = [
        f"{found.pairs:,} pairs. The signals side with the label in {found.signal_agreement:.1%} "
        f"(a tie counts as half), and against it in {len(found.suspect_pairs):,}.",
        f"Weights run from {weights['min']:.2f} to {weights['max']:.2f}, with a median of "
        f"{weights['median']:.2f}.",
    ]
    margins = {suspect.pair: suspect.margin for suspect in found.suspect_pairs}
    for number in shown:
        pair = pairs[number - 1]
        doubt = f", suspect by {-margins[number]:.2f}" if number in margins else ""
        lines += ["", f"Pair {number} ({pair.place}){doubt}:"]
        lines += [f"  prompt: {textwrap.shorten(pair.prompt, 300)}"]
        for side, graph in graphs_of(pair, extractor).items():
            lines += [f"  {side}:", textwrap.indent(str(graph), "    ")]
    # The replies are the user's text, which must not steer the terminal.
    return "".join(c if c.isprintable() or c == "\n" else " " for c in "\n".join(lines))
