"""Score layers against recordings, whether those hold responses or RDMs."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers
from postprint.core.errors import InputError, listing
from postprint.core.progress import progress
from postprint.representation import similarity
from .encoding import Encoder
from .recordings import Recording

Side = Recording | NDArray[Any]

# A sweep scores each model against the same recordings, so their signatures are kept.
_KEPT_BYTES = 2**30
_kept: weakref.WeakKeyDictionary[Recording, dict[Any, Floats]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Activations:
    """All that scoring needs of `Features`: each layer's rows, their stimuli, and a name."""

    layers: Mapping[str, NDArray[Any]] = field(repr=False)
    stimulus_ids: Sequence[str] = field(repr=False)
    model: str = "model"


def score_layers(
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
        scores[0] = compare(layers, recordings, metric, sigma)
        for index, rows in enumerate(subsets[1:], start=1):
            parts = [each.take(rows) for each in recordings]
            scores[index] = compare([x[rows] for x in layers], parts, metric, sigma)
        return scores
    with progress("encoding", len(layers) * len(recordings), unit="fit") as advance:
        for row, layer in enumerate(layers):
            encoder = Encoder(layer, seed)
            for column, each in enumerate(recordings):
                assert each.responses is not None
                scores[:, row, column] = encoder.score(each.responses, subsets)
                advance(1)
    return scores


def sign(side: Side, metric: str, sigma: float | None) -> Floats:
    """Return the signature of a layer or a recording. It must not be changed."""
    if not isinstance(side, Recording):
        return similarity.signature(side, metric, sigma=sigma)
    if (found := _kept.get(side, {}).get((metric, sigma))) is not None:
        return found
    if side.responses is not None:
        found = similarity.signature(side.responses, metric, sigma=sigma)
    else:
        assert side.rdms is not None
        found = similarity.signature_of_distances(side.rdms.mean(axis=0), metric, sigma=sigma)
    held = sum(each.nbytes for kept in list(_kept.values()) for each in list(kept.values()))
    if held + found.nbytes <= _KEPT_BYTES:
        _kept.setdefault(side, {})[metric, sigma] = found
    return found


def compare(
    first: Sequence[Side], second: Sequence[Recording], metric: str, sigma: float | None
) -> Floats:
    """Return the score of each of `first` with each of `second`. All have the same stimuli.

    Each score is the dot product of two signatures, which are unit vectors. For CKA that is the
    centered kernel over its norm, so that the product is <K, L> / (|K| |L|). For RSA it is the
    centered ranks of the RDM, so that the product is Spearman's correlation.
    """
    length = similarity.signature_length(len(second[0].stimulus_ids), metric)
    sides = [*first, *second]
    values = [each.responses if isinstance(each, Recording) else each for each in sides]
    arrays = [each for each in values if each is not None]
    if metric == "cka" and len(arrays) == len(sides):
        left, right = arrays[: len(first)], arrays[len(first) :]
        if similarity.avoids_gram(left, right, similarity.MAX_BYTES):
            return similarity.compare(left, right, max_bytes=similarity.MAX_BYTES)
    makers = [partial(sign, each, metric, sigma) for each in sides]
    return similarity.multiply_signatures(makers[: len(first)], makers[len(first) :], length=length)


def rows_for(features: Activations, ids: Sequence[str]) -> list[NDArray[Any]]:
    """Return each layer's rows for some stimuli, joined by id."""
    if tuple(ids) == features.stimulus_ids:
        return list(features.layers.values())
    rows = find_rows(features.stimulus_ids, ids, features.model)
    return [values[rows] for values in features.layers.values()]


def find_rows(known: Sequence[str], wanted: Sequence[str], place: str) -> Integers:
    """Return where each wanted id is among the known ones. All joins of stimuli go through here."""
    rows = {name: row for row, name in enumerate(known)}
    if missing := [name for name in wanted if name not in rows]:
        raise InputError(
            f"{place}: lacks {len(missing):,} of the {len(wanted):,} stimuli needed: "
            f"{listing(missing, limit=5)}. It has {listing(known, limit=3)}.\n"
            "Stimuli are joined by id: add those, or spell the ids alike."
        )
    return np.array([rows[name] for name in wanted], dtype=np.int64)


def fault_of(layer: NDArray[Any]) -> str:
    """Return why a layer cannot be scored, or nothing if it can."""
    if not np.isfinite(layer).all():
        return "the layer has values that are not finite"
    return "" if (layer != layer[0]).any() else "the layer is the same for every stimulus"


def split_halves(size: int, seed: int) -> list[Integers]:
    """Return two random halves of the stimuli."""
    order = np.random.default_rng([seed, 1]).permutation(size)
    return [np.sort(order[: size // 2]), np.sort(order[size // 2 :])]
