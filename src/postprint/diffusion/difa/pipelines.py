"""Loading MODEL, and giving it the scheduler that was asked for."""

# diffusers annotates only some of its functions.
# mypy: allow-untyped-calls

import contextlib
import os
from collections.abc import Iterator
from logging import CRITICAL
from pathlib import Path
from typing import Any

import diffusers
import torch
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from postprint.core.errors import InputError, UnavailableError
from postprint.diffusion.difa.sampling import Pipeline
from postprint.diffusion.difa.schedules import CLASSES, Scheduler, is_flow
from postprint.models.devices import choose_device
from postprint.models.hub import quiet_transformers

_DIGITS_STEPS = 1000  # enough for a first try, in a few seconds


def load_pipeline(model: str, family: str | None = None, device: str = "auto") -> Pipeline:
    """Return a pipeline, ready to run. Code that comes with a model is never run.

    Args:
        model: A folder written by `save_pretrained`, a name on the hub, or `digits`.
        family: The scheduler's short name, or `None` for the model's own.
        device: As `--device`.
    """
    chosen, folder = choose_device(device), Path(model).expanduser()
    is_local = (folder / "model_index.json").is_file()
    if model == "digits" and not is_local:
        from postprint.diffusion.difa import digits

        return digits.digits_pipeline(digits.trained_perceptron(0, _DIGITS_STEPS), family or "ddpm")
    if not is_local:
        _check_hub_name(model)
    with quiet_diffusers():
        pipe = _from_pretrained(str(folder) if is_local else model, is_local=is_local)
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
        raise InputError(f"--scheduler {family}: this {kind} a flow-matching model. Use {advice}.")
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


def _check_hub_name(model: str) -> None:
    try:
        validate_repo_id(model)
        is_name = not Path(model).exists()
    except HFValidationError:
        is_name = False
    if not is_name:
        raise InputError(
            f'"{model}": not a folder with a model_index.json, nor a name on the Hugging Face hub. '
            "Give a folder written by a pipeline's save_pretrained, or a name such as "
            "google/ddpm-cifar10-32."
        )


def _from_pretrained(name: str, *, is_local: bool) -> Any:
    offline = bool(os.environ.get("POSTPRINT_OFFLINE"))
    try:
        return diffusers.DiffusionPipeline.from_pretrained(
            name, trust_remote_code=False, local_files_only=offline
        )
    except Exception as error:  # each file format and each network layer has its own
        cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{name}: this model needs code of its own, which postprint never runs. "
                "Load it yourself, and use difa from Python."
            ) from error
        if is_local:
            raise InputError(
                f"{name}: cannot be loaded ({cause}).\nSave it again with save_pretrained."
            ) from error
        advice = "Unset POSTPRINT_OFFLINE" if offline else "Check the name and the connection"
        raise UnavailableError(
            f"{name}: could not be had from the Hugging Face hub ({cause}).\n"
            f"{advice}, run `hf auth login` if the model is gated, or name a folder."
        ) from error
