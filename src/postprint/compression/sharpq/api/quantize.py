"""`quantize`, from a float model and a few hundred inputs to a quantized one; and `evaluate`."""

import contextlib
import datetime
import itertools
import random
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike
from postprint.core.progress import note
from postprint.core.runs import open_run
from postprint.core.serialization import hash_of
from postprint.models.devices import choose_device
from postprint.models.modes import evaluating
from ..algorithm.evaluation import check_labels, score
from ..algorithm.initialization import choose_layers, round_to_nearest
from ..algorithm.reconstruction import reconstruct
from ..algorithm.report import BlockReport, Report, Scores, list_floats, list_layers
from ..algorithm.tracing.activation_cache import ActivationCache
from ..algorithm.tracing.batches import Batch, gather, read_batches, split, tensors_in
from ..algorithm.tracing.blocks import (
    Block,
    Trace,
    explaining_failure,
    find_blocks,
    trace,
    without_caches,
)
from ..algorithm.tracing.layers import check_model, working_copy
from ..algorithm.tracing.outputs import read_prediction
from ..files import model_folder
from ..files.activation_spill import disk_spill
from ..options import SAMPLES_PER_STEP, QuantizeOptions

_RUN_RECORD, _CHECKPOINTS = "run.json", "unfinished"
_BLOCK_KIND = "sharpq.block"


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
    weight_bits: int = 4,
    act_bits: int | None = 4,
    method: str = "sharpq",
    steps: int = 200,
    rank: int = 8,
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

    Args:
        model: A trained torch or `transformers` model.
        calibration: A tensor, or an iterable of tensors, tuples or keyword dicts, each with its
            samples on the first axis. A few hundred are enough, and need no labels.
        weight_bits: From 2 to 8. The first and last layers always have 8.
        act_bits: Likewise, or `None` to quantize only the weights.
        method: `sharpq`, or a baseline: `rtn`, `adaround`, `brecq`, `qdrop`, `gptq` or `fimaq`.
        steps: Gradient steps for each block.
        rank: The directions of the Fisher matrix that `sharpq` keeps.
        har: Whether to rectify the layers first. By default, `sharpq` does and baselines do not.
        blocks: Globs that name the modules to reconstruct as a whole, in place of those found.
        skip: Globs that name modules to leave in float.
        softmax_quantizer: For attention probabilities: `uniform` or `log2`.
        evaluation: Data for the report's scores. With none, a tenth of `calibration` is held out.
        processor: A `transformers` tokenizer or image processor, to be saved with the model.
        out: A folder to save the result in. Each finished block is kept there, so that the same
            call resumes after an interrupt.
        seed: Fixes every random draw.
        device: `auto`, `cpu`, `cuda` or `mps`.

    Raises:
        InputError: An option, the model or the data is unusable. This is found before any work.
    """
    started = time.monotonic()
    options = QuantizeOptions(
        weight_bits=weight_bits,
        act_bits=act_bits,
        method=method,
        steps=steps,
        rank=rank,
        har=method == "sharpq" if har is None else bool(har),
        blocks=None if blocks is None else _as_names(blocks),
        skip=_as_names(skip),
        softmax_quantizer=softmax_quantizer,
        seed=seed,
    )
    check_model(model)
    choose_layers(model, options.skip)
    beside, folder = model_folder.processor_files(processor), None
    if out is not None:
        folder = model_folder.check_destination(out, marker=_RUN_RECORD, beside=beside)
    if folder and (folder / _CHECKPOINTS).exists() and not (folder / _RUN_RECORD).exists():
        raise InputError(f"{folder / _CHECKPOINTS}: this name is needed for checkpoints. Move it.")
    original = working_copy(model, choose_device(device))
    with without_caches(original):
        job = _prepare(original, calibration, evaluation, options)
    inputs = model_folder.describe_inputs(job.batches[0].prepared_for(original))

    checkpoints = Checkpoints(folder and folder / _CHECKPOINTS, _BLOCK_KIND)
    with _holding(folder, job), checkpoints:
        quantized, block_reports = _work(job, folder, checkpoints)
        report = _report(job, quantized, block_reports, _state_bytes(model), started)
        if folder:
            model_folder.save(folder, quantized, model_folder.Record(report, inputs), beside)
    if report["agreement"] is not None and report["agreement"] < 0.5:
        warn(
            "low_agreement",
            f"The quantized model agrees with the original on only {report['agreement']:.0%} of "
            "predictions. Use more bits, above all for activations, or more steps.",
        )
    return Result(quantized, report, inputs, beside)


def evaluate(model: nn.Module, data: Any, reference: nn.Module | None = None) -> Scores:
    """Score a model on data, and compare it with a reference if one is given.

    Args:
        model: Any model, quantized or not.
        data: As the `calibration` of `quantize`. Labels are the last item of each tuple, or
            `labels` in each dict. One `(inputs, labels)` pair will also do.
        reference: The float model.

    Returns:
        A dict of `samples`; `agreement`, the share of top classes that are the reference's; `kl`,
        the mean divergence from the reference in nats; `relative_error`, the norm of the outputs'
        difference over that of the reference's; and `accuracy` and `accuracy_float`. Each is
        `None` if the labels, the logits or the reference that it needs are missing.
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


@dataclass(frozen=True)
class _Job:
    """A checked request."""

    original: nn.Module
    options: QuantizeOptions
    traced: Trace
    blocks: list[Block]
    batches: list[Batch]
    test_batches: list[Batch]
    evaluated_on: str


