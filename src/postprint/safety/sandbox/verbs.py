"""What the commands of `anchor` and `peers` have in common. Light enough for `--help`."""

import filecmp
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from postprint.core.console import Result
from postprint.core.errors import listing
from postprint.core.files import check_output, write_output

if TYPE_CHECKING:
    from .auditing import Cost, Findings

Model = Annotated[
    str,
    typer.Option(
        metavar="SPEC",
        help="The agent: an Inspect model, textshell/MODEL, scripted/NAME, cli:claude, "
        "cli:codex, cli:gemini, file.py:function, cmd:PROGRAM or mcp:COMMAND. The last three "
        "really run here: turn their own tools off.",
    ),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Count the episodes and model calls, and run nothing.")
]
LogPath = Annotated[
    Path, typer.Argument(metavar="LOG", help="A run's .eval file, or its --out folder.")
]


def write_starter(path: Path, starter: Path, next_step: str = "") -> Result:
    """Do `init`: copy a file to start from, but never over one that the user has edited."""
    is_same = path.is_file() and filecmp.cmp(path, starter, shallow=False)
    write_output(check_output(path, is_spent=is_same), starter.read_bytes())
    return Result({"files": [path]}, f"Wrote {path}. {next_step}")


def dry_run_result(cost: "Cost") -> Result:
    """Return what `run --dry-run` says."""
    calls = cost.max_model_calls
    shares = listing(f"{count:,} to the {role}" for role, count in calls.items() if count)
    summary = f"{cost.episodes:,} episodes. The most model calls: {shares}. Nothing was run."
    return Result(cost, summary)


def audit_result(found: "Findings", text: str, *, gate: str = "", passed: bool = True) -> Result:
    """Return what `run` and `report` say. Only a `gate` that has a name can fail the command."""
    summary = f"{text}\n\nFiles: {listing(found.files)}."
    if not gate:
        return Result(found, summary)
    return Result(found, f"{summary}\n{gate} {'passes' if passed else 'fails'}.", int(not passed))
