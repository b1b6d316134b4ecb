"""GPTQ: round a column at a time, and spread each column's error over those still to come."""

import torch
from torch import Tensor

from postprint.compression.sharpq.algorithm.quantizers import Grid

_DAMPING = 0.01
_COLUMNS_AT_ONCE = 128


def round_with_feedback(matrix: Tensor, hessian: Tensor, grid: Grid) -> Tensor:
    """Return a matrix on the grid whose outputs are close to those of `matrix`.

    Args:
        matrix: Shape `(outputs, columns)`.
        hessian: The inputs' second moment in each group, shape `(groups, columns, columns)`.
        grid: Of each output.
    """
    groups, columns = len(hessian), matrix.shape[1]
    factor = _inverse_factor(hessian).to(matrix)
    weights = matrix.clone().view(groups, -1, columns)
    for start in range(0, columns, _COLUMNS_AT_ONCE):
        end, errors = min(start + _COLUMNS_AT_ONCE, columns), []
        for at in range(start, end):
            column = weights[:, :, at : at + 1]
            rounded = grid.nearest(column.flatten(0, 1)).view(column.shape)
            errors.append((column - rounded) / factor[:, at, at, None, None])
            weights[:, :, at + 1 : end] -= errors[-1] * factor[:, None, at, at + 1 : end]
            column.copy_(rounded)
        weights[:, :, end:] -= torch.cat(errors, 2) @ factor[:, start:end, end:]
    return weights.view(matrix.shape)


def _inverse_factor(hessian: Tensor) -> Tensor:
    """Return the upper Cholesky factor of the damped inverse."""
    hessian = hessian.cpu().double().nan_to_num(0, 0, 0)
    diagonal = hessian.diagonal(dim1=1, dim2=2)
    scale = diagonal.mean(1, keepdim=True)
    diagonal += torch.where(scale > 0, _DAMPING * scale, 1.0)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(hessian))
    factor: Tensor = torch.linalg.cholesky(inverse, upper=True)
    return factor
