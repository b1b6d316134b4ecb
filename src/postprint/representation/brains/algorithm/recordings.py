"""One region of one subject, and how trials become that, a session at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers
from postprint.core.errors import InputError, listing, warn
from postprint.core.progress import progress
from ..options import FEWEST_STIMULI

Values = NDArray[np.float32]


@dataclass(frozen=True, eq=False, kw_only=True)
class Recording:
    """The responses or the dissimilarities of one subject's region.

    Attributes:
        subject: Whose it is.
        region: Where it is.
        stimulus_ids: The rows, sorted, so that no result depends on the order of a file.
        responses: The mean over repeats, shape `(n_stimuli, n_voxels)`; or `None`.
        repeats: How often each stimulus was shown, if any was shown twice.
        odd_repeats: The mean over the first, third and so on, if there are `repeats`.
        noise: Each voxel's variance across repeats, if there are `repeats`.
        rdms: In place of responses, shape `(n_sessions, n_stimuli, n_stimuli)`.
    """

    subject: str
    region: str
    stimulus_ids: tuple[str, ...]
    responses: Values | None = None
    repeats: Integers | None = None
    odd_repeats: Values | None = None
    noise: Floats | None = None
    rdms: Floats | None = None

    def __post_init__(self) -> None:
        size = len(self.stimulus_ids)
        if size < FEWEST_STIMULI:
            raise InputError(
                f"{self.subject}, {self.region}: has {size} stimuli, and a score needs at least "
                f"{FEWEST_STIMULI}. Add more."
            )
        shapes = {name: array.shape for name, array in self.arrays.items()}
        voxels = shapes.get("responses", (0,))[-1]
        averaged = {"responses": (size, voxels)}
        repeated = {"repeats": (size,), "odd_repeats": (size, voxels), "noise": (voxels,)}
        square = {"rdms": (*shapes.get("rdms", ())[:1], size, size)}
        if shapes not in (averaged, averaged | repeated, square):
            raise ValueError(f"{self.subject}, {self.region} has arrays of shapes {shapes}")

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """The arrays that it has, by their attributes' names."""
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}

    def halves(self) -> "list[Recording]":
        """Return the odd and the even repeats as two recordings, or none if too few repeat."""
        if self.rdms is not None and len(self.rdms) > 1:
            return [self._like(self.stimulus_ids, rdms=self.rdms[first::2]) for first in (0, 1)]
        if self.responses is None or self.repeats is None or self.odd_repeats is None:
            return []
        rows = np.flatnonzero(self.repeats > 1)
        if len(rows) < FEWEST_STIMULI:
            return []
        counts = self.repeats[rows, None].astype(np.float32)
        odd = self.odd_repeats[rows]
        even = (counts * self.responses[rows] - np.ceil(counts / 2) * odd) / (counts // 2)
        ids = tuple(self.stimulus_ids[row] for row in rows)
        return [self._like(ids, responses=half) for half in (odd, even)]

    def take(self, rows: Integers) -> "Recording":
        """Return the means for some of the stimuli, given in rising order."""
        if len(rows) == len(self.stimulus_ids):
            return self
        ids = tuple(self.stimulus_ids[row] for row in rows)
        if self.responses is not None:
            return self._like(ids, responses=self.responses[rows])
        assert self.rdms is not None
        return self._like(ids, rdms=self.rdms[:, rows[:, None], rows])

    def _like(self, ids: tuple[str, ...], **arrays: Any) -> "Recording":
        return _Part(subject=self.subject, region=self.region, stimulus_ids=ids, **arrays)


class _Part(Recording):
    """A share of a checked recording. It may have fewer stimuli than a whole one must."""

    def __post_init__(self) -> None:
        pass


def average_trials(
    read: Callable[[Integers], NDArray[Any]],
    *,
    stimuli: Sequence[str],
    sessions: Sequence[str],
    regions: Mapping[str, Integers],
    subject: str,
    keep: set[str] | None = None,
) -> tuple[list[Recording], int]:
    """Z-score each session, and average the repeats. Return the regions and the voxels dropped.

    Args:
        read: Gives the responses on some trials, shape `(n_trials, n_voxels)`.
        stimuli: Each trial's stimulus.
        sessions: Each trial's session.
        regions: Each region's columns in what `read` gives.
        subject: Whose responses they are.
        keep: The stimuli wanted, if not all. The others still count in the z-scores.
    """
    ids = tuple(sorted(set(stimuli) if keep is None else keep & set(stimuli)))
    rows = {name: row for row, name in enumerate(ids)}
    width = sum(len(columns) for columns in regions.values())
    sums = np.zeros((2, len(ids), width), dtype=np.float32)  # of odd and of even repeats
    counts = np.zeros(len(ids), dtype=np.int64)
    squares, usable = np.zeros(width), np.ones(width, dtype=bool)
    by_session = _group_trials(sessions, subject)
    with progress(f"reading {subject}", len(by_session), unit="session") as advance:
        for trials in by_session:
            values = _standardize(read(trials), usable)
            for trial, response in zip(trials, values, strict=True):
                if (row := rows.get(stimuli[trial])) is not None:
                    sums[counts[row] % 2, row] += response
                    counts[row] += 1
                    squares += response**2
            advance(1)

    recordings = []
    for region, columns in regions.items():
        if (kept := columns[usable[columns]]).size:
            arrays = _average(sums[:, :, kept], counts, squares[kept])
            recordings.append(Recording(subject=subject, region=region, stimulus_ids=ids, **arrays))
    if not recordings:
        raise InputError(
            f"{subject}: every voxel is constant or not finite in some session. "
            "Check that the atlas covers the betas."
        )
    if empty := [region for region, columns in regions.items() if not usable[columns].any()]:
        warn("empty_regions", f"{subject}: left out {listing(empty)}, with no usable voxel.")
    return recordings, int((~usable).sum())


def _group_trials(sessions: Sequence[str], subject: str) -> list[Integers]:
    groups: dict[str, list[int]] = {}
    for trial, session in enumerate(sessions):
        groups.setdefault(session, []).append(trial)
    if short := [session for session, trials in groups.items() if len(trials) < 3]:
        raise InputError(
            f"{subject}: the sessions {listing(short)} have under 3 trials, too few to z-score. "
            "Join them with others."
        )
    return [np.array(trials) for trials in groups.values()]


def _standardize(session: NDArray[Any], usable: NDArray[np.bool_]) -> Values:
    """Return z-scores, and strike the constant and the non-finite voxels from `usable`."""
    values = np.array(session, dtype=np.float32)
    usable &= np.isfinite(values).all(axis=0) & (values != values[0]).any(axis=0)
    values[:, ~usable] = 0.0
    values -= values.mean(axis=0, dtype=np.float64)
    spread = np.sqrt(np.einsum("ij,ij->j", values, values, dtype=np.float64) / len(values))
    values /= np.where(usable, spread, 1.0)
    return values


def _average(sums: Values, counts: Integers, squares: Floats) -> dict[str, Any]:
    means = sums[0] + sums[1]
    means /= counts[:, None]
    if not (counts > 1).any():
        return {"responses": means}
    within = squares - np.einsum("i,ij,ij->j", counts, means, means, dtype=np.float64)
    return {
        "responses": means,
        "repeats": counts,
        "odd_repeats": sums[0] / ((counts[:, None] + 1) // 2).astype(np.float32),
        "noise": np.maximum(within, 0.0) / (counts - 1).sum(),
    }
