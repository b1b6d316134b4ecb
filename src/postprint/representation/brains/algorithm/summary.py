"""Tables of layer scores, and the one score that they give a model in a region."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats, Integers
from postprint.core.errors import InputError, check_choice, listing
from ..options import LOWEST_USABLE_CEILING

HALVES = ("first_half", "second_half")
MODEL = ["model", "revision", "modality"]
DESCRIPTIONS = ["family", "params", "performance", "run", "step"]


def summarize(table: pd.DataFrame) -> pd.DataFrame:
    """Return each model's score in each region, from a table of its layers' scores.

    The choice of layer is held out. With l(s) the best layer on average without subject s:

        score = mean over s of score(l(s), s)
    """
    keys = [*MODEL, "region", "metric"]
    columns = {name: table[name].to_numpy() for name in table}
    described = [name for name in DESCRIPTIONS if name in table]
    rows = []
    for members in find_groups(table, keys):
        layers, scores, choices, scored = choose_layers(columns, members)
        row = {name: columns[name][members[0]] for name in keys}
        row |= {"best_layer": None, "depth": np.nan, "score": np.nan}
        if np.isfinite(scores).any():
            best = layers[np.nanargmax(mean_of_finite(scores, axis=1))]
            row |= {"best_layer": columns["layer"][best], "depth": columns["depth"][best]}
            row["score"] = float(mean_of_finite(scored[choices, np.arange(len(choices))]))
        for name in ("ceiling_low", "ceiling_high"):
            row[name] = float(mean_of_finite(columns[name][members]))
        row["normalized"] = float(normalize(row["score"], row["ceiling_low"]))
        rows.append(row | {name: columns[name][members[0]] for name in described})
    return pd.DataFrame(rows)


def find_groups(table: pd.DataFrame, keys: list[str]) -> list[Integers]:
    """Return the places of the rows that share their keys, in the order of first appearance."""
    groups = table.groupby(keys, sort=False, dropna=False).indices.values()
    return sorted(groups, key=lambda members: members[0])


def choose_layers(
    columns: dict[str, Any], members: Integers
) -> tuple[Integers, Floats, Integers, Floats]:
    """Hold out the choice of layer, for the rows of one model, region and metric.

    Returns:
        Each layer's first row; the scores, shape `(n_layers, n_subjects)`; the layer chosen for
        each held-out part; and the parts' scores, shape `(n_layers, n_parts)`. The parts are the
        subjects, or one subject's halves.
    """
    layer, subject = (pd.factorize(columns[name][members])[0] for name in ("layer", "subject"))
    scores = np.full((layer.max() + 1, subject.max() + 1), np.nan)
    scores[layer, subject] = columns["score"][members]
    firsts = members[np.unique(layer, return_index=True)[1]]
    parts = scores
    if scores.shape[1] == 1 and len(scores) > 1:
        parts = np.column_stack([columns[name][firsts] for name in HALVES]).astype(np.float64)
        if np.isnan(parts).all() and np.isfinite(scores).any():
            raise InputError(
                f"{columns['region'][members[0]]}: has one subject's rows, cut from those of "
                "several, so no layer can be held out. Keep them all, or align that subject alone."
            )
    others = [mean_of_finite(np.delete(parts, x, axis=1), axis=1) for x in range(parts.shape[1])]
    return firsts, scores, np.nan_to_num(others, nan=-np.inf).argmax(axis=1), parts


def model_scores(
    table: pd.DataFrame, metric: str | None, regions: Sequence[str] | None
) -> tuple[pd.DataFrame, str]:
    """Return each model's score by one metric, averaged over regions, and the metric's name."""
    summary, metric = summarize_metric(table, metric)
    regions = [regions] if isinstance(regions, str) else regions
    for region in regions or ():
        check_choice("regions", region, summary["region"].unique().tolist())
    kept = summary[summary["region"].isin(regions)] if regions else summary
    how = {name: "first" for name in DESCRIPTIONS if name in kept} | {"score": "mean"}
    return kept.groupby(MODEL, sort=False, as_index=False).agg(how), metric


def summarize_metric(table: pd.DataFrame, metric: str | None) -> tuple[pd.DataFrame, str]:
    """Return the summary of one metric, by default the first, and that metric's name."""
    known = table["metric"].unique().tolist()
    metric = known[0] if metric is None else metric.replace("-", "_")
    if metric not in known:
        raise InputError(
            f'metric: the results have {listing(known)}, but not "{metric}". '
            "Choose one of those, or sweep again with it."
        )
    return summarize(table[table["metric"] == metric]), metric


def normalize(scores: ArrayLike, ceilings: ArrayLike) -> Floats:
    """Return scores as shares of their lower ceilings, and NaN where those are too low."""
    usable = np.where(np.asarray(ceilings) >= LOWEST_USABLE_CEILING, ceilings, np.nan)
    return np.asarray(np.asarray(scores) / usable)


def mean_of_finite(values: ArrayLike, axis: int | None = None) -> Any:
    """Return `numpy.nanmean`, without its warning where there is nothing to average."""
    array = np.asarray(values, dtype=np.float64)
    counts = np.isfinite(array).sum(axis=axis)
    return np.nansum(array, axis=axis) / np.where(counts > 0, counts, np.nan)


def label(model: str, revision: str) -> str:
    """Return a model's name with its revision, if it has one."""
    return f"{model}@{revision}" if revision else model
