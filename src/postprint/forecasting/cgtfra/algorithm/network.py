"""The iTransformer backbone, in which each series is one token, with any of the three parts."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from postprint.models.modes import seeded
from ..options import HEADS, Recipe
from .parts import DynamicGraph, FrequencyMaskResample, alignment_loss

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
    """Dropout from a generator of its own, so that training neither reads nor moves torch's."""

    def __init__(self) -> None:
        super().__init__()
        self.reseed(0)

    def reseed(self, *seed: int) -> None:
        """Make the coming masks depend on these numbers alone."""
        self._bits = np.random.SFC64(seed)

    def forward(self, values: Tensor) -> Tensor:
        """Return the values with a tenth set to zero, if training."""
        if not self.training:
            return values
        # Four draws from each random word: on a CPU, torch's own masks are slower.
        count = values.numel()
        draws = self._bits.random_raw(count // 4 + 1).view(np.uint16)[:count]
        kept = torch.from_numpy(draws >= round(_DROPOUT * 2**16)).to(values.device)
        return values * kept.view(torch.uint8).view(values.shape).float().div_(1 - _DROPOUT)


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
        with seeded(recipe.seed):
            self.embedding = nn.Linear(lookback, width)
            self.layers = nn.ModuleList(
                Layer(n_series, recipe, self.dropout) for _ in range(recipe.layers)
            )
            self.norm = nn.LayerNorm(width)
            self.head = nn.Linear(width, horizon)
        self.frequencies = (
            FrequencyMaskResample(n_series, lookback, width) if "fmr" in recipe.parts else None
        )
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
