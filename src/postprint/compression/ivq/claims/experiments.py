"""The jobs behind ivq's claims: train and score one codec, time a layer, encode a large input."""

import dataclasses
import functools
import math
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from postprint.claims import Row, Stopwatch
from postprint.datasets import locate
from postprint.datasets.pictures import load_pictures
from postprint.models.modes import seeded
from ..algorithm import spectra
from ..algorithm.bottlenecks import Bottleneck
from ..algorithm.indices import count_codes, summarize_counts
from ..algorithm.layers import GroupedResidualIVQ, ResidualIVQ
from ..algorithm.network import Network
from ..algorithm.scoring import Evaluation
from ..algorithm.training import Batches, train_network
from ..api import evaluation
from ..api.codec import Codec
from ..api.fitting import plan
from ..files import audio, sources
from ..options import Design

TRAINING_PICTURES, TEST_PICTURES = 5_000, 200
TIMED_SHAPE = (16, 512, 96)
_AUDIO, _IMAGE = Design(modality="audio", sample_rate=8_000), Design(modality="image", patch=4)


@functools.cache
def load_data(name: str) -> tuple[Design, Batches, list[sources.Item]]:
    """Return the codec's shape, the training batches and the test items of a data set."""
    if name == "images":
        pictures = load_pictures("cifar10", train=TRAINING_PICTURES, test=TEST_PICTURES)
        test = [sources.Item(name, pixels) for pixels in pictures.x_test]
        return _IMAGE, Batches(_IMAGE, list(pictures.x_train)), test
    train, test = (
        [sources.read_item(path, _AUDIO) for path in sources.list_files(folder, "audio")]
        for folder in (locate(name) / "train", locate(name) / "test")
    )
    pieces = [audio.level(item.values, item.rate, item.rate)[0] for item in train]
    return _AUDIO, Batches(_AUDIO, pieces), test


def train_and_score(data: str, quantizer: str, options: Row, steps: int, seed: int) -> Row:
    """Train a codec with its tuned recipe and these options, and score it on the test files."""
    shape, batches, test = load_data(data)
    design, recipe = plan(shape, quantizer, steps, seed)
    recipe.options.update(options)
    codec = Codec(design, train_network(design, recipe, batches))
    found = evaluation.score(codec, test, stoi=data == "speech")
    return {**found.scores, **_count_enough_tokens(codec, test, found)}


def _count_enough_tokens(codec: Codec, test: list[sources.Item], found: Evaluation) -> Row:
    """Recordings with too few tokens are coded again, from starts spread over one token."""
    counts, rate, framings = found.counts.copy(), codec.design.sample_rate, 1
    if rate:
        framings = math.ceil(evaluation.ENOUGH_TOKENS / found.scores["tokens"])
        token = codec._network.stride[1] * spectra.count_hop(rate)
        for framing, item in product(range(1, framings), test):
            shifted = dataclasses.replace(item, values=item.values[token * framing // framings :])
            counts += count_codes(codec._unpack(codec._encode(shifted), item.name)[1])
    return {
        **summarize_counts(counts),
        "tokens": int(counts[0].sum()),
        "framings": framings,
        "used_in_one_framing": found.scores["utilization"],
    }


def count_stored(quantizer: str) -> Row:
    """Return how many vectors a quantizer's tables hold, and how many numbers."""
    with torch.random.fork_rng(devices=[]):
        tables = Bottleneck(Design(modality="image", patch=4, quantizer=quantizer), {}).tables
    return {"vectors": sum(map(len, tables)), "numbers": sum(each.numel() for each in tables)}


def time_forward(seed: int, codebook_size: int, repeats: int) -> Row:
    """Return the CPU seconds of one pass in `eval()`, for each variant and for `ResidualVQ`."""
    from vector_quantize_pytorch import ResidualVQ

    with seeded(seed), torch.no_grad():
        x, dim = torch.randn(TIMED_SHAPE), TIMED_SHAPE[-1]
        layers = {
            "yinyang": ResidualIVQ(dim),
            "hierarchical": ResidualIVQ(dim, variant="hierarchical"),
            "residual_vq": ResidualVQ(dim=dim, num_quantizers=4, codebook_size=codebook_size),
        }
        for layer in layers.values():
            layer(x[:1])
            layer.eval()(x)
        seconds = dict.fromkeys(layers, 0.0)
        for _ in range(repeats):
            for name, layer in layers.items():
                with Stopwatch() as watch:
                    layer(x)
                seconds[name] += watch.seconds / repeats
    return seconds


def restore_from_indices(
    seed: int, variant: str, groups: int, codebook_dim: int | None, masked: bool
) -> float:
    """Return the largest difference between an output and what a reloaded layer restores."""
    with seeded(seed), torch.no_grad():
        layer, reloaded = (
            GroupedResidualIVQ(48, groups, variant=variant, codebook_dim=codebook_dim)
            for _ in range(2)
        )
        mask = torch.rand(8, 128) < 0.7 if masked else None
        quantized, indices, _ = layer(torch.randn(8, 128, 48), mask)
        reloaded.load_state_dict(layer.state_dict())
        return float((reloaded.get_output_from_indices(indices) - quantized).abs().max())


def encode_noise(seed: int, shape: list[int], sample_rate: int | None) -> int:
    """Encode a recording or a picture of noise, and return its own size in bytes."""
    generator = np.random.default_rng(seed)
    values: NDArray[Any]
    if sample_rate:
        design, values = Design(modality="audio", sample_rate=16_000), generator.random(shape, "f")
    else:
        design, values = _IMAGE, generator.integers(256, size=shape, dtype=np.uint8)
    torch.manual_seed(seed)  # in a process of its own
    Codec(design, Network(design))._encode(sources.as_item(values, sample_rate, design))
    return int(values.nbytes)
