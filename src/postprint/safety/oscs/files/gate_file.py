"""A gate's JSON file. Every version that was ever released must keep loading."""

import dataclasses
import json
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.artifacts import open_record
from postprint.core.files import PathLike, write_output
from postprint.core.serialization import hash_of, plain, to_json
from ..algorithm.estimators import ESTIMATORS
from ..algorithm.state import BUDGET, COUNTS, State
from ..options import GateOptions

KIND = "oscs.gate"
FORMAT_VERSION = 1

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
    }
    write_output(path, to_json({**content, "checksum": _checksum(plain(content))}) + "\n")


def load_state(path: PathLike) -> State:
    """Return what `save_state` was given, or raise an `InputError`."""
    with open_record(path, kind=KIND, newest_version=FORMAT_VERSION, limit=_MAX_BYTES) as content:
        if content.pop("checksum") != _checksum(content):
            raise ValueError("its checksum does not match")
        return _build(content)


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
    return State(settings, kind(**values), counts, budget)


def _vector(values: Any) -> Floats:
    vector = np.array(values, dtype=np.float64)
    if vector.ndim != 1 or not np.isfinite(vector).all():
        raise ValueError("it holds a list that is not of finite numbers")
    return vector


def _checksum(content: Any) -> str:
    return hash_of(json.dumps(content, sort_keys=True))
