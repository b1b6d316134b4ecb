"""Brain images in NIfTI, MGH and GIfTI files: betas, read a few volumes at a time, and atlases."""

# nibabel annotates only some of its functions.
# mypy: allow-untyped-calls

import contextlib
import gzip
import re
import unicodedata
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.decoding import read_text
from postprint.core.errors import InputError, PostprintError, listing, warn
from postprint.core.files import PathLike, open_input
from postprint.core.tables import MAX_BYTES, TableLike, as_table
from .inputs import filled_text, optional_text

_VOLUMES_AT_ONCE = 32
_AFFINE_TOLERANCE = 1e-2  # in millimeters; headers hold single precision


@dataclass(frozen=True)
class Image:
    """An open file. `data` has the `shape` of its space, and then an axis of `count` volumes.

    A surface has one axis, and no `affine`.
    """

    path: Path
    data: Any
    shape: tuple[int, ...]
    count: int
    affine: Floats | None

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Return some volumes, on the last axis."""
        with _reading(self.path):
            values = self.data[..., start:stop] if self.count > 1 else self.data
            volumes = np.asarray(values).reshape(*self.shape, stop - start)
            stream = getattr(self.data, "file_like", None)
            if stop == self.count and isinstance(stream, gzip.GzipFile):
                stream.read()  # nibabel stops short of the checksum, and would miss any damage
        if volumes.dtype.kind not in "buif":
            raise InputError(f"{self.path}: holds {volumes.dtype} values. Give real numbers.")
        return volumes


@dataclass(frozen=True)
class Atlas:
    """An image of whole numbers, with the region that each stands for, and the region's network."""

    image: Image
    values: Integers
    regions: dict[str, list[int]]
    networks: dict[str, str]

    def locate(self) -> tuple[Mask, dict[str, Integers]]:
        """Return the voxels that lie in some region, and each region's places among them."""
        mask = np.isin(self.values, [value for each in self.regions.values() for value in each])
        inside = self.values[mask]
        return mask, {
            name: np.flatnonzero(np.isin(inside, values)) for name, values in self.regions.items()
        }


class Betas:
    """The volumes of several files as one run of trials, cut to the voxels of an atlas."""

    def __init__(self, paths: Sequence[PathLike], atlas: Atlas) -> None:
        self._paths = [Path(path) for path in paths]
        self._mask, self.regions = atlas.locate()
        self.counts = []
        for path in self._paths:
            self._open = open_image(path)  # one at a time: there may be a file for each trial
            _check_space(self._open, atlas.image)
            self.counts.append(self._open.count)
        self._starts = np.cumsum([0, *self.counts])

    def read(self, trials: Integers) -> NDArray[np.float32]:
        """Return the responses on some trials, shape `(n_trials, n_voxels)`."""
        files = np.searchsorted(self._starts, trials, side="right") - 1
        breaks = np.flatnonzero((np.diff(trials) != 1) | (np.diff(files) != 0)) + 1
        responses = np.empty((len(trials), self._mask.sum()), dtype=np.float32)
        for run in np.split(np.arange(len(trials)), breaks):
            file = files[run[0]]
            if self._open.path != self._paths[file]:
                self._open = open_image(self._paths[file])
            for start in range(0, len(run), _VOLUMES_AT_ONCE):
                rows = run[start : start + _VOLUMES_AT_ONCE]
                first = int(trials[rows[0]] - self._starts[file])
                responses[rows] = self._open.read(first, first + len(rows))[self._mask].T
        return responses


def open_image(path: PathLike) -> Image:
    """Open a volume or a surface. Only a GIfTI file is read whole at once."""
    path = Path(path)
    with open_input(path), _reading(path):
        affine = None
        if path.suffix.lower() == ".hdf5":
            data: Any = _Reversed(path)
        elif path.name.lower().endswith((".gii", ".gii.gz")):
            surface: Any = nibabel.load(path)
            data = np.column_stack([array.data for array in surface.darrays])
            return Image(path, data, data.shape[:1], data.shape[1], None)
        else:
            volume: Any = nibabel.load(path)
            data, affine = _keep_open(volume.dataobj), volume.affine
    shape = tuple(int(size) for size in data.shape)
    if len(shape) not in (3, 4):
        raise InputError(f"{path}: expected 3 or 4 axes, found shape {shape}. Drop the rest.")
    count = shape[3] if len(shape) == 4 else 1
    if shape[1:3] == (1, 1):  # how FreeSurfer stores a surface
        return Image(path, data, shape[:1], count, None)
    return Image(path, data, shape[:3], count, affine)


