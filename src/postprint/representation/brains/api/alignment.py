"""Score every layer against every subject's regions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.core.progress import progress
from postprint.representation.brains.algorithm import geometry
from postprint.representation.brains.algorithm.encoding import Encoder
from postprint.representation.brains.algorithm.features import Features, as_features, rows_for
from postprint.representation.brains.algorithm.recordings import Recording
from postprint.representation.brains.algorithm.results import HALVES, normalize
from postprint.representation.brains.api.data import BrainData, as_brain
from postprint.representation.brains.options import DEFAULT_METRICS, check_metrics


def align(
    features: Features | PathLike,
    brain: BrainData | PathLike,
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    *,
    sigma: float | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return a row for each layer, subject, region and metric. Stimuli are joined by id.

    Args:
        features: From `extract`. They may cover more stimuli than the brain data.
        brain: The brain data.
        metrics: Any of `cka`, `cka_rbf`, `rsa` and `encoding`.
        sigma: The width of `cka_rbf`. By default each side's median distance.
        seed: Fixes the folds of `encoding`, and the halves below.

    Returns:
        The columns `model`, `revision`, `modality`, `layer`, `depth`, `subject`, `region`,
        `metric`, `score`, `ceiling_low`, `ceiling_high` and `normalized`. Where a score is NaN,
        `reason` says why. Where a region has one subject, `first_half` and `second_half` are its
        scores on two halves of the stimuli, between which `summarize` holds the layer out.
    """
    features, brain = as_features(features), as_brain(brain)
    metrics = check_metrics(metrics, sigma)
    check_brain(brain, metrics)
    regions = [each.region for each in brain.recordings]
    groups: dict[tuple[tuple[str, ...], bool], list[Recording]] = {}
    for each in brain.recordings:
        groups.setdefault((each.stimulus_ids, regions.count(each.region) == 1), []).append(each)

    parts = []
    for (ids, is_alone), recordings in groups.items():
        layers = rows_for(features, ids)
        faults = [_fault(layer) for layer in layers]
        usable = [index for index, fault in enumerate(faults) if not fault]
        subsets = [np.arange(len(ids)), *(_split(len(ids), seed) if is_alone else [])]
        for metric in metrics:
            scores = np.full((3, len(layers), len(recordings)), np.nan)
            if chosen := [layers[index] for index in usable]:
                found = _score(chosen, recordings, subsets, metric, sigma, seed)
                scores[: len(subsets), usable] = found
            ceilings = brain._ceilings_of(metric, sigma if metric == "cka_rbf" else None)
            bounds = np.array([ceilings[each] for each in recordings])
            parts.append(_tabulate(features, recordings, metric, scores, bounds, faults))
    table = pd.concat(parts, ignore_index=True)
    for reason, rows in table[table["reason"] != ""].groupby("reason"):
        names = listing(rows["layer"].unique())
        warn("null_scores", f"{features.model}: some scores of {names} are null: {reason}.")
    return table


def check_brain(brain: BrainData, metrics: Sequence[str]) -> None:
    """Refuse a metric that the brain data cannot serve."""
    if "encoding" in metrics and any(each.responses is None for each in brain.recordings):
        raise InputError("encoding predicts voxels, but the brain data has RDMs. Use cka or rsa.")


def _fault(layer: NDArray[Any]) -> str:
    if not np.isfinite(layer).all():
        return "the layer has values that are not finite"
    return "" if (layer != layer[0]).any() else "the layer is the same for every stimulus"


def _split(size: int, seed: int) -> list[Integers]:
    order = np.random.default_rng([seed, 1]).permutation(size)
    return [np.sort(order[: size // 2]), np.sort(order[size // 2 :])]


def _score(
    layers: Sequence[NDArray[Any]],
    recordings: Sequence[Recording],
    subsets: Sequence[Integers],
    metric: str,
    sigma: float | None,
    seed: int,
) -> Floats:
    """Return scores of shape `(n_subsets, n_layers, n_recordings)`. The first subset is all."""
    scores = np.empty((len(subsets), len(layers), len(recordings)))
    if metric != "encoding":
        sigma = sigma if metric == "cka_rbf" else None
        scores[0] = geometry.compare(layers, recordings, metric, sigma)
        for index, rows in enumerate(subsets[1:], start=1):
            parts = [each.take(rows) for each in recordings]
            scores[index] = geometry.compare([x[rows] for x in layers], parts, metric, sigma)
        return scores
    with progress("encoding", len(layers) * len(recordings), unit="fit") as advance:
        for row, layer in enumerate(layers):
            encoder = Encoder(layer, seed)
            for column, each in enumerate(recordings):
                assert each.responses is not None
                scores[:, row, column] = encoder.score(each.responses, subsets)
                advance(1)
    return scores


def _tabulate(
    features: Features,
    recordings: Sequence[Recording],
    metric: str,
    scores: Floats,
    ceilings: Floats,
    faults: Sequence[str],
) -> pd.DataFrame:
    layer, recording = np.indices(scores.shape[1:]).reshape(2, -1)
    whole, *halves = scores.reshape(3, -1)
    flat = "the region or the layer has no differences between stimuli that this metric can see"
    flat += ", or sigma is far below their distances" if metric == "cka_rbf" else ""
    reasons = np.array([fault or flat for fault in faults])[layer]
    return pd.DataFrame(
        {
            "model": features.model,
            "revision": features.revision,
            "modality": features.modality,
            "layer": np.array(list(features.layers))[layer],
            "depth": np.array(list(features.depths.values()))[layer],
            "subject": np.array([each.subject for each in recordings])[recording],
            "region": np.array([each.region for each in recordings])[recording],
            "metric": metric,
            "score": whole,
            "ceiling_low": ceilings[recording, 0],
            "ceiling_high": ceilings[recording, 1],
            "normalized": normalize(whole, ceilings[recording, 0]),
            "reason": np.where(np.isnan(whole), reasons, ""),
            **dict(zip(HALVES, halves, strict=True)),
        }
    )
