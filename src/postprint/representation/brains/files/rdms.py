"""Dissimilarity matrices as brain data: from an `.npz` file, a dict or rsatoolbox."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, listing
from ..algorithm.recordings import Recording
from .inputs import as_ids

_TOLERANCE = 1e-4  # of the largest entry: room for single precision


def read_rdms(arrays: Mapping[str, Any], place: str) -> list[Recording]:
    """Return the recordings of `stimulus_ids` and of arrays named `<subject>/<region>`."""
    if "stimulus_ids" not in arrays or len(arrays) < 2:
        raise InputError(
            f'{place}: expected "stimulus_ids" and arrays named <subject>/<region>, '
            f"found {listing(arrays)}."
        )
    ids = as_ids(arrays["stimulus_ids"], f"{place}, stimulus_ids")
    order, rows = np.argsort(ids), tuple(sorted(ids))
    recordings = []
    for name in [name for name in arrays if name != "stimulus_ids"]:
        subject, _, region = name.partition("/")
        if not (subject and region):
            raise InputError(f'{place}: has an array "{name}". Name it <subject>/<region>.')
        rdms = _check(arrays[name], ids, f'{place}, array "{name}"')[:, order[:, None], order]
        recordings.append(Recording(subject=subject, region=region, stimulus_ids=rows, rdms=rdms))
    return recordings


def from_toolbox(rdms: Any) -> dict[str, Any]:
    """Return an `rsatoolbox.rdm.RDMs` as named arrays. RDMs of one name are its sessions."""

    def first_of(descriptors: Mapping[str, Any], *names: str) -> Any:
        return next((descriptors[name] for name in names if name in descriptors), None)

    ids = first_of(rdms.pattern_descriptors, "stimulus_ids", "id", "stimulus", "conds")
    if ids is None:
        raise InputError(
            "the RDMs: have no pattern descriptor named stimulus_ids, id, stimulus or conds. "
            "Add one: stimuli are never joined by position."
        )
    subjects = first_of(rdms.rdm_descriptors, "subject", "subj", "index")
    regions = first_of(rdms.rdm_descriptors, "region", "roi")
    arrays: dict[str, Any] = {}
    for index, matrix in enumerate(rdms.get_matrices()):
        name = f"{subjects[index]}/{'region' if regions is None else regions[index]}"
        arrays.setdefault(name, []).append(matrix)
    return {"stimulus_ids": ids, **arrays}


def _check(values: Any, ids: tuple[str, ...], place: str) -> Floats:
    given, size = np.asarray(values), len(ids)
    is_square = given.ndim in (2, 3) and given.shape[-2:] == (size, size) and given.size
    if not is_square or given.dtype.kind not in "buif":
        raise InputError(
            f"{place}: expected numbers of shape ({size}, {size}), or (sessions, {size}, {size}), "
            f"found {given.dtype} of shape {given.shape}."
        )
    rdms = given.reshape(-1, size, size).astype(np.float64)
    if not np.isfinite(rdms).all():
        _, row, column = np.argwhere(~np.isfinite(rdms))[0]
        raise InputError(
            f"{place}: the entry for {ids[row]} and {ids[column]} is NaN or infinite. "
            "Leave out the stimuli that were not measured."
        )
    tolerance = _TOLERANCE * np.abs(rdms).max()
    if (uneven := np.abs(rdms - rdms.swapaxes(1, 2)) > tolerance).any():
        session, row, column = np.argwhere(uneven)[0]
        raise InputError(
            f"{place}: is not symmetric: {ids[row]} to {ids[column]} is "
            f"{rdms[session, row, column]:g}, and back is {rdms[session, column, row]:g}. "
            "Fill both triangles alike."
        )
    if (largest := np.abs(rdms.diagonal(axis1=1, axis2=2)).max()) > tolerance:
        raise InputError(
            f"{place}: has {largest:g} on its diagonal, where a dissimilarity is 0. "
            "If these are correlations, give 1 minus them."
        )
    return np.asarray((rdms + rdms.swapaxes(1, 2)) / 2 * (1 - np.eye(size)))
