"""Does alignment follow performance, across models?"""

import math

import numpy as np
import pandas as pd
from scipy import stats

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, listing, warn

FEWEST_MODELS = 8
# With fewer, a bootstrap over families has too few distinct resamples to mean anything.
FEWEST_FAMILIES = 5

_RESAMPLES = 2000


def correlate(models: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return the correlations of the models' `score` and `performance`, a row a modality.

    `partial` is Pearson's r of what is left of each after a regression on log(params).
    """
    sizes = models["modality"].value_counts(sort=False)
    few = listing(f"{name} has {size}" for name, size in sizes[sizes < FEWEST_MODELS].items())
    if sizes.max() < FEWEST_MODELS:
        raise InputError(
            f"a correlation needs at least {FEWEST_MODELS} models of one modality, but {few}. "
            "Score more models."
        )
    if few:
        warn("few_models", f"left out, with under {FEWEST_MODELS} models: {few}.")
    groups = [each for _, each in models.groupby("modality", sort=False)]
    return pd.DataFrame([_correlate(each, seed) for each in groups if len(each) >= FEWEST_MODELS])


def _correlate(models: pd.DataFrame, seed: int) -> dict[str, object]:
    modality = models["modality"].iloc[0]
    pair = models[["score", "performance"]].to_numpy(np.float64)
    if not np.ptp(pair, axis=0).all():
        raise InputError(
            f"the {modality} models all have the same score or the same performance, "
            "so there is nothing to correlate. Check the table."
        )
    sizes, partial = np.log(models["params"].to_numpy(np.float64)), math.nan
    if np.isfinite(sizes).all():
        design = np.column_stack([np.ones(len(sizes)), sizes - sizes.mean()])
        rest = pair - design @ np.linalg.lstsq(design, pair)[0]
        if (rest.std(axis=0) > 1e-9 * pair.std(axis=0)).all():
            partial = _pearson(rest)
    return {
        "modality": modality,
        "n": len(pair),
        "pearson": _pearson(pair),
        "spearman": _pearson(stats.rankdata(pair, axis=0)),
        "partial": partial,
        "interval": _bootstrap(pair, models, seed),
    }


def _bootstrap(pair: Floats, models: pd.DataFrame, seed: int) -> tuple[float, float] | None:
    """Resample whole families: their members, like one model's checkpoints, are not independent."""
    names = models["family"].map(str.casefold).where(models["family"] != "", models["model"])
    families = [np.flatnonzero(names == name) for name in names.unique()]
    if len(families) < FEWEST_FAMILIES:
        warn(
            "few_families",
            f"{models['modality'].iloc[0]}: an interval needs {FEWEST_FAMILIES} families of "
            f"models, and these are of {len(families)}.",
        )
        return None
    draws = np.random.default_rng(seed).integers(len(families), size=(_RESAMPLES, len(families)))
    values = [_pearson(pair[np.concatenate([families[x] for x in draw])]) for draw in draws]
    low, high = np.nanquantile(values, [0.025, 0.975]).tolist()
    return low, high


def _pearson(pair: Floats) -> float:
    return float(np.asarray(np.corrcoef(pair.T))[0, 1]) if np.ptp(pair, axis=0).all() else math.nan
