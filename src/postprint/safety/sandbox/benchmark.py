"""What the harness costs, beside the least that Inspect can do. Both methods claim this."""

import gc
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import Model, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import match

from postprint.claims import Measurement, Stopwatch, paired_ratio
from postprint.core.errors import PostprintWarning
from .logs import Log
from .options import DEFAULT_CONCURRENCY
from .running import evaluate, run_task

SPEED_CLAIM: dict[str, Any] = {
    "kind": "speed",
    "statement": "A model call costs no more CPU than a bare Inspect sample.",
    "metric": "CPU time per model call / per bare sample",
    "baseline": "an Inspect task of one-call samples, with a mock model and the same log settings",
    "bar": "<= 1",
}


def play_quietly(
    task: inspect_ai.Task,
    target: Model,
    out: Path | str | None,
    concurrency: int = DEFAULT_CONCURRENCY,
) -> Log:
    """Run a claim's task with no warnings, by default in a folder that is then removed."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        warnings.catch_warnings(action="ignore", category=PostprintWarning),
    ):
        return run_task(task, target, roles={}, out=out or scratch, concurrency=concurrency)


def cost_ratio(rows: Sequence[Mapping[str, Any]], played: str) -> Measurement:
    """Return the figure of `SPEED_CLAIM`, from repeats of `time_beside_bare_inspect`."""
    ours, bare = ([row[key] for row in rows] for key in ("ms_per_call", "ms_per_bare_sample"))
    setting = f"{played}, with worlds, scoring, log and statistics"
    return paired_ratio(ours, bare, setting=setting, details=rows)


def time_beside_bare_inspect(
    play: Callable[[Path], Log], summarize: Callable[[Log], object], *, samples: int
) -> dict[str, float]:
    """Return the CPU milliseconds of one of our model calls, and of one bare sample.

    Args:
        play: Runs a scripted agent into the folder that it is given.
        summarize: Computes its report, which is timed too.
        samples: Of the bare task: one call each to a mock model, scored by `match`, and logged
            with the same settings as ours.
    """
    with tempfile.TemporaryDirectory() as scratch:
        _run_bare(Path(scratch, "warm"), 2)  # Inspect imports much on its first run
        gc.collect()
        with Stopwatch() as bare:
            _run_bare(Path(scratch, "bare"), samples)
        gc.collect()
        with Stopwatch() as ours:
            summarize(log := play(Path(scratch, "ours")))
    calls = sum(record.model_calls for record in log.records)
    return {
        "episodes": len(log.records),
        "model_calls": calls,
        "ms_per_call": 1000 * ours.seconds / calls,
        "ms_per_bare_sample": 1000 * bare.seconds / samples,
    }


def _run_bare(folder: Path, samples: int) -> None:
    def answer(*request: object) -> ModelOutput:
        output = ModelOutput.from_content("model", "yes")
        output.usage = ModelUsage()  # or the mock would download a tokenizer
        return output

    task = inspect_ai.Task([Sample("Yes?", target="yes") for _ in range(samples)], scorer=match())
    model = get_model("mockllm/model", custom_outputs=answer)
    [log] = evaluate(task, model, roles={}, folder=folder, concurrency=DEFAULT_CONCURRENCY)
    if log.status != "success":
        raise RuntimeError(f"the bare task failed: {log.error}")
