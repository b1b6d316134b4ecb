"""One model's score in each region, with an interval and a p-value."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from postprint.core.arrays import Floats
from postprint.core.checks import MAX_ITEMS
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.core.progress import progress
from postprint.representation.brains.algorithm import geometry, resampling, results
from postprint.representation.brains.algorithm.encoding import Encoder
from postprint.representation.brains.algorithm.features import Features, as_features, rows_for
from postprint.representation.brains.algorithm.recordings import Recording
from postprint.representation.brains.api.alignment import align
from postprint.representation.brains.api.data import BrainData, as_brain
from postprint.representation.brains.files.inputs import find_rows
from postprint.representation.brains.options import (
    DEFAULT_METRICS,
    LOWEST_USABLE_CEILING,
    check_metrics,
)

FEWEST_RESAMPLES = 100

_COLUMNS = ["region", "metric", "best_layer", "depth", "score", "interval", "p"]
_COLUMNS += ["ceiling_low", "ceiling_high", "normalized"]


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
    regions = results.summarize(layers).assign(interval=None, p=np.nan)
    for metric in metrics if resamples else ():
        rows = regions[(regions["metric"] == metric) & regions["score"].notna()]
        width = sigma if metric == "cka_rbf" else None
        if rows.empty:
            continue
        scored = layers[(layers["metric"] == metric) & layers["region"].isin(rows["region"])]
        shifts = _bootstrap(features, brain, scored, width, resamples, seed)
        rng = np.random.default_rng([seed, 3])
        raw = resampling.permutation_test(features, brain.recordings, metric, width, resamples, rng)
        for index, region, value in zip(rows.index, rows["region"], rows["score"], strict=True):
            low, high = np.clip(value + np.nanquantile(shifts[region], [0.025, 0.975]), -1, 1)
            regions.at[index, "interval"] = (float(low), float(high))
        values = rows["region"].map(raw).dropna()
        regions.loc[values.index, "p"] = stats.false_discovery_control(values.to_numpy())
    warn_of_ceilings(regions)
    return Scores(regions[_COLUMNS], layers)


def check_resamples(resamples: int) -> None:
    """Refuse too few resamples to give a 95% interval."""
    if resamples != 0 and not FEWEST_RESAMPLES <= resamples <= MAX_ITEMS:
        raise InputError(
            f"resamples: expected 0, or {FEWEST_RESAMPLES} to {MAX_ITEMS:,}, found {resamples}."
        )


def warn_of_ceilings(regions: pd.DataFrame) -> None:
    """Warn of regions whose data is too noisy to normalize by, or of unknown noise."""
    if noisy := regions["region"][regions["ceiling_low"] < LOWEST_USABLE_CEILING].tolist():
        warn(
            "low_ceiling",
            f"the lower ceiling of {listing(dict.fromkeys(noisy))} is under "
            f"{LOWEST_USABLE_CEILING}, so scores there are not normalized.",
        )
    if unknown := regions["region"][regions["ceiling_low"].isna()].tolist():
        warn(
            "no_ceiling",
            f"{listing(dict.fromkeys(unknown))}: a ceiling needs repeats, or for CKA and RSA a "
            "second subject who saw the same stimuli.",
        )


def _bootstrap(
    features: Features,
    brain: BrainData,
    table: pd.DataFrame,
    sigma: float | None,
    resamples: int,
    seed: int,
) -> dict[str, Floats]:
    """Return how far each resample moves each region's score. The chosen layers stay."""
    metric, columns = table["metric"].iloc[0], {name: table[name].to_numpy() for name in table}
    by_name = {(each.subject, each.region): each for each in brain.recordings}
    regions: dict[str, list[tuple[Recording, str]]] = {}
    for members in results.find_groups(table, ["region"]):
        firsts, _, choices, _ = results.choose_layers(columns, members)
        region, subjects = columns["region"][members[0]], pd.unique(columns["subject"][members])
        owners = np.resize(subjects, len(choices))  # one subject has a choice for each half
        layers = columns["layer"][firsts[choices]]
        regions[region] = [(by_name[x, region], y) for x, y in zip(owners, layers, strict=True)]

    rng = np.random.default_rng([seed, 2])
    counts = resampling.draw_counts(len(brain.stimulus_ids), resamples, rng)
    pairs = list(dict.fromkeys(pair for each in regions.values() for pair in each))
    scores = _resample(features, brain, pairs, counts, metric, sigma, seed)
    shifts = {}
    for region, chosen in regions.items():
        values = np.column_stack([scores[pair] for pair in chosen])
        weights = np.isfinite(values).astype(np.float64)
        if len({each.subject for each, _ in chosen}) > 1:
            weights *= resampling.draw_counts(len(chosen), resamples, rng)
        with np.errstate(invalid="ignore"):
            means = (weights * np.nan_to_num(values)).sum(axis=1) / weights.sum(axis=1)
        shifts[region] = means[1:] - means[0]
    return shifts


def _resample(
    features: Features,
    brain: BrainData,
    pairs: Sequence[tuple[Recording, str]],
    counts: Any,
    metric: str,
    sigma: float | None,
    seed: int,
) -> dict[tuple[Recording, str], Floats]:
    """Return each pair's score in each resample, preparing a layer once for a set of stimuli."""
    groups: dict[tuple[tuple[str, ...], str], list[Recording]] = {}
    for recording, layer in pairs:
        groups.setdefault((recording.stimulus_ids, layer), []).append(recording)
    scores = {}
    with progress(f"resampling {metric}", len(pairs), unit="region") as advance:
        for (ids, layer), recordings in groups.items():
            values = rows_for(features, ids)[list(features.layers).index(layer)]
            drawn = counts[:, find_rows(brain.stimulus_ids, ids, "the brain data")]
            is_ridge = metric == "encoding"
            model = Encoder(values, seed) if is_ridge else geometry.sign(values, metric, sigma)
            for each in recordings:
                if isinstance(model, Encoder):
                    assert each.responses is not None
                    found = resampling.resample_encoding(model, each.responses, drawn)
                else:
                    signed = geometry.sign(each, metric, sigma)
                    found = resampling.resample_geometry(
                        model, signed, drawn, center=metric == "rsa"
                    )
                scores[each, layer] = found
                advance(1)
    return scores
