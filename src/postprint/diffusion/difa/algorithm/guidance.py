"""The method itself: push a clean prediction away from the consensus of those before it."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from postprint.core.errors import InputError
from ..options import GuidanceOptions

_BOX = (1 / 5,) * 5
_BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
_FLOOR = 1e-6


def log_snr_of(signal: float, noise: float) -> float:
    """Return the log signal-to-noise ratio of `signal * x0 + noise * eps`, kept finite."""
    return 2 * math.log(max(signal, _FLOOR) / max(noise, _FLOOR))


def widen(values: Tensor) -> Tensor:
    """Return half precision as float32, and anything wider as it is."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


@dataclass(frozen=True)
class _Prediction:
    """A prediction's frequency bands, stacked on a new first axis, each standardized."""

    log_snr: float
    bands: Tensor
    mean: Tensor
    deviation: Tensor


class Guidance:
    """Remembers the raw predictions of one run, and finds the correction to the next."""

    def __init__(self, settings: GuidanceOptions) -> None:
        self.settings = settings
        self._history: deque[_Prediction] = deque(maxlen=int(settings.window))
        self._held: list[_Prediction] = []
        self._form: object = None

    def reset(self) -> None:
        """Forget the run so far."""
        self._history.clear()
        self._held.clear()

    def correct(
        self, clean: Tensor, log_snr: float, *, packed: bool = False, hold: bool = False
    ) -> Tensor | None:
        """Return what to add to a prediction, or `None` if it is a run's first.

        Args:
            clean: The predicted clean sample, in float32 or wider, with the batch first.
            log_snr: The log signal-to-noise ratio of the sample that it was predicted from.
            packed: Unless the layout is stated, three axes mean tokens, not channels and time.
            hold: Keep it out of the history until after the next call, as Heun's first stage is.
        """
        if self._form != (form := (clean.shape, clean.dtype, clean.device)):
            self.reset()
            self._form = form
        layout = self.settings.layout
        flat = layout == "flat" or clean.ndim == 2 or (layout == "auto" and packed)
        arranged = self._arrange(clean, flat)
        # A video's frames are pictures of their own.
        frames = arranged.flatten(0, 1) if arranged.ndim == 5 else arranged
        current = _split(frames, log_snr, flat)
        change = self._guide(frames, current, flat) if self._history else None
        self._held.append(current)
        if not hold:
            self._history.extend(self._held)
            self._held.clear()
        if change is None:
            return None
        if flat:
            return change.reshape(clean.shape)
        return change.reshape(arranged.shape).movedim(_channels(clean), self.settings.channel_dim)

    def _arrange(self, clean: Tensor, flat: bool) -> Tensor:
        """Return `(batch, [frames,] channels, *space)`."""
        if clean.ndim < 2 or (clean.ndim > 5 and not flat):
            raise InputError(
                f"sample: expected a batch with 2 to 5 axes, found shape {tuple(clean.shape)}. "
                'Put the batch first, and use layout="flat" for more axes.'
            )
        if flat:
            return clean.reshape(len(clean), 1, -1)
        if not -clean.ndim < self.settings.channel_dim < clean.ndim:
            raise InputError(
                f"channel_dim: a sample of shape {tuple(clean.shape)} has no axis "
                f"{self.settings.channel_dim} after the batch's. Name its axis of channels."
            )
        return clean.movedim(self.settings.channel_dim, _channels(clean))

    def _guide(self, clean: Tensor, current: _Prediction, flat: bool) -> Tensor:
        """Return `strength s / (a + s) (G r + (1 - sigmoid(l)) (r - G r))`. `across` is `r`."""
        deviation = clean - self._consensus(clean, current)
        across = deviation - clean * _dot(deviation, clean) / (_dot(clean, clean) + 1e-8)
        if not flat:
            coarse = _smooth(across, _BINOMIAL)
            across = coarse + _sigmoid(-current.log_snr) * (across - coarse)
        # The gain is noise / (signal + noise), which is 1 - t on a flow path.
        return self.settings.strength * _sigmoid(-current.log_snr / 2) * across

    def _consensus(self, clean: Tensor, current: _Prediction) -> Tensor:
        """Return the aligned `q`, averaged under `softmax(-|l - l_q| + structure cos(q, p))`."""
        aligned, scores = [], []
        for past in self._history:
            moved = (past.bands * current.deviation + current.mean).sum(dim=0)
            score = torch.full_like(current.mean[0, :, :1], -abs(current.log_snr - past.log_snr))
            if self.settings.structure:
                norms = (_dot(moved, moved) * _dot(clean, clean)).sqrt().clamp_min(1e-8)
                score = score + self.settings.structure * _dot(moved, clean) / norms
            aligned.append(moved)
            scores.append(score)
        return (torch.stack(scores).softmax(dim=0) * torch.stack(aligned)).sum(dim=0)


def _channels(clean: Tensor) -> int:
    return 2 if clean.ndim == 5 else 1


def _split(clean: Tensor, log_snr: float, flat: bool) -> _Prediction:
    if flat:
        bands = clean[None]
    else:
        low = _smooth(clean, _BOX)
        bands = torch.stack([low, clean - low])
    space = tuple(range(3, bands.ndim))
    mean = bands.mean(dim=space, keepdim=True)
    centered = bands - mean
    deviation = centered.square().mean(dim=space, keepdim=True).clamp_min(_FLOOR**2).sqrt()
    return _Prediction(log_snr, centered / deviation, mean, deviation)


def _smooth(values: Tensor, taps: Sequence[float]) -> Tensor:
    """Filter each axis after the channels, with zeros outside.

    These are shifted sums, since autocast would run a convolution in half precision.
    """
    shape = values.shape
    values = functional.pad(values, [len(taps) // 2] * 2 * (len(shape) - 2))
    for axis in range(2, len(shape)):
        total = taps[0] * values.narrow(axis, 0, shape[axis])
        for shift in range(1, len(taps)):
            total.add_(values.narrow(axis, shift, shape[axis]), alpha=taps[shift])
        values = total
    return values


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(dim=tuple(range(1, first.ndim)), keepdim=True)


def _sigmoid(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2