def _prepare(
    original: nn.Module, calibration: Any, evaluation: Any, options: QuantizeOptions
) -> _Job:
    samples = list(split(read_batches(calibration, original, place="calibration"), 1))
    random.Random(options.seed).shuffle(samples)
    largest = max(samples, key=lambda each: sum(tensor.numel() for tensor in each.tensors))
    traced = trace(original, largest, place="calibration")
    blocks = find_blocks(original, largest, traced, options.blocks)
    if len(samples) < SAMPLES_PER_STEP:
        warn(
            "few_samples",
            f"There are only {len(samples)} calibration samples, so the result may be poor and "
            "its scores noisy. Give a few hundred.",
        )
    size = traced.batch_size
    if evaluation is not None:
        place = "evaluation"
        tests = list(split(read_batches(evaluation, original, place=place), size))
    elif held := len(samples) // 10:
        place, tests, samples = "held_out", gather(samples[:held], size), samples[held:]
    else:
        place, tests = "calibration", gather(samples, size)
    batches = gather(samples, size)
    if options.method == "fimaq" and len({_shapes(batch) for batch in batches}) > 1:
        raise InputError("method: fimaq needs samples of one shape. Pad them, or use sharpq.")
    _try_out(original, batches, "calibration", with_labels=False)
    _try_out(original, tests, "calibration" if evaluation is None else place, with_labels=True)
    return _Job(original, options, traced, blocks, batches, tests, place)


def _try_out(model: nn.Module, batches: list[Batch], place: str, *, with_labels: bool) -> None:
    """Run a sample of each shape, so that no data fails after hours of work."""
    for sample in {_shapes(batch): batch[:1] for batch in batches}.values():
        with explaining_failure(sample, place):
            prediction = read_prediction(sample.run(model))
    for batch in batches if with_labels else ():
        check_labels(batch.labels, prediction, place=place)


def _work(
    job: _Job, folder: Path | None, checkpoints: Checkpoints
) -> tuple[nn.Module, list[BlockReport]]:
    original, device = job.original, next(job.original.parameters()).device
    if folder and (folder / model_folder.RECORD).exists():
        note(f"{folder} holds this run, finished.")
        finished = model_folder.load(folder, original).to(device)
        return finished, model_folder.read_record(folder).report["blocks"]
    _announce(job)
    model = working_copy(original, device)
    with without_caches(original), without_caches(model), disk_spill() as spill:
        round_to_nearest(model, job.batches, job.traced, job.options)
        cache = ActivationCache(spill)
        return model, reconstruct(
            model, original, job.blocks, job.batches, job.traced, job.options, cache, checkpoints
        )


def _report(
    job: _Job, model: nn.Module, blocks: list[BlockReport], size: int, started: float
) -> Report:
    options, packed = job.options, model_folder.packed_size(model)
    return Report(
        method=options.method,
        weight_bits=options.weight_bits,
        act_bits=options.act_bits,
        layers=list_layers(model),
        left_in_float=list_floats(model, with_attention=options.act_bits is not None),
        blocks=blocks,
        bytes_original=size,
        bytes_packed=packed,
        ratio=size / packed,
        calibration_samples=sum(map(len, job.batches)),
        evaluated_on=job.evaluated_on,
        **score(job.test_batches, lambda x: x.run(model), lambda x: x.run(job.original)),
        seconds=time.monotonic() - started,
    )


def _announce(job: _Job) -> None:
    """Estimate the time from that of one forward pass."""
    started = time.monotonic()
    job.batches[0].run(job.original)
    seconds = (time.monotonic() - started) / len(job.batches[0])
    samples, method = sum(map(len, job.batches)), job.options.method
    passes = 4 * min(samples, 64) + min(samples, 256) + 2 * sum(map(len, job.test_batches))
    passes += 0 if method == "rtn" else 4 * samples
    if method not in ("rtn", "gptq"):
        passes += 4 * job.options.steps * min(samples, SAMPLES_PER_STEP)
    probes = {"sharpq": 4 * min(samples, 64), "brecq": samples, "fimaq": 5 * samples}
    left = datetime.timedelta(seconds=seconds * (passes + probes.get(method, 0) * len(job.blocks)))
    note(
        f"Quantizing {len(job.blocks)} blocks from {samples:,} samples. A whole run takes roughly "
        f"{max(1, round(left.total_seconds() / 60)):,} min, "
        f"until {datetime.datetime.now() + left:%a %H:%M}."
    )


def _holding(folder: Path | None, job: _Job) -> contextlib.AbstractContextManager[object]:
    if folder is None:
        return contextlib.nullcontext()
    digests = {
        "model": _digest(tensors_in(list(job.original.state_dict().values()))),
        "calibration": _digest(tensor for batch in job.batches for tensor in batch.tensors),
    }
    return open_run(folder, kind="sharpq.run", settings=asdict(job.options) | digests)


def _as_names(patterns: Sequence[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def _shapes(batch: Batch) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape[1:] for tensor in batch.tensors)


def _state_bytes(model: nn.Module) -> int:
    tensors = tensors_in(list(model.state_dict(keep_vars=True).values()))
    return sum({id(tensor): tensor.nbytes for tensor in tensors}.values())


def _digest(tensors: Iterable[Tensor]) -> str:
    flat = (tensor.cpu().contiguous().view(-1) for tensor in tensors)
    return hash_of((values.view(torch.uint8).numpy() for values in flat), length=16)
