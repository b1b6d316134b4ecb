"""Score a codec through real bitstreams."""

import math
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from postprint.core.errors import warn
from postprint.core.files import PLOT_SUFFIXES, PathLike, check_output, together
from ..algorithm import spectra
from ..algorithm.indices import CODES, count_codes, summarize_counts
from ..algorithm.scoring import Evaluation, Example, compare_pixels, compare_spectra, measure_stoi
from ..files import audio, sources
from .codec import Codec

ENOUGH_TOKENS = 3_000
_EXAMPLES = 4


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
        from ..display import page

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
            errors, example = compare_spectra(*pair, spectra.count_hop(design.sample_rate))
            heard += measure_stoi(*pair, design.sample_rate) if stoi else []
            extent += len(decoded) / item.rate
        else:
            errors, example = compare_pixels(item.values, decoded)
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


def _level_pair(
    item: sources.Item, decoded: spectra.Samples, rate: int
) -> tuple[spectra.Samples, spectra.Samples]:
    """Both get the original's gain, so that an error of level counts."""
    original, gain = audio.level(item.values, item.rate, rate)
    return original, audio.resample(decoded, item.rate, rate) / np.float32(gain or 1)
