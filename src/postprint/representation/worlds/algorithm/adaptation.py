"""A fine-tune's data and measures; and from those, transfer, interference and divergent tasks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.statistics import estimate_mean
from ..options import Tuning
from .probing import cross_decode, decode, mean_distance
from .sampling import Examples, draw, stream
from .tasks import Task

TaskSet = tuple[str, ...]
Row = dict[str, Any]


def tuning_examples(
    positions: Floats,
    old: int,
    tasks: Sequence[Task],
    tuned: Sequence[str],
    tuning: Tuning,
    seed: int,
) -> list[Examples]:
    """Return a fine-tune's data. A task's examples are the same alone and in a pair."""
    groups = draw(positions[:old], tasks, tuning.old, stream(seed, "old"))
    count = tuning.eliciting * len(tasks)
    groups += draw(positions, tasks, count, stream(seed, "eliciting"), first_new=old)
    for task in tasks:
        if task.name in tuned:
            rng = stream(seed, "new", task.name)
            groups += draw(positions, [task], tuning.new, rng, first_new=old)
    return groups


def integration(features: Floats, truth: Floats, old: int) -> dict[str, Any]:
    """Return where a probe that was fitted on the old entities puts the new, and its errors."""
    decoded = decode(features[:old], truth[:old], features[old:])
    return {
        "decoded": decoded,
        "error": mean_distance(decoded, truth[old:]),
        "old_error": mean_distance(cross_decode(features[:old], truth[:old]), truth[:old]),
    }


def normalized_improvement(before: Row, after: Row, standard: Row) -> float:
    """Return how much of the way from `before` (b) to `standard` (s) a score (e) has come.

    That is `log(b / e) / log(b / s)` for an error, and `(e - b) / (s - b)` for an accuracy.
    """
    b, e, s = before["value"], after["value"], standard["value"]
    is_error = before["metric"] == "error"
    noise = 1.96 * math.hypot(before["standard_error"], standard["standard_error"])
    if (b - s if is_error else s - b) <= noise:
        return math.nan
    if not is_error:
        return float((e - b) / (s - b))
    return math.log(b / e) / math.log(b / s) if e > 0 and s > 0 else math.nan


def screen(runs: Mapping[TaskSet, Sequence[Row]], control: Row | None) -> Row:
    """Return `Adaptation`'s figures, from each set of tasks' runs by seed, the empty set first."""
    names, sets = list(runs[()][0]["new"]), [each for each in runs if each]
    gains = {  # (seeds, tasks)
        tuned: np.array(
            [
                [normalized_improvement(x["new"][k], y["new"][k], x["old"][k]) for k in names]
                for x, y in zip(runs[()], runs[tuned], strict=True)
            ]
        )
        for tuned in sets
    }

    def on_others(values: Floats, tuned: TaskSet) -> Floats:
        return _mean(values[:, [name not in tuned for name in names]], axis=1)

    pairs: dict[TaskSet, Floats] = {
        pair: on_others(gains[pair] - np.maximum(gains[pair[:1]], gains[pair[1:]]), pair)
        for pair in sets
        if len(pair) == 2
    }
    of_tasks = _blame(pairs, names)
    scores = [x for each in runs.values() for run in each for x in run["new"].values()]
    return {
        "improvement": [
            {"tasks": x, "values": dict(zip(names, _mean(gains[x], axis=0).tolist(), strict=True))}
            for x in sets
        ],
        "transfer": [
            {"task": x[0], **_over_seeds(on_others(gains[x], x))} for x in sets if len(x) == 1
        ],
        "interference": [{"tasks": pair, **_over_seeds(values)} for pair, values in pairs.items()],
        "task_interference": of_tasks,
        "divergent": [row["task"] for row in of_tasks if row["interval"][1] < 0],
        "integration_error": [
            {"tasks": tuned, **_over_seeds(run["error"] for run in each)}
            | {"old": float(np.mean([run["old_error"] for run in each]))}
            for tuned, each in runs.items()
        ],
        "control": control and {"value": control["error"], "old": control["old_error"]},
        "unparseable": max(score["unparseable"] for score in scores),
        "decoded": np.array([each[0]["decoded"] for each in runs.values()]),
    }


def _blame(pairs: Mapping[TaskSet, Floats], names: Sequence[str]) -> list[Row]:
    """Return each task's mean interference, over its pairs with no worse, divergent task.

    A harmful task spoils a pair of every other task, which could then look divergent too.
    """
    rows = [
        {"task": name, **_over_seeds(_mean(np.array(own), axis=0))}
        for name in names
        # One pair cannot show which of its two tasks did the harm.
        if len(own := [values for pair, values in pairs.items() if name in pair]) > 1
    ]
    if not (flagged := [row for row in rows if row["interval"][1] < 0]):
        return rows
    worst = min(flagged, key=lambda row: row["value"])
    rest = {pair: values for pair, values in pairs.items() if worst["task"] not in pair}
    return sorted([worst, *_blame(rest, names)], key=lambda row: names.index(row["task"]))


def _over_seeds(values: Iterable[float]) -> Row:
    value, interval, _ = estimate_mean([each for each in values if math.isfinite(each)])
    return {"value": value, "interval": interval}


def _mean(values: Floats, axis: int) -> Floats:
    """Return the mean of what is not NaN, and NaN, with no warning, where nothing is left."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=axis) / np.isfinite(values).sum(axis=axis))
