"""Brain data: every subject's regions, however they were read."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from postprint.core.archives import read_arrays
from postprint.core.artifacts import reported_as_damage
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.core.serialization import hash_of
from postprint.core.tables import TableLike, as_table
from ..algorithm.ceilings import Ceiling, region_ceiling
from ..algorithm.recordings import Recording, average_trials
from ..files import inputs, rdms
from ..options import DEFAULT_METRICS, LOWEST_USABLE_CEILING, NSD_ATLAS, NSD_SUBJECTS, check_metrics

_KIND = "brains.data"


class BrainData:
    """Responses to stimuli, by subject and region. Make one with a `from_` method or `load`.

    Each voxel is z-scored within each session. One that is constant or not finite in any session
    is dropped. Repeats are averaged, and their halves and variance kept for the noise ceilings.

    Attributes:
        subjects: Their names.
        regions: Their names. A subject need not have all.
        stimulus_ids: Every stimulus that some subject saw, sorted.
        dropped_voxels: How many were dropped, over all subjects.
    """

    def __init__(self, recordings: Iterable[Recording], dropped_voxels: int = 0) -> None:
        self.recordings = tuple(recordings)
        names = Counter(f"{each.subject}/{each.region}" for each in self.recordings)
        if not names:
            raise InputError("the brain data has no regions. Give at least one.")
        if repeated := [name for name, count in names.items() if count > 1]:
            raise InputError(
                f"the brain data has {listing(repeated)} twice. "
                "Give each subject, and each hemisphere's regions, a name of its own."
            )
        self.subjects = tuple(dict.fromkeys(each.subject for each in self.recordings))
        self.regions = tuple(dict.fromkeys(each.region for each in self.recordings))
        sets = {each.stimulus_ids for each in self.recordings}
        self.stimulus_ids = tuple(sorted({name for ids in sets for name in ids}))
        self.dropped_voxels = dropped_voxels
        self._ceilings: dict[tuple[str, float | None], dict[Recording, Ceiling]] = {}

    def __repr__(self) -> str:
        return (
            f"<BrainData: {len(self.stimulus_ids):,} stimuli; subjects {listing(self.subjects)}; "
            f"regions {listing(self.regions)}>"
        )

    @classmethod
    def from_images(
        cls,
        betas: PathLike | Sequence[PathLike],
        trials: TableLike,
        atlas: PathLike,
        labels: TableLike,
        subject: str = "sub01",
    ) -> "BrainData":
        """Read one subject from NIfTI, MGH or GIfTI files, a session at a time.

        Args:
            betas: Files whose volumes, in the order given, are the trials.
            trials: A table with `stimulus` and perhaps `session`, a row for each volume.
            atlas: Region numbers, in the space of the betas.
            labels: A table with `value` and `region`, or a FreeSurfer `.ctab` file.
            subject: The subject's name.
        """
        from ..files.volumes import Betas, read_atlas

        paths = [betas] if isinstance(betas, str | os.PathLike) else list(betas)
        _warn_if_sorted_as_text([str(path) for path in paths])
        table = as_table(trials, "trials")
        stimuli, sessions = inputs.filled_text(table, "stimulus"), ["1"] * len(table)
        if table.has("session"):
            sessions = inputs.filled_text(table, "session")
        else:
            warn("one_session", f'{table.path}: has no column "session", so all trials are one.')
        volumes = Betas(paths, read_atlas(atlas, labels))
        if sum(volumes.counts) != len(table):
            counts = [f"{path}: {n:,}" for path, n in zip(paths, volumes.counts, strict=True)]
            raise InputError(
                f"{table.path}: lists {len(table):,} trials, but the betas have "
                f"{sum(volumes.counts):,} volumes ({listing(counts, limit=4)}). "
                "Give one row for each volume, in order."
            )
        regions = volumes.regions
        return cls(
            *average_trials(
                volumes.read, stimuli=stimuli, sessions=sessions, regions=regions, subject=subject
            )
        )

    @classmethod
    def from_nsd(
        cls,
        root: PathLike,
        subjects: Sequence[int | str] = NSD_SUBJECTS,
        atlas: str = NSD_ATLAS,
        *,
        images: str = "shared",
    ) -> "BrainData":
        """Read the 1.8 mm betas of the Natural Scenes Dataset, from the sessions on disk.

        Args:
            root: The folder that holds `nsddata` and `nsddata_betas`.
            subjects: Numbers, or names such as `subj01`.
            atlas: The name of a file in each subject's `roi` folder.
            images: `shared`, those that all these subjects saw; `unique`, each subject's own; or
                `all`. An image's id is its `73KID`, counted from 1.
        """
        from ..files.nsd import read_nsd

        return cls(*read_nsd(root, subjects, atlas, images))

    @classmethod
    def from_arrays(
        cls,
        responses: Mapping[str, ArrayLike] | ArrayLike,
        stimulus_ids: Iterable[Any],
        *,
        sessions: Iterable[Any] | None = None,
        subject: str = "sub01",
    ) -> "BrainData":
        """Take one subject's responses from memory.

        Args:
            responses: An array of shape `(n_trials, n_voxels)` for each region's name, or one
                array, whose region is called `region`.
            stimulus_ids: Each trial's stimulus. An id that comes again is a repeat.
            sessions: Each trial's session, if there are several.
            subject: The subject's name.
        """
        given = responses if isinstance(responses, Mapping) else {"region": responses}
        ids = inputs.as_ids(stimulus_ids, "stimulus_ids", distinct=False)
        labels = ["1"] * len(ids) if sessions is None else [str(each) for each in sessions]
        if len(labels) != len(ids):
            raise InputError(f"sessions: expected one for each of {len(ids):,} trials.")
        arrays = {str(name): np.asarray(values) for name, values in given.items()}
        for name, array in arrays.items():
            if array.ndim != 2 or len(array) != len(ids) or array.dtype.kind not in "buif":
                raise InputError(
                    f"responses, {name}: expected numbers of shape ({len(ids)}, n_voxels), a row "
                    f"for each stimulus id, found {array.dtype} of shape {array.shape}."
                )
        edges = np.cumsum([0, *(array.shape[1] for array in arrays.values())])
        if not (ids and edges[-1]):
            raise InputError("responses: has no trials or no voxels. Give some.")
        return cls(
            *average_trials(
                lambda trials: np.hstack([array[trials] for array in arrays.values()]),
                stimuli=ids,
                sessions=labels,
                regions={name: np.arange(*edges[at : at + 2]) for at, name in enumerate(arrays)},
                subject=subject,
            )
        )

    @classmethod
    def from_rdms(cls, source: Any) -> "BrainData":
        """Take dissimilarity matrices, which serve every metric but `encoding`.

        Args:
            source: An `.npz` file or a dict, with `stimulus_ids` and arrays named
                `<subject>/<region>`, each square or a stack of sessions. Or rsatoolbox `RDMs`,
                with the pattern descriptor `stimulus_ids`, `id`, `stimulus` or `conds`, and
                perhaps the RDM descriptors `subject` or `subj`, and `region` or `roi`.
        """
        if isinstance(source, str | os.PathLike):
            return cls(rdms.read_rdms(read_arrays(source), str(source)))
        if hasattr(source, "get_matrices"):
            source = rdms.from_toolbox(source)
        if not isinstance(source, Mapping):
            raise InputError(f"expected a file, a dict or RDMs, found {type(source).__name__}.")
        return cls(rdms.read_rdms(source, "the RDMs"))

    @classmethod
    def concat(cls, parts: Iterable["BrainData"]) -> "BrainData":
        """Join other subjects or other regions. They need not have seen the same stimuli."""
        parts = list(parts)
        recordings = [each for part in parts for each in part.recordings]
        return cls(recordings, sum(part.dropped_voxels for part in parts))

    @classmethod
    def load(cls, path: PathLike) -> "BrainData":
        """Read a file that `save` wrote, or an `.npz` file of RDMs."""
        arrays = read_arrays(path)
        if inputs.HEADER not in arrays:
            return cls(rdms.read_rdms(arrays, str(path)))
        header = inputs.pop_header(path, arrays, _KIND)
        with reported_as_damage(path):
            sets = [inputs.as_ids(ids, "stimulus_ids") for ids in header["stimulus_sets"]]
            recordings = [
                Recording(
                    subject=str(entry["subject"]),
                    region=str(entry["region"]),
                    stimulus_ids=sets[entry["stimulus_set"]],
                    **{name: arrays[f"{index}/{name}"] for name in entry["arrays"]},
                )
                for index, entry in enumerate(header["recordings"])
            ]
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise ValueError("it holds values that are not finite")
            return cls(recordings, int(header["dropped_voxels"]))

    def save(self, path: PathLike) -> Path:
        """Write an `.npz` file, atomically."""
        return inputs.save_archive(path, *self._content())

    def ceilings(
        self, metrics: str | Iterable[str] = DEFAULT_METRICS, *, sigma: float | None = None
    ) -> pd.DataFrame:
        """Return `region`, `metric`, `ceiling_low` and `ceiling_high`, averaged over subjects.

        They are NaN where there are neither repeats nor a second subject.
        """
        rows = [
            (each.region, metric, *ceiling)
            for metric in check_metrics(metrics, sigma)
            for each, ceiling in self._ceilings_of(metric, sigma).items()
        ]
        table = pd.DataFrame(rows, columns=["region", "metric", "ceiling_low", "ceiling_high"])
        table = table.groupby(["region", "metric"], sort=False, as_index=False).mean()
        warn_of_ceilings(table)
        return table

    def _ceilings_of(self, metric: str, sigma: float | None) -> dict[Recording, Ceiling]:
        if (metric, sigma) not in self._ceilings:
            found: dict[Recording, Ceiling] = {}
            for region in self.regions:
                members = [each for each in self.recordings if each.region == region]
                found.update(zip(members, region_ceiling(members, metric, sigma), strict=True))
            self._ceilings[metric, sigma] = found
        return self._ceilings[metric, sigma]

    def _fingerprint(self) -> str:
        header, arrays = self._content()
        return hash_of(repr(header), *arrays.values(), length=32)

    def _content(self) -> tuple[dict[str, Any], dict[str, Any]]:
        sets = list(dict.fromkeys(each.stimulus_ids for each in self.recordings))
        entries, arrays = [], {}
        for index, each in enumerate(self.recordings):
            names = {"subject": each.subject, "region": each.region, "arrays": list(each.arrays)}
            entries.append({**names, "stimulus_set": sets.index(each.stimulus_ids)})
            arrays.update({f"{index}/{name}": array for name, array in each.arrays.items()})
        header = {"kind": _KIND, "format_version": 1, "dropped_voxels": self.dropped_voxels}
        return {**header, "stimulus_sets": sets, "recordings": entries}, arrays


def as_brain(brain: BrainData | PathLike) -> BrainData:
    """Return brain data that was given as itself or as a file."""
    if isinstance(brain, str | os.PathLike):
        return BrainData.load(brain)
    if not isinstance(brain, BrainData):
        raise InputError(f"brain: expected BrainData or a file, found {type(brain).__name__}.")
    return brain


def _warn_if_sorted_as_text(names: list[str]) -> None:
    """A shell puts `run10` before `run2`, and the trials would then be wrong without a sign."""
    numbered = sorted(names, key=lambda name: re.sub(r"\d+", lambda x: x[0].zfill(20), name))
    if names != numbered and sorted(names, key=str.casefold) == names:
        warn(
            "file_order",
            f"the betas are in the order of their text, not of their numbers: {listing(names)}. "
            "Check that the trials are in that order too.",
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
