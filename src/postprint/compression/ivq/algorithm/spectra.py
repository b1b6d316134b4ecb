"""Waveforms to log-magnitude spectrograms, and back by Griffin-Lim.

Frame `i` is centered on sample `i * hop`. Beyond its ends a waveform is silent.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Samples = NDArray[np.float32]

LEVEL = 0.05
HOPS_PER_WINDOW = 4
_FLOOR, _SHIFT, _SCALE = 0.003, 3.0, 1.5
DECIBELS_PER_UNIT = _SCALE * 20 / math.log(10)
_ROUNDS, _MOMENTUM = 32, 0.5
_PIECE_FRAMES, _MARGIN_FRAMES = 1_024, 16


def count_hop(rate: int) -> int:
    """Return the samples from one frame to the next: 8 ms."""
    return round(rate * 0.008)


def count_bins(rate: int) -> int:
    """Return the number of frequencies in a frame."""
    return count_hop(rate) * HOPS_PER_WINDOW // 2 + 1


def cut_frames(samples: Samples, hop: int, start: int, stop: int) -> Samples:
    """Return the samples that frames `start` to `stop` see."""
    first, last = (start - HOPS_PER_WINDOW // 2) * hop, (stop - 1 + HOPS_PER_WINDOW // 2) * hop
    inside = samples[max(first, 0) : last]
    before = max(-first, 0)
    return np.pad(inside, (before, last - first - before - len(inside)))


def analyze(samples: Tensor, hop: int) -> Tensor:
    """Return the features of every whole window, shape `(..., frames, bins)`."""
    return ((_magnitudes(_transform(samples, hop)) + _FLOOR).log() + _SHIFT) / _SCALE


def synthesize(read: Callable[[int, int], Tensor], frames: int, hop: int) -> Samples:
    """Return `frames * hop` samples whose features are near `read(start, stop)`.

    It works a piece at a time. Frames that touch finished samples keep their phases, so the
    pieces join without a seam.
    """
    samples = np.empty(frames * hop, dtype=np.float32)
    generator = torch.Generator().manual_seed(0)
    settled = torch.empty(0, hop * HOPS_PER_WINDOW // 2 + 1, dtype=torch.complex64)
    for start in range(0, frames, _PIECE_FRAMES):
        stop = min(start + _PIECE_FRAMES, frames)
        first, last = max(start - _MARGIN_FRAMES, 0), min(stop + _MARGIN_FRAMES, frames)
        # No waveform at this level comes near the cap, which keeps exp finite.
        logarithms = (read(first, last) * _SCALE - _SHIFT).clamp_max(12)
        spectrum = _griffin_lim((logarithms.exp() - _FLOOR).clamp_min(0), settled, hop, generator)
        piece = _invert(spectrum, hop)[(start - first) * hop : (stop - first) * hop]
        samples[start * hop : stop * hop] = piece.numpy()
        settled = spectrum[stop - _MARGIN_FRAMES - first : stop + HOPS_PER_WINDOW - first]
    return samples


def _griffin_lim(
    magnitudes: Tensor, settled: Tensor, hop: int, generator: torch.Generator
) -> Tensor:
    angles = 2 * math.pi * torch.rand(magnitudes.shape, generator=generator)
    spectrum = torch.polar(magnitudes, angles)
    spectrum[: len(settled)] = settled
    previous, edge = torch.zeros_like(spectrum), HOPS_PER_WINDOW // 2 * hop
    for _ in range(_ROUNDS):
        samples = torch.nn.functional.pad(_invert(spectrum, hop), (edge, edge - hop))
        rebuilt = _transform(samples, hop)
        ahead = rebuilt + _MOMENTUM * (rebuilt - previous)
        lengths = _magnitudes(ahead).clamp_min(1e-12)
        spectrum, previous = ahead * (magnitudes / lengths), rebuilt
        spectrum[: len(settled)] = settled
    return spectrum


def _magnitudes(spectrum: Tensor) -> Tensor:
    """Several times faster than the complex `abs`, which guards against overflow."""
    return (spectrum.real.square() + spectrum.imag.square()).sqrt()


def _transform(samples: Tensor, hop: int) -> Tensor:
    size = HOPS_PER_WINDOW * hop
    window = torch.hann_window(size, dtype=samples.dtype)
    spectrum: Tensor = torch.fft.rfft(samples.unfold(-1, size, hop) * window)
    return spectrum


def _invert(spectrum: Tensor, hop: int) -> Tensor:
    """Overlap and add, to the waveform with the least squared error."""
    frames, window = len(spectrum), torch.hann_window(HOPS_PER_WINDOW * hop)
    parts = (torch.fft.irfft(spectrum) * window).view(frames, HOPS_PER_WINDOW, hop)
    sums, weights = torch.zeros(2, frames + HOPS_PER_WINDOW - 1, hop)
    for offset, weight in enumerate(window.square().view(HOPS_PER_WINDOW, hop)):
        sums[offset : offset + frames] += parts[:, offset]
        weights[offset : offset + frames] += weight
    kept = slice(HOPS_PER_WINDOW // 2, HOPS_PER_WINDOW // 2 + frames)
    return torch.flatten(sums[kept] / weights[kept])
