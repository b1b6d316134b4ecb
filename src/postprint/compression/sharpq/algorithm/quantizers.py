"""The quantizer `Q(x) = s * (clamp(round(x / s) + z, 0, 2^b - 1) - z)`, and its gradients.

Rounding passes gradients straight through, and clipping stops them, so the slope in `s` is
`(Q(x) - unclipped * x) / s`. Written out by hand, that takes a few passes over a tensor in place of
the dozens that autograd would make. Each grid starts at the clipping with the least squared error.
"""

# torch leaves `Function.apply` without annotations.
# mypy: allow-untyped-calls

import random
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

_WEIGHT_RATIOS = torch.linspace(0.3, 1, 8)
_ACTIVATION_RATIOS = torch.linspace(0.05, 1, 39)[:, None]
_BINS = 2048
_CACHED_ELEMENTS = 2**16
_SMALLEST_STEP = 1e-12  # for a channel that is all zeros


class Grid(NamedTuple):
    """The values that each row of a weight matrix may take. Tensors have shape `(rows, 1)`."""

    step: Tensor
    zero_point: Tensor
    bits: int

    def encode(self, matrix: Tensor) -> Tensor:
        """Return the nearest codes, from 0 to `2^bits - 1`, as floats."""
        return (matrix / self.step).round_().add_(self.zero_point).clamp_(0, 2**self.bits - 1)

    def decode(self, codes: Tensor) -> Tensor:
        """Return the values that float codes stand for."""
        return (codes - self.zero_point).mul_(self.step)

    def nearest(self, matrix: Tensor) -> Tensor:
        """Round a matrix to the grid."""
        return self.decode(self.encode(matrix))

    def with_offsets(self, matrix: Tensor, offsets: Tensor) -> Tensor:
        """Round `matrix / step + offsets`, with gradients for the step and the offsets."""
        low = -self.zero_point
        high = low + 2**self.bits - 1
        return cast(Tensor, _RoundWeights.apply(matrix, offsets, self.step, low, high))


class CoinFlips:
    """Masks of fair zeros and ones. Each is a window on one pool: drawing anew is far slower."""

    _WINDOWS = 2**16

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._generator = torch.Generator().manual_seed(seed)
        self._pool = torch.empty(0)

    def like(self, values: Tensor) -> Tensor:
        """Return a mask with the shape of `values`."""
        size = values.numel()
        if len(self._pool) < size + self._WINDOWS:
            pool = torch.rand(size + self._WINDOWS, generator=self._generator).round_()
            self._pool = pool.to(values.device)
        start = self._random.randrange(self._WINDOWS)
        return self._pool[start : start + size].view(values.shape)


class ActivationQuantizer(nn.Module):
    """One static step and zero point for a whole tensor.

    Attributes:
        dropping: While set, a random half of the elements stay in float.
    """

    step: Tensor

    def __init__(self, bits: int, zero_point: int = 0, step: float = 1.0) -> None:
        super().__init__()
        self.bits, self.zero_point = bits, zero_point
        self.register_buffer("step", torch.tensor(step, dtype=torch.float32))
        self.dropping: CoinFlips | None = None

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and highest values, in steps."""
        return -self.zero_point, 2**self.bits - 1 - self.zero_point

    def forward(self, values: Tensor) -> Tensor:
        """Return the quantized values, as floats."""
        if not (torch.is_grad_enabled() and (values.requires_grad or self.step.requires_grad)):
            return (values / self.step).round_().clamp_(*self.limits).mul_(self.step)
        chosen = self.dropping.like(values) if self.dropping else None
        rounded = _RoundActivations.apply(values.contiguous(), self.step, *self.limits, chosen)
        return cast(Tensor, rounded)

    def extra_repr(self) -> str:
        """Show the width when the model is printed."""
        return f"bits={self.bits}"


class Log2Quantizer(ActivationQuantizer):
    """For attention probabilities: `step`, its half, its quarter and so on, and zero."""

    def forward(self, values: Tensor) -> Tensor:
        """Return the quantized probabilities."""
        scaled = (values / self.step).clamp(max=1.0)
        rounded = round_to_power_of_two(scaled.detach(), self.bits)
        quantized = (rounded + (scaled - scaled.detach())) * self.step
        return values.lerp(quantized, self.dropping.like(values)) if self.dropping else quantized


def round_to_power_of_two(fractions: Tensor, bits: int) -> Tensor:
    """Round to one of the `2^bits - 1` largest powers of two up to 1, or to zero."""
    exponents = fractions.log2().round_().clamp_(max=0)
    return exponents.exp2() * exponents.gt(1 - 2**bits)


class LayerQuantizer(nn.Module):
    """What a quantized layer has beside its weight, which is kept as floats on the grid.

    Attributes:
        divisor: The rectification `r` of each input channel, shaped to divide the input by.
        input: The quantizer of the divided input.
    """

    step: Tensor
    zero_point: Tensor
    divisor: Tensor | None

    def __init__(
        self, grid: Grid, divisor: Tensor | None, input: ActivationQuantizer | None
    ) -> None:
        super().__init__()
        self.bits = grid.bits
        self.register_buffer("step", grid.step)
        self.register_buffer("zero_point", grid.zero_point)
        self.register_buffer("divisor", divisor)
        self.input = input

    @property
    def grid(self) -> Grid:
        """The weight's grid."""
        return Grid(self.step, self.zero_point, self.bits)

    def forward(self, values: Tensor) -> Tensor:
        """Prepare the layer's input."""
        if self.divisor is not None:
            values = values / self.divisor
        return values if self.input is None else self.input(values)

    def extra_repr(self) -> str:
        """Show the width when the model is printed."""
        return f"bits={self.bits}"


class _RoundActivations(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, values: Tensor, step: Tensor, low: int, high: int, chosen: Tensor | None
    ) -> Tensor:
        scaled = values / step
        if chosen is not None:
            scaled.mul_(chosen)  # zero is never clipped, so the others keep their gradient
        rounded = scaled.round()
        result = rounded.clamp(low, high)
        unclipped = rounded.eq_(result)
        slope = torch.addcmul(result, unclipped, scaled, value=-1, out=scaled)
        context.save_for_backward(unclipped, slope)
        result.mul_(step)
        return result if chosen is None else torch.lerp(values, result, chosen, out=result)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        unclipped, slope = context.saved_tensors
        change = gradient.flatten().dot(slope.flatten())
        return gradient * unclipped, change, None, None, None


class _RoundWeights(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, matrix: Tensor, offsets: Tensor, step: Tensor, low: Tensor, high: Tensor
    ) -> Tensor:
        rounded = torch.addcdiv(offsets, matrix, step).round_()
        result = rounded.clamp_min(low).clamp_max_(high)
        unclipped = rounded.eq_(result)
        context.save_for_backward(matrix, step, unclipped, result.mul_(step))
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        matrix, step, unclipped, result = context.saved_tensors
        change = torch.addcmul(result, unclipped, matrix, value=-1).mul_(gradient)
        total = change.sum(1, keepdim=True)
        passed = torch.mul(gradient, unclipped, out=change)
        return None, passed.mul_(step), total / step, None, None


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
