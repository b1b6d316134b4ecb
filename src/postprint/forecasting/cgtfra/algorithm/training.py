"""Train a network, keeping its best epoch, so that an interrupted fit can resume."""

import dataclasses
import math
import time
from dataclasses import dataclass, field

import numpy as np
import torch

from postprint.core.arrays import Integers
from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError
from postprint.core.progress import note, progress
from postprint.models.checkpoints import TrainingCheckpoint
from .network import drawing_from
from .predictors import Neural
from .scoring import measure_errors
from .windows import Split, Windows, in_groups

EPOCH_WINDOWS = 20_000
_PATIENCE = 3


@dataclass
class Position:
    """How far training has come: the next batch, and each finished epoch's validation loss."""

    batch: int = 0
    losses: list[float] = field(default_factory=list)

    @property
    def epoch(self) -> int:
        """The epoch under way, from 0."""
        return len(self.losses)

    @property
    def epochs_since_best(self) -> int:
        """The finished epochs after the one with the lowest loss."""
        return self.epoch - 1 - int(np.argmin(self.losses)) if self.losses else 0


class Training:
    """One network's training. Every draw depends on the seed, the epoch and the batch alone.

    If the split has no validation rows, the last epoch is kept.
    """

    def __init__(self, model: Neural, windows: Windows, split: Split) -> None:
        self._model, self._windows, self._split = model, windows, split
        self._recipe, self._network = model.recipe, model.network
        self._optimizer = torch.optim.Adam(self._network.parameters(), fused=True)
        self._best = self._copy_weights()
        self._position = Position()
        # A sparse series is fitted for its mean, since its median is often zero.
        self._is_squared = windows.scaling.sparse | (self._recipe.loss == "mse")
        self._squared = torch.from_numpy(self._is_squared[:, None]).to(model.device)

    @property
    def best_epoch(self) -> int:
        """The epoch that is kept, from 0."""
        return self._position.epoch - 1 - self._position.epochs_since_best

    def run(self, label: str, store: Checkpoints) -> None:
        """Train to the end, and leave the best epoch's weights in the network."""
        recipe, origins = self._recipe, self._split.training
        checkpoint = TrainingCheckpoint(store, label, self._network, self._optimizer)
        if saved := checkpoint.restore():
            self._position, self._best = Position(**saved[0]), saved[1]["best"]
            note(f"Resuming an unfinished fit, after {self._position.epoch} epochs.")
        position, drawn = self._position, min(len(origins), EPOCH_WINDOWS)
        left = (recipe.epochs - position.epoch) * drawn - position.batch * recipe.batch_size
        if len(self._split.validation):
            self._announce(label, left)
        with (
            progress(label, left, unit="window") as advance,
            checkpoint.autosaving(
                lambda: dataclasses.asdict(position), best=self._best
            ) as step_done,
            torch.enable_grad(),
        ):
            while position.epoch < recipe.epochs and position.epochs_since_best < _PATIENCE:
                order = np.random.default_rng([recipe.seed, position.epoch]).permutation(origins)
                self._optimizer.param_groups[0]["lr"] = recipe.rate(position.epoch)
                self._network.train()
                for batch in in_groups(order[:drawn], recipe.batch_size)[position.batch :]:
                    with drawing_from(
                        self._model.device, recipe.seed, position.epoch, position.batch
                    ):
                        self.step(batch)
                    position.batch += 1
                    advance(len(batch))
                    step_done()
                self._end_epoch()
        self._network.load_state_dict(self._best)
        self._network.eval().zero_grad()

    def step(self, batch: Integers) -> None:
        """Update the weights from a batch of origins."""
        self.accumulate_gradients(batch)
        self._optimizer.step()

    def accumulate_gradients(self, batch: Integers) -> None:
        """Find the gradient of `error + align_weight * misalignment`, a few windows at a time."""
        self._optimizer.zero_grad()
        targets = self._model.tensor(self._windows.targets(batch))
        known = ~targets.isnan()
        weights, targets = known / known.sum().clamp_min(1), targets.nan_to_num()
        for start in range(0, len(batch), self._network.chunk):
            rows = slice(start, start + self._network.chunk)
            output = self._model.run(self._windows, batch[rows])
            errors = output.forecasts - targets[rows]
            errors = torch.where(self._squared, errors.square(), errors.abs())
            loss = (errors * weights[rows]).sum()
            if "cal" in self._recipe.parts and self._recipe.align_weight:
                share = len(errors) / len(batch)
                loss = loss + self._recipe.align_weight * share * output.misalignment()
            torch.autograd.backward(loss)

    def _end_epoch(self) -> None:
        self._network.eval()
        loss = self._validation_loss() if len(self._split.validation) else -self._position.epoch
        if not math.isfinite(loss):
            raise InputError(
                f"{self._windows.panel.source}: training diverged in epoch "
                f"{self._position.epoch + 1}. Lower `learning_rate`, or look for extreme values."
            )
        self._position.losses.append(loss)
        self._position.batch = 0
        if not self._position.epochs_since_best:
            self._best.update(self._copy_weights())

    def _validation_loss(self) -> float:
        errors = measure_errors(self._model, self._windows, self._split.validation)
        counts, absolute, squared = errors.by_series
        return float(np.where(self._is_squared, squared, absolute).sum() / counts.sum())

    def _announce(self, label: str, windows_left: int) -> None:
        """Say how long training may take, from the time of a trial pass."""
        trial = self._split.training[: min(self._network.chunk, self._recipe.batch_size)]
        for _ in range(2):  # the first pass also starts torch's kernels
            started = time.perf_counter()
            with torch.enable_grad():
                self.accumulate_gradients(trial)
        seconds = 1.4 * (time.perf_counter() - started) * windows_left / len(trial)
        note(f"Training {label} on {self._model.device}: up to about {_duration(seconds)}.")

    def _copy_weights(self) -> dict[str, torch.Tensor]:
        return {name: value.clone() for name, value in self._network.state_dict().items()}


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5_400 else f"{seconds / 3_600:.1f} h"
