"""What the two studies share: a folder to resume from, and how a failed job is reported."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from postprint.core.errors import InputError, PostprintError, UnavailableError
from postprint.core.files import PathLike
from postprint.core.jobs import JobResult
from postprint.core.runs import open_run
from postprint.representation.worlds.algorithm.sampling import stream


class StudyError(PostprintError):
    """Some of a study's jobs failed."""

    exit_status = 1


@contextlib.contextmanager
def open_study(
    out: PathLike | None, kind: str, settings: Mapping[str, Any], cluster: str | None
) -> Iterator[Path]:
    """Yield the study's folder, which without `out` lasts only as long as the block."""
    if out is not None:
        with open_run(out, kind=kind, settings=settings) as folder:
            yield folder.absolute()
    elif cluster is not None:
        raise InputError("a cluster's workers need a folder that they all share. Give --out.")
    else:
        with tempfile.TemporaryDirectory() as temporary:
            yield Path(temporary)


def check_results(results: Sequence[JobResult], names: Sequence[str]) -> None:
    """Raise the first failure, once every other job has ended."""
    failed = [(name, each) for name, each in zip(names, results, strict=True) if each.error]
    if failed:
        name, first = failed[0]
        raise (UnavailableError if first.unavailable else StudyError)(
            f"{len(failed)} of {len(results)} jobs failed, the first being {name}: {first.error}\n"
            "With --out the others are kept, and a rerun does only what is missing."
        )


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Return the seed of one part of a study."""
    return int(stream(seed, *purpose).integers(2**31))
