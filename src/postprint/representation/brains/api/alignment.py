"""One model against the brain data: every layer's score, then each region's, with its interval."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from ..algorithm import resampling, summary
from ..algorithm.alignment import fault_of, rows_for, score_layers, split_halves
from ..algorithm.recordings import Recording
from ..algorithm.summary import HALVES, normalize
from ..files.study_tables import Results, read_results
from ..options import DEFAULT_METRICS, check_metrics, check_resamples
from .data import BrainData, as_brain, warn_of_ceilings
from .features import Features, as_features

_COLUMNS = ["region", "metric", "best_layer", "depth", "score", "interval", "p"]
_COLUMNS += ["ceiling_low", "ceiling_high", "normalized"]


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
        faults = [fault_of(layer) for layer in layers]
        usable = [index for index, fault in enumerate(faults) if not fault]
        subsets = [np.arange(len(ids)), *(split_halves(len(ids), seed) if is_alone else [])]
        for metric in metrics:
            scores = np.full((3, len(layers), len(recordings)), np.nan)
            if chosen := [layers[index] for index in usable]:
                found = score_layers(chosen, recordings, subsets, metric, sigma, seed)
                scores[: len(subsets), usable] = found
            ceilings = brain._ceilings_of(metric, sigma if metric == "cka_rbf" else None)
            bounds = np.array([ceilings[each] for each in recordings])
            parts.append(_tabulate(features, recordings, metric, scores, bounds, faults))
    table = pd.concat(parts, ignore_index=True)
    for reason, rows in table[table["reason"] != ""].groupby("reason"):
        names = listing(rows["layer"].unique())
        warn("null_scores", f"{features.model}: some scores of {names} are null: {reason}.")
    return table


def summarize(results: Results) -> pd.DataFrame:
    """Return each model's score in each region, with the choice of layer held out.

    Each subject is scored at the layer that is best on the others. With one subject, each half
    of the stimuli is scored at the layer that is best on the other half.

    Args:
        results: What `align` returned, or several such joined, or a sweep's folder.

    Returns:
        The columns `model`, `revision`, `modality`, `region`, `metric`, `best_layer`, `depth`,
        `score`, `ceiling_low`, `ceiling_high` and `normalized`, and a sweep's descriptions of
        the models. `best_layer` and its `depth` are the best over all subjects.
    """
    return summary.summarize(read_results(results))


def check_brain(brain: BrainData, metrics: Sequence[str]) -> None:
    """Refuse a metric that the brain data cannot serve."""
    if "encoding" in metrics and any(each.responses is None for each in brain.recordings):
        raise InputError("encoding predicts voxels, but the brain data has RDMs. Use cka or rsa.")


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


@dataclass(frozen=True, eq=False)
class Scores:
    """What `score` found.

    Attributes:
        regions: A row for each region and metric: `best_layer`, `depth`, `score`, `interval`,
            `p`, `ceiling_low`, `ceiling_high` and `normalized`.
        layers: The table of `align`.
    """

    regions: pd.DataFrame
    layers: pd.DataFrame


def score(
    features: Features | PathLike,
    brain: BrainData | PathLike,
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    *,
    sigma: float | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> Scores:
    """Run `align` and `summarize` on one model, and add the uncertainty.

    The 95% interval comes from resampling subjects and stimuli together. The p-value comes from
    permuting stimuli, and is adjusted over each metric's regions by Benjamini and Hochberg's rule.

    Args:
        features: As in `align`.
        brain: As in `align`.
        metrics: As in `align`.
        sigma: As in `align`.
        resamples: Of the bootstrap, and of the permutation test. 0 leaves out both.
        seed: Fixes every random draw.
    """
    check_resamples(resamples)
    features, brain = as_features(features), as_brain(brain)
    metrics = check_metrics(metrics, sigma)
    layers = align(features, brain, metrics, sigma=sigma, seed=seed)
    regions = summarize(layers).assign(interval=None, p=np.nan)
    for metric in metrics if resamples else ():
        rows = regions[(regions["metric"] == metric) & regions["score"].notna()]
        width = sigma if metric == "cka_rbf" else None
        if rows.empty:
            continue
        scored = layers[(layers["metric"] == metric) & layers["region"].isin(rows["region"])]
        shifts = resampling.bootstrap_shifts(
            features, brain.recordings, scored, width, resamples, seed
        )
        rng = np.random.default_rng([seed, 3])
        raw = resampling.permutation_test(features, brain.recordings, metric, width, resamples, rng)
        for index, region, value in zip(rows.index, rows["region"], rows["score"], strict=True):
            low, high = np.clip(value + np.nanquantile(shifts[region], [0.025, 0.975]), -1, 1)
            regions.at[index, "interval"] = (float(low), float(high))
        values = rows["region"].map(raw).dropna()
        regions.loc[values.index, "p"] = stats.false_discovery_control(values.to_numpy())
    warn_of_ceilings(regions)
    return Scores(regions[_COLUMNS], layers)
