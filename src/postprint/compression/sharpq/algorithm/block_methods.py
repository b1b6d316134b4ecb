"""What each method does to one block."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ..options import QuantizeOptions
from .fisher_subspace import FisherSubspace
from .learned_rounding import learn, unrounded
from .losses import FimaQ, Objective, Problem, SquaredGradient
from .quantizers import Grid
from .tracing.activation_cache import call, intercept
from .tracing.layers import Layer, quantized_layers

_GPTQ_ROWS_PER_BATCH = 8192
_DAMPING = 0.01
_COLUMNS_AT_ONCE = 128


def improve(
    problem: Problem,
    layers: Sequence[Layer],
    options: QuantizeOptions,
    *,
    is_stem: bool,
    seed: int,
    advance: Callable[[float], object],
) -> bool:
    """Improve on a block's rounding to nearest. Return `False` if some learning diverged.

    Args:
        problem: The block and its data.
        layers: Its quantized layers that are called, in that order, named from the block.
        options: They name the method.
        is_stem: The block holds only the model's first layer.
        seed: The block's own.
        advance: Told of progress, as a share of the block.
    """
    if options.method == "rtn" or not quantized_layers(problem.module):
        return True
    method, generator = options.method, torch.Generator().manual_seed(seed)
    fit = partial(learn, steps=options.steps, seed=seed)
    if method == "gptq":
        for layer in layers:
            if id(layer.weight) not in problem.frozen:
                _solve_gptq(problem, layer, generator)
        return True
    if method == "adaround":
        parts = (_layer_problem(problem, layer) for layer in layers)
        share = partial(lambda part: advance(part / len(layers)))
        outcomes = [fit(x, Objective(x, generator), drop=False, advance=share) for x in parts]
        return all(outcomes)
    objectives: dict[str, Callable[[Problem, torch.Generator], Objective]] = {
        "sharpq": partial(FisherSubspace, rank=options.rank, steps=options.steps),
        "qdrop": Objective,
        "brecq": SquaredGradient,
        "fimaq": FimaQ,
    }
    # A stem of 8 bits has next to no error to weigh, and its probes would cost the most.
    objective = (Objective if is_stem else objectives[method])(problem, generator)
    return fit(problem, objective, drop=method != "brecq", advance=advance)


def _layer_problem(problem: Problem, layer: Layer) -> Problem:
    block, original, keep = problem.module, problem.original, problem.cache.keep
    inputs = [keep(intercept(block, layer.name, partial(call, block, x))) for x in problem.inputs]
    float_inputs = [
        keep(intercept(original, layer.name, partial(call, original, each)))
        for each in problem.float_inputs
    ]
    twin = original.get_submodule(layer.name)
    return dataclasses.replace(
        problem,
        module=layer.module,
        original=twin,
        inputs=inputs,
        float_inputs=float_inputs,
        targets=[keep(call(twin, each)) for each in float_inputs],
        channel_axis=-1 - layer.kernel_axes,
    )


def _solve_gptq(problem: Problem, layer: Layer, generator: torch.Generator) -> None:
    block, hessian = problem.module, torch.zeros(())
    for batch, inputs in zip(problem.batches, problem.inputs, strict=True):
        args, kwargs = intercept(block, layer.name, partial(call, block, inputs))
        values = layer.quantizer([*args, *kwargs.values()][0])
        sampled = layer.sample_rows(values, _GPTQ_ROWS_PER_BATCH, batch.mask, generator)
        rows = layer.by_group(sampled)
        hessian = hessian + rows.mT @ rows
    matrix = unrounded(layer, problem.original)
    layer.set_matrix(round_with_feedback(matrix, hessian, layer.quantizer.grid))


def round_with_feedback(matrix: Tensor, hessian: Tensor, grid: Grid) -> Tensor:
    """GPTQ: round a column at a time, and spread its error over the columns still to come.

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
