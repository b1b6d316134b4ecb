"""What the verbs of `anchor` and `peers` have in common. Light enough for `--help`."""

import filecmp
from collections.abc import Mapping, Sequence
from pathlib import Path

from postprint.core.console import Result
from postprint.core.errors import Notice, listing
from postprint.core.files import check_output, write_output


def write_starter(path: Path, starter: Path) -> None:
    """Copy a file to start from, but never over one that the user has edited."""
    is_same = path.is_file() and filecmp.cmp(path, starter, shallow=False)
    write_output(check_output(path, is_spent=is_same), starter.read_bytes())


def dry_run_result(
    episodes: int, calls: Mapping[str, int], cautions: Sequence[Notice] = ()
) -> Result:
    """Return what `--dry-run` says, given the most calls to each role's model."""
    shares = listing(f"{count:,} to the {role}" for role, count in calls.items() if count)
    summary = f"{episodes:,} episodes. The most model calls: {shares}. Nothing was run."
    return Result({"episodes": episodes, "max_model_calls": calls, "warnings": cautions}, summary)
