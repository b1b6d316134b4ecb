"""From fine-tunes' scores to transfer, interference and the tasks that are divergent."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.files import PathLike
from postprint.core.statistics import estimate_mean
from postprint.representation.worlds.algorithm.world import World

TaskSet = tuple[str, ...]
Row = dict[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class Adaptation:
    """What `adapt` found. Each `value` is a mean over seeds, with a 95% `interval`.

    A normalized improvement (NI) is 0 for no gain on the new entities, and 1 if they are answered
    as well as the old. It is NaN for a task that the model answers no better on the old.

    Attributes:
        improvement: For the `tasks` of each fine-tune, the mean NI of every task, as `values`.
        transfer: For each `task` tuned on alone, the mean NI of the others.
        interference: For each pair of `tasks`, the mean over the others of its NI less that of
            the better of the two alone.
        task_interference: For each `task` with two or more pairs, their mean interference. Pairs
            with a worse task that is divergent are left out.
        divergent: The tasks for which that whole interval is below 0.
        integration_error: For the `tasks` of each fine-tune, how far a probe that was fitted on
            old entities misplaces the new, and as `old`, held-out old ones. The first row, with no
            tasks, is before tuning.
        control: That `value` and `old` for a model that was pretrained with the new entities.
        unparseable: The largest share of a task's answers that could not be parsed.
        decoded: The new entities' positions for each row of `integration_error`, by the first seed.
        world: The old entities, and then the new.
    """

    improvement: list[Row]
    transfer: list[Row]
    interference: list[Row]
    task_interference: list[Row]
    divergent: list[str]
    integration_error: list[Row]
    control: Row | None
    unparseable: float
    decoded: Floats
    world: World

    def plot(self, path: PathLike) -> None:
        """Draw the matrix of NI, and where the best and the worst fine-tune put the entities."""
        from postprint.representation.worlds.display.plots import plot_adaptation

        plot_adaptation(path, self)


def normalized_improvement(before: Row, after: Row, standard: Row) -> float:
    """Return how much of the way from `before` to `standard` a score has come: errors in logs."""
    b, e, s = before["value"], after["value"], standard["value"]
    is_error = before["metric"] == "error"
    noise = 1.96 * math.hypot(before["standard_error"], standard["standard_error"])
    if (b - s if is_error else s - b) <= noise:
        return math.nan
    if not is_error:
        return float((e - b) / (s - b))
    return math.log(b / e) / math.log(b / s) if e > 0 and s > 0 else math.nan


def screen(runs: Mapping[TaskSet, Sequence[Row]], control: Row | None, world: World) -> Adaptation:
    """Summarize what `fine_tune` gave for each set of tasks and each seed, the empty set first."""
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
    return Adaptation(
        improvement=[
            {"tasks": x, "values": dict(zip(names, _mean(gains[x], axis=0).tolist(), strict=True))}
            for x in sets
        ],
        transfer=[
            {"task": x[0], **_over_seeds(on_others(gains[x], x))} for x in sets if len(x) == 1
        ],
        interference=[{"tasks": pair, **_over_seeds(values)} for pair, values in pairs.items()],
        task_interference=of_tasks,
        divergent=[row["task"] for row in of_tasks if row["interval"][1] < 0],
        integration_error=[
            {"tasks": tuned, **_over_seeds(run["error"] for run in each)}
            | {"old": float(np.mean([run["old_error"] for run in each]))}
            for tuned, each in runs.items()
        ],
        control=control and {"value": control["error"], "old": control["old_error"]},
        unparseable=max(score["unparseable"] for score in scores),
        decoded=np.array([each[0]["decoded"] for each in runs.values()]),
        world=world,
    )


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
