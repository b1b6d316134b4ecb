"""Visit the blocks in order, each with the errors of those before it, and keep what is finished."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from torch import nn

from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import warn
from postprint.core.progress import note, progress
from postprint.models.checkpoints import to_arrays, to_tensors
from ..options import QuantizeOptions
from .block_methods import improve
from .losses import Problem
from .planning import Plan
from .report import BlockReport
from .tracing.activation_cache import ActivationCache, Replay, call
from .tracing.blocks import Block, Trace
from .tracing.layers import quantized_layers, tied_weights


def reconstruct(
    model: nn.Module, plan: Plan, cache: ActivationCache, checkpoints: Checkpoints
) -> list[BlockReport]:
    """Improve a model that was rounded to nearest, and return each block's error.

    Args:
        model: Changed in place.
        plan: The float model, its blocks, the calibration data and the method.
        cache: Holds the activations of the block at hand.
        checkpoints: Keeps each finished block, and resumes from those.
    """
    original, blocks, batches = plan.original, plan.blocks, plan.batches
    traced, options = plan.traced, plan.options
    if options.method == "rtn":  # there is only the report to make
        batches, checkpoints = batches[:1], Checkpoints()
    for layer in quantized_layers(model) if options.method != "rtn" else ():
        # A convolution's new bias folds away with its BatchNorm; a linear layer's costs a sum.
        if traced.calls[layer.name] and (options.learns or layer.kernel_axes):
            layer.ensure_bias()
    reports, frozen = [], tied_weights(model)
    with progress("reconstructing", 100 * len(blocks), unit="%") as advance:
        exact = Replay(original, batches if options.learns else batches[:1], cache)
        rounded = Replay(model, batches, cache)
        for number, block in enumerate(blocks):
            twin, float_inputs = original.get_submodule(block.name), exact.inputs_of(block)
            problem = Problem(
                module=model.get_submodule(block.name),
                original=twin,
                batches=batches,
                inputs=rounded.inputs_of(block),
                float_inputs=float_inputs,
                targets=(targets := [cache.keep(call(twin, each)) for each in float_inputs]),
                channel_axis=block.channel_axis,
                remainder=partial(_remainder, rounded, original, block),
                frozen=frozen,
                cache=cache,
                step_size=plan.step_size,
            )
            part, meter = f"part-{number}.safetensors", _Meter(advance)
            if saved := checkpoints.load(part):
                problem.module.load_state_dict(to_tensors(saved.arrays))
                reports.append(cast(BlockReport, saved.settings))
                note(f"Resumed {block.name}.")
            else:
                seed = int(np.random.SeedSequence([options.seed, number]).generate_state(1)[0])
                reports.append(_fit_block(problem, block, traced, options, seed, meter.add))
                if checkpoints:
                    checkpoints.save(part, to_arrays(problem.module.state_dict()), reports[-1])
            meter.add(1.0)
            if block is not blocks[-1]:  # whose output, a language model's logits, can be vast
                exact.finish(block, targets)
                rounded.finish(block, [cache.keep(call(problem.module, x)) for x in problem.inputs])
            del problem, float_inputs  # their space is needed for the next block's
    return reports


class _Meter:
    """Turns shares of one block into whole percents of the progress bar."""

    def __init__(self, advance: Callable[[int], object]) -> None:
        self._advance, self._share = advance, 0.0

    def add(self, share: float) -> None:
        before, self._share = self._share, min(self._share + share, 1.0)
        self._advance(round(100 * self._share) - round(100 * before))


def _remainder(replay: Replay, model: nn.Module, block: Block, index: int, output: Any) -> Any:
    return replay.run(model, index, {block.name: output})


def _fit_block(
    problem: Problem,
    block: Block,
    traced: Trace,
    options: QuantizeOptions,
    seed: int,
    advance: Callable[[float], object],
) -> BlockReport:
    started, before = time.monotonic(), _relative_error(problem)
    inside = {layer.name: layer for layer in quantized_layers(problem.module)}
    called = [name[len(block.name) :].lstrip(".") for name in block.layers if traced.calls[name]]
    layers = [inside[name] for name in called if name in inside]
    if not improve(problem, layers, options, is_stem=block.is_stem, seed=seed, advance=advance):
        warn("block_diverged", f'Learning diverged in "{block.name}", so it was not kept.')
    return BlockReport(
        name=block.name,
        layers=len(inside),
        error_before=before,
        error_after=_relative_error(problem),
        seconds=time.monotonic() - started,
    )


def _relative_error(problem: Problem) -> float:
    error = problem.error(0, call(problem.module, problem.inputs[0]))
    return float(error.norm() / problem.target(0).norm().clamp(min=1e-30))
