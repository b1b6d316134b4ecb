"""What the gate is compared with: simpler gates, and for speed an online FDR test and a loop."""

import math
import warnings

import numpy as np
from scipy import integrate, stats

from postprint.claims import Stopwatch
from postprint.core.arrays import Floats, Mask
from postprint.core.errors import PostprintWarning
from ..algorithm.estimators import RankEstimator, Safeguards
from ..algorithm.state import State
from ..api.gate import OSCS
from ..options import GateOptions
from .experiments import ALPHA, Stream, draw

TIMED_ITEMS, LOOP_ITEMS, QUIET_START = 50_000, 500, 1000


def p_values(benign: Floats, scores: Floats) -> list[float]:
    """Return (1 + the benign scores at least as high) / (n + 1) for each score."""
    at_least = benign.size - np.searchsorted(np.sort(benign), scores)
    return list(map(float, (1 + at_least) / (benign.size + 1)))


def accept_steady(benign: Floats, scores: Floats) -> Mask:
    """Decide by the rank rule with none of its safeguards, which suits only a steady mix."""
    estimator, gate = RankEstimator.calibrate(np.sort(benign)), OSCS()
    estimator.ceiling = math.inf
    estimator.safeguards = Safeguards(math.inf, math.inf, -math.inf, math.inf)
    gate._adopt(State(GateOptions(), estimator))
    with warnings.catch_warnings(action="ignore", category=PostprintWarning):
        return gate.decide_many(scores).accept


def tune_percentile(streams: list[Stream], phases: int, most: float) -> float:
    """Return the highest benign quantile whose mean rate is at most `most` in every phase."""
    levels = np.arange(1, 200) / 200
    far = np.zeros((phases, levels.size))
    for benign, scores, attack in streams:
        thresholds = np.quantile(benign, levels, method="inverted_cdf")
        for phase, items in enumerate(np.split(np.arange(scores.size), phases)):
            accepted = np.searchsorted(np.sort(scores[items]), thresholds, side="right")
            attacks = np.searchsorted(np.sort(scores[items][attack[items]]), thresholds, "right")
            far[phase] += attacks / np.maximum(accepted, 1) / len(streams)
    return float(levels[far.max(axis=0) <= most].max(initial=levels[0]))


def paper_loop(benign: Floats, scores: Floats) -> list[float]:
    """Decide scores by the paper's method in NumPy and SciPy, and return their risks."""
    n, extent = benign.size, np.ptp(benign)
    bandwidth = 1.06 * benign.std() * n**-0.2
    benign_density = stats.gaussian_kde(benign, bandwidth / benign.std(ddof=1))
    grid = np.linspace(benign.min() - 2 * extent, benign.max() + 2 * extent, 1024)
    density, risks = np.zeros_like(grid), []
    calm = items = spent = 0.0
    for t, score in enumerate(np.clip(scores, grid[0], grid[-1]), start=1):
        density = (1 - t**-0.95) * density + t**-0.95 * stats.norm.pdf(grid, score, bandwidth)
        density /= integrate.trapezoid(density, grid)
        calm += bool((1 + np.count_nonzero(benign >= score)) / (n + 1) > 0.95)
        ratio = calm / (0.05 * t) * benign_density(score)[0] / np.interp(score, grid, density)
        risks.append(1 - min(ratio, 1.0))
        if spent + risks[-1] <= ALPHA * (items + 1):
            items, spent = items + 1, spent + risks[-1]
    return risks


def time_gate(seed: int) -> dict[str, float]:
    """Return the CPU microseconds an item of each way to decide, and of the plain loop."""
    benign, scores = _timed_stream(seed)
    found = {
        "decide_many": _time_batch(OSCS().fit(benign), scores),
        "decide_many, paper": _time_batch(OSCS(estimator="paper").fit(benign), scores),
    }
    gate, values = OSCS().fit(benign), scores.tolist()
    with Stopwatch() as watch:
        for value in values:
            gate.decide(value)
    found["decide"] = 1e6 * watch.seconds / scores.size
    with Stopwatch() as watch:
        paper_loop(benign, scores[-LOOP_ITEMS:])
    return found | {"plain loop": 1e6 * watch.seconds / LOOP_ITEMS}


def time_saffron(seed: int) -> dict[str, float]:
    """Return the CPU microseconds an item of SAFFRON, given p-values, and of the gate."""
    from online_fdr.p_values import Saffron

    benign, scores = _timed_stream(seed)
    test, values = Saffron(ALPHA, wealth=ALPHA / 2, lambda_=0.5), p_values(benign, scores)
    with Stopwatch() as watch:
        for value in values:
            test.test_one(value)
    own = _time_batch(OSCS().fit(benign), scores)
    return {"decide_many": own, "SAFFRON": 1e6 * watch.seconds / scores.size}


def _timed_stream(seed: int) -> tuple[Floats, Floats]:
    # SAFFRON slows with each discovery. A benign start spends its wealth, so it makes none.
    share = np.where(np.arange(TIMED_ITEMS) < QUIET_START, 0.0, 0.2)
    return draw("G(2.5)", seed, share=share, items=TIMED_ITEMS)[:2]


def _time_batch(gate: OSCS, scores: Floats) -> float:
    gate.decide_many([])  # loads the kernel
    with Stopwatch() as watch:
        gate.decide_many(scores)
    return 1e6 * watch.seconds / scores.size
