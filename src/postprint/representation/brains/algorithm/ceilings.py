"""Noise ceilings: how well the true model could score, given the noise in the data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from postprint.representation import similarity
from . import alignment
from .recordings import Recording


class Ceiling(NamedTuple):
    """The bounds of a ceiling, which are NaN if the data cannot tell."""

    low: float = math.nan
    high: float = math.nan


def region_ceiling(
    subjects: Sequence[Recording], metric: str, sigma: float | None
) -> list[Ceiling]:
    """Return the ceiling for each subject's recording of one region.

    Subjects who saw the same stimuli share one. Any other has that of its own repeats.
    """
    if metric == "encoding":
        return [_voxel_ceiling(each) for each in subjects]
    found = {}
    for ids in {each.stimulus_ids for each in subjects}:
        peers = [each for each in subjects if each.stimulus_ids == ids]
        views = peers if len(peers) > 1 else peers[0].halves()
        found[ids] = _agreement(views, metric, sigma) if views else Ceiling()
    return [found[each.stimulus_ids] for each in subjects]


def _agreement(views: Sequence[Recording], metric: str, sigma: float | None) -> Ceiling:
    """Score each view against the mean of the others, and against the mean of all."""
    if metric == "rsa":
        signed = [alignment.sign(each, metric, sigma) for each in views]
        # The ranks themselves, whose equal sums stay tied as those of unit vectors would not.
        ranks = [stats.rankdata(each) for each in signed]
        total = np.sum(ranks, axis=0)
        pooled, pairs = similarity.rank_signature(total), zip(signed, ranks, strict=True)
        low = [each @ similarity.rank_signature(total - own) for each, own in pairs]
        return Ceiling(float(np.mean(low)), float(np.mean([each @ pooled for each in signed])))
    # The cosine with a sum of unit vectors follows from their cosines with each other.
    cosines = alignment.compare(views, views, metric, sigma)
    with_all, total = cosines.sum(axis=1), cosines.sum()
    with np.errstate(invalid="ignore", divide="ignore"):
        lower = (with_all - 1) / np.sqrt(total - 2 * with_all + 1)
        return Ceiling(float(lower.mean()), float((with_all / np.sqrt(total)).mean()))


def _voxel_ceiling(recording: Recording) -> Ceiling:
    if recording.responses is None or recording.repeats is None or recording.noise is None:
        return Ceiling()
    noise = recording.noise * np.mean(1 / recording.repeats)  # what averaging leaves of it
    total = recording.responses.var(axis=0, ddof=1)
    shares = (total - noise) / np.maximum(np.maximum(total, noise), 1e-12)
    roots = np.sign(shares) * np.sqrt(np.abs(shares))
    # Half of all silent voxels show some signal by chance. The other half's signs cancel that.
    return Ceiling(float(roots.mean()), float(np.maximum(roots, 0.0).mean()))
