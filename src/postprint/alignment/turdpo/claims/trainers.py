"""Trials of the real trainer, beside TRL's own."""

# transformers and TRL annotate only some of their functions.
# mypy: allow-untyped-calls

import contextlib
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset  # type: ignore[import-untyped]
from peft import LoraConfig, PeftModel
from transformers import PrinterCallback, TrainerCallback, TrainerState
from trl.trainer.dpo_trainer import DPOTrainer

from postprint.alignment.preferences import Record, as_preferences
from postprint.claims import Stopwatch
from postprint.datasets.word_problems import make_word_problems
from postprint.models import hub
from ..api import training
from ..api.config import TURDPOConfig
from ..api.trainer import TURDPOTrainer
from ..files import write_tiny_model
from ..options import TrainOptions
from . import problems

# Each arm's options. `peer` is TRL's own trainer, which ignores them.
_ARMS: dict[str, dict[str, Any]] = {
    "peer": {},
    "off": {"tur_gamma": 0.0, "tur_weighting": False},
    "target": {},
    "paper": {"tur_shaping": "paper"},
    "fast": {"tur_fast_head": True},
}


class _Peer(DPOTrainer):
    def _send_telemetry(self) -> None:
        """Send nothing."""


class _StepClock(TrainerCallback):
    """Adds up the CPU time of all steps, with the making of their batches."""

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._started = time.process_time()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds = time.process_time() - self._started


def largest_difference(lora: bool, seed: int) -> float:
    """Return how far any weight is from `DPOTrainer`'s after three steps with the terms off."""
    rows, weights = _generated_rows(12, seed), []
    with _workspace(rows, seed) as model:
        for arm in ("peer", "off"):
            trainer = _build(arm, model, rows, lora=lora, seed=seed, learning_rate=0.01)
            trainer.train()
            weights.append(torch.nn.utils.parameters_to_vector(trainer.model.parameters()))
    return float((weights[0] - weights[1]).detach().abs().max())


def time_tiny_steps(seed: int) -> dict[str, float]:
    """Return the CPU seconds of 16 steps of a tiny model, where our overhead weighs most."""
    rows, seconds = _generated_rows(4, seed), {"peer": 0.0, "target": 0.0}
    with _workspace(rows, seed) as model:
        trainers = {arm: _build(arm, model, rows, lora=False) for arm in seconds}
        for trainer in trainers.values():
            trainer.train()  # makes the optimizer, and warms up
        # Step by step in turn, so that a busy machine slows both alike.
        for arm in ("peer", "target", "target", "peer") * 8:
            trainer = trainers[arm]
            with Stopwatch() as watch:
                [batch] = trainer.get_train_dataloader()
                trainer.training_step(trainer.model, batch)
                trainer.optimizer.step()
                trainer.optimizer.zero_grad()
            seconds[arm] += watch.seconds
    return seconds


def time_head(model: str, seed: int, peer_first: bool) -> dict[str, float]:
    """Return the CPU seconds of a LoRA step on two GSM8K pairs, with each head, and their gap."""
    rows = [problems.as_row(pair) for pair in random.Random(seed).sample(problems.gsm8k()[0], 2)]
    found, logs = {}, {}
    with training.quiet_hosts():
        for arm in ("peer", "fast") if peer_first else ("fast", "peer"):
            trainer = _build(arm, model, rows, lora=True, seed=seed)
            found[arm], logs[arm] = _time(trainer), trainer.state.log_history[0]
    gaps = [logs["fast"][key] / logs["peer"][key] - 1 for key in ("logps/chosen", "logps/rejected")]
    return {**found, "gap": max(map(abs, gaps))}


def train_tiny(seed: int, sizes: list[int]) -> dict[str, float]:
    """Return each loss's held-out accuracy, for a random Llama and 20% of labels flipped."""
    pairs, _ = problems.gsm8k()
    seen, unseen, draws = problems.split(pairs, seed)
    rows = [problems.as_row(pairs[i], flipped=x < 0.2) for i, x in zip(seen, draws, strict=True)]
    rows, test = rows[: sizes[0]], [problems.as_row(pairs[i]) for i in unseen[: sizes[1]]]
    accuracies = {}
    with _workspace(rows, seed) as model:
        for arm in ("off", "target", "paper"):
            trainer = _build(
                arm,
                model,
                rows,
                lora=False,
                seed=seed,
                learning_rate=0.001,
                tur_fast_head=True,
                activation_checkpointing=False,
            )
            trainer.train()
            accuracies[arm] = trainer.evaluate(test)["eval_accuracy"]
    return accuracies


def train_pretrained(model: str, seed: int, count: int) -> list[float]:
    """Train as the command does for two epochs, load the adapter, and return each epoch's loss."""
    pairs = sorted(
        problems.gsm8k()[0], key=lambda x: len(x.prompt + max(x.chosen, x.rejected, key=len))
    )
    rows = [problems.as_row(pair) for pair in pairs[:count]]
    options = TrainOptions(epochs=2, learning_rate=2e-4, seed=seed)
    with tempfile.TemporaryDirectory() as folder, training.quiet_hosts():
        preferences = as_preferences(rows, name="gsm8k")
        training.train(
            preferences, None, model=model, out=Path(folder), options=options, device="cpu"
        )
        PeftModel.from_pretrained(_load(model), folder)
        [state] = Path(folder).glob("checkpoint-*/trainer_state.json")
        history = TrainerState.load_from_json(str(state)).log_history
    return [
        fmean(x["loss"] for x in history if epoch < x["epoch"] <= epoch + 1) for epoch in (0, 1)
    ]


def _generated_rows(count: int, seed: int) -> list[Record]:
    pairs = as_preferences(make_word_problems(count, seed=seed), name="generated").pairs
    return [problems.as_row(pair) for pair in pairs[:count]]


@contextlib.contextmanager
def _workspace(rows: list[Record], seed: int) -> Iterator[str]:
    """Yield the folder of a tiny model that knows these rows' words."""
    texts = [text for row in rows for text in row.values()]
    with tempfile.TemporaryDirectory() as folder, training.quiet_hosts():
        yield str(write_tiny_model(Path(folder), texts, seed))


def _load(model: str) -> Any:
    return hub.load_model(model, architecture="AutoModelForCausalLM", device="cpu")


def _build(arm: str, model: str, rows: list[Record], *, lora: bool, **options: Any) -> Any:
    usual: dict[str, Any] = {"per_device_train_batch_size": 4, "num_train_epochs": 1}
    config = TURDPOConfig(
        output_dir=tempfile.gettempdir(),  # nothing is saved
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        logging_steps=1,
        report_to="none",
        disable_tqdm=True,
        **usual | _ARMS[arm] | options,
    )
    adapter = LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    trainer = (_Peer if arm == "peer" else TURDPOTrainer)(
        _load(model),
        ref_model=None if lora else _load(model),
        args=config,
        train_dataset=Dataset.from_list(rows),
        processing_class=hub.load_tokenizer(model),
        peft_config=adapter if lora else None,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def _time(trainer: Any) -> float:
    trainer.add_callback(clock := _StepClock())
    trainer.train()
    return clock.seconds
