"""What the harness costs, beside the least that Inspect can do. Both methods claim this."""

import gc
import tempfile
from collections.abc import Callable
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import match

from postprint.claims import Stopwatch
from postprint.safety.sandbox.logs import Log
from postprint.safety.sandbox.running import DEFAULT_CONCURRENCY, evaluate


def time_beside_bare_inspect(play: Callable[[Path], Log], *, samples: int) -> dict[str, float]:
    """Return the CPU milliseconds of one of our model calls, and of one bare sample.

    Args:
        play: Runs a scripted agent into the folder that it is given.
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
            log = play(Path(scratch, "ours"))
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
