"""How close a model's predictions are to the labels, and to a reference model's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from postprint.core.errors import InputError
from .report import Scores
from .tracing.batches import Batch
from .tracing.blocks import explaining_failure
from .tracing.outputs import Prediction, read_prediction

Predictor = Callable[[Batch], Any]


@torch.no_grad()
def score(batches: Iterable[Batch], predict: Predictor, reference: Predictor | None) -> Scores:
    """Return the figures of `evaluate`, for any two ways to predict."""
    sums: dict[str, float] = defaultdict(float)
    counts: dict[str, float] = defaultdict(float)
    for batch in batches:
        with explaining_failure(batch, "data"):
            own = read_prediction(predict(batch), batch.mask)
            other = read_prediction(reference(batch), batch.mask) if reference else None
        counts["samples"] += len(batch)
        for name, values in _measures(batch, own, other):
            sums[name] += float(values.sum())
            counts[name] += values.numel()

    def mean(name: str) -> float | None:
        return sums[name] / counts[name] if counts[name] else None

    return Scores(
        samples=int(counts["samples"]),
        agreement=mean("agreement"),
        kl=mean("kl"),
        relative_error=(sums["error"] / sums["size"]) ** 0.5 if sums["size"] else None,
        accuracy=mean("accuracy"),
        accuracy_float=mean("accuracy_float"),
    )


def check_labels(labels: Tensor | None, prediction: Prediction, *, place: str) -> bool:
    """Return whether there are labels to score. Raise if they are no classes of the model."""
    if labels is None or not prediction.is_logits or prediction.values.ndim != 2:
        return False
    classes, low, high = prediction.values.shape[1], int(labels.min()), int(labels.max())
    if low < 0 or high >= classes:
        raise InputError(
            f"{place}: labels run from {low} to {high}, but the model has {classes:,} classes. "
            "Number them from 0, as the model does."
        )
    return True


def _measures(
    batch: Batch, own: Prediction, other: Prediction | None
) -> Iterator[tuple[str, Tensor]]:
    values = own.values
    if other is not None:
        truth = other.values.to(values.device)
        if truth.shape != values.shape:
            raise InputError(
                f"reference: its output has shape {tuple(truth.shape)}, and the model's "
                f"{tuple(values.shape)}. Name the model that was quantized."
            )
        yield from (("error", (values - truth).square_()), ("size", truth.square()))
        if own.is_logits:
            expected = truth.log_softmax(-1)
            terms = (expected - values.log_softmax(-1)).mul_(expected.exp())
            yield "kl", terms.sum(-1).clamp(min=0)
            yield "agreement", values.argmax(-1) == truth.argmax(-1)
    if len(values) == len(batch) and check_labels(batch.labels, own, place="data"):
        for name, prediction in (("accuracy", own), ("accuracy_float", other)):
            if prediction is not None and batch.labels is not None:
                yield name, prediction.values.argmax(-1).cpu() == batch.labels.cpu().long()
