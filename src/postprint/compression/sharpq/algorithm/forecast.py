"""How long a plan will take: its work, counted part by part, at this machine's measured rates."""

import time
from collections.abc import Callable, Sequence

import torch

from .error_feedback import PATCHES
from .finishing import RANGE_SAMPLES
from .initialization import choose_layers, observed_batches
from .planning import Plan
from .quantizers import fit_grid
from .tracing.batches import Batch
from .tracing.layers import Layer

# From profiles, in float passes over a sample: one that rounds its activations, and a step of
# learning.
_ROUNDING_PASS, _LEARNING_PASS = 1.4, 4.0
# Likewise, in the time that a 4-bit grid takes to fit to each weight: all that is done once to a
# weight, and what each step of learning does.
_WEIGHT_ONCE, _WEIGHT_STEP = 3.0, 0.6
# Small tensor operations, whose time is Python's: for a column of GPTQ, and a layer's step.
_COLUMN_CALLS, _STEP_CALLS = 25, 300
_LONGEST_TIMING = 0.2  # seconds


def estimate_seconds(plan: Plan, tests: Sequence[Batch]) -> float:
    """Return the time that quantizing by this plan, and scoring on `tests`, will take."""
    options, device = plan.options, next(plan.original.parameters()).device
    first, matrix = plan.batches[0], torch.ones(256, 256, device=device).cumsum(1).sin()
    samples = sum(map(len, plan.batches))
    # Batches of text differ in length, so all are measured in samples of the mean size.
    mean_size = _size(plan.batches) / samples
    first.run(plan.original)  # which pays for setting kernels up
    # A busy machine shows only over a stretch of time, which a long run is worth.
    window = min(_time(lambda: first.run(plan.original), 0) / 2, _LONGEST_TIMING)
    float_pass = _time(lambda: first.run(plan.original), 3 * window) * mean_size / _size([first])
    weight = _time(lambda: fit_grid(matrix, 4), window) / matrix.numel()
    product = _time(lambda: matrix @ matrix, window) / len(matrix) ** 3
    small_call = _time(lambda: [matrix[0].neg() for _ in range(100)], window) / 100

    layers, tables = choose_layers(plan.original, options.skip)
    weights = sum(layer.weight.numel() for layer in layers)
    seconds = _WEIGHT_ONCE * weight * (weights + sum(table.weight.numel() for table in tables))
    rounding = _ROUNDING_PASS if options.act_bits else 1.0
    passes = (1 + rounding) * _size(tests) / mean_size + (1 + 2 * rounding) * len(first)
    if options.act_bits or options.har:
        passes += rounding * sum(map(len, observed_batches(plan.batches)))
    if options.act_bits == 8 and any(layer.kernel_axes for layer in layers):
        passes += rounding * min(samples, RANGE_SAMPLES)
    if options.method == "gptq":
        passes += 2 * rounding * samples
        seconds += sum(_solving(plan, x, samples, product, small_call) for x in layers)
    elif options.learns:
        passes += (1 + rounding) * samples + _probes(plan, samples) * len(plan.blocks)
        passes += options.steps * _LEARNING_PASS * min(samples, plan.step_size)
        step = _WEIGHT_STEP * weight * weights + _STEP_CALLS * small_call * len(layers)
        seconds += options.steps * step
    return seconds + passes * float_pass


def _probes(plan: Plan, samples: int) -> int:
    """Return the probes for a block. Each goes forward and back through half the model."""
    refreshes = max(1, plan.options.steps // 16)
    counts = {
        "sharpq": min(refreshes, 4) * min(samples, 2 * plan.step_size),
        "brecq": samples,
        "fimaq": (min(refreshes, 5) + 1) * samples,
    }
    return counts.get(plan.options.method, 0)


def _solving(plan: Plan, layer: Layer, samples: int, product: float, small_call: float) -> float:
    columns = layer.weight.numel() // layer.outputs
    rows = samples * plan.scale * plan.traced.positions[layer.name]
    rows = min(rows, PATCHES) if layer.kernel_axes else rows
    products = columns**2 * (layer.groups * (rows + 2 * columns) + layer.outputs)
    return products * product + columns * _COLUMN_CALLS * small_call


def _size(batches: Sequence[Batch]) -> int:
    return max(1, sum(tensor.numel() for batch in batches for tensor in batch.tensors))


def _time(work: Callable[[], object], window: float) -> float:
    """Return the mean time of a call, over at least `window` seconds."""
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - started < window:
        work()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        calls += 1
    return (time.perf_counter() - started) / calls
