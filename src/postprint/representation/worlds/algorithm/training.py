"""Pretraining and fine-tuning, and the step that they share."""

import contextlib
import datetime
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from postprint.core.arrays import Floats
from postprint.core.checkpoints import Checkpoints
from postprint.core.progress import note, progress
from postprint.models.checkpoints import TrainingCheckpoint
from ..options import Schedule, Size
from .networks import Decoder, Small
from .sampling import draw, stream
from .tasks import Task
from .tokenization import Format, Rows

CLIP = 1.0
CHUNK = 100  # steps
CHECKPOINT_FILE = "checkpoint.safetensors"
_SECONDS_BETWEEN_CHECKPOINTS = 2.0


class Fitter:
    """Clipped AdamW on a network whose weights it makes views of one vector.

    Clipping and the update are then one call each, not one for each weight.
    """

    def __init__(self, network: Decoder, schedule: Schedule, steps: int) -> None:
        self.network, self.schedule, self.steps, self.done = network, schedule, steps, 0
        self._weights = list(network.parameters())
        self._vector = torch.nn.utils.parameters_to_vector(self._weights).detach()
        torch.nn.utils.vector_to_parameters(self._vector, self._weights)
        self._vector.grad = self._gradient = torch.zeros_like(self._vector)
        self.optimizer = torch.optim.AdamW(
            [self._vector], betas=schedule.betas, weight_decay=schedule.weight_decay, fused=True
        )

    def differentiate(self, batch: Rows) -> torch.Tensor:
        """Find a batch's clipped gradient, and return its loss."""
        loss = self.network.loss(batch)
        gradients = torch.autograd.grad(loss, self._weights)
        torch.cat([each.reshape(-1) for each in gradients], out=self._gradient)
        self._gradient *= (CLIP / (self._gradient.dot(self._gradient).sqrt() + 1e-6)).clamp(max=1)
        return loss.detach()

    def step(self, batch: Rows) -> torch.Tensor:
        """Learn from a batch, and return its loss."""
        loss = self.differentiate(batch)
        self.optimizer.param_groups[0]["lr"] = self.schedule.rate(self.done, self.steps)
        self.optimizer.step()
        self.done += 1
        return loss


def pretrain(
    fitter: Fitter, get_chunk: Callable[[int], Rows], probe: Callable[[], float], store: Checkpoints
) -> tuple[list[dict[str, float]], float]:
    """Train to the end, and return the history of the loss and the probe, and the CPU seconds.

    Each chunk of examples depends on its number alone, so a run resumes exactly.
    """
    checkpoint = TrainingCheckpoint(store, CHECKPOINT_FILE, fitter.network, fitter.optimizer)
    state: dict[str, Any] = {"done": 0, "history": [], "seconds": 0.0}
    if saved := checkpoint.restore():
        state, fitter.done = saved[0], saved[0]["done"]
        note(f"Resuming at step {fitter.done:,} of {fitter.steps:,}.")
    first, chunks = math.ceil(fitter.done / CHUNK), math.ceil(fitter.steps / CHUNK)
    started, batch = time.process_time() - state["seconds"], fitter.schedule.batch_size
    with (
        progress("training", fitter.steps - fitter.done) as advance,
        checkpoint.autosaving(lambda: state, seconds=_SECONDS_BETWEEN_CHECKPOINTS) as chunk_done,
    ):
        for index in range(first, chunks):
            rows, losses = get_chunk(index), []
            if index == first and not isinstance(fitter.network, Small):
                _estimate_time(fitter, rows[:batch])
            for step in range(min(CHUNK, fitter.steps - fitter.done)):
                losses.append(fitter.step(rows[step * batch : (step + 1) * batch]))
                advance(1)
            if (index + 1) % max(chunks // 10, 1) == 0 or index + 1 == chunks:
                loss = torch.stack(losses).mean().item()
                state["history"].append({"step": fitter.done, "loss": loss, "probe_r2": probe()})
            state.update(done=fitter.done, seconds=time.process_time() - started)
            chunk_done()
    return state["history"], state["seconds"]


def draw_chunk(
    format: Format, positions: Floats, tasks: Sequence[Task], size: Size, seed: int, index: int
) -> Rows:
    """Return the shuffled examples of one chunk of steps.

    A fixed data set is a fixed list of chunks, which each epoch visits in a new order.
    """
    count, source = CHUNK * size.schedule.batch_size, index
    if size.rows_per_task:
        chunks = math.ceil(size.rows_per_task * len(tasks) / count)
        source = int(stream(seed, "epoch", index // chunks).permutation(chunks)[index % chunks])
    groups = draw(positions, tasks, count, stream(seed, "examples", source))
    rows = Rows.join([format.encode(group) for group in groups])
    return rows[stream(seed, "order", index).permutation(count)]


def tune(fitter: Fitter, rows: Rows, seed: int) -> None:
    """Fine-tune on these rows, in a new order each epoch."""
    rng, batch = stream(seed, "order"), fitter.schedule.batch_size
    order = np.empty(0, dtype=np.int64)
    for _ in range(fitter.steps):
        if len(order) < batch:
            order = np.concatenate([order, rng.permutation(len(rows))])
        fitter.step(rows[order[:batch]])
        order = order[batch:]


@contextlib.contextmanager
def own_threads(network: Decoder) -> Iterator[None]:
    """Run a small network on one thread: more only wait, and would change the last digits."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if isinstance(network, Small) else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _estimate_time(fitter: Fitter, batch: Rows) -> None:
    for _ in range(2):  # the first pass pays for setting up
        started = time.monotonic()
        fitter.differentiate(batch).item()
    left = fitter.steps - fitter.done
    duration = datetime.timedelta(seconds=round(left * (time.monotonic() - started)))
    note(f"{left:,} steps will take about {duration} on {fitter.network.device}.")
