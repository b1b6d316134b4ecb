"""Give each pair its signals, and hold the labels against them. Nothing here imports TRL."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from postprint.alignment.preferences import (
    Pair,
    Preferences,
    Record,
    as_preferences,
    read_preferences,
)
from postprint.core.cache import cache_folder
from postprint.core.errors import InputError, PostprintWarning, UnavailableError
from postprint.core.files import PathLike, write_output
from postprint.core.progress import progress
from postprint.core.serialization import hash_of
from postprint.core.tables import TableOptions
from postprint.llm import ChatModel
from .. import algorithm
from ..algorithm.calibration import Array, pair_weights
from ..algorithm.extractors import Extractor, GraphFunction, Reply
from ..algorithm.graphs import ReasoningGraph
from ..algorithm.signals import Measures, measure
from ..options import LossOptions
from .calibrator import Calibrator, check_agreement

if TYPE_CHECKING:
    from datasets import Dataset  # type: ignore[import-untyped]

Source = PathLike | Iterable[Mapping[str, Any]] | Preferences

_SIDES = ("chosen", "rejected")
_SIGNALS = [f"{side}_{signal}" for side in _SIDES for signal in ("sem", "topo", "unc")]
_TASK_SCORES = [f"{side}_task_score" for side in _SIDES]
_LEVELS = {"min": 0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1}
_NEVER_NEGATIVE = ("weight", "chosen_unc", "rejected_unc")
# The cache's key covers these files, so that no change to the rules meets an old result.
_RULE_FOLDER = Path(algorithm.__file__).parent
_RULE_FILES = ("arithmetic.py", "graphs.py", "language.py", "rules.py", "signals.py")


def annotate(
    dataset: PathLike | Iterable[Mapping[str, Any]],
    *,
    extractor: str | GraphFunction = "rules",
    k: int = 3,
    llm: str | ChatModel | None = None,
) -> "Dataset":
    """Return the pairs, with the columns `{chosen,rejected}_{sem,topo,unc}` added or replaced.

    Args:
        dataset: A `Dataset`, a list of rows or a file, in one of TRL's preference formats or as
            `{prompt, candidates, rewards}`. Pairs with an empty or identical reply are dropped.
        extractor: `rules`, `llm`, or a function from a prompt and a reply, both text, to a
            `ReasoningGraph` or a list of them.
        k: The graphs to extract from each reply; at most 3 by the rules. A function decides for
            itself.
        llm: For the `llm` extractor, a spec such as `openai/qwen3`, or a connected model.
    """
    chosen = Extractor(extractor, k, llm)
    pairs = load_pairs(dataset, name="dataset").pairs
    signals = compute_signals(pairs, chosen)
    check_agreement(signals)
    return to_dataset(with_signals(pairs, signals))


def load_pairs(source: Source, *, name: str = "", table: TableOptions | None = None) -> Preferences:
    """Read preferences from a file, or from rows called `name`, and check turdpo's own columns."""
    if isinstance(source, Preferences):
        return source
    numbers = ["weight", *_TASK_SCORES, *_SIGNALS]
    if isinstance(source, str | os.PathLike):
        preferences = read_preferences(source, table, numbers=numbers)
    else:
        rows = source.with_format(None) if hasattr(source, "with_format") else source
        preferences = as_preferences(rows, name=name, numbers=numbers)
    first = preferences.pairs[0]
    for group in (_TASK_SCORES, _SIGNALS):
        missing = [column for column in group if column not in first.record]
        if 0 < len(missing) < len(group):
            raise InputError(
                f'{first.place}: no column is named "{missing[0]}". Give all of '
                f"{', '.join(group)}, or none."
            )
    for pair in preferences.pairs:
        for column in _NEVER_NEGATIVE:
            if pair.record.get(column, 0) < 0:
                raise InputError(
                    f'{pair.place}, column "{column}": expected 0 or more, found '
                    f"{pair.record[column]:g}. Correct it."
                )
    return preferences


def compute_signals(pairs: Sequence[Pair], extractor: Extractor) -> Array:
    """Return signals of shape `(pairs, 2, 3)`. A reply that is in several pairs is read once."""
    sides = [(pair, side) for pair in pairs for side in _SIDES]
    replies = list(dict.fromkeys((pair.prompt, getattr(pair, side)) for pair, side in sides))
    # A language model has its own cache, and a function has no name to be cached under.
    find = _measure_with_cache if extractor.method == "rules" else measure_replies
    measures = dict(zip(replies, find(replies, extractor), strict=True))
    signals = [
        measures[pair.prompt, getattr(pair, side)].signals(pair.record.get(f"{side}_task_score"))
        for pair, side in sides
    ]
    return np.reshape(signals, (-1, 2, 3))


def get_signals(pairs: Sequence[Pair], extractor: Extractor) -> Array:
    """Return the signals in the pairs' own columns, or compute them if there are none."""
    if _SIGNALS[0] not in pairs[0].record:
        return compute_signals(pairs, extractor)
    return np.reshape([[pair.record[column] for column in _SIGNALS] for pair in pairs], (-1, 2, 3))


def given_weights(pairs: Sequence[Pair]) -> Array:
    """Return the `weight` column, or ones."""
    return np.array([pair.record.get("weight", 1.0) for pair in pairs])


def with_signals(pairs: Sequence[Pair], signals: Array) -> list[Record]:
    """Return the pairs' records, with the six signal columns."""
    rows = signals.reshape(len(pairs), -1).tolist()
    return [
        pair.record | dict(zip(_SIGNALS, row, strict=True))
        for pair, row in zip(pairs, rows, strict=True)
    ]


def to_columns(pairs: Sequence[Pair], signals: Array, path: Path) -> dict[str, list[Any]]:
    """Return the annotated table for a file. In CSV and TSV, a conversation is JSON in a cell."""
    is_flat = path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))

    def cell(value: Any) -> Any:
        is_nested = isinstance(value, list | dict)
        return json.dumps(value, ensure_ascii=False) if is_flat and is_nested else value

    records = with_signals(pairs, signals)
    return {column: [cell(record[column]) for record in records] for column in records[0]}


def to_dataset(records: list[Record]) -> "Dataset":
    """Return records as a `Dataset`."""
    from datasets import Dataset

    try:
        return Dataset.from_list(records, on_mixed_types="use_json")
    except OverflowError as error:
        raise InputError(
            "A column of the pairs holds a whole number of 2**63 or more, such as a hashed id. "
            "Leave the column out, or put a letter before its values."
        ) from error


def measure_replies(replies: Sequence[Reply], extractor: Extractor) -> list[Measures]:
    """Extract and score the graphs of each reply."""
    measures = []
    with progress("annotating", len(replies), unit="reply") as advance:
        for reply, graphs in zip(replies, extractor.extract(replies), strict=True):
            measures.append(measure(*reply, graphs))
            advance(1)
    return measures


def _measure_with_cache(replies: Sequence[Reply], extractor: Extractor) -> list[Measures]:
    rules = ((_RULE_FOLDER / name).read_bytes() for name in _RULE_FILES)
    path = cache_folder("turdpo", f"{hash_of(json.dumps([extractor.k, replies]), rules)}.json")
    with contextlib.suppress(OSError, ValueError, TypeError):
        saved = [Measures(*map(float, row)) for row in json.loads(path.read_bytes())]
        if len(saved) == len(replies):
            return saved
    measures = measure_replies(replies, extractor)
    with contextlib.suppress(UnavailableError):  # a cache that cannot be written costs only time
        write_output(path, json.dumps(measures))
    return measures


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
