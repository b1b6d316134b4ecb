"""What `postprint turdpo annotate` says of a file: how its signals and its labels agree."""

import warnings
from typing import Any

import numpy as np

from postprint.alignment.preferences import Pair, Preferences
from postprint.alignment.turdpo.algorithm.calibration import Array, pair_weights
from postprint.alignment.turdpo.algorithm.extractors import Extractor
from postprint.alignment.turdpo.algorithm.graphs import ReasoningGraph
from postprint.alignment.turdpo.api.annotation import given_weights
from postprint.alignment.turdpo.api.calibrator import Calibrator, check_agreement
from postprint.alignment.turdpo.options import LossOptions
from postprint.core.errors import PostprintWarning

_LEVELS = {"min": 0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1}


def audit(preferences: Preferences, signals: Array, fallbacks: int) -> dict[str, Any]:
    """Hold the labels against the uncalibrated reward, which has seen none of them.

    A suspect's rejected reply has the higher reward. The most contradicted is first, and its `pair`
    is its row in the output, from 1.
    """
    pairs, margins = preferences.pairs, Calibrator().margins(signals)
    weights = pair_weights(signals, LossOptions()) * given_weights(pairs)
    suspects = [i for i in np.argsort(margins, kind="stable").tolist() if margins[i] < 0]
    return {
        "pairs": len(pairs),
        "dropped": preferences.dropped,
        "fallbacks": fallbacks,
        "signal_agreement": check_agreement(signals),
        "weight_quantiles": {name: float(np.quantile(weights, q)) for name, q in _LEVELS.items()},
        "suspect_pairs": [
            {"pair": i + 1, "place": pairs[i].place, "margin": margins[i]} for i in suspects
        ],
    }


def graphs_of(pair: Pair, extractor: Extractor) -> dict[str, ReasoningGraph]:
    """Return the first graph of each of a pair's replies."""
    replies = [(pair.prompt, pair.chosen), (pair.prompt, pair.rejected)]
    with warnings.catch_warnings(action="ignore", category=PostprintWarning):  # given already
        chosen, rejected = extractor.extract(replies)
    return {"chosen": chosen[0], "rejected": rejected[0]}
