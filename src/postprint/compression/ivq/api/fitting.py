"""Train a codec on files, and score it on a part of them that it did not see."""

import dataclasses
import math
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from postprint import __version__
from postprint.core.cache import cache_folder
from postprint.core.checkpoints import Checkpoints
from postprint.core.checks import check_count, check_number, check_seed
from postprint.core.errors import check_choice, warn
from postprint.core.serialization import hash_of, to_json
from postprint.models.checkpoints import TRAINING_KIND
from postprint.models.devices import choose_device
from ..algorithm.training import Batches, train_network
from ..files import audio, sources
from ..files.training_data import read_training_data
from ..options import MODALITIES, QUANTIZERS, TUNED, Design, Recipe
from . import evaluation
from .codec import Codec


def train_codec(
    files: sources.Files,
    modality: str,
    *,
    quantizer: str = "ivq",
    layers: int = 4,
    size: str = "small",
    steps: int = 2000,
    sample_rate: int | None = None,
    patch: int | None = None,
    codebook_dim: int | None = None,
    learning_rate: float | None = None,
    baseline: str | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Codec:
    """Train a codec. Its `report` has the scores on a held-out tenth.

    The same call resumes an interrupted training, from a checkpoint in the cache.

    Args:
        files: A folder, which is searched at any depth, a file, or a list of either.
        modality: `audio` or `image`.
        quantizer: `ivq` (the yinyang variant), `ivq_hier`, `vq_ema`, `fsq` or `lfq`.
        layers: Codes of 6 bits for each latent vector.
        size: `small` or `base`.
        steps: Batches of 16 crops.
        sample_rate: The rate to code audio at. By default the files' commonest, up to 16,000.
        patch: The side of the square of pixels for one latent vector. By default 4.
        codebook_dim: Project the 24 latent values to this many before quantizing.
        learning_rate: The peak rate. By default it is tuned.
        baseline: A second quantizer to train and score alike. A warning says if it does better.
        seed: Fixes the held-out files, the first weights and the crops.
        device: Where to train.
    """
    started = time.perf_counter()
    check_choice("modality", modality, MODALITIES)
    check_count("steps", steps)
    check_seed(seed)
    paths = sources.list_files(files, modality)
    if modality == "audio" and sample_rate is None:
        sample_rate = _choose_rate(paths)
    if modality == "image" and patch is None:
        patch = 4
    shape = Design(
        modality=modality, layers=layers, size=size, sample_rate=sample_rate, patch=patch
    )
    plans = [plan(shape, quantizer, steps, seed, codebook_dim, learning_rate)]
    if baseline is not None:
        check_choice("baseline", str(baseline).replace("-", "_"), QUANTIZERS)
        plans.append(plan(shape, baseline, steps, seed))
    chosen = choose_device(device)

    data = read_training_data(paths, shape, seed)
    pieces = (part for piece in data.pieces for part in (str(piece.shape), piece))
    key = hash_of(to_json([__version__, plans, chosen.type]), pieces, length=24)
    batches, codecs = Batches(shape, data.pieces), []
    with Checkpoints(cache_folder("ivq", key), TRAINING_KIND) as checkpoints:
        for index, (design, recipe) in enumerate(plans):
            network = train_network(design, recipe, batches, chosen, checkpoints, f"{index}.state")
            codecs.append(Codec(design, network))
        found, *others = (evaluation.score(codec, data.items_to_score()) for codec in codecs)

    evaluation.warn_of_few_tokens(found)
    for other in others:
        _warn_if_beaten(found.scores, other.scores)
    codecs[0].report = {
        **found.scores,
        "evaluated_on": "held_out" if data.is_held_out else "training",
        "steps": steps,
        "baseline": others[0].scores if others else None,
        "seconds": time.perf_counter() - started,
    }
    return codecs[0]


def plan(
    shape: Design,
    quantizer: str,
    steps: int,
    seed: int,
    codebook_dim: int | None = None,
    learning_rate: float | None = None,
) -> tuple[Design, Recipe]:
    """Return the design and the recipe of a quantizer, as tuned where nothing else is given."""
    name = str(quantizer).replace("-", "_")
    check_choice("quantizer", name, QUANTIZERS)
    tuned_rate, options = TUNED[shape.modality][name]
    if learning_rate is None:
        learning_rate = tuned_rate * (1 if shape.size == "small" else 0.3)
    check_number("learning_rate", learning_rate, above=0)
    design = dataclasses.replace(shape, quantizer=name, codebook_dim=codebook_dim)
    return design, Recipe(steps, seed, float(learning_rate), dict(options))


def _choose_rate(paths: Sequence[Path]) -> int:
    rates = [rate for path in paths[:: len(paths) // 200 + 1] if (rate := audio.peek_rate(path))]
    return min(max(statistics.mode(rates or [16_000]), 4_000), 16_000)


def _warn_if_beaten(own: dict[str, Any], other: dict[str, Any]) -> None:
    if own["modality"] == "audio":
        lead = own["lsd_db"] - other["lsd_db"]
    else:
        lead = (other["psnr_db"] or math.inf) - (own["psnr_db"] or math.inf)
    if lead > 0:
        warn(
            "baseline_wins",
            f"{other['quantizer']} did better on these files, by {lead:.2f} dB on one seed. Use "
            f'`quantizer="{other["quantizer"]}"` if reconstruction is all that counts.',
        )
