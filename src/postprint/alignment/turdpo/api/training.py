"""What `postprint turdpo train` does: set TRL up for this machine, train, evaluate and save."""

# transformers and datasets annotate only some of their functions.
# mypy: allow-untyped-calls

import contextlib
import copy
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import datasets  # type: ignore[import-untyped]
import torch
from peft import LoraConfig
from transformers import PrinterCallback

from postprint.alignment.preferences import Preferences
from postprint.core.errors import InputError, warn
from postprint.core.progress import note
from postprint.core.runs import open_run
from postprint.core.serialization import hash_of, to_json
from postprint.models import hub
from postprint.models.devices import choose_device
from ..options import TrainOptions
from . import checkpoints
from .config import TURDPOConfig
from .trainer import TURDPOTrainer


def train(
    pairs: Preferences,
    held_out: Preferences | None,
    *,
    model: str,
    out: Path,
    options: TrainOptions,
    device: str = "auto",
) -> dict[str, Any]:
    """Train a model into a folder, or resume the run that is there.

    `train_loss` is the mean over all the run's steps, resumed ones too.
    """
    started = time.monotonic()
    with quiet_hosts():
        trainer = build_trainer(pairs, held_out, model, out, options, choose_device(device))
        records = to_json([pair.record for pair in pairs.pairs], indent=None)
        digest = hash_of(records, length=16)
        settings = {"model": model, "pairs": digest, **vars(options)}
        with open_run(out, kind="turdpo.train", settings=settings):
            checkpoints.train_resuming(trainer, out)
            files = checkpoints.save_result(trainer, out)
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        if held_out:
            note(f"Evaluating on {len(held_out.pairs):,} pairs.")
        scores = trainer.evaluate() if held_out else {}
    return {
        "files": files,
        "steps": trainer.state.global_step,
        "train_loss": fmean(losses),
        "eval_accuracy": scores.get("eval_accuracy"),
        "eval_ece": scores.get("eval_ece"),
        "calibrator": trainer.calibrator,
        "dropped": trainer.dropped,
        "seconds": time.monotonic() - started,
    }


def build_trainer(
    pairs: Preferences,
    held_out: Preferences | None,
    name: str,
    out: Path,
    options: TrainOptions,
    device: torch.device,
) -> TURDPOTrainer:
    """Load the model, and return its trainer, which prints nothing."""
    config = _configure(options, out, device)
    tokenizer = hub.load_tokenizer(name)
    pairs = _fit_to(tokenizer, pairs)
    held_out = held_out and _fit_to(tokenizer, held_out)
    model = hub.load_model(name, architecture="AutoModelForCausalLM", device=device)
    if hasattr(model, "peft_config"):  # a new adapter would take its place, and so lose it
        raise InputError(
            f"model: {name} is an adapter. To train on from it, merge it into its base model "
            "with PEFT's merge_and_unload(), save that, and name its folder."
        )
    context = getattr(model.config, "max_position_embeddings", options.max_length)
    config.max_length = min(options.max_length, context)
    if options.lora_r:
        rank = options.lora_r
        lora = LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
        )
        tuning = {"peft_config": lora}
    else:
        tuning = {"ref_model": copy.deepcopy(model.float())}  # half precision loses small updates
    trainer = TURDPOTrainer(
        model,
        args=config,
        train_dataset=pairs,
        eval_dataset=held_out,
        processing_class=tokenizer,
        **tuning,  # type: ignore[arg-type]
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


@contextlib.contextmanager
def quiet_hosts() -> Iterator[None]:
    """Hide the bars of transformers and datasets inside the block."""
    with hub.quiet_transformers(), contextlib.ExitStack() as restore:
        if datasets.is_progress_bar_enabled():
            datasets.disable_progress_bars()
            restore.callback(datasets.enable_progress_bars)
        yield


def _configure(options: TrainOptions, out: Path, device: torch.device) -> TURDPOConfig:
    on_cpu = device.type == "cpu"
    if device.type == "cuda" and torch.cuda.device_count() > 1:
        raise InputError(
            "device: several GPUs are visible, and this command trains on one. "
            f'Set CUDA_VISIBLE_DEVICES={device.index or 0}, and use `device="cuda"`.'
        )
    return TURDPOConfig(
        output_dir=str(out),
        use_cpu=on_cpu,
        bf16=device.type == "cuda" and torch.cuda.is_bf16_supported(),
        dataloader_pin_memory=device.type == "cuda",
        tur_fast_head=on_cpu,
        tur_gamma=options.gamma,
        tur_shaping=options.shaping,
        tur_weighting=options.weighting,
        beta=options.beta,
        sync_ref_model=options.ema is not None,
        ref_model_sync_steps=1,
        ref_model_mixup_alpha=1 - (options.ema or 1),
        learning_rate=options.learning_rate or (1e-5 if options.lora_r else 1e-6),
        num_train_epochs=options.epochs,
        max_steps=options.max_steps or -1,
        per_device_train_batch_size=options.batch_size,
        per_device_eval_batch_size=options.batch_size,
        seed=options.seed,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",  # `checkpoints` decides when
        save_total_limit=1,
        report_to="none",
        disable_tqdm=True,
    )


def _fit_to(tokenizer: Any, preferences: Preferences) -> Preferences:
    """Refuse conversations that the tokenizer cannot lay out, and keep plain words apart."""
    first = preferences.pairs[0]
    if isinstance(first.record["chosen"], list):
        if not tokenizer.chat_template:
            raise InputError(
                f"{first.place}: this is a conversation, but {tokenizer.name_or_path} has no chat "
                "template. Name an instruction-tuned model, or give plain text."
            )
        return preferences
    # TRL joins plain text as it is, and a CSV file has lost the spaces around its cells.
    pairs = []
    for pair in preferences.pairs:
        end = pair.record.get("prompt", " ")[-1]
        runs_on = end.isascii() and not end.isspace()
        if runs_on and not (pair.chosen[0].isspace() or pair.rejected[0].isspace()):
            spaced = {"chosen": f" {pair.chosen}", "rejected": f" {pair.rejected}"}
            pair = dataclasses.replace(pair, record=pair.record | spaced)
        pairs.append(pair)
    if pairs != preferences.pairs:
        warn("space_added", "A space was put between prompts and replies that had none.")
    return dataclasses.replace(preferences, pairs=pairs)
