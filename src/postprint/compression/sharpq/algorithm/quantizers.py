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
_GROUP_RATIOS = 4
_ACTIVATION_RATIOS = torch.linspace(0.05, 1, 39)[:, None]
_BINS = 2048
_CACHED_ELEMENTS = 2**16
_SMALLEST_STEP = 1e-12  # for a channel that is all zeros


class Grid(NamedTuple):
    """The values that each group of a matrix's weights may take.

    A group is a row, or one of the equal parts of a row. Tensors have shape `(groups, 1)`.
    """

    step: Tensor
    zero_point: Tensor
    bits: int

    def encode(self, matrix: Tensor) -> Tensor:
        """Return the nearest codes, from 0 to `2^bits - 1`, as floats."""
        codes = (self._grouped(matrix) / self.step).round_().add_(self.zero_point)
        return codes.clamp_(0, 2**self.bits - 1).view(matrix.shape)

    def decode(self, codes: Tensor) -> Tensor:
        """Return the values that float codes stand for."""
        return (self._grouped(codes) - self.zero_point).mul_(self.step).view(codes.shape)

    def nearest(self, matrix: Tensor) -> Tensor:
        """Round a matrix to the grid."""
        return self.decode(self.encode(matrix))

    def with_offsets(self, matrix: Tensor, offsets: Tensor) -> Tensor:
        """Round `matrix / step + offsets`, with gradients for the step and the offsets."""
        low = -self.zero_point
        high = low + 2**self.bits - 1
        grouped = self._grouped(matrix), self._grouped(offsets)
        return cast(Tensor, _RoundWeights.apply(*grouped, self.step, low, high)).view(matrix.shape)

    def _grouped(self, matrix: Tensor) -> Tensor:
        return matrix.reshape(len(self.step), -1)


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
        output_range: For a convolution in a model of 8-bit activations, the lowest and highest
            output of each channel. The fastest integer kernel rounds its output too.
    """

    step: Tensor
    zero_point: Tensor
    divisor: Tensor | None
    output_range: Tensor | None

    def __init__(
        self, grid: Grid, divisor: Tensor | None, input: ActivationQuantizer | None
    ) -> None:
        super().__init__()
        self.bits = grid.bits
        self.register_buffer("step", grid.step)
        self.register_buffer("zero_point", grid.zero_point)
        self.register_buffer("divisor", divisor)
        self.register_buffer("output_range", None)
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


def fit_grid(matrix: Tensor, bits: int, group_size: int | None = None) -> Grid:
    """Return the best grid for each row of a weight matrix, or for each group of a row."""
    if bits == 8 and not group_size:  # integer convolutions take only symmetric weights
        step = (matrix.abs().amax(1, keepdim=True) / 127).clamp(min=_SMALLEST_STEP)
        return Grid(step, torch.full_like(step, 128), bits)
    ratios = _WEIGHT_RATIOS
    if group_size:  # a few weights have no long tail to clip
        matrix = matrix.reshape(-1, group_size)
        ratios = torch.linspace(1 - 2.4 / 2**bits, 1, _GROUP_RATIOS)
    # A few rows at a time stay in the processor's cache through all the ratios.
    pieces = torch.split(matrix, max(1, _CACHED_ELEMENTS // matrix.shape[1]))
    steps, zero_points = zip(*(_fit_rows(rows, bits, ratios) for rows in pieces), strict=True)
    step = torch.cat(steps)
    return Grid(shortened(step) if group_size else step, torch.cat(zero_points), bits)


def shortened(values: Tensor) -> Tensor:
    """Round to what two bytes can store, as the many steps of grouped weights are."""
    return values.bfloat16().float()


def fit_activations(values: Tensor, bits: int) -> ActivationQuantizer:
    """Return the best quantizer for values, clipping both ends or only the upper one."""
    centers, counts, low, high = _histogram(values)
    ratios = _ACTIVATION_RATIOS
    lows = torch.cat([ratios * low, torch.full_like(ratios, low)])
    grid = _spanning(lows, torch.cat([ratios, ratios]) * high, bits)
    best = (_squared_errors(grid, centers) @ counts).argmin()
    quantizer = ActivationQuantizer(bits, int(grid.zero_point[best]), float(grid.step[best]))
    return quantizer.to(values.device)


def fit_log2(probabilities: Tensor, bits: int) -> Log2Quantizer:
    """Return the logarithmic quantizer with the best largest value."""
    centers, counts, _, high = _histogram(probabilities)
    steps = (_ACTIVATION_RATIOS * high).clamp(min=_SMALLEST_STEP)
    errors = round_to_power_of_two(centers / steps, bits) * steps - centers
    best = (errors.square_() @ counts).argmin()
    return Log2Quantizer(bits, 0, float(steps[best])).to(probabilities.device)


def _fit_rows(rows: Tensor, bits: int, ratios: Tensor) -> tuple[Tensor, Tensor]:
    ratios = ratios.to(rows.device)[:, None, None]
    low, high = rows.amin(1, keepdim=True).clamp(max=0), rows.amax(1, keepdim=True).clamp(min=0)
    grids = _spanning(ratios * low, ratios * high, bits)
    best = _squared_errors(grids, rows).sum(2, keepdim=True).min(0, keepdim=True).indices
    return grids.step.gather(0, best)[0], grids.zero_point.gather(0, best)[0]


def _squared_errors(grids: Grid, values: Tensor) -> Tensor:
    """Return the errors under each of several grids, which lie along the first axis."""
    codes = (values / grids.step).round_().add_(grids.zero_point).clamp_(0, 2**grids.bits - 1)
    return codes.sub_(grids.zero_point).mul_(grids.step).sub_(values).square_()


def _spanning(low: Tensor, high: Tensor, bits: int) -> Grid:
    step = ((high - low) / (2**bits - 1)).clamp(min=_SMALLEST_STEP)
    return Grid(step, (low.abs() / step).round().clamp(max=2**bits - 1), bits)


def _histogram(values: Tensor) -> tuple[Tensor, Tensor, float, float]:
    """Count all the values: a small sample of them would miss the rare large ones."""
    low, high = min(float(values.min()), 0.0), max(float(values.max()), 0.0)
    counts = values.histc(_BINS, low, high).cpu()
    centers = low + (torch.arange(_BINS) + 0.5) * ((high - low) / _BINS)
    return centers, counts, low, high
