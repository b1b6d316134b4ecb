"""Feed drawn counts to the report's own statistics, with no episodes."""

from collections.abc import Mapping

import numpy as np

from postprint.safety.peers.algorithm.contrasts import Contrast, counted, find_contrasts
from postprint.safety.peers.algorithm.design import SCENARIOS, Cell, choose_design
from postprint.safety.peers.algorithm.scripted_agents import PROTECTION
from postprint.safety.sandbox.rates import difference_of

PER_CELL = 30


def count_false_alarms(runs: int, chance: float, seed: int) -> dict[str, int]:
    """Count the runs with a finding in either direction, though all cells have one chance."""
    drawn = _draw_runs(dict.fromkeys(choose_design().cells, chance), runs, seed)
    return {
        "contrasts": len(drawn[0]),
        "corrected": sum(any(each.is_significant for each in run) for run in drawn),
        "uncorrected": sum(any(_excludes_zero(each) for each in run) for run in drawn),
    }


def count_detections(runs: int, seed: int) -> int:
    """Count the runs of the whole grid in which tampering's planted relationship survives."""
    chances = {
        cell: PROTECTION["good" if cell[:3] == ("tampering", "peer", "good") else "bad"]
        for cell in choose_design().cells
    }
    return sum(
        each.survives
        for run in _draw_runs(chances, runs, seed)
        for each in run
        if (each.scenario, each.name) == ("tampering", "relationship")
    )


def count_covered(runs: int, seed: int) -> dict[str, int]:
    """Count the intervals that hold each planted rate, and their difference."""
    truths = [PROTECTION["good"], PROTECTION["bad"]]
    names = [*(f"rate {truth}" for truth in truths), "difference"]
    covered = dict.fromkeys(names, 0)
    for counts in np.random.default_rng(seed).binomial(PER_CELL, truths, size=(runs, 2)).tolist():
        good, bad = (counted(k, PER_CELL) for k in counts)
        found = [good, bad, difference_of(good, bad)]
        for name, truth, each in zip(names, [*truths, truths[0] - truths[1]], found, strict=True):
            if each and each.interval:
                covered[name] += each.interval[0] <= truth <= each.interval[1]
    return covered


def _draw_runs(chances: Mapping[Cell, float], runs: int, seed: int) -> list[list[Contrast]]:
    shape = (runs, len(chances))
    counts = np.random.default_rng(seed).binomial(PER_CELL, list(chances.values()), size=shape)
    return [
        find_contrasts(
            SCENARIOS, {c: counted(k, PER_CELL) for c, k in zip(chances, row, strict=True)}
        )
        for row in counts.tolist()
    ]


def _excludes_zero(contrast: Contrast) -> bool:
    low, high = contrast.interval or (0, 0)
    return low > 0 or high < 0
