"""A gate's JSON file. Every version that was ever released must keep loading."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.artifacts import open_record
from postprint.core.files import PathLike, write_output
from postprint.core.serialization import hash_of, plain, to_json
from ..algorithm.decision_rule import HORIZONS
from ..algorithm.estimators import CEILING, ESTIMATORS, KnownAttacks, RankEstimator
from ..algorithm.state import BUDGET, COUNTS, State
from ..options import GateOptions
from . import journal

KIND = "oscs.gate"
FORMAT_VERSION = 3

_MAX_BYTES = 2**20


def save_state(path: PathLike, state: State) -> None:
    """Write a state atomically. The caller holds the file's lock."""
    content = {
        "kind": KIND,
        "format_version": FORMAT_VERSION,
        "settings": state.settings,
        "counts": dict(zip(COUNTS, state.counts, strict=True)),
        "budget": dict(zip(BUDGET, state.budget, strict=True)),
        "estimator": state.estimator,
        "attacks": state.attacks,
    }
    write_output(path, to_json({**content, "checksum": _checksum(plain(content))}) + "\n")


def replace_state(path: Path, state: State) -> None:
    """Save a gate that is not running, and drop any journal that a killed one left."""
    save_state(path, state)
    journal.discard(path)


def load_state(path: PathLike) -> State:
    """Return the saved state, with all that its journal adds, or raise an `InputError`."""
    with open_record(path, kind=KIND, newest_version=FORMAT_VERSION, limit=_MAX_BYTES) as content:
        if content.pop("checksum") != _checksum(content):
            raise ValueError("its checksum does not match")
        if content["format_version"] == 2 and content["settings"]["estimator"] == "rank":
            content["estimator"]["regime"] += [0]  # it did not yet watch for the end of attacks
        state = _build_version_1(content) if content["format_version"] == 1 else _build(content)
    journal.catch_up(Path(path), state)
    return state


def _build_version_1(content: dict[str, Any]) -> State:
    """Version 1 knew no attacks and watched for no change, so its traffic counts as steady."""
    content["attacks"], content["budget"]["known_risk"] = None, 0.0
    if content["settings"]["estimator"] == "rank":
        content["estimator"] |= {"ceiling": 0, "recent": [0] * 2 * len(HORIZONS), "regime": [0] * 3}
    state = _build(content)
    estimator = state.estimator
    if isinstance(estimator, RankEstimator):
        low, top = estimator.low_shares(state.steps)[1], estimator.top_shares()[1]
        room = state.settings.alpha * content["budget"]["items"] - content["budget"]["risk"]
        # The benign scores are gone, so take the first edge from their 99th percentile up.
        n = estimator.n_calibration
        below = (np.cumsum(estimator.benign[:-1]) * (n + 1)).round()
        estimator.ceiling = float(estimator.edges[np.searchsorted(below, math.ceil(CEILING * n))])
        estimator.recent[:] = np.repeat([low, top], len(HORIZONS))
        estimator.regime[:2] = state.steps, np.clip(room, 0, estimator.safeguards.max_room)
    return state


def _build(content: dict[str, Any]) -> State:
    settings = GateOptions(**content["settings"])
    counts = np.array([content["counts"][name] for name in COUNTS], dtype=np.int64)
    budget = _vector([content["budget"][name] for name in BUDGET])
    seen, accepted, invalid, steps = counts
    if min(*counts, *budget) < 0 or max(accepted, steps) > seen - invalid:
        raise ValueError("its counters do not add up")
    kind = ESTIMATORS[settings.estimator]
    readers: dict[Any, Any] = {int: int, float: float, Floats: _vector}
    saved = content["estimator"]
    values = {each.name: readers[each.type](saved[each.name]) for each in dataclasses.fields(kind)}
    if values["n_calibration"] < 1:
        raise ValueError("it has no calibration")
    known = content["attacks"]
    attacks = None if known is None else KnownAttacks(int(known["count"]), _vector(known["scores"]))
    return State(settings, kind(**values), attacks, counts, budget)


def _vector(values: Any) -> Floats:
    vector = np.array(values, dtype=np.float64)
    if vector.ndim != 1 or not np.isfinite(vector).all():
        raise ValueError("it holds a list that is not of finite numbers")
    return vector


def _checksum(content: Any) -> str:
    return hash_of(json.dumps(content, sort_keys=True))
