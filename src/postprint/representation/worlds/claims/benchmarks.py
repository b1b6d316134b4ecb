"""Our training loop beside `transformers.Trainer`, on the same weights and batches."""

# transformers annotates only some of its functions.
# mypy: allow-untyped-calls

import contextlib
import math
import tempfile
from typing import Any

import torch
from torch import nn

from postprint.claims import Stopwatch
from postprint.models.hub import quiet_transformers
from ..algorithm import networks
from ..algorithm.questions import calibrate
from ..algorithm.tokenization import Compact, Rows
from ..algorithm.training import CHUNK, CLIP, Fitter, draw_chunk, own_threads
from ..api.task_lookup import find_tasks
from ..api.world import World
from ..options import SIZES

_SIZE = SIZES["small"]


class _ForTrainer(nn.Module):
    def __init__(self, network: networks.Decoder, packed: bool) -> None:
        super().__init__()
        self.network, self.packed = network, packed

    def forward(self, batch: Rows) -> dict[str, torch.Tensor]:
        kind = networks.Small if self.packed else networks.Decoder
        return {"loss": kind.loss(self.network, batch)}  # type: ignore[arg-type]


def time_training(*, steps: int, seed: int) -> dict[str, float]:
    """Return the CPU seconds and the final loss of each side, all after one unmeasured run."""
    world, tasks = World.cities(200, seed), find_tasks("all")
    format = Compact(world.tokens, [calibrate(world.positions, x) for x in tasks])
    size, numbers = _SIZE.schedule.batch_size, range(math.ceil(steps / CHUNK))
    chunks = [draw_chunk(format, world.positions, tasks, _SIZE, seed, x) for x in numbers]
    batches = [x[at : at + size] for x in chunks for at in range(0, len(x), size)][:steps]
    row = {}
    for side in ("ours", "trainer", "trainer_packed"):
        for given in (batches[:2], batches):
            network = networks.build("small", _SIZE.shape, format, seed)
            with own_threads(network):
                if side == "ours":
                    row["ours_seconds"] = _run_ours(network, given)
                else:
                    wrapped = _ForTrainer(network, packed=side == "trainer_packed")
                    row[f"{side}_seconds"] = _run_trainer(wrapped, given)
        row[f"{side}_loss"] = network.loss(batches[0]).item()
    return row


def _run_ours(network: networks.Decoder, batches: list[Rows]) -> float:
    fitter = Fitter(network, _SIZE.schedule, len(batches))
    with Stopwatch() as watch:
        for batch in batches:
            fitter.step(batch)
    return watch.seconds


def _run_trainer(model: nn.Module, batches: list[Rows]) -> float:
    import transformers

    schedule, steps = _SIZE.schedule, len(batches)
    optimizer = torch.optim.AdamW(
        model.parameters(), 1.0, schedule.betas, weight_decay=schedule.weight_decay, fused=True
    )
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: schedule.rate(step, steps))

    def collate(items: list[Any]) -> dict[str, Any]:
        return {"batch": batches[items[0]]}

    watch, running = Stopwatch(), contextlib.ExitStack()

    class TimeSteps(transformers.TrainerCallback):
        """Leaves out setting up and winding down, which would weigh on a run this short."""

        def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if state.global_step == 0:
                running.enter_context(watch)

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if state.global_step == steps:
                running.close()

    with tempfile.TemporaryDirectory() as folder, quiet_transformers():
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=1,  # an item is a whole batch, so collating costs nothing
            train_sampling_strategy="sequential",
            max_grad_norm=CLIP,
            use_cpu=True,
            dataloader_pin_memory=False,
            remove_unused_columns=False,
            logging_strategy="no",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            model, arguments, collate, list(range(steps)), optimizers=(optimizer, rates)
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(TimeSteps())
        trainer.train()
    return watch.seconds
