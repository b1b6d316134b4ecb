"""How close a model's predictions are to the labels, and to a reference model's."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from postprint.core.errors import InputError
from postprint.core.statistics import estimate_proportion
from .report import Scores
from .tracing.batches import Batch
from .tracing.blocks import explaining_failure
from .tracing.outputs import Prediction, read_prediction

Predictor = Callable[[Batch], Any]
_VERDICTS = ("good", "fair", "poor")
# For each figure, the worst that is still good and the worst that is still fair.
_KL, _AGREEMENT, _COSINE, _ERROR = (0.05, 0.25), (0.9, 0.7), (0.99, 0.95), (0.05, 0.15)
_WIDE_ERROR = (0.25, 0.5)  # beside a figure that suits the output better
_LEAST_EMBEDDING = 16  # fewer values are quantities, whose size matters as much as their direction
_LEAST_SAMPLES = 10  # that can show a model to be good


class _Spread:
    """The squared error of each column of the outputs, beside that column's variance.

    A model that always answers 1,000 is within 1% of one that answers from 990 to 1,010.
    """

    def __init__(self) -> None:
        self._sums: dict[int, Tensor] = {}  # by width, which a batch's length may set

    def add(self, values: Tensor, truth: Tensor) -> None:
        width = truth.shape[-1] if truth.ndim > 1 else 1
        own, rows = (each.cpu().double().reshape(-1, width) for each in (values, truth))
        parts = torch.ones_like(rows), rows, rows.square(), (own - rows).square()
        self._sums[width] = self._sums.get(width, 0) + torch.stack([x.sum(0) for x in parts])

    def error(self) -> float | None:
        """Return the norm of the error over that of the variation; of a few columns, the worst."""
        counts, sums, squares, errors = torch.cat([torch.zeros(4, 0), *self._sums.values()], 1)
        variation = squares - sums.square() / counts
        varies = (counts >= _LEAST_SAMPLES) & (variation > 1e-12 * squares)
        if not varies.any():
            return None
        if len(counts) < _LEAST_EMBEDDING:  # quantities, each in its own unit
            return float((errors / variation)[varies].max().sqrt())
        return float((errors[varies].sum() / variation[varies].sum()).sqrt())


@torch.no_grad()
def score(batches: Iterable[Batch], predict: Predictor, reference: Predictor | None) -> Scores:
    """Return the figures of `evaluate`, for any two ways to predict."""
    sums: dict[str, float] = defaultdict(float)
    counts: dict[str, float] = defaultdict(float)
    agreeing: list[Tensor] = []
    spread = _Spread()
    for batch in batches:
        with explaining_failure(batch, "data"):
            own = read_prediction(predict(batch), batch.mask)
            other = read_prediction(reference(batch), batch.mask) if reference else None
        counts["samples"] += len(batch)
        for name, values in _measures(batch, own, other):
            sums[name] += float(values.sum())
            counts[name] += values.numel()
            if name == "agreement":
                agreeing += [part.cpu() for part in _by_sample(batch, values)]
        if other and (not other.is_logits or (other.is_guess and batch.labels is None)):
            spread.add(own.values, other.values)

    def mean(name: str) -> float | None:
        return sums[name] / counts[name] if counts[name] else None

    scores = Scores(
        samples=int(counts["samples"]),
        agreement=mean("agreement"),
        agreement_interval=_interval(agreeing) if counts["agreement"] else None,
        kl=mean("kl"),
        cosine=mean("cosine"),
        relative_error=(sums["error"] / sums["size"]) ** 0.5 if sums["size"] else None,
        spread_error=spread.error(),
        accuracy=mean("accuracy"),
        accuracy_float=mean("accuracy_float"),
        verdict=None,
    )
    scores["verdict"] = _judge(scores)
    return scores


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


def _judge(scores: Scores) -> str | None:
    """Return the worst grade among the figures that suit the kind of output."""

    def grade(loss: float, limits: Iterable[float]) -> int:
        return 2 if math.isnan(loss) else sum(loss > limit for limit in limits)

    kl, interval, spread = scores["kl"], scores["agreement_interval"], scores["spread_error"]
    error = scores["relative_error"] if spread is None else spread
    if kl is not None and interval is not None:
        # A few samples can miss by chance, so agreement counts only as far as it is sure.
        grades = [grade(kl, _KL), grade(-interval[1], (-each for each in _AGREEMENT))]
        grades.append(grade(spread or 0, _WIDE_ERROR))
    elif (cosine := scores["cosine"]) is not None:
        # A cosine is blind to scale, and to errors that cancel between tokens.
        grades = [grade(-cosine, (-each for each in _COSINE)), grade(error or 0, _WIDE_ERROR)]
    elif error is not None:
        grades = [grade(error, _ERROR)]
    else:
        return None
    is_unsure = not max(grades) and scores["samples"] < _LEAST_SAMPLES
    return "unsure" if is_unsure else _VERDICTS[max(grades)]


def _interval(agreeing: list[Tensor]) -> list[float]:
    """Return Wilson's interval. The tokens of a text err together, and so count for fewer."""
    hits, sizes = np.array([[int(each.sum()), each.numel()] for each in agreeing]).T
    share, trials = hits.sum() / sizes.sum(), len(sizes)
    variance = np.square(hits - share * sizes).sum() / sizes.sum() ** 2
    if variance > 0 and trials > 1:
        effective = share * (1 - share) / variance * (trials - 1) / trials
        trials = int(np.clip(effective, trials, max(trials, sizes.sum())))
    _, (low, high), _ = estimate_proportion(round(share * trials), trials)
    return [float(min(low, share)), float(max(high, share))]


def _by_sample(batch: Batch, values: Tensor) -> Sequence[Tensor]:
    """Split a prediction's values, which have lost their first axis if padding was taken out."""
    if batch.mask is not None and len(values) == batch.mask.sum():
        return torch.split(values, batch.mask.sum(1).tolist())
    return values.unbind()


def _embeddings(batch: Batch, values: Tensor) -> Tensor:
    """Return a vector for each sample: the mean over its tokens, or else all its values."""
    parts = [each for each in _by_sample(batch, values) if each.numel()]
    return torch.stack([each.mean(0) if each.ndim == 2 else each.flatten() for each in parts])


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
        else:
            ours, theirs = _embeddings(batch, values), _embeddings(batch, truth)
            if ours.shape[1] >= _LEAST_EMBEDDING:
                yield "cosine", torch.cosine_similarity(ours, theirs, eps=1e-30)
    if len(values) == len(batch) and check_labels(batch.labels, own, place="data"):
        for name, prediction in (("accuracy", own), ("accuracy_float", other)):
            if prediction is not None and batch.labels is not None:
                yield name, prediction.values.argmax(-1).cpu() == batch.labels.cpu().long()
