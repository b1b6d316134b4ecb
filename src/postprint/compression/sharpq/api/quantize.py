"""`quantize`, from a float model and a few hundred inputs to a quantized one; and `evaluate`."""

import contextlib
import datetime
import functools
import itertools
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike
from postprint.core.progress import note
from postprint.core.runs import open_run
from postprint.core.voice import if_flags
from postprint.models.devices import choose_device
from postprint.models.modes import evaluating
from ..algorithm.evaluation import check_labels, score
from ..algorithm.finishing import record_output_ranges, round_to_storage
from ..algorithm.forecast import estimate_seconds
from ..algorithm.initialization import choose_layers, round_to_nearest
from ..algorithm.planning import OpenChoices, Plan, make_plan, takes_text
from ..algorithm.reconstruction import reconstruct
from ..algorithm.report import BlockReport, Report, Scores, list_floats, list_layers
from ..algorithm.tracing.activation_cache import ActivationCache
from ..algorithm.tracing.batches import (
    Batch,
    content_of,
    digest,
    gather_by_length,
    read_batches,
    split,
    tensors_in,
)
from ..algorithm.tracing.blocks import explaining_failure, trace, without_caches
from ..algorithm.tracing.layers import check_model, working_copy
from ..algorithm.tracing.outputs import read_prediction
from ..files import model_folder
from ..files.activation_spill import disk_spill
from ..files.original import read_original
from ..options import SAMPLES_PER_STEP, QuantizeOptions

_RUN_RECORD, _CHECKPOINTS = "run.json", "unfinished"
_BLOCK_KIND = "sharpq.block"
_DISK_BLOCK = 4096  # no file takes less room, and a toy model's is mostly its header
_REASONS = {
    "gptq": "GPTQ, the default for a language or large model at these widths, since it needs no "
    "gradient steps",
    "qdrop": "QDrop, the default for a large Vision Transformer at these widths, where it is as "
    "accurate, and quicker",
}


@dataclass(frozen=True)
class Result:
    """A quantized model.

    Attributes:
        model: A float32 module of the original's class, whose weights and activations take only
            the values of their grids.
        report: What was quantized, the sizes, the scores and each block's error.
    """

    model: nn.Module = field(repr=False)
    report: Report
    _inputs: list[dict[str, Any]] = field(repr=False)
    _beside: dict[str, bytes] = field(repr=False)

    def save(self, path: PathLike) -> Path:
        """Write the folder that `load` opens, replacing any quantized model that is there."""
        folder = model_folder.check_destination(
            path, marker=model_folder.RECORD, beside=self._beside
        )
        (folder / _RUN_RECORD).unlink(missing_ok=True)  # it may describe another model
        model_folder.save(
            folder, self.model, model_folder.Record(self.report, self._inputs), self._beside
        )
        return folder


