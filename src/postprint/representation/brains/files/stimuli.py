"""The stimuli: each id's picture and captions."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import h5py
import numpy as np

from postprint.core.errors import InputError, listing
from postprint.core.files import open_input
from postprint.core.images import Pixels, as_pictures, read_image
from postprint.core.serialization import hash_of
from postprint.core.tables import TableLike, as_table
from ..algorithm.alignment import find_rows
from . import inputs

_BRICK = "imgBrick"  # NSD's pictures, in one HDF5 file


@dataclass(frozen=True)
class Stimuli:
    """Stimuli in the order of their ids. `place` is what errors call them."""

    place: str
    ids: tuple[str, ...]
    images: tuple[Path | None, ...]
    captions: tuple[tuple[str, ...], ...]

    def select(self, ids: Sequence[str]) -> "Stimuli":
        """Return those of some ids, or refuse ids that are missing."""
        rows = find_rows(self.ids, ids, self.place)
        images, captions = [self.images[row] for row in rows], [self.captions[row] for row in rows]
        return Stimuli(self.place, tuple(ids), tuple(images), tuple(captions))

    def require(self, modality: str) -> None:
        """Refuse stimuli that a model of this modality could not all read."""
        column = "image" if modality == "vision" else "caption"
        cells = self.images if modality == "vision" else self.captions
        if lacking := [name for name, cell in zip(self.ids, cells, strict=True) if not cell]:
            raise InputError(
                f"{self.place}: {len(lacking):,} of {len(self.ids):,} stimuli have no {column} "
                f'({listing(lacking, limit=5)}). A {modality} model needs the column "{column}".'
            )

    def pictures(self) -> Iterator[Pixels]:
        """Yield each picture, one at a time."""
        for path, ids in self._by_file():
            if _is_brick(path):
                yield from _read_brick(path, ids)
            else:
                yield from (read_image(path) for _ in ids)

    def fingerprint(self) -> str:
        """Return a hash of the ids, the captions and the pictures' bytes."""
        return hash_of(repr((self.ids, self.captions)), self._contents())

    def _contents(self) -> Iterator[str | Pixels]:
        for path, ids in self._by_file():
            if _is_brick(path):
                yield from _read_brick(path, ids)
            else:
                content = inputs.hash_file(path)
                yield repr([(name, content) for name in ids])

    def _by_file(self) -> Iterator[tuple[Path, list[str]]]:
        for path, rows in groupby(zip(self.images, self.ids, strict=True), key=lambda row: row[0]):
            if path:
                yield path, [name for _, name in rows]


def read_stimuli(source: TableLike | Stimuli) -> Stimuli:
    """Read a table with `id`, and `image` or `caption` or both; or NSD's file of pictures.

    An id has a row for each of its captions. Pictures are sought from the table's folder.
    """
    if isinstance(source, Stimuli):
        return source
    if isinstance(source, str | os.PathLike) and _is_brick(path := Path(source)):
        with _open_brick(path) as file:
            ids = tuple(sorted(str(row + 1) for row in range(len(file[_BRICK]))))
        return Stimuli(str(path), ids, (path.absolute(),) * len(ids), ((),) * len(ids))
    table = as_table(source, "stimuli")
    images: dict[str, str] = {}
    captions: dict[str, list[str]] = {}
    cells = [inputs.optional_text(table, column) for column in ("image", "caption")]
    rows = zip(inputs.filled_text(table, "id"), *cells, strict=True)
    for row, (name, image, caption) in enumerate(rows):
        captions.setdefault(name, []).extend([" ".join(caption.split())] if caption else [])
        if image and images.setdefault(name, image) != image:
            raise InputError(
                f'{table.place(row, "image")}: the id "{name}" already has the picture '
                f"{images[name]}. Give each picture an id of its own."
            )
    ids, folder = tuple(sorted(captions)), table.path.absolute().parent
    paths = {name: folder / Path(cell.replace("\\", "/")) for name, cell in images.items()}
    texts = tuple(tuple(sorted(captions[name])) for name in ids)
    return Stimuli(str(table.path), ids, tuple(map(paths.get, ids)), texts)


def _is_brick(path: Path) -> bool:
    return path.suffix.lower() == ".hdf5"


def _open_brick(path: Path) -> h5py.File:
    with open_input(path):
        if h5py.is_hdf5(path):
            file = h5py.File(path, "r")
            if _BRICK in file:
                return file
            file.close()
    raise InputError(f'{path}: expected HDF5 with "{_BRICK}". Give NSD\'s nsd_stimuli.hdf5.')


def _read_brick(path: Path, ids: Sequence[str]) -> Iterator[Pixels]:
    with _open_brick(path) as file:
        brick = file[_BRICK]
        for name in ids:
            if not (name.isdecimal() and 1 <= int(name) <= len(brick)):
                raise InputError(
                    f'{path}: has no picture "{name}". Its ids run from 1 to {len(brick):,}.'
                )
            yield as_pictures(np.asarray(brick[int(name) - 1])[None], place=str(path))[0]
