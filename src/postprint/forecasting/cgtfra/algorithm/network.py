"""The iTransformer backbone, in which each series is one token, with any of the three parts."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from postprint.models.modes import seeded
from ..options import HEADS, Recipe
from .parts import DynamicGraph, FrequencyMaskResample, SpectralEmbedding, alignment_loss

_DROPOUT = 0.1
_WORKING_BYTES = 700e6


class Output(NamedTuple):
    """Forecasts `(batch, series, horizon)`, and each layer's maps `(batch, series, series)`."""

    forecasts: Tensor
    attention: list[Tensor]
    adjacency: list[Tensor]

    def misalignment(self) -> Tensor:
        """Return the alignment loss, averaged over the layers."""
        return torch.stack(list(map(alignment_loss, self.attention, self.adjacency))).mean()

    def graph(self) -> Tensor:
        """Return each window's adjacency averaged over the layers; with none, its attention."""
        return torch.stack(self.adjacency or self.attention).mean(dim=0)


class Dropout(nn.Module):
    """Dropout whose masks are drawn on the values' device, from its default generator."""

    def forward(self, values: Tensor) -> Tensor:
        """Return the values with a tenth set to zero, if training."""
        if not self.training or values.device.type != "cpu":
            return nn.functional.dropout(values, _DROPOUT, self.training)
        # Four draws from each random word: on a CPU, torch's own masks are slower.
        words = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: values.numel()].view(values.shape)
        kept = draws >= round((_DROPOUT - 0.5) * 2**16)
        return values * kept.view(torch.uint8).float().div_(1 - _DROPOUT)


@contextlib.contextmanager
def drawing_from(device: torch.device, *numbers: int) -> Iterator[None]:
    """Make a block's draws depend on these numbers alone, and leave the caller's as they were."""
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    if device.type == "cpu":
        with seeded(seed):
            yield
    else:
        devices = range(torch.accelerator.device_count())
        with torch.random.fork_rng(devices, device_type=device.type):
            torch.manual_seed(seed)
            yield


class Layer(nn.Module):
    """Attention across series, then a feed-forward network or a dynamic graph."""

    def __init__(self, n_series: int, recipe: Recipe, dropout: Dropout) -> None:
        super().__init__()
        width = recipe.d_model
        self.dropout = dropout
        self.projections = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.graph = DynamicGraph(n_series, width) if "dgl" in recipe.parts else None
        if self.graph is None:
            self.feed_forward = nn.Sequential(
                nn.Linear(width, width), nn.GELU(), dropout, nn.Linear(width, width)
            )

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return new tokens, the attention averaged over heads, and the adjacency if any."""
        by_head = self.projections(tokens).unflatten(-1, (3, HEADS, -1))
        queries, keys, values = by_head.permute(2, 0, 3, 1, 4).contiguous()
        attention = (queries / math.sqrt(keys.shape[-1]) @ keys.mT).softmax(dim=-1)
        read = (self.dropout(attention) @ values).transpose(1, 2).flatten(2)
        tokens = self.first_norm(tokens + self.dropout(self.merge(read)))
        update, adjacency = self.graph(tokens) if self.graph else (self.feed_forward(tokens), None)
        return self.second_norm(tokens + self.dropout(update)), attention.mean(dim=1), adjacency


class Network(nn.Module):
    """Maps windows `(batch, series, lookback)` to forecasts.

    Attributes:
        chunk: The windows that one pass may hold, so that memory stays bounded.
    """

    def __init__(self, n_series: int, lookback: int, horizon: int, recipe: Recipe) -> None:
        super().__init__()
        width = recipe.d_model
        self.dropout = Dropout()
        has_masks = "fmr" in recipe.parts
        with seeded(recipe.seed):
            self.embedding: nn.Module = nn.Linear(lookback, width)
            self.layers = nn.ModuleList(
                Layer(n_series, recipe, self.dropout) for _ in range(recipe.layers)
            )
            self.norm = nn.LayerNorm(width)
            self.head = nn.Linear(width, horizon)
            if has_masks and recipe.fmr_embeds:  # drawn last, so that the other weights are alike
                self.embedding = SpectralEmbedding(n_series, lookback, width)
        self.frequencies = None
        if has_masks and not recipe.fmr_embeds:
            self.frequencies = FrequencyMaskResample(n_series, lookback, width)
        per_layer = 5 * HEADS * n_series + 30 * width
        floats = n_series * (recipe.layers * per_layer + 10 * (lookback + horizon))
        self.chunk = int(np.clip(_WORKING_BYTES // (4 * floats), 1, 256))

    def forward(self, windows: Tensor, calendar: Tensor | None = None) -> Output:
        """Forecast the windows. `calendar` holds further tokens, `(batch, any, lookback)`."""
        n_series = windows.shape[1]
        # Measured from its last value, a flat window has a variance of exactly zero.
        last = windows[..., -1:]
        offset = (windows - last).mean(dim=-1, keepdim=True)
        centered = windows - last - offset
        variance = centered.square().mean(dim=-1, keepdim=True)
        spread = (variance + 1e-5).sqrt()
        windows = centered / spread

        tokens = self.embedding(windows)
        if self.frequencies:
            tokens = tokens + self.frequencies(windows)
        if calendar is not None:
            tokens = torch.cat([tokens, self.embedding(calendar)], dim=1)
        tokens = self.dropout(tokens)
        attentions, adjacencies = [], []
        for layer in self.layers:
            tokens, attention, adjacency = layer(tokens)
            attentions.append(attention[:, :n_series, :n_series])
            if adjacency is not None:
                adjacencies.append(adjacency)
        forecasts = self.head(self.norm(tokens[:, :n_series]))
        forecasts = forecasts * (spread * (variance > 0)) + (last + offset)
        return Output(forecasts, attentions, adjacencies)
