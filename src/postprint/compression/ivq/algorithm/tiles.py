"""Run a network over a recording or a picture of any size, a tile at a time.

A tile is read with a margin as wide as the network can see, so no cut changes the result.
"""

import copy
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from postprint.core.images import Pixels
from postprint.core.progress import progress
from . import spectra
from .indices import Codes
from .network import Network, run_channels_last

Tile = tuple[slice, ...]  # rows and columns of latent vectors
Grid = tuple[int, int]

AUDIO_TILE = 1_024
PICTURE_TILE = 96


def encode_samples(network: Network, samples: spectra.Samples, hop: int, grid: Grid) -> Codes:
    """Return the codes of leveled samples, shape `(1, columns, layers)`."""

    def read(tile: Tile) -> Tensor:
        _, frames = _scale(tile, network)
        cut = spectra.cut_frames(samples, hop, frames.start, frames.stop)
        return spectra.analyze(torch.from_numpy(cut).double(), hop)[None]

    # In single precision the order of sums depends on the tile, and can tip a near tie.
    encoder = copy.deepcopy(network.encoder).double()
    return _encode(network, encoder, read, grid, AUDIO_TILE)


def encode_pixels(network: Network, pixels: Pixels, grid: Grid) -> Codes:
    """Return the codes of a picture, whose edges are repeated to fill the last patches."""

    def read(tile: Tile) -> Tensor:
        rows, columns = _scale(tile, network)
        cut = pixels[rows, columns]
        missing = rows.stop - rows.start - len(cut), columns.stop - columns.start - cut.shape[1]
        filled = np.pad(cut, [(0, missing[0]), (0, missing[1]), (0, 0)], mode="edge")
        return torch.from_numpy(filled) / 127.5 - 1

    return _encode(network, network.encoder, read, grid, _picture_tile(network))


def decode_samples(network: Network, codes: Codes, hop: int) -> spectra.Samples:
    """Return leveled samples, up to the end of the last latent vector."""
    grid, stride = (1, codes.shape[1]), network.stride[1]

    def read(start: int, stop: int) -> Tensor:
        tile = slice(0, 1), slice(start // stride, stop // stride)
        return _decode(network, codes, tile)[0]

    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return spectra.synthesize(read, grid[1] * stride, hop)


def decode_pixels(network: Network, codes: Codes, height: int, width: int) -> Pixels:
    """Return the picture."""
    pixels = np.empty((height, width, 3), dtype=np.uint8)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for tile in _tiles((len(codes), codes.shape[1]), _picture_tile(network), "decoding"):
            values = ((_decode(network, codes, tile) + 1) * 127.5).round().clamp(0, 255)
            target = pixels[_scale(tile, network)]
            target[:] = values[: len(target), : target.shape[1]].numpy()
    return pixels


def _encode(
    network: Network, encoder: nn.Module, read: Callable[[Tile], Tensor], grid: Grid, side: int
) -> Codes:
    codes = np.empty((*grid, network.bottleneck.layers), dtype=np.uint8)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for tile in _tiles(grid, side, "encoding"):
            wide, inner = _widen(tile, grid, network.reach)
            latents = run_channels_last(encoder, read(wide)[None] - network.center)[0][inner]
            _, indices, _ = network.bottleneck(latents.flatten(0, 1).float())
            codes[tile] = indices.unflatten(0, latents.shape[:2]).numpy()
    return codes


def _decode(network: Network, codes: Codes, tile: Tile) -> Tensor:
    wide, inner = _widen(tile, (len(codes), codes.shape[1]), network.reach)
    indices = torch.from_numpy(codes[wide].astype(np.int64))
    latents = network.bottleneck.restore(indices.flatten(0, 1)).reshape(*indices.shape[:2], -1)
    features = run_channels_last(network.decoder, latents[None])[0] + network.center
    return features[_scale(inner, network)]


def _picture_tile(network: Network) -> int:
    return PICTURE_TILE if network.stride[0] <= 8 else PICTURE_TILE // 4


def _tiles(grid: Grid, side: int, label: str) -> Iterator[Tile]:
    spans = [[slice(at, min(at + side, size)) for at in range(0, size, side)] for size in grid]
    tiles = list(product(*spans))
    if len(tiles) < 50:  # too quick for a bar
        yield from tiles
        return
    with progress(label, len(tiles), unit="tile") as advance:
        for tile in tiles:
            yield tile
            advance(1)


def _widen(tile: Tile, grid: Grid, margin: int) -> tuple[Tile, Tile]:
    """Return the tile with its margin, and its place in that."""
    wide, inner = [], []
    for span, size in zip(tile, grid, strict=True):
        start = max(span.start - margin, 0)
        wide.append(slice(start, min(span.stop + margin, size)))
        inner.append(slice(span.start - start, span.stop - start))
    return tuple(wide), tuple(inner)


def _scale(tile: Tile, network: Network) -> Tile:
    pairs = zip(tile, network.stride, strict=True)
    return tuple(slice(span.start * stride, span.stop * stride) for span, stride in pairs)