def read_atlas(atlas: PathLike, labels: TableLike) -> Atlas:
    """Read an atlas and its labels. Values of 0 or less, and unlabeled ones, are background."""
    image = open_image(atlas)
    if image.count != 1:
        raise InputError(
            f"{atlas}: expected one volume of region numbers, found {image.count}. "
            "Turn a probabilistic atlas into each voxel's likeliest region."
        )
    raw = np.nan_to_num(image.read(0, 1)[..., 0], posinf=0, neginf=0)
    values = np.rint(raw).astype(np.int64)
    if (error := np.abs(raw - values)).max() > 1e-3:
        raise InputError(
            f"{atlas}: expected whole region numbers, found {raw.flat[error.argmax()]:g}. "
            "Resample an atlas by nearest neighbor."
        )
    present = set(np.unique(values[values > 0]).tolist())
    place, rows = _read_labels(labels)
    regions: dict[str, list[int]] = {}
    for value, region, _ in rows:
        if value in present:
            regions.setdefault(region, []).append(value)
    named = [value for value, _, _ in rows]
    if not regions:
        raise InputError(
            f"{place}: names the values {listing(named)}, but {atlas} holds "
            f"{listing(sorted(present)) or 'only background'}. Give this atlas's labels."
        )
    if unnamed := sorted(present - set(named)):
        warn("unlabeled_values", f"{place}: names no region for {listing(unnamed)}: left out.")
    return Atlas(image, values, regions, {name: network for _, name, network in rows if network})


def _keep_open(data: Any) -> Any:
    """Return a volume's values, with a compressed file read through one stream of our own."""
    if type(data) is not ArrayProxy:
        return data
    shape, source = data.shape, data.file_like
    if len(shape) == 5 and shape[3] == 1:  # AFNI puts its betas on the fifth axis
        shape = (*shape[:3], shape[4])
    layout = shape, data.dtype, data.offset, data.slope, data.inter
    if not str(source).lower().endswith((".gz", ".mgz")):
        return ArrayProxy(source, layout, keep_file_open=True)
    proxy = ArrayProxy(stream := gzip.GzipFile(source), layout, mmap=False)
    weakref.finalize(proxy, stream.close)
    return proxy


class _Reversed:
    """NSD's HDF5 betas, whose axes are NIfTI's backwards. A voxel's trials lie together."""

    def __init__(self, path: Path) -> None:
        self._path, self._values = path, None
        with h5py.File(path, "r") as file:
            self.shape = file["betas"].shape[::-1]

    def __getitem__(self, index: Any) -> Any:
        if self._values is None:
            with h5py.File(self._path, "r") as file:
                self._values = file["betas"][()].T
        return np.asarray(self._values)[index]


def _read_labels(labels: TableLike) -> tuple[Path, list[tuple[int, str, str]]]:
    if isinstance(labels, str | Path) and str(labels).endswith(".ctab"):  # FreeSurfer's table
        text = read_text(labels, limit=MAX_BYTES)
        found = re.findall(r"^[ \t]*(-?\d+)[ \t]+(\S+)", text, re.MULTILINE)
        return Path(labels), [(int(value), name, "") for value, name in found]
    table = as_table(labels, "labels")
    values = [int(value) for value in table.numbers("value", whole=True)]
    for row, value in enumerate(values):
        if values.index(value) < row:
            raise InputError(f"{table.place(row, 'value')}: {value} is repeated. Give it once.")
    # Subjects' regions are joined by name, and an accent can be written in two ways.
    names = [unicodedata.normalize("NFC", name) for name in filled_text(table, "region")]
    columns = values, names, optional_text(table, "network")
    return table.path, list(zip(*columns, strict=True))


def _check_space(betas: Image, atlas: Image) -> None:
    remedy = "Resample the atlas to the betas, by nearest neighbor."
    if betas.shape != atlas.shape:
        raise InputError(
            f"{atlas.path}: has shape {atlas.shape}, but {betas.path} has {betas.shape}. {remedy}"
        )
    if betas.affine is None or atlas.affine is None:
        return
    if not np.allclose(betas.affine, atlas.affine, rtol=0, atol=_AFFINE_TOLERANCE):
        ours, theirs = (each[:3].round(2).tolist() for each in (atlas.affine, betas.affine))
        raise InputError(
            f"{atlas.path}: has the affine {ours}, but {betas.path} has {theirs}.\n{remedy}"
        )


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (PostprintError, MemoryError):
        raise
    except Exception as error:  # each format and each compression has its own
        cause = " ".join(str(error).split())[:120].rstrip(".")
        raise InputError(
            f"{path}: damaged, or not NIfTI, MGH or GIfTI ({cause}). Check the file."
        ) from error
