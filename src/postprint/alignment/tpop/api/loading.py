"""Load the model that a user names, and refuse one that cannot be steered."""

import os
from pathlib import Path
from typing import Any

from transformers import AutoConfig

from postprint.core.errors import InputError
from postprint.models.hub import load_model, load_pretrained, load_tokenizer
from ..algorithm.language_model import FrozenModel


def as_frozen(model: Any, tokenizer: Any = None, *, device: str = "auto") -> FrozenModel:
    """Return what the user gave as `model`, loaded and checked."""
    if isinstance(model, FrozenModel):
        return model
    if isinstance(model, str | os.PathLike):
        model = _load(str(model), device)
    if not all(hasattr(model, name) for name in ("generate", "get_input_embeddings")):
        raise InputError(
            f"model: found {type(model).__name__}, and steering needs local logits. Give a "
            "causal language model of transformers, its name or its folder."
        )
    name = lasting_name(model.config.name_or_path)
    if model.config.is_encoder_decoder:
        raise _not_causal(name)
    if tokenizer is None and not name:
        raise InputError("tokenizer: this model was not loaded by name. Pass its tokenizer.")
    tokenizer = load_tokenizer(name) if tokenizer is None else tokenizer
    if model.training:
        raise InputError("model: it is in training mode, so dropout is on. Call model.eval().")
    return FrozenModel(model, tokenizer, name)


def lasting_name(name: str | os.PathLike[str]) -> str:
    """Return a model's name in a form that holds from any working folder."""
    folder = Path(name).expanduser()
    return str(folder.resolve() if str(name) and folder.is_dir() else name)


def _load(name: str, device: str) -> Any:
    if "://" in name or (name.startswith("openai/") and not Path(name).is_dir()):
        raise InputError(
            f"{name}: a server cannot be steered, since that needs local logits. Name a model on "
            "the Hugging Face hub, or a folder; `profile export` writes biases for a server."
        )
    if name.startswith("hf/") and not Path(name).is_dir():  # as other commands spell it
        name = name.removeprefix("hf/")
    if load_pretrained(AutoConfig, name).is_encoder_decoder:
        raise _not_causal(name)
    return load_model(name, architecture="AutoModelForCausalLM", device=device)


def _not_causal(name: str) -> InputError:
    return InputError(
        f"{name or 'model'}: an encoder-decoder model cannot be steered. Name a causal language "
        "model, such as HuggingFaceTB/SmolLM2-360M-Instruct."
    )
