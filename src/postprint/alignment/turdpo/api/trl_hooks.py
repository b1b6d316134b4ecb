"""The thin layers through which the trainer reaches into TRL, whose loss has no hook of its own."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import trl
from trl.trainer import utils
from trl.trainer.dpo_trainer import DPOTrainer

from postprint.core.errors import UnavailableError, listing

Batch = dict[str, Any]

OFFSET, WEIGHT = "tur_offset", "tur_weight"

_WORDS_IN_A_TILE = 2048  # of the vocabulary, so that the logits stay in the cache
_METHODS = (
    "_compute_loss",
    "_prepare_dataset",
    "_set_signature_columns_if_needed",
    "_save_optimizer_and_scheduler",
    "_load_optimizer_and_scheduler",
    "_send_telemetry",
    "compute_ref_log_probs",
)
_UTILITIES = ("_use_triton", "_CHUNKED_LOGPROB_CHUNK_SIZE", "FusedCausalLMOutput")
_ATTRIBUTES = ("precompute_ref_logps", "aux_loss_enabled", "router_aux_loss_coef")


def check_hooks(trainer: DPOTrainer | None = None) -> None:
    """Refuse a TRL that lacks a private name that is used here; given a trainer, on that too."""
    wanted = [
        (DPOTrainer, _METHODS),
        (utils, _UTILITIES),
        (trainer, _ATTRIBUTES if trainer else ()),
    ]
    if missing := [name for owner, names in wanted for name in names if not hasattr(owner, name)]:
        raise UnavailableError(
            f"TRL {trl.__version__} lacks {listing(missing)}, which TURDPOTrainer builds on.\n"
            'Run: pip install "trl>=1.20,<1.21"'
        )


def without_terms(batch: Batch) -> Batch:
    """Return a batch or an example without our keys. TRL hands any other key to the model."""
    return {key: value for key, value in batch.items() if key not in (OFFSET, WEIGHT)}


@dataclass(frozen=True)
class TermsCollator:
    """Adds each pair's offset and weight to another collator's batch."""

    collator: Callable[[list[Batch]], Batch]

    def __call__(self, examples: list[Batch]) -> Batch:
        """Return the batch."""
        terms = {key: torch.tensor([row[key] for row in examples]) for key in (OFFSET, WEIGHT)}
        return {**self.collator([without_terms(row) for row in examples]), **terms}


class Recorder:
    """Stands in for the model, and keeps what it returned first, to spare a second pass."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self.outputs: Any = None

    def __call__(self, **inputs: Any) -> Any:
        """Run the model."""
        outputs = self._model(**inputs)
        if self.outputs is None:
            self.outputs = outputs
        return outputs


@contextlib.contextmanager
def setting(owner: object, name: str, value: object) -> Iterator[None]:
    """Give an attribute another value inside the block."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def fast_head() -> Iterator[None]:
    """Suit TRL's output layer to a CPU, inside the block.

    TRL skips prompt and padding positions wherever its `_use_triton` says yes. The kernels ask
    their own copy of that function, and so still choose the right code for the device.
    """
    with (
        setting(utils, "_use_triton", lambda device: True),
        setting(utils, "_CHUNKED_LOGPROB_CHUNK_SIZE", _WORDS_IN_A_TILE),
    ):
        yield
