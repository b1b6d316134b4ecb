"""CGTFra's three parts, as modules for any Transformer whose tokens are whole series.

The paper names the parts and their purposes. `SpectralEmbedding` follows later code from the same
account. The other equations are ours.
"""

import math

import torch
from torch import Tensor, nn

from postprint.core.errors import InputError
from ..options import check_size

_NODE_WIDTH = 32


class FrequencyMaskResample(nn.Module):
    """Frequency masking and resampling (FMR), from `(..., n_series, lookback)` to `d_model` points.

    A window's orthonormal DCT-II is multiplied by `softplus(mask)`, padded or cut to `d_model`
    coefficients, inverted, and scaled by `sqrt(d_model / lookback)`. The result has the window's
    cycles and amplitude. Each series learns its own mask, which starts by passing everything.

    Examples:
        >>> FrequencyMaskResample(3, lookback=24, d_model=64)(torch.ones(5, 3, 24)).shape
        torch.Size([5, 3, 64])
    """

    analysis: Tensor
    synthesis: Tensor

    def __init__(self, n_series: int, lookback: int, d_model: int) -> None:
        super().__init__()
        for name, size in (("n_series", n_series), ("lookback", lookback), ("d_model", d_model)):
            check_size(name, size)
        self.mask = nn.Parameter(torch.full((n_series, lookback), math.log(math.e - 1)))
        kept, dtype = min(lookback, d_model), self.mask.dtype
        synthesis = _cosines(kept, d_model) * math.sqrt(d_model / lookback)
        self.register_buffer("analysis", _cosines(kept, lookback).T.to(dtype), persistent=False)
        self.register_buffer("synthesis", synthesis.to(dtype), persistent=False)

    def forward(self, windows: Tensor) -> Tensor:
        """Return each series' window, filtered and resampled."""
        _check_shape("FrequencyMaskResample", windows, *self.mask.shape, last="lookback")
        gains = nn.functional.softplus(self.mask[:, : len(self.synthesis)])
        return (windows @ self.analysis * gains) @ self.synthesis


class SpectralEmbedding(nn.Module):
    """FMR in place of the linear embedding: `iDCT(softplus(mask) * Linear(DCT(window)))`.

    The mask, of series by `d_model`, starts from a standard normal, so each series has its own
    embedding from the first step.
    """

    analysis: Tensor
    synthesis: Tensor

    def __init__(self, n_series: int, lookback: int, d_model: int) -> None:
        super().__init__()
        self.resample = nn.Linear(lookback, d_model)
        self.mask = nn.Parameter(torch.randn(n_series, d_model))
        dtype = self.mask.dtype
        self.register_buffer("analysis", _cosines(lookback, lookback).T.to(dtype), persistent=False)
        self.register_buffer("synthesis", _cosines(d_model, d_model).to(dtype), persistent=False)

    def forward(self, windows: Tensor) -> Tensor:
        """Return a token for each series' window."""
        spectrum: Tensor = self.resample(windows @ self.analysis)
        return (nn.functional.softplus(self.mask) * spectrum) @ self.synthesis


