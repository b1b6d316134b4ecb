"""Run, time and inspect a model in ONNX Runtime, on the CPU."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime  # type: ignore[import-untyped]
import torch

from ...algorithm.tracing.batches import Batch

_ROUNDS, _LEAST_ROUNDS, _TIMING_SECONDS = 30, 5, 2.0


class Session:
    """A model with its default optimizations, on as many threads as torch uses."""

    def __init__(self, content: bytes, *, optimized: Path | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        # Idle threads that spin would slow whatever is timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.optimized_model_filepath = str(optimized or "")
        providers = ["CPUExecutionProvider"]
        self._session = onnxruntime.InferenceSession(content, options, providers=providers)

    @property
    def shapes(self) -> dict[str, list[int | str]]:
        """Each input's axes, by name. A free one is a word."""
        return {each.name: each.shape for each in self._session.get_inputs()}

    def feed(self, batch: Batch) -> dict[str, Any]:
        """Return a batch as the graph's inputs. Keywords go by name, and the others in order."""
        names, tensors = list(self.shapes), batch.tensors
        found = [batch.kwargs.get(name, x) for name, x in zip(names, tensors, strict=True)]
        arrays = [(x.float() if x.is_floating_point() else x).cpu().numpy() for x in found]
        return dict(zip(names, arrays, strict=True))

    def run(self, feed: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Return the output, by name."""
        (output,) = self._session.run(None, feed)
        return {self._session.get_outputs()[0].name: torch.from_numpy(output)}

    def predict(self, batch: Batch) -> dict[str, torch.Tensor]:
        """Return the output on a batch."""
        return self.run(self.feed(batch))


def count_kernels(content: bytes) -> Counter[str]:
    """Return how often each operator occurs once ONNX Runtime has fused what it can."""
    with tempfile.TemporaryDirectory() as folder:
        Session(content, optimized=Path(folder, "model.onnx"))
        return Counter(node.op_type for node in onnx.load(Path(folder, "model.onnx")).graph.node)


def latencies(
    sessions: Sequence[Session], sample: Batch, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Return each session's least milliseconds. They take turns, so that noise hits all alike."""
    feeds, least = [each.feed(sample) for each in sessions], [float("inf")] * len(sessions)
    deadline = clock() + _TIMING_SECONDS
    for number in range(_ROUNDS):
        if number >= _LEAST_ROUNDS and clock() > deadline:
            break
        for place, (session, feed) in enumerate(zip(sessions, feeds, strict=True)):
            started = clock()
            session.run(feed)
            least[place] = min(least[place], 1000 * (clock() - started))
    return least
