"""GPTQ: round a column at a time, and let the columns still to come make up for its error."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .learned_rounding import unrounded
from .losses import Problem
from .quantizers import Grid
from .tracing.activation_cache import call
from .tracing.layers import Layer

# The patches of a picture overlap, so a sample of them says as much as all.
PATCHES = 4096
_DAMPING = 0.01
_COLUMNS_AT_ONCE = 128


@dataclass
class _Moments:
    """The sums of a layer's input rows and of their outer products, for each of its groups."""

    first: Tensor
    second: Tensor
    count: int = 0


def solve(problem: Problem, layers: Sequence[Layer], generator: torch.Generator) -> None:
    """Round a block's layers again, from the moments of their inputs in one pass."""
    layers = [layer for layer in layers if id(layer.weight) not in problem.frozen]
    for layer, moments in _measure(problem, layers, generator).items():
        matrix, hessian = unrounded(layer, problem.original), moments.second / moments.count
        mean = (moments.first / moments.count)[..., None]
        bias = layer.module.bias
        has_own_bias = isinstance(bias, Tensor) and id(bias) not in problem.frozen
        if has_own_bias:  # which takes away the mean error, so only its variance is left to lower
            hessian.baddbmm_(mean, mean.mT, alpha=-1)
        rounded = round_with_feedback(matrix, hessian, layer.quantizer.grid)
        layer.set_matrix(rounded)
        if has_own_bias and isinstance(bias, Tensor):
            lost = (matrix - rounded).view(layer.groups, -1, matrix.shape[1]) @ mean
            bias.detach().add_(lost.flatten())


def round_with_feedback(matrix: Tensor, hessian: Tensor, grid: Grid) -> Tensor:
    """Return the rounded matrix. Columns go in order of their inputs' energy, the largest first.

    With `H = U D U^T` and `U` unit upper triangular, column `k` is the nearest to
    `w_k + sum_j (w_j - q_j) U_jk` over the earlier `j`. That is GPTQ, with no inverse to take.

    Args:
        matrix: Shape `(outputs, columns)`.
        hessian: The inputs' second moment in each group of a convolution, shape
            `(groups, columns, columns)`.
        grid: Of the matrix.
    """
    groups, columns = len(hessian), matrix.shape[1]
    order = hessian.diagonal(dim1=1, dim2=2).sum(0).argsort(descending=True, stable=True)
    feedback = _feedback(hessian[:, order][:, :, order]).to(matrix)

    def by_column(values: Tensor) -> Tensor:
        return values.view(groups, len(matrix) // groups, -1).permute(2, 0, 1).contiguous()

    weights, steps = by_column(matrix.contiguous())[order], by_column(grid.step)
    lows = -by_column(grid.zero_point)
    highs = lows + (2**grid.bits - 1)
    parts = (order // (columns // len(steps))).tolist()
    rounded, errors = weights.clone(), torch.zeros_like(weights).transpose(0, 1)
    for start in range(0, columns, _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, columns)
        rounded[start:end] += (feedback[:, start:end, :start] @ errors[:, :start]).transpose(0, 1)
        for at, part in enumerate(parts[start:end], start):
            column, step = rounded[at], steps[part]
            column[:, None].baddbmm_(feedback[:, at : at + 1, start:at], errors[:, start:at])
            column.div_(step).round_().clamp_(lows[part], highs[part]).mul_(step)
            torch.sub(weights[at], column, out=errors[:, at])
    return rounded[order.argsort()].permute(1, 2, 0).reshape(matrix.shape)


def _measure(
    problem: Problem, layers: Sequence[Layer], generator: torch.Generator
) -> dict[Layer, _Moments]:
    found: dict[Layer, _Moments] = {}
    total = sum(map(len, problem.batches))

    def add(layer: Layer, index: int, _: object, args: Any, __: object) -> None:
        if not args:
            return
        batch = problem.batches[index]
        count = -(-PATCHES * len(batch) // total) if layer.kernel_axes else args[0].numel()
        sampled = layer.sample_rows(args[0], count, batch.mask, generator)
        if not len(sampled):
            return
        rows = layer.by_group(sampled)
        if layer not in found:
            groups, _, columns = rows.shape
            zeros = rows.new_zeros(groups, columns), rows.new_zeros(groups, columns, columns)
            found[layer] = _Moments(*zeros)
        found[layer].first += rows.sum(1)
        found[layer].second.baddbmm_(rows.mT, rows)
        found[layer].count += len(sampled)

    for index, inputs in enumerate(problem.inputs if layers else ()):
        with contextlib.ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.module.register_forward_hook(partial(add, layer, index)))
            call(problem.module, inputs)
    return found


def _feedback(hessian: Tensor) -> Tensor:
    """Return `U^T` of the damped matrix, or no feedback where floats cannot factor it."""
    flipped = hessian.cpu().flip(1, 2).nan_to_num_(0, 0, 0)
    diagonal = flipped.diagonal(dim1=1, dim2=2)
    scale = diagonal.mean(1, keepdim=True)
    diagonal += torch.where(scale > 0, _DAMPING * scale, 1.0)
    lower, failures = torch.linalg.cholesky_ex(flipped)
    lower[failures > 0] = torch.eye(len(lower[0]), dtype=lower.dtype)
    unit: Tensor = lower / lower.diagonal(dim1=1, dim2=2)[:, None]
    return unit.flip(1, 2).mT.contiguous()