@torch.inference_mode(False)
@torch.enable_grad()
def quantize(
    model: nn.Module,
    calibration: Any,
    *,
    weight_bits: int | None = None,
    act_bits: int | Literal["auto"] | None = "auto",
    group_size: int | None = None,
    method: str | None = None,
    steps: int | None = None,
    samples: int | None = None,
    rank: int | None = None,
    har: bool | None = None,
    blocks: Sequence[str] | None = None,
    skip: Sequence[str] = (),
    softmax_quantizer: str = "uniform",
    evaluation: Any = None,
    processor: Any = None,
    out: PathLike | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Result:
    """Return a quantized copy of a model. The original is not changed.

    Some defaults depend on the model. A language model is a `transformers` model of tokens. A large
    one takes over 0.3 billion multiplications for a sample, as any ImageNet ResNet or ViT does.

    Args:
        model: A trained torch or `transformers` model.
        calibration: A tensor, or an iterable of tensors, tuples or keyword dicts, each with its
            samples on the first axis. A few hundred are enough, and need no labels.
        weight_bits: From 2 to 8. The first and last layers always have 8. By default 4; but 8 for
            a large model that is no language model, unless `act_bits` is given.
        act_bits: Likewise, or `None` to quantize only the weights. By default `None` for a language
            model, 8 for any other large model, and otherwise 4.
        group_size: The weights of a linear layer or an embedding that share a step: 16, 32, 64, 128
            or 256, or 0 for a whole row. By default 32 for a language model below 8 bits.
        method: `sharpq`, `gptq`, `rtn`, `adaround`, `brecq`, `qdrop` or `fimaq`. By default
            `sharpq`; but `gptq` for a language or large model with weights of 4 bits or more and
            activations of 8 or in float, unless `steps` is given; and otherwise `qdrop` for a large
            model with attention that is no language model. Giving `rank` chooses `sharpq`.
        steps: Gradient steps for each block; by default 200.
        samples: The most samples to learn from. By default all; but on a CPU, only as many as take
            a trillion multiplications, and at least 32.
        rank: The directions of the Fisher matrix that `sharpq` keeps; by default 8.
        har: Whether to rectify the layers first. By default, `sharpq` does, and so does a
            method that was not named, except `gptq` with float activations.
        blocks: Globs that name the modules to reconstruct as a whole, in place of those found.
        skip: Globs that name modules to leave in float.
        softmax_quantizer: For attention probabilities: `uniform` or `log2`.
        evaluation: Data for the report's scores. With none, a tenth of `calibration` is held out.
        processor: A `transformers` tokenizer or image processor, to be saved with the model.
            The files of the folder that the model was loaded from are kept in any case.
        out: A folder to save the result in. Each finished block is kept there, so that the same
            call resumes after an interrupt.
        seed: Fixes every random draw.
        device: `auto`, `cpu`, `cuda` or `mps`.

    Raises:
        InputError: An option, the model or the data is unusable, which is found before any work.
            Or the saved model would be larger than the original.
    """
    started = time.monotonic()
    check_model(model)
    choose_layers(model, _as_names(skip))
    (size, beside), folder = read_original(model, processor), None
    if out is not None:
        folder = model_folder.check_destination(out, marker=_RUN_RECORD, beside=beside)
    if folder and (folder / _CHECKPOINTS).exists() and not (folder / _RUN_RECORD).exists():
        raise InputError(f"{folder / _CHECKPOINTS}: this name is needed for checkpoints. Move it.")
    original = working_copy(model, choose_device(device))
    make_options = functools.partial(
        QuantizeOptions,
        blocks=None if blocks is None else _as_names(blocks),
        skip=_as_names(skip),
        softmax_quantizer=softmax_quantizer,
        seed=seed,
    )
    choices = OpenChoices(weight_bits, act_bits, group_size, method, steps, rank, har, samples)
    with without_caches(original):
        singles = list(split(read_batches(calibration, original, place="calibration"), 1))
        plan = make_plan(original, singles, choices, make_options, hold_out=evaluation is None)
        evaluated_on, tests = _check_data(plan, evaluation)
        estimate = estimate_seconds(plan, tests)
    if method is None and (reason := _REASONS.get(plan.options.method)):
        remedy = if_flags("--method sharpq", otherwise='method="sharpq"')
        note(f"The method is {reason}. For the paper's method, give {remedy}.")
    if len(singles) < SAMPLES_PER_STEP:
        warn(
            "few_samples",
            f"There are only {len(singles)} calibration samples, so the result may be poor and "
            "its scores noisy. Give a few hundred.",
        )
    inputs = model_folder.describe_inputs(plan.batches[0].prepared_for(original))

    checkpoints = Checkpoints(folder and folder / _CHECKPOINTS, _BLOCK_KIND)
    with _holding(folder, plan), checkpoints:
        quantized, block_reports = _work(plan, folder, checkpoints, estimate)
        options, packed = plan.options, _checked_size(quantized, size)
        report = Report(
            method=options.method,
            weight_bits=options.weight_bits,
            act_bits=options.act_bits,
            group_size=options.group_size,
            layers=list_layers(quantized),
            left_in_float=list_floats(quantized, with_attention=options.act_bits is not None),
            blocks=block_reports,
            bytes_original=size,
            bytes_packed=packed,
            ratio=size / packed,
            calibration_samples=sum(map(len, plan.batches)),
            evaluated_on=evaluated_on,
            **score(tests, lambda batch: batch.run(quantized), lambda batch: batch.run(original)),
            seconds=time.monotonic() - started,
            seconds_estimated=estimate,
        )
        if evaluated_on == "calibration" and report["verdict"] == "good":
            report["verdict"] = "unsure"  # a model does best on what it learned from
        if folder:
            model_folder.save(folder, quantized, model_folder.Record(report, inputs), beside)
    _warn_if_poor(report)
    return Result(quantized, report, inputs, beside)


def evaluate(model: nn.Module, data: Any, reference: nn.Module | None = None) -> Scores:
    """Score a model on data, and compare it with a reference if one is given.

    Args:
        model: Any model, quantized or not.
        data: As the `calibration` of `quantize`. Labels are the last item of each tuple, or
            `labels` in each dict. One `(inputs, labels)` pair will also do.
        reference: The float model.

    Returns:
        A dict of `samples`; `agreement`, the share of top classes that are the reference's, and
        its 95% `agreement_interval`; `kl`, the mean divergence from the reference in nats;
        `cosine`, the mean between the two models' embeddings; `relative_error`, the norm of the
        outputs' difference over that of the reference's, and `spread_error`, over that of the
        reference's about their mean; `accuracy` and `accuracy_float`; and a `verdict` of `good`,
        `fair` or `poor`, or `unsure` for a good one on under 10 samples. Each is `None` if the
        labels, the kind of output or the reference that it needs are missing.
    """
    check_model(model)
    if reference is not None:
        check_model(reference, place="reference")
    batches = read_batches(data, model, place="data")
    first = next(batches)
    with evaluating(model, reference):
        size = trace(model, first[:1], place="data").batch_size
        return score(
            split(itertools.chain([first], batches), size),
            lambda batch: batch.run(model),
            None if reference is None else lambda batch: batch.run(reference),
        )


def _check_data(plan: Plan, evaluation: Any) -> tuple[str, list[Batch]]:
    """Return where the scores will come from, and those batches."""
    original = plan.original
    place, tests = ("held_out", plan.held_out) if plan.held_out else ("calibration", plan.batches)
    if evaluation is not None:
        place, size = "evaluation", plan.traced.batch_size
        given = read_batches(evaluation, original, place=place)
        if takes_text(original):
            tests = gather_by_length(list(split(given, 1)), size)
        else:
            tests = list(split(given, size))
    if plan.options.method == "fimaq" and len({_shapes(batch) for batch in plan.batches}) > 1:
        raise InputError("method: fimaq needs samples of one shape. Pad them, or use sharpq.")
    _try_out(original, plan.batches, "calibration", with_labels=False)
    _try_out(original, tests, "calibration" if evaluation is None else place, with_labels=True)
    if evaluation is not None:
        learned = set(map(content_of, split(plan.batches, 1)))
        repeated = [content_of(sample) in learned for sample in split(tests, 1)]
        if sum(repeated) > len(repeated) / 10:  # real sets share a few short or common samples
            place = "calibration"
    return place, tests


def _try_out(model: nn.Module, batches: list[Batch], place: str, *, with_labels: bool) -> None:
    """Run a sample of each shape, so that no data fails after hours of work."""
    samples = {_shapes(batch): batch[:1] for batch in batches}
    # A language model that takes the longest text takes the others.
    for sample in [samples[max(samples)]] if takes_text(model) else samples.values():
        with explaining_failure(sample, place):
            prediction = read_prediction(sample.run(model))
    for batch in batches if with_labels else ():
        check_labels(batch.labels, prediction, place=place)


def _work(
    plan: Plan, folder: Path | None, checkpoints: Checkpoints, estimate: float
) -> tuple[nn.Module, list[BlockReport]]:
    original, device = plan.original, next(plan.original.parameters()).device
    if folder and (folder / model_folder.RECORD).exists():
        note(f"{folder} holds this run, finished.")
        finished = model_folder.load(folder, original).to(device)
        return finished, model_folder.read_record(folder).report["blocks"]
    end = datetime.datetime.now() + datetime.timedelta(seconds=estimate)
    length = f"{max(1, round(estimate))} s" if estimate < 100 else f"{round(estimate / 60):,} min"
    note(
        f"Quantizing {len(plan.blocks)} blocks by {plan.options.method}, from "
        f"{sum(map(len, plan.batches)):,} samples. A whole run takes roughly {length}, "
        f"until {end:%a %H:%M}."
    )
    model = working_copy(original, device)
    with without_caches(original), without_caches(model), disk_spill() as spill:
        round_to_nearest(model, plan.batches, plan.traced, plan.options)
        blocks = reconstruct(model, plan, ActivationCache(spill), checkpoints)
        round_to_storage(model, original)
        if plan.options.act_bits == 8:
            record_output_ranges(model, plan.batches)
    return model, blocks


def _checked_size(model: nn.Module, original: int) -> int:
    packed = model_folder.packed_size(model)
    if packed > max(original, _DISK_BLOCK):
        raise InputError(
            f"model: quantized it would take {packed:,} bytes, and the original takes "
            f"{original:,}. Its layers are too narrow to repay their steps, or too many are "
            "skipped. Use fewer bits, or keep the original."
        )
    return packed


def _warn_if_poor(report: Report) -> None:
    remedy = "Use more bits" + (", above all for activations." if report["act_bits"] else ".")
    if report["agreement"] is not None and report["agreement"] < 0.5:
        warn(
            "low_agreement",
            f"The quantized model agrees with the original on only {report['agreement']:.0%} of "
            f"predictions. {remedy}",
        )
    elif report["verdict"] == "poor":
        warn("low_quality", f"The quantized model is too far from the original to serve. {remedy}")


def _holding(folder: Path | None, plan: Plan) -> contextlib.AbstractContextManager[object]:
    if folder is None:
        return contextlib.nullcontext()
    digests = {
        "model": digest(tensors_in(list(plan.original.state_dict().values()))),
        "calibration": digest(tensor for batch in plan.batches for tensor in batch.tensors),
    }
    return open_run(folder, kind="sharpq.run", settings=asdict(plan.options) | digests)


def _as_names(patterns: Sequence[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def _shapes(batch: Batch) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape[1:] for tensor in batch.tensors)
