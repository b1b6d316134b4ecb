"""Choose what a request leaves open, from the kind of model and the work that a sample takes.

Work is counted in multiplications and never timed, so every machine makes the same choices.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from torch import nn

from postprint.core.checks import check_count
from postprint.core.errors import InputError
from ..options import RANK, SAMPLES_PER_STEP, STEPS, QuantizeOptions
from .tracing.attention import is_attention
from .tracing.batches import Batch, content_of, gather, gather_by_length, token_count
from .tracing.blocks import Block, Trace, find_blocks, trace
from .tracing.layers import find_layers, find_tables

_GROUP_SIZE = 32
# Multiplications: the most for a step of learning, and for a pass over the calibration samples.
_STEP_WORK, _PASS_WORK = 1e10, 1e12


class OpenChoices(NamedTuple):
    """The arguments of `quantize` whose defaults depend on the model."""

    weight_bits: int | None
    act_bits: int | Literal["auto"] | None
    group_size: int | None
    method: str | None
    steps: int | None
    rank: int | None
    har: bool | None
    samples: int | None


@dataclass(frozen=True)
class Plan:
    """A checked request.

    Attributes:
        original: The float model.
        options: With nothing left open.
        traced: The float model's trace, on the largest sample.
        blocks: In the order in which they run.
        batches: What to learn from.
        held_out: What is kept back to score on.
        step_size: The samples of one step of learning.
        scale: The mean size of a sample over that of the largest.
    """

    original: nn.Module
    options: QuantizeOptions
    traced: Trace
    blocks: list[Block]
    batches: list[Batch]
    held_out: list[Batch]
    step_size: int
    scale: float


def takes_text(model: nn.Module) -> bool:
    """Return whether this is a language model: a `transformers` model of tokens."""
    return getattr(model, "main_input_name", None) == "input_ids"


def make_plan(
    original: nn.Module,
    samples: Sequence[Batch],
    choices: OpenChoices,
    make_options: Callable[..., QuantizeOptions],
    *,
    hold_out: bool,
) -> Plan:
    """Return how a model will be quantized.

    Args:
        original: The float model.
        samples: The calibration data, a sample in each.
        choices: As the user gave them.
        make_options: `QuantizeOptions`, with all its other fields given.
        hold_out: Whether to keep a tenth of the samples back.
    """
    largest = max(samples, key=_size)
    (largest,) = gather_by_length([largest], 1) if takes_text(original) else [largest]
    traced = trace(original, largest, place="calibration")
    scale = sum(map(_size, samples)) / len(samples) / max(_size(largest), 1)
    work = scale * sum(traced.positions[x.name] * x.weight.numel() for x in find_layers(original))
    step_size = SAMPLES_PER_STEP
    while step_size > 1 and step_size * work > _STEP_WORK:
        step_size //= 2
    options = _settle(choices, make_options, original, is_large=step_size < SAMPLES_PER_STEP)
    most = max(SAMPLES_PER_STEP, int(_PASS_WORK / max(work, 1)))
    if not next(original.parameters()).is_cpu:
        step_size, most = SAMPLES_PER_STEP, len(samples)
    if choices.samples is not None:
        most = check_count("samples", choices.samples)

    samples, generator = list(samples), random.Random(options.seed)
    generator.shuffle(samples)
    samples, held = _hold_out(samples) if hold_out else (samples, [])
    by_length = takes_text(original) and options.method != "fimaq"
    join, size = gather_by_length if by_length else gather, min(traced.batch_size, step_size)
    batches = join(samples[:most], size)
    if by_length:  # the first few must stand for all
        generator.shuffle(batches)
    blocks = find_blocks(original, largest, traced, options.blocks)
    held_out = join(held, size)
    return Plan(original, options, traced, blocks, batches, held_out, step_size, scale)


def _hold_out(samples: list[Batch]) -> tuple[list[Batch], list[Batch]]:
    """Return what to learn from, and a tenth of the distinct samples, with no copy left behind."""
    contents = [content_of(sample) for sample in samples]
    distinct = dict(zip(contents, samples, strict=True))
    held = dict(list(distinct.items())[: len(distinct) // 10])
    left = [x for content, x in zip(contents, samples, strict=True) if content not in held]
    return left, list(held.values())


def _settle(
    choices: OpenChoices,
    make_options: Callable[..., QuantizeOptions],
    model: nn.Module,
    *,
    is_large: bool,
) -> QuantizeOptions:
    is_text, act_bits, usual_bits = takes_text(model), choices.act_bits, 4
    if act_bits == "auto" and is_text:  # no static range suits the outliers of its activations
        act_bits = None
    elif act_bits == "auto":  # 4 bits need more learning than a large model can get in minutes
        act_bits = usual_bits = 8 if is_large else 4
    options = make_options(
        weight_bits=usual_bits if choices.weight_bits is None else choices.weight_bits,
        act_bits=act_bits,
        group_size=choices.group_size or None,
        method="sharpq" if choices.method is None else choices.method,
        steps=STEPS if choices.steps is None else choices.steps,
        rank=RANK if choices.rank is None else choices.rank,
        har=False,
    )
    method, group_size = options.method, options.group_size
    is_mild = options.weight_bits >= 4 and options.act_bits in (None, 8)
    is_open = choices.method is None and choices.rank is None
    if is_open and choices.steps is None and is_mild and (is_text or is_large):
        method = "gptq"
    elif is_open and is_large and not is_text and any(map(is_attention, model.modules())):
        method = "qdrop"  # on a pretrained Vision Transformer our Fisher loss adds only time
    if choices.group_size is None and is_text and options.weight_bits < 8:
        group_size = _GROUP_SIZE
    if not any(x.divides_into(group_size) for x in find_layers(model) + find_tables(model)):
        if choices.group_size:
            raise InputError(
                f"group_size: no linear layer or embedding has rows that divide into groups of "
                f"{group_size}. Give a smaller size, or leave it out."
            )
        group_size = None
    is_chosen = choices.method is None
    rectifies = method == "sharpq" or (is_chosen and (method != "gptq" or bool(options.act_bits)))
    har = rectifies if choices.har is None else bool(choices.har)
    return replace(options, method=method, group_size=group_size, har=har)


def _size(sample: Batch) -> int:
    if (tokens := token_count(sample)) is not None:
        return tokens * len(sample.tensors)
    return sum(tensor.numel() for tensor in sample.tensors)
