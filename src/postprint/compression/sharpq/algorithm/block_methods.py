"""What each method does to one block."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import torch

from ..options import QuantizeOptions
from . import error_feedback
from .fisher_subspace import FisherSubspace
from .learned_rounding import learn
from .losses import FimaQ, Objective, Problem, SquaredGradient
from .tracing.activation_cache import call, intercept
from .tracing.layers import Layer, quantized_layers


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
        error_feedback.solve(problem, layers, generator)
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