class GraphMixer(nn.Module):
    """The first half of `DynamicGraph`: the graph, and one linear map of two hops along it."""

    def __init__(self, n_series: int, d_model: int) -> None:
        super().__init__()
        check_size("n_series", n_series)
        check_size("d_model", d_model)
        # The readers' half starts at zero, and so the graph nearly uniform. A true edge that starts
        # light can be learned backwards: the series then reads all but its source, and subtracts.
        nodes = torch.randn(n_series, _NODE_WIDTH)
        nodes[:, : _NODE_WIDTH // 2] = 0
        self.nodes = nn.Parameter(nodes)
        self.gate = nn.Linear(d_model + _NODE_WIDTH, _NODE_WIDTH)
        self.shift = nn.Linear(d_model, _NODE_WIDTH)
        self.hops = nn.Linear(3 * d_model, d_model)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mixed tokens and the adjacency."""
        _check_shape(
            "DynamicGraph", tokens, len(self.nodes), self.shift.in_features, last="d_model"
        )
        nodes = self.nodes.expand(*tokens.shape[:-1], -1)
        gate = self.gate(torch.cat([tokens, nodes], dim=-1)).sigmoid()
        readers, sources = (nodes + gate * self.shift(tokens)).chunk(2, dim=-1)
        adjacency = (readers / math.sqrt(_NODE_WIDTH / 2) @ sources.mT).softmax(dim=-1)
        one_hop = adjacency @ tokens
        return self.hops(torch.cat([tokens, one_hop, adjacency @ one_hop], dim=-1)), adjacency


class DynamicGraph(nn.Module):
    """Dynamic graph learning (DGL), in place of a Transformer layer's feed-forward network.

    With learned node embeddings `T` and tokens `h`:

        E1, E2 = halves of T + sigmoid(Linear([h, T])) * Linear(h)
        A = softmax(E1 @ E2.T / 4)
        output = Linear(GELU(Linear([h, A @ h, A @ A @ h])))

    Examples:
        >>> output, adjacency = DynamicGraph(3, d_model=16)(torch.ones(5, 3, 16))
        >>> output.shape, adjacency.shape
        (torch.Size([5, 3, 16]), torch.Size([5, 3, 3]))
    """

    def __init__(self, n_series: int, d_model: int) -> None:
        super().__init__()
        self.mixer = GraphMixer(n_series, d_model)
        self.output = nn.Linear(d_model, d_model)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return new tokens, and `A`, whose `[..., i, j]` is how much series i reads series j.

        Args:
            tokens: Shape `(..., n_series, d_model)`.
        """
        mixed, adjacency = self.mixer(tokens)
        return self.output(nn.functional.gelu(mixed)), adjacency


def alignment_loss(attention: Tensor, adjacency: Tensor) -> Tensor:
    """Return the consistency alignment loss (CAL): KL(attention || adjacency), averaged over rows.

    Both sides get gradients.

    Args:
        attention: Attention before dropout, shape `(batch, n_series, n_series)`. With a further
            axis, `(batch, heads, n_series, n_series)`, the heads are averaged first.
        adjacency: From `DynamicGraph`, shape `(batch, n_series, n_series)`.

    Examples:
        >>> round(alignment_loss(torch.eye(2), torch.full((2, 2), 0.5)).item(), 4)
        0.6931
    """
    if attention.ndim == adjacency.ndim + 1 >= 4:
        attention = attention.mean(dim=-3)
    if attention.shape != adjacency.shape:
        raise InputError(
            f"alignment_loss: attention has shape {tuple(attention.shape)} and adjacency "
            f"{tuple(adjacency.shape)}. Give both for the same windows and series."
        )
    floor = 1e-20  # a softmax can underflow to 0, and so would the floor in half precision
    dtype = torch.promote_types(attention.dtype, torch.float32)
    log_ratio = (attention.to(dtype) + floor).log() - (adjacency.to(dtype) + floor).log()
    return (attention * log_ratio).sum(dim=-1).mean()


def _cosines(count: int, length: int) -> Tensor:
    """Return the first rows of the orthonormal DCT-II matrix."""
    frequencies = torch.arange(count, dtype=torch.float64)
    points = torch.arange(length, dtype=torch.float64) + 0.5
    rows = torch.cos(math.pi / length * torch.outer(frequencies, points)) * math.sqrt(2 / length)
    rows[0] /= math.sqrt(2)
    return rows


def _check_shape(module: str, values: Tensor, *expected: int, last: str) -> None:
    if values.shape[-2:] != expected:
        raise InputError(
            f"{module}: expected a shape that ends in (n_series, {last}) = {expected}, found "
            f"{tuple(values.shape)}. Give one token for each series, and no others."
        )
