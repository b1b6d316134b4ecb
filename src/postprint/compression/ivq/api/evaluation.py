"""Score a codec through real bitstreams."""

import math
import time
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from postprint.compression.ivq.algorithm import spectra
from postprint.compression.ivq.algorithm.indices import CODES, count_codes, summarize_counts
from postprint.compression.ivq.api.codec import Codec
from postprint.compression.ivq.files import audio, sources
from postprint.core.arrays import Integers
from postprint.core.errors import warn
from postprint.core.files import PLOT_SUFFIXES, PathLike, check_output, together

_EXAMPLES, _EXAMPLE_FRAMES, _EXAMPLE_SIDE = 4, 375, 192
ENOUGH_TOKENS = 3_000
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


def evaluate(
    codec: Codec,
    files: sources.Files,
    *,
    plot: PathLike | None = None,
    html: PathLike | None = None,
) -> dict[str, Any]:
    """Encode and decode files, and return the dict that `evaluate --json` prints.

    Args:
        codec: The codec to score.
        files: A folder, which is searched at any depth, a file, or a list of either.
        plot: Where to draw some reconstructions and the use of each code.
        html: Where to write a report with those and the figures.
    """
    paths = sources.list_files(files, codec.design.modality)
    if plot or html:
        from postprint.compression.ivq.display import page

        for path, suffixes in ((plot, PLOT_SUFFIXES), (html, ())):
            if path:
                check_output(path, inputs=paths, suffixes=suffixes)
    found = score(codec, sources.read_items(paths, codec.design, "scoring"))
    warn_of_few_tokens(found)
    with together():
        written = [page.save_figure(found, plot)] if plot else []
        written += [page.save_report(found, html)] if html else []
    return {**found.scores, "files": written}


def score(codec: Codec, items: Iterable[sources.Item], *, stoi: bool = True) -> Evaluation:
    """Pool the errors of items, which are held one at a time."""
    design, started = codec.design, time.perf_counter()
    found = Evaluation(np.zeros((design.layers, CODES), dtype=np.int64))
    files = size = values = 0
    extent = squares = 0.0
    heard: list[tuple[float, int]] = []
    for item in items:
        data = codec._encode(item)
        header, codes = codec._unpack(data, item.name)
        decoded = codec._restore(header, codes)
        if design.sample_rate:
            pair = _level_pair(item, decoded, design.sample_rate)
            errors, example = _compare_spectra(*pair, spectra.count_hop(design.sample_rate))
            heard += _measure_stoi(*pair, design.sample_rate) if stoi else []
            extent += len(decoded) / item.rate
        else:
            errors, example = _compare_pixels(item.values, decoded)
            extent += math.prod(header.size)
        files, size = files + 1, size + len(data)
        squares, values = squares + errors[0], values + errors[1]
        found.counts += count_codes(codes)
        if len(found.examples) < _EXAMPLES:
            found.examples.append(Example(item.name, *example))
    figures: dict[str, float | None]
    if design.sample_rate:
        weighted = sum(value * length for value, length in heard)
        figures = {
            "bitrate": 8 * size / extent,
            "lsd_db": math.sqrt(squares / values),
            "stoi": weighted / sum(length for _, length in heard) if heard else None,
        }
    else:
        psnr = 10 * math.log10(255**2 * values / squares) if squares else None
        figures = {"bits_per_pixel": 8 * size / extent, "psnr_db": psnr}
    found.scores = {
        "modality": design.modality,
        "quantizer": design.quantizer,
        "n_files": files,
        "bytes": size,
        **figures,
        "tokens": int(found.counts[0].sum()),
        **summarize_counts(found.counts),
        "codebook_vectors": sum(map(len, codec._network.bottleneck.tables)),
        "seconds": time.perf_counter() - started,
    }
    return found


def warn_of_few_tokens(found: Evaluation) -> None:
    """Say so if the use of codes was counted on too little."""
    if (tokens := found.scores["tokens"]) < ENOUGH_TOKENS:
        warn(
            "few_tokens",
            f"Code use was counted on {tokens:,} tokens, so it reads low. Evaluate on "
            f"{ENOUGH_TOKENS:,} or more.",
        )


_Comparison = tuple[tuple[float, int], tuple[NDArray[Any], NDArray[Any]]]


def _level_pair(
    item: sources.Item, decoded: spectra.Samples, rate: int
) -> tuple[spectra.Samples, spectra.Samples]:
    """Both get the original's gain, so that an error of level counts."""
    original, gain = audio.level(item.values, item.rate, rate)
    return original, audio.resample(decoded, item.rate, rate) / np.float32(gain or 1)


def _compare_spectra(original: spectra.Samples, decoded: spectra.Samples, hop: int) -> _Comparison:
    def decibels(samples: spectra.Samples, start: int, most: int) -> NDArray[Any]:
        cut = spectra.cut_frames(samples, hop, start, min(start + most, frames))
        return (spectra.analyze(torch.from_numpy(cut), hop) * spectra.DECIBELS_PER_UNIT).numpy()

    frames, squares, values = -(-len(original) // hop), 0.0, 0
    for start in range(0, frames, _PIECE_FRAMES):
        errors = decibels(original, start, _PIECE_FRAMES) - decibels(decoded, start, _PIECE_FRAMES)
        squares, values = squares + float(np.square(errors).sum()), values + errors.size
    shown = decibels(original, 0, _EXAMPLE_FRAMES), decibels(decoded, 0, _EXAMPLE_FRAMES)
    return (squares, values), shown


def _compare_pixels(original: NDArray[Any], decoded: NDArray[Any]) -> _Comparison:
    squares = 0.0
    for start in range(0, len(original), _PIECE_ROWS):
        rows = slice(start, start + _PIECE_ROWS)
        squares += float(np.square(original[rows].astype(np.int32) - decoded[rows]).sum())
    top, left = (max(side - _EXAMPLE_SIDE, 0) // 2 for side in original.shape[:2])
    middle = slice(top, top + _EXAMPLE_SIDE), slice(left, left + _EXAMPLE_SIDE)
    return (squares, original.size), (original[middle].copy(), decoded[middle].copy())


def _measure_stoi(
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
