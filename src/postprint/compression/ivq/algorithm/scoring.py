"""How far a decoded recording or picture is from its original."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from postprint.core.arrays import Integers
from . import spectra

_EXAMPLE_FRAMES, _EXAMPLE_SIDE = 375, 192
_PIECE_FRAMES, _PIECE_ROWS, _STOI_SECONDS = 4_096, 128, 30


@dataclass(frozen=True)
class Example:
    """The start of a spectrogram, in dB, or the middle of a picture, before and after coding."""

    name: str
    original: NDArray[Any]
    decoded: NDArray[Any]


@dataclass
class Evaluation:
    """The figures, how often each layer took each code, and a few things to look at."""

    counts: Integers
    scores: dict[str, Any] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)


_Comparison = tuple[tuple[float, int], tuple[NDArray[Any], NDArray[Any]]]


def compare_spectra(original: spectra.Samples, decoded: spectra.Samples, hop: int) -> _Comparison:
    """Return the sum and the count of squared errors in dB, and the start of each spectrogram."""

    def decibels(samples: spectra.Samples, start: int, most: int) -> NDArray[Any]:
        cut = spectra.cut_frames(samples, hop, start, min(start + most, frames))
        return (spectra.analyze(torch.from_numpy(cut), hop) * spectra.DECIBELS_PER_UNIT).numpy()

    frames, squares, values = -(-len(original) // hop), 0.0, 0
    for start in range(0, frames, _PIECE_FRAMES):
        errors = decibels(original, start, _PIECE_FRAMES) - decibels(decoded, start, _PIECE_FRAMES)
        squares, values = squares + float(np.square(errors).sum()), values + errors.size
    shown = decibels(original, 0, _EXAMPLE_FRAMES), decibels(decoded, 0, _EXAMPLE_FRAMES)
    return (squares, values), shown


def compare_pixels(original: NDArray[Any], decoded: NDArray[Any]) -> _Comparison:
    """Return the sum and the count of squared errors, and the middle of each picture."""
    squares = 0.0
    for start in range(0, len(original), _PIECE_ROWS):
        rows = slice(start, start + _PIECE_ROWS)
        squares += float(np.square(original[rows].astype(np.int32) - decoded[rows]).sum())
    top, left = (max(side - _EXAMPLE_SIDE, 0) // 2 for side in original.shape[:2])
    middle = slice(top, top + _EXAMPLE_SIDE), slice(left, left + _EXAMPLE_SIDE)
    return (squares, original.size), (original[middle].copy(), decoded[middle].copy())


def measure_stoi(
    original: spectra.Samples, decoded: spectra.Samples, rate: int
) -> list[tuple[float, int]]:
    """Return the STOI and the length of each piece that has enough sound for one."""
    import pystoi

    count, found = math.ceil(len(original) / (rate * _STOI_SECONDS)), []
    pieces = zip(np.array_split(original, count), np.array_split(decoded, count), strict=True)
    for clean, coded in pieces:
        if len(clean) > 0.4 * rate and clean.any():
            with warnings.catch_warnings(record=True, action="always") as complaints:
                value = float(pystoi.stoi(clean, coded, rate))
            if not any(each.category is RuntimeWarning for each in complaints):
                found.append((value, len(clean)))
    return found
