"""Instance norm, ReLU and 2 x 2 average pooling as one CPU operation, with the channels last.

Apart, torch spends longer on these three than on the convolutions. The loops run over whole rows
of `width * channels` values, which is long enough for vector instructions.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from postprint.core.compilation import kernel

Array = NDArray[np.float32]


def normalize_and_pool(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return `avg_pool2d(relu(instance_norm(x)), 2)`. It can be differentiated only once."""
    result: Tensor = _NormalizeAndPool.apply(x, weight, bias)  # type: ignore[no-untyped-call]
    return result


class _NormalizeAndPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        pooled = x.new_empty(count, height // 2, width // 2, channels)
        moments = x.new_empty(count, 2, channels)
        _forward(_rows(x), *(each.detach().numpy() for each in (weight, bias, moments, pooled)))
        ctx.save_for_backward(x, weight, bias, moments)
        return pooled.permute(0, 3, 1, 2)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, *others = ctx.saved_tensors
        slope = torch.empty_like(x, memory_format=torch.channels_last)
        sums = x.new_zeros(2, x.shape[1])
        weight, bias, moments = (each.detach().numpy() for each in others)
        _backward(_rows(x), _rows(upstream), weight, bias, moments, sums.numpy(), _rows(slope))
        return slope, sums[0], sums[1]


def _rows(x: Tensor) -> Array:
    return x.detach().permute(0, 2, 3, 1).contiguous().flatten(2).numpy()


@kernel
def _tile(values: Array, row: Array) -> None:
    for start in range(0, len(row), len(values)):
        part = row[start:]
        for channel in range(len(values)):
            part[channel] = values[channel]


@kernel
def _fold(row: Array, factor: float, values: Array) -> None:
    values[:] = 0
    for start in range(0, len(row), len(values)):
        part = row[start:]
        for channel in range(len(values)):
            values[channel] += part[channel]
    for channel in range(len(values)):
        values[channel] *= factor


@kernel
def _forward(x: Array, weight: Array, bias: Array, moments: Array, pooled: Array) -> None:
    count, height, length = x.shape
    channels, zero, quarter = len(weight), np.float32(0), np.float32(0.25)
    share = channels / (height * length)
    work = np.empty((5, length), np.float32)
    total, mean, scale, gain, shift = work[0], work[1], work[2], work[3], work[4]
    _tile(weight, gain)
    _tile(bias, shift)
    for image in range(count):
        total[:] = 0
        for row in range(height):
            for i in range(length):
                total[i] += x[image, row, i]
        _fold(total, share, moments[image, 0])
        _tile(moments[image, 0], mean)
        total[:] = 0
        for row in range(height):
            for i in range(length):
                total[i] += (x[image, row, i] - mean[i]) * (x[image, row, i] - mean[i])
        _fold(total, share, moments[image, 1])
        for channel in range(channels):
            moments[image, 1, channel] = 1 / np.sqrt(moments[image, 1, channel] + 1e-5)
        _tile(moments[image, 1], scale)
        for row in range(height // 2):
            total[:] = 0
            for line in (x[image, 2 * row], x[image, 2 * row + 1]):
                for i in range(length):
                    value = (line[i] - mean[i]) * scale[i] * gain[i] + shift[i]
                    total[i] += zero if value <= zero else value
            for column in range(pooled.shape[2]):
                left, right = total[2 * column * channels :], total[(2 * column + 1) * channels :]
                for channel in range(channels):
                    pooled[image, row, column, channel] = quarter * (left[channel] + right[channel])


@kernel
def _backward(
    x: Array, upstream: Array, weight: Array, bias: Array, moments: Array, sums: Array, slope: Array
) -> None:
    count, height, length = x.shape
    channels, zero, quarter = len(weight), np.float32(0), np.float32(0.25)
    share = channels / (height * length)
    work, folded = np.zeros((7, length), np.float32), np.empty((2, channels), np.float32)
    mean, scale, gain, shift, spread = work[0], work[1], work[2], work[3], work[4]
    along, plain = work[5], work[6]  # sums of the slope, with and without the normalized input
    _tile(weight, gain)
    _tile(bias, shift)
    for image in range(count):
        _tile(moments[image, 0], mean)
        _tile(moments[image, 1], scale)
        along[:] = 0
        plain[:] = 0
        slope[image, height - 1, :] = 0  # pooling drops the last of an odd number of rows
        for row in range(height // 2):
            for start in range(0, upstream.shape[2], channels):
                source, target = upstream[image, row, start:], spread[2 * start :]
                for channel in range(channels):
                    target[channel] = target[channels + channel] = quarter * source[channel]
            for index in (2 * row, 2 * row + 1):
                line, out = x[image, index], slope[image, index]
                for i in range(length):
                    normal, passed = (line[i] - mean[i]) * scale[i], spread[i]
                    passed = passed if normal * gain[i] + shift[i] > zero else zero
                    out[i] = passed
                    along[i] += passed * normal
                    plain[i] += passed
        for which in range(2):
            _fold(work[5 + which], share, folded[which])
            _tile(folded[which], work[5 + which])
            for channel in range(channels):
                sums[which, channel] += folded[which, channel] / share
        for row in range(height):
            line, out = x[image, row], slope[image, row]
            for i in range(length):
                normal = (line[i] - mean[i]) * scale[i]
                out[i] = (out[i] - plain[i] - normal * along[i]) * scale[i] * gain[i]
