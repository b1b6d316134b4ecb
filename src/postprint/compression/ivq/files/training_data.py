"""Read training files into memory, up to a limit, and hold a tenth of them out."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.errors import InputError, warn
from ..options import Design
from . import audio, sources

MAX_BYTES = 2_000_000_000
_PIECE_SECONDS, _PIECE_SIDE = 4, 128


@dataclass(frozen=True)
class TrainingData:
    """Pieces to train on, and what to score on: whole `files`, or the `tails` of a few."""

    design: Design
    pieces: list[NDArray[Any]]
    files: list[str]
    tails: list[sources.Item]
    is_held_out: bool

    def items_to_score(self) -> Iterator[sources.Item]:
        """Yield the held-out items, reading whole files again."""
        yield from self.tails
        yield from (sources.read_item(file, self.design) for file in self.files)


def read_training_data(paths: Sequence[Path], design: Design, seed: int) -> TrainingData:
    """Hold out a tenth of the files or, of fewer than ten, the last tenth of each."""
    generator = np.random.default_rng(seed)
    pieces: dict[str, list[NDArray[Any]]] = {}
    tails, room, thinned = [], MAX_BYTES, 0
    for item in sources.read_items(paths, design, "reading"):
        values, cut = item.values, len(item.values) - len(item.values) // 10
        if len(paths) < 10 and cut < len(values):
            tails.append(dataclasses.replace(item, values=values[cut:].copy()))
            values = values[:cut]
        if design.sample_rate:
            values, _ = audio.level(values, item.rate, design.sample_rate)
        share = room // (len(paths) - len(pieces))  # what small files leave goes to later ones
        thinned += values.nbytes > share
        kept = [values] if values.nbytes <= share else _thin(values, share, design, generator)
        pieces[item.name] = kept
        room -= sum(piece.nbytes for piece in kept)
    names = list(pieces)
    held = [names[row] for row in sorted(generator.permutation(len(names))[: len(names) // 10])]
    for name in held:
        del pieces[name]
    training = list(itertools.chain.from_iterable(pieces.values()))
    if design.sample_rate and not any(piece.any() for piece in training):
        raise InputError(f"{paths[0]}: the training files hold only silence. Add some with sound.")
    if thinned:
        warn(
            "training_sampled",
            f"The files exceed {MAX_BYTES / 1e9:g} GB in memory, so training sees random parts of "
            f"{thinned:,} of them.",
        )
    is_held_out = bool(held or tails)
    if not is_held_out:
        warn("not_held_out", "Too little to hold any out: the scores are of the training files.")
    return TrainingData(design, training, held if is_held_out else names, tails, is_held_out)


def _thin(
    values: NDArray[Any], share: int, design: Design, generator: np.random.Generator
) -> list[NDArray[Any]]:
    if design.sample_rate:
        parts = _split(values, _PIECE_SECONDS * design.sample_rate, 0)
    else:
        strips = _split(values, _PIECE_SIDE, 0)
        parts = [part for strip in strips for part in _split(strip, _PIECE_SIDE, 1)]
    kept = []
    for index in generator.permutation(len(parts)):
        # A last piece is kept by chance, so the total fits even when a share is under one piece.
        if generator.random() * parts[index].nbytes >= share:
            break
        kept.append(parts[index].copy())
        share -= parts[index].nbytes
    return kept


def _split(values: NDArray[Any], size: int, axis: int) -> list[NDArray[Any]]:
    return np.array_split(values, -(-values.shape[axis] // size), axis=axis)
