"""The user's problem files: finding them, and checking them before long work starts."""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike, read_input
from postprint.core.progress import progress
from postprint.optimization.branching.api.isolation import SolverLostError, ask_solver

Files = PathLike | Iterable[PathLike]

# What a solve may take beyond its own limit: for compiling, and for reading a large file.
GRACE_SECONDS, SECONDS_PER_BYTE = 60.0, 5e-6

_PROBLEM_NAME = re.compile(r"[^.].*\.(lp|mps|cip|opb|wbo|pip|fzn|osil|nl|zpl|cnf)(\.gz)?", re.I)


@dataclass(frozen=True)
class Instance:
    """A problem file, or a copy of it with its rows and columns shuffled.

    Attributes:
        path: The file as the user named it.
        digest: A hash of its bytes.
        grace: The seconds that a solve may take beyond its limit before it counts as hung.
        sizes: Its numbers of `variables`, `binary` and `integer` ones, and `constraints`.
        permutation: 0 for the file itself, or the copy's number.
    """

    path: Path
    digest: str
    grace: float
    sizes: dict[str, int]
    permutation: int = 0

    @property
    def name(self) -> str:
        """What results call it."""
        return f"{self.path} (copy {self.permutation})" if self.permutation else str(self.path)


def open_instances(files: Files) -> list[Instance]:
    """Return the problems in some files and folders, each read once by SCIP to check it."""
    paths = find_files(files)
    distinct: dict[str, Instance] = {}
    repeats = []
    with progress("reading", len(paths), unit="file") as advance:
        for path in paths:
            instance = open_instance(path)
            if distinct.setdefault(instance.digest, instance) is not instance:
                repeats.append(path)
            advance(1)
    if repeats:
        warn("repeated_files", f"Left out, as the same as earlier files: {listing(repeats)}.")
    return list(distinct.values())


def find_files(files: Files) -> list[Path]:
    """Return the files named, with each folder replaced by the problem files directly in it."""
    paths: list[Path] = []
    for path in map(Path, [files] if isinstance(files, str | os.PathLike) else files):
        if not path.is_dir():
            paths.append(path)
            continue
        inside = [each for each in path.iterdir() if _PROBLEM_NAME.fullmatch(each.name)]
        if not inside:
            raise InputError(
                f"{path}: no .lp, .mps or other problem file is in this folder. Check the path."
            )
        paths += sorted(inside)
    if not paths:
        raise InputError("no problem files were given. Name some, or their folder.")
    return paths


def open_instance(path: Path) -> Instance:
    """Check one file."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path}: a pipe or a device cannot be read twice. Save it to a file.")
    content = read_input(path)
    grace = GRACE_SECONDS + SECONDS_PER_BYTE * len(content)
    try:
        sizes = ask_solver("describe_problem", {"path": str(path.absolute())}, deadline=grace)
    except SolverLostError as error:
        raise InputError(
            f"{path}: SCIP failed while reading this file ({error}). Check that it is whole."
        ) from None
    return Instance(path, hashlib.sha256(content).hexdigest()[:16], grace, sizes)
