"""Where each grid starts: the clipping range with the least squared error."""

import torch
from torch import Tensor

from postprint.compression.sharpq.algorithm.quantizers import (
    ActivationQuantizer,
    Grid,
    Log2Quantizer,
    round_to_power_of_two,
)

_WEIGHT_RATIOS = torch.linspace(0.3, 1, 8)
_ACTIVATION_RATIOS = torch.linspace(0.05, 1, 39)[:, None]
_BINS = 2048
_CACHED_ELEMENTS = 2**16
_SMALLEST_STEP = 1e-12  # for a channel that is all zeros


def fit_grid(matrix: Tensor, bits: int) -> Grid:
    """Return the best grid for each row of a weight matrix."""
    # A few rows at a time stay in the processor's cache through all the ratios.
    pieces = torch.split(matrix, max(1, _CACHED_ELEMENTS // matrix.shape[1]))
    steps, zero_points = zip(*(_fit_rows(rows, bits) for rows in pieces), strict=True)
    return Grid(torch.cat(steps), torch.cat(zero_points), bits)


def fit_activations(values: Tensor, bits: int) -> ActivationQuantizer:
    """Return the best quantizer for values, clipping both ends or only the upper one."""
    centers, counts, low, high = _histogram(values)
    ratios = _ACTIVATION_RATIOS
    lows = torch.cat([ratios * low, torch.full_like(ratios, low)])
    grid = _spanning(lows, torch.cat([ratios, ratios]) * high, bits)
    best = ((grid.nearest(centers) - centers).square_() @ counts).argmin()
    quantizer = ActivationQuantizer(bits, int(grid.zero_point[best]), float(grid.step[best]))
    return quantizer.to(values.device)


def fit_log2(probabilities: Tensor, bits: int) -> Log2Quantizer:
    """Return the logarithmic quantizer with the best largest value."""
    centers, counts, _, high = _histogram(probabilities)
    steps = (_ACTIVATION_RATIOS * high).clamp(min=_SMALLEST_STEP)
    errors = round_to_power_of_two(centers / steps, bits) * steps - centers
    best = (errors.square_() @ counts).argmin()
    return Log2Quantizer(bits, 0, float(steps[best])).to(probabilities.device)


def _fit_rows(rows: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    ratios = _WEIGHT_RATIOS.to(rows.device)[:, None, None]
    low, high = rows.amin(1, keepdim=True).clamp(max=0), rows.amax(1, keepdim=True).clamp(min=0)
    grids = _spanning(ratios * low, ratios * high, bits)
    errors = grids.encode(rows).sub_(grids.zero_point).mul_(grids.step).sub_(rows)
    best = errors.square_().sum(2, keepdim=True).argmin(0, keepdim=True)
    return grids.step.gather(0, best)[0], grids.zero_point.gather(0, best)[0]


def _spanning(low: Tensor, high: Tensor, bits: int) -> Grid:
    step = ((high - low) / (2**bits - 1)).clamp(min=_SMALLEST_STEP)
    return Grid(step, (low.abs() / step).round().clamp(max=2**bits - 1), bits)


def _histogram(values: Tensor) -> tuple[Tensor, Tensor, float, float]:
    """Count all the values: a small sample of them would miss the rare large ones."""
    low, high = min(float(values.min()), 0.0), max(float(values.max()), 0.0)
    counts = values.histc(_BINS, low, high).cpu()
    centers = low + (torch.arange(_BINS) + 0.5) * ((high - low) / _BINS)
    return centers, counts, low, high
