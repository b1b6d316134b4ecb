"""CKA and RSA between layers and recordings, whether those hold responses or RDMs."""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from postprint.core.arrays import Floats
from postprint.representation import similarity
from postprint.representation.brains.algorithm.recordings import Recording

Side = Recording | NDArray[Any]

# A sweep scores each model against the same recordings, so their signatures are kept.
_KEPT_BYTES = 2**30
_kept: weakref.WeakKeyDictionary[Recording, dict[Any, Floats]] = weakref.WeakKeyDictionary()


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
    """Return the score of each of `first` with each of `second`. All have the same stimuli."""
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
