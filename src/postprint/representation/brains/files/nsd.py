"""The Natural Scenes Dataset, in the layout in which it is published."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from postprint.core.errors import InputError, check_choice, warn
from postprint.core.files import PathLike, open_input
from postprint.core.tables import as_table
from ..algorithm.recordings import Recording, average_trials
from ..options import NSD_IMAGES
from .volumes import Betas, read_atlas

_BETAS = "nsddata_betas/ppdata/{}/func1pt8mm/betas_fithrf_GLMdenoise_RR"


def read_nsd(
    root: PathLike, subjects: Sequence[int | str], atlas: str, images: str
) -> tuple[list[Recording], int]:
    """Return the subjects' regions and the voxels dropped. See `BrainData.from_nsd`."""
    check_choice("images", images, NSD_IMAGES)
    root = Path(root)
    names = list(dict.fromkeys(map(_subject_name, subjects)))
    if not names:
        raise InputError("subjects: none were given. Name some, from 1 to 8.")
    # Everything that can be refused is, before the first session is read.
    opened = {name: _open_subject(root, name, atlas) for name in names}
    seen = [set(stimuli) for _, stimuli, _ in opened.values()]
    keep = set.union(*seen)
    if images == "unique":
        keep -= _shared_images(root)
    elif images == "shared":
        shared = _shared_images(root)
        keep = shared.intersection(*seen)
        if len(keep) < len(shared):
            warn(
                "shared_images_missing",
                f"{len(keep):,} of the {len(shared):,} shared images are used: the others are "
                "not in every subject's sessions on disk.",
            )
    recordings, dropped = [], 0
    for name in names:
        betas, stimuli, sessions = opened.pop(name)
        # Stored betas are 300 times the percent signal change, which z-scoring cancels.
        found, count = average_trials(
            betas.read,
            stimuli=stimuli,
            sessions=sessions,
            regions=betas.regions,
            subject=name,
            keep=keep,
        )
        recordings += found
        dropped += count
    return recordings, dropped


def _subject_name(subject: int | str) -> str:
    number = str(subject).removeprefix("subj")
    if not number.isdecimal():
        raise InputError(f'subjects: found "{subject}". Give numbers, or names such as subj01.')
    return f"subj{int(number):02}"


def _open_subject(root: Path, name: str, atlas: str) -> tuple[Betas, list[str], list[str]]:
    """Return a subject's betas, and the stimulus and session of each of their volumes."""
    table = as_table(root / f"nsddata/ppdata/{name}/behav/responses.tsv", "trials")
    sessions = table.numbers("SESSION", whole=True).astype(int)
    shown = table.numbers("73KID", whole=True).astype(int)
    folder, files = root / _BETAS.format(name), {}
    for session in np.unique(sessions):
        choices = [folder / f"betas_session{session:02}{end}" for end in (".nii.gz", ".hdf5")]
        if path := next(filter(Path.is_file, choices), None):
            files[session] = path
    if not files:
        raise InputError(
            f"{folder}: holds no betas_sessionNN.nii.gz or .hdf5. Download this subject's "
            "sessions, or leave the subject out."
        )
    # Anatomical atlases are named once for all subjects, and functional ones for each.
    tables = [root / f"nsddata/freesurfer/{x}/label/{atlas}.mgz.ctab" for x in ("fsaverage", name)]
    volume = root / f"nsddata/ppdata/{name}/func1pt8mm/roi/{atlas}.nii.gz"
    labels = next(filter(Path.is_file, tables), tables[0])
    betas = Betas(list(files.values()), read_atlas(volume, labels))
    trials = [np.flatnonzero(sessions == session) for session in files]
    for path, count, rows in zip(files.values(), betas.counts, trials, strict=True):
        if count != len(rows):
            raise InputError(
                f"{path}: has {count} volumes, but {table.path} lists {len(rows)} trials for "
                "that session. Download both again."
            )
    order = np.concatenate(trials)
    return betas, shown[order].astype(str).tolist(), sessions[order].astype(str).tolist()


def _shared_images(root: Path) -> set[str]:
    path = root / "nsddata/experiments/nsd/nsd_expdesign.mat"
    with open_input(path) as stream:
        try:
            shared = loadmat(stream, variable_names=["sharedix"])["sharedix"]
        except Exception as error:  # SciPy has many for a bad file
            raise InputError(f"{path}: damaged, or has no sharedix. Download it again.") from error
    return {str(int(index)) for index in shared.ravel()}  # counted from 1, as 73KID is
