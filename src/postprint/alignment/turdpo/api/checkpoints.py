"""Keep a command's training safe: checkpoints by the clock and at Ctrl-C, and a whole result."""

import contextlib
import json
import math
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from transformers import TrainerCallback

from postprint.core.errors import InputError, UnavailableError
from postprint.core.files import move_outputs
from postprint.core.interrupts import holding_ctrl_c
from postprint.core.progress import note, progress
from .trainer import TURDPOTrainer

_SECONDS_BETWEEN_CHECKPOINTS = 300.0


def train_resuming(trainer: TURDPOTrainer, folder: Path) -> None:
    """Train to the end, from the folder's last whole checkpoint if it has one."""
    checkpoint = _last_checkpoint(folder)
    if checkpoint:
        _check_whole(Path(checkpoint))
        note(f"Resuming from {checkpoint}.")
    # TRL would write a README.md at each checkpoint, over any that the user has put there.
    vars(trainer)["create_model_card"] = lambda **_: None
    with holding_ctrl_c() as pressed, contextlib.ExitStack() as stack:
        trainer.add_callback(_Keeper(stack, pressed))
        stack.enter_context(_writing_to(folder))
        stack.enter_context(contextlib.suppress(_Finished))
        try:
            trainer.train(resume_from_checkpoint=checkpoint)
        except RuntimeError as error:
            if trainer.control.should_save:  # this is how `torch.save` reports a full disk
                raise OSError(error) from error
            raise


def save_result(trainer: TURDPOTrainer, folder: Path) -> list[Path]:
    """Write the model, its tokenizer and the calibrator, all of them or none."""
    with _writing_to(folder), tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging:
        trainer.save_model(staging)
        # The arguments are a pickle, and `run.json` has them.
        written = [path for path in Path(staging).iterdir() if path.name != "training_args.bin"]
        return move_outputs(written, folder)


class _Finished(Exception):
    """The checkpoint is of the last step. Left alone, transformers would take one more."""


class _Keeper(TrainerCallback):
    """Shows the progress, and says when to save and to stop."""

    def __init__(self, stack: contextlib.ExitStack, pressed: threading.Event) -> None:
        self._stack, self._pressed, self._saved = stack, pressed, time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        left = state.max_steps - state.global_step
        if left <= 0:
            raise _Finished
        self._advance = self._stack.enter_context(progress("training", left))

    def on_log(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if not all(math.isfinite(others["logs"].get(key, 0)) for key in ("loss", "grad_norm")):
            raise InputError(
                f"Training diverged at step {state.global_step}. Lower `learning_rate`, and name "
                "a new `out`."
            )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._advance(1)
        control.should_training_stop |= self._pressed.is_set()
        is_due = time.monotonic() - self._saved > _SECONDS_BETWEEN_CHECKPOINTS
        if is_due or control.should_training_stop:
            control.should_save, self._saved = True, time.monotonic()


def _last_checkpoint(folder: Path) -> str | None:
    """Return the latest checkpoint whose state, which is written last, can be read."""
    steps = {}
    for state in folder.glob("checkpoint-*/trainer_state.json"):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            steps[str(state.parent)] = json.loads(state.read_bytes())["global_step"]
    return max(steps, key=steps.__getitem__, default=None)


def _check_whole(checkpoint: Path) -> None:
    """Refuse a checkpoint with a part missing or cut short, which transformers might skip."""
    weights = sorted(checkpoint.glob("*model*.safetensors")) or [checkpoint / "model.safetensors"]
    states = [checkpoint / name for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth")]
    for path in (*weights, *checkpoint.glob("reference.safetensors"), *states):
        if not _opens(path):
            raise InputError(
                f"{path}: it is missing or damaged, so the run cannot resume. Restore it, or "
                f"delete {checkpoint} to train from the start."
            )


def _opens(path: Path) -> bool:
    if path.suffix != ".safetensors":
        return zipfile.is_zipfile(path)
    with contextlib.suppress(OSError, SafetensorError), safe_open(path, "pt"):
        return True
    return False


@contextlib.contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise UnavailableError(
            f"{folder}: a checkpoint or the model could not be written or read ({error}).\n"
            "Check the free space, and run the same command again."
        ) from error
