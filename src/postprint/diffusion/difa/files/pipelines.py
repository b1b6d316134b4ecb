"""Load MODEL with the scheduler that was asked for, and read its prompts."""

# diffusers annotates only some of its functions.
# mypy: allow-untyped-calls

import contextlib
from collections.abc import Iterator
from logging import CRITICAL
from pathlib import Path
from typing import Any

import diffusers
import torch

from postprint.core.decoding import read_text
from postprint.core.errors import InputError
from postprint.models.devices import choose_device
from postprint.models.hub import load_pretrained, quiet_transformers
from ..algorithm.schedules import CLASSES, Pipeline, Scheduler, is_flow

_DIGITS_STEPS = 1000  # enough for a first try, in a few seconds
_MAX_PROMPT_BYTES = 2**26


def load_pipeline(model: str, family: str | None = None, device: str = "auto") -> Pipeline:
    """Return a pipeline, ready to run. Code that comes with a model is never run.

    Args:
        model: A folder written by `save_pretrained`, a name on the hub, or `digits`.
        family: The scheduler's short name, or `None` for the model's own.
        device: Where it runs.
    """
    chosen, folder = choose_device(device), Path(model).expanduser()
    is_local = (folder / "model_index.json").is_file()
    if model == "digits" and not is_local:
        from . import digits

        return digits.digits_pipeline(digits.trained_perceptron(0, _DIGITS_STEPS), family or "ddpm")
    if not is_local and folder.exists():
        raise InputError(
            f'"{model}": not a folder with a model_index.json. Give one written by a pipeline\'s '
            "save_pretrained, or a name on the hub such as google/ddpm-cifar10-32."
        )
    with quiet_diffusers():
        pipe = load_pretrained(diffusers.DiffusionPipeline, model)
        if family and hasattr(pipe, "scheduler"):
            pipe.scheduler = switch_scheduler(pipe.scheduler, family)
    if isinstance(getattr(pipe, "unet", None), diffusers.UNet2DModel):
        pipe.unet.to(memory_format=torch.channels_last)  # faster convolutions
    return pipe.to(chosen)


def switch_scheduler(scheduler: Scheduler, family: str) -> Scheduler:
    """Return a scheduler of another family for the same model."""
    flow, config = is_flow(scheduler), scheduler.config
    if family not in (("flow", "dpm++", "unipc") if flow else CLASSES.keys() - {"flow"}):
        kind, advice = ("is", "flow, dpm++ or unipc") if flow else ("is not", "dpm++")
        raise InputError(f"scheduler: this {kind} a flow-matching model. Use {advice}.")
    if type(scheduler).__name__ == CLASSES[family]:
        return scheduler
    shift = config.get("flow_shift", config.get("shift", 1.0))
    options: dict[str, Any] = {}
    if family == "flow":
        options = {"shift": shift}
    elif flow:
        options = {
            "prediction_type": "flow_prediction",
            "use_flow_sigmas": True,
            "flow_shift": shift,
        }
    elif family in ("ddim", "ddpm"):  # these clip unless told not to, which ruins latents
        options = {"clip_sample": config.get("clip_sample", False)}
    return getattr(diffusers, CLASSES[family]).from_config(config, **options)


@contextlib.contextmanager
def quiet_diffusers() -> Iterator[None]:
    """Hide the bars and advice of `diffusers` inside the block."""
    from diffusers.utils import logging

    with quiet_transformers(), contextlib.ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity(CRITICAL)
        if logging.is_progress_bar_enabled():
            logging.disable_progress_bar()
            restore.callback(logging.enable_progress_bar)
        yield


def choose_prompts(prompt: str | None, path: Path | None) -> list[str] | None:
    """Return the one prompt, or a file's lines that are not blank, or `None` with neither."""
    if path is None:
        return None if prompt is None else [prompt]
    if prompt is not None:
        raise InputError("`prompt` and `prompts`: both were given. Leave one out.")
    lines = read_text(path, limit=_MAX_PROMPT_BYTES).splitlines()
    if not (prompts := [" ".join(line.split()) for line in lines if line.strip()]):
        raise InputError(f"{path}: holds no prompts. Write one on each line.")
    return prompts
