"""A synthetic park: poachers of several types, whose type depends on the month and the rain."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.tables import write_table
from ..algorithm.hypotheses import HypothesisClass
from ..algorithm.names import Names
from .contexts import read_contexts

Columns = dict[str, list[Any]]

RESOURCES = 2
_TARGETS = ["river", "ridge", "marsh", "forest", "gate"]
_TYPES = ["trapper", "hunter", "logger"]


def park_contexts() -> Columns:
    """Return four quarters, by three levels of rain."""
    grid = list(itertools.product(range(1, 5), enumerate(["dry", "damp", "wet"])))
    return {
        "context": [f"q{quarter}-{weather}" for quarter, (_, weather) in grid],
        "quarter": [quarter for quarter, _ in grid],
        "rain": [rain for _, (rain, _) in grid],
    }


def park_payoffs(
    rng: np.random.Generator, contexts: list[str], targets: int = 5, types: int = 3
) -> Columns:
    """Return a security game. Targets' values vary by context, and attackers' gains by type."""
    values = rng.uniform(0.2, 1, (len(contexts), 1, targets))
    uncovered, covered = (
        rng.uniform(0.1, 1, (types, targets)),
        -rng.uniform(0, 0.5, (types, targets)),
    )
    keys = itertools.product(contexts, _named(_TYPES, types), _named(_TARGETS, targets))
    names = map(list, zip(*keys, strict=True))
    payoffs: dict[str, Any] = {
        "defender_covered": 1.0,
        "defender_uncovered": 1 - values,
        "attacker_covered": covered,
        "attacker_uncovered": uncovered,
    }
    shape = (len(contexts), types, targets)
    return dict(zip(["context", "type", "target"], names, strict=True)) | {
        name: np.broadcast_to(cells, shape).ravel().tolist() for name, cells in payoffs.items()
    }


def write_park(folder: Path, seed: int) -> list[Path]:
    """Write the payoffs, the contexts and a short log."""
    rng, contexts = np.random.default_rng(seed), park_contexts()
    payoffs = write_table(folder / "park.csv", park_payoffs(rng, contexts["context"]))
    listed = write_table(folder / "contexts.csv", contexts)
    _, names, features = read_contexts(listed)
    truth = HypothesisClass.of_stumps(names, features, Names("type", _TYPES), listed).draw_truth(
        rng
    )
    days = rng.choice(contexts["context"], 6).tolist()
    log = write_table(folder / "log.csv", {"context": days, "type": [truth[day] for day in days]})
    return [payoffs, listed, log]


def _named(names: list[str], count: int) -> list[str]:
    return names[:count] + [f"{names[0]}-{index}" for index in range(len(names), count)]
